"""Axis-aligned boxes in rectified coordinates, one at a time and in arrays."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from app.runtime.runner import Array

_MIN_LINE_PITCH = 1.5
MIN_DIGIT_FRACTION = 0.45
"""Text is numeric if the detector attributes more of its score than this to digits."""


class Region(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float

    def contains(self, points: Array) -> Array:
        """Return whether each of `points` is inside."""
        x = points.real
        y = points.imag
        return np.asarray((x >= self.left) & (x < self.right) & (y >= self.top) & (y < self.bottom))


@dataclass(frozen=True)
class TextBoxes:
    """N characters, or N groups of them such as words, as one array of shape (N,) per attribute."""

    lefts: Array
    tops: Array
    rights: Array
    bottoms: Array
    y: Array
    """The mean y of the characters' centers."""
    digit_heights: Array
    character_counts: Array
    weights: Array
    """The sum of the characters' detector scores."""
    digit_weights: Array
    """The part of `weights` that the detector attributes to digits."""

    @property
    def centers(self) -> Array:
        return np.asarray((self.lefts + self.rights) / 2 + 1j * self.y)

    @property
    def widths(self) -> Array:
        return np.asarray(self.rights - self.lefts)

    @property
    def is_numeric(self) -> Array:
        """Whether about half or more of each box's characters are digits."""
        return np.asarray(self.digit_weights > MIN_DIGIT_FRACTION * self.weights)

    @property
    def bounds(self) -> Region:
        return Region(self.lefts.min(), self.tops.min(), self.rights.max(), self.bottoms.max())

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, selection: Any) -> Self:
        return type(self)(*(values[selection] for values in vars(self).values()))

    def merge(self, labels: Array) -> Self:
        """Return one box for each group. `labels` has each box's group index, and skips no index."""
        order = np.argsort(labels, kind="stable")
        starts = np.flatnonzero(np.diff(labels[order], prepend=-1))

        def reduce_groups(operation: np.ufunc, values: Array) -> Array:
            return np.asarray(operation.reduceat(values[order], starts))

        weights = reduce_groups(np.add, self.weights)
        return type(self)(
            lefts=reduce_groups(np.minimum, self.lefts),
            tops=reduce_groups(np.minimum, self.tops),
            rights=reduce_groups(np.maximum, self.rights),
            bottoms=reduce_groups(np.maximum, self.bottoms),
            y=reduce_groups(np.add, self.weights * self.y) / weights,
            digit_heights=reduce_groups(np.add, self.weights * self.digit_heights) / weights,
            character_counts=reduce_groups(np.add, self.character_counts),
            weights=weights,
            digit_weights=reduce_groups(np.add, self.digit_weights),
        )


def group_indices(labels: Array, group_count: int) -> list[Array]:
    """Return the indices of each value from 0 to `group_count` - 1 in `labels`. Negative labels are left out."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.searchsorted(labels[order], np.arange(group_count + 1)))[1:-1]


def find_runs(mask: Array) -> list[tuple[int, int]]:
    """Return the (start, stop) indices of each run of true values in the 1-D `mask`."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def count_text_lines(boxes: TextBoxes) -> int:
    """Return roughly how many text lines `boxes` are in."""
    return len(np.unique(boxes.y // _MIN_LINE_PITCH))
