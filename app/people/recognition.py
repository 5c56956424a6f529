"""Detects, embeds, identifies and verifies faces.

A function either processes an image or uses the database, never both, so that the two can run in different threads.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict

import numpy as np
from PIL import Image, ImageOps

from app.errors import InvalidOptionError, MultipleFacesError, NoFaceError
from app.people.checks import NO_OVERRIDES, Check, Overrides
from app.people.errors import LowQualityFaceError
from app.people.gallery import Gallery, Match
from app.people.matching import MATCH_CONFIDENCE, Thresholds, get_issue_severity
from app.people.quality import (
    QUALITY_ISSUE_MESSAGES,
    UNUSABLE_QUALITY_ISSUES,
    AssessedCrop,
    Flaw,
    assess_crop,
    assess_crops,
    average_with_flipped,
)
from app.people.store import NewFace
from app.runtime.face_pack import FacePack
from app.runtime.prediction import Box, Prediction, clip_box, make_abstention_prediction
from app.runtime.runner import Array
from app.vision.decode import Picture, Pixels
from app.vision.encode import encode_png
from app.vision.faces import FACE_CROP_SIZE, MIN_FACE_SIZE
from app.vision.faces.detection import Face
from app.vision.faces.image_faces import ImageFaces

_MAX_BACKGROUND_SIZE_RATIO = 0.45  # relative to the largest face; a smaller one is not the photo's subject
_MAX_ENROLMENT_CANDIDATES = 12  # a crowd needs a face index whatever the quality of its other faces
_EMPTY_CROP: Pixels = np.empty((0, 0, 3), np.uint8)


class DetectedFace(TypedDict):
    box: Box
    score: float
    landmarks: list[tuple[int, int]]


class FacePrediction(Prediction):
    box: Box
    person_id: str | None
    flaw: Flaw | None


@dataclass(frozen=True)
class EmbeddedFace:
    detection: DetectedFace
    crop: Pixels
    embedding: Array | None = None
    quality_issue: Flaw | None = None

    @property
    def is_usable(self) -> bool:
        return self.embedding is not None and self.quality_issue not in UNUSABLE_QUALITY_ISSUES


@dataclass(frozen=True)
class Detections[Item]:
    faces: list[Item]
    is_truncated: bool
    """True if the image has more than `MAX_FACE_COUNT` faces, and the cap omitted some that were requested."""


def detect_faces(
    pack: FacePack, image: Picture, small_faces: bool = False, limit: int | None = None
) -> Detections[DetectedFace]:
    """Return up to `limit` faces of `image`, the most prominent first. `small_faces` doubles the search resolution."""
    image_faces = pack.find_faces(image, small_faces=small_faces)
    selected = _select_faces(image_faces, limit)
    return Detections([_serialize_face(face, image.size) for face in selected.faces], selected.is_truncated)


def embed_faces(
    pack: FacePack, image: Picture, small_faces: bool = False, limit: int | None = None
) -> Detections[EmbeddedFace]:
    """Return the faces that `detect_faces` does, each with its crop, embedding and quality issue."""
    return embed_detected_faces(pack, pack.find_faces(image, small_faces=small_faces), limit)


def embed_detected_faces(pack: FacePack, image_faces: ImageFaces, limit: int | None = None) -> Detections[EmbeddedFace]:
    """Return the first `limit` confirmed faces of `image_faces`, each with its crop, embedding and quality issue."""
    selected = _select_faces(image_faces, limit)
    return Detections(_crop_and_embed(pack, image_faces, selected.faces), selected.is_truncated)


def embed_probes(pack: FacePack, image: Picture, small_faces: bool = False) -> Detections[EmbeddedFace]:
    """Return the result of `embed_faces` without the crops, of which a batch of crowds would hold thousands."""
    detections = embed_faces(pack, image, small_faces)
    probes = [dataclasses.replace(face, crop=_EMPTY_CROP) for face in detections.faces]
    return Detections(probes, detections.is_truncated)


def embed_main_face(pack: FacePack, image: Picture, image_name: str = "the photo") -> EmbeddedFace:
    """Embed the most prominent face of `image`. If it is missing or unusable, raise an error naming `image_name`."""
    faces = embed_faces(pack, image, limit=1).faces
    if not faces or not faces[0].is_usable:
        raise NoFaceError(
            f"No face that is large and sharp enough was found in {image_name}. Send a clearer photo.",
            reason=faces[0].quality_issue if faces else None,
        )
    return faces[0]


def embed_precropped_face(pack: FacePack, image: Picture) -> EmbeddedFace:
    """Embed an `image` that is already cropped to one face. It is padded, and aligned if landmarks are detected."""
    crop = np.asarray(ImageOps.pad(Image.fromarray(image.opaque(FACE_CROP_SIZE)), (FACE_CROP_SIZE, FACE_CROP_SIZE)))
    detection: DetectedFace = {"box": clip_box((0, 0, *image.size), image.size), "score": 1, "landmarks": []}
    if min(image.size) < MIN_FACE_SIZE:
        return EmbeddedFace(detection, crop, quality_issue="too_small")
    padding = (FACE_CROP_SIZE // 2, FACE_CROP_SIZE // 2)
    faces = embed_faces(pack, Picture.from_pixels(np.pad(crop, (padding, padding, (0, 0)))), limit=1).faces
    assessed = faces[0] if faces else assess_crop(pack, crop, score=0)
    return EmbeddedFace(detection, assessed.crop, assessed.embedding, assessed.quality_issue)


def extract_enrolment_face(
    pack: FacePack, image: Picture, face_index: int | None = None, overrides: Overrides = NO_OVERRIDES
) -> NewFace:
    """Prepare for storage the face at `face_index`, or else the only prominent face. Raise if there are several."""
    faces, boxes = find_enrolment_candidates(pack, image, face_index)
    if len(faces) > 1:
        raise make_several_faces_error(boxes)
    return make_new_face(pack, faces[0], overrides)


def find_enrolment_candidates(
    pack: FacePack, image: Picture, face_index: int | None = None
) -> tuple[list[EmbeddedFace], Detections[Box]]:
    """Return the faces that may be the subject of `image`, and the boxes that `face_index` indexes.

    Without `face_index`, those are the most prominent face and the usable ones of comparable size. Faces that the
    image's edge clips are omitted, unless all are clipped.
    """
    image_faces = pack.find_faces(image)
    confirmed = image_faces.list_confirmed_faces()
    selectable = [face for face in confirmed if not image_faces.is_clipped(face)] or confirmed
    if not selectable:
        raise NoFaceError("No face was found. Send a photo in which the face is clear.")
    if face_index is None:
        max_background_size = _MAX_BACKGROUND_SIZE_RATIO * max(face.size for face in selectable)
        selected = [face for face in selectable if face.size > max_background_size]
    elif face_index < len(selectable):
        selected = [selectable[face_index]]
    else:
        raise InvalidOptionError(
            f"The face index ({face_index}) must be less than the number of faces ({len(selectable)})."
        )
    first, *others = _crop_and_embed(pack, image_faces, selected[:_MAX_ENROLMENT_CANDIDATES], thorough=True)
    boxes = Detections([clip_box(face.box, image.size) for face in selectable], image_faces.is_truncated)
    return [first, *(face for face in others if face.is_usable)], boxes


def make_several_faces_error(boxes: Detections[Box]) -> MultipleFacesError:
    return MultipleFacesError("The photo shows several clear faces.", boxes=boxes.faces, truncated=boxes.is_truncated)


def make_new_face(pack: FacePack, face: EmbeddedFace | AssessedCrop, overrides: Overrides) -> NewFace:
    """Prepare `face` for storage. `overrides` can skip the `poor_face` and `face_mismatch` checks."""
    if face.quality_issue and (face.quality_issue in UNUSABLE_QUALITY_ISSUES or Check.POOR_FACE not in overrides):
        error_class = NoFaceError if face.quality_issue in UNUSABLE_QUALITY_ISSUES else LowQualityFaceError
        raise error_class(QUALITY_ISSUE_MESSAGES[face.quality_issue], reason=face.quality_issue)
    assert face.embedding is not None
    thresholds = Thresholds(pack.manifest)
    return NewFace(
        crop=encode_png(face.crop),
        embedding=average_with_flipped(pack, face.crop, face.embedding),
        pack_fingerprint=pack.fingerprint,
        duplicate_threshold=thresholds.duplicate_threshold,
        mismatch_threshold=-1 if Check.FACE_MISMATCH in overrides else thresholds.mismatch_threshold,
        quality_issue=face.quality_issue,
    )


def compute_verification_confidence(
    pack: FacePack, first: EmbeddedFace | AssessedCrop, second: EmbeddedFace | AssessedCrop
) -> float:
    """Return the confidence that two faces are one person's: 0.5 at the threshold, and 0 if either is unusable."""
    if (
        first.embedding is None
        or second.embedding is None
        or {first.quality_issue, second.quality_issue}.intersection(UNUSABLE_QUALITY_ISSUES)
    ):
        return 0.0
    thresholds = Thresholds(pack.manifest)
    penalty = thresholds.compute_verify_penalty(
        get_issue_severity(first.quality_issue), get_issue_severity(second.quality_issue)
    )
    similarity = float(first.embedding @ second.embedding)
    return thresholds.compute_confidence(similarity - (thresholds.verify_threshold + penalty))


def find_matches(gallery: Gallery, faces: Sequence[EmbeddedFace], count: int) -> list[list[Match]]:
    """Return the best `count` people for each of `faces`, or an empty list for a face without an embedding."""
    embeddings = [face.embedding for face in faces if face.embedding is not None]
    severities = [get_issue_severity(face.quality_issue) for face in faces if face.embedding is not None]
    matches = iter(gallery.search(embeddings, severities, count))
    return [[] if face.embedding is None else next(matches) for face in faces]


def identify_faces(
    gallery: Gallery,
    faces: Sequence[EmbeddedFace],
    top_k: int,
    min_confidence: float = MATCH_CONFIDENCE,
    matches_only: bool = False,
) -> list[FacePrediction]:
    """Return a prediction with `top_k` candidates for each of `faces`. Below `min_confidence` it has no label.

    With `matches_only`, the result names only people who match, so it cannot be used to enumerate the gallery.
    """
    min_confidence = max(min_confidence, MATCH_CONFIDENCE) if matches_only else min_confidence
    predictions = []
    for face, matches in zip(faces, find_matches(gallery, faces, max(2, top_k)), strict=True):
        prediction = _make_prediction(face, matches, gallery.thresholds, min_confidence)
        prediction["candidates"] = [
            {"label": match.name, "score": gallery.thresholds.compute_confidence(match.margin)}
            for match in matches[:top_k]
            if match.margin >= 0 or not matches_only
        ]
        predictions.append(prediction)
    return predictions


def is_tie(matches: Sequence[Match], thresholds: Thresholds) -> bool:
    """Return whether the runner-up of `matches` also passes its threshold, with almost the best one's margin."""
    return len(matches) > 1 and matches[1].margin > max(0, matches[0].margin - thresholds.tie_tolerance)


def _make_prediction(
    face: EmbeddedFace, matches: list[Match], thresholds: Thresholds, min_confidence: float
) -> FacePrediction:
    """Return the prediction for `face` without candidates: the best of `matches`, or an abstention with its reason."""
    abstention = make_abstention_prediction(
        thresholds.manifest.name, face.quality_issue if face.quality_issue and not face.is_usable else "empty_gallery"
    )
    prediction: FacePrediction = {
        **abstention,
        "box": face.detection["box"],
        "person_id": None,
        "flaw": face.quality_issue,
    }
    if not matches:
        return prediction
    prediction["confidence"] = thresholds.compute_confidence(matches[0].margin)
    if prediction["confidence"] < min_confidence:
        prediction["reason"] = face.quality_issue or "unfamiliar"
    elif is_tie(matches, thresholds):
        prediction["reason"] = "ambiguous"
    else:
        prediction.update({"label": matches[0].name, "person_id": matches[0].person_id, "reason": None})
    return prediction


def _select_faces(image_faces: ImageFaces, limit: int | None) -> Detections[Face]:
    """Return the first `limit` confirmed faces, or all of them if `limit` is None."""
    faces = image_faces.list_confirmed_faces()[:limit]
    return Detections(faces, image_faces.is_truncated and len(faces) != limit)


def _crop_and_embed(
    pack: FacePack, image_faces: ImageFaces, faces: list[Face], *, thorough: bool = False
) -> list[EmbeddedFace]:
    """Align, assess and embed `faces`. One that is smaller than `MIN_FACE_SIZE` gets only a thumbnail."""
    crops_and_scores = image_faces.crop_refined_faces([face for face in faces if face.size >= MIN_FACE_SIZE])
    assessed_crops = iter(assess_crops(pack, crops_and_scores, thorough=thorough))

    def embed_face(face: Face) -> EmbeddedFace:
        detection = _serialize_face(face, image_faces.size)
        if face.size < MIN_FACE_SIZE:
            return EmbeddedFace(detection, image_faces.crop_thumbnail(face), quality_issue="too_small")
        assessed = next(assessed_crops)
        return EmbeddedFace(detection, assessed.crop, assessed.embedding, assessed.quality_issue)

    return [embed_face(face) for face in faces]


def _serialize_face(face: Face, image_size: tuple[int, int]) -> DetectedFace:
    landmarks = [(round(point.real), round(point.imag)) for point in face.landmarks.tolist()]
    return {"box": clip_box(face.box, image_size), "score": round(face.score, 4), "landmarks": landmarks}
