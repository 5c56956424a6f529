"""Assigns the numbers on a page to columns, so that a table with empty cells keeps its shape."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

type Span = tuple[float, float]
"""The x coordinates of a left and a right edge."""


@dataclass(eq=False)
class _Column:
    left: float
    right: float

    def measure_overlap(self, left: float, right: float) -> float:
        """Return the width of the overlap with the span from `left` to `right`, or at most 0 if there is none."""
        return min(right, self.right) - max(left, self.left)


def assign_columns(rows: Sequence[Sequence[Span]]) -> list[list[int]]:
    """Return the zero-based column index of each span in `rows`. Each row lists its spans from left to right."""
    columns: list[_Column] = []
    assignments: list[list[_Column]] = [[] for _ in rows]
    # Rows with many narrow spans define the columns best, so they are assigned first.
    sort_keys = [(-len(row), sum(right - left for left, right in row)) for row in rows]
    for row_index in sorted(range(len(rows)), key=sort_keys.__getitem__):
        previous_left = -math.inf
        for left, right in rows[row_index]:
            candidates = [
                column for column in columns if column.left > previous_left and column.measure_overlap(left, right) > 0
            ]
            if not candidates:
                candidates = [_Column(max(left, previous_left + 1e-6), right)]
                columns += candidates
            best_column = max(candidates, key=lambda column: column.measure_overlap(left, right))
            if len(candidates) == 1:  # A heading that spans several columns must not widen one of them.
                best_column.right = max(best_column.right, right)
            assignments[row_index].append(best_column)
            previous_left = best_column.left
    columns.sort(key=lambda column: (column.left, column.right))
    column_indices = {column: index for index, column in enumerate(columns)}
    return [[column_indices[column] for column in row] for row in assignments]
