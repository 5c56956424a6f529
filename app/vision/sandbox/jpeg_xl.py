"""Decodes JPEG XL with libjxl, through imagecodecs."""

from typing import Any

import numpy as np
from imagecodecs import JPEGXL, jpegxl_decode, jpegxl_info
from numpy.typing import NDArray
from PIL import Image


def decode_first_frame(data: bytes) -> Image.Image:
    """Return the upright first frame of the JPEG XL file `data`, with the ICC profile of its pixels."""
    info = jpegxl_info(data)
    samples = jpegxl_decode(data, index=0, numthreads=1)
    if samples.ndim == 3:
        samples = _drop_unused_channels(samples, info["extrachannels"])
    if samples.ndim == 3 or samples.dtype == np.uint8:  # Pillow has deeper modes only for gray
        samples = _convert_to_8_bit(samples, info["bitspersample"])
    elif samples.dtype == np.float16:
        samples = samples.astype(np.float32)
    image = Image.fromarray(samples)
    image.info["icc_profile"] = info["iccprofile"]
    return image


def _drop_unused_channels(samples: NDArray[Any], extra_channels: tuple[JPEGXL.CHANNEL, ...]) -> NDArray[Any]:
    """Return the color channels of `samples`, and the alpha channel if `extra_channels` has one."""
    color_count = samples.shape[2] - len(extra_channels)
    indices = list(range(color_count))
    if JPEGXL.CHANNEL.ALPHA in extra_channels:
        indices.append(color_count + extra_channels.index(JPEGXL.CHANNEL.ALPHA))
    if len(indices) == samples.shape[2]:
        return samples
    return samples[..., indices] if len(indices) > 1 else samples[..., 0]


def _convert_to_8_bit(samples: NDArray[Any], bit_depth: int) -> NDArray[np.uint8]:
    """Rescale integers of `bit_depth` bits, or floats from 0 to 1. It goes by rows, to make no full-size float copy."""
    white_level = 1 if samples.dtype.kind == "f" else 2**bit_depth - 1
    if white_level == 255 and samples.dtype == np.uint8:
        return samples
    output = np.empty(samples.shape, np.uint8)
    for index, row in enumerate(samples):
        scaled_row = np.nan_to_num(row.astype(np.float32)).clip(0, white_level) * (255 / white_level)
        output[index] = np.rint(scaled_row)
    return output
