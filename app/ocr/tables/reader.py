"""Reads the tables and the comb fields of a page."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from app.ocr.detector import CharacterDetections
from app.ocr.false_positives import has_low_score
from app.ocr.frames import RecognizerFunction
from app.ocr.pattern import Pattern
from app.ocr.pyramid import Pyramid
from app.ocr.recognizer import RecognizedNumber
from app.ocr.tables.cell_content import RecognizedCell
from app.ocr.tables.cell_decoder import CellDecoder
from app.ocr.tables.comb_reader import read_combs
from app.ocr.tables.finder import find_structure
from app.ocr.tables.grid import Grid
from app.ocr.tables.outliers import discount_column_outliers
from app.ocr.tables.table_reader import read_grid

_MIN_NUMBER_COUNT = 2
_MIN_SUM_COLUMN_COUNT = 5  # as in "12 + 7 = 19"


@dataclass(frozen=True)
class RecognizedTable:
    rows: list[list[RecognizedCell]]

    @property
    def number_rows(self) -> list[list[RecognizedNumber]]:
        """The numbers of each row that has any."""
        rows = [[number for cell in row for number in cell.numbers] for row in self.rows]
        return [row for row in rows if row]

    @property
    def numbers(self) -> list[RecognizedNumber]:
        return [number for row in self.rows for cell in row for number in cell.numbers]


class StructuredContent(NamedTuple):
    tables: list[RecognizedTable]
    comb_numbers: list[RecognizedNumber]
    """The numbers in the comb fields that are outside `tables`."""
    other_detections: CharacterDetections
    """The detections in neither a table nor a comb field."""


def read_structured_content(
    page: Pyramid,
    detections: CharacterDetections,
    direction: complex,
    recognizer: RecognizerFunction,
    pattern: Pattern | None,
) -> StructuredContent:
    """Read the tables and comb fields among the `detections` of `page`, whose text runs in `direction`."""
    structure = find_structure(page, detections, direction)
    if structure is None or not (structure.grids or structure.combs):
        return StructuredContent([], [], detections)
    rectified = structure.page
    centers = rectified.warp.rectify_points(detections.centers)
    is_used = np.zeros(len(detections), bool)
    is_in_comb = np.zeros(len(rectified.characters), bool)
    comb_numbers = []
    for comb, candidates in read_combs(structure.combs, rectified, page, recognizer, pattern):
        left, top, right, bottom = comb.region
        center = complex(left + right, top + bottom) / 2
        numbers = [number for number in candidates if not has_low_score(number)]
        if numbers:
            comb_numbers += [(center, number) for number in numbers]
            is_used |= comb.region.contains(centers)
            is_in_comb |= comb.region.contains(rectified.characters.centers)

    tables = []
    decoder = CellDecoder(rectified, page, recognizer, pattern, is_in_comb, comb_numbers)
    for grid in structure.grids:
        table = RecognizedTable(discount_column_outliers(read_grid(grid, decoder)))
        number_count = sum(not has_low_score(number) for number in table.numbers)
        if number_count >= _MIN_NUMBER_COUNT and not _is_list_of_sums(grid, table):
            tables.append(table)
            is_used |= grid.outline.region.contains(centers)
            for row in grid.rows:
                indices = np.concatenate([cell.character_indices for cell in row])
                is_used[rectified.detection_indices[indices[indices < len(rectified.detection_indices)]]] = True
    table_numbers = {id(number) for table in tables for number in table.numbers}
    free_numbers = [number for _, number in comb_numbers if id(number) not in table_numbers]
    return StructuredContent(tables, free_numbers, detections[~is_used])


def _is_list_of_sums(grid: Grid, table: RecognizedTable) -> bool:
    """Return whether `grid` is unruled, and `table` has only signs in every second column, as aligned sums have."""
    if grid.outline.is_ruled or len(table.rows[0]) < _MIN_SUM_COLUMN_COUNT:
        return False
    is_filled = all(len(cell.character_indices) for row in grid.rows for cell in row[1::2])
    contents = [cell.content for row in table.rows for cell in row[1::2]]
    return is_filled and 2 * (contents.count("numbers") + contents.count("words")) < len(contents)
