"""Checks the column and row totals of plain tables, which have no template to say where their body is."""

from collections.abc import Iterator, Sequence
from typing import Literal, cast

import numpy as np

from app.ocr.forms.checks import apply_checks, get_best_text
from app.ocr.forms.expressions import Axis, Block, Equation, build_total_equations, format_cell_name
from app.ocr.forms.geometry import contains_center
from app.ocr.forms.response import PLAIN_TABLE_NAME, CheckedReading, FormValue, TableTotals
from app.ocr.forms.values import parse_value
from app.ocr.predictor import OcrPredictor
from app.ocr.response import ReadCell, ReadDigit, Reading, ReadTable
from app.vision.documents import Document

TotalsOption = Literal["columns", "rows", "both"]  # a `type` statement would become a schema in /openapi.json

_MAX_HEADING_COUNT = 8  # lines before the body
_MAX_FOOTING_COUNT = 2  # lines with numbers after the totals, such as means
_MIN_TERM_COUNT = 2


class TotalsPredictor:
    """Reads documents with `predictor`, and checks the `totals` of each table."""

    def __init__(self, predictor: OcrPredictor, totals: TotalsOption) -> None:
        self._predictor = predictor
        self._totals = totals

    def read_next_page(self, document: Document) -> CheckedReading:
        """Decode the next page of `document`, and return the response for that page alone."""
        return check_totals(self._predictor.read_next_page(document), self._totals)

    def merge_page_responses(self, page_responses: Sequence[Reading]) -> CheckedReading:
        """Merge `page_responses`, in page order. The checks are repeated, since merging may renumber columns."""
        return check_totals(self._predictor.merge_page_responses(list(page_responses)), self._totals)


def check_totals(reading: Reading, totals: TotalsOption) -> CheckedReading:
    """Return `reading` with the `totals` of each of its tables. The cells that a sum confirms are changed in place."""
    axes: list[Axis] = ["columns", "rows"] if totals == "both" else [totals]
    results: list[TableTotals] = []
    for index, table in enumerate(reading["tables"]):
        digits = [digit for digit in reading["digits"] if digit["page"] == table["page"]]
        values = [_build_value(cell, digits) for cell in table["cells"]]
        equations = [equation for axis in axes for equation in _find_equations(table, values, axis)]
        results.append({"table": index, "checks": apply_checks(equations, {value["name"]: value for value in values})})
        for cell, value in zip(table["cells"], values, strict=True):
            if cell["status"] != value["status"]:
                _confirm_cell(cell, value, table["page"], reading)
    text = "\n".join(line["text"] for line in reading["lines"])
    return cast(CheckedReading, {**reading, "text": text, "totals": results})


def _build_value(cell: ReadCell, digits: list[ReadDigit]) -> FormValue:
    """Return `cell` as a term. If it is uncertain, its candidate has each digit's best label in place of a `?`."""
    candidates = []
    if cell["status"] == "uncertain":
        cell_digits = [digit for digit in digits if contains_center(cell["box"], digit["box"]) and digit["candidates"]]
        labels = [digit["candidates"][0]["label"] for digit in cell_digits]
        is_numeral = [character.isdigit() or character == "?" for character in cell["text"]]
        if len(labels) == sum(is_numeral):
            characters = zip(cell["text"], is_numeral, strict=True)
            candidates.append("".join(labels.pop(0) if is_label else character for character, is_label in characters))
    return {
        "name": format_cell_name(PLAIN_TABLE_NAME, cell["row"], cell["column"]),
        "text": cell["text"],
        "status": cell["status"],
        "confidence": cell["confidence"],
        "box": cell["box"],
        "candidates": candidates,
        "needs_review": False,
    }


def _confirm_cell(cell: ReadCell, value: FormValue, page: int, reading: Reading) -> None:
    """Copy the confirmed `value` to its `cell`, and to the same number among the lines of `page` in `reading`."""
    for line in reading["lines"]:
        for number in line["numbers"] if line["page"] == page else ():
            if number["text"] == cell["text"] and contains_center(cell["box"], number["box"]):
                number["text"] = value["text"]
                number["confidence"] = value["confidence"]
                line["text"] = " ".join(line_number["text"] for line_number in line["numbers"])
    cell["text"] = value["text"]
    cell["status"] = value["status"]
    cell["confidence"] = value["confidence"]


def _find_equations(table: ReadTable, values: list[FormValue], axis: Axis) -> Iterator[Equation]:
    """Yield an equation for each column of `table` that has a total, or for each row, as `axis` selects.

    The totals are among the last lines with numbers, and the body follows any headings, which may be numbers too. Of
    those ranges, the one with which most sums hold is used. If none does, it starts at the first line without words.
    """
    shape = (table["row_count"], table["column_count"])
    statuses = np.array([value["status"] for value in values]).reshape(shape)
    numbers = np.array(list(map(_estimate_number, values))).reshape(shape)
    if axis == "rows":
        statuses = statuses.T
        numbers = numbers.T
    is_written = np.isin(statuses, ("ok", "uncertain", "unreadable"))
    written_lines = np.flatnonzero(is_written.any(axis=1)).tolist()

    def rank_range(first: int, last: int) -> tuple[int, bool, int, int]:
        is_equal = np.isclose(numbers[first:last].sum(axis=0), numbers[last], rtol=1e-12) & (numbers[last] != 0)
        has_numbers = 2 * is_written[last].sum() >= is_written.sum(axis=1).max()
        is_heading = (statuses[first] == "words").sum() > is_written[first].sum()
        return int(is_equal.sum()), bool(has_numbers and not is_heading), last, -first

    ranges = [
        (first, last)
        for first in written_lines[: _MAX_HEADING_COUNT + 1]
        for last in written_lines[-_MAX_FOOTING_COUNT - 1 :]
        if last - first >= _MIN_TERM_COUNT
    ]
    if not ranges:
        return
    first, last = max(ranges, key=lambda bounds: rank_range(*bounds))
    for index in np.flatnonzero(is_written[last] & is_written[first:last].any(axis=0)).tolist():
        extents = (range(first, last + 1), range(index, index + 1))
        rows, columns = extents if axis == "columns" else extents[::-1]
        yield from build_total_equations(Block(PLAIN_TABLE_NAME, rows, columns), axis)


def _estimate_number(value: FormValue) -> float:
    """Return the approximate number of `value`, or NaN. It only selects the range that is then checked exactly."""
    text = get_best_text(value)
    number = None if text is None else parse_value(text, ".")
    return np.nan if number is None else float(number)
