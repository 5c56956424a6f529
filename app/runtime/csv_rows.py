"""Writes CSV rows that a spreadsheet program cannot evaluate as formulas."""

import csv
import re
from collections.abc import Iterable, Sequence
from typing import TextIO

# A negative number is not a formula. Leading apostrophes match too, so that the added one can always be removed again.
_FORMULA = re.compile(r"(?!-[0-9.,]+\Z)['\s\x00-\x1f]*[-+=@\uff0d\uff0b\uff1d\uff20]")
_OTHER_DELIMITERS = re.compile(r"[;\t]")


def write_csv_rows(stream: TextIO, rows: Iterable[Sequence[str]]) -> None:
    """Write `rows` to `stream`, with an apostrophe before each cell that a spreadsheet would evaluate as a formula."""
    for row in rows:
        cells = ["'" + cell if _FORMULA.match(cell) else cell for cell in row]
        # Some spreadsheets also split unquoted text at these delimiters, and the remainder could be a formula.
        needs_quotes = any(_OTHER_DELIMITERS.search(cell) for cell in cells)
        csv.writer(stream, quoting=csv.QUOTE_ALL if needs_quotes else csv.QUOTE_MINIMAL).writerow(cells)


def unescape_csv_cell(cell: str) -> str:
    """Return `cell` without the apostrophe that `write_csv_rows` added, if any."""
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell
