"""The assignment of library faces to people and groups, and its update when a person or group is merged or deleted.

A rejection records that a user removed a face from a person or group, which is the rejection's target.
"""

from enum import IntEnum

import sqlalchemy as sa

from app.storage.schema.people import collections, library_faces, library_rejections


class FaceState(IntEnum):
    """The values of the column `library_faces.state`."""

    NEW = 0
    """Not yet matched against the gallery or clustered."""
    MATCHED = 1
    """Labelled by a gallery search, so the label may change when the gallery does."""
    NAMED = 2
    """Labelled by a user who named its group."""
    GROUPED = 3
    """In a group of unknown faces."""
    IGNORED = 4
    """In a group that a user has hidden."""
    UNUSABLE = 5
    """Without an embedding, because the face is too small or blurred, or its crop is corrupt."""


def mark_changed(connection: sa.Connection, collection: str) -> None:
    """Increment the `library_revision` of `collection`, so that a concurrent labelling pass starts again."""
    update = collections.update().where(collections.c.name == collection)
    connection.execute(update.values(library_revision=collections.c.library_revision + 1))


def move_rejections(connection: sa.Connection, old_target_id: str, new_target_id: str) -> None:
    """Retarget the rejections of a person or group to the person or group that it becomes."""
    update = library_rejections.update().where(library_rejections.c.target_id == old_target_id)
    connection.execute(update.values(target_id=new_target_id))


def delete_rejections(connection: sa.Connection, face_condition: sa.ColumnElement[bool], target_id: str) -> None:
    """Delete the rejections from `target_id` of the faces that match `face_condition`.

    This is for faces that a user assigns to `target_id`, which overrides their earlier rejection.
    """
    is_selected = library_rejections.c.face_id.in_(sa.select(library_faces.c.id).where(face_condition))
    connection.execute(library_rejections.delete().where(library_rejections.c.target_id == target_id, is_selected))


def move_person(connection: sa.Connection, old_id: str, new_id: str) -> None:
    """Move the labels and rejections of the person `old_id` to the person `new_id`."""
    connection.execute(library_faces.update().where(library_faces.c.person_id == old_id).values(person_id=new_id))
    move_rejections(connection, old_id, new_id)


def unlabel_people(connection: sa.Connection, collection: str, person_ids: sa.Select[str]) -> None:
    """Remove the labels and rejections of `person_ids`, who are being deleted. Their faces become unknown."""
    update = library_faces.update().where(library_faces.c.person_id.in_(person_ids))
    connection.execute(update.values(person_id=None, state=FaceState.NEW))
    connection.execute(library_rejections.delete().where(library_rejections.c.target_id.in_(person_ids)))
    mark_changed(connection, collection)
