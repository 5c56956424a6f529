"""Selects the characters of a cell that are text, and cuts them into text lines."""

import numpy as np

from app.ocr.layout import group_characters
from app.ocr.tables.boxes import Region, TextBoxes, group_indices
from app.ocr.tables.cell_line import CellFrame, CellLine
from app.ocr.tables.grid import GridCell
from app.ocr.tables.marks import MarkKind
from app.ocr.tables.peaks import cluster_positions
from app.ocr.tables.rectification import RectifiedPage
from app.runtime.runner import Array

# Lengths in digit heights.
_RULE_CLEARANCE = 0.14
_CHARACTER_MARGIN = 0.08
_LINE_BANDWIDTH = 0.3
_MIN_LINE_DISTANCE = 0.8
_MAX_SIGN_OFFSET = 0.45
_MAX_SIGN_GAP = 1.5
_MAX_MARK_OFFSET = 0.7
_MAX_UNSPLIT_WIDTH = 16
_MIN_STACKED_OVERLAP = 0.3
_MAX_DESCENDER_OFFSET = 1.2

_MAX_HEIGHT_RATIO = 1.7
_WEAK_SCORE = 0.35
_MIN_STACKED_LINE_WEIGHT = 0.55


def split_lines(indices: Array, page: RectifiedPage) -> list[Array]:
    """Return the characters of `page` at `indices`, which are those of one cell, as text lines from top to bottom.

    The result is empty if they are only padding. Stray marks above and below the text are left out.
    """
    is_glyph = page.kinds[indices] == MarkKind.GLYPH
    if not is_glyph.any():
        return []
    characters = page.characters[indices]
    if is_glyph.all() and np.ptp(characters.y) < _MAX_SIGN_OFFSET and characters.weights.min() >= _WEAK_SCORE:
        return [indices]
    digit_height = float(np.average(characters.digit_heights, weights=characters.weights**2 * is_glyph))
    is_weak = characters.weights < _WEAK_SCORE
    is_glyph &= ~is_weak | (characters.digit_heights < _MAX_HEIGHT_RATIO * digit_height)
    glyphs = characters[is_glyph]
    line_y = _find_line_positions(glyphs, digit_height)

    offsets = np.abs(characters.y[:, None] - line_y) / digit_height
    gaps = np.maximum(glyphs.lefts.min() - characters.rights, characters.lefts - glyphs.rights.max()) / digit_height
    is_sign = (
        (page.kinds[indices] != MarkKind.GLYPH) & (offsets.min(axis=1) < _MAX_SIGN_OFFSET) & (gaps < _MAX_SIGN_GAP)
    )
    is_text = is_glyph & (offsets.min(axis=1) < np.where(is_weak, _MAX_MARK_OFFSET, _MIN_LINE_DISTANCE))
    labels = np.where(is_text | is_sign, offsets.argmin(axis=1), -1)
    return [indices[members] for members in group_indices(labels, len(line_y)) if len(members)]


def create_cell_lines(
    indices: Array, cell: GridCell, frame: CellFrame, page: RectifiedPage, typical_height: float | None
) -> list[CellLine]:
    """Return what to recognize of the text line at `indices` in `cell`: all of it, or if long its parts near digits.

    `typical_height` is that of the digits in the cell's column, in page pixels.
    """
    characters = page.characters[indices]
    detections = page.detections[indices]
    left, top, right, bottom = cell.region
    window = Region(left + _RULE_CLEARANCE, top, right - _RULE_CLEARANCE, bottom)
    is_confident = characters.weights >= _WEAK_SCORE
    if is_confident.any():
        # Handwriting may run over the cell's edges.
        bounds = characters[is_confident].bounds
        window = Region(
            min(window.left, bounds.left - _CHARACTER_MARGIN),
            min(window.top, bounds.top - 2 * _CHARACTER_MARGIN),
            max(window.right, bounds.right + _CHARACTER_MARGIN),
            max(window.bottom, bounds.bottom + 2 * _CHARACTER_MARGIN),
        )
    is_long = characters.rights.max() - characters.lefts.min() > _MAX_UNSPLIT_WIDTH
    groups = group_characters(detections, frame.direction) if is_long else [detections]
    lines = [CellLine(group, frame.direction, frame, window, typical_height=typical_height) for group in groups]
    return sorted(lines, key=lambda line: line.centers.real.min())


def _find_line_positions(glyphs: TextBoxes, digit_height: float) -> Array:
    """Return the y of each text line of `glyphs`. There are several only if their characters are above each other."""
    if np.ptp(glyphs.y) < _MIN_LINE_DISTANCE * digit_height:
        return np.array([np.average(glyphs.y, weights=glyphs.weights)])
    labels = cluster_positions(
        glyphs.y, glyphs.weights, _LINE_BANDWIDTH * digit_height, _MIN_LINE_DISTANCE * digit_height
    )
    lines = glyphs.merge(labels)
    main_index = lines.weights.argmax()
    overlaps = np.minimum(lines.rights, lines.rights[main_index]) - np.maximum(lines.lefts, lines.lefts[main_index])
    distances = np.abs(lines.y - lines.y[main_index])
    is_apart = (overlaps > _MIN_STACKED_OVERLAP * digit_height) | (distances > _MAX_DESCENDER_OFFSET * digit_height)
    is_line = is_apart & (lines.weights >= _MIN_STACKED_LINE_WEIGHT)
    is_line[main_index] = True
    return np.asarray(lines.y[is_line])
