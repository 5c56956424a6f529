"""Finds the row and the column for a number that the reader overlooked, from its position on the page."""

import statistics
from typing import NamedTuple

from app.ocr.response import ReadLine, ReadNumber, ReadPage, ReadTable
from app.ocr.review.document import ReviewDocument, Value
from app.ocr.review.regions import UprightRegion, has_size
from app.ocr.review.row_editors import LineEditor, TableEditor, create_line
from app.runtime.prediction import Box

_CHARACTER_ASPECT_RATIO = 0.7
_RULED_LINES_PER_PAGE = 40  # gives the text height on a page that has no number
_MAX_NEW_ROW_DISTANCE = 1.2  # from a table's edge, in cell heights


class _LocatedNumber(NamedTuple):
    number: ReadNumber
    line: ReadLine
    region: UprightRegion


def locate_or_insert_number(document: ReviewDocument, page: ReadPage, box: Box, character_count: int) -> Value:
    """Return the value at `box` of `page`, and create it if there is none. A `box` with no size is its center."""
    reading = document.reading
    lines = [line for line in reading["lines"] if line["page"] == page["page"]]
    numbers = [
        _LocatedNumber(number, line, UprightRegion.from_box(number["box"], page["angle"]))
        for line in lines
        for number in line["numbers"]
        if has_size(number["box"])
    ]
    region = UprightRegion.from_box(box, page["angle"])
    if not has_size(box):
        heights = [located.region.height for located in numbers]
        height = statistics.median(heights or [max(page["width"], page["height"]) / _RULED_LINES_PER_PAGE])
        region = region.expand(_CHARACTER_ASPECT_RATIO * character_count * height / 2, height / 2)
    # Rows and columns slant in a photo, so the nearest number decides.
    numbers.sort(key=lambda located: abs(located.region.center - region.center))
    if numbers and (numbers[0].region.contains(region.center) or _is_enclosed(numbers[0], box, region)):
        return numbers[0].number

    tables = [table for table in reading["tables"] if table["page"] == page["page"]]
    table_cells = (_open_table_cell(reading["tables"], table, region) for table in tables)
    value = next(filter(None, table_cells), None) or _insert_into_lines(reading["lines"], page, numbers, region)
    if not has_size(value["box"]):
        value["box"] = region.to_box()
    return value


def _is_enclosed(located: _LocatedNumber, box: Box, region: UprightRegion) -> bool:
    return has_size(box) and region.contains(located.region.center)


def _open_table_cell(tables: list[ReadTable], table: ReadTable, region: UprightRegion) -> Value | None:
    """Return the cell of `table` at `region`, in a new row if that is just above or below the table, or else None."""
    cells = [
        (cell, UprightRegion.from_box(cell["box"], region.angle)) for cell in table["cells"] if has_size(cell["box"])
    ]
    center = region.center
    column_cells = [(cell, bounds) for cell, bounds in cells if bounds.left <= center.real <= bounds.right]
    if not column_cells:
        return None
    cell, bounds = min(column_cells, key=lambda item: abs(item[1].center.imag - center.imag))
    if bounds.contains(center):
        return cell
    if not bounds.expand(0, _MAX_NEW_ROW_DISTANCE * bounds.height).contains(center):
        return None
    is_below = center.imag > bounds.bottom
    neighbor_index = (cell["row"] + (1 if is_below else -1)) * table["column_count"] + cell["column"]
    if 0 <= neighbor_index < len(table["cells"]) and not has_size(table["cells"][neighbor_index]["box"]):
        return table["cells"][neighbor_index]  # An earlier edit added that row.
    previous_row = cell["row"] if is_below else cell["row"] - 1
    return TableEditor(tables, table, previous_row).insert_row(cell["column"])


def _insert_into_lines(
    lines: list[ReadLine], page: ReadPage, numbers: list[_LocatedNumber], region: UprightRegion
) -> Value:
    """Return a new value for `region` among `lines`. `numbers` are those of `page`, nearest first."""
    written_numbers = [located for located in numbers if located.number["text"]]
    column = _open_column(lines, page, written_numbers, region)
    for _, line, bounds in numbers:
        is_level = bounds.top <= region.center.imag <= bounds.bottom
        is_column_free = not any(number["text"] and number["column"] == column for number in line["numbers"])
        if is_level and is_column_free:
            line["numbers"] = [number for number in line["numbers"] if number["column"] != column]
            return LineEditor(lines, line).open_value(column)

    nearest_regions = {id(located.line): located.region for located in reversed(numbers)}
    indices_above = [
        index
        for index, line in enumerate(lines)
        if id(line) in nearest_regions and nearest_regions[id(line)].center.imag < region.center.imag
    ]
    new_line = create_line(page["page"], region.to_box())
    lines.insert(max(indices_above, default=-1) + 1, new_line)
    return LineEditor(lines, new_line).open_value(column)


def _open_column(lines: list[ReadLine], page: ReadPage, numbers: list[_LocatedNumber], region: UprightRegion) -> int:
    """Return the column of the nearest of `numbers` above or below `region`, or else insert a column for it."""
    for number, _, bounds in numbers:
        is_level = bounds.top <= region.center.imag <= bounds.bottom
        overlap = bounds.measure_x_overlap(region)
        # A neighbor in the same line may touch the region, whose width is only an estimate.
        if overlap > (min(bounds.width, region.width) / 2 if is_level else 0):
            return number["column"]
    left_columns = [number["column"] for number, _, bounds in numbers if bounds.center.real < region.center.real]
    column = max(left_columns, default=-1) + 1
    for line in lines:
        if line["page"] == page["page"]:
            LineEditor([line], line).free_column(column)
    return column
