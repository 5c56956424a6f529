"""Collects the pairs of points, on rules and in text, from which a page's warp is fitted."""

import numpy as np

from app.ocr.tables.boxes import TextBoxes
from app.ocr.tables.rules import SAMPLE_SPACING, Rule
from app.ocr.tables.warp import Links, PageWarp
from app.runtime.runner import Array

# Lengths in digit heights.
_RULE_LINK_LENGTH = 4
_RULE_DEVIATION = 0.05
_ROW_DEVIATION = 0.2
_COLUMN_DEVIATION = 0.25
_MAX_ROW_STEP = 0.6
_MAX_COLUMN_STEP = 0.9
_MAX_ROW_LINK_LENGTH = 60
_MAX_COLUMN_LINK_LENGTH = 7

_MAX_SLOPE = 0.02  # in addition to `_MAX_ROW_STEP`
_STEP_COST = 6  # relative to the distance along the link
_MAX_LINKED_WORDS = 300


def link_rules(rules: list[Rule], warp: PageWarp, *, is_vertical: bool) -> Links:
    """Return links along `rules`, which are in the coordinates of `warp`."""
    step = round(_RULE_LINK_LENGTH / SAMPLE_SPACING)
    starts = [np.zeros(0, complex)]
    ends = [np.zeros(0, complex)]
    for rule in rules:
        if len(rule.along) > step:
            points = rule.across + 1j * rule.along if is_vertical else rule.along + 1j * rule.across
            samples = points[np.linspace(1, len(points) - 2, len(points) // step + 1).astype(int)]
            starts.append(samples[:-1])
            ends.append(samples[1:])
    return _build_links(np.concatenate(starts), np.concatenate(ends), _RULE_DEVIATION, warp)


def link_row_neighbors(words: TextBoxes, warp: PageWarp) -> Links:
    """Link a sample of `words`, which are in the coordinates of `warp`, to the next word in their row."""
    centers = words.centers
    starts = centers[:: len(words) // _MAX_LINKED_WORDS + 1]
    offsets = centers - starts[:, None]
    steps = np.abs(offsets.imag)
    is_neighbor = (offsets.real > 1) & (offsets.real < _MAX_ROW_LINK_LENGTH)
    is_neighbor &= steps < _MAX_ROW_STEP + _MAX_SLOPE * offsets.real
    return _link_cheapest(starts, centers, np.where(is_neighbor, offsets.real + _STEP_COST * steps, np.inf), warp)


def link_column_neighbors(words: TextBoxes, warp: PageWarp) -> Links:
    """Link a sample of the numbers in `words` to the number below, by the edges or centers that align best."""
    numbers = words[words.is_numeric]
    if not len(numbers):
        return Links(np.zeros(0, complex), np.zeros(0, complex), np.zeros(0))
    anchors = np.array([numbers.lefts, numbers.centers.real, numbers.rights]) + 1j * numbers.y
    starts = anchors[:, :: len(numbers) // _MAX_LINKED_WORDS + 1]
    distances = numbers.y - starts[0].imag[:, None]
    steps = np.abs(anchors.real[:, None] - starts.real[..., None])  # (anchors, starts, numbers)
    min_steps = steps.min(axis=0)
    is_neighbor = (distances > 1) & (distances < _MAX_COLUMN_LINK_LENGTH) & (min_steps < _MAX_COLUMN_STEP)
    start_indices = np.flatnonzero(is_neighbor.any(axis=1))
    end_indices = np.where(is_neighbor, distances + min_steps, np.inf)[start_indices].argmin(axis=1)
    pair_steps = steps[:, start_indices, end_indices]
    # If the widths are about equal, the best of three noisy anchors would be biased towards no slope.
    anchor_indices = np.where(np.ptp(pair_steps, axis=0) < _COLUMN_DEVIATION, 1, pair_steps.argmin(axis=0))
    return _build_links(
        starts[anchor_indices, start_indices], anchors[anchor_indices, end_indices], _COLUMN_DEVIATION, warp
    )


def _link_cheapest(starts: Array, ends: Array, costs: Array, warp: PageWarp) -> Links:
    """Link each of `starts` to the one of `ends` with the lowest finite value in its row of `costs`."""
    is_linked = np.isfinite(costs).any(axis=1)
    return _build_links(starts[is_linked], ends[costs[is_linked].argmin(axis=1)], _ROW_DEVIATION, warp)


def _build_links(starts: Array, ends: Array, deviation: float, warp: PageWarp) -> Links:
    page_starts, page_ends = warp.restore_points(np.array([starts, ends]))
    return Links(page_starts, page_ends, np.full(len(starts), deviation))
