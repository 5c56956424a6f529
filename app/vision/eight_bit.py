"""Converts decoded pixels of any mode and bit depth to 8 bits per sample, and downscales them."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from app.vision.formats.header import Raster

_PIXELS_PER_STRIP = 500_000
_INTEGER_BIT_DEPTHS = range(8, 66, 2)
_MIN_PEAK_OF_8_BIT_FLOATS = 16  # floats with a peak from this to 255 are taken to be in the range 0 to 255


def get_raster_size(raster: Raster) -> tuple[int, int]:
    """Return the (width, height) of `raster`."""
    return raster.size if isinstance(raster, Image.Image) else (raster.shape[1], raster.shape[0])


def reduce_to_8_bit(raster: Raster, factor: int) -> Image.Image:
    """Return `raster` in mode L, RGB, RGBA or CMYK, downscaled by `factor`.

    It is converted in horizontal strips, since converting all of it at once would double its memory.
    """
    if isinstance(raster, Image.Image) and "transparency" not in raster.info:
        if factor == 1 and raster.mode in ("L", "RGB", "RGBA", "CMYK"):
            return raster
        if raster.mode in ("L", "RGB", "CMYK"):  # `reduce` would make a full-size copy of an RGBA image
            return raster.reduce(factor)
    white_levels = _estimate_white_levels(raster) if _is_high_depth(raster) else None
    output_height = math.ceil(get_raster_size(raster)[1] / factor)
    output = None
    top = 0
    for strip in _iter_strips(raster, factor):
        converted = _rescale_strip(strip, white_levels) if white_levels else _convert_strip(strip)
        downscaled = converted.reduce(factor)
        output = output or Image.new(downscaled.mode, (downscaled.width, output_height), None)
        output.paste(downscaled, (0, top))
        top += downscaled.height
    assert output
    return output


def _iter_strips(raster: Raster, factor: int) -> Iterator[Raster]:
    """Yield horizontal strips. The height of all but the last is a multiple of `factor`."""
    width, height = get_raster_size(raster)
    strip_height = factor * max(1, _PIXELS_PER_STRIP // (width * factor))
    for top in range(0, height, strip_height):
        bottom = min(top + strip_height, height)
        yield raster.crop((0, top, width, bottom)) if isinstance(raster, Image.Image) else raster[top:bottom]


def _convert_strip(strip: Raster) -> Image.Image:
    image = strip if isinstance(strip, Image.Image) else Image.fromarray(strip)
    if image.has_transparency_data:
        return image.convert("RGBA")
    return image.convert("L" if image.mode in ("1", "L") else "RGB")


def _is_high_depth(raster: Raster) -> bool:
    return raster.mode.startswith(("I", "F")) if isinstance(raster, Image.Image) else raster.dtype != np.uint8


def _estimate_white_levels(raster: Raster) -> list[float]:
    """Return one level for all channels, or four if there is an alpha channel, which has its own range."""
    if isinstance(raster, Image.Image) or raster.shape[2:] != (4,):
        return [_estimate_white_level(raster)]
    return 3 * [_estimate_white_level(raster[..., :3])] + [_estimate_white_level(raster[..., 3])]


def _estimate_white_level(raster: Raster) -> float:
    """Return the maximum of the narrowest common value range that contains every sample.

    Files rarely declare their range: cameras store 10 or 12 bits in 16, and scripts save 0 to 255 as floats.
    """
    peak = 0.0
    is_float = False
    for strip in _iter_strips(raster, 1):
        samples = _get_finite_samples(strip)
        peak = max(peak, float(samples.max()))
        is_float = samples.dtype.kind == "f"
    if peak <= 1 or (is_float and not _MIN_PEAK_OF_8_BIT_FLOATS <= peak <= 255):
        return max(1, peak)
    return float(next(2**bit_depth - 1 for bit_depth in _INTEGER_BIT_DEPTHS if peak <= 2**bit_depth))


def _get_finite_samples(strip: Raster) -> NDArray[Any]:
    samples = np.asarray(strip)
    return np.nan_to_num(samples, posinf=0, neginf=0) if samples.dtype.kind == "f" else samples


def _rescale_strip(strip: Raster, white_levels: list[float]) -> Image.Image:
    """Map `white_levels` to 255, where Pillow's `convert` would clip, and turn a color key into alpha."""
    samples = _get_finite_samples(strip)
    scales = 255 / np.array(white_levels, np.float32)
    image = Image.fromarray(np.rint(samples.clip(0) * scales).clip(0, 255).astype(np.uint8))
    color_key = strip.info.get("transparency") if isinstance(strip, Image.Image) else None
    if color_key is None:
        return image
    alpha = Image.fromarray(samples != color_key).convert("L")
    return Image.merge("RGBA", (image, image, image, alpha))
