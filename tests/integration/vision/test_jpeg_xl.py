"""JPEG XL's sample types, extra channels and color profiles decode to the same pixels as an 8-bit sRGB file."""

import numpy as np
import pytest
from imagecodecs import jpegxl_encode

from app.errors import CorruptImageError
from app.vision.decode import open_picture
from tests.integration.vision.test_formats import NOISE, RAMP, decode_rgb, make_swapped_profile
from tests.support.decoding import FULL_SIZE, compute_mean_absolute_error

COLOR_AND_GRAY = pytest.mark.parametrize("pixels", [RAMP, RAMP[..., 0]], ids=["color", "gray"])


@COLOR_AND_GRAY
@pytest.mark.parametrize("bit_depth", [6, 8, 10, 16])
def test_integer_samples_are_rescaled(pixels, bit_depth):
    samples = np.rint(pixels / 255 * (2**bit_depth - 1)).astype(np.uint8 if bit_depth <= 8 else np.uint16)
    decoded = open_picture(jpegxl_encode(samples, bitspersample=bit_depth)).decode(FULL_SIZE)
    assert compute_mean_absolute_error(decoded, pixels) < 1.5


@COLOR_AND_GRAY
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_float_samples_are_rescaled(pixels, dtype):
    decoded = open_picture(jpegxl_encode((pixels / 255).astype(dtype), transfer="srgb")).decode(FULL_SIZE)
    assert compute_mean_absolute_error(decoded, pixels) < 1


@pytest.mark.parametrize("distance", [0, 1], ids=["lossless", "lossy"])
def test_icc_profile_is_applied(distance):
    data = jpegxl_encode(RAMP[..., ::-1].copy(), distance=distance, iccprofile=make_swapped_profile())
    assert compute_mean_absolute_error(decode_rgb(data), RAMP) < 3


def test_alpha_is_kept_and_other_extra_channels_are_dropped():
    samples = np.dstack([RAMP, NOISE])
    with_alpha = jpegxl_encode(samples, photometric="rgb", extrasample="unassalpha")
    assert np.array_equal(open_picture(with_alpha).decode(FULL_SIZE), samples[..., :4])
    without_alpha = jpegxl_encode(samples, photometric="rgb", extrasample="unspecified")
    assert np.array_equal(open_picture(without_alpha).decode(FULL_SIZE), RAMP)


def test_gray_with_alpha_is_composited_on_white():
    assert decode_rgb(jpegxl_encode(np.zeros((8, 9, 2), np.uint8))).min() == 255


def test_animation_gives_its_first_frame():
    assert np.array_equal(decode_rgb(jpegxl_encode(np.stack([RAMP, NOISE]))), RAMP)


def test_truncated_file_is_rejected():
    with pytest.raises(CorruptImageError):
        decode_rgb(jpegxl_encode(NOISE)[:2000])
