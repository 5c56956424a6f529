"""The rows of a spreadsheet: `file`, `page`, a cell for each column or field, `checks` for forms, and `note`."""

import cmath
import heapq
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

from app.errors import FivesightError
from app.ocr.forms.expressions import format_cell_name
from app.ocr.forms.response import PLAIN_TABLE_NAME, CheckedReading, CheckResult, ReadForm, list_values
from app.ocr.response import Reading, ReadLine, ReadPage, ReadTable
from app.ocr.spreadsheet.cells import Cell, parse_column, parse_summand
from app.runtime.prediction import Box
from app.vision.abstention import Reason

type FieldNames = Sequence[str] | None
"""The names of a template's fields and table cells, or None for a spreadsheet of numbered columns."""

FIRST_VALUE_COLUMN = 2  # after `file` and `page`
UNREADABLE_TEXT = "?"
UNALIGNED_NOTE = "the page does not match the template"
_PASSED_TEXT = "passed"
_FAILED_TEXT = "failed"
_OTHER_COLUMN_COUNT = 3  # file, page and note


class Row(NamedTuple):
    file: str
    page: int | None
    """None in the row of a file that failed."""
    cells: Sequence[Cell] = ()
    note: str = ""
    """The error of a file that failed, the reason that a page has no number, or the checks that failed."""
    has_passed: bool = False
    """Whether it is a form that was read, and whose checks all passed."""


class _Block(NamedTuple):
    """A table, or one line outside the tables."""

    box: Box
    rows: list[list[Cell]]
    note: str = ""
    """For its last row."""


def build_rows(
    file: str, reading: Reading, page_reasons: Sequence[Reason | None], *, with_sources: bool = False
) -> list[Row]:
    """Return at least one row for each page of `reading`, and exactly one if it has `forms`.

    `page_reasons` has the `reason` of each page alone. Only `with_sources` do the cells keep their `source`.
    """
    checked_reading = cast(CheckedReading, reading)
    if "forms" in checked_reading:
        rows = [_build_form_row(file, form, index) for index, form in enumerate(checked_reading["forms"])]
    else:
        rows = list(_build_page_rows(file, checked_reading, page_reasons))
    if with_sources:
        return rows
    return [row._replace(cells=[cell._replace(source=None) for cell in row.cells]) for row in rows]


def build_error_row(file: str, error: FivesightError) -> Row:
    """Return the one row of a `file` that failed with `error`."""
    return Row(file, None, note=f"{error.code}: {error}")


def describe_empty_page(reason: Reason | None) -> str:
    """Return the message for a page that has no number, with its `reason` if that is known."""
    return f"no number was found ({reason})" if reason else "no number was found"


def build_header(rows: Sequence[Row], field_names: FieldNames) -> list[str]:
    """Return the header of the spreadsheet of `rows`. Without `field_names`, it has at least one `column N`."""
    return _build_titles(max([1, *(len(row.cells) for row in rows)]), field_names)


def check_header(header: Sequence[object], field_names: FieldNames) -> None:
    """Raise `ValueError` unless `build_header` can return `header` for `field_names`."""
    if list(header) != _build_titles(len(header) - _OTHER_COLUMN_COUNT, field_names):
        columns = "the template's fields, `checks`" if field_names else "`column 1` and so on,"
        raise ValueError(f"its header is not `file`, `page`, {columns} and `note`")


def list_cells(row: Row, header_length: int, *, is_form: bool) -> list[Cell]:
    """Return a cell of `row` for each of the `header_length` titles."""
    page = Cell(str(row.page), row.page, "0") if row.page else Cell("")
    checks = (
        [Cell(_PASSED_TEXT if row.has_passed else _FAILED_TEXT, needs_review=not row.has_passed)] if is_form else []
    )
    padding = [Cell("")] * (header_length - _OTHER_COLUMN_COUNT - len(checks) - len(row.cells))
    return [Cell(row.file), page, *row.cells, *padding, *checks, Cell(row.note)]


def parse_row(cells: Sequence[Cell], *, is_form: bool) -> Row:
    """Return the row of which `list_cells` gave `cells`."""
    file, page, *value_cells, note = cells
    has_passed = is_form and value_cells.pop().text == _PASSED_TEXT
    return Row(file.text, int(page.text) if page.text else None, value_cells, note.text, has_passed)


def _build_titles(column_count: int, field_names: FieldNames) -> list[str]:
    if field_names:
        return ["file", "page", *field_names, "checks", "note"]
    return ["file", "page", *(f"column {number}" for number in range(1, column_count + 1)), "note"]


def _build_form_row(file: str, form: ReadForm, form_index: int) -> Row:
    if not form["fields"]:
        return Row(file, form["page"], note=UNALIGNED_NOTE)
    failed_names = _list_failed_names(form["checks"])
    summed_names = {name for check in form["checks"] for name in check["cells"]}
    cells = []
    for field_index, field in enumerate(form["fields"]):
        field_cells = []
        for index, value in enumerate(list_values(field)):
            # A field is for a number, so words in it must not look like an empty field.
            text = UNREADABLE_TEXT if value["status"] in ("unreadable", "words") else value["text"]
            source = f"/forms/{form_index}/fields/{field_index}" + (f"/cells/{index}" if "cells" in field else "")
            needs_review = value["name"] in failed_names or (value["status"] == "uncertain" and "?" not in text)
            field_cells.append(Cell(text, needs_review=needs_review, source=source))
        for value, cell in zip(list_values(field), _parse_cells(field_cells), strict=True):
            cells.append(parse_summand(cell) if value["name"] in summed_names else cell)
    return Row(file, form["page"], cells, _describe_failed_checks(form["checks"]), has_passed=not failed_names)


def _list_failed_names(checks: list[CheckResult]) -> set[str]:
    return {name for check in checks if not check["passed"] for name in check["cells"]}


def _describe_failed_checks(checks: list[CheckResult]) -> str:
    return "; ".join(f"failed: {check['expression']}" for check in checks if not check["passed"])


def _build_page_rows(file: str, reading: CheckedReading, page_reasons: Sequence[Reason | None]) -> Iterator[Row]:
    table_checks = {totals["table"]: totals["checks"] for totals in reading.get("totals", [])}
    for page, reason in zip(reading["pages"], page_reasons, strict=True):
        page_number = page["page"]
        table_blocks = [
            _build_table_block(table, index, table_checks.get(index, []))
            for index, table in enumerate(reading["tables"])
            if table["page"] == page_number
        ]
        lines = {
            index: line
            for index, line in enumerate(reading["lines"])
            if line["page"] == page_number and not line["in_table"]
        }
        if not table_blocks and not lines:
            yield Row(file, page_number, note=describe_empty_page(reason))
        for block in _arrange_page(page, table_blocks, lines):
            yield from (Row(file, page_number, cells) for cells in block.rows[:-1])
            yield Row(file, page_number, block.rows[-1], block.note)


def _arrange_page(page: ReadPage, table_blocks: list[_Block], lines: dict[int, ReadLine]) -> Iterator[_Block]:
    """Return `table_blocks` and a block for each of `lines`, which are by index, in the order of the upright `page`."""
    text_direction = cmath.rect(1, math.radians(page["angle"]))

    def compute_upright_y(block: _Block) -> float:
        box = block.box
        center = complex(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        return (center / text_direction).imag

    max_column_count = max((len(block.rows[0]) for block in table_blocks), default=None)
    line_rows = _parse_rows([_list_line_cells(line, index, max_column_count) for index, line in lines.items()])
    line_blocks = [_Block(line["box"], [cells]) for line, cells in zip(lines.values(), line_rows, strict=True)]
    return iter(heapq.merge(line_blocks, table_blocks, key=compute_upright_y))


def _list_line_cells(line: ReadLine, line_index: int, max_column_count: int | None) -> list[Cell]:
    """Return the cell in each column of `line`, without empty ones if it would exceed `max_column_count`."""
    source = f"/lines/{line_index}"
    cells = [Cell(number["text"], source=f"{source}/numbers/{index}") for index, number in enumerate(line["numbers"])]
    while len(cells) > 1 and not cells[-1].text:
        cells.pop()  # A number that the user emptied must not widen the spreadsheet.
    cells_by_column = {number["column"]: cell for number, cell in zip(line["numbers"], cells, strict=False)}
    column_count = max(cells_by_column) + 1
    exceeds_tables = max_column_count is not None and column_count > max_column_count
    if exceeds_tables or len(cells_by_column) < len(cells):
        return cells
    return [cells_by_column.get(column, Cell("", source=source)) for column in range(column_count)]


def _build_table_block(table: ReadTable, table_index: int, checks: list[CheckResult]) -> _Block:
    failed_names = _list_failed_names(checks)
    rows = [[Cell("")] * table["column_count"] for _ in range(table["row_count"])]
    for index, cell in enumerate(table["cells"]):
        rows[cell["row"]][cell["column"]] = Cell(
            UNREADABLE_TEXT if cell["status"] == "unreadable" else cell["text"],
            needs_review=format_cell_name(PLAIN_TABLE_NAME, cell["row"], cell["column"]) in failed_names,
            source=f"/tables/{table_index}/cells/{index}",
        )
    return _Block(table["box"], _parse_rows(rows), _describe_failed_checks(checks))


def _parse_rows(rows: list[list[Cell]]) -> list[list[Cell]]:
    """Return `rows` with equal lengths and with values, which are parsed column by column."""
    columns = map(_parse_cells, itertools.zip_longest(*rows, fillvalue=Cell("")))
    return [list(cells) for cells in zip(*columns, strict=True)]


def _parse_cells(cells: Sequence[Cell]) -> list[Cell]:
    """Return `cells`, which are a column or a field, with their values and number formats."""
    parsed_cells = parse_column([cell.text for cell in cells])
    return [
        parsed._replace(needs_review=cell.needs_review, source=cell.source)
        for cell, parsed in zip(cells, parsed_cells, strict=True)
    ]
