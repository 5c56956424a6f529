"""OpenCV's decoders, for the files that Pillow decodes too slowly, with too much memory or at too low a bit depth."""

import re
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from app.vision.decode_errors import make_corrupt_header_error
from app.vision.formats.header import ImageHeader, Raster

_BMP_RUN_LENGTH_COMPRESSIONS = (1, 2)
# Width, height and maximum value, with optional comments. The group captures the last of them.
_NETPBM_HEADER = re.compile(rb"P[2356](?:\s(?:\s|#[^\r\n]*+)*+(\d++)){3}\s")
_COLOR_BYTES_PER_PIXEL = 12
_GRAY_BYTES_PER_PIXEL = 6


def decode(data: bytes, frame: int = 0) -> NDArray[Any]:
    """Return frame number `frame` of `data` as gray (H, W), RGB or RGBA pixels at the file's bit depth.

    OpenCV allocates whatever the header declares, so check the header first.
    """
    encoded = np.frombuffer(data, np.uint8)
    if frame:
        _, frames = cv2.imdecodemulti(encoded, cv2.IMREAD_UNCHANGED, None, (frame, frame + 1))
        pixels = frames[0] if frames else None
    else:
        pixels = cv2.imdecode(encoded, cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise ValueError("its pixels cannot be decoded")
    if pixels.ndim == 3:  # BGR to RGB, in place
        pixels[..., 0], pixels[..., 2] = pixels[..., 2], pixels[..., 0].copy()
    return pixels


def replace_python_decoder(image: Image.Image, data: bytes) -> ImageHeader | None:
    """Return a header that decodes with OpenCV if Pillow's decoder for `image`, the opened file `data`, is pure Python.

    Those decoders take minutes. They handle run-length BMP, and Netpbm in ASCII or with an unusual maximum value.
    """
    white_level = 255
    if image.format == "BMP":
        is_pure_python = image.info["compression"] in _BMP_RUN_LENGTH_COMPRESSIONS
    elif image.mode in ("1", "F"):
        is_pure_python = data.startswith(b"P1")
    else:
        match = _NETPBM_HEADER.match(data)
        if not match:
            raise make_corrupt_header_error("PPM")
        max_value = int(match[1])
        is_ascii = data.startswith((b"P2", b"P3"))
        is_16_bit_gray = data.startswith(b"P5") and max_value == 65535
        is_pure_python = is_ascii or not (max_value == 255 or is_16_bit_gray)
        white_level = max(max_value, 255) if is_ascii else max_value  # OpenCV rescales only 8-bit ASCII samples
    if not is_pure_python:
        return None

    def decode_and_rescale(min_edge: int, mode: str | None) -> Raster:
        pixels = decode(data + b"\n")  # the ASCII reader needs whitespace after the last sample
        return pixels if white_level in (255, 65535) else cv2.convertScaleAbs(pixels, alpha=255 / white_level)

    bytes_per_pixel = _COLOR_BYTES_PER_PIXEL if image.mode == "RGB" else _GRAY_BYTES_PER_PIXEL
    return ImageHeader(image.size, decode_and_rescale, bytes_per_pixel * image.width * image.height, min_cost=len(data))
