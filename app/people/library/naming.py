"""Names a group or a set of faces: enrols the best of them, and labels all."""

import dataclasses
import functools
import itertools
from collections.abc import Collection

import numpy as np
import sqlalchemy as sa

from app.errors import FivesightError, NoFaceError
from app.people.checks import Check, Overrides
from app.people.enrolment import check_not_duplicate_person
from app.people.errors import UnknownGroupError
from app.people.gallery import Gallery
from app.people.library import assignments, collages
from app.people.library.assignments import FaceState
from app.people.library.ids import derive_enrolled_face_id
from app.people.library.store import Library
from app.people.names import Name
from app.people.quality import assess_crop
from app.people.recognition import make_new_face
from app.people.reembedding import decode_stored_crop
from app.people.store import NewFace, Person
from app.runtime.face_pack import FacePack
from app.runtime.sources import catch_input_error
from app.storage.schema.people import library_crops, library_faces

_MAX_CANDIDATE_COUNT = 8
_MAX_ENROLLED_COUNT = 5
_QUERY_BATCH_SIZE = 5000

type CropRow = sa.Row[str, bytes, str | None]


def load_best_crops(library: Library, group_id: str) -> list[CropRow]:
    """Return the face id, JPEG crop and quality issue of the highest-quality faces in the group `group_id`."""
    with library.store.database.begin_transaction() as connection:
        library.read_group_state(connection, group_id)
        return _read_best_crops(connection, library_faces.c.group_id == group_id)


def load_best_crops_among(library: Library, face_ids: Collection[str]) -> list[CropRow]:
    """Return what `load_best_crops` does, for the faces `face_ids`."""
    with library.store.database.begin_transaction() as connection:
        return _read_best_crops(connection, library_faces.c.id.in_(sorted(face_ids)[:_QUERY_BATCH_SIZE]))


def select_faces_to_enrol(pack: FacePack, crops: list[CropRow], overrides: Overrides) -> list[NewFace]:
    """Embed `crops`, and return the faces nearest to their mean, so that an outlier is not enrolled.

    If no face passes the enrolment checks that `overrides` leaves, raise the last one's error.
    """
    faces: list[NewFace] = []
    last_error: FivesightError = NoFaceError("The group's crops are corrupt. Delete its photos, and add them again.")
    for face_id, crop, stored_issue in crops:
        pixels = decode_stored_crop(crop)
        if pixels is None:
            continue
        assessment = assess_crop(pack, pixels, thorough=True)
        assessment = dataclasses.replace(assessment, quality_issue=assessment.quality_issue or stored_issue)  # type: ignore[arg-type]
        result = catch_input_error(functools.partial(make_new_face, pack, assessment, overrides))
        if isinstance(result, NewFace):
            faces.append(dataclasses.replace(result, id=derive_enrolled_face_id(face_id)))
        else:
            last_error = result
    if not faces:
        raise last_error
    embedding_sum = np.sum([face.embedding for face in faces], axis=0)
    return sorted(faces, key=lambda face: (face.quality_issue is not None, -face.embedding @ embedding_sum))[
        :_MAX_ENROLLED_COUNT
    ]


def name_group(gallery: Gallery, group_id: str, name: Name, faces: list[NewFace], overrides: Overrides) -> Person:
    """Enrol `faces` under the new or existing `name`, label every face of `group_id`, and return the person."""
    check_not_duplicate_person(gallery, name, faces, overrides)
    store = gallery.store
    is_member = library_faces.c.group_id == group_id
    with store.begin_revision() as (connection, revision):
        # The group may have changed since `faces` were selected.
        member_ids = connection.scalars(sa.select(library_faces.c.id).where(is_member))
        valid_ids = set(map(derive_enrolled_face_id, member_ids))
        valid_faces = [face for face in faces if face.id in valid_ids]
        if not valid_faces:
            raise UnknownGroupError(f"The group {group_id!r} has just been named, merged or deleted.")
        person_id = store.insert_faces(connection, revision, name, valid_faces)[0]["person_id"]
        is_labelled = library_faces.c.person_id == person_id
        collages.check_shared_photos(connection, group_id, is_labelled, is_overridden=Check.SAME_PHOTO in overrides)
        assignments.move_rejections(connection, group_id, person_id)
        _label_faces(connection, store.collection, is_member, person_id)
    return store.get_person(person_id)


def name_faces(
    gallery: Gallery, face_ids: Collection[str], name: Name, faces: list[NewFace], overrides: Overrides
) -> None:
    """Enrol `faces` under the new or existing `name`, and label the library faces `face_ids`.

    A photo in which that makes two named faces one person's is marked as a collage.
    """
    check_not_duplicate_person(gallery, name, faces, overrides)
    store = gallery.store
    with store.begin_revision() as (connection, revision):
        person_id = store.insert_faces(connection, revision, name, faces)[0]["person_id"]
        is_named = (library_faces.c.person_id == person_id) & (library_faces.c.state == FaceState.NAMED)
        for batch in itertools.batched(face_ids, _QUERY_BATCH_SIZE, strict=False):
            in_batch = library_faces.c.id.in_(batch)
            collages.mark_collages(connection, collages.find_shared_photos(connection, in_batch, is_named))
            _label_faces(connection, store.collection, in_batch, person_id)


def _read_best_crops(connection: sa.Connection, condition: sa.ColumnElement[bool]) -> list[CropRow]:
    query = (
        sa.select(library_faces.c.id, library_crops.c.crop, library_faces.c.flaw).join(library_crops).where(condition)
    )
    return list(connection.execute(query.order_by(library_faces.c.quality.desc()).limit(_MAX_CANDIDATE_COUNT)))


def _label_faces(connection: sa.Connection, collection: str, condition: sa.ColumnElement[bool], person_id: str) -> None:
    assignments.delete_rejections(connection, condition, person_id)
    update = library_faces.update().where(condition)
    connection.execute(update.values(state=FaceState.NAMED, person_id=person_id, group_id=None))
    assignments.mark_changed(connection, collection)
