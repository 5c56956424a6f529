"""Extracts from an image what the library stores: its digest, and each face's box, crop and embedding."""

import dataclasses
import hashlib
from dataclasses import dataclass, field
from typing import NamedTuple

from app.people.matching import Thresholds
from app.people.quality import Flaw
from app.people.recognition import EmbeddedFace, embed_detected_faces
from app.runtime.face_pack import FacePack
from app.runtime.prediction import Box
from app.runtime.runner import Array
from app.vision.decode import Picture
from app.vision.encode import encode_jpeg
from app.vision.faces import FACE_CROP_SIZE
from app.vision.faces.image_faces import decode_for_search

_RESOLUTION_WEIGHT = 0.1


@dataclass(frozen=True)
class NewLibraryFace:
    box: Box
    crop: bytes
    """The aligned face as a JPEG file."""
    embedding: Array | None
    """None for a face that is too small or blurred to recognize."""
    quality_issue: Flaw | None
    quality: float
    """Ranks the faces of a group. Higher is better."""


class PixelIdentity(NamedTuple):
    """Identifies a photo whatever its metadata. The fields are columns of `library_photos`."""

    digest: str
    width: int
    height: int


@dataclass(frozen=True)
class NewPhoto:
    reference: str
    digest: str
    """The SHA-256 of the file."""
    stamp: str | None
    """A scanned file's size and modification time. None for an upload."""
    pack: str
    """The fingerprint of the face pack that computed the embeddings."""
    faces: list[NewLibraryFace] = field(default_factory=list)
    is_truncated: bool = False
    """True if the image has more faces than `MAX_FACE_COUNT`."""
    is_detected: bool = True
    """False if a scan skipped detection. Such a file can only join a stored photo."""
    pixels: PixelIdentity | None = None
    """None if the file was not decoded."""
    same_face_threshold: float = 1
    """The pack's `Thresholds.same_face_threshold`."""
    moved_from: tuple[str, ...] = ()
    """The references of the same photo whose files no longer exist."""

    @property
    def digests(self) -> tuple[str, ...]:
        """The digest of the file, and that of its pixels if it is known."""
        return (self.digest, self.pixels.digest) if self.pixels else (self.digest,)


class DecodedPhoto:
    """Decodes `image` once, for its `identity` and for face detection."""

    def __init__(self, image: Picture) -> None:
        self._image = image
        self._pixels = decode_for_search(image)
        digest = hashlib.sha256(str(image.size).encode())
        digest.update(self._pixels.data)
        self.identity = PixelIdentity(digest.hexdigest(), *image.size)

    def attach_faces(self, photo: NewPhoto, pack: FacePack, small_faces: bool) -> NewPhoto:
        """Return `photo` with this image's identity and faces. `small_faces` halves the minimum face size."""
        image_faces = pack.find_faces(self._image, small_faces=small_faces, pixels=self._pixels)
        detections = embed_detected_faces(pack, image_faces)
        return dataclasses.replace(
            photo,
            faces=[_convert_face(face) for face in detections.faces],
            is_truncated=detections.is_truncated,
            is_detected=True,
            pixels=self.identity,
            same_face_threshold=Thresholds(pack.manifest).same_face_threshold,
        )


def extract_photo(pack: FacePack, image: Picture, photo: NewPhoto, small_faces: bool) -> NewPhoto:
    """Return `photo` with the identity and faces of `image`."""
    return DecodedPhoto(image).attach_faces(photo, pack, small_faces)


def _convert_face(face: EmbeddedFace) -> NewLibraryFace:
    crop = encode_jpeg(face.crop, FACE_CROP_SIZE)
    return NewLibraryFace(face.detection["box"], crop, face.embedding, face.quality_issue, _score_quality(face))


def _score_quality(embedded_face: EmbeddedFace) -> float:
    """Return the detector's score, which is highest for a sharp frontal face, adjusted for size and quality issues."""
    detection = embedded_face.detection
    resolution = min(1, detection["box"]["width"] / FACE_CROP_SIZE)  # a smaller face is upscaled in its crop
    return detection["score"] + _RESOLUTION_WEIGHT * resolution - (embedded_face.quality_issue is not None)
