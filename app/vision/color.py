"""Converts images to sRGB, the color space of the models' training data."""

import functools
import io
import itertools

import numpy as np
from PIL import Image, ImageCms

from app.settings import MIB

_MAX_PROFILE_BYTES = 4 * MIB
_MAX_IDENTITY_ERROR = 2  # in 8-bit levels
_SRGB = ImageCms.createProfile("sRGB")
_TEST_COLORS = Image.fromarray(np.array([list(itertools.product((0, 24, 96, 176, 255), repeat=3))], np.uint8))
_GRAY_RAMP = Image.frombytes("L", (256, 1), bytes(range(256)))


def convert_to_srgb(image: Image.Image, icc_profile: object) -> Image.Image:
    """Convert an L, RGB, RGBA or CMYK `image` from `icc_profile` to sRGB. CMYK becomes RGB; other modes are kept.

    A missing or invalid profile is ignored, as in image viewers.
    """
    is_usable = isinstance(icc_profile, bytes) and 0 < len(icc_profile) <= _MAX_PROFILE_BYTES
    transform = _build_transform(icc_profile, image.mode) if is_usable else None
    if transform is None:
        return image.convert("RGB") if image.mode == "CMYK" else image
    if image.mode == "L":
        lookup_table = transform.apply(_GRAY_RAMP).getchannel("G").tobytes()
        return image.point(lookup_table)
    return transform.apply(image)


@functools.lru_cache(maxsize=6)
def _build_transform(icc_profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Return None if `icc_profile` is invalid for `mode`, or is equivalent to sRGB, as most are."""
    output_mode = "RGBA" if mode == "RGBA" else "RGB"
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(icc_profile))
        # NOCACHE makes the transform thread-safe.
        transform = ImageCms.buildTransform(source, _SRGB, mode, output_mode, flags=ImageCms.Flags.NOCACHE)
    except OSError, ValueError, ImageCms.PyCMSError:
        return None
    if mode == output_mode:
        test_colors = _TEST_COLORS.convert(mode)
        differences = np.asarray(transform.apply(test_colors), int) - np.asarray(test_colors)
        if np.abs(differences).max() <= _MAX_IDENTITY_ERROR:
            return None
    return transform
