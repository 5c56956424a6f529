"""CompreFace's routes that add, list and delete subjects and their faces. They require a key that may manage."""

import contextlib
import math
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Response
from pydantic import Field

from app import errors
from app.people import recognition
from app.people.checks import ALL_CHECKS
from app.people.compreface.parameters import ImageRequest, Parameters, create_request_reader
from app.people.compreface.protocol import PATH_PREFIX, JsonObject
from app.people.compreface.subjects import SubjectStore
from app.people.names import Name, clean_name
from app.people.routes.dependencies import NO_STORE_HEADERS, CurrentCollection, KeepPhotos, run_face_search
from app.people.store import PeopleStore, StoredFace
from app.server.uploads import parse_json, read_body, upload_reader

router = APIRouter(prefix=PATH_PREFIX, include_in_schema=False)


class NewFaceParameters(Parameters):
    subject: str


class FaceListParameters(Parameters):
    subject: str | None = None
    page: Annotated[int, Field(ge=0, le=10**6)] = 0
    size: Annotated[int, Field(ge=1, le=10**6)] = 20


async def get_subject_store(collection: CurrentCollection) -> SubjectStore:
    return SubjectStore(collection.store.database, collection.store.collection)


Subjects = Annotated[SubjectStore, Depends(get_subject_store)]
NewSubject = Annotated[Name, Depends(upload_reader(lambda upload: clean_name(upload.read_text("subject") or "")))]
NewFaceRequest = Annotated[ImageRequest[NewFaceParameters], Depends(create_request_reader(NewFaceParameters))]


@router.post("/recognition/faces", status_code=201)
@router.post("/recognition/faces/", status_code=201)
async def add_face(collection: CurrentCollection, subjects: Subjects, request: NewFaceRequest) -> JsonObject:
    """Enrol a face with every check overridden, since CompreFace has none for quality or duplicates."""
    (image,) = request.images
    name = clean_name(request.parameters.subject)
    face = await run_face_search(
        collection.context, recognition.extract_enrolment_face, collection.pack, image, None, ALL_CHECKS
    )
    enrolled = await collection.query(subjects.add_face, name, face)
    return {"image_id": enrolled["face_id"], "subject": enrolled["name"]}


@router.get("/recognition/faces")
@router.get("/recognition/faces/")
async def list_faces(
    collection: CurrentCollection, subjects: Subjects, parameters: Annotated[FaceListParameters, Query()]
) -> JsonObject:
    page = parameters.page
    size = parameters.size
    faces, total = await collection.query(_list_subject_faces, subjects, parameters.subject, page * size, size)
    paging = {"page_number": page, "page_size": size, "total_pages": math.ceil(total / size), "total_elements": total}
    return {"faces": [_serialize_stored_face(face) for face in faces], **paging}


@router.delete("/recognition/faces")
async def delete_subject_faces(
    collection: CurrentCollection, subjects: Subjects, subject: str | None = None, keep_photos: KeepPhotos = False
) -> JsonObject:
    """Delete `subject` with its faces, or every subject if it is omitted.

    An empty `subject` is rejected, since that is usually a client's unset variable.
    """
    try:
        person_id = await collection.query(_resolve_subject, subjects, subject)
        _, face_count = await collection.query(subjects.list_faces, person_id, 0, 0)
        await collection.delete_people(person_id, keep_photos)
    except errors.UnknownPersonError:
        return {"deleted": 0}
    return {"deleted": face_count}


@router.post("/recognition/faces/delete")
async def delete_listed_faces(
    collection: CurrentCollection, body: Annotated[bytes, Depends(read_body)]
) -> list[JsonObject]:
    faces = await collection.query(_find_existing_faces, collection.store, parse_json(body, list))
    await collection.query(collection.store.delete_faces, faces)
    return [_serialize_stored_face(face) for face in faces]


@router.delete("/recognition/faces/{image_id}")
async def delete_face(collection: CurrentCollection, image_id: str) -> JsonObject:
    face, _ = await collection.query(collection.store.get_face, image_id)
    await collection.query(collection.store.delete_faces, [face])
    return _serialize_stored_face(face)


@router.get("/recognition/faces/{image_id}/img")
@router.get("/static/{api_key}/images/{image_id}")
async def show_face(collection: CurrentCollection, image_id: str) -> Response:
    _, crop = await collection.query(collection.store.get_face, image_id)
    return Response(crop, media_type="image/png", headers=NO_STORE_HEADERS)


@router.get("/recognition/subjects")
@router.get("/recognition/subjects/")
async def list_subjects(collection: CurrentCollection) -> JsonObject:
    return {"subjects": await collection.query(collection.store.list_names)}


@router.post("/recognition/subjects", status_code=201)
@router.post("/recognition/subjects/", status_code=201)
async def add_subject(collection: CurrentCollection, subjects: Subjects, name: NewSubject) -> JsonObject:
    person = await collection.query(subjects.add_person, name)
    return {"subject": person["name"]}


@router.delete("/recognition/subjects")
async def delete_all_subjects(collection: CurrentCollection, keep_photos: KeepPhotos = False) -> JsonObject:
    """This route has no trailing-slash form, which a client sends when it fails to URL-encode the subject `?`."""
    return {"deleted": await collection.delete_people(None, keep_photos)}


@router.put("/recognition/subjects/{subject:path}")
async def rename_subject(
    collection: CurrentCollection, subjects: Subjects, subject: str, name: NewSubject
) -> JsonObject:
    person = await collection.query(subjects.get_person_by_name, clean_name(subject))
    await collection.query(lambda: subjects.rename_person(person["person_id"], name, merge=True))
    return {"updated": True}


@router.delete("/recognition/subjects/{subject:path}")
async def delete_subject(
    collection: CurrentCollection, subjects: Subjects, subject: str, keep_photos: KeepPhotos = False
) -> JsonObject:
    person = await collection.query(subjects.get_person_by_name, clean_name(subject))
    await collection.delete_people(person["person_id"], keep_photos)
    return {"subject": subject}


def _resolve_subject(store: SubjectStore, subject: str | None) -> str | None:
    """Return the person id of `subject`, or None, which stands for everyone, if `subject` is None."""
    return None if subject is None else store.get_person_by_name(clean_name(subject))["person_id"]


def _list_subject_faces(
    store: SubjectStore, subject: str | None, offset: int, limit: int
) -> tuple[list[StoredFace], int]:
    """Return a page of the faces of `subject`, and their total. An unknown subject has none."""
    try:
        person_id = _resolve_subject(store, subject)
    except errors.UnknownPersonError:
        return [], 0
    return store.list_faces(person_id, offset, limit)


def _find_existing_faces(store: PeopleStore, image_ids: list[Any]) -> list[StoredFace]:
    """Return the faces with `image_ids`, ignoring unknown and repeated ids."""
    faces = []
    for image_id in dict.fromkeys(map(str, image_ids)):
        with contextlib.suppress(errors.UnknownFaceError):
            faces.append(store.get_face(image_id)[0])
    return faces


def _serialize_stored_face(face: StoredFace) -> JsonObject:
    return {"image_id": face["face_id"], "subject": face["name"]}
