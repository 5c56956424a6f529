"""JPEG XL's header, as specified in ISO/IEC 18181-1. It is parsed here, so that only the sandbox runs libjxl."""

from app.vision.decode_errors import make_corrupt_header_error
from app.vision.exif import TRANSPOSED_ORIENTATIONS
from app.vision.formats.header import ImageHeader
from app.vision.formats.sandboxed import make_sandboxed_header
from app.vision.sandbox.images import decode_jpeg_xl

_CODESTREAM_SIGNATURE = b"\xff\x0a"
_ASPECT_RATIOS = ((1, 1), (12, 10), (4, 3), (3, 2), (16, 9), (5, 4), (2, 1))
_DIMENSION_BIT_COUNTS = (9, 13, 18, 30)
_HEADER_LENGTH = 16
_MAX_BOXES = 1000


def read_header(data: bytes, max_pixels: int) -> ImageHeader:
    """Return the header of the JPEG XL file `data`. `max_pixels` sets the memory limit of its decoder."""
    prefix = _read_codestream_prefix(data)
    if not prefix.startswith(_CODESTREAM_SIGNATURE):
        raise make_corrupt_header_error("JPEG XL")
    unread_bits = int.from_bytes(prefix.removeprefix(_CODESTREAM_SIGNATURE), "little")

    def read_bits(count: int) -> int:
        nonlocal unread_bits
        unread_bits, value = divmod(unread_bits, 1 << count)
        return value

    def read_dimension() -> int:
        if is_multiple_of_8:
            return 8 * (1 + read_bits(5))
        return 1 + read_bits(_DIMENSION_BIT_COUNTS[read_bits(2)])

    is_multiple_of_8 = read_bits(1)
    height = read_dimension()
    ratio_code = read_bits(3)
    if ratio_code:
        numerator, denominator = _ASPECT_RATIOS[ratio_code - 1]
        width = height * numerator // denominator
    else:
        width = read_dimension()
    has_orientation = not read_bits(1) and read_bits(1)  # the fields `all_default` and `extra_fields`
    orientation = 1 + read_bits(3) if has_orientation else 1
    upright_size = (height, width) if orientation in TRANSPOSED_ORIENTATIONS else (width, height)
    header = make_sandboxed_header(data, decode_jpeg_xl, upright_size, max_pixels)
    return header._replace(applied_orientation=orientation)


def _read_codestream_prefix(data: bytes) -> bytes:
    """Return the start of the codestream, which is the file itself, one `jxlc` box or several `jxlp` boxes."""
    if data.startswith(_CODESTREAM_SIGNATURE):
        return data[:_HEADER_LENGTH]
    offset = 0
    prefix = b""
    for _ in range(_MAX_BOXES):
        box_length = int.from_bytes(data[offset : offset + 4])
        box_type = data[offset + 4 : offset + 8]
        payload_offset = offset + 8
        if box_length == 1:  # a 64-bit length follows
            box_length = int.from_bytes(data[payload_offset : payload_offset + 8])
            payload_offset += 8
        if box_type == b"jxlp":  # it starts with a sequence number
            payload_offset += 4
        offset = offset + box_length if box_length else len(data)
        if box_type in (b"jxlc", b"jxlp"):
            prefix += data[payload_offset : min(offset, payload_offset + _HEADER_LENGTH)]
        if len(prefix) >= _HEADER_LENGTH or offset >= len(data):
            break
    return prefix
