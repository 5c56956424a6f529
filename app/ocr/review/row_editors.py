"""Changes the structure of a reading at one spreadsheet row, which is a line, a table's row or a form.

A `column` here is a zero-based index among the row's values, so it excludes `file` and `page`.
"""

import itertools
from typing import Protocol, cast

from app.errors import InvalidOptionError
from app.ocr.forms.definition import FieldDefinition
from app.ocr.forms.response import FormCell, FormField, FormValue, ReadForm, list_values
from app.ocr.response import ReadCell, ReadLine, ReadNumber, ReadTable
from app.ocr.review.document import ReviewDocument, Value
from app.ocr.spreadsheet.layout import Row
from app.runtime.prediction import Box


class RowEditor(Protocol):
    def list_values(self) -> dict[int, Value]:
        """Return the row's values by column, from left to right."""

    def open_value(self, column: int) -> Value:
        """Return the value in `column`, and create an empty one if there is none."""

    def free_column(self, column: int) -> None:
        """Move the values from `column` onwards one column to the right."""

    def insert_row(self, column: int) -> Value:
        """Insert an empty row after this one, and return its value in `column`."""

    def delete_row(self) -> None: ...


def open_row_editor(document: ReviewDocument, row: Row) -> RowEditor:
    """Return the editor for `row` of `document`. The row of a page with no number becomes an empty line."""
    reading = document.reading
    assert row.page is not None
    if document.definition:
        form = next(form for form in reading["forms"] if form["page"] == row.page)
        return FormEditor(form, document.definition.fields)
    if not row.cells:
        line = create_line(row.page, create_empty_box())
        reading["lines"].append(line)
        return LineEditor(reading["lines"], line)
    _, member, index, *cell_path = cast(str, row.cells[0].source).split("/")
    if member == "tables":
        table = reading["tables"][int(index)]
        return TableEditor(reading["tables"], table, table["cells"][int(cell_path[-1])]["row"])
    # The layout may have left out a line's gaps, and an edit refers to the columns that it shows.
    for column, cell in enumerate(row.cells):
        if cell.source in document.values:
            cast(ReadNumber, document.values[cell.source])["column"] = column
    return LineEditor(reading["lines"], reading["lines"][int(index)])


def create_empty_box() -> Box:
    return {"x": 0, "y": 0, "width": 0, "height": 0}


def create_line(page: int, box: Box) -> ReadLine:
    """Return a line that has no numbers yet."""
    return {"page": page, "text": "", "box": box, "confidence": 1, "numbers": [], "in_table": False}


class LineEditor:
    """Edits `line`, which is one of `lines` and is outside the tables."""

    def __init__(self, lines: list[ReadLine], line: ReadLine) -> None:
        self._lines = lines
        self._line = line
        self._index = next(index for index, other_line in enumerate(lines) if other_line is line)

    def list_values(self) -> dict[int, Value]:
        return {number["column"]: number for number in self._line["numbers"]}

    def open_value(self, column: int) -> Value:
        numbers = self._line["numbers"]
        if column not in self.list_values():
            numbers.append({"text": "", "box": create_empty_box(), "confidence": 1, "column": column})
            numbers.sort(key=lambda number: number["column"])
        return self.list_values()[column]

    def free_column(self, column: int) -> None:
        for number in self._line["numbers"]:
            if number["column"] >= column:
                number["column"] += 1

    def insert_row(self, column: int) -> Value:
        line = create_line(self._line["page"], self._line["box"])
        self._lines.insert(self._index + 1, line)
        return LineEditor(self._lines, line).open_value(column)

    def delete_row(self) -> None:
        del self._lines[self._index]

    def remove_value(self, column: int) -> None:
        """Remove the number in `column`, and the column itself if no other line of the page uses it."""
        self._line["numbers"] = [number for number in self._line["numbers"] if number["column"] != column]
        page_lines = [line for line in self._lines if line["page"] == self._line["page"]]
        page_numbers = [number for line in page_lines for number in line["numbers"]]
        if all(number["column"] != column for number in page_numbers):
            for number in page_numbers:
                if number["column"] > column:
                    number["column"] -= 1


class TableEditor:
    """Edits the row at `row_index` of `table`, which is one of `tables`. Index -1 is before the first row."""

    def __init__(self, tables: list[ReadTable], table: ReadTable, row_index: int) -> None:
        self._tables = tables
        self._table = table
        self._row_index = row_index
        self._rows = [list(row) for row in itertools.batched(table["cells"], table["column_count"], strict=True)]

    def list_values(self) -> dict[int, Value]:
        return dict(enumerate(self._rows[self._row_index]))

    def open_value(self, column: int) -> Value:
        for row in self._rows:
            row += [_create_cell() for _ in range(len(row), column + 1)]
        self._store_rows()
        return self._rows[self._row_index][column]

    def free_column(self, column: int) -> None:
        """The row's next empty cell is used up. If there is none, the table gets a new column."""
        row = self._rows[self._row_index]
        empty_columns = [index for index in range(column, len(row)) if row[index]["status"] == "empty"]
        if empty_columns:
            del row[empty_columns[0]]
        for changed_row in [row] if empty_columns else self._rows:
            changed_row.insert(column, _create_cell())
        self._store_rows()

    def insert_row(self, column: int) -> Value:
        self._row_index += 1
        self._rows.insert(self._row_index, [_create_cell() for _ in self._rows[0]])
        return self.open_value(column)

    def delete_row(self) -> None:
        del self._rows[self._row_index]
        if self._rows:
            self._store_rows()
        else:
            self._tables[:] = [table for table in self._tables if table is not self._table]

    def _store_rows(self) -> None:
        for row_index, row in enumerate(self._rows):
            for column_index, cell in enumerate(row):
                cell["row"] = row_index
                cell["column"] = column_index
        self._table["cells"] = [cell for row in self._rows for cell in row]
        self._table["row_count"] = len(self._rows)
        self._table["column_count"] = len(self._rows[0])


class FormEditor:
    """Edits `form`, whose columns are fixed by `definitions`. If it did not align, it gets unreadable fields."""

    def __init__(self, form: ReadForm, definitions: list[FieldDefinition]) -> None:
        form["fields"] = form["fields"] or list(map(_create_unreadable_field, definitions))
        self._values = [value for field in form["fields"] for value in list_values(field)]

    def list_values(self) -> dict[int, Value]:
        return dict(enumerate(self._values))

    def open_value(self, column: int) -> Value:
        if column >= len(self._values):
            raise InvalidOptionError(f"The template has only {len(self._values)} columns of values.")
        return self._values[column]

    def free_column(self, column: int) -> None:
        raise InvalidOptionError("A field can be split only into an adjacent empty field.")

    def insert_row(self, column: int) -> Value:
        raise InvalidOptionError("With a template, each page has exactly one row.")

    def delete_row(self) -> None:
        raise InvalidOptionError("With a template, each page has exactly one row. Remove the page instead.")


def _create_cell() -> ReadCell:
    return {"row": 0, "column": 0, "text": "", "status": "empty", "confidence": 1, "box": create_empty_box()}


def _create_unreadable_value(name: str) -> FormValue:
    return {
        "name": name,
        "text": "",
        "status": "unreadable",
        "confidence": 0,
        "box": create_empty_box(),
        "candidates": [],
        "needs_review": True,
    }


def _create_unreadable_field(definition: FieldDefinition) -> FormField:
    field = cast(FormField, _create_unreadable_value(definition.name))
    if definition.shape is None:
        return field
    row_count, column_count = definition.shape
    cells: list[FormCell] = [
        {**_create_unreadable_value(name), "row": index // column_count, "column": index % column_count}
        for index, name in enumerate(definition.list_value_names())
    ]
    return {**field, "row_count": row_count, "column_count": column_count, "cells": cells}
