"""Face regions as the Metadata Working Group (MWG) defines them.

A region's area is normalized, is given by its center, and refers to the pixels as the file stores them, before the
EXIF orientation is applied. A box is in pixels of the upright image.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from app.people.library.boxes import compute_iou, match_greedily
from app.people.xmp.packet import Element, Packet, add_fields, append_item, find_field, list_items, read_text
from app.runtime.prediction import Box
from app.vision.decode import Picture
from app.vision.exif import TRANSPOSED_ORIENTATIONS

REGIONS_PROPERTY = "mwg-rs:Regions"

# The orientations in which the stored x axis, or y axis, runs against its counterpart in the upright image.
_REVERSED_X_ORIENTATIONS = (2, 3, 7, 8)
_REVERSED_Y_ORIENTATIONS = (3, 4, 6, 7)
_AREA_FIELDS = ("stArea:x", "stArea:y", "stArea:w", "stArea:h")
_MAX_ASPECT_RATIO_ERROR = 0.03  # a RAW file's preview is cropped slightly differently from its sensor
_MIN_IOU = 0.25  # some programs' regions enclose the whole head


class Area(NamedTuple):
    center_x: float
    center_y: float
    width: float
    height: float


class FaceRegion(NamedTuple):
    name: str
    area: Area
    element: Element


def list_named_regions(packet: Packet) -> list[FaceRegion]:
    """Return the face regions of `packet` that have a name and a valid area."""
    regions = []
    for element in list_items(find_field(packet.find_property(REGIONS_PROPERTY), "mwg-rs:RegionList")):
        name = read_text(element, "mwg-rs:Name")
        area = Area(*(_read_number(find_field(element, "mwg-rs:Area"), field) for field in _AREA_FIELDS))
        is_valid = all(-1 <= value <= 2 for value in area) and min(area.width, area.height) > 0
        if name and is_valid and read_text(element, "mwg-rs:Type") in ("Face", ""):
            regions.append(FaceRegion(name, area, element))
    return regions


def append_region(packet: Packet, name: str, area: Area, image: Picture) -> None:
    """Add a face region to `packet`, which describes `image`."""
    region_info = packet.ensure_property(REGIONS_PROPERTY)
    if find_field(region_info, "mwg-rs:AppliedToDimensions") is None:
        width, height = _get_stored_size(image)
        dimensions = {"stDim:w": str(width), "stDim:h": str(height), "stDim:unit": "pixel"}
        add_fields(region_info, {"mwg-rs:AppliedToDimensions": dimensions})
    if find_field(region_info, "mwg-rs:RegionList") is None:
        add_fields(region_info, {"mwg-rs:RegionList": {}})
    region_list = find_field(region_info, "mwg-rs:RegionList")
    assert region_list is not None
    area_fields = dict(zip(_AREA_FIELDS, format_area(area), strict=True)) | {"stArea:unit": "normalized"}
    add_fields(append_item(region_list), {"mwg-rs:Name": name, "mwg-rs:Type": "Face", "mwg-rs:Area": area_fields})


def format_area(area: Area) -> list[str]:
    """Return the four numbers of `area` as they are written."""
    return [f"{value:.6f}" for value in area]


def convert_box_to_area(box: Box, image: Picture) -> Area:
    """Return the area of `box` in `image`."""
    width, height = box["width"] / image.size[0], box["height"] / image.size[1]
    area = Area(box["x"] / image.size[0] + width / 2, box["y"] / image.size[1] + height / 2, width, height)
    return _mirror_area(_transpose_area(area, image.orientation), image.orientation)


def match_regions(
    regions: Sequence[FaceRegion], boxes: Sequence[Box], image: Picture, packet: Packet
) -> dict[int, int]:
    """Return, by index in `regions` of `packet`, the index of the one of `boxes` that marks the same face of `image`.

    No region matches if the packet's dimensions show that the image has been cropped since.
    """
    dimensions = find_field(packet.find_property(REGIONS_PROPERTY), "mwg-rs:AppliedToDimensions")
    size = _read_number(dimensions, "stDim:w"), _read_number(dimensions, "stDim:h")

    def match_in_orientation(orientation: int) -> dict[int, int]:
        region_boxes = [_convert_area_to_box(region.area, image.size, orientation) for region in regions]
        overlaps = [compute_iou(region_box, box) for region_box in region_boxes for box in boxes]
        return match_greedily(np.reshape(overlaps, (len(regions), len(boxes))), _MIN_IOU)

    if not all(length > 0 for length in size) or _has_same_aspect_ratio(size, _get_stored_size(image)):
        return match_in_orientation(image.orientation)
    if _has_same_aspect_ratio(size, image.size):  # some programs write upright dimensions, and some upright areas too
        return max(match_in_orientation(image.orientation), match_in_orientation(1), key=len)
    return {}


def _convert_area_to_box(area: Area, image_size: tuple[int, int], orientation: int) -> Box:
    area = _transpose_area(_mirror_area(area, orientation), orientation)
    return {
        "x": round((area.center_x - area.width / 2) * image_size[0]),
        "y": round((area.center_y - area.height / 2) * image_size[1]),
        "width": round(area.width * image_size[0]),
        "height": round(area.height * image_size[1]),
    }


def _transpose_area(area: Area, orientation: int) -> Area:
    is_transposed = orientation in TRANSPOSED_ORIENTATIONS
    return Area(area.center_y, area.center_x, area.height, area.width) if is_transposed else area


def _mirror_area(area: Area, orientation: int) -> Area:
    return area._replace(
        center_x=1 - area.center_x if orientation in _REVERSED_X_ORIENTATIONS else area.center_x,
        center_y=1 - area.center_y if orientation in _REVERSED_Y_ORIENTATIONS else area.center_y,
    )


def _get_stored_size(image: Picture) -> tuple[int, int]:
    return image.size[::-1] if image.orientation in TRANSPOSED_ORIENTATIONS else image.size


def _has_same_aspect_ratio(first: tuple[float, float], second: tuple[float, float]) -> bool:
    return math.isclose(first[0] / first[1], second[0] / second[1], rel_tol=_MAX_ASPECT_RATIO_ERROR)


def _read_number(structure: Element | None, name: str) -> float:
    """Return NaN if the field `name` is missing or is no number."""
    try:
        return float(read_text(structure, name))
    except ValueError:
        return math.nan
