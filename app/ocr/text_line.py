"""The geometry of a text line, and its rectification into the recognizer's input image."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from app.ocr.alphabet import DIGIT_HEIGHT, FRAME_WIDTH, LINE_IMAGE_HEIGHT
from app.ocr.detector import CharacterDetections
from app.ocr.pyramid import Pyramid
from app.runtime.runner import Array
from app.vision.contrast import compute_ink_strength, compute_quantiles
from app.vision.decode import Pixels

# Lengths in digit heights.
_END_MARGIN = 0.85  # Room for a decimal point or an undetected digit.
_KNOT_SPACING = 3
_CENTERLINE_BANDWIDTH = 3.5
_MAX_TIGHT_CROP_EDGE = 4

_SLOPE_REGULARIZATION = 0.7
_MIN_LETTER_WEIGHT = 0.05
_TYPICAL_HEIGHT_WEIGHT = 1.5  # relative to the detector score of a digit
_MAX_TYPICAL_RATIO = 1.4
_HEIGHT_CORRECTION = 0.9  # Real digits are taller than the detector's digit height.
_REGION_MAX_EDGE = 48  # pixels
_BACKGROUND_QUANTILE = 0.6


class LineTransform(NamedTuple):
    """An augmentation of a line image. `y_shift` is in digit heights."""

    y_scale: float = 1
    x_scale: float = 1
    y_shift: float = 0


class TextLine:
    """A sequence of adjacent characters along a centerline, which may be curved.

    Its positions are upright coordinates: page pixels divided by the complex unit vector `direction`, so that x runs
    along the text. `centers` has the upright centers of `detections`. A short line's digit height is drawn towards
    `typical_height`, that of similar lines in page pixels.
    """

    def __init__(
        self, detections: CharacterDetections, direction: complex, typical_height: float | None = None
    ) -> None:
        self.detections = detections
        self.direction = direction
        self.centers = detections.centers / direction
        weights = detections.scores * (_MIN_LETTER_WEIGHT + detections.digit_probabilities)
        total_weight = float(weights.sum())
        self.digit_height = float(weights @ estimate_digit_heights(detections)) / total_weight
        if typical_height:
            ratio = min(max(typical_height / self.digit_height, 1 / _MAX_TYPICAL_RATIO), _MAX_TYPICAL_RATIO)
            self.digit_height *= ratio ** (_TYPICAL_HEIGHT_WEIGHT / (_TYPICAL_HEIGHT_WEIGHT + total_weight))
        self._left = float((self.centers.real - detections.widths / 2).min()) - _END_MARGIN * self.digit_height
        right = float((self.centers.real + detections.widths / 2).max()) + _END_MARGIN * self.digit_height
        self._length = right - self._left
        self._is_inverted = weights @ detections.inverted_probabilities > total_weight / 2
        self._knot_x = np.linspace(self._left, right, 2 + int(self._length / (_KNOT_SPACING * self.digit_height)))
        self._knot_y = _fit_centerline(self.centers, weights, self._knot_x, self.digit_height)

    def interpolate_y(self, x: Array | float) -> Array:
        """Return the y coordinate of the centerline at `x`."""
        return np.asarray(np.interp(x, self._knot_x, self._knot_y))

    def compute_x(self, fractions: Array) -> Array:
        """Convert `fractions` of the line image's width, from 0 to 1, to x coordinates."""
        return self._left + fractions * self._length

    def extract_image(self, page: Pyramid, transform: LineTransform) -> Pixels:
        """Rectify this line of `page` with `transform` into an ink strength image of shape (LINE_IMAGE_HEIGHT, W).

        W is a multiple of `FRAME_WIDTH`.
        """
        scale = _HEIGHT_CORRECTION * DIGIT_HEIGHT / self.digit_height
        width = FRAME_WIDTH * math.ceil(self._length * scale * transform.x_scale / FRAME_WIDTH)
        x = self.compute_x((np.arange(width) + 0.5) / width)
        row_offsets = np.arange(LINE_IMAGE_HEIGHT) - (LINE_IMAGE_HEIGHT - 1) / 2
        y_offsets = row_offsets / (scale * transform.y_scale) + transform.y_shift * self.digit_height
        y = self.interpolate_y(x) + y_offsets[:, None]
        return compute_ink_strength(self._sample_points(page, x + 1j * y, scale))

    def crop_character(self, page: Pyramid, center: complex, width: float, height: float) -> Pixels:
        """Return `sample_region` of a character's box, padded with the background level."""
        region = self.sample_region(page, center, width, height)
        return np.pad(region, _REGION_MAX_EDGE // 4, constant_values=estimate_background_level(region))

    def sample_region(self, page: Pyramid, center: complex, width: float, height: float) -> Pixels:
        """Resample the upright box at `center` of `page` to a longer edge of 48 pixels, plus a 2-pixel margin."""
        step = max(width, height) / _REGION_MAX_EDGE
        x, y = (np.arange(-edge / 2 - 2 * step, edge / 2 + 2.5 * step, step) for edge in (width, height))
        return self._sample_points(page, center + x + 1j * y[:, None], 1 / step)

    def _sample_points(self, page: Pyramid, points: Array, scale: float) -> Pixels:
        """Sample `page` at the 2-D grid of upright `points`, at a resolution of at least `scale`.

        The result is dark on light. Outside a tight crop, points get a background level. Outside a larger page they
        repeat its edge, so that a line that runs off the page does not end there like a minus sign.
        """
        level, level_scale = page.get_level(scale)
        level_points = (points * (self.direction * level_scale) - (0.5 + 0.5j)).astype(np.complex64)
        x = np.ascontiguousarray(level_points.real)
        y = np.ascontiguousarray(level_points.imag)
        image = np.asarray(cv2.remap(level, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE), np.uint8)
        if self._is_inverted:
            image = ~image
        is_tight_crop = min(page.width, page.height) < _MAX_TIGHT_CROP_EDGE * self.digit_height
        if not is_tight_crop:
            return image
        is_inside = (x > -0.6) & (y > -0.6) & (x < level.shape[1] - 0.4) & (y < len(level) - 0.4)
        if is_inside.any() and not is_inside.all():
            local_background = cv2.dilate(image, np.ones((9, 9), np.uint8))
            min_background = estimate_background_level(image[is_inside]) // 2
            image = np.where(is_inside, image, np.maximum(local_background, min_background))
        return image


def estimate_digit_heights(detections: CharacterDetections) -> Array:
    """Return the geometric mean of each nominal height and a taller digit's own, which differ where zeros are small."""
    return np.asarray(np.sqrt(detections.digit_heights * np.maximum(detections.heights, detections.digit_heights)))


def estimate_background_level(image: Pixels) -> int:
    """Return the gray level of the background of `image`, which is dark on light."""
    return compute_quantiles(image, [_BACKGROUND_QUANTILE])[0]


def _fit_centerline(centers: Array, weights: Array, knot_x: Array, digit_height: float) -> Array:
    """Return y at each `knot_x`, by local linear regression on the weighted `centers` with a ridge penalty on slope."""
    offsets = (centers.real - knot_x[:, None]) / digit_height  # (knots, characters)
    kernel = weights * (np.exp(-(offsets**2) / (2 * _CENTERLINE_BANDWIDTH**2)) + 1e-9)
    kernel /= kernel.sum(axis=1, keepdims=True)
    mean_x = (kernel * offsets).sum(axis=1)
    mean_y = kernel @ centers.imag
    deviations = offsets - mean_x[:, None]
    slopes = (kernel * deviations) @ centers.imag / ((kernel * deviations**2).sum(axis=1) + _SLOPE_REGULARIZATION)
    return np.asarray(mean_y - slopes * mean_x)
