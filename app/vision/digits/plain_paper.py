"""Crops and reduces a small scan of dark marks on plain paper. This is far cheaper than `normalize_digit`, and leaves
specks, faint lines and the stroke width to the network."""

import cv2
import numpy as np

from app.vision.abstention import AbstentionError
from app.vision.decode import Picture, Pixels
from app.vision.digits.ink import rescale_image
from app.vision.digits.strokes import DIGIT_IMAGE_SIZE

# Lengths in pixels. A smaller image is usually in MNIST's format, and a larger one is rarely plain paper.
_MIN_IMAGE_EDGE = 33
_MAX_IMAGE_EDGE = 256
_MIN_MARK_EDGE = 14
_MARK_BOX_SIZE = 22  # in the output

_OPAQUE_ALPHA = 254.99  # The mean of 255s has a rounding error.
_MIN_CONTRAST = 40  # gray levels from the mean to the darkest pixel
# Fractions of that contrast.
_MAX_HIGHLIGHT = 0.4
_MIN_MARK_DARKNESS = 0.3


def has_scan_size(image: Picture) -> bool:
    """Return whether `reduce_plain_scan` takes an image of this size."""
    return min(image.size) >= _MIN_IMAGE_EDGE and max(image.size) <= _MAX_IMAGE_EDGE


def reduce_plain_scan(image: Picture) -> Pixels:
    """Return the marks in `image`, centered and light on black: uint8, (28, 28).

    Raises `AbstentionError` unless `image` is small and opaque, and has dark marks that touch none of its edges.
    """
    if not has_scan_size(image):
        raise AbstentionError("unfamiliar")
    gray = _decode_gray_or_abstain(image)
    darkest, lightest, _, _ = cv2.minMaxLoc(gray)
    mean_level = cv2.mean(gray)[0]
    contrast = mean_level - darkest
    if contrast < _MIN_CONTRAST or lightest - mean_level > _MAX_HIGHLIGHT * contrast:
        raise AbstentionError("unfamiliar")
    _, marks = cv2.threshold(gray, mean_level - _MIN_MARK_DARKNESS * contrast, 1, cv2.THRESH_BINARY_INV)
    left, top, width, height = cv2.boundingRect(marks)
    margin = min(left, top, gray.shape[1] - left - width, len(gray) - top - height)
    if margin == 0 or max(width, height) < _MIN_MARK_EDGE:
        raise AbstentionError("unfamiliar")
    region = gray[top - 1 : top + height + 1, left - 1 : left + width + 1]
    return _center_marks(region, mean_level)


def _decode_gray_or_abstain(image: Picture) -> Pixels:
    """Return `image` in gray, shape (H, W). Abstain if any pixel is transparent."""
    pixels = image.decode_gray(_MAX_IMAGE_EDGE)
    if pixels.ndim == 2:
        return pixels
    if cv2.mean(pixels)[3] < _OPAQUE_ALPHA:
        raise AbstentionError("unfamiliar")
    return np.asarray(cv2.cvtColor(pixels, cv2.COLOR_RGBA2GRAY), np.uint8)


def _center_marks(region: Pixels, paper_level: float) -> Pixels:
    """Return the darkness of `region` below `paper_level`, at full contrast in the center of the output."""
    reduced = rescale_image(region, _MARK_BOX_SIZE / max(region.shape))
    gain = 255 / max(1, paper_level - cv2.minMaxLoc(reduced)[0])
    ink = cv2.addWeighted(reduced, -gain, reduced, 0, gain * paper_level)
    height, width = ink.shape
    top = (DIGIT_IMAGE_SIZE - height) // 2
    left = (DIGIT_IMAGE_SIZE - width) // 2
    output = np.zeros((DIGIT_IMAGE_SIZE, DIGIT_IMAGE_SIZE), np.uint8)
    output[top : top + height, left : left + width] = ink
    return output
