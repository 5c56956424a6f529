"""CompreFace's routes that recognize, detect and verify faces. They store nothing, and accept any key."""

import dataclasses
import functools
import sys
from typing import Annotated

from fastapi import APIRouter, Depends
from pydantic import Field, field_validator

from app import errors
from app.people import recognition
from app.people.compreface.parameters import ImageRequest, Parameters, create_request_reader
from app.people.compreface.protocol import PATH_PREFIX, JsonObject
from app.people.gallery import Gallery
from app.people.matching import MATCH_CONFIDENCE
from app.people.quality import AssessedCrop, assess_crop
from app.people.recognition import DetectedFace, Detections, EmbeddedFace, compute_verification_confidence
from app.people.reembedding import decode_stored_crop
from app.people.routes.dependencies import CurrentCollection, run_face_search
from app.runtime.face_pack import FacePack
from app.server.access import AnyKeyRoute
from app.server.context import Context
from app.vision.decode import Picture

recognition_router = APIRouter(prefix=PATH_PREFIX, include_in_schema=False, route_class=AnyKeyRoute)

_ALL_SUBJECTS = -1
_MAX_SUBJECTS_PER_RESPONSE = 100_000
_MAX_IDENTIFY_ONLY_SUBJECTS_PER_FACE = 10
_UNKNOWN_SUBJECT = "unknown"
_SCORE_RANGE = 0.3  # the detector's scores lie between 0.7 and 1


class RecognitionOptions(Parameters):
    """CompreFace's parameters. A `limit` of 0 means every face."""

    limit: Annotated[int, Field(ge=0)] = 0
    det_prob_threshold: float = 0
    prediction_count: Annotated[int, Field(ge=_ALL_SUBJECTS)] = 1
    detect_faces: bool = True
    face_plugins: str = ""
    status: bool = False

    @field_validator("prediction_count")
    @classmethod
    def _reject_zero(cls, count: int) -> int:
        if count == 0:
            raise ValueError("it must be 1 or more, or -1 for all subjects")
        return count

    def has_plugin(self, plugin: str) -> bool:
        return plugin in self.face_plugins.split(",")


OneImageRequest = Annotated[ImageRequest[RecognitionOptions], Depends(create_request_reader(RecognitionOptions))]
SourceAndTargetRequest = Annotated[
    ImageRequest[RecognitionOptions],
    Depends(create_request_reader(RecognitionOptions, ("source_image", "target_image"))),
]


@recognition_router.post("/recognition/recognize")
async def recognize_faces(collection: CurrentCollection, request: OneImageRequest) -> JsonObject:
    (image,) = request.images
    options = request.parameters
    pack = collection.pack
    detections = await run_face_search(collection.context, _embed_faces, pack, image, options)
    subject_lists = await collection.query(
        _find_subjects, collection.get_gallery(pack), detections.faces, options, collection.grant.may_manage
    )
    results = [
        _serialize_face(face, options) | {"subjects": subjects}
        for face, subjects in zip(detections.faces, subject_lists, strict=True)
    ]
    return _build_response(results, options, detections.is_truncated)


@recognition_router.post("/detection/detect")
async def detect_faces(context: Context, request: OneImageRequest) -> JsonObject:
    (image,) = request.images
    options = request.parameters
    pack = context.service.catalog.get_face_pack()
    if options.has_plugin("calculator") or not options.detect_faces:
        embedded = await run_face_search(context, _embed_faces, pack, image, options)
        results = [_serialize_face(face, options) for face in embedded.faces]
        return _build_response(results, options, embedded.is_truncated)
    detect_up_to_limit = functools.partial(recognition.detect_faces, limit=options.limit or None)
    detected = await run_face_search(context, detect_up_to_limit, pack, image)
    results = [_serialize_detection(face, options) for face in detected.faces if _is_above_threshold(face, options)]
    return _build_response(_require_faces(results), options, detected.is_truncated)


@recognition_router.post("/verification/verify")
async def verify_faces(context: Context, request: SourceAndTargetRequest) -> JsonObject:
    options = request.parameters
    pack = context.service.catalog.get_face_pack()
    sources, targets = [await run_face_search(context, _embed_faces, pack, image, options) for image in request.images]
    source = sources.faces[0]
    matches = [_serialize_comparison(pack, source, target, options) for target in targets.faces]
    result = {"source_image_face": _serialize_face(source, options), "face_matches": matches}
    return _build_response([result], options, targets.is_truncated)


@recognition_router.post("/recognition/faces/{image_id}/verify")
async def verify_stored_face(collection: CurrentCollection, image_id: str, request: OneImageRequest) -> JsonObject:
    (image,) = request.images
    options = request.parameters
    pack = collection.pack
    targets = await run_face_search(collection.context, _embed_faces, pack, image, options)
    stored_face, crop_data = await collection.query(collection.store.get_face, image_id)
    crop = decode_stored_crop(crop_data)
    if crop is None:
        raise errors.CorruptImageError(f"The stored image with image_id '{image_id}' is corrupt. Delete it.")
    source = await collection.context.run(assess_crop, pack, crop, stage="faces")
    # A crop has no detector score, so the issue `unclear` is known only from enrolment.
    if source.quality_issue is None and stored_face["flaw"] != "damaged":
        source = dataclasses.replace(source, quality_issue=stored_face["flaw"])
    results = [
        _serialize_comparison(pack, source, target, options) | {"subject": stored_face["name"]}
        for target in targets.faces
    ]
    return _build_response(results, options, targets.is_truncated)


def _embed_faces(pack: FacePack, image: Picture, options: RecognitionOptions) -> Detections[EmbeddedFace]:
    """Return at least one face, or raise. CompreFace embeds every face, so unusable ones get an embedding too."""
    if options.detect_faces:
        detections = recognition.embed_faces(pack, image, limit=options.limit or None)
    else:
        detections = Detections([recognition.embed_precropped_face(pack, image)], is_truncated=False)
    faces = [
        face if face.is_usable else dataclasses.replace(face, embedding=pack.embed_crop(face.crop))
        for face in detections.faces
        if _is_above_threshold(face.detection, options)
    ]
    return Detections(_require_faces(faces), detections.is_truncated)


def _find_subjects(
    gallery: Gallery, faces: list[EmbeddedFace], options: RecognitionOptions, may_manage: bool
) -> list[list[JsonObject]]:
    """Return the most similar subjects for each of `faces`. Unless `may_manage`, only those that match are named."""
    requested_count = sys.maxsize if options.prediction_count == _ALL_SUBJECTS else options.prediction_count
    max_count = _MAX_SUBJECTS_PER_RESPONSE // len(faces) if may_manage else _MAX_IDENTIFY_ONLY_SUBJECTS_PER_FACE
    match_lists = recognition.find_matches(gallery, faces, min(requested_count, max_count))
    subject_lists = []
    for face, matches in zip(faces, match_lists, strict=True):
        scores = [
            (match.name, gallery.thresholds.compute_confidence(match.margin) if face.is_usable else 0.0)
            for match in matches
        ]
        if scores and not may_manage:
            matching = [(name, score) for name, score in scores if score >= MATCH_CONFIDENCE]
            scores = matching or [(_UNKNOWN_SUBJECT, scores[0][1])]
        subject_lists.append([{"subject": name, "similarity": score} for name, score in scores])
    return subject_lists


def _rescale_score(face: DetectedFace) -> float:
    """Map YuNet's score, which is under 0.95 for the clearest face, to the 0.99 or more that clients expect."""
    return round(1 - _SCORE_RANGE * ((1 - face["score"]) / _SCORE_RANGE) ** 4, 5)


def _is_above_threshold(face: DetectedFace, options: RecognitionOptions) -> bool:
    return _rescale_score(face) >= options.det_prob_threshold


def _require_faces[Item](faces: list[Item]) -> list[Item]:
    """Return `faces`, or raise with CompreFace's message if it is empty."""
    if not faces:
        raise errors.NoFaceError("No face is found in the given image")
    return faces


def _serialize_detection(face: DetectedFace, options: RecognitionOptions) -> JsonObject:
    box = face["box"]
    corners = {
        "x_min": box["x"],
        "y_min": box["y"],
        "x_max": box["x"] + box["width"],
        "y_max": box["y"] + box["height"],
    }
    landmarks = {"landmarks": face["landmarks"]} if options.has_plugin("landmarks") else {}
    return {"box": {"probability": _rescale_score(face), **corners}, **landmarks}


def _serialize_face(face: EmbeddedFace, options: RecognitionOptions) -> JsonObject:
    result = _serialize_detection(face.detection, options)
    if options.has_plugin("calculator") and face.embedding is not None:
        result["embedding"] = face.embedding.tolist()
    return result


def _serialize_comparison(
    pack: FacePack, source: EmbeddedFace | AssessedCrop, target: EmbeddedFace, options: RecognitionOptions
) -> JsonObject:
    return _serialize_face(target, options) | {"similarity": compute_verification_confidence(pack, source, target)}


def _build_response(results: list[JsonObject], options: RecognitionOptions, is_truncated: bool) -> JsonObject:
    """Wrap `results`. CompreFace has no `truncated` field, so that is present only if `is_truncated`."""
    truncation = {"truncated": True} if is_truncated else {}
    versions = {"plugins_versions": {"detector": "fivesight", "calculator": "fivesight"}} if options.status else {}
    return {"result": results, **versions, **truncation}
