"""WebP's header (RFC 9649). Pillow allocates two canvases to open a file, and 16 bytes per pixel to decode it."""

from app.vision.decode_errors import make_corrupt_header_error
from app.vision.exif import read_orientation
from app.vision.formats import opencv
from app.vision.formats.header import ImageHeader

_FIRST_CHUNK_OFFSET = 12
_CHUNK_HEADER_LENGTH = 8
_MAX_CHUNKS = 1000
_METADATA_CHUNKS = {"exif": b"EXIF", "xmp": b"XMP "}
_ANIMATED_BYTES_PER_PIXEL = 20
_ARGB_BYTES_PER_PIXEL = 10
_LOSSY_BYTES_PER_PIXEL = 6.5


def read_header(data: bytes) -> ImageHeader:
    """Return the header of the WebP file `data`, which OpenCV decodes."""
    width, height = _read_size(data)
    if not (width and height):
        raise make_corrupt_header_error("WebP")
    chunks = _read_chunks(data)
    metadata = {key: bytes(chunks[fourcc]) for key, fourcc in _METADATA_CHUNKS.items() if fourcc in chunks}
    bytes_per_pixel = _LOSSY_BYTES_PER_PIXEL
    if b"ANIM" in chunks:
        bytes_per_pixel = _ANIMATED_BYTES_PER_PIXEL
    elif b"ALPH" in chunks or b"VP8L" in chunks:
        bytes_per_pixel = _ARGB_BYTES_PER_PIXEL
    return ImageHeader(
        size=(width, height),
        decode=lambda *_: opencv.decode(data),
        decode_bytes=int(bytes_per_pixel * width * height),
        orientation=read_orientation(metadata),
        icc_profile=bytes(chunks.get(b"ICCP", b"")),
        min_cost=len(data),
    )


def _read_size(data: bytes) -> tuple[int, int]:
    """Return the canvas (width, height) from the first chunk, or (0, 0) if that is invalid."""

    def read_bits(byte_offset: int, bit_count: int, shift: int = 0) -> int:
        return (int.from_bytes(data[byte_offset : byte_offset + 4], "little") >> shift) % (1 << bit_count)

    fourcc = data[_FIRST_CHUNK_OFFSET : _FIRST_CHUNK_OFFSET + 4]
    if fourcc == b"VP8X":
        return 1 + read_bits(24, 24), 1 + read_bits(27, 24)
    if fourcc == b"VP8L" and data.startswith(b"\x2f", 20):
        return 1 + read_bits(21, 14), 1 + read_bits(21, 14, shift=14)
    if fourcc == b"VP8 " and data.startswith(b"\x9d\x01\x2a", 23):
        return read_bits(26, 14), read_bits(28, 14)
    return 0, 0


def _read_chunks(data: bytes) -> dict[bytes, memoryview]:
    """Return each chunk's payload by its FourCC."""
    chunks = {}
    offset = _FIRST_CHUNK_OFFSET
    for _ in range(_MAX_CHUNKS):
        payload_offset = offset + _CHUNK_HEADER_LENGTH
        if payload_offset > len(data):
            break
        length = int.from_bytes(data[offset + 4 : payload_offset], "little")
        chunks[data[offset : offset + 4]] = memoryview(data)[payload_offset : payload_offset + length]
        offset = payload_offset + length + length % 2
    return chunks
