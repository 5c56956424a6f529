"""Finds the outlines of tables whose columns are ruled."""

import itertools
from collections.abc import Iterator

import numpy as np

from app.ocr.tables.boxes import Region, TextBoxes, count_text_lines, find_runs
from app.ocr.tables.outline import (
    COLLINEAR_TOLERANCE,
    Outline,
    clip_rules,
    remove_slivers,
    restore_faded_rules,
    select_column_rules,
)
from app.ocr.tables.rectification import RectifiedPage
from app.ocr.tables.rules import SAMPLE_SPACING, Rule, merge_collinear_rules

# Lengths in digit heights.
_MIN_FREE_RULE_LENGTH = 6.5
_MAX_GAP = 1.2  # in all vertical rules at once
_MAX_FRAMED_GAP = 4  # in the inner rules, as at a subheading
_END_TOLERANCE = 1.2
_JUNCTION_TOLERANCE = 0.6
_MAX_SNAP_DISTANCE = 0.8
_MAX_OVERSHOOT = 6
_MIN_OUTER_GAP = 8

_MIN_EXTENT_OVERLAP = 0.6  # intersection over union
_MIN_CONTINUING_FRACTION = 0.25
_MIN_COVERAGE = 0.5
_MIN_OUTER_FILL = 0.3  # the fraction of the text lines that continue in an unruled outer column
_MIN_FULLY_RULED_COUNT = 4
_MAX_STRAY_RULE_FRACTION = 0.25
_MAX_SEED_COUNT = 40


def find_ruled_outlines(page: RectifiedPage, words: TextBoxes) -> Iterator[Outline]:
    """Yield outlines around the groups of parallel rules on `page`, the largest first. They may overlap."""
    characters = page.characters[page.is_writing]
    rules = page.vertical_rules
    starts = np.array([rule.start for rule in rules])
    ends = np.array([rule.end for rule in rules])
    intersections = np.minimum.outer(ends, ends) - np.maximum.outer(starts, starts)
    is_similar = intersections > _MIN_EXTENT_OVERLAP * (np.maximum.outer(ends, ends) - np.minimum.outer(starts, starts))
    is_pending = np.array([_is_table_rule(rule, page) for rule in rules], bool)
    for _ in range(_MAX_SEED_COUNT):
        if not is_pending.any():
            return
        # Many rules of one extent are better evidence than a few long ones, which may be the edges of the page.
        scores = is_pending * (is_similar[:, is_pending].sum(axis=1) - 1) ** 2 * (ends - starts)
        if not scores.any():
            return
        indices = np.flatnonzero(is_similar[scores.argmax()] & is_pending)
        is_pending[indices] = False
        for group in _split_at_gaps([rules[index] for index in indices], page.horizontal_rules):
            top, bottom = _find_vertical_extent(group, rules)
            outline = _build_outline(group, top, bottom, page, characters, words)
            if outline:
                positions = np.array([rule.position for rule in rules])
                is_pending &= ~outline.region.contains(positions + 1j * (starts + ends) / 2)
                yield outline


def _is_table_rule(rule: Rule, page: RectifiedPage) -> bool:
    """Return whether the vertical `rule` is straight, and is long or runs between horizontal rules or page edges.

    Strokes of handwriting, watermarks and textures are not.
    """
    if rule.length >= _MIN_FREE_RULE_LENGTH:
        return rule.is_straight
    return rule.is_straight and page.is_anchored(rule)


def _split_at_gaps(group: list[Rule], horizontal_rules: list[Rule]) -> list[list[Rule]]:
    """Split the vertical rules in `group` where the horizontal rules break off, as between two tables."""
    group = merge_collinear_rules(group, COLLINEAR_TOLERANCE)
    top = np.median([rule.start for rule in group]) - _END_TOLERANCE
    bottom = np.median([rule.end for rule in group]) + _END_TOLERANCE
    crossing_rules = [rule for rule in horizontal_rules if top < rule.position < bottom]
    parts = [[group[0]]]
    counts = [
        _count_crossing_rules(crossing_rules, left.position, right.position)
        for left, right in itertools.pairwise(group)
    ]
    for rule, count in zip(group[1:], counts, strict=True):
        if count <= _MAX_STRAY_RULE_FRACTION * np.median(counts) and np.median(counts) >= 2:
            parts.append([])
        parts[-1].append(rule)
    return [part for part in parts if len(part) > 1]


def _count_crossing_rules(horizontal_rules: list[Rule], left: float, right: float) -> int:
    """Return how many of `horizontal_rules` run all the way from `left` to `right`."""
    return sum(
        rule.start < left + _JUNCTION_TOLERANCE and rule.end > right - _JUNCTION_TOLERANCE for rule in horizontal_rules
    )


def _find_vertical_extent(group: list[Rule], rules: list[Rule]) -> tuple[float, float]:
    """Return the top and bottom between which enough inner rules of `group` run, or collinear ones of `rules`."""
    origin = min(rule.start for rule in rules)
    sample_count = round((max(rule.end for rule in rules) - origin) / SAMPLE_SPACING) + 1
    positions = np.array([rule.position for rule in group])
    is_drawn = np.zeros((len(group), sample_count), bool)
    for rule in rules:
        distances = np.abs(positions - rule.position)
        if distances.min() < COLLINEAR_TOLERANCE:
            start, end = (round((y - origin) / SAMPLE_SPACING) for y in (rule.start, rule.end))
            is_drawn[distances.argmin(), start : end + 1] = True
    inner_rules = is_drawn[1:-1] if len(group) > 2 else is_drawn
    is_inside = inner_rules.mean(axis=0) >= _MIN_CONTINUING_FRACTION
    is_framed = is_drawn[0] & is_drawn[-1]
    for start, stop in find_runs(~is_inside):
        max_gap = _MAX_FRAMED_GAP if is_framed[start:stop].all() else _MAX_GAP
        if start > 0 and stop < sample_count and (stop - start) * SAMPLE_SPACING < max_gap:
            is_inside[start:stop] = True
    group_top = (np.median([rule.start for rule in group]) - origin) / SAMPLE_SPACING
    group_bottom = (np.median([rule.end for rule in group]) - origin) / SAMPLE_SPACING
    start, stop = max(find_runs(is_inside), key=lambda run: min(run[1], group_bottom) - max(run[0], group_top))
    return origin + (start - 0.5) * SAMPLE_SPACING, origin + (stop - 0.5) * SAMPLE_SPACING


def _build_outline(
    group: list[Rule], top: float, bottom: float, page: RectifiedPage, characters: TextBoxes, words: TextBoxes
) -> Outline | None:
    """Return the outline from `top` to `bottom` around the vertical rules in `group`, if it has enough columns."""
    words = words[(words.y > top) & (words.y < bottom)]
    characters = characters[(characters.y > top) & (characters.y < bottom)]
    if not words.is_numeric.any():
        return None
    group_left = group[0].position
    group_right = group[-1].position
    row_rules = [
        rule
        for rule in page.horizontal_rules
        if top - _END_TOLERANCE < rule.position < bottom + _END_TOLERANCE
        and rule.measure_coverage(group_left, group_right) >= _MIN_COVERAGE
    ]
    top = _snap_to_rule(top, row_rules)
    bottom = _snap_to_rule(bottom, row_rules)
    left = group_left
    right = group_right
    if row_rules:
        # The second longest, since one long line may be an underline.
        left = min(left, sorted(rule.start for rule in row_rules)[:2][-1])
        right = max(right, sorted(rule.end for rule in row_rules)[-2:][0])
    search_region = Region(left - _END_TOLERANCE, top, right + _END_TOLERANCE, bottom)
    boundaries = remove_slivers(select_column_rules(page.vertical_rules, search_region, characters, words), characters)
    if len(boundaries) < 2:
        return None
    boundaries = _add_outer_columns(boundaries, left, right, bool(row_rules), words)
    boundaries = _remove_margins(boundaries, top, bottom, page, characters)
    # Two columns without horizontal rules may be a margin line between the edges of a page.
    if len(boundaries) < (3 if row_rules else 4):
        return None
    return Outline(restore_faded_rules(boundaries, characters), top, bottom, is_ruled=True)


def _snap_to_rule(y: float, horizontal_rules: list[Rule]) -> float:
    """Return the position of the one of `horizontal_rules` that is nearest to `y`, or `y` if none is near."""
    positions = [rule.position for rule in horizontal_rules if abs(rule.position - y) < _MAX_SNAP_DISTANCE]
    return min(positions, key=lambda position: abs(position - y), default=y)


def _add_outer_columns(
    boundaries: list[Rule], left: float, right: float, has_row_rules: bool, words: TextBoxes
) -> list[Rule]:
    """Add a column outside the first and the last of `boundaries` where the table is open and `words` continue it.

    If `has_row_rules`, the horizontal rules run from `left` to `right`, and limit the table.
    """
    x = words.centers.real
    first = boundaries[0].position
    last = boundaries[-1].position
    line_count = count_text_lines(words[(x > first) & (x < last)])
    max_gap = max(_MIN_OUTER_GAP, (last - first) / (len(boundaries) - 1))
    outer_boundaries = []
    for edge, limit, side in ((first, left, -1), (last, right, 1)):
        is_outer = (side * (x - edge) > 0) & (side * (x - limit) < (0 if has_row_rules else np.inf))
        outer_words = words[is_outer]
        is_near = np.abs((outer_words.lefts if side > 0 else outer_words.rights) - edge) < max_gap
        if has_row_rules:
            if count_text_lines(outer_words) >= max(1, _MIN_OUTER_FILL / 2 * line_count):
                outer_boundaries.append(Rule.from_position(limit))
        elif count_text_lines(outer_words[is_near]) >= max(2, _MIN_OUTER_FILL * line_count):
            bounds = outer_words.bounds
            outer_boundaries.append(Rule.from_position((bounds.right if side > 0 else bounds.left) + side / 2))
    return sorted(boundaries + outer_boundaries, key=lambda boundary: boundary.position)


def _remove_margins(
    boundaries: list[Rule], top: float, bottom: float, page: RectifiedPage, characters: TextBoxes
) -> list[Rule]:
    """Remove the outer columns that no horizontal rule crosses and that end at a foreign line, such as a page's edge.

    In a fully ruled table that is any such column outside the frame. Otherwise it must be empty, and its line must be
    far longer than the table or the table must have a horizontal rule.
    """
    long_lines = [rule for rule in page.vertical_rules if max(top - rule.start, rule.end - bottom) > _MAX_OVERSHOOT]
    long_positions = np.array([rule.position for rule in clip_rules(long_lines, top, bottom)])
    row_rules = [rule for rule in page.horizontal_rules if top + 1 < rule.position < bottom - 1]
    frame_rules = [
        rule for rule in page.horizontal_rules if min(abs(rule.position - top), abs(rule.position - bottom)) <= 1
    ]
    wide_rule_count = sum(rule.length > (boundaries[-1].position - boundaries[0].position) / 2 for rule in row_rules)
    is_fully_ruled = wide_rule_count >= _MIN_FULLY_RULED_COUNT
    x = characters.centers.real

    def is_margin(outer: Rule, inner: Rule) -> bool:
        left, right = sorted([outer.position, inner.position])
        is_empty = not ((x > left) & (x < right)).any()
        is_long = bool((np.abs(long_positions - outer.position) < COLLINEAR_TOLERANCE).any())
        is_framed = _count_crossing_rules(frame_rules, left, right) >= 2
        is_outside = (is_fully_ruled and not is_framed) or (is_empty and (is_long or bool(wide_rule_count)))
        return (
            is_outside and _count_crossing_rules(row_rules, left, right) <= _MAX_STRAY_RULE_FRACTION * wide_rule_count
        )

    while len(boundaries) > 2 and is_margin(boundaries[0], boundaries[1]):
        boundaries = boundaries[1:]
    while len(boundaries) > 2 and is_margin(boundaries[-1], boundaries[-2]):
        boundaries = boundaries[:-1]
    return boundaries
