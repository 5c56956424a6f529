"""Applies a user's edit to a document. An invalid edit raises `InvalidOptionError`, with a message for that user."""

import re
import unicodedata
from typing import cast

from app.errors import InvalidOptionError
from app.ocr.alphabet import SIGNS
from app.ocr.forms.reading import unite_boxes
from app.ocr.forms.response import FormValue
from app.ocr.hypotheses import match_all
from app.ocr.pattern import Pattern
from app.ocr.response import ReadPage
from app.ocr.review.document import ReviewDocument, Value
from app.ocr.review.placement import locate_or_insert_number
from app.ocr.review.regions import has_size
from app.ocr.review.request import MAX_TEXT_LENGTH, AddEdit, CellEdit, ConfirmEdit
from app.ocr.review.row_editors import LineEditor, RowEditor, open_row_editor
from app.ocr.spreadsheet.layout import FIRST_VALUE_COLUMN

_NUMBER = re.compile(rf"(?=.*[0-9?])[0-9?{re.escape(SIGNS)}]+")
_CHARACTER_ALIASES = str.maketrans({"x": "×", "X": "×", "*": "×", "−": "-", "–": "-"})


def apply_edit(document: ReviewDocument, edit: CellEdit | AddEdit | ConfirmEdit) -> Value | None:
    """Apply `edit` and refresh `document`. Return the value that the user would look at next, if there is one."""
    failed_sources = [cell.source for row in document.rows for cell in row.cells if cell.needs_review]
    failed_values = [document.values[source] for source in failed_sources if source]
    edited_value = None
    if edit["action"] == "confirm_page":
        _confirm_page(document, _get_page(document, edit["page"]))
    elif edit["action"] == "add":
        edited_value = _add_number(document, edit)
    else:
        edited_value = _edit_cell(document, edit)
    for value in failed_values:
        correction = document.get_correction(value)
        if correction:
            correction["was_in_failed_check"] = True
    document.refresh()
    return edited_value


def _get_page(document: ReviewDocument, page_number: int) -> ReadPage:
    if page_number not in document.pages:
        raise InvalidOptionError(f"The reading has no page {page_number}.")
    return document.pages[page_number]


def _confirm_page(document: ReviewDocument, page: ReadPage) -> None:
    for row in document.rows:
        for cell in row.cells if row.page == page["page"] else ():
            if cell.source and cell.text and "?" not in cell.text:
                document.open_correction(document.values[cell.source])["is_checked"] = True


def _add_number(document: ReviewDocument, edit: AddEdit) -> Value:
    if document.definition:
        raise InvalidOptionError("With a template, a page has only the template's fields.")
    texts = _parse_numbers(edit["text"])
    if len(texts) != 1:
        raise InvalidOptionError("Type one number for this position.")
    value = locate_or_insert_number(document, _get_page(document, edit["page"]), edit["box"], len(texts[0]))
    _write_text(document, value, texts[0], is_checked=True)
    if has_size(edit["box"]):
        document.open_correction(value)["drawn_box"] = edit["box"]
    return value


def _edit_cell(document: ReviewDocument, edit: CellEdit) -> Value | None:
    column = edit["column"] - FIRST_VALUE_COLUMN
    if edit["row"] >= len(document.rows) or column < 0:
        raise InvalidOptionError(f"Row {edit['row']} and column {edit['column']} are not those of a value.")
    if edit["action"] in ("set", "split") and "text" not in edit:
        raise InvalidOptionError(f"The action {edit['action']!r} needs a `text`.")
    editor = open_row_editor(document, document.rows[edit["row"]])
    if edit["action"] == "delete_row":
        editor.delete_row()
        return None
    value = editor.open_value(column)
    if edit["action"] == "insert_row":
        return editor.insert_row(column)
    if edit["action"] == "join":
        return _join_cells(document, editor, column)

    texts = _parse_numbers(edit["text"])
    is_line = isinstance(editor, LineEditor)
    # A table's cell may hold several numbers, but in a line a space always divides them.
    if edit["action"] == "split" or (is_line and len(texts) > 1):
        return _split_cell(document, editor, column, texts)
    _write_text(document, value, " ".join(texts), is_checked=True)
    if is_line and not any(number["text"] for number in editor.list_values().values()):
        editor.delete_row()
    return value


def _split_cell(document: ReviewDocument, editor: RowEditor, column: int, texts: list[str]) -> Value:
    """Put `texts` in adjacent cells, from `column` or from an empty cell before it. Return the first of them."""
    if len(texts) < 2:
        raise InvalidOptionError("Type a space where the number is to be split.")

    def is_empty(index: int) -> bool:
        value = editor.list_values().get(index)
        return value is None or not (value["text"] or value.get("status") in ("words", "unreadable"))

    source_value = editor.open_value(column)
    is_last = column + 1 not in editor.list_values() and not isinstance(editor, LineEditor)
    uses_previous_cell = column > 0 and is_empty(column - 1) and (is_last or not is_empty(column + 1))
    first_column = column - 1 if uses_previous_cell else column
    for index, text in enumerate(texts, first_column):
        if index > column and not is_empty(index):
            editor.free_column(index)
        _write_text(document, editor.open_value(index), text, is_checked=True)
    # Its box now shows more than its text, so it must give no training crop.
    correction = document.open_correction(source_value)
    correction["read_text"] = ""
    correction.pop("drawn_box", None)
    return editor.open_value(first_column)


def _join_cells(document: ReviewDocument, editor: RowEditor, column: int) -> Value:
    """Append the row's next number to the cell in `column`, and return that cell's value."""
    values = editor.list_values()
    next_column = next((index for index, value in values.items() if index > column and value["text"]), None)
    if next_column is None:
        raise InvalidOptionError("There is no number to the right of this cell to join it with.")
    value = values[column]
    next_value = values[next_column]
    _write_text(document, value, value["text"] + next_value["text"], is_checked=False)
    _write_text(document, next_value, "", is_checked=True)
    correction = document.open_correction(value)
    correction.pop("drawn_box", None)
    if isinstance(editor, LineEditor):
        boxes = [box for box in (value["box"], next_value["box"]) if has_size(box)]
        value["box"] = unite_boxes(boxes or [value["box"]])
        correction["read_text"] = (correction["read_text"] + document.get_read_text(next_value))[:MAX_TEXT_LENGTH]
        editor.remove_value(next_column)
    return value


def _parse_numbers(text: str) -> list[str]:
    """Return the numbers in `text`, in the reader's alphabet. Raise if it has anything else."""
    numbers = unicodedata.normalize("NFKC", text).translate(_CHARACTER_ALIASES).split()
    if not all(map(_NUMBER.fullmatch, numbers)):
        raise InvalidOptionError(f"“{text.strip()}” is not a number. Use digits and {' '.join(SIGNS)}")
    return numbers


def _write_text(document: ReviewDocument, value: Value, text: str, *, is_checked: bool) -> None:
    if len(text) > MAX_TEXT_LENGTH:
        raise InvalidOptionError(f"A text has more than {MAX_TEXT_LENGTH} characters.")
    if document.definition and text and "?" not in text:
        name = cast(FormValue, value)["name"]
        field = next(field for field in document.definition.fields if field.name == name.partition("[")[0])
        if field.pattern and not match_all((text,), Pattern(field.pattern)):
            raise InvalidOptionError(f"“{text}” does not match the pattern of {name}, which is {field.pattern}")
    document.open_correction(value)["is_checked"] = is_checked and "?" not in text
    if document.definition and "?" in text and text != value["text"]:
        cast(FormValue, value)["candidates"] = []  # Otherwise a sum could confirm one in place of the typed text.
    value["text"] = text
    if "status" in value:
        cast(FormValue, value)["status"] = "empty"  # `refresh` derives the status of any other text
