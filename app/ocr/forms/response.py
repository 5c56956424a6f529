"""The JSON response for a file that is read with a template or with totals."""

from typing import NotRequired, TypedDict

from app.ocr.response import CellStatus, Reading
from app.runtime.prediction import Box

PLAIN_TABLE_NAME = "table"
"""The name in the checks of a table that is no field of a template."""


class FormValue(TypedDict):
    """One field, or one cell of a table field. `text` is empty unless `status` is `ok` or `uncertain`.

    `candidates` has the most probable texts, best first and without a `?` for doubt. `needs_review` is true if the
    value is neither `ok` nor `empty`, or is in a check that failed. `corners` are its (x, y) on the page, clockwise
    from the top left of its text, and `box` is around them.
    """

    name: str
    text: str
    status: CellStatus
    confidence: float
    box: Box
    corners: NotRequired[list[tuple[int, int]]]
    candidates: list[str]
    needs_review: bool


class FormCell(FormValue):
    """The cell at the zero-based `row` and `column`. Its `name` counts from 1, as in `rain[1,1]`."""

    row: int
    column: int


class FormField(FormValue):
    """One field. A table field has `cells`, row by row, and its `text` and `status` summarize them."""

    row_count: NotRequired[int]
    column_count: NotRequired[int]
    cells: NotRequired[list[FormCell]]


class Suggestion(TypedDict):
    """A `text` for the value named `cell` with which a failed check would pass. It is never applied."""

    cell: str
    text: str


class CheckResult(TypedDict):
    """One sum over the values named in `cells`. It also fails if one of them is not a number.

    If it fails and all are numbers, `difference` is the left side minus the right side.
    """

    expression: str
    passed: bool
    difference: NotRequired[str]
    cells: list[str]
    suggestions: list[Suggestion]


class ReadForm(TypedDict):
    """One page. Unless it is `aligned` with the reference image, it has no `fields` and no `checks`."""

    page: int
    aligned: bool
    fields: list[FormField]
    checks: list[CheckResult]


class TableTotals(TypedDict):
    """The `checks` of the table at the index `table` of `tables`. Its cells are named as in `table[1,1]`."""

    table: int
    checks: list[CheckResult]


class CheckedReading(Reading):
    """A `Reading` that has `forms` if a `template` was requested, or `totals` if those were."""

    forms: NotRequired[list[ReadForm]]
    totals: NotRequired[list[TableTotals]]


def list_values(field: FormField) -> list[FormValue]:
    """Return the cells of `field` if it is a table, and otherwise `field` itself."""
    return list(field["cells"]) if "cells" in field else [field]
