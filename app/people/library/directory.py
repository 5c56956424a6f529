"""The image files under a directory, with the references and stamps that the library knows them by."""

from collections.abc import Collection
from pathlib import Path

from app.errors import FivesightError
from app.people.errors import ReferenceTakenError, UnknownPhotoError
from app.people.library.references import make_directory_prefix, make_reference
from app.people.library.store import Library
from app.runtime.image_files import walk_image_files
from app.runtime.sources import open_source
from app.settings import MIB
from app.vision.formats import detect_format

_FORMAT_PROBE_BYTES = 16 * MIB


class PhotoDirectory:
    """Lists the image files under `path`, or only `selected_paths` among them."""

    def __init__(self, path: Path, selected_paths: Collection[Path] | None = None) -> None:
        self._depth = len(path.parts)
        self.root = path.resolve()
        self.prefix = make_directory_prefix(self.root)
        self.paths: dict[str, Path] = {}
        """By reference, in order of name, and under `path` as the user spelled it."""
        self.failures: list[tuple[Path, FivesightError]] = []
        for file in walk_image_files(path, []) if selected_paths is None else selected_paths:
            first_file = self.paths.setdefault(make_reference(self.make_absolute(file)), file)
            if first_file != file:
                self.failures.append((file, ReferenceTakenError(f"{first_file} has the same reference. Rename one.")))

    def make_absolute(self, file: Path) -> Path:
        """Return `file` with the links in the directory's own path resolved, but none below it."""
        return self.root.joinpath(*file.parts[self._depth :])  # several times as fast as `relative_to`


def find_scanned_files(library: Library, path: Path) -> dict[str, str]:
    """Return the photo id of each scanned file at or under `path`, by reference. Raise if there is none.

    `path` need not exist.
    """
    photo_ids: dict[str, str] = {}
    path = path.absolute()
    # A scan resolves the links in its root but none below it, and any ancestor of `path` may have been that root.
    for scanned_path in {root.resolve() / path.relative_to(root) for root in (path, *path.parents)}:
        file_reference = make_reference(scanned_path)
        directory_prefix = make_directory_prefix(scanned_path)
        for reference, file in library.load_files(file_reference).items():
            if reference == file_reference or reference.startswith(directory_prefix):
                photo_ids[reference] = file.photo_id
    if not photo_ids:
        raise UnknownPhotoError(f"The library has no photo at or under {path}.")
    return photo_ids


def read_image_file(path: Path) -> bytes:
    """Return the content of `path`. Raise `NotAnImageError` for a large file, such as a video, from its header."""
    with path.open("rb") as file:
        head = file.read(_FORMAT_PROBE_BYTES)
        if len(head) == _FORMAT_PROBE_BYTES and detect_format(head) in (None, "PDF"):
            open_source(head)  # raises
        return head + file.read()


def read_stamp(path: Path) -> str | None:
    """Return the size and modification time of `path` as text, or None for a missing file or a broken link."""
    try:
        status = path.stat()
    except OSError:
        return None
    return f"{status.st_size} {status.st_mtime_ns}"
