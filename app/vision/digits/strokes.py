"""Splits an ink image into strokes (connected components), and draws a group of strokes in MNIST's format."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from app.vision.abstention import AbstentionError
from app.vision.decode import Pixels
from app.vision.digits.ink import rescale_image

# MNIST's format: the digit fits a 20 x 20 box, and its center of mass is the center of a 28 x 28 image.
DIGIT_IMAGE_SIZE = 28
_DIGIT_BOX_SIZE = 20
# Stroke widths in pixels of that format. Strokes below the minimum are dilated to the target.
_MIN_STROKE_WIDTH = 1.35
_TARGET_STROKE_WIDTH = 1.7
_TARGET_STRENGTH = 230
_SUPERSAMPLING = 4
_MIN_SUPERSAMPLED_WIDTH = 1.2  # pixels; a thinner stroke fades in downscaling, and is amplified again

_MIN_STROKE_LENGTH = 7  # pixels
_MAX_DOT_SIZE = 16  # pixels
_MIN_DOT_FILL = 0.68  # fraction of the enclosing square

_MAX_STROKES = 600
_MIN_RELATIVE_STRENGTH = 0.28  # fraction of the strongest stroke's strength
# More components than this, of which the boldest is weaker than this, are paper texture.
_MIN_TEXTURE_COMPONENTS = 50
_MAX_TEXTURE_STRENGTH = 24


class Bounds(NamedTuple):
    """A bounding box in pixels. `right` and `bottom` are exclusive."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def width(self) -> int:
        return self.right - self.left

    @property
    def height(self) -> int:
        return self.bottom - self.top

    @property
    def max_edge(self) -> int:
        return max(self.right - self.left, self.bottom - self.top)

    def measure_gap(self, other: Bounds) -> int:
        """Return the larger of the horizontal and vertical gaps to `other`. It is negative if the boxes overlap."""
        return max(self.left - other.right, other.left - self.right, self.top - other.bottom, other.top - self.bottom)


@dataclass(eq=False, slots=True)
class Stroke:
    """One connected component of an ink image."""

    bounds: Bounds
    ink: Pixels
    """The component's pixels, cropped to `bounds`."""
    area: int
    """The number of nonzero pixels."""
    strength: float
    """The mean pixel value, weighted by value so that antialiased edges count little."""

    @property
    def is_speck(self) -> bool:
        """Whether the component is too short to be a pen stroke, or is a small solid dot."""
        length = self.bounds.max_edge
        return length < _MIN_STROKE_LENGTH or (length < _MAX_DOT_SIZE and self.area > _MIN_DOT_FILL * length**2)


def merge_bounds(strokes: Sequence[Stroke]) -> Bounds:
    """Return the smallest box that contains all of `strokes`."""
    lefts, tops, rights, bottoms = zip(*(stroke.bounds for stroke in strokes), strict=True)
    return Bounds(min(lefts), min(tops), max(rights), max(bottoms))


def find_strokes(ink: Pixels) -> list[Stroke]:
    """Return the strokes of `ink`, a uint8 (H, W) image that is 0 on the background, boldest first and specks last.

    Raises `AbstentionError` if there is no stroke other than specks.
    """
    left, top, width, height = cv2.boundingRect(ink)
    if width == 0:
        raise AbstentionError("blank")
    cropped = ink[top : top + height, left : left + width]
    component_count = cv2.connectedComponents(cropped)[0] - 1  # a third of the cost of connectedComponentsWithStats
    strokes = [_measure_stroke(cropped, left, top)] if component_count == 1 else _split_strokes(cropped, left, top)
    if not strokes or strokes[0].is_speck:
        raise AbstentionError("blank")
    return strokes


def _split_strokes(ink: Pixels, left: int, top: int) -> list[Stroke]:
    """Return the sorted components of a crop at (`left`, `top`), without faint smudges and bleed-through."""
    _, labels, stats, _ = cv2.connectedComponentsWithStats(ink)
    labels_by_area = np.argsort(-stats[1:, cv2.CC_STAT_AREA], kind="stable") + 1  # label 0 is the background
    strokes = []
    for label in labels_by_area[:_MAX_STROKES].tolist():
        x, y, width, height, _ = stats[label].tolist()
        region = np.s_[y : y + height, x : x + width]
        strokes.append(_measure_stroke(ink[region] * (labels[region] == label), left + x, top + y))
    strokes.sort(key=lambda stroke: (stroke.is_speck, -stroke.area * stroke.strength**2))
    boldest = strokes[0]
    if len(strokes) > _MIN_TEXTURE_COMPONENTS and boldest.strength < _MAX_TEXTURE_STRENGTH:
        return []
    return [stroke for stroke in strokes if stroke.strength > _MIN_RELATIVE_STRENGTH * boldest.strength]


def _measure_stroke(ink: Pixels, left: int, top: int) -> Stroke:
    height, width = ink.shape
    strength = cv2.norm(ink, cv2.NORM_L2SQR) / cv2.norm(ink, cv2.NORM_L1)
    return Stroke(Bounds(left, top, left + width, top + height), ink, cv2.countNonZero(ink), strength)


def draw_digit(strokes: Sequence[Stroke]) -> Pixels:
    """Draw `strokes` in MNIST's format and at its stroke width: uint8, (28, 28), white on black."""
    ink = _dilate_thin_strokes(_compose_strokes(strokes))
    digit = rescale_image(ink, _DIGIT_BOX_SIZE / max(ink.shape))
    height, width = digit.shape
    moments = cv2.moments(digit)
    mass = moments["m00"] or 1
    left = min(max(round(DIGIT_IMAGE_SIZE / 2 - moments["m10"] / mass), 0), DIGIT_IMAGE_SIZE - width)
    top = min(max(round(DIGIT_IMAGE_SIZE / 2 - moments["m01"] / mass), 0), DIGIT_IMAGE_SIZE - height)
    image = np.zeros((DIGIT_IMAGE_SIZE, DIGIT_IMAGE_SIZE), np.uint8)
    image[top : top + height, left : left + width] = digit
    return image


def _compose_strokes(strokes: Sequence[Stroke]) -> Pixels:
    """Return one image of `strokes`, cropped to their bounds and amplified to at least `_TARGET_STRENGTH`."""
    ink = strokes[0].ink
    strength = strokes[0].strength
    if len(strokes) > 1:
        bounds = merge_bounds(strokes)
        ink = np.zeros((bounds.height, bounds.width), np.uint8)
        for stroke in strokes:
            left, top, right, bottom = stroke.bounds
            ink[top - bounds.top : bottom - bounds.top, left - bounds.left : right - bounds.left] |= stroke.ink
        total_area = sum(stroke.area for stroke in strokes)
        strength = sum(stroke.strength * stroke.area for stroke in strokes) / total_area
    return cv2.convertScaleAbs(ink, alpha=max(1, _TARGET_STRENGTH / strength)).astype(np.uint8, copy=False)


def _dilate_thin_strokes(ink: Pixels) -> Pixels:
    """Return `ink` unchanged if its strokes are wide enough, or else rescaled and dilated to the target width."""
    stroke_width = _estimate_stroke_width(ink)
    downscale_factor = max(ink.shape) / _DIGIT_BOX_SIZE
    if stroke_width >= _MIN_STROKE_WIDTH * downscale_factor:
        return ink
    # At a fixed multiple of the output size, a round kernel is accurate and the cost does not grow with the input.
    scale = _SUPERSAMPLING / downscale_factor
    scaled_width = stroke_width * scale
    scaled = cv2.convertScaleAbs(rescale_image(ink, scale), alpha=max(1, _MIN_SUPERSAMPLED_WIDTH / scaled_width))
    radius = max(1, round((_SUPERSAMPLING * _TARGET_STROKE_WIDTH - scaled_width) / 2))
    padded = cv2.copyMakeBorder(scaled, radius, radius, radius, radius, cv2.BORDER_CONSTANT)
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1, 2 * radius + 1))
    return cv2.dilate(padded, kernel).astype(np.uint8, copy=False)


def _estimate_stroke_width(ink: Pixels) -> float:
    """Return the mean stroke width in pixels: the ink's area divided by half of its contour length."""
    contours, _ = cv2.findContours(ink, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    stroke_length = sum(cv2.arcLength(contour, closed=True) for contour in contours) / 2
    return cv2.norm(ink, cv2.NORM_L1) / 255 / max(1, stroke_length)
