"""What the result types share."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, kw_only=True, slots=True)
class Box:
    """A bounding box in pixels of the upright, full-size image."""

    x: int
    y: int
    width: int
    height: int


@dataclass(frozen=True, kw_only=True, slots=True)
class FileResult:
    """The result for one file."""

    file: str | None = None
    """The path as it was given, or None for bytes."""
    raw: dict[str, Any] = field(repr=False, compare=False)
    """The server's JSON, which may have more fields than this class."""
