"""Describes reviewed files as a spreadsheet, with what a client needs to show and edit each cell."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, NotRequired, TypedDict, cast

from app.ocr.forms.definition import TemplateDefinition
from app.ocr.forms.expressions import format_cell_name
from app.ocr.forms.response import PLAIN_TABLE_NAME, CheckResult, list_values
from app.ocr.forms.totals import TotalsOption
from app.ocr.review.document import ReviewDocument, Value
from app.ocr.review.edits import apply_edit
from app.ocr.review.regions import RotatedBox, UprightRegion, locate_value
from app.ocr.review.request import ReviewedFile
from app.ocr.review.training_crops import select_training_crop
from app.ocr.spreadsheet.layout import FIRST_VALUE_COLUMN, FieldNames, Row, build_header, list_cells


class SheetPosition(TypedDict):
    """A zero-based `row` among the rows of one file, and an index into the header."""

    row: int
    column: int


class SheetCell(TypedDict):
    """`source` is the JSON pointer of the cell's value in its file's `reading`, or for a gap that of its line.

    `needs_review` is true in a failed check. `is_flagged` is true while the cell has a `?`, or needs review and the
    user has not checked it. `region` is where the page shows it, and `crop` a training example with `text` as label.
    """

    text: str
    source: str | None
    needs_review: bool
    is_flagged: NotRequired[bool]
    is_checked: NotRequired[bool]
    region: NotRequired[RotatedBox]
    crop: NotRequired[RotatedBox]


class SheetRow(TypedDict):
    """One row of the file at `file_index`. It has one of `cells` for each title in the header."""

    file_index: int
    page: int | None
    cells: list[SheetCell]


class SheetSuggestion(SheetPosition):
    text: str


class SheetCheck(TypedDict):
    """A check of the file at `file_index`, with the positions of its cells. See `CheckResult`."""

    file_index: int
    expression: str
    passed: bool
    difference: str | None
    cells: list[SheetPosition]
    suggestions: list[SheetSuggestion]


class ReviewResult(TypedDict):
    """`files` after their edits, and their spreadsheet. `value_columns` is the range of the header that has values,
    without its end. `edited_cells` has, for each file, the cell that its edit wrote, or null."""

    files: list[ReviewedFile]
    header: list[str]
    value_columns: tuple[int, int]
    rows: list[SheetRow]
    checks: list[SheetCheck]
    edited_cells: list[SheetPosition | None]


class FileReview(NamedTuple):
    file: ReviewedFile
    rows: list[Row]
    document: ReviewDocument | None = None
    """None if the file has no reading."""
    edited_value: Value | None = None


def review_file(file: ReviewedFile, definition: TemplateDefinition | None, totals: TotalsOption | None) -> FileReview:
    """Apply the edit of `file`, if it has one, and lay the file out."""
    if "reading" not in file:
        return FileReview(file, [Row(file["file"], None, note=file.get("note", "not read"))])
    document = ReviewDocument(file, definition, totals)
    edited_value = apply_edit(document, file["edit"]) if "edit" in file else None
    return FileReview(document.serialize(), document.rows, document, edited_value)


def describe_sheet(reviews: Sequence[FileReview], field_names: FieldNames) -> ReviewResult:
    """Return the response for `reviews`. `field_names` are those of their template."""
    header = build_header([row for review in reviews for row in review.rows], field_names)
    trailing_count = 2 if field_names else 1  # `checks` and `note`
    result: ReviewResult = {
        "files": [review.file for review in reviews],
        "header": header,
        "value_columns": (FIRST_VALUE_COLUMN, len(header) - trailing_count),
        "rows": [],
        "checks": [],
        "edited_cells": [],
    }
    for file_index, (_, rows, document, edited_value) in enumerate(reviews):
        positions: dict[int, SheetPosition] = {}
        for row_index, row in enumerate(rows):
            cells: list[SheetCell] = [
                {"text": cell.text, "source": cell.source, "needs_review": cell.needs_review}
                for cell in list_cells(row, len(header), is_form=bool(field_names))
            ]
            result["rows"].append({"file_index": file_index, "page": row.page, "cells": cells})
            if document:
                values = [document.values.get(cell["source"] or "") for cell in cells]
                _annotate_cells(document, row, cells, values)
                positions |= {
                    id(value): {"row": row_index, "column": column} for column, value in enumerate(values) if value
                }
        result["edited_cells"].append(positions.get(id(edited_value)))
        if document:
            result["checks"] += _describe_checks(document, file_index, positions)
    return result


def _annotate_cells(document: ReviewDocument, row: Row, cells: list[SheetCell], values: list[Value | None]) -> None:
    """Add the optional members to `cells` of `row`, which show `values`."""
    page_angle = document.pages[row.page]["angle"]
    if document.definition and not row.cells:
        cells[FIRST_VALUE_COLUMN]["is_flagged"] = True  # The page did not align, and has to be typed or removed.
    for cell, value in zip(cells, values, strict=True):
        if value is None or cell["source"] is None:
            continue
        correction = document.get_correction(value)
        is_checked = bool(correction and correction["is_checked"])
        if is_checked:
            cell["is_checked"] = True
        if "?" in cell["text"] or (cell["needs_review"] and not is_checked):
            cell["is_flagged"] = True
        region = locate_value(value, page_angle)
        if correction and "drawn_box" in correction:
            region = UprightRegion.from_box(correction["drawn_box"], page_angle)
        if region:
            cell["region"] = region.to_rotated_box()
        crop = select_training_crop(document, cell["source"], page_angle)
        if crop:
            cell["crop"] = crop.to_rotated_box()


def _describe_checks(
    document: ReviewDocument, file_index: int, positions: dict[int, SheetPosition]
) -> Iterator[SheetCheck]:
    """Yield the checks of `document`. `positions` are by the id of a value."""
    for checks, values in _iterate_check_groups(document):
        named_positions = {name: positions[id(value)] for name, value in values.items() if id(value) in positions}
        for check in checks if named_positions else ():
            yield {
                "file_index": file_index,
                "expression": check["expression"],
                "passed": check["passed"],
                "difference": check.get("difference"),
                "cells": [named_positions[name] for name in check["cells"]],
                "suggestions": [
                    {**named_positions[suggestion["cell"]], "text": suggestion["text"]}
                    for suggestion in check["suggestions"]
                ],
            }


def _iterate_check_groups(document: ReviewDocument) -> Iterator[tuple[list[CheckResult], dict[str, Value]]]:
    """Yield the checks of each form or table, and its values by the names that those checks use."""
    reading = document.reading
    for form in reading.get("forms", []):
        yield form["checks"], {value["name"]: value for field in form["fields"] for value in list_values(field)}
    for totals in reading.get("totals", []):
        cells = reading["tables"][totals["table"]]["cells"]
        names = [format_cell_name(PLAIN_TABLE_NAME, cell["row"], cell["column"]) for cell in cells]
        yield totals["checks"], dict(zip(names, cast(list[Value], cells), strict=True))
