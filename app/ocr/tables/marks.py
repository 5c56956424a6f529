"""Classifies the connected components of ink by shape, so that an empty cell is known before any recognition."""

from enum import IntEnum
from typing import NamedTuple

import cv2
import numpy as np

from app.ocr.tables.boxes import TextBoxes
from app.ocr.tables.canvas import RESOLUTION, Canvas, sum_boxes
from app.ocr.tables.phrases import label_words
from app.runtime.runner import Array
from app.vision.decode import Pixels


class MarkKind(IntEnum):
    SPECK = 0
    """A point, a ditto mark or dirt."""
    DASH = 1
    CROSS = 2
    """An X."""
    GLYPH = 3
    """Anything else, which may be a digit or a letter."""


# Lengths in digit heights, and areas in their square.
_MIN_GLYPH_HEIGHT = 0.55
_MIN_GLYPH_AREA = 0.07
_MIN_DASH_WIDTH = 0.35
_MAX_FLAT_DASH_HEIGHT = 0.42
_MAX_THICK_DASH_HEIGHT = 0.6
_MAX_MARK_HEIGHT = 4
_MIN_OVERSIZED_HEIGHT = 2
_MAX_NORMAL_GLYPH_HEIGHT = 1.25
_MAX_SMALL_PRINT_HEIGHT = 0.7

_MIN_DASH_ELONGATION = 3.5  # the ratio of the principal standard deviations
_MAX_DASH_SLOPE = 0.9
_MAX_CROSS_EDGE_FRACTION = 0.03
_MIN_CROSS_CORNER_FRACTION = 0.07
_MAX_DETECTED_FRACTION = 0.3
_MAX_RULE_FRACTION = 0.7  # A component with more of its ink beside a rule is what remains of that rule.
_MIN_KIND_FRACTION = 0.7
_CERTAIN_DIGIT_WEIGHT = 0.55
_MIN_FAINT_AREA_RATIO = 2.2
_MIN_SMALL_WORD_WEIGHT = 1.3
_MIN_FAINT_GLYPH_WEIGHT = 0.35
_MIN_FLAT_DASH_ASPECT = 1.5

# Zones of a component's box, whose coordinates go from -1 to 1.
_EDGE_HALF_WIDTH = 0.25
_EDGE_OFFSET = 0.7
_CORNER_OFFSET = 0.35


class Marks(NamedTuple):
    character_kinds: Array
    """The `MarkKind` of each detected character."""
    undetected_boxes: Array
    """The (left, top, right, bottom) of the components that are no speck and no detected character. Shape (N, 4)."""
    undetected_kinds: Array


def find_marks(ink: Array, rule_image: Pixels, faint_areas: Array, canvas: Canvas, characters: TextBoxes) -> Marks:
    """Classify the components of the mask `ink` on `canvas`, and the detected `characters` by the ink inside them.

    `faint_areas` has the number of pixels in each character's box that are even slightly darker than the background.
    `rule_image` is nonzero on the rules that were erased from `ink`.
    """
    _, label_image, statistics, _ = cv2.connectedComponentsWithStats(ink.view(np.uint8))
    rows, columns = np.nonzero(ink)
    labels = np.asarray(label_image[rows, columns], np.intp) - 1
    lefts, tops, widths, heights, areas = statistics[1:].T
    # The pixels' coordinates in their component's box, from -1 to 1.
    x = (2 * (columns - lefts[labels]) + 1) / widths[labels] - 1
    y = (2 * (rows - tops[labels]) + 1) / heights[labels] - 1

    kinds = np.full(len(areas), MarkKind.SPECK, np.uint8)
    is_tall = heights >= _MIN_GLYPH_HEIGHT * RESOLUTION
    is_wide = widths >= _MIN_DASH_WIDTH * RESOLUTION
    is_flat = heights <= _MAX_FLAT_DASH_HEIGHT * RESOLUTION
    kinds[(is_tall | (is_wide & ~is_flat)) & (areas >= _MIN_GLYPH_AREA * RESOLUTION**2)] = MarkKind.GLYPH
    kinds[is_tall & is_wide & _match_crosses(labels, x, y, areas)] = MarkKind.CROSS
    is_dash = (heights <= _MAX_THICK_DASH_HEIGHT * RESOLUTION) & (widths > 2 * heights) & (areas > widths * heights / 2)
    is_dash |= (is_flat & (widths > _MIN_FLAT_DASH_ASPECT * heights)) | _match_strokes(labels, columns, rows, areas)
    kinds[is_wide & is_dash] = MarkKind.DASH

    pixel_boxes = canvas.convert_boxes(characters.lefts, characters.tops, characters.rights, characters.bottoms)
    # A detection from a coarse scale may cover a small digit, or two above each other. The components replace it.
    glyph_heights = np.zeros(ink.shape, np.float32)
    glyph_heights[rows, columns] = ((kinds == MarkKind.GLYPH) * heights / RESOLUTION)[labels]
    is_oversized = (characters.digit_heights > _MIN_OVERSIZED_HEIGHT) & (sum_boxes(glyph_heights > 0, pixel_boxes) > 0)
    is_oversized &= sum_boxes(glyph_heights > _MAX_NORMAL_GLYPH_HEIGHT, pixel_boxes) == 0
    is_detected = canvas.fill_boxes(pixel_boxes[~is_oversized])[rows, columns]
    is_undetected = np.bincount(labels, is_detected, len(areas)) < _MAX_DETECTED_FRACTION * areas
    is_undetected &= (kinds != MarkKind.SPECK) & (heights < _MAX_MARK_HEIGHT * RESOLUTION)
    is_near_rule = cv2.dilate(rule_image, np.ones((3, 3), np.uint8))[rows, columns] > 0
    is_undetected &= np.bincount(labels, is_near_rule, len(areas)) < _MAX_RULE_FRACTION * areas
    boxes = np.column_stack([lefts, tops, lefts + widths, tops + heights])[is_undetected] / RESOLUTION
    boxes += [canvas.origin.real, canvas.origin.imag] * 2

    kind_image = np.zeros(ink.shape, np.uint8)
    kind_image[rows, columns] = kinds[labels]
    character_kinds = _classify_characters(characters, canvas, kind_image, faint_areas)
    character_kinds[is_oversized] = MarkKind.SPECK
    return Marks(character_kinds, boxes, kinds[is_undetected])


def _classify_characters(characters: TextBoxes, canvas: Canvas, kind_image: Array, faint_areas: Array) -> Array:
    """Return the kind of most ink in each of `characters`. A high detector score overrules faint or broken ink."""
    pixel_boxes = canvas.convert_boxes(characters.lefts, characters.tops, characters.rights, characters.bottoms)
    dash_areas, cross_areas, glyph_areas = (
        sum_boxes(kind_image == kind.value, pixel_boxes) for kind in (MarkKind.DASH, MarkKind.CROSS, MarkKind.GLYPH)
    )
    min_areas = _MIN_KIND_FRACTION * (dash_areas + cross_areas + glyph_areas)
    is_tall = characters.bottoms - characters.tops > _MIN_GLYPH_HEIGHT * characters.digit_heights
    is_flat = characters.bottoms - characters.tops < _MAX_FLAT_DASH_HEIGHT * characters.digit_heights
    faint_weights = (characters.weights + characters.digit_weights) / 2
    is_certain_digit = characters.digit_weights > _CERTAIN_DIGIT_WEIGHT
    has_other_ink = faint_areas > _MIN_FAINT_AREA_RATIO * dash_areas
    # A word in small print is one flat component.
    word_labels = label_words(characters, canvas)
    is_small = characters.digit_heights < _MAX_SMALL_PRINT_HEIGHT
    is_small_print = is_small & (np.bincount(word_labels, characters.weights)[word_labels] > _MIN_SMALL_WORD_WEIGHT)
    conditions = {
        MarkKind.GLYPH: is_tall & ((is_certain_digit & has_other_ink) | is_small_print),
        MarkKind.DASH: (dash_areas > min_areas) | (is_flat & (min_areas == 0)),
        MarkKind.CROSS: cross_areas > min_areas,
        MarkKind.SPECK: (min_areas == 0) & (is_small | (faint_weights < _MIN_FAINT_GLYPH_WEIGHT)),
    }
    return np.select(list(conditions.values()), list(conditions), MarkKind.GLYPH)


def _match_strokes(labels: Array, x: Array, y: Array, areas: Array) -> Array:
    """Return whether each component is one straight stroke that is closer to horizontal than to vertical."""

    def average(values: Array) -> Array:
        return np.asarray(np.bincount(labels, values, len(areas)) / areas)

    x_offsets = x - average(x)[labels]
    y_offsets = y - average(y)[labels]
    x_variances = average(x_offsets**2)
    y_variances = average(y_offsets**2)
    mean_variances = (x_variances + y_variances) / 2
    differences = np.hypot((x_variances - y_variances) / 2, average(x_offsets * y_offsets))
    is_elongated = mean_variances + differences > _MIN_DASH_ELONGATION**2 * (mean_variances - differences)
    return np.asarray(is_elongated & (y_variances < _MAX_DASH_SLOPE**2 * x_variances))


def _match_crosses(labels: Array, x: Array, y: Array, areas: Array) -> Array:
    """Return whether each component has ink in all four corners of its box, and none at the middle of an edge."""
    inner = np.minimum(np.abs(x), np.abs(y))
    outer = np.maximum(np.abs(x), np.abs(y))
    edge_areas = np.bincount(labels, (inner < _EDGE_HALF_WIDTH) & (outer > _EDGE_OFFSET), len(areas))
    corner_keys = 4 * labels + 2 * (x > 0) + (y > 0)
    corner_areas = np.bincount(corner_keys, inner > _CORNER_OFFSET, 4 * len(areas)).reshape(-1, 4).min(axis=1)
    return np.asarray(
        (edge_areas <= _MAX_CROSS_EDGE_FRACTION * areas) & (corner_areas >= _MIN_CROSS_CORNER_FRACTION * areas)
    )
