"""The formats that Pillow decodes in this process, and the memory that each needs."""

import functools
import io
import re
import warnings
from typing import Any

import pillow_heif
from PIL import ExifTags, Image, JpegImagePlugin, PngImagePlugin

from app.settings import MIB
from app.vision.exif import read_orientation
from app.vision.formats import jpeg, opencv, png, tiff
from app.vision.formats.header import Decoder, ImageHeader, Raster
from app.vision.memory import get_decode_memory_limit, reserve

_MAX_READ_COUNT = 300_000
# Parsed metadata can take a thousand times the memory of its file, so a queued image keeps only a small header open.
_MAX_CACHED_READ_COUNT = 500
_MAX_CACHED_METADATA_BYTES = 65_536
_BYTES_PER_PIXEL = {"1": 1, "L": 1, "P": 1, "I;16": 2, "I;16B": 2}  # by mode; the others take 4
_PNG_16_BIT_BYTES_PER_PIXEL = 16
_MAX_14_BIT_HIGH_BYTE = 63
_HEIF_ITEM_SIZES = re.compile(rb"ispe\0{4}(.{4})(.{4})", re.DOTALL)
_HEIF_MAX_PADDING_RATIO = 1.1
# By whether the image is opaque 4:2:0, and whether it has more than 8 bits per sample.
_HEIF_BYTES_PER_PIXEL = {(True, False): 8, (True, True): 10, (False, False): 14, (False, True): 24}

# With `thumbnails`, `draft` selects a HEIC file's embedded thumbnail if it is large enough: 100 times as fast.
pillow_heif.register_heif_opener(thumbnails=True, depth_images=False, aux_images=False)
Image.init()
PngImagePlugin.MAX_TEXT_MEMORY = 8 * MIB
warnings.simplefilter("ignore", Image.DecompressionBombWarning)


class _ReadLimitedFile(io.BytesIO):
    """Bounds the number of reads. Pillow parses and keeps each segment, so millions of empty ones take gigabytes."""

    read_count = 0

    def read(self, size: int | None = -1, /) -> bytes:
        self.read_count += 1
        if self.read_count > _MAX_READ_COUNT:
            raise ValueError("it has more segments than any encoder writes")
        return super().read(size)


def read_header(data: bytes, format_name: str, max_pixels: int, frame: int) -> ImageHeader:
    """Return the header of frame number `frame` of `data`, a file in Pillow's format `format_name`.

    16-bit color is decoded at full depth only within `get_decode_memory_limit(max_pixels)`.
    """
    if format_name == "JPEG":
        data = jpeg.limit_exif_segments(data)
    tiff_tags = tiff.read_frame_tags(data, frame) if format_name == "TIFF" else None
    file = _ReadLimitedFile(data)
    image = _open_image(file, format_name, frame)
    if format_name in ("BMP", "PPM") and (header := opencv.replace_python_decoder(image, data)):
        return header

    width, height = image.size
    decode_bytes = width * height * _BYTES_PER_PIXEL.get(image.mode, 4)
    full_depth_bytes = 0
    match format_name:
        case "PNG":
            if exif := png.find_last_exif(data):
                image.info.setdefault("exif", exif)
            if png.is_16_bit(data) and image.mode in ("RGB", "RGBA"):
                full_depth_bytes = _PNG_16_BIT_BYTES_PER_PIXEL * width * height
        case "JPEG":
            decode_bytes = jpeg.estimate_coefficient_bytes(image, data, file.tell())
        case "HEIF":
            decode_bytes = _estimate_heif_bytes(image, data)
        case "GIF":
            decode_bytes *= 2
    if tiff_tags is not None:
        transposed_copy_bytes = decode_bytes if tiff_tags.get(ExifTags.Base.Orientation, 1) != 1 else 0
        decode_bytes += max(transposed_copy_bytes, tiff.estimate_buffer_bytes(tiff_tags))
        if tiff.get_bit_depth(tiff_tags) == 16 and image.mode in ("RGB", "RGBA"):
            full_depth_bytes = tiff.estimate_opencv_bytes(tiff_tags)

    info = image.info
    metadata_bytes = sum(len(value) for value in info.values() if isinstance(value, str | bytes)) if info else 0
    is_header_small = metadata_bytes < _MAX_CACHED_METADATA_BYTES and file.read_count < _MAX_CACHED_READ_COUNT
    cached_images = [image] if is_header_small and format_name not in ("GIF", "TIFF") else []
    decode: Decoder = functools.partial(_load_image, data, format_name, frame, cached_images)
    if format_name == "JPEG":
        decode = functools.partial(_decode_jpeg, data, cached_images)
    elif full_depth_bytes:
        is_affordable = full_depth_bytes <= get_decode_memory_limit(max_pixels)
        decode = functools.partial(_decode_16_bit_color, decode, data, frame, full_depth_bytes if is_affordable else 0)
    orientation = 1 if format_name == "TIFF" else read_orientation(info)  # Pillow applies a TIFF's itself
    min_cost = max(len(data), metadata_bytes)
    header = ImageHeader((width, height), decode, decode_bytes, orientation, info.get("icc_profile"), min_cost)
    if tiff_tags is not None:
        return header._replace(applied_orientation=tiff_tags.get(ExifTags.Base.Orientation, 1))
    if format_name == "HEIF":
        return header._replace(applied_orientation=info.get("original_orientation") or 1)
    return header


def _load_image(
    data: bytes, format_name: str, frame: int, cached_images: list[Image.Image], min_edge: int, mode: str | None
) -> Image.Image:
    """Decode the file that is open in `cached_images`, and remove it from there. If there is none, reopen `data`."""
    image = cached_images.pop() if cached_images else _open_image(_ReadLimitedFile(data), format_name, frame)
    if format_name in ("JPEG", "HEIF"):
        image.draft(mode if image.mode == "RGB" else None, (min_edge, min_edge))
    image.load()
    return image


def _decode_jpeg(data: bytes, cached_images: list[Image.Image], min_edge: int, mode: str | None) -> Image.Image:
    try:
        return _load_image(data, "JPEG", 0, cached_images, min_edge, mode)
    except OSError:
        image = jpeg.decode_without_end_marker(data, lambda padded: _load_image(padded, "JPEG", 0, [], min_edge, mode))
        if image is None:
            raise
        return image


def _decode_16_bit_color(
    load_image: Decoder, data: bytes, frame: int, full_depth_bytes: int, min_edge: int, mode: str | None
) -> Raster:
    """Pillow keeps only the high byte, which loses most of 10- to 14-bit data, so OpenCV decodes such data again.

    `full_depth_bytes` is the memory that OpenCV needs, or 0 if that is over the limit.
    """
    image = load_image(min_edge, mode)
    assert isinstance(image, Image.Image)
    channel_ranges: Any = image.getextrema()
    if full_depth_bytes and max(high for _, high in channel_ranges[:3]) <= _MAX_14_BIT_HIGH_BYTE:
        del image
        reserve(full_depth_bytes)
        return opencv.decode(data, frame)
    if "transparency" in image.info:  # Pillow leaves the color key at 16 bits
        image.info["transparency"] = tuple(sample >> 8 for sample in image.info["transparency"])
    return image


def _open_image(file: io.BytesIO, format_name: str, frame: int) -> Image.Image:
    """The plug-in classes skip `Image.open`'s format search, and for a JPEG the index of its other (MPO) images."""
    image: Image.Image
    if format_name == "PNG":
        image = PngImagePlugin.PngImageFile(file)
    elif format_name == "JPEG":
        image = JpegImagePlugin.JpegImageFile(file)
    else:
        image = Image.open(file, formats=[format_name])
    if frame:
        image.seek(frame)
    return image


def _estimate_heif_bytes(image: Image.Image, data: bytes) -> int:
    """libheif limits each item to its declared size, but a tile or an alpha plane can be larger than the image."""
    area = image.width * image.height
    item_sizes = _HEIF_ITEM_SIZES.findall(data)
    max_item_area = max(int.from_bytes(width) * int.from_bytes(height) for width, height in item_sizes)
    is_opaque_420 = (
        image.mode == "RGB" and image.info.get("chroma") == 420 and max_item_area <= _HEIF_MAX_PADDING_RATIO * area
    )
    is_high_depth = image.info.get("bit_depth", 8) > 8
    return max(area, max_item_area) * _HEIF_BYTES_PER_PIXEL[is_opaque_420, is_high_depth]
