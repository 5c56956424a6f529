"""Exports the names in a scanned directory. No photo is changed."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from app.errors import FivesightError, InvalidOptionError
from app.people.errors import InvalidXmpError
from app.people.library import tombstones
from app.people.library.directory import PhotoDirectory, read_image_file, read_stamp
from app.people.library.store import Library
from app.people.xmp.packet import Packet
from app.people.xmp.sidecars import get_sidecar_path, list_sidecars, read_sidecar, write_sidecar
from app.people.xmp.tagging import has_exported_names, write_names
from app.runtime.card import compute_checksum
from app.runtime.prediction import Box
from app.runtime.progress import Progress
from app.runtime.sources import catch_input_error, open_source
from app.vision.formats import detect_format


@dataclass(frozen=True)
class ExportedFile:
    path: Path
    photo_id: str | None
    """None if every face of the photo was erased."""
    named_faces: list[tuple[str, Box]]


@dataclass
class SidecarReport:
    written_count: int = 0
    unchanged_count: int = 0
    conflicts: list[tuple[Path, str, str]] = field(default_factory=list)
    """A photo, a face's name in the library, and the other name that the face has in the photo's metadata."""
    failures: list[tuple[Path, FivesightError]] = field(default_factory=list)


class DirectoryExport:
    """Lists the files of `directory` that `library` holds. Its labels must be up to date."""

    def __init__(self, library: Library, directory: PhotoDirectory) -> None:
        self._stored_files = library.load_files(directory.prefix)
        self._faces_by_photo = library.load_faces_by_photo(directory.prefix)
        with library.store.database.begin_transaction() as connection:
            self._erased_digests = tombstones.load_tombstones(connection, library.store.collection)
        self.files: list[ExportedFile] = []
        self.failures: list[tuple[Path, FivesightError]] = []
        self.unscanned_paths: list[Path] = []
        """The files that the library does not hold, such as those that were added or moved since the last scan."""
        for reference, path in directory.paths.items():
            result = catch_input_error(functools.partial(self._inspect_file, reference, path))
            if isinstance(result, FivesightError):
                self.failures.append((path, result))
            elif result:
                self.files.append(result)
            else:
                self.unscanned_paths.append(path)

    def iter_photos_by_name(self, excluded_directory: Path) -> Iterator[tuple[str, Path]]:
        """Yield each person's name with one file of each of their photos, outside `excluded_directory` if possible."""
        excluded_directory = excluded_directory.resolve()
        files = sorted(self.files, key=lambda file: file.path.parent.resolve().is_relative_to(excluded_directory))
        visited_photo_ids = set()
        for file in files:
            if file.photo_id not in visited_photo_ids:
                visited_photo_ids.add(file.photo_id)
                yield from ((name, file.path) for name in sorted({name for name, _ in file.named_faces}))

    def write_sidecars(self, progress: Progress, *, for_lightroom: bool = False) -> SidecarReport:
        """Bring each file's sidecar up to date. With `for_lightroom`, that of a RAW file is `PHOTO.xmp`."""
        report = SidecarReport()
        for file in progress(self.files, len(self.files), "Writing sidecars"):
            error = catch_input_error(functools.partial(_update_sidecars, file, for_lightroom, report))
            if error:
                report.failures.append((file.path, error))
        return report

    def _inspect_file(self, reference: str, path: Path) -> ExportedFile | None:
        stored_file = self._stored_files.get(reference)
        if stored_file is None:
            may_be_erased = self._erased_digests and list_sidecars(path)
            is_erased = may_be_erased and compute_checksum(read_image_file(path)) in self._erased_digests
            return ExportedFile(path, None, []) if is_erased else None
        faces = self._faces_by_photo[stored_file.photo_id]
        named_faces = [(face["label"], face["box"]) for face in faces if face["label"]]
        may_have_changed = named_faces and stored_file.stamp != read_stamp(path)
        if may_have_changed and stored_file.digest != compute_checksum(read_image_file(path)):
            raise InvalidOptionError("The file has changed since it was scanned. Scan it again.")
        return ExportedFile(path, stored_file.photo_id, named_faces)


def _update_sidecars(file: ExportedFile, for_lightroom: bool, report: SidecarReport) -> None:
    """Write the requested sidecar of `file`, and update any of its sidecars that an earlier export wrote."""
    exported_paths = list(filter(_has_exported_names, list_sidecars(file.path)))
    if not file.named_faces and not exported_paths:
        return
    data = read_image_file(file.path)
    is_raw = detect_format(data) == "RAW"
    # For any other format, `PHOTO.xmp` may belong to a RAW file with the same stem.
    paths = {path for path in exported_paths if is_raw or path == get_sidecar_path(file.path)}
    if file.named_faces:
        paths.add(get_sidecar_path(file.path, keeps_extension=not (is_raw and for_lightroom)))
    for path in sorted(paths):
        _update_sidecar(file, data, path, report)


def _update_sidecar(file: ExportedFile, data: bytes, path: Path, report: SidecarReport) -> None:
    """Write the names of `file`, whose content is `data`, into the sidecar at `path`."""
    existing_paths = list_sidecars(file.path)
    # A new sidecar would hide the one with the other name, so it starts as a copy of that.
    source_path = path if path in existing_paths else next(iter(existing_paths), None)
    packet = read_sidecar(source_path) if source_path else Packet()
    previous_content = packet.serialize() if source_path == path else None
    try:
        conflicts = write_names(packet, file.named_faces, open_source(data), list(Packet.iter_embedded(data)))
    except ValueError as error:
        raise InvalidXmpError(f"A name cannot be written as XML ({error}).") from None
    report.conflicts += [(file.path, *names) for names in conflicts]
    if packet.serialize() == previous_content:
        report.unchanged_count += 1
    else:
        write_sidecar(path, packet)
        report.written_count += 1


def _has_exported_names(path: Path) -> bool:
    packet = catch_input_error(lambda: read_sidecar(path))
    return isinstance(packet, Packet) and has_exported_names(packet)
