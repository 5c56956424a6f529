"""Assigns the characters of a table field to its rows."""

import numpy as np

from app.ocr.tables.boxes import TextBoxes
from app.ocr.tables.peaks import cluster_positions, find_nearest
from app.runtime.runner import Array

# Lengths in row heights.
_ENTRY_BANDWIDTH = 0.15
_MIN_ENTRY_DISTANCE = 0.5
_MAX_OFFSET = 0.6
_OFFSET_BANDWIDTH = 0.2
_COLUMN_OFFSET_DEVIATION = 0.25

_OFFSET_PENALTY = 0.1  # the fraction of the score that an offset of one row would lose
_OFFSET_COUNT = 49


def assign_rows(characters: TextBoxes, columns: Array, y_edges: Array, *, is_ruled: bool) -> tuple[Array, Array]:
    """Return the row of each of `characters`, or -1, and the vertical offset of the writing in each column.

    `columns` has each character's column, or -1. The characters of one entry stay in one row. Unless the table
    `is_ruled`, a writer may put all entries above or below the rows between `y_edges`, and each column a little apart.
    """
    row_height = float(np.median(np.diff(y_edges)))
    entry_y = characters.y.copy()
    column_members = [np.flatnonzero(columns == column) for column in range(columns.max(initial=-1) + 1)]
    for members in filter(len, column_members):
        boxes = characters[members]
        labels = cluster_positions(
            boxes.y, boxes.weights, _ENTRY_BANDWIDTH * row_height, _MIN_ENTRY_DISTANCE * row_height
        )
        entry_y[members] = boxes.merge(labels).y[labels]

    offsets = np.zeros(len(column_members) + 1)  # The last is for the characters outside the columns.
    if not is_ruled:
        candidates = np.linspace(-_MAX_OFFSET, _MAX_OFFSET, _OFFSET_COUNT)
        centers = (y_edges[:-1] + y_edges[1:]) / (2 * row_height)
        shifted_y = entry_y / row_height - candidates[:, None]  # (candidates, characters)
        distances = shifted_y - centers[find_nearest(centers, shifted_y)]
        scores = characters.digit_weights * np.exp(-((distances / _OFFSET_BANDWIDTH) ** 2) / 2)
        table_scores = scores[:, columns >= 0].sum(axis=1) + 1e-6
        table_offset = candidates[(table_scores * (1 - _OFFSET_PENALTY * np.abs(candidates))).argmax()]
        prior = np.exp(-(((candidates - table_offset) / _COLUMN_OFFSET_DEVIATION) ** 2) / 2)
        for column, members in enumerate(column_members):
            offsets[column] = row_height * candidates[((scores[:, members].sum(axis=1) + 1e-6) * prior).argmax()]
    rows = np.searchsorted(y_edges, entry_y - offsets[columns]) - 1
    return np.where((columns >= 0) & (rows < len(y_edges) - 1), rows, -1), offsets[:-1]
