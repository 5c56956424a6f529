"""Copies files into a directory for each label. Nothing is moved or overwritten."""

import contextlib
import hashlib
import re
import shutil
import tempfile
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

ABSTENTION_DIRECTORY_NAME = "_unsure"

# Characters that some file system forbids in a name or at its ends, and `%`. A leading `_` is reserved for `_unsure`.
_UNSAFE = re.compile(r'[\x00-\x1f<>:"/\\|?*%]|^[._]|[. ]$|^(?=(con|prn|aux|nul|com\d|lpt\d)(\.|$)).', re.IGNORECASE)
_MAX_NAME_BYTES = 240


def exclude_sorted_copies(output_directory: Path, files: list[Path], input_paths: list[Path]) -> list[Path]:
    """Return `files` without those in `output_directory`, unless one of `input_paths` is itself inside it."""
    output_directory = output_directory.resolve()
    if any(path.resolve().is_relative_to(output_directory) for path in input_paths):
        return files
    return [file for file in files if not file.parent.resolve().is_relative_to(output_directory)]


@dataclass
class _NameSeries:
    """The scanned part of the series `a.jpg`, `a (2).jpg`, ... in one directory."""

    next_number: int = 1
    digests: set[bytes] = field(default_factory=set)


class FileSorter:
    """Copies files to `output_directory/<label>/`. Each existing copy is read at most once."""

    def __init__(self, output_directory: Path) -> None:
        self._output_directory = output_directory
        self._series_by_path: defaultdict[Path, _NameSeries] = defaultdict(_NameSeries)

    def copy_file(self, source: Path, label: str | None) -> None:
        """Copy `source` to the first free name of its series, unless an earlier name holds the same content.

        Raises `OSError` if the copy fails, and then leaves no file behind.
        """
        directory = self._output_directory / (
            ABSTENTION_DIRECTORY_NAME if label is None else _escape_directory_name(label)
        )
        directory.mkdir(parents=True, exist_ok=True)
        series = self._series_by_path[directory / source.name]
        source_digest = _hash_file(source)
        while source_digest not in series.digests:
            destination = directory / _format_numbered_name(source, series.next_number)
            if destination.is_file():
                with contextlib.suppress(PermissionError):  # an unreadable file only occupies its name
                    series.digests.add(_hash_file(destination))
            else:
                with contextlib.suppress(FileExistsError):  # a directory, a dangling link, or a concurrent run's copy
                    _copy_without_overwriting(source, destination)
                    series.digests.add(source_digest)
            series.next_number += 1


def _format_numbered_name(source: Path, number: int) -> str:
    return source.name if number == 1 else f"{source.stem} ({number}){source.suffix}"


def _hash_file(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _copy_without_overwriting(source: Path, destination: Path) -> None:
    """Create `destination` only once the copy is complete. Raises `FileExistsError` if the name is taken."""
    with tempfile.TemporaryDirectory(prefix=".", dir=destination.parent) as staging_directory:
        staged_copy = Path(staging_directory, destination.name)
        shutil.copy2(source, staged_copy)
        # A hard link would claim the name in one step, but FAT and exFAT have none. This follows no symbolic link.
        destination.touch(exist_ok=False)
        try:
            staged_copy.replace(destination)
        except BaseException:
            destination.unlink()
            raise


def _escape_directory_name(label: str) -> str:
    escaped = _UNSAFE.sub(lambda match: f"%{ord(match[0]):02X}", label)
    return escaped.encode()[:_MAX_NAME_BYTES].decode(errors="ignore")
