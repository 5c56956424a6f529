"""Converts an image of one handwritten digit to the 28 x 28 input of a digit classifier."""

from collections.abc import Sequence

import cv2

from app.vision.abstention import AbstentionError
from app.vision.decode import Picture, Pixels
from app.vision.digits.ink import extract_ink
from app.vision.digits.ruling import erase_ruling
from app.vision.digits.strokes import Bounds, Stroke, draw_digit, find_strokes, merge_bounds

_DECODE_MIN_EDGE = 700  # pixels; keeps a small digit in the corner of a large photo legible
_MIN_LONG_EDGE = 8
_MIN_SHORT_EDGE = 2
_MAX_DIGIT_STROKES = 24
_MAX_DIGIT_ASPECT_RATIO = 1.5

# An image that exceeds both limits is a photo of something other than handwriting.
_MAX_INK_FRACTION = 0.06
_MAX_STRAY_STROKES = 5

# Limits on the normalized 28 x 28 image.
_BOLD_INK_THRESHOLD = 96
_MAX_DASH_THICKNESS = 4
_MAX_NORMALIZED_ASPECT_RATIO = 1.2

# Fractions of the digit's longer edge.
_MIN_MAIN_STROKE_LENGTH = 0.5
_MIN_LONG_FRAGMENT_LENGTH = 0.2
_MAX_LONG_FRAGMENT_GAP = 0.35
_MIN_SHORT_FRAGMENT_LENGTH = 0.1
_MAX_SHORT_FRAGMENT_GAP = 0.08

_MIN_GLYPH_HEIGHT = 0.35  # fraction of the height of all strokes together
_MIN_NEIGHBOR_HEIGHT = 0.55  # fraction of the tallest stroke's height
_MAX_NEIGHBOR_OVERLAP = 0.15  # fraction of the tallest stroke's height


def normalize_digit(image: Picture) -> Pixels:
    """Return the digit in `image` in MNIST's format: uint8, (28, 28), white on black.

    Raises `AbstentionError` if the image is too small, is blank, is not handwriting or holds several digits.
    """
    pixels = image.decode(_DECODE_MIN_EDGE)
    if max(image.size) < _MIN_LONG_EDGE or min(image.size) < _MIN_SHORT_EDGE:
        raise AbstentionError("too_small")
    ink = erase_ruling(extract_ink(pixels))
    strokes = find_strokes(ink)
    if len(strokes) > 1:
        strokes = _select_digit_strokes(strokes, image_area=ink.size)
    return draw_digit(strokes)


def has_multiple_digits(normalized: Pixels) -> bool:
    """Return whether `normalized`, a result of `normalize_digit`, has the outline of a multi-digit number."""
    bold_ink = normalized * (normalized > _BOLD_INK_THRESHOLD)
    try:
        strokes = find_strokes(bold_ink)
    except AbstentionError:
        return False
    bounds = merge_bounds(strokes)
    is_wide = bounds.width > _MAX_NORMALIZED_ASPECT_RATIO * bounds.height
    _, rectangle_size, _ = cv2.minAreaRect(cv2.findNonZero(bold_ink))
    is_dash = min(rectangle_size) < _MAX_DASH_THICKNESS
    return _has_adjacent_glyphs(strokes) or (is_wide and not is_dash)


def _select_digit_strokes(strokes: list[Stroke], image_area: int) -> list[Stroke]:
    """Return the strokes that form one digit, or raise `AbstentionError` if they form a number or no handwriting."""
    selected = _remove_stray_strokes(strokes)
    stray_count = sum(not stroke.is_speck and stroke not in selected for stroke in strokes)
    ink_area = sum(stroke.area for stroke in strokes)
    if ink_area > _MAX_INK_FRACTION * image_area and stray_count > _MAX_STRAY_STROKES:
        raise AbstentionError("unfamiliar")
    if len(selected) > _MAX_DIGIT_STROKES and not _has_adjacent_glyphs(selected):
        raise AbstentionError("unfamiliar")
    bounds = merge_bounds(selected)
    if bounds.width > _MAX_DIGIT_ASPECT_RATIO * bounds.height and _has_adjacent_glyphs(selected):
        raise AbstentionError("multiple_digits")
    return selected


def _remove_stray_strokes(strokes: list[Stroke]) -> list[Stroke]:
    """Keep the long strokes, then repeatedly add the fragments that lie close to those already kept."""
    min_length = _MIN_MAIN_STROKE_LENGTH * strokes[0].bounds.max_edge
    kept = [stroke for stroke in strokes if stroke.bounds.max_edge >= min_length and not stroke.is_speck]
    while True:
        bounds = merge_bounds(kept)
        fragments = [stroke for stroke in strokes if stroke not in kept and _is_fragment(stroke.bounds, bounds)]
        if not fragments:
            return kept
        kept += fragments


def _is_fragment(stroke: Bounds, digit: Bounds) -> bool:
    """Return whether `stroke` is a disconnected part of `digit`. A longer stroke may lie farther away."""
    gap = digit.measure_gap(stroke)
    if stroke.max_edge >= _MIN_LONG_FRAGMENT_LENGTH * digit.max_edge:
        return gap <= _MAX_LONG_FRAGMENT_GAP * digit.max_edge
    is_long_enough = stroke.max_edge >= _MIN_SHORT_FRAGMENT_LENGTH * digit.max_edge
    return is_long_enough and gap <= _MAX_SHORT_FRAGMENT_GAP * digit.max_edge


def _has_adjacent_glyphs(strokes: Sequence[Stroke]) -> bool:
    """Return whether two of the tallest strokes are side by side, with little or no horizontal overlap."""
    max_height = max(stroke.bounds.height for stroke in strokes)
    if max_height < _MIN_GLYPH_HEIGHT * merge_bounds(strokes).height:
        return False
    tall_bounds = [stroke.bounds for stroke in strokes if stroke.bounds.height > _MIN_NEIGHBOR_HEIGHT * max_height]
    max_left = max(bounds.left for bounds in tall_bounds)
    min_right = min(bounds.right for bounds in tall_bounds)
    return len(tall_bounds) > 1 and max_left > min_right - _MAX_NEIGHBOR_OVERLAP * max_height
