"""Spreadsheet rows as an Excel workbook. The libraries are imported on use, so that a server starts without them."""

import functools
import io
from collections.abc import Sequence
from typing import Any
from zipfile import BadZipFile

from app.errors import BatchTooLargeError
from app.ocr.spreadsheet.cells import Cell
from app.ocr.spreadsheet.layout import (
    UNREADABLE_TEXT,
    FieldNames,
    Row,
    build_header,
    check_header,
    list_cells,
    parse_row,
)
from app.vision.memory import reserve

_MAX_ROW_COUNT = 1_048_576
_BYTES_PER_CELL = 600  # while the workbook is built
_UNCERTAIN_COLOR = "#FFEB9C"
_UNREADABLE_COLOR = "#FFC7CE"
_FAILED_CHECK_COLOR = "#FCD5B4"
_MAX_COLUMN_WIDTH = 80  # characters
_COLUMN_PADDING = 3
_FROZEN_ROW_COUNT = 1


def encode_xlsx(rows: Sequence[Row], field_names: FieldNames = None) -> bytes:
    """Return a workbook with one worksheet of `rows`. No cell is a formula, and those to review are colored."""
    import xlsxwriter

    if len(rows) >= _MAX_ROW_COUNT:
        raise BatchTooLargeError(f"A worksheet holds {_MAX_ROW_COUNT:,} rows, which is too few. Use CSV.")
    reserve(_BYTES_PER_CELL * sum(len(row.cells) for row in rows))
    header = build_header(rows, field_names)
    widths = [len(title) for title in header]
    stream = io.BytesIO()
    with xlsxwriter.Workbook(stream, {"in_memory": True}) as workbook:
        worksheet = workbook.add_worksheet("Numbers")

        @functools.cache
        def get_format(number_format: str, color: str | None) -> Any:
            return workbook.add_format({"num_format": number_format} | ({"bg_color": color} if color else {}))

        def write_cell(row_index: int, column_index: int, cell: Cell, color: str | None = None) -> None:
            if cell.value is not None:
                worksheet.write_number(row_index, column_index, cell.value, get_format(cell.number_format, color))
            elif cell.text or color:
                worksheet.write_string(row_index, column_index, cell.text, get_format(cell.number_format, color))
            widths[column_index] = max(widths[column_index], _estimate_width(cell))

        header_format = workbook.add_format({"bold": True, "bottom": 1})
        for column_index, title in enumerate(header):
            worksheet.write_string(0, column_index, title, header_format)
        for row_index, row in enumerate(rows, 1):
            file, *cells, note = list_cells(row, len(header), is_form=bool(field_names))
            write_cell(row_index, 0, file)
            for column_index, cell in enumerate(cells, 1):
                write_cell(row_index, column_index, cell, _choose_color(cell))
            write_cell(row_index, len(header) - 1, note, _UNREADABLE_COLOR if row.page is None else None)
        for column_index, width in enumerate(widths):
            worksheet.set_column(column_index, column_index, min(width + _COLUMN_PADDING, _MAX_COLUMN_WIDTH))
        worksheet.freeze_panes(_FROZEN_ROW_COUNT, 0)
    return stream.getvalue()


def decode_xlsx(data: bytes, field_names: FieldNames = None) -> list[Row]:
    """Return the rows of the workbook `data` from `encode_xlsx`, whose values a user may have corrected.

    Raises:
        ValueError: It has another layout, or content that `encode_xlsx` would not write again.
    """
    import openpyxl

    try:
        workbook = openpyxl.load_workbook(io.BytesIO(data))
    except BadZipFile, KeyError:
        raise ValueError("it is not a complete XLSX file") from None
    if len(workbook.sheetnames) > 1:
        raise ValueError("it has more than one worksheet")
    records = ([_decode_cell(cell) for cell in record] for record in workbook.worksheets[0].iter_rows())
    check_header([cell.text for cell in next(records, [])], field_names)
    return [parse_row(cells, is_form=bool(field_names)) for cells in records if any(cell.text for cell in cells)]


def _decode_cell(cell: Any) -> Cell:
    if cell.data_type not in ("n", "s") or cell.comment:
        raise ValueError(f"its cell {cell.coordinate} has a formula, a date or a comment")
    needs_review = cell.fill.fgColor.rgb == _FAILED_CHECK_COLOR.replace("#", "FF")
    if isinstance(cell.value, int | float):
        return Cell(str(cell.value), cell.value, cell.number_format, needs_review)
    return Cell(cell.value or "", needs_review=needs_review)


def _choose_color(cell: Cell) -> str | None:
    if cell.text == UNREADABLE_TEXT:
        return _UNREADABLE_COLOR
    if "?" in cell.text:
        return _UNCERTAIN_COLOR
    return _FAILED_CHECK_COLOR if cell.needs_review else None


def _estimate_width(cell: Cell) -> int:
    """Return the width of `cell` in characters. XlsxWriter's `autofit` ignores number formats."""
    if cell.value is None:
        return len(cell.text)
    positive_format = cell.number_format.partition(";")[0]
    fraction_format = positive_format.partition(".")[2]
    return len(f"{cell.value:,.0f}.{fraction_format}")
