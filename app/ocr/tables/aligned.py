"""Finds the outlines of tables whose columns are only aligned.

A table grows from the two adjacent text lines that have the most phrases under each other.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from app.ocr.tables.boxes import TextBoxes, group_indices
from app.ocr.tables.gutters import Span, find_column_spans
from app.ocr.tables.outline import Outline
from app.ocr.tables.peaks import cluster_positions
from app.ocr.tables.rules import Rule
from app.runtime.runner import Array

# Lengths in digit heights.
_LINE_BANDWIDTH = 0.35
_MIN_LINE_DISTANCE = 1
_MAX_ROW_PITCH = 8
_MARGIN = 1
_MIN_HEADING_GAP = 4  # A heading that is closer to a column without one belongs to that column.

# Distances between text lines, in row pitches.
_MAX_REGULAR_GAP = 1.6
_MAX_GROUP_GAP = 3.4
_MAX_HEADING_GAP = 2.6
_MAX_HEADING_LINE_GAP = 1.1

_MAX_SKIPPED_LINE_COUNT = 4
_MAX_HEADING_LINE_COUNT = 3
_MIN_ROW_COUNT = 3
_MAX_SINGLE_DIGIT_FRACTION = 0.75
_MIN_NUMBER_WEIGHT = 0.45


@dataclass(frozen=True)
class _Line:
    phrases: TextBoxes
    indices: Array
    """The indices of `phrases` among all phrases."""

    @cached_property
    def y(self) -> float:
        return float(np.average(self.phrases.y, weights=self.phrases.weights))

    @cached_property
    def has_number(self) -> bool:
        return bool(self.phrases.is_numeric.any())

    @property
    def is_certain_number(self) -> Array:
        return np.asarray(self.phrases.is_numeric & (self.phrases.digit_weights > _MIN_NUMBER_WEIGHT))

    def find_overlaps(self, spans: list[Span]) -> Array:
        """Return whether each phrase overlaps each of `spans`. Shape (phrase count, span count)."""
        lefts, rights = np.array(spans).T
        return np.asarray((self.phrases.lefts[:, None] < rights) & (self.phrases.rights[:, None] > lefts))


def find_aligned_outlines(phrases: TextBoxes) -> Iterator[Outline]:
    """Yield the outline of each block of `phrases` that has at least two columns, one of them of numbers."""
    if np.count_nonzero(phrases.is_numeric) < _MIN_ROW_COUNT:
        return
    labels = cluster_positions(phrases.y, phrases.weights, _LINE_BANDWIDTH, _MIN_LINE_DISTANCE)
    lines = [_Line(phrases[indices], indices) for indices in group_indices(labels, labels.max() + 1)]
    row_indices = [index for index, line in enumerate(lines) if line.has_number and len(line.phrases) > 1]
    seeds = [
        (_count_aligned_phrases(lines[first], lines[second]), first, second)
        for first, second in itertools.pairwise(row_indices)
        if second - first <= _MAX_SKIPPED_LINE_COUNT
    ]
    is_free = np.ones(len(lines), bool)
    was_in_body = np.zeros(len(lines), bool)
    for aligned_count, first, second in sorted(seeds, key=lambda seed: (-seed[0], lines[seed[2]].y - lines[seed[1]].y)):
        if aligned_count < 2 or not is_free[first : second + 1].all() or was_in_body[[first, second]].all():
            continue
        body = [first, second]
        for step in (1, -1):
            body = _grow_body(body, step, lines, phrases, is_free)
        was_in_body[body] = True
        spans = find_column_spans(_gather_phrases(body, lines, phrases))
        pitch = _measure_pitch(body, lines)
        headings = _find_headings(body[0], spans, pitch, lines, is_free)
        if _is_table([lines[index] for index in body], spans, has_heading=bool(headings)):
            first_index = min(body + headings)
            is_free[first_index : body[-1] + 1] = False
            if headings:
                spans = _add_empty_columns(spans, lines[headings[0]])
            bounds = _gather_phrases(body + headings, lines, phrases).bounds
            gutters = [(left[1] + right[0]) / 2 for left, right in itertools.pairwise(spans)]
            positions = [bounds.left - _MARGIN, *gutters, bounds.right + _MARGIN]
            margin = min(pitch / 2, _MARGIN * float(np.median(lines[first].phrases.digit_heights)))
            top = lines[first_index].y - margin
            bottom = lines[body[-1]].y + margin
            yield Outline(list(map(Rule.from_position, positions)), top, bottom, is_ruled=False)


def _count_aligned_phrases(upper: _Line, lower: _Line) -> int:
    """Return how many phrases of `upper` and `lower` pair up, or 0 if no numbers do or the lines are far apart."""
    overlaps = upper.find_overlaps(list(zip(lower.phrases.lefts, lower.phrases.rights, strict=True)))
    is_pair = overlaps & (overlaps.sum(axis=0) == 1) & (overlaps.sum(axis=1, keepdims=True) == 1)
    has_number_pair = (is_pair & upper.phrases.is_numeric[:, None] & lower.phrases.is_numeric).any()
    is_near = lower.y - upper.y < _MAX_ROW_PITCH * np.median(upper.phrases.digit_heights)
    return int(is_pair.sum()) if has_number_pair and is_near else 0


def _grow_body(body: list[int], step: int, lines: list[_Line], phrases: TextBoxes, is_free: Array) -> list[int]:
    """Return the line indices `body` with the rows that follow (`step` 1) or precede (`step` -1) them."""
    spans = find_column_spans(_gather_phrases(body, lines, phrases))
    pitch = _measure_pitch(body, lines)
    last_row = body[-1] if step > 0 else body[0]
    index = last_row + step
    while 0 <= index < len(lines) and is_free[index] and abs(index - last_row) <= _MAX_SKIPPED_LINE_COUNT + 1:
        line = lines[index]
        gap = abs(line.y - lines[index - step].y) / pitch
        if gap > _MAX_GROUP_GAP:
            break
        if line.has_number and _is_row(line, spans, is_adjacent=gap <= _MAX_REGULAR_GAP and index == last_row + step):
            body = sorted([*body, index])
            spans = find_column_spans(_gather_phrases(body, lines, phrases))
            pitch = _measure_pitch(body, lines)
            last_row = index
        elif len(line.phrases) > 1 and (line.has_number or _is_heading(line, body, lines)):
            break
        index += step
    return body


def _is_row(line: _Line, spans: list[Span], *, is_adjacent: bool) -> bool:
    """Return whether `line` fits the columns at `spans`. It must fit better unless it `is_adjacent` to a row."""
    overlap_counts = line.find_overlaps(spans).sum(axis=1)
    is_numeric = line.phrases.is_numeric
    fitting_count = np.count_nonzero(overlap_counts == 1)
    has_fitting_number = (is_numeric & (overlap_counts == 1)).any()
    if is_adjacent:
        return bool(2 * fitting_count >= len(overlap_counts) and (has_fitting_number or len(overlap_counts) > 1))
    # A total's label may be anywhere, and one number may be in a column that was empty so far.
    misfit_count = np.count_nonzero(is_numeric & (overlap_counts != 1))
    return bool(has_fitting_number and len(overlap_counts) > 1 and 2 * misfit_count < fitting_count)


def _is_heading(line: _Line, body: list[int], lines: list[_Line]) -> bool:
    """Return whether `line`, which has only words, has some in most columns of numbers of the rows in `body`."""
    row = max((lines[index].phrases for index in body), key=len)
    numbers = row[row.is_numeric]
    overlaps = line.find_overlaps(list(zip(numbers.lefts - _MARGIN, numbers.rights + _MARGIN, strict=True)))
    return bool(overlaps.any(axis=0).mean() > 0.5)


def _find_headings(first_row: int, spans: list[Span], pitch: float, lines: list[_Line], is_free: Array) -> list[int]:
    """Return the indices of the lines of column headings above `first_row`, from the bottom up."""
    headings: list[int] = []
    for index in range(first_row - 1, max(-1, first_row - 1 - _MAX_HEADING_LINE_COUNT), -1):
        line = lines[index]
        gap = (lines[index + 1].y - line.y) / pitch
        overlap_counts = line.find_overlaps([(left - _MARGIN / 2, right + _MARGIN / 2) for left, right in spans]).sum(1)
        is_aligned = np.count_nonzero(overlap_counts) >= 2 and np.count_nonzero(overlap_counts == 1) > 0
        has_many_phrases = 2 * len(line.phrases) > len(spans)
        max_gap = _MAX_HEADING_LINE_GAP if headings else _MAX_HEADING_GAP
        if not is_free[index] or gap > max_gap or not is_aligned or not has_many_phrases:
            break
        headings.append(index)
    return headings


def _add_empty_columns(spans: list[Span], heading: _Line) -> list[Span]:
    """Return `spans` with a column for each phrase of `heading` that has no values, and widened by the others."""
    overlaps = heading.find_overlaps(spans)
    has_heading = overlaps.any(axis=0)
    lefts, rights = np.array(spans).T
    added_spans = []
    for index in np.argsort(-overlaps.sum(axis=1)):
        left = heading.phrases.lefts[index]
        right = heading.phrases.rights[index]
        gaps = np.maximum(lefts - right, left - rights)
        if not overlaps[index].any():
            gaps[has_heading] = np.inf
        nearest = gaps.argmin()
        if gaps[nearest] > _MIN_HEADING_GAP:
            added_spans.append((left, right))
        elif overlaps[index].sum() <= 1:
            has_heading[nearest] = True
            lefts[nearest] = min(lefts[nearest], left)
            rights[nearest] = max(rights[nearest], right)
    return sorted([*zip(lefts, rights, strict=True), *added_spans])


def _is_table(rows: list[_Line], spans: list[Span], *, has_heading: bool) -> bool:
    """Return whether `rows` fill the columns at `spans`, one with numbers, and are not just widely spaced digits."""
    min_row_count = _MIN_ROW_COUNT - has_heading
    overlaps = [row.find_overlaps(spans) for row in rows]
    is_filled = np.array([row_overlaps.any(axis=0) for row_overlaps in overlaps])
    has_number = np.array(
        [row_overlaps[row.is_certain_number].any(axis=0) for row, row_overlaps in zip(rows, overlaps, strict=True)]
    )
    character_counts = np.concatenate([row.phrases.character_counts for row in rows])
    is_spaced_digits = not has_heading and np.mean(character_counts == 1) > _MAX_SINGLE_DIGIT_FRACTION
    return bool(
        np.count_nonzero(is_filled.sum(axis=1) > 1) >= min_row_count
        and has_number.sum(axis=0).max() >= min_row_count
        and np.median(is_filled.sum(axis=0)) > 1
        and not is_spaced_digits
    )


def _gather_phrases(line_indices: list[int], lines: list[_Line], phrases: TextBoxes) -> TextBoxes:
    return phrases[np.concatenate([lines[index].indices for index in line_indices])]


def _measure_pitch(body: list[int], lines: list[_Line]) -> float:
    """Return the median distance between the rows in `body`."""
    gaps = sorted(lines[lower].y - lines[upper].y for upper, lower in itertools.pairwise(body))
    return gaps[(len(gaps) - 1) // 2]
