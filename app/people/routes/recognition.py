"""The routes that identify, verify and detect faces. They store nothing, and accept any key."""

from typing import Annotated, NotRequired, TypedDict

from fastapi import Depends, Query

from app import errors
from app.people import recognition
from app.people.errors import ReembeddingInProgressError
from app.people.matching import MATCH_CONFIDENCE
from app.people.recognition import DetectedFace, FacePrediction
from app.people.routes.dependencies import FACE_ERRORS, CollectionAccess, CurrentCollection, run_face_search
from app.people.routes.dependencies import recognition_router as router
from app.server import metrics, openapi
from app.server.admission import QueueName
from app.server.batches import format_results, map_batch
from app.server.context import Context
from app.server.openapi import problems
from app.server.problems import Problem
from app.server.uploads import Files, OnePicture, Part, upload_reader
from app.vision.decode import Picture, open_picture

_IDENTIFY_RESPONSES = problems(*FACE_ERRORS, ReembeddingInProgressError)
_BATCH_RESPONSES = problems(*FACE_ERRORS, ReembeddingInProgressError, errors.BatchTooLargeError)
_VERIFY_RESPONSES = problems(*FACE_ERRORS, errors.NoFaceError)
# The memory that one face, and one candidate, take in a response.
_FACE_BYTES = 1500
_CANDIDATE_BYTES = 400


class Collection(TypedDict):
    name: str
    may_manage: bool
    """False for a key that may only identify, verify and detect."""
    face_pack: str | None
    """Null while no pack is installed. The routes that process faces then return 503."""


class IdentifiedFace(FacePrediction):
    faces: str | None
    """The URL that lists the person's enrolled faces."""


class Identified(TypedDict):
    faces: list[IdentifiedFace]
    truncated: bool
    """True if the image has over 200 faces, of which only the most prominent are listed."""


class IdentifiedFile(TypedDict):
    filename: str | None
    faces: NotRequired[list[IdentifiedFace]]
    truncated: NotRequired[bool]
    error: NotRequired[Problem]


class IdentifiedBatch(TypedDict):
    results: list[IdentifiedFile]


class Detected(TypedDict):
    faces: list[DetectedFace]
    truncated: bool
    """True if the image has over 200 faces, of which only the most prominent are listed."""


class Verification(TypedDict):
    same: bool
    confidence: float


TwoImages = Annotated[
    tuple[Picture, Picture],
    Depends(upload_reader(lambda upload: (upload.read_image(), upload.read_image("other", "other")))),
]
SmallFaces = Annotated[bool, Query(description="Detects faces of half the size, and takes four times as long.")]
TopK = Annotated[int, Query(ge=1, le=100, description="How many candidates to return for each face.")]
Threshold = Annotated[float, Query(ge=0, le=1, description="The confidence below which a face gets no name.")]


@router.get("/collection", tags=["people"], responses=problems(errors.DatabaseUnavailableError))
async def show_collection(collection: CurrentCollection) -> Collection:
    """The key's collection and permission, and the name of the face pack."""
    pack = collection.context.service.catalog.loaded_pack
    face_pack = pack.manifest.name if pack else None
    return {"name": collection.grant.collection, "may_manage": collection.grant.may_manage, "face_pack": face_pack}


@router.post(
    "/people/identify",
    name="identify",
    tags=["people"],
    responses=_IDENTIFY_RESPONSES,
    openapi_extra=openapi.one_picture_body(),
)
async def identify_faces(
    collection: CurrentCollection,
    image: OnePicture,
    small_faces: SmallFaces = False,
    top_k: TopK = 3,
    threshold: Threshold = 0.5,
) -> Identified:
    """Every face in a photo, the most prominent first, with its name if it is an enrolled person's."""
    return await _identify_image(collection, image, small_faces, top_k, threshold)


@router.post(
    "/people/identify/batch", tags=["people"], responses=_BATCH_RESPONSES, openapi_extra=openapi.describe_batch_body()
)
async def identify_batch(
    collection: CurrentCollection,
    files: Files,
    small_faces: SmallFaces = False,
    top_k: TopK = 3,
    threshold: Threshold = 0.5,
) -> IdentifiedBatch:
    """Identifies the faces in several photos, in request order. An invalid file gets an `error`, and fails no other."""

    async def identify_file(file: Part, _: QueueName) -> Identified:
        image = open_picture(file.data, collection.context.service.settings.max_pixels)
        return await _identify_image(collection, image, small_faces, top_k, threshold)

    return {"results": format_results(files, await map_batch(identify_file, files))}


@router.post(
    "/people/verify",
    name="verify",
    tags=["people"],
    responses=_VERIFY_RESPONSES,
    openapi_extra=openapi.describe_image_pair_body(),
)
async def verify_faces(context: Context, images: TwoImages) -> Verification:
    """Whether the most prominent faces of two photos are one person's."""
    pack = context.service.catalog.get_face_pack()
    first = await run_face_search(context, recognition.embed_main_face, pack, images[0], "`file`")
    second = await run_face_search(context, recognition.embed_main_face, pack, images[1], "`other`")
    confidence = recognition.compute_verification_confidence(pack, first, second)
    return {"same": confidence >= MATCH_CONFIDENCE, "confidence": confidence}


@router.post(
    "/people/detect",
    name="detect",
    tags=["people"],
    responses=problems(*FACE_ERRORS),
    openapi_extra=openapi.one_picture_body(),
)
async def detect_faces(context: Context, image: OnePicture, small_faces: SmallFaces = False) -> Detected:
    """The box, score and landmarks of each face, the most prominent first."""
    pack = context.service.catalog.get_face_pack()
    detections = await run_face_search(context, recognition.detect_faces, pack, image, small_faces)
    return {"faces": detections.faces, "truncated": detections.is_truncated}


async def _identify_image(
    collection: CollectionAccess, image: Picture, small_faces: bool, top_k: int, threshold: float
) -> Identified:
    pack = collection.pack
    matches_only = not collection.grant.may_manage
    detections = await run_face_search(collection.context, recognition.embed_probes, pack, image, small_faces)
    collection.context.reserve_response(len(detections.faces) * (_FACE_BYTES + top_k * _CANDIDATE_BYTES))
    predictions = await collection.query(
        recognition.identify_faces, collection.get_gallery(pack), detections.faces, top_k, threshold, matches_only
    )
    metrics.count_predictions(predictions)
    faces: list[IdentifiedFace] = [
        {**face, "faces": face["person_id"] and f"/v1/people/{face['person_id']}/faces"} for face in predictions
    ]
    return {"faces": faces, "truncated": detections.is_truncated}
