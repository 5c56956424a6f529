"""Writes DNG files, laid out as a camera's RAW files are: a thumbnail first, and the other images in sub-IFDs."""

import struct

import numpy as np
from PIL import Image
from PIL.ExifTags import Base as Tag

from tests.support.images import encode_image

_THUMBNAIL_SIZE = (160, 120)
_GAMMA = 2.2
_WHITE_LEVEL = 65535
_XYZ_TO_SRGB = (3.2406, -1.5372, -0.4986, -0.9689, 1.8758, 0.0415, 0.0557, -0.2040, 1.0570)
_CFA_PATTERN_TAG = 33422
_RGB, _YCBCR, _COLOR_FILTER_ARRAY = 2, 6, 32803
_UNCOMPRESSED, _JPEG = 1, 7
# Each field type's number, struct format, and number of integers in a value.
_BYTE, _ASCII, _SHORT, _LONG, _RATIONAL = (1, "B", 1), (2, "B", 1), (3, "H", 1), (4, "I", 1), (10, "i", 2)


def encode_dng(rgb, *, has_preview, orientation=1):
    """Return a DNG file with a 2 x 2 Bayer cell for each pixel of `rgb`. Its preview, if any, is `rgb` as a JPEG."""
    height, width = rgb.shape[:2]
    linear = _WHITE_LEVEL * (rgb / 255) ** _GAMMA
    mosaic = np.empty((2 * height, 2 * width), "<u2")
    for row, column in np.ndindex(2, 2):
        mosaic[row::2, column::2] = linear[..., row + column]
    file = bytearray(b"II*\0\0\0\0\0")
    mosaic_tags = {
        Tag.NewSubfileType: (_LONG, [0]),
        Tag.BitsPerSample: (_SHORT, [16]),
        Tag.SamplesPerPixel: (_SHORT, [1]),
        Tag.CFARepeatPatternDim: (_SHORT, [2, 2]),
        _CFA_PATTERN_TAG: (_BYTE, [0, 1, 1, 2]),
    }
    sub_ifds = [_append_image(file, mosaic.tobytes(), mosaic.shape[::-1], _COLOR_FILTER_ARRAY, mosaic_tags)]
    if has_preview:
        preview = encode_image(rgb, "JPEG", quality=95)
        sub_ifds.append(_append_image(file, preview, (width, height), _YCBCR, {Tag.Compression: (_SHORT, [_JPEG])}))
    file_tags = {
        Tag.Make: (_ASCII, b"Test\0"),
        Tag.Model: (_ASCII, b"Camera\0"),
        Tag.Orientation: (_SHORT, [orientation]),
        Tag.SubIFDs: (_LONG, sub_ifds),
        Tag.DNGVersion: (_BYTE, [1, 4, 0, 0]),
        Tag.ColorMatrix1: (_RATIONAL, [term for value in _XYZ_TO_SRGB for term in (round(10_000 * value), 10_000)]),
        Tag.AsShotNeutral: (_RATIONAL, [1] * 6),
    }
    thumbnail = Image.fromarray(rgb).resize(_THUMBNAIL_SIZE).tobytes()
    first_ifd = _append_image(file, thumbnail, _THUMBNAIL_SIZE, _RGB, file_tags)
    file[4:8] = first_ifd.to_bytes(4, "little")
    return bytes(file)


def _append_image(file, strip, size, photometric_interpretation, extra_tags):
    """Append `strip` and its IFD to `file`, and return the IFD's offset."""
    tags = {
        Tag.NewSubfileType: (_LONG, [1]),
        Tag.ImageWidth: (_LONG, [size[0]]),
        Tag.ImageLength: (_LONG, [size[1]]),
        Tag.BitsPerSample: (_SHORT, [8] * 3),
        Tag.Compression: (_SHORT, [_UNCOMPRESSED]),
        Tag.PhotometricInterpretation: (_SHORT, [photometric_interpretation]),
        Tag.StripOffsets: (_LONG, [len(file)]),
        Tag.SamplesPerPixel: (_SHORT, [3]),
        Tag.RowsPerStrip: (_LONG, [size[1]]),
        Tag.StripByteCounts: (_LONG, [len(strip)]),
    }
    file += strip
    entries = []
    for tag, ((field_type, code, term_count), values) in sorted((tags | extra_tags).items()):
        payload = struct.pack(f"<{len(values)}{code}", *values)
        is_inline = len(payload) <= 4
        value_field = payload if is_inline else len(file).to_bytes(4, "little")
        entries.append(struct.pack("<HHI4s", tag, field_type, len(values) // term_count, value_field))
        file += payload
    offset = len(file)
    file += struct.pack("<H", len(entries)) + b"".join(entries) + bytes(4)
    return offset
