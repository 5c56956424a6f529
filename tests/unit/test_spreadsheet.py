import codecs
import io

import openpyxl
import pytest

from app.errors import NotAnImageError
from app.ocr.spreadsheet.cells import Cell, parse_column
from app.ocr.spreadsheet.csv_file import encode_csv
from app.ocr.spreadsheet.layout import Row, build_error_row, build_rows
from app.ocr.spreadsheet.xlsx_file import encode_xlsx

PAGE_EDGE = 1000
STATUS_BY_MARKER = {"": "empty", "<words>": "words", "<ink>": "unreadable"}


def build_box(top, height, angle):
    """Return the box of a band across the upright page, on a page that is rotated clockwise by `angle`."""
    offset = top if angle in (0, 270) else PAGE_EDGE - top - height
    if angle in (0, 180):
        return {"x": 0, "y": offset, "width": PAGE_EDGE, "height": height}
    return {"x": offset, "y": 0, "width": height, "height": PAGE_EDGE}


def build_line(top, texts_by_column, angle=0, *, in_table=False):
    numbers = [{"text": text, "column": column} for column, text in texts_by_column.items()]
    return {"page": 1, "box": build_box(top, 20, angle), "numbers": numbers, "in_table": in_table}


def build_table(top, rows, angle=0):
    cells = [
        {
            "row": row,
            "column": column,
            "text": "" if text in STATUS_BY_MARKER else text,
            "status": STATUS_BY_MARKER.get(text, "ok"),
        }
        for row, texts in enumerate(rows)
        for column, text in enumerate(texts)
    ]
    box = build_box(top, 100, angle)
    return {"page": 1, "box": box, "row_count": len(rows), "column_count": len(rows[0]), "cells": cells}


def arrange_page(lines, tables, angle=0):
    reading = {"lines": lines, "tables": tables, "pages": [{"page": 1, "angle": angle}]}
    return [row.cells for row in build_rows("a.png", reading, [None])]


def format_rows(rows):
    return ["|".join(cell.text for cell in cells).rstrip("|") for cells in rows]


def load_worksheet(rows):
    return openpyxl.load_workbook(io.BytesIO(encode_xlsx(rows))).active


def test_table_keeps_its_empty_rows_and_columns():
    table = build_table(0, [["<words>", "", "<words>", ""], ["1", "", "<ink>", ""], ["", "", "4?", ""]])
    rows = arrange_page([build_line(40, {0: "1"}, in_table=True)], [table])
    assert [[cell.text for cell in cells] for cells in rows] == [[""] * 4, ["1", "", "?", ""], ["", "", "4?", ""]]


@pytest.mark.parametrize("angle", [0, 90, 180, 270])
def test_lines_and_tables_are_in_upright_page_order(angle):
    lines = [build_line(top, {0: text}, angle) for top, text in [(10, "2027"), (300, "50"), (900, "3")]]
    tables = [build_table(100, [["1", "2"]], angle), build_table(400, [["<ink>"]], angle)]
    assert format_rows(arrange_page(lines, tables, angle)) == ["2027", "1|2", "50", "?", "3"]


def test_line_outside_a_table_adds_no_column():
    lines = [build_line(10, {1: "12", 7: "2027"}), build_line(300, {1: "3"})]
    assert format_rows(arrange_page(lines, [build_table(100, [["1", "2"]])])) == ["12|2027", "1|2", "|3"]


def test_lines_keep_their_columns_on_a_page_without_tables():
    assert format_rows(arrange_page([build_line(10, {0: "1", 2: "3"}), build_line(50, {1: "2"})], [])) == ["1||3", "|2"]


def test_title_does_not_decide_the_decimal_mark_of_a_table():
    rows = arrange_page([build_line(10, {0: "12.03"})], [build_table(100, [["1.234"]])])
    assert rows[1] == [Cell("1.234")]


def test_page_without_numbers_has_a_row_with_its_reason():
    pages = [{"page": page_number, "angle": 0} for page_number in (1, 2, 3)]
    reading = {"lines": [build_line(10, {0: "7"})], "tables": [], "pages": pages}
    rows = build_rows("a.pdf", reading, [None, "blank", "unfamiliar"])
    assert [(row.page, row.note) for row in rows] == [
        (1, ""),
        (2, "no number was found (blank)"),
        (3, "no number was found (unfamiliar)"),
    ]


@pytest.mark.parametrize(
    ("text", "value", "number_format"),
    [
        ("0", 0, "0"),
        ("-48", -48, "0"),
        ("12.50", 12.5, "0.00"),
        ("53263,15", 53263.15, "0.00"),
        ("0,123", 0.123, "0.000"),
        (".05", 0.05, "#.00"),
        ("(674.46)", -674.46, "0.00;(0.00)"),
        ("622,14-", -622.14, "0.00;0.00-"),
        ("1,204.50", 1204.5, "#,##0.00"),
        ("1.204,50", 1204.5, "#,##0.00"),
        ("1,234,567", 1234567, "#,##0"),
        ("12.5%", 0.125, "0.0%"),
        ("123456789012345", 123456789012345, "0"),
    ],
)
def test_unambiguous_text_is_a_number(text, value, number_format):
    assert parse_column([text]) == [Cell(text, value, number_format)]


TEXTS = ["007", "1/2", "6+1/2", "12-03", "9:30", "1" * 16, "=2+2", "+49", "4?", "-0.0", "-5-", "(5", "12.", "1.2.3"]


@pytest.mark.parametrize("text", [*TEXTS, "1,234", "1.234", "(1)", "192.168.100.200", ""])
def test_text_that_a_number_would_change_stays_text(text):
    assert parse_column([text]) == [Cell(text)]


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["1,234", "12.50"], 1234),
        (["1,234", "12,50"], 1.234),
        (["1.234", "12,50"], 1234),
        (["1.234", "2.345", "0.345", "0.456"], 1.234),
        (["1,234", "987"], None),
        (["1,234", "12,50", "12.50"], None),
        (["1,234", "5,678", "12,34"], None),
        (["(12)", "30"], -12),
        (["(1)", "(2)"], None),
    ],
)
def test_ambiguous_text_is_decided_by_its_column(texts, expected):
    assert parse_column(texts)[0].value == expected


def test_xlsx_stores_texts_as_strings():
    texts = [*TEXTS, "https://example.org", "<r><t>a</t></r>", "{=1+1}"]
    worksheet = load_worksheet([Row("=a.png", 1, [Cell(text) for text in texts])])
    file_cell, _, *cells, _ = worksheet[2]
    assert [(cell.data_type, cell.value) for cell in (file_cell, *cells)] == [
        ("s", text) for text in ["=a.png", *texts]
    ]


def test_xlsx_stores_numbers_with_their_format():
    cell = load_worksheet([Row("a.png", 1, parse_column(["(674.40)"]))])["C2"]
    assert (cell.value, cell.number_format) == (-674.4, "0.00;(0.00)")


def test_xlsx_colors_uncertain_and_unreadable_cells():
    worksheet = load_worksheet([Row("a?.png", 1, parse_column(["4", "4?", "?"]))])
    colors = [cell.fill.fgColor.rgb if cell.fill.fill_type else None for cell in worksheet[2]]
    assert colors == [None, None, None, "FFFFEB9C", "FFFFC7CE", None]


def test_xlsx_header_is_frozen():
    assert load_worksheet([]).freeze_panes == "A2"


def test_xlsx_column_fits_its_formatted_number():
    worksheet = load_worksheet([Row("a.png", 1, parse_column(["(123,456,789.00)"]))])
    assert worksheet.column_dimensions["C"].width > len("(123,456,789.00)")


def test_csv_has_a_byte_order_mark_and_the_error_in_the_last_column():
    rows = [Row("é.png", 1, parse_column(["007", "=2+2"])), build_error_row("b.png", NotAnImageError("It is text."))]
    expected = "file,page,column 1,column 2,note\r\né.png,1,007,'=2+2,\r\nb.png,,,,not_an_image: It is text.\r\n"
    assert encode_csv(rows) == codecs.BOM_UTF8 + expected.encode()
