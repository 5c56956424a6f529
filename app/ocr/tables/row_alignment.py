"""Assigns the entries of one column to a table's rows, although handwriting drifts."""

import itertools

import numpy as np

from app.ocr.tables.peaks import find_nearest
from app.ocr.tables.rows import PADDING_WEIGHT, Entries, Row
from app.runtime.runner import Array

# The costs of the alignment. An entry's offset from its row's center, in pitches, has the weight 1.
_DRIFT_COST = 2.0
_MAX_SQUARED_DRIFT = 0.5
_SHARED_ROW_COST = 0.7
_RULE_CROSSING_COST = 1.5  # for each digit height beyond a rule


def find_row_edges(entries: Entries, rows: list[Row], pitch: float, x: float) -> tuple[Array, Array, Array]:
    """Align the `entries` of the column at `x` with `rows`, whose distance is about `pitch`.

    Returns each entry's row index, and the top and the bottom of each row in this column. They follow the entries.
    """
    row_y = np.array([row.y for row in rows])
    band_tops = np.array([row.upper_rule.interpolate(x) for row in rows])
    band_bottoms = np.array([row.lower_rule.interpolate(x) for row in rows])
    is_anchor = entries.weights >= PADDING_WEIGHT
    anchor_y = entries.y[is_anchor]
    anchor_rows = _align_entries(anchor_y, row_y, band_tops, band_bottoms, pitch)
    if len(anchor_y):
        offsets = (anchor_y - row_y[anchor_rows]).clip(-pitch / 2, pitch / 2)
        row_y = np.maximum.accumulate(row_y + np.interp(row_y, row_y[anchor_rows], offsets))
    midpoints = (row_y[:-1] + row_y[1:]) / 2
    is_same_band = np.array([upper.upper_rule is lower.upper_rule for upper, lower in itertools.pairwise(rows)], bool)
    tops = band_tops.copy()
    bottoms = band_bottoms.copy()
    tops[1:][is_same_band] = midpoints[is_same_band]
    bottoms[:-1][is_same_band] = midpoints[is_same_band]
    row_indices = np.searchsorted((bottoms[:-1] + tops[1:]) / 2, entries.y)
    row_indices[is_anchor] = anchor_rows
    return row_indices, tops, bottoms


def _align_entries(y: Array, row_y: Array, band_tops: Array, band_bottoms: Array, pitch: float) -> Array:
    """Return the row index of each entry at the ascending `y`, by the Viterbi algorithm.

    The offset from the rows should be small and change slowly, and two entries should not share a row.
    """
    if not len(y):
        return np.zeros(0, int)
    candidates = (find_nearest(row_y, y)[:, None] + [-1, 0, 1]).clip(0, len(row_y) - 1)
    offsets = (y[:, None] - row_y[candidates]) / pitch
    overshoots = np.maximum(band_tops[candidates] - y[:, None], y[:, None] - band_bottoms[candidates]).clip(0)
    # The offset says little about an entry in a band that is one tall row.
    entry_costs = np.minimum(offsets**2, 1 + np.abs(offsets) / 10) + _RULE_CROSSING_COST * overshoots
    row_steps = candidates[1:, None, :] - candidates[:-1, :, None]  # (entries - 1, previous, current)
    drifts = np.minimum((offsets[1:, None, :] - offsets[:-1, :, None]) ** 2, _MAX_SQUARED_DRIFT)
    step_costs = _DRIFT_COST * drifts + np.select([row_steps < 0, row_steps == 0], [np.inf, _SHARED_ROW_COST])
    costs = entry_costs[0]
    back_pointers = []
    for transition_costs, current_costs in zip(step_costs, entry_costs[1:], strict=True):
        totals = costs[:, None] + transition_costs
        back_pointers.append(totals.argmin(axis=0))
        costs = totals.min(axis=0) + current_costs
    states = [costs.argmin()]
    for pointers in reversed(back_pointers):
        states.append(pointers[states[-1]])
    return np.asarray(candidates[np.arange(len(y)), states[::-1]])
