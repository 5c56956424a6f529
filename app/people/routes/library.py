"""The routes of the photo library. Labels are computed lazily, so each route that returns them updates them first."""

import itertools
from collections.abc import Sequence
from typing import Annotated, NotRequired, TypedDict

from fastapi import Depends, Query, Response

from app import errors
from app.errors import FivesightError
from app.people.errors import (
    PhotoErasedError,
    ReembeddingInProgressError,
    ReferenceTakenError,
    SamePhotoError,
    UnknownGroupError,
    UnknownPhotoError,
)
from app.people.library import editing, naming
from app.people.library.labelling import MAX_BACKLOG_FACE_COUNT
from app.people.library.photos import NewPhoto, extract_photo
from app.people.library.records import AddedPhoto, FaceGroup, LibraryFace, LibraryPhoto, LibrarySummary
from app.people.library.references import clean_reference
from app.people.routes.dependencies import (
    FACE_ERRORS,
    NAME_SCHEMA,
    NO_STORE_HEADERS,
    STORE_ERRORS,
    CurrentCollection,
    NewName,
    router,
    run_face_search,
)
from app.people.routes.people import (
    ENROL_ERRORS,
    After,
    Limit,
    LinkedPerson,
    Offset,
    OverridesQuery,
    TextQuery,
    add_person_image_url,
    decode_cursor,
    encode_cursor,
)
from app.people.routes.recognition import SmallFaces
from app.runtime.card import compute_checksum
from app.server import openapi
from app.server.admission import QueueName
from app.server.batches import format_results, map_batch, merge_results
from app.server.openapi import BODY_ERRORS, problems
from app.server.problems import Problem
from app.server.uploads import Part, upload_reader
from app.vision.decode import open_picture

_INSERT_BATCH_SIZE = 32
_READ_ERRORS = (*STORE_ERRORS, ReembeddingInProgressError)
_ADD_RESPONSES = problems(
    *FACE_ERRORS,
    errors.ForbiddenError,
    errors.BatchTooLargeError,
    ReferenceTakenError,
    PhotoErasedError,
    ReembeddingInProgressError,
)
_PHOTO_RESPONSES = problems(*_READ_ERRORS, UnknownPhotoError)
_GROUP_RESPONSES = problems(*_READ_ERRORS, UnknownGroupError)
_FACE_RESPONSES = problems(*STORE_ERRORS, errors.UnknownFaceError)
_PERSON_RESPONSES = problems(*_READ_ERRORS, errors.UnknownPersonError)
_NAMING_RESPONSES = problems(
    *STORE_ERRORS, *BODY_ERRORS, *ENROL_ERRORS, errors.NoFacePackError, UnknownGroupError, SamePhotoError
)
_MERGE_RESPONSES = problems(*_READ_ERRORS, UnknownGroupError, SamePhotoError)
_REFERENCE_SCHEMA = {"type": "string", "description": "A unique name for the photo. By default, its file name."}


class ShownFace(LibraryFace):
    image: str


class ShownPhoto(TypedDict):
    photo_id: str
    reference: str
    references: list[str]
    """Every reference that the photo was added under, the oldest first."""
    width: int | None
    height: int | None
    """Of the upright image. Null for a photo from release 0.2, until it is scanned or uploaded again."""
    truncated: bool
    """True if the image has over 200 faces, of which only the most prominent are stored."""
    collage: bool
    """True if the photo may show one person several times."""
    faces: list[ShownFace]


class ShownGroup(TypedDict):
    group: str
    size: int
    ignored: bool
    faces: list[ShownFace]
    """Up to six faces, the highest quality first."""


class AddedFile(TypedDict):
    filename: str | None
    photo: NotRequired[AddedPhoto]
    error: NotRequired[Problem]


class AddedBatch(TypedDict):
    results: list[AddedFile]


class PhotoPage(TypedDict):
    photos: list[ShownPhoto]
    total: int
    next: str | None


class FacePage(TypedDict):
    faces: list[ShownFace]
    total: int
    next: str | None


class PersonFacePage(FacePage):
    photo_count: int
    """Less than `total` if a collage shows the person several times."""


class GroupPage(TypedDict):
    groups: list[ShownGroup]
    total: int


FilesAndReference = Annotated[
    tuple[list[Part], str | None],
    Depends(upload_reader(lambda upload: (upload.read_parts(), upload.read_text("reference")))),
]


@router.get("/library", tags=["library"], responses=problems(*_READ_ERRORS))
async def show_library(caller: CurrentCollection) -> LibrarySummary:
    """Return the counts of photos, faces and groups."""
    await caller.update_library()
    return await caller.query(caller.library.get_summary)


@router.delete("/library", tags=["library"], status_code=204, responses=problems(*STORE_ERRORS), name="forget_library")
async def delete_library(caller: CurrentCollection) -> None:
    """Erase every photo's reference, boxes and crops. Enrolled people remain."""
    await caller.query(editing.delete_all_photos, caller.library)


@router.post(
    "/library/photos",
    tags=["library"],
    status_code=201,
    responses=_ADD_RESPONSES,
    openapi_extra=openapi.one_picture_body(reference=_REFERENCE_SCHEMA),
)
async def add_photos(
    caller: CurrentCollection,
    upload: FilesAndReference,
    reference: Annotated[str | None, Query(description="For a raw body; otherwise it may be a field.")] = None,
    replace: Annotated[bool, Query(description="Replace another photo that has the same reference.")] = False,
    small_faces: SmallFaces = False,
    restore_erased: Annotated[bool, Query(description="Also add the faces that were erased from the file.")] = False,
) -> AddedBatch:
    """Add one photo, or several multipart files under their file names. In a batch, each file has its own result."""
    files, reference_field = upload
    reference = reference_field or reference
    pack = caller.pack
    if reference and len(files) > 1:
        raise errors.InvalidOptionError("`reference` is for one photo. Several take their file names as references.")

    async def read_photo(file: Part, queue: QueueName) -> NewPhoto:
        photo_reference = clean_reference(reference or file.filename or "")
        image = open_picture(file.data, caller.context.service.settings.max_pixels)
        digest = await caller.context.run(compute_checksum, file.data, queue=queue)
        photo = NewPhoto(photo_reference, digest, None, pack.fingerprint)
        return await run_face_search(caller.context, extract_photo, pack, image, photo, small_faces)

    outcomes = []
    for chunk in itertools.batched(files, _INSERT_BATCH_SIZE, strict=False):
        read_outcomes = await map_batch(read_photo, chunk)
        photos = [photo for photo in read_outcomes if isinstance(photo, NewPhoto)]
        stored_photos = await caller.query(caller.library.add_photos, photos, replace, restore_erased)
        outcomes += merge_results(read_outcomes, stored_photos)
    if len(files) == 1 and isinstance(outcomes[0], FivesightError):
        raise outcomes[0]
    if await caller.query(caller.library.count_new_faces) >= MAX_BACKLOG_FACE_COUNT:
        await caller.update_library()
    return {"results": format_results(files, outcomes, "photo")}


@router.get("/library/photos", tags=["library"], responses=problems(*_READ_ERRORS))
async def list_photos(
    caller: CurrentCollection,
    prefix: Annotated[TextQuery, Query(description="What the references must start with.")] = "",
    search: Annotated[TextQuery, Query(max_length=200, description="Words that a reference must contain.")] = "",
    after: After = None,
    limit: Limit = 100,
) -> PhotoPage:
    """Return a page of photos in order of reference, each with its faces."""
    await caller.update_library()
    photos, total = await caller.query(
        caller.library.list_photos, prefix, decode_cursor(after) if after else None, limit + 1, search
    )
    next_cursor = encode_cursor(photos[limit - 1]["reference"]) if len(photos) > limit else None
    return {"photos": [_format_photo(photo) for photo in photos[:limit]], "total": total, "next": next_cursor}


@router.get("/library/photos/{photo_id}", tags=["library"], responses=_PHOTO_RESPONSES)
async def show_photo(caller: CurrentCollection, photo_id: str) -> ShownPhoto:
    """Return a photo with its faces."""
    await caller.update_library()
    return _format_photo(await caller.query(caller.library.get_photo, photo_id))


@router.delete(
    "/library/photos/{photo_id}", tags=["library"], status_code=204, responses=_PHOTO_RESPONSES, name="forget_photo"
)
async def delete_photo(
    caller: CurrentCollection,
    photo_id: str,
    reference: Annotated[str | None, Query(description="Erase only this reference, if the photo has others.")] = None,
) -> None:
    """Erase a photo's references, boxes and crops."""
    await caller.query(editing.delete_photo, caller.library, photo_id, reference)


@router.put("/library/photos/{photo_id}/collage", tags=["library"], status_code=204, responses=_PHOTO_RESPONSES)
async def mark_collage(caller: CurrentCollection, photo_id: str) -> None:
    """Let a photo show one person several times, as a collage or a mirror does."""
    await caller.query(editing.set_collage, caller.library, photo_id, True)


@router.delete("/library/photos/{photo_id}/collage", tags=["library"], status_code=204, responses=_PHOTO_RESPONSES)
async def unmark_collage(caller: CurrentCollection, photo_id: str) -> None:
    """Treat the faces of a photo as different people again."""
    await caller.query(editing.set_collage, caller.library, photo_id, False)


@router.get("/library/groups", tags=["library"], responses=problems(*_READ_ERRORS))
async def list_groups(
    caller: CurrentCollection,
    min_size: Annotated[int, Query(ge=1, le=10**9, description="2 excludes people who appear only once.")] = 1,
    ignored: Annotated[bool, Query(description="List the ignored groups instead.")] = False,
    offset: Offset = 0,
    limit: Limit = 50,
) -> GroupPage:
    """Return a page of the groups of unknown faces, the largest first."""
    await caller.update_library()
    groups, total = await caller.query(caller.library.list_groups, ignored, min_size, offset, limit)
    return {"groups": [_format_group(group) for group in groups], "total": total}


@router.get("/library/groups/{group}", tags=["library"], responses=_GROUP_RESPONSES)
async def show_group(caller: CurrentCollection, group: str) -> ShownGroup:
    """Return a group with its best faces."""
    await caller.update_library()
    return _format_group(await caller.query(caller.library.get_group, group))


@router.get("/library/groups/{group}/faces", tags=["library"], responses=_GROUP_RESPONSES)
async def list_members(caller: CurrentCollection, group: str, after: After = None, limit: Limit = 100) -> FacePage:
    """Return a page of a group's faces, in the order in which they were added."""
    await caller.update_library()
    faces, total = await caller.query(caller.library.list_group_faces, group, after, limit + 1)
    return _format_face_page(faces, total, limit)


@router.post(
    "/library/groups/{group}/name",
    tags=["library"],
    responses=_NAMING_RESPONSES,
    openapi_extra=openapi.describe_json_body(name=NAME_SCHEMA),
)
async def name_group(caller: CurrentCollection, group: str, name: NewName, overrides: OverridesQuery) -> LinkedPerson:
    """Enrol the group's best faces under a new or existing name, and label all its faces."""
    pack = caller.pack
    crops = await caller.query(naming.load_best_crops, caller.library, group)
    faces = await caller.context.run(naming.select_faces_to_enrol, pack, crops, overrides, stage="faces")
    person = await caller.query(naming.name_group, caller.get_gallery(pack), group, name, faces, overrides)
    return add_person_image_url(person)


@router.post("/library/groups/{group}/merge", tags=["library"], responses=_MERGE_RESPONSES)
async def merge_group(
    caller: CurrentCollection,
    group: str,
    into: Annotated[str, Query(description="The group that receives the faces.")],
    overrides: OverridesQuery,
) -> ShownGroup:
    """Move the faces of `group` into the group `into`."""
    await caller.query(editing.merge_groups, caller.library, group, into, overrides)
    return _format_group(await caller.query(caller.library.get_group, into))


@router.put("/library/groups/{group}/ignored", tags=["library"], status_code=204, responses=_GROUP_RESPONSES)
async def ignore_group(caller: CurrentCollection, group: str) -> None:
    """Hide a group from the list, including the faces that join it later."""
    await caller.query(editing.set_group_ignored, caller.library, group, True)


@router.delete("/library/groups/{group}/ignored", tags=["library"], status_code=204, responses=_GROUP_RESPONSES)
async def unignore_group(caller: CurrentCollection, group: str) -> None:
    """List an ignored group again."""
    await caller.query(editing.set_group_ignored, caller.library, group, False)


@router.delete(
    "/library/groups/{group}", tags=["library"], status_code=204, responses=_GROUP_RESPONSES, name="forget_group"
)
async def erase_group(caller: CurrentCollection, group: str) -> None:
    """Erase a group's faces, and the photos that have no other face. The same files do not restore them."""
    await caller.query(editing.erase_group, caller.library, group)


@router.get(
    "/library/faces/{face_id}",
    tags=["library"],
    response_class=Response,
    responses=_FACE_RESPONSES | openapi.describe_image_response("image/jpeg"),
)
async def show_crop(caller: CurrentCollection, face_id: str) -> Response:
    """Return a face's aligned crop."""
    return Response(
        await caller.query(caller.library.get_crop, face_id), media_type="image/jpeg", headers=NO_STORE_HEADERS
    )


@router.post("/library/faces/{face_id}/reject", tags=["library"], status_code=204, responses=_FACE_RESPONSES)
async def reject_face(caller: CurrentCollection, face_id: str) -> None:
    """Remove a face from its person or group, and never assign it there again."""
    await caller.query(editing.reject_face, caller.library, face_id)


@router.get("/people/{person_id}/photos", tags=["library"], responses=_PERSON_RESPONSES)
async def list_appearances(
    caller: CurrentCollection, person_id: str, after: After = None, limit: Limit = 100
) -> PersonFacePage:
    """Return a page of a person's faces in the library, each with its photo's reference."""
    await caller.update_library()
    faces, total = await caller.query(caller.library.list_person_faces, person_id, after, limit + 1)
    photo_count = await caller.query(caller.library.count_person_photos, person_id)
    return {**_format_face_page(faces, total, limit), "photo_count": photo_count}


@router.delete(
    "/people/{person_id}/photos",
    tags=["library"],
    status_code=204,
    responses=_PERSON_RESPONSES,
    name="forget_appearances",
)
async def erase_person_faces(caller: CurrentCollection, person_id: str) -> None:
    """Erase a person's library faces, and the photos that have no other face. The same files do not restore them."""
    await caller.update_library()
    await caller.query(editing.erase_person_faces, caller.library, person_id)


def _add_image_urls(faces: Sequence[LibraryFace]) -> list[ShownFace]:
    return [{**face, "image": f"/v1/library/faces/{face['face_id']}"} for face in faces]


def _format_photo(photo: LibraryPhoto) -> ShownPhoto:
    return {**photo, "faces": _add_image_urls(photo["faces"])}


def _format_group(group: FaceGroup) -> ShownGroup:
    return {**group, "faces": _add_image_urls(group["faces"])}


def _format_face_page(faces: list[LibraryFace], total: int, limit: int) -> FacePage:
    """Return the first `limit` of `faces`. A further face in `faces` means that there is a next page."""
    return {
        "faces": _add_image_urls(faces[:limit]),
        "total": total,
        "next": faces[limit - 1]["face_id"] if len(faces) > limit else None,
    }
