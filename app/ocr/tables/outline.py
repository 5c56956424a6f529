"""The extent and the column boundaries of a table, and the selection of the rules that divide it."""

import itertools
from dataclasses import dataclass

import numpy as np

from app.ocr.tables.boxes import Region, TextBoxes, count_text_lines
from app.ocr.tables.paper import find_cut_characters
from app.ocr.tables.rules import Rule, merge_collinear_rules
from app.runtime.runner import Array

COLLINEAR_TOLERANCE = 0.45
"""The distance below which two parallel rules are parts of one, or a double rule."""

_MIN_COLUMN_GAP = 0.28
_MAX_GAP_DISTANCE = 2
_MAX_LINE_OFFSET = 0.5
_MIN_GAP_COUNT = 4
_WIDTH_TOLERANCE = 0.1
_MIN_REGULAR_COLUMN_COUNT = 4
_MIN_COVERAGE = 0.4
_MIN_PARTIAL_RULE_LENGTH = 2.4
_MAX_CUT_FRACTION = 0.25  # of the text lines beside a rule
_MAX_STRADDLING_FRACTION = 0.2
_NEIGHBOR_DISTANCE = 3
_MIN_COLUMN_WIDTH = 0.9
_MIN_EMPTY_COLUMN_WIDTH = 1.5
_MIN_EMPTY_COLUMN_FRACTION = 0.4  # of the median width
_GAP_QUANTILE = 0.3


@dataclass(frozen=True)
class Outline:
    boundaries: list[Rule]
    """The left edge, the boundaries between the columns, and the right edge."""
    top: float
    bottom: float
    is_ruled: bool
    """Whether it was found by its vertical rules, and not by the alignment of its text."""

    @property
    def region(self) -> Region:
        return Region(self.boundaries[0].position, self.top, self.boundaries[-1].position, self.bottom)


def clip_rules(rules: list[Rule], start: float, end: float) -> list[Rule]:
    """Return the parts of `rules` from `start` to `end` along them, with collinear parts merged."""
    parts = []
    for rule in rules:
        if rule.start < end and rule.end > start:
            samples = slice(*rule.along.searchsorted([start, end]))
            if samples.stop - samples.start > 1:
                parts.append(Rule(rule.along[samples], rule.across[samples], rule.darkness))
    return merge_collinear_rules(parts, COLLINEAR_TOLERANCE)


def select_column_rules(rules: list[Rule], region: Region, characters: TextBoxes, words: TextBoxes) -> list[Rule]:
    """Return the vertical `rules` that divide `region` into columns. `characters` and `words` are those in it.

    A rule must not run through the writing. One that is mostly missing must continue between the words.
    """
    selected = []
    for rule in clip_rules(rules, region.top, region.bottom):
        if not region.left - COLLINEAR_TOLERANCE < rule.position < region.right + COLLINEAR_TOLERANCE:
            continue
        x = rule.interpolate(words.y)
        is_near = (words.lefts < x + _NEIGHBOR_DISTANCE) & (words.rights > x - _NEIGHBOR_DISTANCE)
        line_count = count_text_lines(words[is_near])
        coverage = rule.measure_coverage(region.top, region.bottom)
        if not rule.is_straight:
            continue
        if coverage >= _MIN_COVERAGE:
            cut_count = np.count_nonzero(find_cut_characters(rule, characters))
            is_divider = bool(cut_count <= max(1, _MAX_CUT_FRACTION * line_count * coverage))
        else:
            straddling_count = np.count_nonzero(_measure_gaps(rule, characters) < _MIN_COLUMN_GAP)
            is_long = coverage * (region.bottom - region.top) >= _MIN_PARTIAL_RULE_LENGTH
            is_anchored = rule.start < region.top + COLLINEAR_TOLERANCE
            is_divider = is_long and is_anchored and int(straddling_count) <= _MAX_STRADDLING_FRACTION * line_count
        if is_divider:
            selected.append(rule)
    return selected


def _measure_gaps(boundary: Rule, characters: TextBoxes) -> Array:
    """Return the gap across the vertical `boundary` in each text line that has `characters` near it on both sides."""
    offsets = characters.centers.real - boundary.interpolate(characters.y)
    left = characters[(offsets <= 0) & (offsets > -_MAX_GAP_DISTANCE)]
    right = characters[(offsets > 0) & (offsets < _MAX_GAP_DISTANCE)]
    is_same_line = np.abs(left.y[:, None] - right.y) < _MAX_LINE_OFFSET
    gaps = np.where(is_same_line, right.lefts - left.rights[:, None], np.inf)
    # Only a character's nearest neighbor counts, and only if that is mutual.
    is_nearest = (gaps == gaps.min(axis=0, initial=np.inf)) & (gaps == gaps.min(axis=1, initial=np.inf)[:, None])
    return np.asarray(gaps[is_nearest & is_same_line])


def restore_faded_rules(boundaries: list[Rule], characters: TextBoxes) -> list[Rule]:
    """Divide each column that is a multiple of the usual width, if there is a gap between numbers at each division."""
    widths = np.diff([boundary.position for boundary in boundaries])
    median_width = np.median(widths)
    if np.count_nonzero(np.abs(widths / median_width - 1) < _WIDTH_TOLERANCE) < _MIN_REGULAR_COLUMN_COUNT:
        return boundaries
    digits = characters[characters.is_numeric]
    restored = boundaries[:1]
    for (left, right), width in zip(itertools.pairwise(boundaries), widths, strict=True):
        count = round(width / median_width)
        if count > 1 and abs(width / median_width - count) < 2 * _WIDTH_TOLERANCE:
            for position in np.linspace(left.position, right.position, count + 1)[1:-1]:
                boundary = Rule.from_position(position)
                gaps = _measure_gaps(boundary, digits)
                if len(gaps) >= _MIN_GAP_COUNT and np.quantile(gaps, _GAP_QUANTILE) > _MIN_COLUMN_GAP:
                    restored.append(boundary)
        restored.append(right)
    return restored


def remove_slivers(boundaries: list[Rule], characters: TextBoxes) -> list[Rule]:
    """Of two `boundaries` that are too close for a column, as in a double rule, remove the one with less ink."""
    if len(boundaries) < 2:
        return boundaries
    median_width = np.median(np.diff([boundary.position for boundary in boundaries]))
    min_empty_width = max(_MIN_COLUMN_WIDTH, min(_MIN_EMPTY_COLUMN_WIDTH, _MIN_EMPTY_COLUMN_FRACTION * median_width))
    x = characters.centers.real
    kept = boundaries[:1]
    for boundary in boundaries[1:]:
        left = kept[-1].position
        is_empty = not ((x > left) & (x < boundary.position)).any()
        if boundary.position - left >= (min_empty_width if is_empty else _MIN_COLUMN_WIDTH):
            kept.append(boundary)
        elif len(boundary.along) > len(kept[-1].along):
            kept[-1] = boundary
    return kept
