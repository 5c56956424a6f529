"""Matches the columns of a table on one page with those on the next. Lengths are fractions of a page's width."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

_MAX_PAGE_SHIFT = 0.04
_MAX_MISALIGNMENT = 0.012
_MIN_MATCH_COUNT = 2


class Extent(NamedTuple):
    left: float
    right: float

    @property
    def center(self) -> float:
        return (self.left + self.right) / 2

    def shift(self, offset: float) -> Self:
        return type(self)(self.left + offset, self.right + offset)

    def measure_overlap(self, other: Self) -> float:
        """Return the width of the intersection with `other`, as a fraction of the narrower one's width."""
        min_width = min(self.right - self.left, other.right - other.left)
        return (min(self.right, other.right) - max(self.left, other.left)) / min_width

    def is_aligned(self, other: Self) -> bool:
        """Return whether `other` has about the same left edge, center or right edge."""
        distances = (self.left - other.left, self.center - other.center, self.right - other.right)
        return min(map(abs, distances)) < _MAX_MISALIGNMENT


@dataclass(frozen=True)
class Column:
    """A column of numbers, a column of text, or else an empty column, which may have a heading."""

    cells: Extent
    numbers: Extent | None
    is_text: bool

    @property
    def extent(self) -> Extent:
        return self.numbers or self.cells

    def shift(self, offset: float) -> Self:
        return replace(self, cells=self.cells.shift(offset), numbers=self.numbers and self.numbers.shift(offset))


class ColumnUnion(NamedTuple):
    columns: list[Column]
    previous_indices: list[int]
    """The index in `columns` of each column of the previous pages."""
    next_indices: list[int]


def unite_columns(previous_columns: Sequence[Column], next_columns: Sequence[Column]) -> ColumnUnion | None:
    """Return the union of the columns of two parts of a table, or None if they belong to different tables."""
    offsets = {0.0} | {
        round(previous.numbers.right - following.numbers.right, 3)
        for previous in previous_columns
        for following in next_columns
        if previous.numbers and following.numbers
    }
    unions = [
        _merge_sorted_columns(previous_columns, [column.shift(offset) for column in next_columns])
        for offset in sorted(offsets, key=abs)
        if abs(offset) <= _MAX_PAGE_SHIFT
    ]
    return min(filter(None, unions), key=lambda union: len(union.columns), default=None)


def _merge_sorted_columns(previous_columns: Sequence[Column], next_columns: Sequence[Column]) -> ColumnUnion | None:
    """Merge two sorted lists of columns. Returns None if too few match, or if numbers overlap without matching."""
    union = ColumnUnion([], [], [])
    while len(union.previous_indices) < len(previous_columns) or len(union.next_indices) < len(next_columns):
        heads = [
            (columns[len(indices)], indices)
            for columns, indices in ((previous_columns, union.previous_indices), (next_columns, union.next_indices))
            if len(indices) < len(columns)
        ]
        first = heads[0][0]
        last = heads[-1][0]
        if not _is_same_column(first, last):
            if first.numbers and last.numbers and first.numbers.measure_overlap(last.numbers) > 0:
                return None
            heads = [min(heads, key=lambda head: head[0].extent.center)]
        for _, indices in heads:
            indices.append(len(union.columns))
        union.columns.append(max((column for column, _ in heads), key=lambda column: column.numbers is not None))
    match_count = len(previous_columns) + len(next_columns) - len(union.columns)
    has_enough_matches = match_count >= _MIN_MATCH_COUNT and 2 * match_count >= len(union.columns)
    return union if has_enough_matches else None


def _is_same_column(first: Column, second: Column) -> bool:
    if first.numbers and second.numbers:
        cell_distance = max(abs(first.cells.left - second.cells.left), abs(first.cells.right - second.cells.right))
        return cell_distance < _MAX_MISALIGNMENT or first.numbers.is_aligned(second.numbers)
    if (first.numbers or second.numbers) and (first.is_text or second.is_text):
        return False
    return first.extent.measure_overlap(second.extent) > 0.5
