"""The body of a review request, and its validation."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, NamedTuple, NotRequired, TypedDict

import orjson
from pydantic import Field, TypeAdapter, ValidationError

from app.errors import BatchTooLargeError, InvalidOptionError
from app.ocr.forms.definition import TemplateDefinition, describe_validation_error, parse_definition
from app.ocr.forms.response import CheckedReading, list_values
from app.ocr.response import ReadTable
from app.runtime.prediction import Box
from app.vision.memory import reserve

MAX_TEXT_LENGTH = 200

_BYTES_PER_BODY_BYTE = 14  # the parsed objects, the rows and the response
_BYTES_PER_CELL = 400
_MAX_CELL_COUNT = 500_000
_MAX_COLUMN_COUNT = 2000
_MAX_PAGE_COUNT = 10_000
_MAX_COORDINATE = 10**9

Text = Annotated[str, Field(max_length=MAX_TEXT_LENGTH)]


class CellEdit(TypedDict):
    """An edit at the zero-based `row` among the file's rows, and at the index `column` of the header.

    `set` and `split` need `text`, which for `split` has a space. `join` appends the row's next number to the cell.
    """

    action: Literal["set", "split", "join", "insert_row", "delete_row"]
    row: Annotated[int, Field(ge=0)]
    column: Annotated[int, Field(ge=0, le=_MAX_COLUMN_COUNT + 1)]
    text: NotRequired[Text]


class AddEdit(TypedDict):
    """Adds the number `text` in `box` of `page`. If the box has no size, it is the number's center."""

    action: Literal["add"]
    page: int
    box: Box
    text: Text


class ConfirmEdit(TypedDict):
    """Marks every number of `page` that has no `?` as checked."""

    action: Literal["confirm_page"]
    page: int


class Correction(TypedDict):
    """The history of one edited value. `is_checked` means that the user typed or confirmed its text."""

    read_text: Text
    is_checked: bool
    was_in_failed_check: bool
    drawn_box: NotRequired[Box]


class ReviewedFile(TypedDict):
    """One `file`: its `reading`, in which `digits` may be empty, or else a `note` that says why it has none.

    `corrections` are by JSON pointer into `reading`, as the previous response gave them.
    """

    file: Annotated[str, Field(max_length=4096)]
    reading: NotRequired[CheckedReading]
    note: NotRequired[Annotated[str, Field(max_length=4096)]]
    corrections: NotRequired[dict[str, Correction]]
    edit: NotRequired[CellEdit | AddEdit | ConfirmEdit]


class _Body(TypedDict):
    files: list[ReviewedFile]
    definition: NotRequired[dict[str, Any] | None]


class ReviewRequest(NamedTuple):
    files: list[ReviewedFile]
    definition: TemplateDefinition | None


_BODY = TypeAdapter(_Body)


def parse_review(body: bytes, stored_definition: TemplateDefinition | None) -> ReviewRequest:
    """Parse the JSON `body`, or raise if its files could not be laid out. It may replace `stored_definition`."""
    reserve(_BYTES_PER_BODY_BYTE * len(body))
    try:
        parsed_body = _BODY.validate_json(body)
        inline_definition = parsed_body.get("definition")
        definition = parse_definition(orjson.dumps(inline_definition)) if inline_definition else stored_definition
    except ValidationError as error:
        raise InvalidOptionError(f"The body is invalid{describe_validation_error(error)}.") from None
    except orjson.JSONEncodeError as error:
        raise InvalidOptionError(f"The body is invalid at definition: {error}.") from None
    files = parsed_body["files"]
    for file in files:
        _validate_file(file)
    row_count = sum(map(_count_rows, files))
    field_count = len(definition.list_value_names()) if definition else 1
    column_count = max([field_count, *map(_count_columns, files)])
    if row_count * column_count > _MAX_CELL_COUNT:
        raise BatchTooLargeError(f"The spreadsheet would have more than {_MAX_CELL_COUNT:,} cells. Send fewer files.")
    reserve(_BYTES_PER_BODY_BYTE * len(body) + _BYTES_PER_CELL * row_count * column_count)
    return ReviewRequest(files, definition)


def _validate_file(file: ReviewedFile) -> None:
    if "reading" not in file:
        if "edit" in file:
            raise InvalidOptionError("A file with an `edit` needs a `reading`.")
        return
    reading = file["reading"]
    page_numbers = [page["page"] for page in reading["pages"]]
    if len(set(page_numbers)) < len(page_numbers) or not all(1 <= number <= _MAX_PAGE_COUNT for number in page_numbers):
        raise InvalidOptionError(f"The `pages` of a reading need different numbers from 1 to {_MAX_PAGE_COUNT}.")
    if not all(map(_is_complete, reading["tables"])):
        raise InvalidOptionError("A table needs all `row_count` x `column_count` cells, row by row.")
    for line in reading["lines"]:
        if not line["numbers"] or not all(0 <= number["column"] < _MAX_COLUMN_COUNT for number in line["numbers"]):
            raise InvalidOptionError(f"A line needs numbers, each with a `column` from 0 to {_MAX_COLUMN_COUNT - 1}.")
    if max(map(abs, _iterate_coordinates(file)), default=0) > _MAX_COORDINATE:
        raise InvalidOptionError(f"A box, a corner, a page size or an angle exceeds {_MAX_COORDINATE:,}.")


def _iterate_coordinates(file: ReviewedFile) -> Iterator[int]:
    reading = file["reading"]
    boxes = [block["box"] for block in (*reading["lines"], *reading["tables"])]
    boxes += [number["box"] for line in reading["lines"] for number in line["numbers"]]
    boxes += [cell["box"] for table in reading["tables"] for cell in table["cells"]]
    boxes += [
        correction["drawn_box"] for correction in file.get("corrections", {}).values() if "drawn_box" in correction
    ]
    edit = file.get("edit")
    if edit and edit["action"] == "add":
        boxes.append(edit["box"])
    for form in reading.get("forms", []):
        for field in form["fields"]:
            for value in list_values(field):
                boxes.append(value["box"])
                yield from (coordinate for corner in value.get("corners", []) for coordinate in corner)
    for box in boxes:
        yield from (box["x"], box["y"], box["width"], box["height"])
    for page in reading["pages"]:
        yield from (page["angle"], page["width"], page["height"])


def _is_complete(table: ReadTable) -> bool:
    column_count = table["column_count"]
    if not 0 < column_count <= _MAX_COLUMN_COUNT or not 0 < len(table["cells"]) == table["row_count"] * column_count:
        return False
    return all(
        (cell["row"], cell["column"]) == divmod(index, column_count) for index, cell in enumerate(table["cells"])
    )


def _count_rows(file: ReviewedFile) -> int:
    """Return an upper bound on the spreadsheet rows of `file`, of which an edit adds at most one."""
    if "reading" not in file:
        return 1
    reading = file["reading"]
    if "forms" in reading:
        return len(reading["forms"])
    line_count = sum(not line["in_table"] for line in reading["lines"])
    return 1 + len(reading["pages"]) + line_count + sum(table["row_count"] for table in reading["tables"])


def _count_columns(file: ReviewedFile) -> int:
    """Return an upper bound on the value columns of `file`, after its edit."""
    if "reading" not in file:
        return 1
    counts = [table["column_count"] for table in file["reading"]["tables"]]
    for line in file["reading"]["lines"]:
        counts += [len(line["numbers"]), *(number["column"] + 1 for number in line["numbers"])]
    edit = file.get("edit")
    if edit and edit["action"] != "add" and edit["action"] != "confirm_page":
        return max([edit["column"], *counts]) + len(edit.get("text", "").split())  # A split adds columns.
    return 1 + max(counts, default=0)
