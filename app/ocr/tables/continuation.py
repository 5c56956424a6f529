"""Gives the parts of a table that goes on over several pages the same columns. It needs only the pages' responses."""

import itertools
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

from app.ocr.response import ReadCell, Reading, ReadLine, ReadPage, ReadTable
from app.ocr.tables.column_matching import Column, Extent, unite_columns
from app.runtime.prediction import Box, clip_box

_MAX_HEADING_COUNT = 2  # More cells of words than this, and than of numbers, make a column of text.


@dataclass
class _Part:
    """The rows of a table on one page. `table` is None if they were too few to be recognized as one."""

    table: ReadTable | None
    lines: list[ReadLine]
    page: ReadPage
    column_indices: list[int]
    """The index of each of its columns in the whole table."""


@dataclass
class _MergedTable:
    columns: list[Column]
    parts: list[_Part] = field(default_factory=list)


def align_continued_tables(page_responses: Sequence[Reading]) -> tuple[list[ReadLine], list[ReadTable]]:
    """Return the lines and the tables of `page_responses`, with an empty column wherever a page lacks one.

    The first table of a page continues the last one before it if their columns are at the same positions. The argument
    is not modified.
    """
    lines: list[ReadLine] = []
    merged_tables: list[_MergedTable] = []
    for response in page_responses:
        page_lines = [_copy_line(line) for line in response["lines"]]
        lines += page_lines
        page = response["pages"][0]
        if merged_tables and not response["tables"]:
            _append_loose_lines(merged_tables[-1], page_lines, page)
        table_lines = (line for line in page_lines if line["in_table"])
        for index, table in enumerate(response["tables"]):
            line_count = len({cell["row"] for cell in table["cells"] if cell["text"]})
            part = _Part(
                table, list(itertools.islice(table_lines, line_count)), page, list(range(table["column_count"]))
            )
            columns = _measure_columns(table, part.lines, page)
            if index > 0 or not merged_tables or not _append_part(merged_tables[-1], part, columns):
                merged_tables.append(_MergedTable(columns, [part]))

    tables = []
    for merged_table in merged_tables:
        for part in merged_table.parts:
            for number in itertools.chain.from_iterable(line["numbers"] for line in part.lines):
                number["column"] = part.column_indices[number["column"]]
            if part.table:
                tables.append(_insert_columns(part.table, part.column_indices, merged_table.columns, part.page))
    return lines, tables


def _copy_line(line: ReadLine) -> ReadLine:
    return {**line, "numbers": [number.copy() for number in line["numbers"]]}


def _append_part(merged_table: _MergedTable, part: _Part, columns: list[Column]) -> bool:
    """Append `part`, which has `columns`, to `merged_table` if it continues it. Returns whether it does."""
    union = unite_columns(merged_table.columns, columns)
    if union is None:
        return False
    for earlier_part in merged_table.parts:
        earlier_part.column_indices = [union.previous_indices[index] for index in earlier_part.column_indices]
    part.column_indices = union.next_indices
    merged_table.columns = union.columns
    merged_table.parts.append(part)
    return True


def _append_loose_lines(merged_table: _MergedTable, lines: list[ReadLine], page: ReadPage) -> None:
    """Append those `lines` of `page`, which has no table, whose numbers all stand in columns of `merged_table`."""
    aligned_lines = []
    for line in lines:
        extents = [_measure_extent([number["box"]], page) for number in line["numbers"]]
        indices = [
            index
            for extent in extents
            for index, column in enumerate(merged_table.columns)
            if column.numbers and column.numbers.is_aligned(extent)
        ]
        if len(indices) == len(set(indices)) == len(extents):
            aligned_lines.append(line)
            for number, index in zip(line["numbers"], indices, strict=True):
                number["column"] = index
    merged_table.parts.append(_Part(None, aligned_lines, page, list(range(len(merged_table.columns)))))


def _measure_columns(table: ReadTable, lines: list[ReadLine], page: ReadPage) -> list[Column]:
    """Return the columns of `table`, whose numbers are in `lines`."""
    number_boxes: list[list[Box]] = [[] for _ in range(table["column_count"])]
    for number in itertools.chain.from_iterable(line["numbers"] for line in lines):
        number_boxes[number["column"]].append(number["box"])
    columns = []
    for index, boxes in enumerate(number_boxes):
        cells = table["cells"][index :: table["column_count"]]
        is_text = sum(cell["status"] == "words" for cell in cells) > max(_MAX_HEADING_COUNT, len(boxes))
        numbers = _measure_extent(boxes, page) if boxes and not is_text else None
        columns.append(Column(_measure_extent([cell["box"] for cell in cells], page), numbers, is_text))
    return columns


def _measure_extent(boxes: list[Box], page: ReadPage) -> Extent:
    """Return the median edges of `boxes` along the text of `page`, as fractions of its size in that direction."""
    if page["angle"] % 180:
        extents = [(box["y"] / page["height"], (box["y"] + box["height"]) / page["height"]) for box in boxes]
    else:
        extents = [(box["x"] / page["width"], (box["x"] + box["width"]) / page["width"]) for box in boxes]
    return _orient_extent(Extent(*map(statistics.median, zip(*extents, strict=True))), page)


def _orient_extent(extent: Extent, page: ReadPage) -> Extent:
    """Mirror `extent` if the text of `page` runs against the page's axis."""
    return Extent(1 - extent.right, 1 - extent.left) if page["angle"] >= 180 else extent


def _insert_columns(table: ReadTable, column_indices: list[int], columns: list[Column], page: ReadPage) -> ReadTable:
    """Return `table` with its columns at `column_indices` of `columns`, and empty cells in the others."""
    if len(columns) == table["column_count"]:
        return table
    cells: list[ReadCell] = []
    for row in itertools.batched(table["cells"], table["column_count"], strict=True):
        cells_by_index = dict(zip(column_indices, row, strict=True))
        for index, column in enumerate(columns):
            cell = cells_by_index.get(index) or _create_empty_cell(row[0], column, page)
            cells.append({**cell, "column": index})
    return {**table, "column_count": len(columns), "cells": cells}


def _create_empty_cell(neighbor: ReadCell, column: Column, page: ReadPage) -> ReadCell:
    """Return an empty cell in the row of `neighbor`, at the position that `column` has on other pages."""
    start, end = _orient_extent(column.extent, page)
    box = neighbor["box"]
    size = (page["width"], page["height"])
    rectangle: Sequence[float]
    if page["angle"] % 180:
        rectangle = (box["x"], min(start, 1) * page["height"], box["width"], (end - start) * page["height"])
    else:
        rectangle = (min(start, 1) * page["width"], box["y"], (end - start) * page["width"], box["height"])
    return {**neighbor, "text": "", "status": "empty", "confidence": 1.0, "box": clip_box(rectangle, size)}
