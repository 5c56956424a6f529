"""Rotated rectangles on a page, in which a value's text runs from left to right."""

import cmath
import math
from collections.abc import Sequence
from typing import NamedTuple, Self, TypedDict, cast

from app.ocr.forms.response import FormValue
from app.ocr.review.document import Value
from app.runtime.prediction import Box


class RotatedBox(TypedDict):
    """A rectangle around (`center_x`, `center_y`) in pixels of the page, rotated clockwise by `angle` degrees."""

    center_x: float
    center_y: float
    width: float
    height: float
    angle: float


class UprightRegion(NamedTuple):
    """A rectangle in the coordinates of a page that is rotated counterclockwise by `angle` degrees about its origin."""

    left: float
    top: float
    right: float
    bottom: float
    angle: float

    @classmethod
    def from_points(cls, points: Sequence[complex], angle: float) -> Self:
        """Return the region around `points`, which are in pixels of the page."""
        direction = cmath.rect(1, math.radians(angle))
        x = [(point / direction).real for point in points]
        y = [(point / direction).imag for point in points]
        return cls(min(x), min(y), max(x), max(y), angle)

    @classmethod
    def from_box(cls, box: Box, angle: float) -> Self:
        """Return the region of `box`. `angle` is a multiple of 90."""
        origin = complex(box["x"], box["y"])
        return cls.from_points([origin, origin + complex(box["width"], box["height"])], angle)

    @property
    def width(self) -> float:
        return self.right - self.left

    @property
    def height(self) -> float:
        return self.bottom - self.top

    @property
    def center(self) -> complex:
        return complex(self.left + self.right, self.top + self.bottom) / 2

    def contains(self, point: complex) -> bool:
        return self.left <= point.real <= self.right and self.top <= point.imag <= self.bottom

    def measure_x_overlap(self, other: UprightRegion) -> float:
        """Return the width that both regions cover, which is negative if there is a gap between them."""
        return min(self.right, other.right) - max(self.left, other.left)

    def expand(self, x_margin: float, y_margin: float) -> UprightRegion:
        left, top, right, bottom, angle = self
        return UprightRegion(left - x_margin, top - y_margin, right + x_margin, bottom + y_margin, angle)

    def unite(self, other: UprightRegion) -> UprightRegion:
        return UprightRegion.from_points(self._list_page_corners() + other._list_page_corners(), self.angle)

    def to_box(self) -> Box:
        """Return the axis-aligned box around this region, in pixels of the page."""
        bounds = UprightRegion.from_points(self._list_page_corners(), 0)
        return {
            "x": round(bounds.left),
            "y": round(bounds.top),
            "width": round(bounds.width),
            "height": round(bounds.height),
        }

    def to_rotated_box(self) -> RotatedBox:
        center = self.center * cmath.rect(1, math.radians(self.angle))
        return {
            "center_x": round(center.real, 1),
            "center_y": round(center.imag, 1),
            "width": round(self.width, 1),
            "height": round(self.height, 1),
            "angle": round(self.angle, 1),
        }

    def _list_page_corners(self) -> list[complex]:
        direction = cmath.rect(1, math.radians(self.angle))
        return [complex(x, y) * direction for x in (self.left, self.right) for y in (self.top, self.bottom)]


def has_size(box: Box) -> bool:
    return box["width"] > 0 and box["height"] > 0


def locate_value(value: Value, page_angle: float) -> UprightRegion | None:
    """Return the region of `value` on a page whose text has `page_angle`, or None if it has no position."""
    if not has_size(value["box"]):
        return None
    corners = [complex(x, y) for x, y in cast(FormValue, value).get("corners", [])]
    if len(corners) != 4:
        return UprightRegion.from_box(value["box"], page_angle)
    top_left, top_right, bottom_right, bottom_left = corners
    angle = math.degrees(cmath.phase(top_right - top_left + bottom_right - bottom_left))
    return UprightRegion.from_points(corners, angle)
