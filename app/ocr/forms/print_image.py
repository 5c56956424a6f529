"""Separates the print of a form from its background, and finds its straight lines."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from app.runtime.runner import Array
from app.vision.decode import Pixels

LAYOUT_EDGE = 1100
"""The longer edge of the deskewed reference image. Its pixels are the layout coordinates."""
MAX_STROKE_WIDTH = 11
"""In layout pixels. Anything wider is background, such as a shaded cell."""

_GRAY_OFFSET = 30  # keeps the noise of a dark background from looking like ink
_MAX_LINE_GAP = 3


@dataclass(frozen=True)
class PrintImage:
    """A gray image as its `background`, and as the `darkness` of each pixel relative to that, from 0 to 255."""

    background: Pixels
    darkness: Pixels

    @classmethod
    def from_gray(cls, gray: Pixels, max_stroke_width: float = MAX_STROKE_WIDTH) -> Self:
        brightened = cv2.convertScaleAbs(gray, alpha=1 - _GRAY_OFFSET / 255, beta=_GRAY_OFFSET)
        kernel = create_kernel(max_stroke_width, max_stroke_width)
        # Without the blur, the background would follow the brightest noise.
        background = cv2.morphologyEx(cv2.blur(brightened, (3, 3)), cv2.MORPH_CLOSE, kernel)
        darkness = cv2.divide(cv2.subtract(background, brightened), background, scale=255)
        return cls(np.asarray(background, np.uint8), np.asarray(darkness, np.uint8))


def extract_lines(darkness: Pixels, min_length: float, *, is_vertical: bool) -> Pixels:
    """Return `darkness` with only the nearly vertical or horizontal lines of at least `min_length` pixels.

    The lines become one pixel wider on each side.
    """

    def orient_kernel(along: float, across: float) -> Pixels:
        return create_kernel(along, across) if is_vertical else create_kernel(across, along)

    thickened = cv2.dilate(darkness, orient_kernel(1, 3))
    bridged = cv2.morphologyEx(thickened, cv2.MORPH_CLOSE, orient_kernel(_MAX_LINE_GAP, 1))
    return np.asarray(cv2.morphologyEx(bridged, cv2.MORPH_OPEN, orient_kernel(min_length, 1)), np.uint8)


def create_kernel(height: float, width: float) -> Pixels:
    """Return a rectangular structuring element whose edges are odd, so that it is centered."""
    return np.ones((int(height) | 1, int(width) | 1), np.uint8)


def blur_darkness(darkness: Pixels, sigma: float) -> Array:
    """Return the blurred square root of `darkness`, in which faint and bold print are more alike."""
    return np.asarray(cv2.GaussianBlur(np.sqrt(darkness, dtype=np.float32), (0, 0), sigma))
