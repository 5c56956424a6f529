"""Removes the rotation and the perspective of a reference image, by its long straight lines."""

import cv2
import numpy as np

from app.ocr.forms.geometry import list_corners
from app.ocr.tables.boxes import Region
from app.runtime.runner import Array
from app.vision.decode import Pixels

_MIN_SEGMENT_LENGTH = 40  # pixels
_MAX_SLOPE = 0.27  # 15 degrees
_OUTLIER_SLOPES = (0.05, 0.02, 0.01, 0.005)  # the Cauchy loss's scale in each iteration
# The ridge penalties on the slope and on its change across the image, as lengths of segments in pixels.
_RIDGE = np.diag([5.0, 15.0])


def estimate_deskewing(gray: Pixels) -> Array:
    """Return the homography that makes the rules of `gray` horizontal and vertical, and keeps its size."""
    height, width = gray.shape
    detected = cv2.createLineSegmentDetector().detect(gray)[0]
    segments = np.zeros((0, 2, 2)) if detected is None else detected.reshape(-1, 2, 2).astype(float)
    half_size = np.array([width, height]) / 2
    segments -= half_size
    row_slopes = _fit_slopes(segments, half_size[1])
    column_slopes = _fit_slopes(segments[..., ::-1], half_size[0])

    corners = list_corners(Region(0, 0, width, height))
    skewed_corners = []
    for x, y in corners - half_size:
        row_slope = row_slopes @ [1, np.sign(y)]
        column_slope = column_slopes @ [1, np.sign(x)]
        # The intersection of the row through (0, y) and the column through (x, 0).
        skewed_corners.append(np.linalg.solve([[1, -column_slope], [-row_slope, 1]], [x, y]) + half_size)
    return np.asarray(cv2.getPerspectiveTransform(np.array(skewed_corners, np.float32), corners.astype(np.float32)))


def _fit_slopes(segments: Array, half_height: float) -> Array:
    """Return (a, b) such that the nearly horizontal `segments` at height y have the slope a + b y / `half_height`."""
    runs, rises = (segments[:, 1] - segments[:, 0]).T
    is_used = (np.abs(runs) > _MIN_SEGMENT_LENGTH) & (np.abs(rises) < _MAX_SLOPE * np.abs(runs))
    if not is_used.any():
        return np.zeros(2)
    lengths = np.abs(runs[is_used])
    slopes = rises[is_used] / runs[is_used]
    x, y = segments[is_used].mean(axis=1).T
    design = np.column_stack([np.ones(len(x)), (y - slopes * x) / half_height])
    solution = np.array([np.quantile(slopes, 0.5, weights=lengths, method="inverted_cdf"), 0])
    for outlier_slope in _OUTLIER_SLOPES:
        weighted_design = design.T * lengths / (1 + ((design @ solution - slopes) / outlier_slope) ** 2)
        solution = np.linalg.solve(weighted_design @ design + _RIDGE, weighted_design @ slopes)
    return np.asarray(solution.clip(-_MAX_SLOPE, _MAX_SLOPE))
