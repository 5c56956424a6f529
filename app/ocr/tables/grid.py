"""Divides the outline of a table into cells, and assigns the page's characters to them."""

import itertools
from dataclasses import dataclass

import numpy as np

from app.ocr.tables.boxes import MIN_DIGIT_FRACTION, Region, TextBoxes, group_indices
from app.ocr.tables.marks import MarkKind
from app.ocr.tables.outline import Outline
from app.ocr.tables.peaks import cluster_positions
from app.ocr.tables.rectification import RectifiedPage
from app.ocr.tables.row_alignment import find_row_edges
from app.ocr.tables.rows import PADDING_WEIGHT, Entries, find_rows
from app.ocr.tables.rules import Rule
from app.runtime.runner import Array

MAX_CELL_COUNT = 20_000
"""A larger grid is a pattern, and not a table."""

# Lengths in digit heights.
_ENTRY_BANDWIDTH = 0.3
_MIN_ENTRY_DISTANCE = 0.9
_MAX_FRAGMENT_DISTANCE = 0.2
_MAX_FRAGMENT_WIDTH = 0.4
_MAX_DASH_WIDTH = 2.6

_FULL_ENTRY_WEIGHT = 0.8  # the sum of detector scores
_WORDS_ENTRY_WEIGHT = 0.5
_SIDEWAYS_FACTOR = 0.1
_MIN_NUMBER_WEIGHT = 0.25
_MAX_FRAGMENT_WEIGHT = 0.5
_MIN_ENTRY_WEIGHT = 0.01


@dataclass(frozen=True)
class GridCell:
    region: Region
    character_indices: Array
    """Indices into `RectifiedPage.characters`."""


@dataclass(frozen=True)
class Grid:
    outline: Outline
    rows: list[list[GridCell]]


def build_grid(outline: Outline, page: RectifiedPage, group_labels: Array, is_free: Array) -> Grid | None:
    """Return the grid in `outline`, or None if it has no rows or too many cells.

    `is_free` selects the characters of `page` that may be used. Those with the same value in `group_labels`, other
    than -1, are a word or a phrase, and stay in one column where no rule is drawn between them.
    """
    characters = page.characters
    is_inside = (characters.y > outline.top) & (characters.y < outline.bottom)
    indices = np.flatnonzero(is_free & is_inside & (page.kinds != MarkKind.SPECK))
    columns = _assign_columns(outline.boundaries, characters[indices], group_labels[indices])
    column_count = len(outline.boundaries) - 1
    column_indices = [indices[members] for members in group_indices(columns, column_count)]
    entry_labels = [_label_entries(page, members) for members in column_indices]
    column_entries = [
        _build_entries(page, members, labels, column)
        for column, (members, labels) in enumerate(zip(column_indices, entry_labels, strict=True))
    ]
    entries = Entries(*(np.concatenate(arrays) for arrays in zip(*column_entries, strict=True)))
    if not entries.is_numeric.any():
        return None
    rows, pitch = find_rows(entries, page.horizontal_rules, outline.region)
    if not 0 < len(rows) * column_count <= MAX_CELL_COUNT:
        return None

    cell_columns = []
    for column, (left, right) in enumerate(itertools.pairwise(outline.boundaries)):
        x = (left.position + right.position) / 2
        row_indices, tops, bottoms = find_row_edges(column_entries[column], rows, pitch, x)
        y = (tops + bottoms) / 2
        regions = np.column_stack([left.interpolate(y), tops, right.interpolate(y), bottoms]).tolist()
        cell_members = group_indices(row_indices[entry_labels[column]], len(rows))
        cell_columns.append(
            [
                GridCell(Region(*region), column_indices[column][members])
                for region, members in zip(regions, cell_members, strict=True)
            ]
        )
    return Grid(outline, [list(row) for row in zip(*cell_columns, strict=True)])


def _assign_columns(boundaries: list[Rule], characters: TextBoxes, group_labels: Array) -> Array:
    """Return the column index of each of `characters`, or -1 if it is outside or is a fragment of a rule."""
    x = characters.centers.real
    offsets = x - np.array([boundary.interpolate(characters.y) for boundary in boundaries])
    columns = np.count_nonzero(offsets > 0, axis=0) - 1
    columns[columns == len(boundaries) - 1] = -1

    is_grouped = (group_labels >= 0) & (columns >= 0)
    grouped_indices = np.flatnonzero(is_grouped)
    labels = np.unique(group_labels[is_grouped], return_inverse=True)[1]
    group_count = labels.max(initial=-1) + 1
    first_columns = np.full(group_count, len(boundaries))
    last_columns = np.zeros(group_count, int)
    np.minimum.at(first_columns, labels, columns[is_grouped])
    np.maximum.at(last_columns, labels, columns[is_grouped])
    for label in np.flatnonzero(last_columns > first_columns):
        members = grouped_indices[labels == label]
        crossed_boundaries = boundaries[first_columns[label] : last_columns[label] + 2]
        if _is_spanning_text(characters[members], crossed_boundaries):
            columns[members] = int(np.median(columns[members]))

    is_drawn = np.array([boundary.darkness > 0 for boundary in boundaries])
    is_on_rule = (np.abs(offsets[is_drawn]) < _MAX_FRAGMENT_DISTANCE).any(axis=0)
    is_fragment = (characters.widths < _MAX_FRAGMENT_WIDTH) & (characters.digit_weights < _MAX_FRAGMENT_WEIGHT)
    columns[is_on_rule & is_fragment] = -1
    return np.asarray(columns)


def _is_spanning_text(characters: TextBoxes, boundaries: list[Rule]) -> bool:
    """Return whether `characters` are one text across the inner ones of `boundaries`, and not adjacent values."""
    text = characters.merge(np.zeros(len(characters), int))
    y = float(text.y[0])
    if any(boundary.measure_coverage(y - 1, y + 1) > 0 for boundary in boundaries[1:-1]):
        return False
    max_column_width = np.diff([boundary.position for boundary in boundaries]).max()
    return bool(not text.is_numeric[0] or text.widths[0] < max_column_width)


def _label_entries(page: RectifiedPage, indices: Array) -> Array:
    """Return the entry index of each character at `indices`, which are those of one column."""
    if not len(indices):
        return np.zeros(0, int)
    characters = page.characters[indices]
    digit_height = float(np.average(characters.digit_heights, weights=characters.weights))
    return cluster_positions(
        characters.y, characters.weights, _ENTRY_BANDWIDTH * digit_height, _MIN_ENTRY_DISTANCE * digit_height
    )


def _build_entries(page: RectifiedPage, indices: Array, labels: Array, column: int) -> Entries:
    """Return the entries of `column`, whose characters are at `indices` and in the entries that `labels` gives."""
    if not len(indices):
        return Entries(np.zeros(0, complex), np.zeros(0, int), np.zeros(0), np.zeros(0, bool))
    characters = page.characters[indices]
    boxes = characters.merge(labels)
    is_glyph = page.kinds[indices] == MarkKind.GLYPH
    # Sideways text, such as a label beside several rows, says nothing about the rows.
    directions = page.detections.directions[indices] / page.warp.unit
    evidence = is_glyph * np.where(np.abs(directions.imag) > np.abs(directions.real), _SIDEWAYS_FACTOR, 1)
    glyph_weights = np.bincount(labels, characters.weights * evidence)
    digit_weights = np.bincount(labels, characters.digit_weights * evidence)
    is_numeric = (digit_weights > MIN_DIGIT_FRACTION * glyph_weights) & (digit_weights > _MIN_NUMBER_WEIGHT)
    weights = np.minimum(1, glyph_weights / _FULL_ENTRY_WEIGHT) * np.where(is_numeric, 1, _WORDS_ENTRY_WEIGHT)
    is_padding = (glyph_weights == 0) & (boxes.widths < _MAX_DASH_WIDTH)
    weights = np.where(is_padding, PADDING_WEIGHT, np.maximum(weights, _MIN_ENTRY_WEIGHT))
    return Entries(boxes.centers, np.full(len(boxes), column), weights, is_numeric)
