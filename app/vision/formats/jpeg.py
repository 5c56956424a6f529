"""JPEG's memory use and limits, and files that lack only their end marker."""

from collections.abc import Callable

from PIL import Image, ImageChops, JpegImagePlugin

from app.errors import CorruptImageError
from app.vision.exif import MAX_TAG_BYTES

_END_MARKER = b"\xff\xd9"
_SCAN_MARKER = b"\xff\xda"
_EXIF_IDENTIFIER = b"Exif\0\0"
_IGNORED_IDENTIFIER = b"Skip\0\0"
_MAX_EXIF_SEGMENTS = MAX_TAG_BYTES // 2**16
_MAX_SCANS = 64
_BYTES_PER_FALSE_SCAN_MARKER = 30_000  # the marker also occurs by chance in metadata
_SAMPLES_PER_PIXEL = {1: 2, 2: 1.5}  # by `get_sampling`, for 4:2:2 and 4:2:0
_MISSING_BLOCK_LEVELS = {127, 128}
_ARBITRARY_SCAN_DATA = b"\x5a" * 256


def limit_exif_segments(data: bytes) -> bytes:
    """Return the JPEG file `data`, with only its first EXIF segment if they could exceed `MAX_TAG_BYTES` together.

    Pillow concatenates the segments, and unpacks tags from them when it opens the file.
    """
    if len(data) <= MAX_TAG_BYTES or data.count(_EXIF_IDENTIFIER) <= _MAX_EXIF_SEGMENTS:
        return data
    prefix, identifier, remainder = data.partition(_EXIF_IDENTIFIER)
    return prefix + identifier + remainder.replace(_EXIF_IDENTIFIER, _IGNORED_IDENTIFIER)


def estimate_coefficient_bytes(image: Image.Image, data: bytes, header_length: int) -> int:
    """Return the size in bytes of libjpeg's coefficient buffer: 0 for a single scan, otherwise 2 per sample.

    `image` is the opened file `data`, and `header_length` is the offset at which its first scan's data starts.
    """
    component_count = len(image.getbands())
    full_scan_header_length = 8 + 2 * component_count
    has_all_components = data.startswith(_SCAN_MARKER, header_length - full_scan_header_length)
    if has_all_components and "progressive" not in image.info:
        return 0
    # Each scan is a pass over all the pixels.
    if data.count(_SCAN_MARKER) > _MAX_SCANS + len(data) // _BYTES_PER_FALSE_SCAN_MARKER:
        raise CorruptImageError("The JPEG has far more scans than any encoder writes. Save it again.")
    samples_per_pixel = _SAMPLES_PER_PIXEL.get(JpegImagePlugin.get_sampling(image), component_count)
    return int(2 * image.width * image.height * samples_per_pixel)


def decode_without_end_marker(data: bytes, decode: Callable[[bytes], Image.Image]) -> Image.Image | None:
    """Return the image that `decode` gives for `data` plus an end marker, or None if scan data is missing too.

    If the data is complete, appending bytes changes no pixel, and the last pixel is not the gray of a missing block.
    """
    image = decode(data + _END_MARKER)
    last_pixel = image.crop((image.width - 1, image.height - 1, image.width, image.height)).tobytes()
    if set(last_pixel) <= _MISSING_BLOCK_LEVELS:
        return None
    padded_image = decode(data + _ARBITRARY_SCAN_DATA + _END_MARKER)
    return None if ImageChops.difference(image, padded_image).getbbox() else image
