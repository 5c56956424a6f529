"""Encodes pixels as image files with no metadata."""

import base64
import io

from PIL import Image

from app.vision.decode import Pixels

_JPEG_QUALITY = 88


def encode_png(pixels: Pixels) -> bytes:
    """Return a PNG file of gray (H, W), RGB or RGBA `pixels`, compressed for speed."""
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG", compress_level=1)
    return file.getvalue()


def encode_png_data_url(pixels: Pixels) -> str:
    """Return gray (H, W), RGB or RGBA `pixels` as a PNG data URL."""
    return encode_data_url(encode_png(pixels), "image/png")


def encode_data_url(file: bytes, media_type: str) -> str:
    """Return a base64 data URL for the contents `file` of type `media_type`."""
    return f"data:{media_type};base64,{base64.b64encode(file).decode()}"


def encode_jpeg(pixels: Pixels, max_edge: int) -> bytes:
    """Return a JPEG file of gray (H, W) or RGB `pixels`, downscaled so that no edge exceeds `max_edge` pixels."""
    image = Image.fromarray(pixels)
    image.thumbnail((max_edge, max_edge))
    file = io.BytesIO()
    image.save(file, "JPEG", quality=_JPEG_QUALITY)
    return file.getvalue()
