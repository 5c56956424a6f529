"""Encodes and synthesizes input images."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np
import pillow_jxl  # noqa: F401  (registers Pillow's JPEG XL encoder)
from PIL import Image

import app
from app.vision.decode import Pixels

if TYPE_CHECKING:
    from training.data.image_set import ImageSet

SAMPLES = Path(app.__file__).parents[1] / "samples"

_INK_THRESHOLD = 200
_MIN_COMPONENT_FRACTION = 0.05  # of the largest component's area; smaller components are specks
_MAX_BASELINE_SLOPE = 0.14
_MARGIN = 30


def encode_image(image: Pixels | Image.Image, format_name: str = "PNG", **options: Any) -> bytes:
    """Return `image` as a file in Pillow's format `format_name`, saved with `options`."""
    buffer = io.BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(buffer, format_name, **options)
    return buffer.getvalue()


def read_files(images: ImageSet) -> list[bytes]:
    """Return `images` as encoded files. Those that are pixel arrays become PNG files."""
    return [source.read_bytes() if isinstance(source, Path) else encode_image(source) for source in images.sources]


def upscale_with_noise(photo: Pixels, seed: int, size: tuple[int, int] = (4032, 3024)) -> Pixels:
    """Upscale the RGB `photo` to `size` (width, height), and add noise from `seed`.

    The noise makes a 12 MP JPEG about 3 MB, like a phone's.
    """
    noise = np.random.default_rng(seed).integers(0, 11, (size[1], size[0], 1), np.uint8).repeat(3, axis=2)
    return np.asarray(cv2.add(cv2.resize(photo, size, interpolation=cv2.INTER_CUBIC), noise), np.uint8)


def compose_digit_line(digits: Sequence[Pixels], rng: np.random.Generator, gaps: tuple[int, int] = (3, 32)) -> Pixels:
    """Compose an RGB text line from `digits`, dark on white, along a randomly slanted and jittered baseline.

    Each digit is cropped to its ink. `gaps` is the range of the random spacing, in pixels.
    """
    page = np.full((300, 2 * _MARGIN + 130 * len(digits), 3), 255, np.uint8)
    left = _MARGIN
    slope = rng.uniform(-_MAX_BASELINE_SLOPE, _MAX_BASELINE_SLOPE)
    for digit in digits:
        crop = _crop_to_ink(digit)
        height, width = crop.shape[:2]
        baseline = round(180 + slope * (left - 150) + rng.uniform(-6, 6))
        region = page[baseline - height : baseline, left : left + width]
        np.minimum(region, crop, out=region)
        left += width + int(rng.integers(*gaps))
    return page[:, : left + _MARGIN]


def _crop_to_ink(digit: Pixels) -> Pixels:
    ink_mask = (digit.min(axis=2) < _INK_THRESHOLD).astype(np.uint8)
    components = cv2.connectedComponentsWithStats(ink_mask)[2][1:]
    areas = components[:, cv2.CC_STAT_AREA]
    boxes = components[areas >= _MIN_COMPONENT_FRACTION * areas.max()]
    left, top = boxes[:, :2].min(axis=0)
    right, bottom = (boxes[:, :2] + boxes[:, 2:4]).max(axis=0)
    return digit[top:bottom, left:right]
