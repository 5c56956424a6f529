"""The faces of one image: ranks and confirms the detections, and decodes the pixels that their crops need."""

import math
from collections.abc import Callable, Sequence

from app.vision.decode import Picture, Pixels
from app.vision.faces import FACE_CROP_SIZE, MAX_FACE_COUNT, MIN_FACE_SIZE
from app.vision.faces.alignment import align_face, estimate_landmarks_from_box, refine_landmarks
from app.vision.faces.detection import FINE_EDGE, SMALL_FACES_EDGE, Array, Detector, Face, detect_at_best_rotation

CONFIDENT_SCORE = 0.875
"""False positives, such as animals, wall masks and guitars, score up to about this. Most of them fail refinement."""

_MIN_REFINED_SCORE = 0.75
_MIN_REFINABLE_SIZE = 1.5 * MIN_FACE_SIZE  # in decoded pixels
_DECODE_FRACTION = 0.9  # of the search resolution, so that a 4000 px JPEG can be decoded at a quarter of its size
_FACE_SIZE_IN_CROP = 0.7 * FACE_CROP_SIZE
_MAX_DECODED_SHORT_EDGE = 3000
_LANDMARK_MARGIN = 0.12  # of the box's longer edge; a landmark closer than this to the image's edge is clipped
_MAX_CENTRAL_OFFSET = 0.2


def decode_for_search(image: Picture, fine_edge: int = FINE_EDGE) -> Pixels:
    """Return the RGB pixels of `image` at the resolution that a search with `fine_edge` needs.

    The library identifies photos by the digest of this result, so a change here needs a migration.
    """
    return image.opaque(max(1, int(_DECODE_FRACTION * fine_edge * min(image.size) / max(image.size))))


class ImageFaces:
    """Detects the faces in `image`. With `small_faces`, it searches at twice the resolution.

    `pixels` may pass in `decode_for_search(image)`, which is then not decoded again.

    `faces` is ordered by prominence, with clipped faces last. `is_truncated` is true if `MAX_FACE_COUNT` omitted some.
    """

    def __init__(
        self, image: Picture, detector: Detector, *, small_faces: bool = False, pixels: Pixels | None = None
    ) -> None:
        fine_edge = SMALL_FACES_EDGE if small_faces else FINE_EDGE
        self._image = image
        self._detector = detector
        self._pixels = decode_for_search(image, fine_edge) if pixels is None or small_faces else pixels
        self.size = image.size
        faces = detect_at_best_rotation(self._pixels, detector, fine_edge)
        ranked_faces = sorted((face.transform(1 / self._scale) for face in faces), key=self._rank_face, reverse=True)
        self.faces = ranked_faces[:MAX_FACE_COUNT]
        self.is_truncated = len(ranked_faces) > MAX_FACE_COUNT

    def list_confirmed_faces(self) -> list[Face]:
        """Return `faces` without the low-scoring detections that refinement does not confirm."""
        unconfirmed = [face for face in self.faces if self._needs_confirmation(face)]
        unconfirmed = self._list_unconfirmed_faces(unconfirmed, lambda face: face.landmarks)
        # A mask or low light can displace the landmarks, so an estimate from the box is tried as well.
        unconfirmed = self._list_unconfirmed_faces(unconfirmed, estimate_landmarks_from_box)
        unconfirmed_ids = {id(face) for face in unconfirmed}
        return [face for face in self.faces if id(face) not in unconfirmed_ids]

    def is_clipped(self, face: Face) -> bool:
        """Return whether `face` is off-center and the image's edge passes through its eyes, nose or mouth."""
        width, height = self.size
        margin = _LANDMARK_MARGIN * max(face.box[2:])
        is_inside = all(
            margin < point.real < width - margin and margin < point.imag < height - margin for point in face.landmarks
        )
        return self._compute_center_offset(face) > _MAX_CENTRAL_OFFSET and not is_inside

    def crop_face(self, face: Face) -> Pixels:
        """Return the crop of `face`, aligned by its unrefined landmarks, as OpenCV does."""
        self._ensure_resolution([face])
        return self.crop_thumbnail(face)

    def crop_refined_faces(self, faces: Sequence[Face]) -> list[tuple[Pixels, float]]:
        """Return, for each of `faces`, the crop aligned by its refined landmarks, and its refined score."""
        self._ensure_resolution(faces)
        refinements = self._refine_landmarks([face.landmarks for face in faces])
        return [(align_face(self._pixels, landmarks), score) for landmarks, score in refinements]

    def crop_thumbnail(self, face: Face) -> Pixels:
        """Return the crop of `face` from the pixels that are already decoded, whatever their resolution."""
        return align_face(self._pixels, face.landmarks * self._scale)

    @property
    def _scale(self) -> float:
        """The decoded width divided by the image's full width."""
        return float(self._pixels.shape[1] / self.size[0])

    def _needs_confirmation(self, face: Face) -> bool:
        return face.score < CONFIDENT_SCORE and face.size * self._scale >= _MIN_REFINABLE_SIZE

    def _list_unconfirmed_faces(self, faces: list[Face], get_landmarks: Callable[[Face], Array]) -> list[Face]:
        """Return those of `faces` that score too low when they are refined from the result of `get_landmarks`."""
        refinements = self._refine_landmarks([get_landmarks(face) for face in faces])
        return [face for face, (_, score) in zip(faces, refinements, strict=True) if score < _MIN_REFINED_SCORE]

    def _refine_landmarks(self, face_landmarks: list[Array]) -> list[tuple[Array, float]]:
        """As `refine_landmarks`, from the coordinates of the full image to those of the decoded pixels."""
        return refine_landmarks(self._pixels, [landmarks * self._scale for landmarks in face_landmarks], self._detector)

    def _compute_center_offset(self, face: Face) -> float:
        """Return 0 for a face at the image's center, rising to 0.5 at its edge."""
        center = complex(face.corners.mean())
        return min(0.5, max(abs(center.real / self.size[0] - 0.5), abs(center.imag / self.size[1] - 0.5)))

    def _rank_face(self, face: Face) -> tuple[bool, float]:
        """Return a sort key that is highest for a large, central, unclipped face."""
        return not self.is_clipped(face), face.size * (1 - self._compute_center_offset(face))

    def _ensure_resolution(self, faces: Sequence[Face]) -> None:
        """Decode the image again at a higher resolution if the crop of one of `faces` would otherwise be upscaled."""
        required_scale = min(1, _FACE_SIZE_IN_CROP / min((face.size for face in faces), default=math.inf))
        if self._scale < 0.99 * required_scale:
            self._pixels = self._image.opaque(min(round(required_scale * min(self.size)), _MAX_DECODED_SHORT_EDGE))
