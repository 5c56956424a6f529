"""The forms in which a caller passes an image or a document."""

import os
from collections.abc import Iterable, Sized
from pathlib import Path

type FilePath = str | os.PathLike[str]
type Source = FilePath | bytes
"""The path of a local file, or that file's content."""


def read_source(source: Source) -> bytes:
    """Return the content of `source`."""
    return source if isinstance(source, bytes) else Path(source).read_bytes()


def get_file_name(source: Source) -> str | None:
    """Return the path of `source` as it was given, or None for bytes."""
    if isinstance(source, bytes):
        return None
    if not isinstance(source, str | os.PathLike):
        raise TypeError(f"Expected a path or the bytes of an encoded file, but got {type(source).__name__}.")
    return os.fspath(source)


def count_sources(sources: Iterable[object]) -> int | None:
    """Return the length of `sources`, or None for an iterator. Raise if it is a single source."""
    if isinstance(sources, str | bytes | os.PathLike):
        raise TypeError(
            f"Expected an iterable of files, but got one {type(sources).__name__}. "
            'For a directory, pass sorted(Path("scans").glob("*.jpg")).'
        )
    return len(sources) if isinstance(sources, Sized) else None
