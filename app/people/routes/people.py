"""The routes that enrol people, and manage them and their faces."""

import base64
import contextlib
from typing import Annotated, TypedDict

from fastapi import Depends, Query, Response

from app import errors
from app.people import enrolment, recognition
from app.people.checks import Check, Overrides, resolve_overrides
from app.people.errors import DuplicatePersonError, LowQualityFaceError, ReembeddingInProgressError, SimilarNameError
from app.people.names import clean_name
from app.people.routes.dependencies import (
    FACE_ERRORS,
    NAME_SCHEMA,
    NO_STORE_HEADERS,
    STORE_ERRORS,
    CurrentCollection,
    KeepPhotos,
    NewName,
    router,
    run_face_search,
)
from app.people.store import Enrolled, Person, StoredFace
from app.server import openapi
from app.server.openapi import BODY_ERRORS, problems
from app.server.uploads import upload_reader
from app.storage.collation import has_control_characters
from app.vision.decode import Picture

ENROL_ERRORS = (
    errors.NoFaceError,
    LowQualityFaceError,
    errors.FaceMismatchError,
    DuplicatePersonError,
    SimilarNameError,
    ReembeddingInProgressError,
)

_ENROL_RESPONSES = problems(*FACE_ERRORS, *ENROL_ERRORS, errors.ForbiddenError, errors.MultipleFacesError)
_PERSON_RESPONSES = problems(*STORE_ERRORS, errors.UnknownPersonError)
_DELETE_RESPONSES = problems(
    *STORE_ERRORS, errors.UnknownPersonError, errors.NoFacePackError, ReembeddingInProgressError
)
_RENAME_RESPONSES = problems(
    *STORE_ERRORS, *BODY_ERRORS, errors.UnknownPersonError, errors.NameTakenError, SimilarNameError
)
_FACE_RESPONSES = problems(*STORE_ERRORS, errors.UnknownFaceError)
_CROP_RESPONSES = _FACE_RESPONSES | openapi.describe_image_response("image/png")


class LinkedPerson(Person):
    image: str | None
    """The URL of their first face."""


class PeoplePage(TypedDict):
    people: list[LinkedPerson]
    total: int
    next: str | None
    """The `after` of the next page, or null on the last."""


class LinkedFace(StoredFace):
    image: str


class FaceList(TypedDict):
    faces: list[LinkedFace]


ImageAndName = Annotated[
    tuple[Picture, str | None], Depends(upload_reader(lambda upload: (upload.read_image(), upload.read_text("name"))))
]
After = Annotated[str | None, Query(description="The previous page's `next`.", pattern=r"^[\w=-]*$")]
Limit = Annotated[int, Query(ge=1, le=1000)]
Offset = Annotated[int, Query(ge=0, le=10**9)]
TextQuery = Annotated[str, Query(max_length=2000, pattern=r"^[^\x00]*$")]


async def read_overrides(
    override: Annotated[
        list[Check] | None, Query(description="A check to skip, by its error code. Repeatable.")
    ] = None,
    force: Annotated[bool, Query(description="Skip every check that `override` can name.")] = False,
) -> Overrides:
    return resolve_overrides(override, force=force)


OverridesQuery = Annotated[Overrides, Depends(read_overrides)]


@router.post(
    "/people/enroll",
    name="enroll",
    tags=["people"],
    status_code=201,
    responses=_ENROL_RESPONSES,
    openapi_extra=openapi.one_picture_body(name=NAME_SCHEMA),
)
async def enrol_person(
    collection: CurrentCollection,
    upload: ImageAndName,
    overrides: OverridesQuery,
    name: Annotated[str | None, Query(description="For a raw body; otherwise it may be a field.")] = None,
    face: Annotated[int | None, Query(ge=0, description="Which face, in the order of `boxes`.")] = None,
) -> Enrolled:
    """Adds a face to the person of that name, who is created if needed. The same photo is stored only once."""
    image, name_field = upload
    raw_name = name_field or name
    if raw_name is None:
        raise errors.InvalidOptionError("The person's name is missing. Add a `name` field, or ?name=.")
    person_name = clean_name(raw_name)
    pack = collection.pack
    new_face = await run_face_search(
        collection.context, recognition.extract_enrolment_face, pack, image, face, overrides
    )
    return await collection.query(enrolment.enrol_face, collection.get_gallery(pack), person_name, new_face, overrides)


@router.get("/people", tags=["people"], responses=problems(*STORE_ERRORS))
async def list_people(
    collection: CurrentCollection,
    search: Annotated[TextQuery, Query(max_length=200, description="Words that the name must contain.")] = "",
    after: After = None,
    offset: Offset = 0,
    limit: Limit = 100,
) -> PeoplePage:
    """A page of people, in order of name. The order and the search ignore case and accents."""
    last_name_and_id = None
    if after:
        person_id, _, name = decode_cursor(after).partition(" ")
        last_name_and_id = name, person_id
    people, total = await collection.query(collection.store.list_people, offset, limit + 1, search, last_name_and_id)
    next_cursor = encode_cursor("{person_id} {name}".format(**people[limit - 1])) if len(people) > limit else None
    return {"people": [add_person_image_url(person) for person in people[:limit]], "total": total, "next": next_cursor}


@router.get("/people/{person_id}", tags=["people"], responses=_PERSON_RESPONSES)
async def show_person(collection: CurrentCollection, person_id: str) -> LinkedPerson:
    return add_person_image_url(await collection.query(collection.store.get_person, person_id))


@router.patch(
    "/people/{person_id}",
    tags=["people"],
    responses=_RENAME_RESPONSES,
    openapi_extra=openapi.describe_json_body(name=NAME_SCHEMA),
)
async def rename_person(
    collection: CurrentCollection,
    person_id: str,
    name: NewName,
    overrides: OverridesQuery,
    merge: Annotated[
        bool, Query(description="If the name is taken, move this person's faces to the person who has it.")
    ] = False,
) -> LinkedPerson:
    """Renames a person, or merges them into another."""
    person = await collection.query(enrolment.rename_person, collection.store, person_id, name, merge, overrides)
    return add_person_image_url(person)


@router.delete("/people/{person_id}", tags=["people"], status_code=204, responses=_DELETE_RESPONSES)
async def delete_person(collection: CurrentCollection, person_id: str, keep_photos: KeepPhotos = False) -> None:
    """Erases a person, their enrolled faces and their faces in the library, which the same files do not restore."""
    await collection.delete_people(person_id, keep_photos)


@router.get("/people/{person_id}/faces", tags=["people"], responses=_PERSON_RESPONSES)
async def list_faces(collection: CurrentCollection, person_id: str) -> FaceList:
    """A person's enrolled faces."""
    person = await collection.query(collection.store.get_person, person_id)
    faces, _ = await collection.query(collection.store.list_faces, person["person_id"])
    return {"faces": [{**face, "image": _get_face_url(person_id, face["face_id"])} for face in faces]}


@router.get("/people/{person_id}/faces/{face_id}", tags=["people"], response_class=Response, responses=_CROP_RESPONSES)
async def show_face(collection: CurrentCollection, person_id: str, face_id: str) -> Response:
    """The aligned crop, which is all that is kept of a photo."""
    _, crop = await collection.query(collection.store.get_face, face_id, person_id)
    return Response(crop, media_type="image/png", headers=NO_STORE_HEADERS)


@router.delete("/people/{person_id}/faces/{face_id}", tags=["people"], status_code=204, responses=_FACE_RESPONSES)
async def delete_face(collection: CurrentCollection, person_id: str, face_id: str) -> None:
    """Erases one face. The person is kept, even with no faces."""
    face, _ = await collection.query(collection.store.get_face, face_id, person_id)
    await collection.query(collection.store.delete_faces, [face])


def add_person_image_url(person: Person) -> LinkedPerson:
    """Return `person` with `image`, the URL of their first face, which is None if they have no faces."""
    face_id = person["first_face_id"]
    return {**person, "image": face_id and _get_face_url(person["person_id"], face_id)}


def encode_cursor(position: str) -> str:
    """Encode `position` as a pagination cursor, in unpadded URL-safe base64."""
    return base64.urlsafe_b64encode(position.encode()).decode().rstrip("=")


def decode_cursor(after: str) -> str:
    """Return the position that the pagination cursor `after` encodes. Raise if it is malformed."""
    with contextlib.suppress(ValueError):
        position = base64.urlsafe_b64decode(after + "==").decode()
        if not has_control_characters(position):
            return position
    raise errors.InvalidOptionError("`after` is invalid. Use the previous page's `next`.")


def _get_face_url(person_id: str, face_id: str) -> str:
    return f"/v1/people/{person_id}/faces/{face_id}"
