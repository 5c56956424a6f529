"""Finds comb fields: rows of equal boxes with one character each, which together hold one number."""

import itertools
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from app.ocr.tables.boxes import Region, TextBoxes, find_runs
from app.ocr.tables.marks import MarkKind
from app.ocr.tables.paper import find_cut_characters
from app.ocr.tables.rectification import RectifiedPage
from app.ocr.tables.rules import Rule
from app.runtime.runner import Array

# Lengths in the characters' own digit heights.
_MAX_BOX_WIDTH = 3.5
_MAX_BOX_HEIGHT = 5
_MIN_BOX_WIDTH = 0.6  # Two rules that are closer are one divider.
_MIN_CHARACTER_DISTANCE = 0.4
_MIN_CUT_WIDTH = 0.45  # A narrower detection may be the rule itself.
_MAX_CROSSING_GAP = 0.1
_RULE_END_TOLERANCE = 0.35

_MAX_ADJACENT_DISTANCE = 0.75  # box widths
_MAX_WIDTH_RATIO = 1.35  # between adjacent boxes
_MAX_ASPECT_RATIO = 1.6  # of a box's width to its height
_MAX_LETTER_DIGIT_FRACTION = 0.2
_MIN_PUZZLE_SIZE = 4


@dataclass(frozen=True)
class Comb:
    region: Region
    boxes: list[tuple[float, float]]
    """The left and the right edge of each box."""
    dividers: list[Rule]
    """The vertical rules between its boxes."""


@dataclass(frozen=True)
class _BoxRow:
    """Adjacent boxes of equal size."""

    comb: Comb
    character_counts: list[int]
    """The number of characters side by side in each box: 0, 1, or 2 for more."""
    is_heading: bool
    """Whether its characters are all letters."""

    @property
    def has_gap(self) -> bool:
        return len(find_runs(np.array(self.character_counts) > 0)) > 1


def find_combs(page: RectifiedPage) -> list[Comb]:
    """Return the comb fields of `page`.

    Boxes are cells of a table instead if their dividers also bound longer texts or a row of letters, or if they form a
    square or have gaps between their digits, as in a sudoku.
    """
    if len(page.vertical_rules) < 3 or len(page.horizontal_rules) < 2:
        return []
    characters = page.characters[page.is_writing]
    is_cross = page.kinds[page.is_writing] == MarkKind.CROSS
    x = characters.centers.real
    vertical_rules = [rule for rule in page.vertical_rules if rule.is_straight and not _is_stroke(rule, characters)]
    horizontal_rules = [rule for rule in page.horizontal_rules if rule.is_straight]
    widths, _, _ = _find_enclosing_rules(vertical_rules, characters.y, x)
    heights, upper_indices, lower_indices = _find_enclosing_rules(horizontal_rules, x, characters.y)
    is_pending = widths < np.minimum(_MAX_BOX_WIDTH * characters.digit_heights, _MAX_ASPECT_RATIO * heights)
    is_pending &= heights < _MAX_BOX_HEIGHT * characters.digit_heights
    rows: list[_BoxRow] = []
    while is_pending.any():
        index = is_pending.argmax()
        is_pending[index] = False
        band = (horizontal_rules[upper_indices[index]], horizontal_rules[lower_indices[index]])
        comb = _find_equal_boxes(vertical_rules, band, x[index], characters.digit_heights[index])
        if comb:
            is_inside = comb.region.contains(characters.centers)
            is_pending &= ~is_inside
            rows.append(_count_characters(comb, characters[is_inside], is_cross[is_inside]))

    stacks: defaultdict[Rule, list[_BoxRow]] = defaultdict(list)
    for row in rows:
        for divider in row.comb.dividers:
            stacks[divider].append(row)
    table_rules = {divider for divider, stack in stacks.items() if _is_table(stack, divider, characters)}
    return [row.comb for row in rows if table_rules.isdisjoint(row.comb.dividers)]


def has_adjacent_digit(comb: Comb, page: RectifiedPage) -> bool:
    """Return whether `page` has a digit where one more box of `comb` would be, as if a divider was not found."""
    left, top, right, bottom = comb.region
    margin = _MAX_ADJACENT_DISTANCE * (right - left) / len(comb.boxes)
    centers = page.characters.centers[page.is_writing & page.characters.is_numeric]
    is_near = Region(left - margin, top, right + margin, bottom).contains(centers)
    return bool((is_near & ~comb.region.contains(centers)).any())


def _is_stroke(vertical_rule: Rule, characters: TextBoxes) -> bool:
    """Return whether `vertical_rule` is short and runs through the middle of one of `characters`."""
    if vertical_rule.length > _MAX_BOX_HEIGHT:
        return False
    return bool((find_cut_characters(vertical_rule, characters) & (characters.widths > _MIN_CUT_WIDTH)).any())


def _find_enclosing_rules(rules: list[Rule], along: Array, across: Array) -> tuple[Array, Array, Array]:
    """Return the distance between the nearest of `rules` before and after each point, and the indices of the two.

    The distance is infinite where either is missing.
    """
    distances = np.full((2, len(along)), np.inf)
    rule_indices = np.zeros((2, len(along)), int)
    for rule_index, rule in enumerate(rules):
        indices = np.flatnonzero((along > rule.start) & (along < rule.end))
        offsets = rule.interpolate(along[indices]) - across[indices]
        sides = (offsets > 0).astype(int)
        is_nearer = np.abs(offsets) < distances[sides, indices]
        distances[sides[is_nearer], indices[is_nearer]] = np.abs(offsets[is_nearer])
        rule_indices[sides[is_nearer], indices[is_nearer]] = rule_index
    return distances.sum(axis=0), rule_indices[0], rule_indices[1]


def _find_equal_boxes(
    vertical_rules: list[Rule], band: tuple[Rule, Rule], x: float, digit_height: float
) -> Comb | None:
    """Return the run of equally wide boxes around `x` between the two horizontal rules `band`, if it has several."""
    upper_rule, lower_rule = band
    y = float(upper_rule.interpolate(x) + lower_rule.interpolate(x)) / 2
    # A line that does not reach the top and the bottom is a stroke.
    tolerance = _RULE_END_TOLERANCE * digit_height
    positions = {
        rule: float(rule.interpolate(y))
        for rule in vertical_rules
        if rule.start < y < rule.end
        and rule.start < upper_rule.interpolate(rule.position) + tolerance
        and rule.end > lower_rule.interpolate(rule.position) - tolerance
    }
    edges = sorted(positions.values())
    boxes = [(left, right) for left, right in itertools.pairwise(edges) if right - left > _MIN_BOX_WIDTH * digit_height]
    seed_indices = [index for index, (left, right) in enumerate(boxes) if left < x < right]
    if not seed_indices:
        return None
    widths = np.diff(boxes).ravel()
    is_similar = np.abs(np.log(widths / widths[seed_indices[0]])) < np.log(_MAX_WIDTH_RATIO)
    start, stop = next(run for run in find_runs(is_similar) if run[1] > seed_indices[0])
    if stop - start < 2 or widths[seed_indices[0]] > _MAX_BOX_WIDTH * digit_height:
        return None
    left = boxes[start][0]
    right = boxes[stop - 1][1]
    center = (left + right) / 2
    region = Region(left, float(upper_rule.interpolate(center)), right, float(lower_rule.interpolate(center)))
    return Comb(region, boxes[start:stop], [rule for rule, position in positions.items() if left < position < right])


def _count_characters(comb: Comb, characters: TextBoxes, is_cross: Array) -> _BoxRow:
    """Return the row of boxes `comb` with the counts of its `characters`."""
    x = characters.centers.real
    counts = []
    for left, right in comb.boxes:
        is_in_box = (x > left) & (x < right)
        is_wide = is_in_box.any() and np.ptp(x[is_in_box]) > _MIN_CHARACTER_DISTANCE * characters.digit_heights.mean()
        counts.append(int(is_in_box.any()) + int(is_wide))
    is_letter = (characters.digit_weights < _MAX_LETTER_DIGIT_FRACTION * characters.weights) & ~is_cross
    return _BoxRow(comb, counts, is_heading=min(counts) > 0 and bool(is_letter.all()))


def _is_table(stack: list[_BoxRow], divider: Rule, characters: TextBoxes) -> bool:
    """Return whether the rows in `stack`, which share `divider`, are cells of a table."""
    if any(row.is_heading or max(row.character_counts) > 1 for row in stack):
        return True
    box_count = max(len(row.character_counts) for row in stack)
    is_square = abs(len(stack) - box_count) <= box_count // 6
    if box_count >= _MIN_PUZZLE_SIZE and (is_square or sum(row.has_gap for row in stack) > 1):
        return True
    # Text beside the divider but in none of the rows is in a larger cell, such as a heading.
    region = stack[0].comb.region
    box_width = (region.right - region.left) / box_count
    is_adjacent = Region(
        divider.position - box_width, divider.start, divider.position + box_width, divider.end
    ).contains(characters.centers)
    for row in stack:
        is_adjacent &= ~row.comb.region.contains(characters.centers)
    # A heading that runs across the divider belongs to all of the boxes together.
    distances = np.abs(characters.centers.real - divider.interpolate(characters.y))
    is_crossed = (is_adjacent & (distances < characters.widths / 2 + _MAX_CROSSING_GAP)).any()
    return bool(np.count_nonzero(is_adjacent) > 2 and not is_crossed)
