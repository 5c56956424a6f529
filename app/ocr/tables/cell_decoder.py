"""Runs the recognizer on each cell of a grid that is not empty."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from app.ocr.decoding import DecodedLine, Word, decode_lines
from app.ocr.frames import RecognizerFunction
from app.ocr.pattern import Pattern
from app.ocr.pyramid import Pyramid
from app.ocr.recognizer import RecognizedNumber
from app.ocr.tables.cell_line import CellFrame, CellLine, create_frames
from app.ocr.tables.cell_text import create_cell_lines, split_lines
from app.ocr.tables.grid import Grid, GridCell
from app.ocr.tables.marks import MarkKind
from app.ocr.tables.rectification import RectifiedPage
from app.ocr.text_line import estimate_digit_heights
from app.runtime.runner import Array

_MIN_DIGIT_SCORE = 0.25
_MIN_WORD_WEIGHT = 0.9  # the sum of detector scores
_MAX_LETTER_DIGIT_FRACTION = 0.35


@dataclass
class DecodedCell:
    """A cell between recognition and the decisions that depend on its row and its column."""

    lines: list[DecodedLine] = field(default_factory=list)
    comb_numbers: list[RecognizedNumber] = field(default_factory=list)
    weight: float = 0
    """The sum of the detector's scores for its text. It is 0 if the cell is empty."""
    digit_weight: float = 0

    @property
    def words(self) -> list[Word]:
        return [word for line in self.lines for word in line.words]

    @property
    def texts(self) -> list[str]:
        """The most probable numbers."""
        return [text for word in self.words for text in word.texts]

    @property
    def has_letters(self) -> bool:
        """Whether the detector found mostly letters."""
        return self.digit_weight < _MAX_LETTER_DIGIT_FRACTION * self.weight


@dataclass(frozen=True)
class CellDecoder:
    rectified_page: RectifiedPage
    page: Pyramid
    recognizer: RecognizerFunction
    pattern: Pattern | None
    is_in_comb: Array
    """Whether each of the characters of `rectified_page` is in a comb field."""
    comb_numbers: Sequence[tuple[complex, RecognizedNumber]]
    """The numbers in the comb fields, each with the rectified center of its field."""

    def decode_grid(self, grid: Grid) -> list[list[DecodedCell]]:
        """Return the cells of `grid`, row by row."""
        cells: list[tuple[DecodedCell, list[CellLine]]] = []
        for column in zip(*grid.rows, strict=True):
            frames = create_frames([cell.region for cell in column], self.rectified_page.warp)
            typical_height = self._measure_digit_height(column)
            cells += [
                self._prepare_cell(cell, frame, typical_height) for cell, frame in zip(column, frames, strict=True)
            ]
        all_lines = [line for _, text_lines in cells for line in text_lines]
        decoded_lines = iter(decode_lines(all_lines, self.page, self.recognizer, self.pattern))
        for cell, text_lines in cells:
            cell.lines = [next(decoded_lines) for _ in text_lines]
        row_count = len(grid.rows)
        return [[cell for cell, _ in cells[row_index::row_count]] for row_index in range(row_count)]

    def _measure_digit_height(self, column: Sequence[GridCell]) -> float | None:
        """Return the median height of the digits in `column` in page pixels, or None if there are none."""
        detections = self.rectified_page.detections[np.concatenate([cell.character_indices for cell in column])]
        heights = estimate_digit_heights(detections)[detections.digit_scores > 2 * _MIN_DIGIT_SCORE]
        return float(np.median(heights)) if len(heights) else None

    def _prepare_cell(
        self, grid_cell: GridCell, frame: CellFrame, typical_height: float | None
    ) -> tuple[DecodedCell, list[CellLine]]:
        """Return the cell without its `lines`, and the text lines to recognize for it."""
        left, top, right, bottom = grid_cell.region
        cell = DecodedCell()
        for center, number in self.comb_numbers:
            if left < center.real < right and top < center.imag < bottom:
                cell.comb_numbers.append(number)
        indices = grid_cell.character_indices[~self.is_in_comb[grid_cell.character_indices]]
        characters = self.rectified_page.characters
        text_lines = []
        for line_indices in split_lines(indices, self.rectified_page):
            glyph_indices = line_indices[self.rectified_page.kinds[line_indices] == MarkKind.GLYPH]
            weights = characters.weights[glyph_indices]
            digit_weights = characters.digit_weights[glyph_indices]
            cell.weight += weights.sum()
            cell.digit_weight += digit_weights.sum()
            has_digit = (weights * digit_weights > _MIN_DIGIT_SCORE**2).any()
            if has_digit or weights.sum() < _MIN_WORD_WEIGHT:
                text_lines += create_cell_lines(line_indices, grid_cell, frame, self.rectified_page, typical_height)
        return cell, text_lines
