"""Reference pixels and metadata for the decoder's tests."""

import numpy as np
from PIL import ExifTags, Image

FULL_SIZE = 10_000
COLOR_QUADRANTS = np.kron([[[255, 0, 0], [0, 255, 0]], [[0, 0, 255], [255, 255, 0]]], np.ones((32, 48, 1))).astype(
    np.uint8
)


def compute_mean_absolute_error(actual, expected):
    """Return the mean absolute error between two pixel arrays of the same shape."""
    assert actual.shape == expected.shape
    return np.abs(actual.astype(int) - expected).mean()


def make_orientation_exif(orientation):
    """Return EXIF data with only the tag `orientation`."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif.tobytes()
