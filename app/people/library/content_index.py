"""Finds a library's photos by content. A photo is its upright pixels, and its files may differ in name and metadata."""

import itertools
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from app.people.library import tombstones
from app.people.library.photos import NewPhoto
from app.storage.schema.people import library_files, library_photos

_QUERY_BATCH_SIZE = 500


@dataclass(slots=True)
class StoredPhoto:
    id: str
    digest: str
    has_pixel_digest: bool
    """False for a photo from before revision 0008, whose `digest` is that of its file until the file is read again."""
    is_truncated: bool
    scanned_references: list[str] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class StoredFile:
    photo: StoredPhoto
    digest: str
    stamp: str | None


class ContentIndex:
    """A snapshot of the photos, files and tombstones of `collection`.

    With `new_photos`, it holds only those that share a digest or a reference with one of them.
    """

    def __init__(self, connection: sa.Connection, collection: str, new_photos: Collection[NewPhoto] | None = None):
        self.files: dict[str, StoredFile] = {}
        """By reference."""
        self._photos_by_id: dict[str, StoredPhoto] = {}
        self._photos_by_digest: dict[str, StoredPhoto] = {}
        query = (
            sa.select(*library_photos.c["id", "digest", "width", "truncated"])
            .add_columns(*library_files.c["reference", "digest", "stamp"])
            .join_from(library_files, library_photos)
        )
        if new_photos is None:
            self._add_rows(connection.execute(query.where(library_files.c.collection == collection)))
            self._erased_digests = tombstones.load_tombstones(connection, collection)
            return
        digests = {digest for photo in new_photos for digest in photo.digests}
        for column, values in (
            (library_files.c.reference, [photo.reference for photo in new_photos]),
            (library_files.c.digest, digests),
            (library_photos.c.digest, digests),
        ):
            for batch in itertools.batched(values, _QUERY_BATCH_SIZE, strict=False):
                self._add_rows(
                    connection.execute(query.where(column.table.c.collection == collection, column.in_(batch)))
                )
        self._erased_digests = tombstones.load_tombstones(connection, collection, {*digests, *self._photos_by_digest})

    def find_photo(self, digests: Iterable[str]) -> StoredPhoto | None:
        """Return the photo that has the first known one of `digests`, as its own digest or as a file's."""
        return next(filter(None, map(self._photos_by_digest.get, digests)), None)

    def has_tombstone(self, digests: Collection[str]) -> bool:
        """Return whether a face was erased from the content with `digests`."""
        photo = self.find_photo(digests)
        return not self._erased_digests.isdisjoint([*digests, photo.digest] if photo else digests)

    def add_file(self, reference: str, file: StoredFile) -> None:
        """Record that `file` is stored under `reference`."""
        self.files[reference] = file
        self._photos_by_digest[file.digest] = file.photo
        self._photos_by_digest[file.photo.digest] = file.photo

    def remove_photo(self, photo: StoredPhoto) -> None:
        """Record that `photo` was deleted with its files."""
        self.files = {reference: file for reference, file in self.files.items() if file.photo is not photo}
        self._photos_by_digest = {key: value for key, value in self._photos_by_digest.items() if value is not photo}

    def _add_rows(self, rows: Iterable[Sequence[Any]]) -> None:
        for photo_id, photo_digest, width, is_truncated, reference, file_digest, stamp in rows:
            if reference in self.files:
                continue
            photo = StoredPhoto(photo_id, photo_digest, width is not None, is_truncated)
            photo = self._photos_by_id.setdefault(photo_id, photo)
            if stamp:
                photo.scanned_references.append(reference)
            self.add_file(reference, StoredFile(photo, file_digest, stamp))
