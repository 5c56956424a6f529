"""Inserts photos, their files and their faces into a library. The faces are labelled later."""

import itertools
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from app.people.errors import PhotoErasedError, ReferenceTakenError
from app.people.library import assignments, collages, tombstones
from app.people.library.assignments import FaceState
from app.people.library.boxes import matches_any_box
from app.people.library.content_index import ContentIndex, StoredFile, StoredPhoto
from app.people.library.ids import generate_ids
from app.people.library.inheritance import Predecessor, find_predecessors
from app.people.library.photos import NewLibraryFace, NewPhoto
from app.people.library.records import AddedPhoto
from app.people.store import PeopleStore, encode_embedding
from app.storage.schema.people import (
    library_collages,
    library_crops,
    library_embeddings,
    library_faces,
    library_files,
    library_photos,
    library_rejections,
)

type AddResult = AddedPhoto | ReferenceTakenError | PhotoErasedError

_QUERY_BATCH_SIZE = 500
_TABLES_IN_INSERT_ORDER = (
    library_photos,
    library_collages,
    library_files,
    library_faces,
    library_crops,
    library_embeddings,
    library_rejections,
)


def add_photos(
    store: PeopleStore, photos: Sequence[NewPhoto], *, replace: bool, restore_erased: bool
) -> list[AddResult]:
    """Store `photos` in one transaction, and return a result or an error for each.

    A file whose pixels are already stored becomes one more file of that photo. `replace` lets a different photo take
    over a reference, and the photo that it displaces is deleted if no file of it remains. A file with a tombstone adds
    no face. With `restore_erased`, the tombstone is deleted instead, and the photo gets its erased faces back.
    """
    if not photos:
        return []
    with store.lock_collection() as (connection, _):
        writer = _PhotoWriter(store, connection, ContentIndex(connection, store.collection, photos))
        results = [writer.add_photo(photo, replace=replace, restore_erased=restore_erased) for photo in photos]
        writer.finish()
        _fill_face_counts(connection, [result for result in results if isinstance(result, dict)])
        return results


def _fill_face_counts(connection: sa.Connection, results: Sequence[AddedPhoto]) -> None:
    photo_id = library_faces.c.photo_id
    for batch in itertools.batched(results, _QUERY_BATCH_SIZE, strict=False):
        in_batch = photo_id.in_([result["photo_id"] for result in batch])
        rows = connection.execute(sa.select(photo_id, sa.func.count()).where(in_batch).group_by(photo_id))
        face_counts = {row[0]: row[1] for row in rows}
        for result in batch:
            result["face_count"] = face_counts.get(result["photo_id"], 0)


class _PhotoWriter:
    """Buffers the rows of new photos in one transaction, so that each table gets a single INSERT."""

    def __init__(self, store: PeopleStore, connection: sa.Connection, index: ContentIndex) -> None:
        self._store = store
        self._connection = connection
        self._index = index
        self._ids = generate_ids()
        self._accepted_references: set[str] = set()
        self._displaced_photo_ids: set[str] = set()
        self._vacated_files: list[dict[str, str]] = []
        self._buffered_rows: dict[sa.Table, list[dict[str, Any]]] = {table: [] for table in _TABLES_IN_INSERT_ORDER}

    def add_photo(self, photo: NewPhoto, *, replace: bool, restore_erased: bool) -> AddResult:
        """Buffer the rows for `photo`. The result's `face_count` is left at 0."""
        stored_photo = self._index.find_photo(photo.digests)
        stored_file = self._index.files.get(photo.reference)
        displaced_photo = stored_file.photo if stored_file and stored_file.photo is not stored_photo else None
        if displaced_photo and (not replace or photo.reference in self._accepted_references):
            return ReferenceTakenError(f"The library has another photo under the reference {photo.reference!r}.")
        has_tombstone = self._index.has_tombstone(photo.digests)
        is_restored = has_tombstone and restore_erased and photo.is_detected
        if has_tombstone and not is_restored:
            self._add_tombstones(photo)
        if stored_photo is None and (not photo.is_detected or (has_tombstone and not is_restored)):
            # A rejected upload leaves the stored file. A scanned file has overwritten it, even if it is skipped.
            if displaced_photo and photo.stamp:
                self._delete_file(photo.reference)
            return PhotoErasedError("The file was not added, because a face in it was erased.")

        is_new = stored_photo is None
        stored_photo = stored_photo or self._buffer_photo(photo, displaced_photo, restore_erased)
        if photo.pixels and not stored_photo.has_pixel_digest:
            update = library_photos.update().where(library_photos.c.id == stored_photo.id)
            self._connection.execute(update.values(photo.pixels._asdict()))
            stored_photo.digest = photo.pixels.digest
            stored_photo.has_pixel_digest = True
        self._link_file(photo, stored_photo)
        if is_restored:
            self._restore_faces(photo, stored_photo.id)
        return {
            "photo_id": stored_photo.id,
            "reference": photo.reference,
            "added": is_new,
            "face_count": 0,
            "truncated": stored_photo.is_truncated,
        }

    def finish(self) -> None:
        """Write the buffered changes, and delete the displaced photos that no file refers to."""
        self._flush()
        if self._vacated_files:
            is_vacated = self._filter_reference(sa.bindparam("vacated_reference"))
            deletion = library_files.delete().where(is_vacated, library_files.c.photo_id == sa.bindparam("photo"))
            self._connection.execute(deletion, self._vacated_files)
        has_files = sa.exists().where(library_files.c.photo_id == library_photos.c.id)
        for batch in itertools.batched(self._displaced_photo_ids, _QUERY_BATCH_SIZE, strict=False):
            self._connection.execute(library_photos.delete().where(library_photos.c.id.in_(batch), ~has_files))
        if self._displaced_photo_ids:
            assignments.mark_changed(self._connection, self._store.collection)

    def _flush(self) -> None:
        for table, rows in self._buffered_rows.items():
            if rows:
                self._connection.execute(table.insert(), rows)
                rows.clear()

    def _link_file(self, photo: NewPhoto, stored_photo: StoredPhoto) -> None:
        """Store the file of `photo` as one of `stored_photo`, in place of those that it was moved from."""
        stored_file = self._index.files.get(photo.reference)
        if stored_file and stored_file.photo is stored_photo:
            values = {"digest": photo.digest, "stamp": photo.stamp or stored_file.stamp}
            if photo.stamp or photo.digest != stored_file.digest:
                self._connection.execute(library_files.update().where(self._filter_reference(photo.reference)), values)
        else:
            if stored_file:
                self._delete_file(photo.reference)
            self._buffered_rows[library_files].append(
                {
                    "id": next(self._ids),
                    "collection": self._store.collection,
                    "photo_id": stored_photo.id,
                    "reference": photo.reference,
                    "digest": photo.digest,
                    "stamp": photo.stamp,
                }
            )
        self._vacated_files += [{"vacated_reference": old, "photo": stored_photo.id} for old in photo.moved_from]
        self._index.add_file(photo.reference, StoredFile(stored_photo, photo.digest, photo.stamp))
        self._accepted_references.add(photo.reference)

    def _delete_file(self, reference: str) -> None:
        self._connection.execute(library_files.delete().where(self._filter_reference(reference)))
        self._displaced_photo_ids.add(self._index.files.pop(reference).photo.id)

    def _filter_reference(self, reference: object) -> sa.ColumnElement[bool]:
        return (library_files.c.collection == self._store.collection) & (library_files.c.reference == reference)

    def _add_tombstones(self, photo: NewPhoto) -> None:
        keys = [(self._store.collection, digest) for digest in photo.digests]
        tombstones.add_tombstones(self._store.database, self._connection, keys)

    def _restore_faces(self, photo: NewPhoto, photo_id: str) -> None:
        """Delete the tombstones of `photo_id`, and add the faces of `photo` that it lacks."""
        self._flush()
        tombstones.delete_tombstones(self._connection, self._store.collection, photo_id)
        query = sa.select(*library_faces.c["x", "y", "width", "height"]).where(library_faces.c.photo_id == photo_id)
        stored_boxes: list[Any] = list(self._connection.execute(query).mappings())
        for face in photo.faces:
            if not matches_any_box(face.box, stored_boxes):
                self._buffer_face(photo_id, photo.pack, face)

    def _buffer_photo(self, photo: NewPhoto, previous_version: StoredPhoto | None, restore_erased: bool) -> StoredPhoto:
        """Buffer the new `photo`. Its faces inherit the corrections of those that it shares with `previous_version`."""
        digest, width, height = photo.pixels or (photo.digest, None, None)
        photo_id = next(self._ids)
        faces = dict(enumerate(photo.faces))
        predecessors = find_predecessors(self._connection, previous_version.id, photo) if previous_version else {}
        if previous_version and predecessors:
            if self._index.has_tombstone([previous_version.digest]) and not restore_erased:
                self._add_tombstones(photo)
                faces = {index: faces[index] for index in sorted(predecessors)}
            if collages.is_collage(self._connection, previous_version.id):
                self._buffered_rows[library_collages].append({"photo_id": photo_id})
        self._buffered_rows[library_photos].append(
            {
                "id": photo_id,
                "collection": self._store.collection,
                "truncated": photo.is_truncated,
                "digest": digest,
                "width": width,
                "height": height,
            }
        )
        keeps_face_ids = bool(previous_version and predecessors and self._delete_superseded_photo(previous_version))
        for index, face in faces.items():
            predecessor = predecessors.get(index)
            face_id = predecessor.id if predecessor and keeps_face_ids else None
            self._buffer_face(photo_id, photo.pack, face, predecessor, face_id)
        return StoredPhoto(photo_id, digest, photo.pixels is not None, photo.is_truncated)

    def _delete_superseded_photo(self, photo: StoredPhoto) -> bool:
        """Delete `photo` if its only file is the one that is being replaced, and return whether it was."""
        self._flush()
        self._displaced_photo_ids.add(photo.id)
        file_count = self._connection.scalar(sa.select(sa.func.count()).where(library_files.c.photo_id == photo.id))
        if file_count != 1:
            return False
        self._connection.execute(library_photos.delete().where(library_photos.c.id == photo.id))
        self._index.remove_photo(photo)
        return True

    def _buffer_face(
        self,
        photo_id: str,
        pack_fingerprint: str,
        face: NewLibraryFace,
        predecessor: Predecessor | None = None,
        face_id: str | None = None,
    ) -> None:
        face_id = face_id or next(self._ids)
        row = {
            "id": face_id,
            "collection": self._store.collection,
            "photo_id": photo_id,
            "flaw": face.quality_issue,
            "quality": face.quality,
            "state": FaceState.UNUSABLE if face.embedding is None else FaceState.NEW,
            "person_id": None,
            "group_id": None,
            **face.box,
        }
        if predecessor:
            row.update(state=predecessor.state, person_id=predecessor.person_id, group_id=predecessor.group_id)
            rejections = ({"face_id": face_id, "target_id": target_id} for target_id in predecessor.rejected_ids)
            self._buffered_rows[library_rejections] += rejections
        self._buffered_rows[library_faces].append(row)
        self._buffered_rows[library_crops].append({"id": face_id, "crop": face.crop})
        if face.embedding is not None:
            vector = encode_embedding(face.embedding)
            self._buffered_rows[library_embeddings].append(
                {"face_id": face_id, "pack": pack_fingerprint, "vector": vector}
            )
