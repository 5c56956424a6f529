"""The JSON response for one file. The class names are schema names in `/openapi.json`."""

from typing import Literal, NotRequired, TypedDict

from app.runtime.prediction import Box, Prediction
from app.vision.abstention import Reason


class ReadDigit(Prediction):
    page: int
    box: Box


class ReadNumber(TypedDict):
    """One number. `confidence` is the probability that all of `text` is correct; below the threshold, `text` contains
    a `?`. Vertically aligned numbers on a page have the same zero-based `column`."""

    text: str
    box: Box
    confidence: float
    column: int


class ReadLine(TypedDict):
    """The numbers at one height of a page. If `in_table`, they are also cells of one row of one of `tables`."""

    page: int
    text: str
    box: Box
    confidence: float
    numbers: list[ReadNumber]
    in_table: bool


type CellStatus = Literal["ok", "uncertain", "empty", "words", "unreadable"]


class ReadCell(TypedDict):
    """One cell, at the zero-based `row` and `column`. `text` is empty unless `status` is `ok` or `uncertain`.

    An `uncertain` text contains a `?`. An `empty` cell may hold a dash or padding. An `unreadable` cell has ink that
    gave no number.
    """

    row: int
    column: int
    text: str
    status: CellStatus
    confidence: float
    box: Box


class ReadTable(TypedDict):
    """One table on one page. `cells` has all `row_count` x `column_count` cells, row by row."""

    page: int
    box: Box
    row_count: int
    column_count: int
    cells: list[ReadCell]


class ReadPage(TypedDict):
    """One page. `angle` is the clockwise rotation of its text in degrees: 0, 90, 180 or 270. It is 0 if the page has
    no number."""

    page: int
    width: int
    height: int
    angle: int
    preview: NotRequired[str]


class Reading(TypedDict):
    """The numbers in one file. `text` has the lines from top to bottom, and each line's numbers from left to right.
    `reason` is set only if no number was found."""

    model: str
    text: str
    confidence: float
    reason: Reason | None
    lines: list[ReadLine]
    tables: list[ReadTable]
    digits: list[ReadDigit]
    pages: list[ReadPage]
