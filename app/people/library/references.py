"""A reference is a photo's unique name in the library. That of a scanned photo is its absolute path, as valid text."""

import glob
import os
import re
from pathlib import Path

from app.errors import InvalidOptionError
from app.storage.collation import has_control_characters

_MAX_REFERENCE_BYTES = 2000  # PostgreSQL limits the size of an index entry
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_ESCAPE_SEQUENCE = re.compile(r"\\(x[0-9a-f]{2}|[tnr])")


def clean_reference(reference: str) -> str:
    """Return `reference` stripped. Raise `InvalidOptionError` if it is empty, too long or has control characters."""
    reference = reference.strip()
    if has_control_characters(reference) or not 0 < len(reference.encode()) <= _MAX_REFERENCE_BYTES:
        raise InvalidOptionError(
            f"A photo needs a reference of 1 to {_MAX_REFERENCE_BYTES} bytes, with no control characters."
        )
    return reference


def escape_path(path: str | Path) -> str:
    """Return `path` with a backslash escape for each control character and each byte that is not UTF-8."""
    text = os.fsencode(path).decode(errors="backslashreplace")
    return _CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], text)


def make_reference(path: str | Path) -> str:
    """Return the reference of the file at the absolute path `path`."""
    return escape_path(path).rstrip()


def make_directory_prefix(directory: Path) -> str:
    """Return the prefix of the references of all files under the absolute path `directory`."""
    return escape_path(directory).rstrip(os.sep) + os.sep


def resolve_reference(reference: str) -> str:
    """Return the path of the existing file whose reference is `reference`, or `reference` if there is none.

    `make_reference` cannot be inverted, because a name may contain a literal backslash, so this searches for the file.
    """
    if not Path(reference).is_absolute() or os.path.lexists(reference):
        return reference
    pattern = _ESCAPE_SEQUENCE.sub("*", glob.escape(reference)) + "*"
    candidates = glob.iglob(pattern, include_hidden=True)  # noqa: PTH207 - `Path.glob` rejects an absolute pattern
    return min((path for path in candidates if make_reference(path) == reference), default=reference)
