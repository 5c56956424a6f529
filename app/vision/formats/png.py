"""The two properties of a PNG file that Pillow does not report before decoding."""

import zlib

_BIT_DEPTH_OFFSET = 24
_IHDR_END_OFFSET = 33


def is_16_bit(data: bytes) -> bool:
    """Return whether the PNG file `data` has 16 bits per sample."""
    return data[_BIT_DEPTH_OFFSET] == 16


def find_last_exif(data: bytes) -> bytes | None:
    """Return the payload of the last eXIf chunk in the PNG file `data`. Some encoders write it after the pixels."""
    type_offset = data.rfind(b"eXIf", _IHDR_END_OFFSET)
    if type_offset < 0:
        return None
    payload_offset = type_offset + 4
    crc_offset = payload_offset + int.from_bytes(data[type_offset - 4 : type_offset])
    # The CRC distinguishes a chunk from the same four bytes in compressed data.
    expected_crc = zlib.crc32(data[type_offset:crc_offset]).to_bytes(4)
    return data[payload_offset:crc_offset] if data.startswith(expected_crc, crc_offset) else None
