"""Queries on one collection's library. It stores references, boxes and crops, but not the photos."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from app.errors import UnknownFaceError
from app.people.errors import UnknownGroupError, UnknownPhotoError
from app.people.library.assignments import FaceState
from app.people.library.ingestion import AddResult, add_photos
from app.people.library.photos import NewPhoto
from app.people.library.records import FaceGroup, LibraryFace, LibraryPhoto, LibrarySummary
from app.people.store import PeopleStore, fetch_row_by_id
from app.storage.schema.people import library_collages as collages
from app.storage.schema.people import library_crops as crops
from app.storage.schema.people import library_faces as faces
from app.storage.schema.people import library_files as files
from app.storage.schema.people import library_photos as photos
from app.storage.schema.people import people

_PREVIEW_FACE_COUNT = 6
_MAX_SEARCH_WORD_COUNT = 20


@dataclass(frozen=True)
class Library:
    """The library of the collection `store.collection`.

    A paginated method returns at most `limit` items, or all if it is None, and the total count over all pages.
    """

    store: PeopleStore

    def add_photos(
        self, new_photos: Sequence[NewPhoto], replace: bool, restore_erased: bool = False
    ) -> list[AddResult]:
        """Store `new_photos`. `ingestion.add_photos` describes the parameters."""
        return add_photos(self.store, new_photos, replace=replace, restore_erased=restore_erased)

    def get_summary(self) -> LibrarySummary:
        """Return the counts of photos, faces and groups."""
        query = sa.select(faces.c.state, sa.func.count(), sa.func.count(faces.c.group_id.distinct()))
        with self.store.database.begin_transaction() as connection:
            rows = connection.execute(query.where(self.filter_collection(faces)).group_by(faces.c.state)).all()
            photo_count = _count_matching_rows(connection, self.filter_collection(photos))
        face_counts = {state: face_count for state, face_count, _ in rows}
        group_counts = {state: group_count for state, _, group_count in rows}
        return {
            "photos": photo_count,
            "faces": sum(face_counts.values()),
            "named_faces": face_counts.get(FaceState.MATCHED, 0) + face_counts.get(FaceState.NAMED, 0),
            "groups": group_counts.get(FaceState.GROUPED, 0),
            "ignored_groups": group_counts.get(FaceState.IGNORED, 0),
        }

    def count_new_faces(self) -> int:
        """Return the number of faces that have not been matched or clustered yet."""
        with self.store.database.begin_transaction() as connection:
            return _count_matching_rows(connection, self.filter_collection(faces) & (faces.c.state == FaceState.NEW))

    def needs_labels_before_deleting(self, person_id: str | None) -> bool:
        """Return whether labels must be updated to find all faces of `person_id`, or of everyone if it is None.

        A person without enrolled faces matches nothing, so an update would only remove the labels that they have.
        """
        if person_id is not None and self.store.get_person(person_id)["face_count"] == 0:
            return False
        with self.store.database.begin_transaction() as connection:
            return bool(connection.scalar(sa.select(sa.exists().where(self.filter_collection(faces)))))

    def load_files(self, prefix: str) -> dict[str, sa.Row[Any]]:
        """Return the files whose references start with `prefix`, by reference.

        Each has its `photo_id`, `digest` and `stamp`, and its photo's `width`, `height` and `truncated`.
        """
        query = (
            sa.select(*files.c["reference", "photo_id", "digest", "stamp"], *photos.c["width", "height", "truncated"])
            .join_from(files, photos)
            .where(self.filter_collection(files), _filter_prefix(files, prefix))
        )
        with self.store.database.begin_transaction() as connection:
            return {row.reference: row for row in connection.execute(query)}

    def list_photos(
        self, prefix: str = "", after: str | None = None, limit: int | None = None, search: str = ""
    ) -> tuple[list[LibraryPhoto], int]:
        """Return a page of the photos with a reference that starts with `prefix` and contains each word of `search`.

        A photo's `reference` is the oldest such one. The page is in order of it, after the reference `after`.
        """
        query = self._select_photos(prefix, search).order_by(files.c.reference)
        rows, total = self.store.fetch_page(query, 0, limit, None if after is None else files.c.reference > after)
        return self._attach_details(rows), total

    def get_photo(self, photo_id: str) -> LibraryPhoto:
        """Return the photo `photo_id` with its faces, or raise `UnknownPhotoError`."""
        with self.store.database.begin_transaction() as connection:
            row = self.read_photo_row(connection, photo_id)
        return self._attach_details([row])[0]

    def load_faces_by_photo(self, prefix: str) -> defaultdict[str, list[LibraryFace]]:
        """Return, by photo id, the faces of the photos with a reference that starts with `prefix`."""
        photo_ids = sa.select(files.c.photo_id).where(self.filter_collection(files), _filter_prefix(files, prefix))
        faces_by_photo: defaultdict[str, list[LibraryFace]] = defaultdict(list)
        with self.store.database.begin_transaction() as connection:
            rows = connection.execute(_select_faces().where(faces.c.photo_id.in_(photo_ids))).mappings()
            for face in sorted(map(_convert_face_row, rows), key=lambda face: face["face_id"]):
                faces_by_photo[face["photo_id"]].append(face)
        return faces_by_photo

    def list_person_faces(
        self, person_id: str, after: str | None = None, limit: int | None = None
    ) -> tuple[list[LibraryFace], int]:
        """Return a page of the faces labelled `person_id`, in order after the face id `after`."""
        self.store.get_person(person_id)  # raises for a person of another collection
        return self._paginate_faces(faces.c.person_id == person_id, after, limit)

    def count_person_photos(self, person_id: str) -> int:
        """Return the number of photos with a face that is labelled `person_id`."""
        query = sa.select(sa.func.count(faces.c.photo_id.distinct())).where(faces.c.person_id == person_id)
        with self.store.database.begin_transaction() as connection:
            return connection.execute(query).scalar_one()

    def list_group_faces(
        self, group_id: str, after: str | None = None, limit: int | None = None
    ) -> tuple[list[LibraryFace], int]:
        """Return a page of the faces in the group `group_id`, in order after the face id `after`."""
        with self.store.database.begin_transaction() as connection:
            self.read_group_state(connection, group_id)
        return self._paginate_faces(faces.c.group_id == group_id, after, limit)

    def list_groups(self, ignored: bool, min_size: int, offset: int, limit: int | None) -> tuple[list[FaceGroup], int]:
        """Return a page of the groups of at least `min_size` faces, largest first. `ignored` selects ignored groups."""
        sizes = (
            sa.select(faces.c.group_id, sa.func.count().label("size"))
            .where(
                self.filter_collection(faces), faces.c.state == (FaceState.IGNORED if ignored else FaceState.GROUPED)
            )
            .group_by(faces.c.group_id)
            .having(sa.func.count() >= min_size)
            .subquery()
        )
        rows, total = self.store.fetch_page(
            sa.select(sizes).order_by(sizes.c.size.desc(), sizes.c.group_id), offset, limit
        )
        with self.store.database.begin_transaction() as connection:
            return [_read_group(connection, row["group_id"], row["size"], ignored) for row in rows], total

    def get_group(self, group_id: str) -> FaceGroup:
        """Return the group `group_id` with its best faces, or raise `UnknownGroupError`."""
        with self.store.database.begin_transaction() as connection:
            is_ignored = self.read_group_state(connection, group_id) == FaceState.IGNORED
            size = _count_matching_rows(connection, faces.c.group_id == group_id)
            return _read_group(connection, group_id, size, is_ignored)

    def get_crop(self, face_id: str) -> bytes:
        """Return the aligned crop of the face `face_id` as a JPEG file, or raise `UnknownFaceError`."""
        with self.store.database.begin_transaction() as connection:
            self.read_face(connection, face_id)
            return connection.scalar(sa.select(crops.c.crop).where(crops.c.id == face_id)) or b""

    def read_group_state(self, connection: sa.Connection, group_id: str) -> FaceState:
        """Return `GROUPED` or `IGNORED`. Raise `UnknownGroupError` if this collection has no group `group_id`."""
        row = fetch_row_by_id(
            connection, sa.select(*faces.c["state", "collection"]).limit(1), faces.c.group_id, group_id
        )
        if row is None or row["collection"] != self.store.collection:
            raise UnknownGroupError(
                f"The library has no group {group_id!r}. It may have been named, merged or deleted."
            )
        return FaceState(row["state"])

    def read_photo_row(self, connection: sa.Connection, photo_id: str) -> Any:
        """Return a photo's fields without its faces. Raise `UnknownPhotoError` if this collection has no `photo_id`."""
        row = fetch_row_by_id(connection, self._select_photos(), files.c.photo_id, photo_id)
        if row is None:
            raise UnknownPhotoError(f"The library has no photo with photo_id {photo_id!r}.")
        return row

    def read_face(self, connection: sa.Connection, face_id: str) -> LibraryFace:
        """Return the face `face_id`. Raise `UnknownFaceError` if this collection has no such face."""
        row = fetch_row_by_id(connection, _select_faces().where(self.filter_collection(faces)), faces.c.id, face_id)
        if row is None:
            raise UnknownFaceError(f"The library has no face with face_id {face_id!r}.")
        return _convert_face_row(row)

    def filter_collection(self, table: sa.Table) -> sa.ColumnElement[bool]:
        """Return the condition that a row of `table` belongs to this collection."""
        return table.c.collection == self.store.collection

    def _select_photos(self, prefix: str = "", search: str = "") -> sa.Select[Any]:
        """Return a query for each photo, joined with its oldest file that matches `prefix` and `search`."""
        older_file = files.alias("older_file")
        has_older_match = sa.exists().where(
            older_file.c.photo_id == files.c.photo_id,
            older_file.c.id < files.c.id,
            _filter_prefix(older_file, prefix),
            _filter_words(older_file, search),
        )
        return (
            sa.select(files.c.photo_id, files.c.reference, *photos.c["width", "height", "truncated"])
            .add_columns(sa.exists().where(collages.c.photo_id == files.c.photo_id).label("collage"))
            .join_from(files, photos)
            .where(self.filter_collection(files), _filter_prefix(files, prefix), _filter_words(files, search))
            .where(~has_older_match)
        )

    def _attach_details(self, photo_rows: Sequence[Any]) -> list[LibraryPhoto]:
        """Return `photo_rows` with their `references` and `faces`."""
        photos_by_id: dict[str, Any] = {row["photo_id"]: {**row, "references": [], "faces": []} for row in photo_rows}
        file_query = sa.select(*files.c["photo_id", "reference"]).where(files.c.photo_id.in_(photos_by_id))
        face_query = _select_faces().where(faces.c.photo_id.in_(photos_by_id))
        with self.store.database.begin_transaction() as connection:
            for photo_id, reference in connection.execute(file_query.order_by(files.c.id)):
                photos_by_id[photo_id]["references"].append(reference)
            for row in connection.execute(face_query.order_by(faces.c.id)).mappings():
                photo = photos_by_id[row["photo_id"]]
                photo["faces"].append(_convert_face_row(row) | {"reference": photo["reference"]})
        return list(photos_by_id.values())

    def _paginate_faces(
        self, condition: sa.ColumnElement[bool], after: str | None, limit: int | None
    ) -> tuple[list[LibraryFace], int]:
        query = _select_faces().where(condition).order_by(faces.c.id)
        rows, total = self.store.fetch_page(query, 0, limit, None if after is None else faces.c.id > after)
        return [_convert_face_row(row) for row in rows], total


def _count_matching_rows(connection: sa.Connection, condition: sa.ColumnElement[bool]) -> int:
    return connection.execute(sa.select(sa.func.count()).where(condition)).scalar_one()


def _select_faces() -> sa.Select[Any]:
    columns = faces.c["id", "photo_id", "x", "y", "width", "height", "person_id", "group_id", "flaw"]
    oldest_reference = sa.select(files.c.reference).where(files.c.photo_id == faces.c.photo_id).order_by(files.c.id)
    reference = oldest_reference.limit(1).label("reference")
    return sa.select(*columns, reference, people.c.name).select_from(faces.outerjoin(people))


def _read_group(connection: sa.Connection, group_id: str, size: int, is_ignored: bool) -> FaceGroup:
    query = _select_faces().where(faces.c.group_id == group_id).order_by(faces.c.quality.desc())
    best_faces = [_convert_face_row(row) for row in connection.execute(query.limit(_PREVIEW_FACE_COUNT)).mappings()]
    return {"group": group_id, "size": size, "ignored": is_ignored, "faces": best_faces}


def _filter_prefix(file_table: sa.FromClause, prefix: str) -> sa.ColumnElement[bool]:
    """Return the condition that a file's reference starts with `prefix`. LIKE would ignore case in SQLite."""
    if not prefix:
        return sa.true()
    unpadded_reference = sa.func.ltrim(file_table.c.reference, type_=sa.Text)
    return sa.func.substr(unpadded_reference, 1, len(prefix), type_=sa.Text) == prefix


def _filter_words(file_table: sa.FromClause, search: str) -> sa.ColumnElement[bool]:
    """Return the condition that a file's reference contains each word of `search`, ignoring ASCII case."""
    reference = sa.type_coerce(file_table.c.reference, sa.Text)
    words = search.split()[:_MAX_SEARCH_WORD_COUNT]
    return sa.and_(sa.true(), *(reference.icontains(word, autoescape=True) for word in words))


def _convert_face_row(row: Any) -> LibraryFace:
    return {
        "face_id": row["id"],
        "photo_id": row["photo_id"],
        "reference": row["reference"],
        "box": {"x": row["x"], "y": row["y"], "width": row["width"], "height": row["height"]},
        "label": row["name"],
        "person_id": row["person_id"],
        "group": row["group_id"],
        "flaw": row["flaw"],
    }
