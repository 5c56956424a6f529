"""Erases printed lines from an ink image: ruled lines, underlines and the boxes of a form."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from app.vision.decode import Pixels

_Mask = NDArray[Any]

_MIN_RULE_LENGTH = 36  # pixels; a shorter printed line cannot be distinguished from a pen stroke
_MIN_SEGMENT_LENGTH = _MIN_RULE_LENGTH * 3 // 4
_MIN_ISOLATED_RULE_LENGTH = 4 * _MIN_RULE_LENGTH
_MAX_COMPONENTS = 64
_SKEW_ANGLES = np.radians(sorted(np.arange(-10, 10.1, 0.25), key=abs))  # a tie selects the smallest angle
_SKEW_SAMPLE_COUNT = 600

_MIN_SPAN_FRACTION = 0.95  # of the image's width or height
_MIN_SOLE_INK_FRACTION = 0.9  # a component with more of the ink is the only mark in the image

# Ratios of the longer edge to the shorter edge.
_MIN_VERTICAL_LINE_ASPECT_RATIO = 6
_MIN_CLIPPED_RULE_ASPECT_RATIO = 4
_MIN_UNDERLINE_ASPECT_RATIO = 1.8

# Lengths of a line, as fractions of its component's width and height.
_MIN_HORIZONTAL_LINE_FRACTION = 0.6
_MIN_VERTICAL_LINE_FRACTION = 0.7

# Areas of a convex hull, as fractions of its bounding rectangle. An ellipse has 0.785.
_MIN_RECTANGLE_FILL = 0.83
_MIN_FRAME_FILL = 0.93

# Lengths of a horizontal line, as multiples of the height of the handwriting on it.
_LONG_RULE_RATIO = 2.5
_SHORT_RULE_RATIO = 1.2
# Fractions of the line's length.
_MIN_OVERHANG_FRACTION = 0.06
_MIN_HANDWRITING_WIDTH_FRACTION = 0.15

_MIN_CROSSING_STRENGTH = 1.35  # multiple of the 75th percentile of the line's ink strength


def erase_ruling(ink: Pixels) -> Pixels:
    """Set the printed lines in `ink`, a uint8 (H, W) result of `extract_ink`, to 0 in place, and return it."""
    if max(ink.shape) < _MIN_RULE_LENGTH:
        return ink
    _, labels, stats, _ = cv2.connectedComponentsWithStats(ink)
    areas = stats[:, cv2.CC_STAT_AREA]
    max_edges = stats[:, [cv2.CC_STAT_WIDTH, cv2.CC_STAT_HEIGHT]].max(axis=1)
    long_labels = np.flatnonzero(max_edges[1:] >= _MIN_RULE_LENGTH) + 1  # label 0 is the background
    has_ruling = False
    clipped_labels = []
    for label in long_labels[np.argsort(-areas[long_labels])][:_MAX_COMPONENTS]:
        x, y, width, height, area = stats[label].tolist()
        region = np.s_[y : y + height, x : x + width]
        printed = _find_printed_pixels(
            (labels[region] == label).astype(np.uint8),
            ink[region],
            spans_width=width >= _MIN_SPAN_FRACTION * ink.shape[1],
            spans_height=height >= _MIN_SPAN_FRACTION * ink.shape[0],
            is_sole_mark=area > _MIN_SOLE_INK_FRACTION * areas[1:].sum(),
        )
        if printed is not None:
            ink[region][printed > 0] = 0
            has_ruling = True
        elif width > _MIN_CLIPPED_RULE_ASPECT_RATIO * height and (y == 0 or y + height == len(ink)):
            clipped_labels.append(label)
    # On ruled paper, a flat component at the top or bottom edge is a skewed line that the edge clips.
    if has_ruling and clipped_labels:
        ink[np.isin(labels, clipped_labels)] = 0
    return ink


def _find_printed_pixels(
    component: _Mask, ink: Pixels, *, spans_width: bool, spans_height: bool, is_sole_mark: bool
) -> _Mask | None:
    """Return the printed pixels of a connected component, or None if all of it is handwriting.

    `component` is a 0/1 mask cropped to its bounding box, and `ink` is the same region of the image.
    """
    height, width = component.shape
    if width < height / _MIN_VERTICAL_LINE_ASPECT_RATIO:
        # A vertical line is a margin line if it crosses an image that has other ink. Otherwise it is a 1.
        return component if spans_height and not is_sole_mark else None
    if not (spans_width or width > _MIN_UNDERLINE_ASPECT_RATIO * height or _is_rectangular(component)):
        return None
    rotation, rotated_size = _compute_deskew_transform(component)
    deskewed = (cv2.warpAffine(component * 255, rotation, rotated_size) > 64).astype(np.uint8)
    _, _, width, height = cv2.boundingRect(deskewed)
    horizontal = _find_horizontal_lines(deskewed, int(_MIN_HORIZONTAL_LINE_FRACTION * width))
    if not horizontal.any():
        return None
    vertical = _find_horizontal_lines(deskewed.T, int(_MIN_VERTICAL_LINE_FRACTION * height)).T
    if _is_frame(horizontal, vertical, spans_image=spans_width and spans_height):
        lines: _Mask = horizontal | vertical
    elif _is_rule(horizontal, deskewed, spans_width):
        lines = horizontal
    else:
        return None
    lines = cv2.warpAffine(lines * 255, rotation, component.shape[::-1], flags=cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR)
    printed = component & (lines > 0)
    return printed & ~_find_crossings(component, printed, ink)


def _is_rectangular(component: _Mask) -> bool:
    """Return whether the component's convex hull is closer to a rectangle than to an ellipse."""
    hull = cv2.convexHull(cv2.findNonZero(component))
    _, (width, height), _ = cv2.minAreaRect(hull)
    return min(width, height) > _MIN_RULE_LENGTH / 2 and cv2.contourArea(hull) > _MIN_RECTANGLE_FILL * width * height


def _compute_deskew_transform(component: _Mask) -> tuple[NDArray[Any], tuple[int, int]]:
    """Return the 2 x 3 rotation matrix that makes the component's lines horizontal, and the output (width, height).

    The angle is the one whose horizontal projection profile has the largest sum of squares.
    """
    height, width = component.shape
    points = cv2.findNonZero(component).reshape(-1, 2)
    x, y = points[:: 1 + len(points) // _SKEW_SAMPLE_COUNT].T
    sheared_rows = (y - np.outer(np.tan(_SKEW_ANGLES), x) + width).astype(int)
    # An offset for each angle lets one bincount compute all profiles.
    profile_length = height + 2 * width
    offsets = profile_length * np.arange(len(_SKEW_ANGLES))[:, None]
    profiles = np.bincount((sheared_rows + offsets).ravel(), minlength=profile_length * len(_SKEW_ANGLES))
    angle = _SKEW_ANGLES[(profiles.reshape(-1, profile_length) ** 2).sum(axis=1).argmax()]
    rotated_width = int(width + height * abs(angle)) + 4
    rotated_height = int(height + width * abs(angle)) + 4
    rotation = cv2.getRotationMatrix2D((width / 2, height / 2), float(np.degrees(angle)), 1)
    rotation[:, 2] += (rotated_width - width) // 2, (rotated_height - height) // 2
    return rotation, (rotated_width, rotated_height)


def _find_horizontal_lines(mask: _Mask, min_length: int) -> _Mask:
    """Return the thin horizontal lines of at least `min_length` pixels, dilated vertically by one pixel."""
    min_length = max(min_length, _MIN_SEGMENT_LENGTH)
    max_thickness = 5 + min_length // 12
    dilated = cv2.dilate(np.ascontiguousarray(mask), np.ones((3, 1), np.uint8))
    lines = cv2.morphologyEx(dilated, cv2.MORPH_OPEN, np.ones((1, min_length | 1), np.uint8), borderValue=0)
    thick_lines = cv2.morphologyEx(lines, cv2.MORPH_OPEN, np.ones((max_thickness | 1, 1), np.uint8), borderValue=0)
    return cv2.subtract(lines, thick_lines)


def _is_frame(horizontal: _Mask, vertical: _Mask, spans_image: bool) -> bool:
    """Return whether the lines form a box, a row of boxes, a grid, or ruled paper with a margin line."""
    horizontal_count = cv2.connectedComponents(np.ascontiguousarray(horizontal))[0] - 1
    vertical_count = cv2.connectedComponents(np.ascontiguousarray(vertical))[0] - 1
    if spans_image and vertical_count >= 1 and horizontal_count >= 3:
        return True
    if vertical_count < 2 or horizontal_count + vertical_count < 4:
        return False
    # The straight segments of a 0 or an 8 do not reach the corners of their bounding box.
    points = cv2.findNonZero(cv2.max(horizontal, vertical))
    _, _, width, height = cv2.boundingRect(points)
    return cv2.contourArea(cv2.convexHull(points)) > _MIN_FRAME_FILL * (width - 1) * (height - 1)


def _is_rule(lines: _Mask, component: _Mask, spans_width: bool) -> bool:
    """Return whether `lines` extend well beyond the handwriting in `component`, unlike the bar of a 2, 4 or 7."""
    line_left, _, line_length, _ = cv2.boundingRect(lines)
    handwriting = cv2.subtract(component, cv2.dilate(lines, np.ones((3, 3), np.uint8)))
    left, _, width, height = cv2.boundingRect(handwriting)
    if line_length > _LONG_RULE_RATIO * height:
        return spans_width or height > 0 or line_length > _MIN_ISOLATED_RULE_LENGTH
    overhang = min(left - line_left, line_left + line_length - (left + width - 1))
    if not spans_width or overhang <= _MIN_OVERHANG_FRACTION * line_length:
        return False
    return width > _MIN_HANDWRITING_WIDTH_FRACTION * line_length or line_length > _SHORT_RULE_RATIO * height


def _find_crossings(component: _Mask, printed: _Mask, ink: Pixels) -> _Mask:
    """Return the pixels where a pen stroke crosses a printed line: between the stroke's two ends, or stronger."""
    handwriting = cv2.subtract(component, printed)
    line_thickness = 2 * float(cv2.distanceTransform(np.pad(printed, 1), cv2.DIST_C, 3).max())
    kernel_size = int(line_thickness + 4) | 1
    bridged = cv2.morphologyEx(handwriting, cv2.MORPH_CLOSE, np.ones((kernel_size, kernel_size), np.uint8))
    if not printed.any():
        return bridged
    is_stronger = ink > _MIN_CROSSING_STRENGTH * np.percentile(ink[printed > 0], 75)
    return cv2.max(bridged, is_stronger.astype(np.uint8))
