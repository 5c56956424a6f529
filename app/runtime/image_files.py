"""Lists the image files in a directory tree, and skips metadata and other non-image files."""

import os
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from app.errors import FivesightError

_METADATA_NAMES = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "@__thumb", "system volume information"}
# Synology's, QNAP's, Windows's, NetApp's and macOS's. They hold deleted files, or old versions of every file.
_TRASH_AND_SNAPSHOT_NAMES = {
    "#recycle",
    "#snapshot",
    "@sharesnap",
    "@recycle",
    "@recently-snapshot",
    "$recycle.bin",
    "recycler",
    "~snapshot",
    "network trash folder",
    "backups.backupdb",
}
_IGNORED_NAMES = _METADATA_NAMES | _TRASH_AND_SNAPSHOT_NAMES
_DOCUMENT_NAMES = {"readme", "license"}
# A file with any other extension is listed, because the format is detected from its content.
_NON_IMAGE_EXTENSIONS = {
    "txt",
    "md",
    "csv",
    "tsv",
    "xlsx",
    "jsonl",
    "json",
    "xml",
    "xmp",
    "aae",
    "yaml",
    "yml",
    "html",
    "zip",
    "mov",
    "mp4",
}


def is_ignored_path(path: Path) -> bool:
    """Return whether `path` is hidden, is metadata, trash or a snapshot, or is a known non-image file."""
    name = path.name.lower()
    if name.startswith(".") or name in _IGNORED_NAMES:
        return True
    extension = path.suffix.lower().removeprefix(".")
    return (extension in _NON_IMAGE_EXTENSIONS or name in _DOCUMENT_NAMES) and not path.is_dir()


def walk_image_files(directory: Path, skipped_paths: list[Path]) -> Iterator[Path]:
    """Yield the candidate image files under `directory`, recursively, sorted by name.

    Ignored paths are appended to `skipped_paths`. A symbolic link to an ancestor directory is not followed.
    A directory that cannot be listed is yielded like a file. Reading it raises the same `OSError`, so the caller
    reports it as it does an unreadable file, and continues.
    """
    try:
        paths = sorted(directory.iterdir())
    except OSError:
        yield directory
        return
    for path in paths:
        if is_ignored_path(path) or path.is_fifo():  # reading a named pipe would block
            skipped_paths.append(path)
        elif not path.is_dir():
            yield path
        elif not any(ancestor.samefile(path) for ancestor in path.absolute().parents):
            yield from walk_image_files(path, skipped_paths)


def expand_image_paths(paths: Sequence[Path]) -> list[Path]:
    """Return `paths` with each directory replaced by the image files under it. Raise if no file results."""
    files: list[Path] = []
    for path in paths:
        files.extend(walk_image_files(path, []) if path.is_dir() else [path])
    if not files:
        raise FivesightError(f"No image files were found in {', '.join(map(str, paths))}.")
    return files


def decode_file_name(name: str) -> str:
    """Return the file name `name` in Unicode NFC. A name that is not valid UTF-8 is decoded as Windows-1252."""
    encoded_name = os.fsencode(name)
    try:
        return unicodedata.normalize("NFC", encoded_name.decode())
    except UnicodeDecodeError:
        return encoded_name.decode("cp1252", errors="backslashreplace")


def list_files_by_class(root: Path, skipped_paths: list[Path]) -> dict[str, list[Path]]:
    """Return the image files under each subdirectory of `root`, keyed by the subdirectory's name.

    Files directly in `root`, and ignored paths, are appended to `skipped_paths`.
    """
    files_by_class: dict[str, list[Path]] = {}
    for path in sorted(root.iterdir()):
        if path.is_dir() and not is_ignored_path(path):
            class_files = files_by_class.setdefault(decode_file_name(path.name), [])
            class_files.extend(walk_image_files(path, skipped_paths))
        else:
            skipped_paths.append(path)
    return files_by_class
