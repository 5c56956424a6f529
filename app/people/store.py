"""Stores one collection's people and their enrolled faces. Every query is confined to that collection."""

import contextlib
import time
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict

import numpy as np
import sqlalchemy as sa

from app.errors import FaceMismatchError, NameTakenError, UnknownFaceError, UnknownPersonError
from app.people.library import assignments, tombstones
from app.people.names import Name
from app.people.quality import Flaw
from app.runtime.runner import Array
from app.storage.collation import fold_name, make_sort_key
from app.storage.database import Database, format_current_time
from app.storage.schema.people import UNASSESSED, collections, embeddings, faces, library_faces, people

_EMBEDDING_DTYPE = "<f4"


class Person(TypedDict):
    person_id: str
    name: str
    face_count: int
    created_at: str
    first_face_id: str | None


class StoredFace(TypedDict):
    face_id: str
    person_id: str
    name: str
    created_at: str
    flaw: Flaw | Literal["damaged"] | None


class Enrolled(TypedDict):
    person_id: str
    name: str
    face_id: str
    added: bool
    """False if the person had this photo already."""
    flaw: Flaw | None


@dataclass(frozen=True)
class NewFace:
    crop: bytes
    """A PNG file."""
    embedding: Array
    pack_fingerprint: str
    duplicate_threshold: float
    """Above this similarity to one of the person's stored faces, this face is a duplicate and is not added."""
    mismatch_threshold: float
    """Below this mean similarity to the person's stored faces, this face is rejected."""
    quality_issue: Flaw | None = None
    id: str = field(default_factory=lambda: str(uuid.uuid4()))


def decode_embedding(data: bytes) -> Array:
    """Return the stored embedding `data` as a read-only float32 vector."""
    return np.frombuffer(data, _EMBEDDING_DTYPE)


def decode_embeddings(encoded: Sequence[bytes]) -> Array:
    """Decode one or more stored embeddings into a read-only array of shape (count, dimensions)."""
    return decode_embedding(b"".join(encoded)).reshape(len(encoded), -1)


def encode_embedding(embedding: Array) -> bytes:
    """Encode `embedding` for storage, as little-endian float32."""
    return embedding.astype(_EMBEDDING_DTYPE).tobytes()


@dataclass(frozen=True)
class PeopleStore:
    database: Database
    collection: str

    def list_people(
        self, offset: int = 0, limit: int | None = None, search: str = "", after: tuple[str, str] | None = None
    ) -> tuple[list[Person], int]:
        """Return a page, ordered by name, of the people whose names contain every word of `search`, and their total.

        `after` is the name and id of the previous page's last person, who may since have been deleted.
        """
        query = self._select_people().order_by(people.c.sort_key, people.c.id)
        for word in make_sort_key(search).split():
            query = query.where(sa.type_coerce(people.c.sort_key, sa.Text).contains(word, autoescape=True))
        is_after = sa.tuple_(people.c.sort_key, people.c.id) > (make_sort_key(after[0]), after[1]) if after else None
        return self.fetch_page(query, offset, limit, is_after)

    def list_names(self) -> list[str]:
        query = self._select_people().with_only_columns(people.c.name).order_by(people.c.sort_key, people.c.id)
        with self.database.begin_transaction() as connection:
            return list(connection.scalars(query))

    def list_faces(
        self, person_id: str | None = None, offset: int = 0, limit: int | None = None
    ) -> tuple[list[StoredFace], int]:
        """Return a page, oldest first, of the faces of `person_id` (of everyone if it is None), and their total."""
        query = self._select_faces().order_by(faces.c.created_at, faces.c.id)
        return self.fetch_page(
            query if person_id is None else query.where(faces.c.person_id == person_id), offset, limit
        )

    def get_person(self, person_id: str) -> Person:
        """Return the person with `person_id`. Raise if the collection has none."""
        with self.database.begin_transaction() as connection:
            return self._fetch_person(connection, person_id)

    def get_person_by_name(self, name: Name) -> Person:
        """Return the person called `name`. Raise if the collection has none."""
        with self.database.begin_transaction() as connection:
            person_id = self._find_person_id(connection, name)
            if person_id is None:
                raise UnknownPersonError(f"The name '{name}' was not found in collection '{self.collection}'.")
            return self._fetch_person(connection, person_id)

    def get_face(self, face_id: str, person_id: str | None = None) -> tuple[StoredFace, bytes]:
        """Return a face and its crop as a PNG file. Raise if it is missing or, given `person_id`, someone else's."""
        with self.database.begin_transaction() as connection:
            face: StoredFace | None = fetch_row_by_id(connection, self._select_faces(), faces.c.id, face_id)
            if face is None or person_id not in (None, face["person_id"]):
                raise UnknownFaceError(f"face_id {face_id!r} was not found.")
            return face, connection.scalar(sa.select(faces.c.crop).where(faces.c.id == face_id)) or b""

    def find_person_by_similar_name(self, name: Name) -> Person | None:
        """Return the person called `name`, or else one whose name differs only in case, spaces or punctuation."""
        with self.database.begin_transaction() as connection:
            rows = connection.execute(self._select_people().where(people.c.sort_key == make_sort_key(name))).mappings()
            candidates: list[Any] = [dict(row) for row in rows if fold_name(row["name"]) == fold_name(name)]
        return min(candidates, key=lambda person: person["name"] != name, default=None)

    def add_person(self, name: Name) -> Person:
        """Create a person with no faces. Raise if `name` is in use."""
        with self.begin_revision() as (connection, revision):
            if self._find_person_id(connection, name):
                raise NameTakenError(f"The name '{name}' is already in use.")
            return self._fetch_person(connection, self._insert_person(connection, name, revision))

    def add_face(self, name: Name, face: NewFace) -> Enrolled:
        """Call `insert_faces` for one `face`, in a transaction of its own."""
        with self.begin_revision() as (connection, revision):
            return self.insert_faces(connection, revision, name, [face])[0]

    def insert_faces(
        self, connection: sa.Connection, revision: int, name: Name, new_faces: Sequence[NewFace]
    ) -> list[Enrolled]:
        """Add `new_faces`, all from one pack, to the person called `name`, who is created if needed.

        Duplicates are not added. Raise if, on average, `new_faces` do not match the person's stored faces.
        """
        person_id = self._find_person_id(connection, name) or self._insert_person(connection, name, revision)
        query = (
            sa.select(faces.c.id, embeddings.c.vector)
            .join_from(faces, embeddings)
            .where(faces.c.person_id == person_id, embeddings.c.pack == new_faces[0].pack_fingerprint)
            .where(embeddings.c.vector.is_not(None))
        )
        stored = {row.id: decode_embedding(row.vector) for row in connection.execute(query)}
        total_margin = sum(
            embedding @ face.embedding - face.mismatch_threshold for embedding in stored.values() for face in new_faces
        )
        results: list[Enrolled] = []
        for face in new_faces:
            duplicate_id = next(
                (id_ for id_ in stored if stored[id_] @ face.embedding > face.duplicate_threshold), None
            )
            if duplicate_id is None:
                if total_margin < 0:
                    raise FaceMismatchError(f"This face does not match the enrolled faces of '{name}'.")
                _insert_face(connection, person_id, face)
                stored[face.id] = face.embedding
            face_id = duplicate_id or face.id
            results.append(
                Enrolled(
                    person_id=person_id, name=name, face_id=face_id, added=duplicate_id is None, flaw=face.quality_issue
                )
            )
        if any(result["added"] for result in results):
            _update_face_count(connection, person_id, revision)
        return results

    def rename_person(self, person_id: str, name: Name, merge: bool) -> Person:
        """Rename `person_id`. If `name` is in use, raise, or with `merge` move the faces to that person."""
        with self.begin_revision() as (connection, revision):
            self._fetch_person(connection, person_id)
            target_id = self._find_person_id(connection, name)
            if target_id is None or target_id == person_id:
                values = {"name": name, "sort_key": make_sort_key(name), "revision": revision}
                connection.execute(people.update().where(people.c.id == person_id).values(values))
                return self._fetch_person(connection, person_id)
            if not merge:
                raise NameTakenError(f"The name '{name}' is already in use.")
            target_crops = sa.select(faces.c.crop).where(faces.c.person_id == target_id).correlate(None)
            connection.execute(faces.delete().where(faces.c.person_id == person_id, faces.c.crop.in_(target_crops)))
            connection.execute(faces.update().where(faces.c.person_id == person_id).values(person_id=target_id))
            _update_face_count(connection, target_id, revision)
            assignments.move_person(connection, person_id, target_id)
            self._delete_people_where(connection, people.c.id == person_id)
            return self._fetch_person(connection, target_id)

    def delete_people(self, person_id: str | None, keep_photos: bool = False) -> int:
        """Delete `person_id`, or everyone if it is None, and return the count.

        The library faces that are labelled as theirs are erased, or become unknown if `keep_photos` is true.
        """
        condition = sa.true() if person_id is None else people.c.id == person_id
        with self.begin_revision() as (connection, _):
            if person_id is not None:
                self._fetch_person(connection, person_id)
            if not keep_photos:
                person_ids = sa.select(people.c.id).where(people.c.collection == self.collection, condition)
                tombstones.erase_faces(self.database, connection, library_faces.c.person_id.in_(person_ids))
            return self._delete_people_where(connection, condition)

    def delete_faces(self, stored_faces: Sequence[StoredFace]) -> None:
        """Delete `stored_faces`, which this store returned. A person who has no face left is kept."""
        with self.begin_revision() as (connection, revision):
            delete_face_rows(connection, [face["face_id"] for face in stored_faces], revision)

    def save_calibration(self, pack_fingerprint: str, offset: float, person_offsets: dict[str, float]) -> None:
        """Store the collection's threshold `offset` for one pack, and the additional `person_offsets` by person id."""
        with self.begin_revision() as (connection, revision):
            update_collection = collections.update().where(collections.c.name == self.collection)
            connection.execute(update_collection.values(offset=offset, offset_pack=pack_fingerprint))
            rows = [{"person_id": person_id, "offset": value} for person_id, value in person_offsets.items()]
            connection.execute(
                people.update().where(people.c.id == sa.bindparam("person_id")).values(revision=revision), rows
            )

    @contextlib.contextmanager
    def begin_revision(self) -> Iterator[tuple[sa.Connection, int]]:
        """Lock the collection for a change to its people, and yield the connection and the new revision.

        Revisions follow the clock in microseconds, so a database restored to an earlier state does not reuse them.
        """
        with self.lock_collection() as (connection, collection_row):
            revision = max(collection_row.revision + 1, time.time_ns() // 1000)
            yield connection, revision
            connection.execute(
                collections.update().where(collections.c.name == self.collection), {"revision": revision}
            )

    @contextlib.contextmanager
    def lock_collection(self) -> Iterator[tuple[sa.Connection, sa.Row[Any]]]:
        """Create or lock the collection's row, which serializes writers, and yield the connection and that row."""
        insert = self.database.build_insert(collections).values(name=self.collection)
        upsert = insert.on_conflict_do_update(index_elements=["name"], set_={"revision": collections.c.revision})
        with self.database.begin_write(self.collection) as connection:
            yield connection, connection.execute(upsert.returning(collections)).one()

    def fetch_page(
        self,
        query: sa.Select[Any],
        offset: int,
        limit: int | None,
        cursor_condition: sa.ColumnElement[bool] | None = None,
    ) -> tuple[list[Any], int]:
        """Return a page of `query` as dicts, and its total row count, which ignores `cursor_condition`."""
        count_query = query.order_by(None).with_only_columns(sa.func.count(), maintain_column_froms=True)
        page_query = (query if cursor_condition is None else query.where(cursor_condition)).offset(offset).limit(limit)
        with self.database.begin_transaction() as connection:
            total = connection.execute(count_query).scalar_one()
            return [dict(row) for row in connection.execute(page_query).mappings()], total

    def _select_people(self) -> sa.Select[Any]:
        """Return a query for the collection's people, with the columns of `Person`."""
        first_face = sa.select(faces.c.id).where(faces.c.person_id == people.c.id).order_by(faces.c.created_at).limit(1)
        columns = people.c.id.label("person_id"), people.c.name, people.c.face_count, people.c.created_at
        return sa.select(*columns, first_face.label("first_face_id")).where(people.c.collection == self.collection)

    def _select_faces(self) -> sa.Select[Any]:
        """Return a query for the collection's faces, with the columns of `StoredFace`."""
        quality_issue = sa.func.nullif(faces.c.flaw, UNASSESSED).label("flaw")
        columns = faces.c.id.label("face_id"), faces.c.person_id, people.c.name, faces.c.created_at, quality_issue
        return sa.select(*columns).join_from(faces, people).where(people.c.collection == self.collection)

    def _fetch_person(self, connection: sa.Connection, person_id: str) -> Person:
        person: Person | None = fetch_row_by_id(connection, self._select_people(), people.c.id, person_id)
        if person is None:
            raise UnknownPersonError(f"person_id {person_id!r} was not found in collection '{self.collection}'.")
        return person

    def _find_person_id(self, connection: sa.Connection, name: Name) -> str | None:
        query = sa.select(people.c.id).where(people.c.collection == self.collection, people.c.name == name)
        person_id: str | None = connection.scalar(query)
        return person_id

    def _insert_person(self, connection: sa.Connection, name: Name, revision: int) -> str:
        person_id = str(uuid.uuid4())
        values = {"id": person_id, "collection": self.collection, "name": name, "sort_key": make_sort_key(name)}
        connection.execute(people.insert(), values | {"created_at": format_current_time(), "revision": revision})
        return person_id

    def _delete_people_where(self, connection: sa.Connection, condition: sa.ColumnElement[bool]) -> int:
        """Delete the matching people and their enrolled faces, unlabel their library faces, and return the count."""
        condition &= people.c.collection == self.collection
        person_ids = sa.select(people.c.id).where(condition)
        assignments.unlabel_people(connection, self.collection, person_ids)
        connection.execute(faces.delete().where(faces.c.person_id.in_(person_ids)))
        return connection.execute(people.delete().where(condition)).rowcount


def delete_face_rows(connection: sa.Connection, face_ids: Sequence[str], revision: int) -> None:
    """Delete those of `face_ids` that exist, and move their people to `revision`."""
    # The person ids are read in this transaction, since a merge may have moved the faces.
    deletions = (faces.delete().where(faces.c.id == face_id).returning(faces.c.person_id) for face_id in face_ids)
    for person_id in {person_id for deletion in deletions for person_id in connection.scalars(deletion)}:
        _update_face_count(connection, person_id, revision)


def fetch_row_by_id(connection: sa.Connection, query: sa.Select[Any], id_column: sa.Column[str], row_id: str) -> Any:
    """Return the row of `query` whose `id_column` equals `row_id` as a dict, or None. `row_id` may be any text."""
    # PostgreSQL rejects NUL in text, and no id contains one.
    row = connection.execute(query.where(id_column == row_id)).mappings().first() if row_id.isprintable() else None
    return row and dict(row)


def _insert_face(connection: sa.Connection, person_id: str, face: NewFace) -> None:
    connection.execute(
        faces.insert(),
        {
            "id": face.id,
            "person_id": person_id,
            "created_at": format_current_time(),
            "flaw": face.quality_issue,
            "crop": face.crop,
        },
    )
    connection.execute(
        embeddings.insert(),
        {"face_id": face.id, "pack": face.pack_fingerprint, "vector": encode_embedding(face.embedding)},
    )


def _update_face_count(connection: sa.Connection, person_id: str, revision: int) -> None:
    """Recount the faces of `person_id`, and set their `revision`, so that every gallery reloads them."""
    count = sa.select(sa.func.count()).where(faces.c.person_id == person_id).scalar_subquery()
    connection.execute(people.update().where(people.c.id == person_id).values(face_count=count, revision=revision))
