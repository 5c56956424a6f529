"""Readings of numbers, tables and forms, and templates."""

import itertools
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from fivesight.results._base import Box, FileResult

type CellStatus = Literal["ok", "uncertain", "empty", "words", "unreadable"]
type TotalsOption = Literal["columns", "rows", "both"]


@dataclass(frozen=True, kw_only=True, slots=True)
class Number:
    """`confidence` is the probability that all of `text` is correct. Below the threshold, `text` contains a `?`."""

    text: str
    confidence: float
    box: Box
    column: int


@dataclass(frozen=True, kw_only=True, slots=True)
class Line:
    """The numbers at one height of a page. If `in_table`, they are also the cells of a table's row."""

    page: int
    text: str
    confidence: float
    box: Box
    numbers: list[Number]
    in_table: bool


@dataclass(frozen=True, kw_only=True, slots=True)
class Digit:
    """One digit of a number. `label` is None if the model abstains."""

    page: int
    label: str | None
    confidence: float
    box: Box


@dataclass(frozen=True, kw_only=True, slots=True)
class Cell:
    """The cell at the zero-based `row` and `column`. `text` is empty unless `status` is `ok` or `uncertain`."""

    row: int
    column: int
    text: str
    status: CellStatus
    confidence: float
    box: Box


@dataclass(frozen=True, kw_only=True, slots=True)
class Table:
    """One table. `cells` has all `row_count` x `column_count` cells, row by row."""

    page: int
    box: Box
    row_count: int
    column_count: int
    cells: list[Cell]

    @property
    def rows(self) -> list[list[Cell]]:
        """The cells, as one list for each row."""
        return [list(row) for row in itertools.batched(self.cells, self.column_count, strict=True)]


@dataclass(frozen=True, kw_only=True, slots=True)
class Page:
    """A page's size in pixels. `angle` is the clockwise rotation of its text in degrees."""

    page: int
    width: int
    height: int
    angle: int


@dataclass(frozen=True, kw_only=True, slots=True)
class FormValue:
    """A value on a form. `needs_review` is true if it is neither `ok` nor `empty`, or is in a check that failed."""

    name: str
    text: str
    status: CellStatus
    confidence: float
    box: Box
    candidates: list[str]
    needs_review: bool


@dataclass(frozen=True, kw_only=True, slots=True)
class FormCell(FormValue):
    """The cell of a table field at the zero-based `row` and `column`. Its `name` counts from 1, as in `rain[1,1]`."""

    row: int
    column: int


@dataclass(frozen=True, kw_only=True, slots=True)
class FormField(FormValue):
    """One field. A table field has `cells`, row by row."""

    row_count: int | None = None
    column_count: int | None = None
    cells: list[FormCell] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True, slots=True)
class Suggestion:
    """A `text` for the value named `cell` with which a failed check would pass."""

    cell: str
    text: str


@dataclass(frozen=True, kw_only=True, slots=True)
class Check:
    """One sum over the values named in `cells`. `difference` is the left side minus the right side, if it failed."""

    expression: str
    passed: bool
    cells: list[str]
    suggestions: list[Suggestion]
    difference: str | None = None


@dataclass(frozen=True, kw_only=True, slots=True)
class Form:
    """One page that was read with a template. Unless it is `aligned` with the reference image, it has no fields."""

    page: int
    aligned: bool
    fields: list[FormField]
    checks: list[Check]

    @property
    def values(self) -> dict[str, FormValue]:
        """The fields and the cells of table fields, by name."""
        values: list[FormValue] = []
        for form_field in self.fields:
            values += form_field.cells or [form_field]
        return {value.name: value for value in values}

    @property
    def passed(self) -> bool:
        """Whether the page is aligned, and all its checks passed."""
        return self.aligned and all(check.passed for check in self.checks)


@dataclass(frozen=True, kw_only=True, slots=True)
class TableTotals:
    """The `checks` of the table at the index `table` of `Reading.tables`."""

    table: int
    checks: list[Check]


@dataclass(frozen=True, kw_only=True, slots=True)
class Reading(FileResult):
    """The numbers in one file. `text` has a line for each row of numbers. `reason` is set if no number was found."""

    model: str
    text: str
    confidence: float
    reason: str | None
    lines: list[Line] = field(repr=False)
    tables: list[Table] = field(repr=False)
    digits: list[Digit] = field(repr=False)
    pages: list[Page] = field(repr=False)
    forms: list[Form] = field(default_factory=list, repr=False)
    """One for each page, if the file was read with a `template`."""
    totals: list[TableTotals] = field(default_factory=list, repr=False)
    template: str | None = field(default=None, repr=False)
    """The `template` argument with which the file was read."""
    totals_option: TotalsOption | None = field(default=None, repr=False)
    """The `totals` argument with which the file was read."""

    @property
    def numbers(self) -> list[Number]:
        """The numbers of all lines, in reading order."""
        return [number for line in self.lines for number in line.numbers]


@dataclass(frozen=True, kw_only=True, slots=True)
class Template:
    """`width` and `height` are those of the upright reference image, to which the boxes in `definition` refer."""

    name: str
    updated_at: datetime
    width: int
    height: int
    definition: dict[str, Any]
