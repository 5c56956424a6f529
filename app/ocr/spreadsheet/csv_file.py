"""Spreadsheet rows as CSV."""

import csv
import io
from collections.abc import Iterator, Sequence

from app.ocr.spreadsheet.cells import Cell
from app.ocr.spreadsheet.layout import FieldNames, Row, build_header, check_header, list_cells, parse_row
from app.runtime.csv_rows import unescape_csv_cell, write_csv_rows

_ENCODING = "utf-8-sig"  # without the byte order mark, Excel decodes a file with the system's code page


def format_text_rows(rows: Sequence[Row], field_names: FieldNames = None) -> Iterator[list[str]]:
    """Yield the header for `field_names` and each of `rows` as texts, all of the same length."""
    header = build_header(rows, field_names)
    yield header
    for row in rows:
        yield [cell.text for cell in list_cells(row, len(header), is_form=bool(field_names))]


def encode_csv(rows: Sequence[Row], field_names: FieldNames = None) -> bytes:
    """Return the CSV file of `rows`."""
    stream = io.StringIO(newline="")
    write_csv_rows(stream, format_text_rows(rows, field_names))
    return stream.getvalue().encode(_ENCODING, "backslashreplace")


def decode_csv(data: bytes, field_names: FieldNames = None) -> list[Row]:
    """Return the rows of the file `data` from `encode_csv`, or raise `ValueError` if it has another layout.

    If the last row is truncated, all rows of its input file are omitted, since that file is incomplete.
    """
    text = data.decode(_ENCODING)
    try:
        header, *records = csv.reader(io.StringIO(text or "\n", newline=""))
    except csv.Error as error:
        raise ValueError(f"it is not valid CSV ({error})") from None
    check_header(list(map(unescape_csv_cell, header)), field_names)
    records = [record for record in records if any(record)]
    if records and len(records[-1]) < len(header) and not text.endswith("\n"):
        file_prefix = records.pop()[0]  # the name may be truncated too
        previous_file = records[-1][0] if records else ""
        if previous_file.startswith(file_prefix):
            records = [record for record in records if record[0] != previous_file]
    rows = []
    for record in records:
        if len(record) != len(header):
            raise ValueError(f"a row has {len(record)} cells, and the header has {len(header)}")
        rows.append(parse_row([Cell(unescape_csv_cell(text)) for text in record], is_form=bool(field_names)))
    return rows
