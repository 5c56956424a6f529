"""Finds the columns of text that no rule divides, by the gutters between them."""

import itertools

import numpy as np

from app.ocr.tables.boxes import TextBoxes, find_runs
from app.ocr.tables.rules import Rule
from app.runtime.runner import Array

type Span = tuple[float, float]

_BIN_WIDTH = 0.1  # digit heights
_MAX_SPANNING_FRACTION = 0.2  # of the phrases in the emptier of two columns
# What a part of a ruled column needs to be a column of its own.
_MIN_PHRASE_COUNT = 3
_MIN_FILLED_FRACTION = 0.4
_MIN_TEXT_WIDTH = 1.5  # Narrower words are currency symbols or marks.
_MAX_LINE_OFFSET = 0.6


def find_column_spans(phrases: TextBoxes) -> list[Span]:
    """Return the left and right edge of each column of `phrases`. A few phrases may span two columns."""
    origin = phrases.lefts.min()
    starts = ((phrases.lefts - origin) / _BIN_WIDTH).astype(int)
    stops = ((phrases.rights - origin) / _BIN_WIDTH).astype(int) + 1
    changes = np.bincount(starts, minlength=stops.max() + 1) - np.bincount(stops)
    counts = changes.cumsum()
    runs = [part for start, stop in find_runs(counts > 0) for part in _split_at_valleys(counts, start, stop)]
    return [(origin + start * _BIN_WIDTH, origin + stop * _BIN_WIDTH) for start, stop in runs]


def find_inner_gutters(phrases: TextBoxes) -> list[Rule]:
    """Return the boundaries between the well-filled columns of `phrases`, which lie between two rules."""
    if len(phrases) < 2 * _MIN_PHRASE_COUNT:
        return []
    x = phrases.centers.real
    spans = find_column_spans(phrases)
    columns = [phrases[(x > left) & (x < right)] for left, right in spans]
    min_count = max(_MIN_PHRASE_COUNT, _MIN_FILLED_FRACTION * max(map(len, columns)))
    filled = [
        (span, column)
        for span, column in zip(spans, columns, strict=True)
        if len(column) >= min_count and _is_text(column)
    ]
    return [
        Rule.from_position((left_span[1] + right_span[0]) / 2)
        for (left_span, left_column), (right_span, right_column) in itertools.pairwise(filled)
        if right_column.is_numeric.mean() > 0.5 or left_column.is_numeric.mean() > 0.5
        if _count_shared_lines(left_column, right_column) >= _MIN_PHRASE_COUNT
    ]


def _is_text(column: TextBoxes) -> bool:
    return bool(column.is_numeric.mean() > 0.5 or np.median(column.widths) > _MIN_TEXT_WIDTH)


def _count_shared_lines(first: TextBoxes, second: TextBoxes) -> int:
    """Return how many of the phrases in `first` have one of `second` beside them."""
    return int(np.count_nonzero(np.abs(first.y[:, None] - second.y).min(axis=1) < _MAX_LINE_OFFSET))


def _split_at_valleys(counts: Array, start: int, stop: int) -> list[tuple[int, int]]:
    """Split `counts[start:stop]` recursively at its deepest valley, and return the parts without the valleys."""
    profile = counts[start:stop]
    lower_peaks = np.minimum(np.maximum.accumulate(profile), np.maximum.accumulate(profile[::-1])[::-1])
    ratios = profile / lower_peaks
    if ratios.min() > _MAX_SPANNING_FRACTION:
        return [(start, stop)]
    valley_start, valley_stop = max(find_runs(ratios == ratios.min()), key=lambda run: run[1] - run[0])
    return _split_at_valleys(counts, start, start + valley_start) + _split_at_valleys(counts, start + valley_stop, stop)
