"""Loads the labelled table sets, and scores a response's cells against them on their exact text."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from app.settings import Settings

TABLE_SETS = ("rainfall-ten-year", "rainfall-daily", "printed", "weather-report")

type Half = Literal["tuning", "test"]
type Outcome = Literal["right", "wrong", "flagged", "missed", "empty", "invented", "flagged_empty"]
"""The first four are for a cell with a value, and the others for a cell without one."""

_NO_VALUE = ("_", "tr")
# The weather report's labelled columns, counted from its first column of pressures.
_WEATHER_REPORT_COLUMNS = (0, 1, 3, 5, 6, 7, 8, 9)
# Its first row lacks the value at this index.
_WEATHER_REPORT_GAP_INDEX = 6


@dataclass(frozen=True)
class LabelledTable:
    file: Path
    values: dict[tuple[int, int], str]
    """The text at each labelled (row, column) of the table's body, which is empty for a cell without a value."""
    has_value_labels: bool
    """Whether the labels are values, so that the page may lack their leading zeros and points."""


class CellResult(NamedTuple):
    expected: str
    cell: Any
    """The response's cell, or None if there is none at that position."""
    outcome: Outcome


class CellCounts(Counter[Outcome]):
    """The number of cells with each outcome."""

    @property
    def value_count(self) -> int:
        return self["right"] + self["wrong"] + self["flagged"] + self["missed"]

    def compute_percentages(self) -> dict[str, float]:
        """Return right, wrong, flagged and missed, in per cent of the values. An invented value counts as wrong."""
        counts = {
            "right": self["right"],
            "wrong": self["wrong"] + self["invented"],
            "flagged": self["flagged"],
            "missed": self["missed"],
        }
        return {name: 100 * count / self.value_count for name, count in counts.items()}


def load_table_set(name: str, half: Half) -> list[LabelledTable]:
    """Return `half` of the set `name`: the even files by sorted name for tuning, and the odd ones for testing.

    The weather report is one page, so its rows are divided in that way.
    """
    directory = Settings().datasets / "tables" / name
    labels = dict(line.split("\t") for line in (directory / "labels.tsv").read_text().splitlines())
    selection = slice(0 if half == "tuning" else 1, None, 2)
    is_weather_report = name == "weather-report"
    tables = []
    for file_name in sorted(labels) if is_weather_report else sorted(labels)[selection]:
        rows = [row.split() for row in labels[file_name].split("|")]
        indexed_rows = list(enumerate(rows))
        columns: Sequence[int] = range(len(rows[0]))
        if is_weather_report:
            rows[0].insert(_WEATHER_REPORT_GAP_INDEX, "_")
            indexed_rows = indexed_rows[selection]
            columns = _WEATHER_REPORT_COLUMNS
        values = {
            (row_index, column): "" if text in _NO_VALUE else text
            for row_index, row in indexed_rows
            for column, text in zip(columns, row, strict=True)
        }
        tables.append(LabelledTable(directory / file_name, values, name.startswith("rainfall")))
    return tables


def score_table(table: LabelledTable, response: Any) -> CellCounts:
    """Count the outcomes of `compare_cells`."""
    return CellCounts(result.outcome for result in compare_cells(table, response))


def compare_cells(table: LabelledTable, response: Any) -> list[CellResult]:
    """Return a result for each label of `table`, in the one table of `response` and at the one offset that fit best."""
    best_cells: dict[tuple[int, int], Any] = {}
    best_offset = (0, 0)
    best_count = 0
    for response_table in response["tables"]:
        cells = {(cell["row"], cell["column"]): cell for cell in response_table["cells"]}
        for offset, count in Counter(_iter_matching_offsets(table, cells)).most_common(1):
            if count > best_count:
                best_cells = cells
                best_offset = offset
                best_count = count
    results = []
    for (row, column), expected in table.values.items():
        cell = best_cells.get((row + best_offset[0], column + best_offset[1]))
        results.append(CellResult(expected, cell, _classify_cell(cell, list_spellings(expected, table))))
    return results


def _iter_matching_offsets(table: LabelledTable, cells: dict[tuple[int, int], Any]) -> Iterator[tuple[int, int]]:
    """Yield the offset from each label of `table` to each of `cells` that has its text."""
    positions: dict[str, list[tuple[int, int]]] = {}
    for position, cell in cells.items():
        positions.setdefault(cell["text"], []).append(position)
    for (row, column), expected in table.values.items():
        matches = (positions.get(text, []) for text in list_spellings(expected, table))
        for cell_row, cell_column in itertools.chain.from_iterable(matches):
            yield cell_row - row, cell_column - column


def list_spellings(expected: str, table: LabelledTable) -> set[str]:
    """Return the texts that are right for the label `expected` of `table`: for a value, `0.04`, `.04`, `004`, `04`."""
    if not expected:
        return set()
    if not table.has_value_labels:
        return {expected}
    with_point = {expected, expected.removeprefix("0")}
    return with_point | {text.replace(".", "") for text in with_point}


def _classify_cell(cell: Any, spellings: set[str]) -> Outcome:
    """Return the outcome for `cell`, whose right texts are `spellings`. An unreadable cell counts as flagged."""
    status = cell["status"] if cell else "empty"
    if status in ("uncertain", "unreadable"):
        return "flagged" if spellings else "flagged_empty"
    if status != "ok":
        return "missed" if spellings else "empty"
    if not spellings:
        return "invented"
    return "right" if cell["text"] in spellings else "wrong"
