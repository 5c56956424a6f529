"""A temporary copy of a collection, on which a dry run makes its changes."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import sqlalchemy as sa

from app.people.gallery import Gallery
from app.people.store import PeopleStore
from app.storage.database import Database
from app.storage.schema import people as schema
from app.storage.schema.people import collections, embeddings, faces, people
from app.storage.temporary_copies import create_temporary_path

type _Queries = dict[sa.Table, sa.Select[*tuple[object, ...]]]

_ROW_BATCH_SIZE = 500


@contextlib.contextmanager
def open_temporary_gallery(gallery: Gallery, directory: Path, *, with_library: bool = False) -> Iterator[Gallery]:
    """Yield a copy of `gallery` without its enrolled crops, in a SQLite file in `directory` that is deleted on exit.

    `with_library` also copies the collection's photo library.
    """
    collection = gallery.store.collection
    in_collection = people.c.collection == collection
    queries: _Queries = {
        collections: sa.select(collections).where(collections.c.name == collection),
        people: sa.select(people).where(in_collection),
        faces: sa.select(*faces.c["id", "person_id", "created_at", "flaw"], sa.literal(b"").label("crop"))
        .join_from(faces, people)
        .where(in_collection),
        embeddings: sa.select(embeddings).select_from(embeddings.join(faces).join(people)).where(in_collection),
    }
    if with_library:
        queries |= _select_library_rows(collection)
    with create_temporary_path(directory) as path, contextlib.closing(Database(path)) as database:
        with gallery.store.database.begin_transaction() as source, database.begin_transaction() as target:
            for table, query in queries.items():
                for rows in source.execute(query.execution_options(yield_per=_ROW_BATCH_SIZE)).mappings().partitions():
                    target.execute(table.insert(), [dict(row) for row in rows])
        yield Gallery(PeopleStore(database, collection), gallery.pack)


def _select_library_rows(collection: str) -> _Queries:
    """Return a query for each table of the library in `collection`, parent tables first."""
    queries: _Queries = {}
    for table in (schema.library_photos, schema.library_files, schema.library_faces, schema.library_tombstones):
        queries[table] = sa.select(table).where(table.c.collection == collection)
    for table, parent in (
        (schema.library_collages, schema.library_photos),
        (schema.library_crops, schema.library_faces),
        (schema.library_embeddings, schema.library_faces),
        (schema.library_rejections, schema.library_faces),
    ):
        queries[table] = sa.select(table).join(parent).where(parent.c.collection == collection)
    return queries
