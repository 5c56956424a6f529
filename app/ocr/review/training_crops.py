"""Selects the part of a page that shows a checked value's text, and nothing else, as an example for training.

What the reader saw in the value's box is the evidence. Without such evidence there is no crop, since a wrong label
does more harm than a missing example.
"""

import math
import re
from typing import cast

from app.ocr.forms.response import FormValue
from app.ocr.review.document import ReviewDocument
from app.ocr.review.regions import UprightRegion, locate_value

# Margins in heights of the box. A number's box is tight, and a cell's borders on its neighbors.
_NUMBER_MARGINS = (0.35, 0.25)
_CELL_MARGINS = (0.08, 0.08)
_MAX_MISSED_CELL_CHARACTERS = 1
_MAX_CHANGED_FRACTION = 0.5
_MAX_UNITED_HEIGHT_RATIO = 1.5
_INNER_SIGNS = re.compile(r"(?<=[0-9?])[^0-9?]+(?=[0-9?])")


def select_training_crop(document: ReviewDocument, source: str, page_angle: float) -> UprightRegion | None:
    """Return the crop for the value at the JSON pointer `source`, or None if it has none."""
    value = document.values[source]
    correction = document.get_correction(value)
    text = value["text"]
    if not correction or not correction["is_checked"] or not text:
        return None
    if "drawn_box" in correction:
        return _add_margins(UprightRegion.from_box(correction["drawn_box"], page_angle), _CELL_MARGINS)
    region = locate_value(value, page_angle)
    read_text = correction["read_text"]
    if not region or not read_text:
        return None

    parent_source, _, index = source.rpartition("/")
    for is_left in (True, False):
        neighbor = document.values.get(f"{parent_source}/{int(index) + (-1 if is_left else 1)}")
        if neighbor is None or text == read_text:
            continue
        distance = _measure_edit_distance(read_text, text)
        neighbor_read_text = document.get_read_text(neighbor)
        united_read_text = neighbor_read_text + read_text if is_left else read_text + neighbor_read_text
        united_text = neighbor["text"] + text if is_left else text + neighbor["text"]
        separate_distance = distance + _measure_edit_distance(neighbor_read_text, neighbor["text"])
        if neighbor["text"] and _measure_edit_distance(united_read_text, united_text) < separate_distance:
            return None  # The user moved characters between the two.
        if _measure_edit_distance(united_read_text, text) < distance:
            neighbor_region = locate_value(neighbor, page_angle)
            if neighbor["text"] or not neighbor_region:
                return None
            max_height = _MAX_UNITED_HEIGHT_RATIO * max(region.height, neighbor_region.height)
            region = region.unite(neighbor_region)
            if region.height > max_height:
                return None  # They are not side by side.
            read_text = united_read_text

    is_cell = "status" in value
    is_repair = correction["was_in_failed_check"] and "?" not in read_text and text != read_text
    if is_repair and text not in cast(FormValue, value).get("candidates", []):
        return None  # The user may have corrected the writer's sum, and not the reading.
    missed_count = len(_INNER_SIGNS.sub("", text)) - len(_INNER_SIGNS.sub("", read_text))
    if missed_count > (_MAX_MISSED_CELL_CHARACTERS if is_cell else 0):
        return None  # The other characters may be outside the box.
    if _measure_edit_distance(read_text, text) > math.ceil(_MAX_CHANGED_FRACTION * len(text)):
        return None
    return _add_margins(region, _CELL_MARGINS if is_cell else _NUMBER_MARGINS)


def _add_margins(region: UprightRegion, margins: tuple[float, float]) -> UprightRegion:
    return region.expand(margins[0] * region.height, margins[1] * region.height)


def _measure_edit_distance(read_text: str, text: str) -> int:
    """Return the Levenshtein distance between the texts. A `?` in `read_text` matches any character."""
    if read_text == text:
        return 0
    distances = list(range(len(text) + 1))
    for read_character in read_text:
        previous_distances = distances
        distances = [previous_distances[0] + 1]
        for index, character in enumerate(text):
            substitution = previous_distances[index] + (read_character not in (character, "?"))
            distances.append(min(substitution, previous_distances[index + 1] + 1, distances[index] + 1))
    return distances[-1]
