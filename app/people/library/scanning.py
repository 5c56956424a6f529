"""Adds the photos under a directory to the library, in parallel. A scan saves periodically, so it can be resumed."""

import contextlib
import dataclasses
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from app.errors import FivesightError
from app.people.errors import PhotoErasedError
from app.people.gallery import Gallery
from app.people.library.content_index import ContentIndex, StoredFile, StoredPhoto
from app.people.library.directory import PhotoDirectory, read_image_file, read_stamp
from app.people.library.labelling import MAX_BACKLOG_FACE_COUNT, update_labels
from app.people.library.photos import DecodedPhoto, NewPhoto
from app.people.library.pruning import MissingPhotos, classify_missing_photos, is_file_missing
from app.people.library.records import LibraryFace
from app.people.library.references import clean_reference
from app.people.library.store import Library
from app.runtime.card import compute_checksum
from app.runtime.parallel import map_ordered
from app.runtime.progress import Progress
from app.runtime.sources import catch_input_error, open_source

_SAVE_INTERVAL_SECONDS = 1


@dataclass(frozen=True)
class ScannedFile:
    path: Path
    photo_id: str
    size: tuple[int, int]
    """The (width, height) of the upright image."""
    is_truncated: bool
    """True if the photo has more faces than `MAX_FACE_COUNT`."""
    faces: list[LibraryFace]


@dataclass
class ScanReport:
    files: list[ScannedFile] = field(default_factory=list)
    """The library's files under the directory, including those that an earlier scan stored."""
    failures: list[tuple[Path, FivesightError]] = field(default_factory=list)
    new_count: int = 0
    moved_count: int = 0
    erased_count: int = 0
    """The number of files that were skipped because a face in them was erased."""
    missing: MissingPhotos = field(default_factory=MissingPhotos)
    """The stored files under the directory that were not found, there or under a new name."""


@dataclass
class DirectoryScan:
    """One scan of `directory` into the library in the collection of `gallery`.

    `small_faces` halves the minimum face size in new photos. `restore_erased` adds erased faces again.
    """

    gallery: Gallery
    directory: PhotoDirectory
    small_faces: bool = False
    restore_erased: bool = False

    def __post_init__(self) -> None:
        store = self.gallery.store
        self._library = Library(store)
        self._report = ScanReport(failures=list(self.directory.failures))
        self._readable_paths = dict(self.directory.paths)
        with store.database.begin_transaction() as connection:
            self._index = ContentIndex(connection, store.collection)

    def run(self, progress: Progress) -> ScanReport:
        """Store the new and changed files, update the labels, and return the report.

        A photo is deleted when another overwrites its last file. So that a renumbering of files deletes none, every
        file that holds a stored photo is saved before, or together with, the file that overwrites that photo.
        """
        references = [reference for reference in self.directory.paths if self._needs_reading(reference)]
        new_references = [reference for reference in references if reference not in self._index.files]
        changed_references = [reference for reference in references if reference in self._index.files]
        self._save_periodically(self._read_files(new_references, progress, "Reading photos", may_detect=True))
        unknown_references = self._relink_changed_files(changed_references, progress)
        self._save_periodically(self._read_files(unknown_references, progress, "Reading photos", may_detect=True))
        update_labels(self.gallery)
        self._complete_report()
        return self._report

    def _relink_changed_files(self, references: Sequence[str], progress: Progress) -> list[str]:
        """Save those of the files `references` that hold a stored photo, and return the ones that need detection."""
        unknown_references = []
        overwriting_photos = []

        def select_unchanged_photos(photos: Iterable[NewPhoto]) -> Iterator[NewPhoto]:
            for photo in photos:
                if self._needs_detection(photo):
                    unknown_references.append(photo.reference)
                elif self._index.find_photo(photo.digests) is self._index.files[photo.reference].photo:
                    yield photo
                else:
                    overwriting_photos.append(photo)

        photos = self._read_files(references, progress, "Checking changed files", may_detect=False)
        self._save_periodically(select_unchanged_photos(photos))
        self._save_photos(overwriting_photos)
        return unknown_references

    def _read_files(
        self, references: Sequence[str], progress: Progress, title: str, *, may_detect: bool
    ) -> Iterator[NewPhoto]:
        """Yield the photo of each of `references` that can be read, and add the others to the report's failures."""
        if not references:
            return
        results = map_ordered(
            lambda reference: catch_input_error(lambda: self._read_file(reference, may_detect)), references, "threads"
        )
        with contextlib.closing(results):
            for reference, result in zip(references, progress(results, len(references), title), strict=True):
                if isinstance(result, FivesightError):
                    self._report.failures.append((self._readable_paths.pop(reference), result))
                else:
                    yield result

    def _read_file(self, reference: str, may_detect: bool) -> NewPhoto:
        """Read as much of a file as identifies it: its digest, then its pixels, then its faces if `may_detect`."""
        pack = self.gallery.pack
        path = self.directory.paths[reference]
        stamp = read_stamp(path)  # first, so that the next scan notices a change during the read
        data = read_image_file(path)
        photo = NewPhoto(clean_reference(reference), compute_checksum(data), stamp, pack.fingerprint, is_detected=False)
        stored_photo = self._index.find_photo(photo.digests)
        if self._needs_detection(photo) or (stored_photo and not stored_photo.has_pixel_digest):
            decoded_photo = DecodedPhoto(open_source(data))
            photo = dataclasses.replace(photo, pixels=decoded_photo.identity)
            if may_detect and self._needs_detection(photo):
                photo = decoded_photo.attach_faces(photo, pack, self.small_faces)
        return dataclasses.replace(photo, moved_from=self._list_vacated_references(photo))

    def _list_vacated_references(self, photo: NewPhoto) -> tuple[str, ...]:
        """Return the references at which the library has the content of `photo`, but no file is any more."""
        stored_photo = self._index.find_photo(photo.digests)
        stored_file = self._index.files.get(photo.reference)
        if stored_photo is None or (stored_file and stored_file.photo is stored_photo):
            return ()
        unlisted = (reference for reference in stored_photo.scanned_references if reference not in self.directory.paths)
        return tuple(filter(is_file_missing, unlisted))

    def _needs_reading(self, reference: str) -> bool:
        file = self._index.files.get(reference)
        if file is None or not file.photo.has_pixel_digest or file.stamp != read_stamp(self.directory.paths[reference]):
            return True
        return self.restore_erased and self._index.has_tombstone([file.digest])

    def _needs_detection(self, photo: NewPhoto) -> bool:
        if self._index.has_tombstone(photo.digests):
            return self.restore_erased
        return self._index.find_photo(photo.digests) is None

    def _save_periodically(self, photos: Iterable[NewPhoto]) -> None:
        unsaved_photos: list[NewPhoto] = []
        saved_at = time.monotonic()
        for photo in photos:
            unsaved_photos.append(photo)
            if time.monotonic() > saved_at + _SAVE_INTERVAL_SECONDS:
                self._save_photos(unsaved_photos)
                unsaved_photos = []
                if self._library.count_new_faces() >= MAX_BACKLOG_FACE_COUNT:
                    update_labels(self.gallery)
                saved_at = time.monotonic()
        self._save_photos(unsaved_photos)

    def _save_photos(self, photos: list[NewPhoto]) -> None:
        results = self._library.add_photos(photos, replace=True, restore_erased=self.restore_erased)
        for photo, result in zip(photos, results, strict=True):
            if isinstance(result, FivesightError):
                self._report.erased_count += isinstance(result, PhotoErasedError)
                continue
            self._report.new_count += result["added"]
            self._report.moved_count += bool(photo.moved_from)
            if result["added"] and photo.pixels:  # so that its copies are not detected again
                stored_photo = StoredPhoto(result["photo_id"], photo.pixels.digest, True, photo.is_truncated)
                self._index.add_file(photo.reference, StoredFile(stored_photo, photo.digest, photo.stamp))

    def _complete_report(self) -> None:
        files = self._library.load_files(self.directory.prefix)
        faces_by_photo = self._library.load_faces_by_photo(self.directory.prefix)
        for reference, path in self._readable_paths.items():
            if file := files.get(reference):
                faces = faces_by_photo[file.photo_id]
                self._report.files.append(
                    ScannedFile(path, file.photo_id, (file.width, file.height), file.truncated, faces)
                )
        missing_references = [reference for reference in files if reference not in self.directory.paths]
        if missing_references:
            present_paths = map(self.directory.make_absolute, self._readable_paths.values())
            self._report.missing = classify_missing_photos(self.directory.root, present_paths, missing_references)
