"""Proposes the fields of a reference image: its comb fields, its tables of numbers and its other numbers."""

import itertools
from collections.abc import Iterator
from typing import NotRequired, TypedDict

import cv2
import numpy as np

from app.ocr.forms.definition import MAX_AXIS_COUNT, MAX_FIELD_COUNT, MAX_VALUE_COUNT, MIN_CELL_EDGE
from app.ocr.forms.geometry import contains_center, to_slices, transform_region
from app.ocr.forms.reading import unite_boxes
from app.ocr.forms.reference import DeskewedImage
from app.ocr.response import Reading, ReadTable
from app.ocr.tables.boxes import Region, find_runs
from app.runtime.prediction import Box, clip_box
from app.vision.documents import DocumentPage

# Lengths in layout pixels.
_MIN_BOX_EDGE = 10
_MAX_BOX_HEIGHT = 90
_MAX_BOX_GAP = 12
_MAX_SIZE_DIFFERENCE = 0.25  # box heights
_RULE_WIDTH = 3

_MIN_BOX_FILL = 0.8
_MAX_COMB_BOX_ASPECT_RATIO = 1.5
_MAX_BOX_ASPECT_RATIO = 8
_MIN_NUMERIC_FRACTION = 0.5
_MIN_BODY_EDGE = 3  # cells
_NUMBER_MARGIN = 0.4  # of its height
_MAX_BLANK_INK_FRACTION = 0.01
_MAX_FREE_BOX_COUNT = 40  # More empty boxes are a grid of tally marks, or squared paper.


class ProposedField(TypedDict):
    name: str
    box: Box
    pattern: NotRequired[str]
    row_count: NotRequired[int]
    column_count: NotRequired[int]


class Proposal(TypedDict):
    """`fields` in reading order, in pixels of the upright image of `width` x `height`."""

    width: int
    height: int
    fields: list[ProposedField]


def propose_fields(page: DocumentPage, reading: Reading) -> Proposal:
    """Return the likely fields of `page`, of which `reading` has the numbers. The page may be a blank form."""
    image = DeskewedImage(page.gray, page.size)
    fields: list[ProposedField] = []

    def add_field(field: ProposedField) -> None:
        box = field["box"]
        cell_edge = min(box["width"] / field.get("column_count", 1), box["height"] / field.get("row_count", 1))
        overlaps = any(contains_center(other["box"], box) or contains_center(box, other["box"]) for other in fields)
        value_count = sum(other.get("row_count", 1) * other.get("column_count", 1) for other in (*fields, field))
        if (
            cell_edge >= MIN_CELL_EDGE
            and not overlaps
            and value_count <= MAX_VALUE_COUNT
            and len(fields) < MAX_FIELD_COUNT
        ):
            fields.append(field)

    for table in reading["tables"]:
        for field in _propose_table(table):
            add_field(field)
    box_rows = _group_boxes(_find_boxes(image))
    for row in box_rows:
        if _is_comb(row, box_rows):
            add_field({"name": "", "box": _convert_region(_unite_regions(row), image, page), "pattern": "integer"})
    single_regions = [region for row in box_rows for region in row]
    single_boxes = [_convert_region(region, image, page) for region in single_regions]
    for number in itertools.chain.from_iterable(line["numbers"] for line in reading["lines"]):
        enclosing_boxes = (box for box in single_boxes if contains_center(box, number["box"]))
        add_field({"name": "", "box": next(enclosing_boxes, None) or _add_margin(number["box"], page)})
    blank_boxes = [box for box, region in zip(single_boxes, single_regions, strict=True) if _is_blank(region, image)]
    if not reading["tables"] and len(blank_boxes) <= _MAX_FREE_BOX_COUNT:
        for box in blank_boxes:
            add_field({"name": "", "box": box})

    all_boxes = [field["box"] for field in fields]
    fields.sort(key=lambda field: _compute_reading_order(field["box"], all_boxes))
    for index, field in enumerate(fields, 1):
        field["name"] = f"table_{index}" if "row_count" in field else f"field_{index}"
    return {"width": page.size[0], "height": page.size[1], "fields": fields}


def _propose_table(table: ReadTable) -> Iterator[ProposedField]:
    """Yield the body of `table` if it is large: its longest run of rows of numbers, in its columns of numbers."""
    shape = (table["row_count"], table["column_count"])
    is_number = np.array([cell["status"] in ("ok", "uncertain") for cell in table["cells"]]).reshape(shape)
    is_words = np.array([cell["status"] == "words" for cell in table["cells"]]).reshape(shape)
    row_counts = is_number.sum(axis=1)
    row_runs = find_runs(row_counts >= max(1, _MIN_NUMERIC_FRACTION * row_counts.max()))
    top, bottom = max(row_runs, key=lambda run: run[1] - run[0], default=(0, 0))
    columns = np.flatnonzero(is_number[top:bottom].sum(axis=0) > is_words[top:bottom].sum(axis=0))
    if bottom - top < _MIN_BODY_EDGE or len(columns) < 2:
        return
    left = int(columns[0])
    right = int(columns[-1]) + 1
    is_dense = is_number[top:bottom, left:right].mean() >= _MIN_NUMERIC_FRACTION
    if is_dense and max(bottom - top, right - left) <= MAX_AXIS_COUNT:
        cells = [cell for cell in table["cells"] if top <= cell["row"] < bottom and left <= cell["column"] < right]
        box = unite_boxes([cell["box"] for cell in cells])
        yield {"name": "", "box": box, "row_count": bottom - top, "column_count": right - left}


def _find_boxes(image: DeskewedImage) -> list[Region]:
    """Return the small rectangles that the rules of `image` enclose, from left to right."""
    is_wall = image.lines.is_rule | (image.print.background < np.median(image.gray) / 2)
    closed = cv2.dilate(is_wall.view(np.uint8), np.ones((_RULE_WIDTH, _RULE_WIDTH), np.uint8))
    statistics = cv2.connectedComponentsWithStats(1 - closed, connectivity=4)[2]
    return sorted(
        Region(left - _RULE_WIDTH, top - _RULE_WIDTH, left + width + _RULE_WIDTH, top + height + _RULE_WIDTH)
        for left, top, width, height, area in statistics[1:].tolist()
        if _MIN_BOX_EDGE <= height <= _MAX_BOX_HEIGHT
        and _MIN_BOX_EDGE <= width <= _MAX_BOX_ASPECT_RATIO * height
        and area >= _MIN_BOX_FILL * width * height
    )


def _group_boxes(boxes: list[Region]) -> list[list[Region]]:
    """Return `boxes`, which are sorted by their left edges, as rows of adjacent boxes of equal size."""
    rows: list[list[Region]] = []
    for box in boxes:
        row = next((row for row in rows if _is_next_box(row[-1], box)), None)
        if row:
            row.append(box)
        else:
            rows.append([box])
    return rows


def _is_next_box(previous: Region, box: Region) -> bool:
    width_difference = (box.right - box.left) - (previous.right - previous.left)
    differences = (box.top - previous.top, box.bottom - previous.bottom, width_difference)
    is_similar = max(map(abs, differences)) <= _MAX_SIZE_DIFFERENCE * (box.bottom - box.top)
    return is_similar and abs(box.left - previous.right) <= _MAX_BOX_GAP


def _is_comb(row: list[Region], rows: list[list[Region]]) -> bool:
    """Return whether `row` has several narrow boxes, and is not one of the long `rows` of a grid."""
    region = _unite_regions(row)
    if len(row) < 2 or region.right - region.left > _MAX_COMB_BOX_ASPECT_RATIO * len(row) * (
        region.bottom - region.top
    ):
        return False
    neighbors = (other[0] for other in rows if other is not row and len(other) > 1)
    is_stacked = any(
        min(abs(other.top - region.bottom), abs(other.bottom - region.top)) <= _MAX_BOX_GAP
        and region.left - _MAX_BOX_GAP <= other.left < region.right
        for other in neighbors
    )
    return not is_stacked or len(row) <= _MIN_BODY_EDGE + 1


def _is_blank(region: Region, image: DeskewedImage) -> bool:
    return bool(image.lines.text[to_slices(region)].mean() < _MAX_BLANK_INK_FRACTION)


def _unite_regions(regions: list[Region]) -> Region:
    lefts, tops, rights, bottoms = zip(*regions, strict=True)
    return Region(min(lefts), min(tops), max(rights), max(bottoms))


def _convert_region(region: Region, image: DeskewedImage, page: DocumentPage) -> Box:
    """Return the box in `page` for `region` of its deskewed `image`."""
    left, top, right, bottom = transform_region(region, np.linalg.inv(image.homography))
    return clip_box((left, top, right - left, bottom - top), page.size)


def _add_margin(box: Box, page: DocumentPage) -> Box:
    margin = _NUMBER_MARGIN * box["height"]
    rectangle = (box["x"] - 2 * margin, box["y"] - margin, box["width"] + 4 * margin, box["height"] + 2 * margin)
    return clip_box(rectangle, page.size)


def _compute_reading_order(box: Box, all_boxes: list[Box]) -> tuple[int, int]:
    """Return the top of the highest of `all_boxes` that is beside the center of `box`, and then the x of `box`."""
    y = box["y"] + box["height"] / 2
    return min(other["y"] for other in all_boxes if other["y"] <= y <= other["y"] + other["height"]), box["x"]
