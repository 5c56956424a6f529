"""TIFF's image file directories (IFDs), the memory that a frame needs, and the variants that only OpenCV decodes."""

import io
import itertools
import struct
from collections.abc import Iterator

from PIL import TiffTags
from PIL.ExifTags import IFD
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import ImageFileDirectory_v2 as Tags

from app.errors import NotAnImageError
from app.vision.decode_errors import make_corrupt_header_error
from app.vision.exif import MAX_TAG_BYTES, TRANSPOSED_ORIENTATIONS
from app.vision.formats import opencv
from app.vision.formats.header import ImageHeader, Raster

_FIELD_SIZES = {3: 2, 4: 4, 5: 8, 8: 2, 9: 4, 10: 8, 11: 4, 12: 8, 13: 4, 16: 8}  # by field type; the others take 1
_BYTE_STRING_TYPES = (TiffTags.BYTE, TiffTags.ASCII, TiffTags.UNDEFINED)
_JPEG_COMPRESSIONS = (6, 7)
_YCBCR = 6
_COLOR_CONVERSION_BITS_PER_PIXEL = 64


class TiffFile:
    """Reads the IFDs of the TIFF or BigTIFF file `data`, and rejects any that Pillow could not unpack safely."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._remaining_table_bytes = len(data) + MAX_TAG_BYTES  # only overlapping or shared IFDs can exceed this
        byte_order = "<" if data.startswith(b"II") else ">"
        is_big_tiff = b"+" in data[2:4]
        self._count = struct.Struct(byte_order + ("Q" if is_big_tiff else "H"))
        self._entry = struct.Struct(byte_order + ("HHQQ" if is_big_tiff else "HHII"))
        self._pointer = struct.Struct(byte_order + ("Q" if is_big_tiff else "I"))

    def iter_frame_offsets(self) -> Iterator[int]:
        """Yield the offset of each frame's IFD."""
        visited_offsets = {0}
        offset = self._read_integer(self._pointer, self._pointer.size)
        while offset not in visited_offsets:
            visited_offsets.add(offset)
            yield offset
            table_length = self._entry.size * self._read_integer(self._count, offset)
            offset = self._read_integer(self._pointer, offset + self._count.size + table_length)

    def read_tags(self, offset: int, depth: int = 2) -> Tags:
        """Return the tags of the IFD at `offset`, after checking it and `depth` levels of EXIF IFDs below it.

        Raises:
            ValueError: An IFD has over `MAX_TAG_BYTES` of numeric data, or the IFDs read so far exceed the file.
        """
        table = self._get_entry_table(offset)
        self._remaining_table_bytes -= len(table)
        if self._remaining_table_bytes < 0 or self._count_numeric_bytes(table) > MAX_TAG_BYTES:
            raise ValueError("its tags hold more numbers than any encoder writes")
        tags = Tags(self._data[: 2 * self._pointer.size])
        file = io.BytesIO(self._data)
        file.seek(offset)
        tags.load(file)
        for pointer_tag in (IFD.Exif, IFD.GPSInfo, IFD.Interop) if depth else ():
            child_offset = tags.get(pointer_tag)
            if isinstance(child_offset, int) and 0 <= child_offset < len(self._data):
                self.read_tags(child_offset, depth - 1)
        return tags

    def _get_entry_table(self, offset: int) -> memoryview:
        table_offset = offset + self._count.size
        max_entry_count = max(0, len(self._data) - table_offset) // self._entry.size
        entry_count = min(self._read_integer(self._count, offset), max_entry_count)
        return memoryview(self._data)[table_offset : table_offset + entry_count * self._entry.size]

    def _count_numeric_bytes(self, table: memoryview) -> int:
        total = 0
        for tag, field_type, value_count, value_offset in self._entry.iter_unpack(table):
            size = value_count * _FIELD_SIZES.get(field_type, 1)
            is_numeric = field_type not in _BYTE_STRING_TYPES or tag in (Tag.StripOffsets, Tag.TileOffsets)
            if is_numeric and value_offset + size <= len(self._data):  # Pillow skips a tag that points past the end
                total += size
        return total

    def _read_integer(self, field: struct.Struct, offset: int) -> int:
        """Return 0 past the end of the file."""
        is_in_bounds = offset + field.size <= len(self._data)
        return int(field.unpack_from(self._data, offset)[0]) if is_in_bounds else 0


def read_frame_tags(data: bytes, frame: int) -> Tags:
    """Return the tags of frame number `frame` of `data`. Call it before Pillow opens the file."""
    file = TiffFile(data)
    offsets = list(itertools.islice(file.iter_frame_offsets(), frame + 1))
    if len(offsets) <= frame:
        raise make_corrupt_header_error("TIFF")
    if frame:  # Pillow opens the first frame before it seeks
        file.read_tags(offsets[0])
    return file.read_tags(offsets[frame])


def get_area(tags: Tags) -> int:
    """Return the number of pixels in the frame with `tags`."""
    return int(tags[Tag.ImageWidth]) * int(tags[Tag.ImageLength])


def get_bit_depth(tags: Tags) -> int:
    """Return the bits per sample of the frame with `tags`."""
    return int(max(tags.get(Tag.BitsPerSample, (1,))))


def estimate_buffer_bytes(tags: Tags) -> int:
    """Return the size of libtiff's buffer for one tile or compressed strip, which may exceed the entire frame."""
    compression = tags.get(Tag.Compression, 1)
    height = int(tags[Tag.ImageLength])
    strip_height = 0 if compression == 1 else min(int(tags.get(Tag.RowsPerStrip, height)), height)
    strip_area = strip_height * int(tags[Tag.ImageWidth])
    tile_area = int(tags.get(Tag.TileWidth, 0)) * int(tags.get(Tag.TileLength, 0))
    bits_per_pixel = _get_bits_per_pixel(tags)
    if compression in _JPEG_COMPRESSIONS or tags.get(Tag.PhotometricInterpretation) == _YCBCR:
        bits_per_pixel += _COLOR_CONVERSION_BITS_PER_PIXEL
    return max(strip_area, tile_area) * bits_per_pixel // 8


def estimate_opencv_bytes(tags: Tags) -> int:
    """Return the memory that OpenCV needs for the frame with `tags`: two frames and four strip or tile buffers."""
    frame_bytes = get_area(tags) * max(32, _get_bits_per_pixel(tags)) // 8
    return 2 * frame_bytes + 4 * estimate_buffer_bytes(tags)


def read_header_for_opencv(data: bytes, frame: int) -> ImageHeader:
    """Return the header of frame number `frame` of `data`, for samples that Pillow has no mode for, like float RGB."""
    try:
        tags = read_frame_tags(data, frame)
        offsets = tags.get(Tag.TileOffsets) or tags[Tag.StripOffsets]
        lengths = tags.get(Tag.TileByteCounts) or tags[Tag.StripByteCounts]
        end_offset = max(offset + length for offset, length in zip(offsets, lengths, strict=True))
        is_complete = get_area(tags) > 0 and end_offset <= len(data)
        decode_bytes = estimate_opencv_bytes(tags)
    except Exception:
        is_complete = False
    if not is_complete:
        raise make_corrupt_header_error("TIFF")
    bits_per_pixel = _get_bits_per_pixel(tags)

    def decode(min_edge: int, mode: str | None) -> Raster:
        try:
            return opencv.decode(data, frame)
        except Exception:
            raise NotAnImageError(
                f"This kind of TIFF, with {bits_per_pixel} bits per pixel, is not supported. "
                "Save it as an 8- or 16-bit TIFF or PNG."
            ) from None

    size = int(tags[Tag.ImageWidth]), int(tags[Tag.ImageLength])
    orientation = tags.get(Tag.Orientation, 1)  # OpenCV applies it
    upright_size = size[::-1] if orientation in TRANSPOSED_ORIENTATIONS else size
    return ImageHeader(upright_size, decode, decode_bytes, min_cost=len(data), applied_orientation=orientation)


def _get_bits_per_pixel(tags: Tags) -> int:
    return get_bit_depth(tags) * int(tags.get(Tag.SamplesPerPixel, 1))
