"""Tells the lines of squared paper and of watermarks from the rules of a table."""

from dataclasses import replace

import numpy as np

from app.ocr.tables.boxes import TextBoxes
from app.ocr.tables.rectification import RectifiedPage
from app.ocr.tables.rules import Rule, merge_collinear_rules
from app.runtime.runner import Array

# Lengths in digit heights.
_MAX_WATERMARK_LENGTH = 10
_MIN_LINE_LENGTH = 4
_COLLINEAR_TOLERANCE = 0.25
_MIN_CELL_PITCH = 1.25
_MAX_PAPER_PITCH = 2.2  # Larger squares are taken for paper only if the writing ignores them.

_MAX_WATERMARK_DARKNESS = 36  # of 255
_MAX_WATERMARK_DARKNESS_RATIO = 0.35
_MIN_LINE_COUNT = 5
_PITCH_TOLERANCE = 0.15
_MIN_REGULAR_FRACTION = 0.6
_MAX_CUT_FRACTION = 0.12
_MIN_FILLED_FRACTION = 0.15
_MAX_CELL_COUNT_PER_ROW = 16
_DRAWN_RULE_DARKNESS_RATIO = 1.8
_CHARACTER_CORE_WIDTH = 0.6  # fraction of its width
_RULE_DARKNESS_QUANTILE = 0.75


def remove_watermarks(page: RectifiedPage) -> RectifiedPage:
    """Return `page` without the short lines that are faint, and much fainter than most of its long rules."""
    long_rules = [rule for rule in page.vertical_rules + page.horizontal_rules if rule.length > _MAX_WATERMARK_LENGTH]
    if not long_rules:
        return page
    typical_darkness = np.quantile([rule.darkness for rule in long_rules], _RULE_DARKNESS_QUANTILE)
    min_darkness = min(_MAX_WATERMARK_DARKNESS, _MAX_WATERMARK_DARKNESS_RATIO * typical_darkness)

    def filter_rules(rules: list[Rule]) -> list[Rule]:
        return [rule for rule in rules if rule.darkness > min_darkness or rule.length > _MAX_WATERMARK_LENGTH]

    return replace(
        page, vertical_rules=filter_rules(page.vertical_rules), horizontal_rules=filter_rules(page.horizontal_rules)
    )


def remove_squared_paper(page: RectifiedPage) -> RectifiedPage:
    """Return `page` without the lines of squared paper. Darker rules that are drawn on such paper remain."""
    vertical_lines = _select_lines(page.vertical_rules)
    horizontal_lines = _select_lines(page.horizontal_rules)
    x_pitch = _measure_pitch(vertical_lines)
    y_pitch = _measure_pitch(horizontal_lines)
    if x_pitch is None or y_pitch is None or abs(x_pitch - y_pitch) > _PITCH_TOLERANCE * x_pitch:
        return page
    characters = page.characters[page.is_writing]
    cut_count = sum(np.count_nonzero(find_cut_characters(line, characters)) for line in vertical_lines)
    is_sparse = len(characters) < _MIN_FILLED_FRACTION * (len(vertical_lines) - 1) * (len(horizontal_lines) - 1)
    is_page_sized = is_sparse or len(vertical_lines) - 1 > _MAX_CELL_COUNT_PER_ROW
    is_ignored = cut_count > _MAX_CUT_FRACTION * len(characters)
    if not (x_pitch < _MIN_CELL_PITCH or is_ignored or (is_page_sized and x_pitch < _MAX_PAPER_PITCH)):
        return page
    min_darkness = _DRAWN_RULE_DARKNESS_RATIO * np.median([line.darkness for line in vertical_lines + horizontal_lines])
    return replace(
        page,
        vertical_rules=[rule for rule in page.vertical_rules if rule.darkness > min_darkness],
        horizontal_rules=[rule for rule in page.horizontal_rules if rule.darkness > min_darkness],
    )


def find_cut_characters(vertical_rule: Rule, characters: TextBoxes) -> Array:
    """Return whether `vertical_rule` runs through the middle of each of `characters`."""
    distances = np.abs(vertical_rule.interpolate(characters.y) - characters.centers.real)
    is_adjacent = (characters.y > vertical_rule.start) & (characters.y < vertical_rule.end)
    return np.asarray(is_adjacent & (distances < _CHARACTER_CORE_WIDTH / 2 * characters.widths))


def _select_lines(rules: list[Rule]) -> list[Rule]:
    return merge_collinear_rules([rule for rule in rules if rule.length > _MIN_LINE_LENGTH], _COLLINEAR_TOLERANCE)


def _measure_pitch(lines: list[Rule]) -> float | None:
    """Return the distance between adjacent `lines`, or None unless there are many and most are evenly spaced."""
    if len(lines) < _MIN_LINE_COUNT:
        return None
    gaps = np.diff([line.position for line in lines])
    pitch = float(np.median(gaps))
    is_regular = np.abs(gaps - pitch) < _PITCH_TOLERANCE * pitch
    return pitch if is_regular.mean() >= _MIN_REGULAR_FRACTION else None
