"""Lowers the probability of the cells whose shape is rare in their column.

A piece of a rule read as a 1, a lost digit and a number from the next row all change a cell's shape, which is its text
with the digits masked.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from app.ocr.pattern import mask_digits
from app.ocr.recognizer import RecognizedNumber
from app.ocr.tables.cell_content import RecognizedCell

_MIN_FILLED_COUNT = 7
# Fractions of a column's cells that hold numbers.
_MIN_MAJORITY_FRACTION = 0.5
_MAX_RARE_FRACTION = 0.25
_MIN_SINGLE_NUMBER_FRACTION = 0.85

_RARE_SHAPE_ODDS_FACTOR = 0.3


def discount_column_outliers(rows: list[list[RecognizedCell]]) -> list[list[RecognizedCell]]:
    """Return the `rows` of a table, with lower probabilities in each cell that is unlike the rest of its column."""
    columns = map(_discount_outliers, zip(*rows, strict=True))
    return [list(row) for row in zip(*columns, strict=True)]


def _discount_outliers(column: Sequence[RecognizedCell]) -> Sequence[RecognizedCell]:
    filled_cells = [cell for cell in column if cell.numbers]
    filled_count = len(filled_cells)
    if filled_count < _MIN_FILLED_COUNT:
        return column
    shape_counts = Counter(map(_get_shape, filled_cells))
    has_majority_shape = max(shape_counts.values()) >= _MIN_MAJORITY_FRACTION * filled_count
    single_number_count = sum(len(cell.numbers) == 1 for cell in filled_cells)
    has_single_numbers = single_number_count >= _MIN_SINGLE_NUMBER_FRACTION * filled_count

    def discount_cell(cell: RecognizedCell) -> RecognizedCell:
        if has_single_numbers and len(cell.numbers) > 1:
            odds_factor = 0.0
        elif has_majority_shape and shape_counts[_get_shape(cell)] < _MAX_RARE_FRACTION * filled_count:
            odds_factor = _RARE_SHAPE_ODDS_FACTOR
        else:
            return cell
        return replace(cell, numbers=[_scale_odds(number, odds_factor) for number in cell.numbers])

    return list(map(discount_cell, column))


def _get_shape(cell: RecognizedCell) -> str:
    return mask_digits(" ".join(number.text for number in cell.numbers))


def _scale_odds(number: RecognizedNumber, factor: float) -> RecognizedNumber:
    """Return `number` with the odds of its text and of its format multiplied by `factor`, from 0 to 1."""

    def scale(probability: float) -> float:
        return factor * probability / max(1 - (1 - factor) * probability, 1e-9)

    return replace(number, probability=scale(number.probability), format_probability=scale(number.format_probability))
