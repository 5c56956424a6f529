"""Reads the orientation from EXIF or XMP metadata."""

from collections.abc import Mapping
from typing import Any

from PIL import ExifTags, Image

MAX_TAG_BYTES = 400_000
"""The limit on numeric TIFF or EXIF tag data: an offset and a length for each of 50,000 strips. Pillow creates a Python
object for each number, so 32 MB of them would take gigabytes."""

TRANSPOSED_ORIENTATIONS = (5, 6, 7, 8)
"""The EXIF orientations that swap width and height."""

_EXIF_KEYS = frozenset({"exif", "Raw profile type exif"})
_ORIENTATION_KEYS = _EXIF_KEYS | {"xmp", "XML:com.adobe.xmp"}


def read_orientation(info: Mapping[Any, Any]) -> int:
    """Return the EXIF orientation tag in `info`, which has the keys of `Image.info`. The default is 1."""
    if _ORIENTATION_KEYS.isdisjoint(info):
        return 1
    # An empty image, because `getexif` on a PNG file decodes the pixels to reach the metadata after them.
    image = Image.new("1", (0, 0))
    try:
        image.info = {
            key: value[:MAX_TAG_BYTES] if key in _EXIF_KEYS else value for key, value in info.items() if value
        }
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # image viewers also ignore corrupt metadata
        return 1
