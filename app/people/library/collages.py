"""The constraint that two faces of one photo are two people, and its exception: photos that are marked as collages."""

from collections.abc import Iterable

import sqlalchemy as sa

from app.people.errors import SamePhotoError
from app.storage.schema.people import library_collages, library_faces, library_files

_MAX_REPORTED_PHOTO_COUNT = 20


def is_collage(connection: sa.Connection, photo_id: str) -> bool:
    """Return whether the photo `photo_id` may show one person several times."""
    return bool(connection.scalar(sa.select(sa.exists().where(library_collages.c.photo_id == photo_id))))


def mark_collages(connection: sa.Connection, photo_ids: Iterable[str]) -> None:
    """Mark the photos `photo_ids`, which are not marked yet, as collages."""
    for photo_id in photo_ids:
        connection.execute(library_collages.insert().values(photo_id=photo_id))


def find_shared_photos(
    connection: sa.Connection, is_moved: sa.ColumnElement[bool], is_in_target: sa.ColumnElement[bool]
) -> list[str]:
    """Return the ids of the photos, except collages, that would show one person twice after a move of faces.

    The faces that match `is_moved` are to join those that match `is_in_target`.
    """
    photo_id = library_faces.c.photo_id
    query = (
        sa.select(photo_id)
        .where(is_moved | is_in_target, photo_id.in_(sa.select(photo_id).where(is_moved).correlate(None)))
        .where(photo_id.not_in(sa.select(library_collages.c.photo_id)))
        .group_by(photo_id)
        .having(sa.func.count() > 1)
        .order_by(photo_id)
    )
    return list(connection.scalars(query))


def check_shared_photos(
    connection: sa.Connection, group_id: str, is_in_target: sa.ColumnElement[bool], *, is_overridden: bool
) -> None:
    """Raise `SamePhotoError` if `group_id` and the faces that match `is_in_target` hold two faces of one photo.

    If `is_overridden`, mark those photos as collages instead.
    """
    photo_ids = find_shared_photos(connection, library_faces.c.group_id == group_id, is_in_target)
    if is_overridden:
        mark_collages(connection, photo_ids)
    elif photo_ids:
        query = sa.select(library_files.c.reference).where(library_files.c.photo_id == photo_ids[0])
        reference = connection.scalar(query.order_by(library_files.c.id).limit(1))
        other_photos = f" and {len(photo_ids) - 1} more" if len(photo_ids) > 1 else ""
        raise SamePhotoError(
            f"One person would be two faces of the photo '{reference}'{other_photos}, so these seem to be two people.",
            photo_ids=photo_ids[:_MAX_REPORTED_PHOTO_COUNT],
        )
