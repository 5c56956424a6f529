"""Erases faces from a library, and keeps their files from restoring them.

A tombstone holds only the SHA-256 of a file or of its pixels, so it does not identify the erased face. Such a file may
therefore only join the photo that the library still holds for it, which has the retained faces.
"""

import itertools
from collections.abc import Collection, Iterable

import sqlalchemy as sa

from app.storage.database import Database
from app.storage.schema.people import library_faces, library_files, library_photos, library_tombstones

_QUERY_BATCH_SIZE = 500


def erase_faces(database: Database, connection: sa.Connection, condition: sa.ColumnElement[bool]) -> None:
    """Delete the faces that match `condition`, and their photos that have no other face. Add their tombstones."""
    deletion = library_faces.delete().where(condition).returning(library_faces.c.photo_id)
    photo_ids = set(connection.scalars(deletion))
    has_faces = sa.exists().where(library_faces.c.photo_id == library_photos.c.id)
    for batch in itertools.batched(photo_ids, _QUERY_BATCH_SIZE, strict=False):
        add_tombstones(database, connection, [(row.collection, row.digest) for row in _load_keys(connection, batch)])
        connection.execute(library_photos.delete().where(library_photos.c.id.in_(batch), ~has_faces))


def add_tombstones(database: Database, connection: sa.Connection, keys: Iterable[tuple[str, str]]) -> None:
    """Add a tombstone for each pair of a collection and a digest in `keys`, unless it exists."""
    rows = [{"collection": collection, "digest": digest} for collection, digest in keys]
    if rows:
        connection.execute(database.build_insert(library_tombstones).on_conflict_do_nothing(), rows)


def delete_tombstones(connection: sa.Connection, collection: str, photo_id: str) -> None:
    """Delete the tombstones of the photo `photo_id` and of its files."""
    columns = library_tombstones.c
    digests = [row.digest for row in _load_keys(connection, [photo_id])]
    connection.execute(library_tombstones.delete().where(columns.collection == collection, columns.digest.in_(digests)))


def load_tombstones(connection: sa.Connection, collection: str, digests: Collection[str] | None = None) -> set[str]:
    """Return the digests that have a tombstone in `collection`: all of them, or those among `digests`."""
    query = sa.select(library_tombstones.c.digest).where(library_tombstones.c.collection == collection)
    if digests is None:
        return set(connection.scalars(query))
    return {
        digest
        for batch in itertools.batched(digests, _QUERY_BATCH_SIZE, strict=False)
        for digest in connection.scalars(query.where(library_tombstones.c.digest.in_(batch)))
    }


def _load_keys(connection: sa.Connection, photo_ids: Collection[str]) -> sa.Result[str, str]:
    """Return the collection and digest of the photos `photo_ids`, and of each of their files."""
    photo_keys = sa.select(*library_photos.c["collection", "digest"]).where(library_photos.c.id.in_(photo_ids))
    file_keys = sa.select(*library_files.c["collection", "digest"]).where(library_files.c.photo_id.in_(photo_ids))
    return connection.execute(sa.union(photo_keys, file_keys))
