"""Finds the cells that a page does not show: cut off by its edge, or covered by a finger or a piece of paper."""

import itertools
from collections.abc import Iterator

import cv2
import numpy as np

from app.ocr.forms.alignment import AlignedPage
from app.ocr.forms.field_layout import FieldLayout
from app.ocr.forms.geometry import expand_region, to_slices
from app.ocr.forms.print_image import create_kernel, extract_lines
from app.ocr.forms.reference import Reference
from app.ocr.tables.boxes import Region
from app.runtime.runner import Array
from app.vision.decode import Pixels

# Lengths in layout pixels.
_CELL_INSET = 3
_RULE_TOLERANCE = 3
_MIN_LINE_LENGTH = 7
_SHADE_STEP = 4
_SHADE_WINDOW = 61  # shade steps

_MIN_LINE_DARKNESS = 9  # of 255
_MIN_DRAWN_DARKNESS = 30
_MIN_DRAWN_COVERAGE = 0.9
_MIN_VISIBLE_COVERAGE = 0.4
_MIN_PRINT_DARKNESS = 60
_MIN_PRINT_AREA = 60
_MIN_VISIBLE_PRINT_FRACTION = 0.3
# A cover changes the logarithm of the background by this much, in this fraction of a cell's area.
_BLANK_CELL_SHADE = (0.07, 0.4)
_WRITTEN_CELL_SHADE = (0.3, 0.15)


class VisibilityChecker:
    """Compares the print and the background around each cell of the `aligned` page with those of `reference`."""

    def __init__(self, aligned: AlignedPage, reference: Reference) -> None:
        self._aligned = aligned
        self._reference = reference
        darkness = aligned.print.darkness
        reference_darkness = reference.image.print.darkness
        self._page_lines = {}
        self._reference_lines = {}
        for is_vertical in (False, True):
            page_lines = extract_lines(darkness, _MIN_LINE_LENGTH, is_vertical=is_vertical)
            reference_lines = extract_lines(reference_darkness, _MIN_LINE_LENGTH, is_vertical=is_vertical)
            self._page_lines[is_vertical] = page_lines > _MIN_LINE_DARKNESS
            self._reference_lines[is_vertical] = reference_lines > _MIN_DRAWN_DARKNESS
        page_shade = _compute_shade(aligned.print.background)
        # A shaded cell is in both images, and a shadow on the reference image is not on the page.
        shade = np.minimum(np.abs(page_shade), np.abs(page_shade - _compute_shade(reference.image.print.background)))
        self._shade = cv2.resize(shade, darkness.shape[::-1])

    def is_visible(self, field: FieldLayout, cell: Region, *, is_blank: bool) -> bool:
        """Return whether the page shows all of `cell` of `field`. Less evidence hides one that `is_blank`."""
        interior = to_slices(expand_region(cell, -_CELL_INSET, -_CELL_INSET))
        min_shade, max_shaded_fraction = _BLANK_CELL_SHADE if is_blank else _WRITTEN_CELL_SHADE
        if not self._aligned.is_inside[interior].all():
            return False
        if (self._shade[interior] > min_shade).mean() > max_shaded_fraction:
            return False
        coverages = list(self._measure_rule_coverages(field, cell))
        if coverages:
            return min(coverages) >= _MIN_VISIBLE_COVERAGE
        return not is_blank or self._has_surrounding_print(cell)

    def _measure_rule_coverages(self, field: FieldLayout, cell: Region) -> Iterator[float]:
        """Yield the fraction that the page shows of each rule of `cell`, and of each third of a horizontal one."""
        thirds = itertools.pairwise(np.linspace(cell.left + _CELL_INSET, cell.right - _CELL_INSET, 4))
        segments = [
            (Region(left, y - _RULE_TOLERANCE, right, y + _RULE_TOLERANCE + 1), False)
            for (left, right), y in itertools.product(thirds, (cell.top, cell.bottom))
        ]
        segments += [
            (
                Region(x - _RULE_TOLERANCE, cell.top + _CELL_INSET, x + _RULE_TOLERANCE + 1, cell.bottom - _CELL_INSET),
                True,
            )
            for x in (cell.left, *field.dividers, cell.right)
        ]
        for segment, is_vertical in segments:
            if not (is_vertical or field.has_ruled_rows):
                continue
            window = to_slices(segment)
            across_axis = int(is_vertical)
            is_drawn = self._reference_lines[is_vertical][window].any(axis=across_axis).mean() >= _MIN_DRAWN_COVERAGE
            if is_drawn and self._aligned.is_inside[window].all():
                yield float(self._page_lines[is_vertical][window].any(axis=across_axis).mean())

    def _has_surrounding_print(self, cell: Region) -> bool:
        """Return whether the page has the reference's print around `cell`, or the reference has none."""
        margin = (cell.bottom - cell.top) / 2
        window = to_slices(expand_region(cell, margin, margin))
        is_print = self._reference.is_print[window] & (
            self._reference.image.print.darkness[window] > _MIN_PRINT_DARKNESS
        )
        if is_print.sum() < _MIN_PRINT_AREA:
            return True
        page_darkness = cv2.dilate(
            self._aligned.print.darkness[window], create_kernel(_RULE_TOLERANCE, _RULE_TOLERANCE)
        )
        return bool((page_darkness[is_print] > _MIN_PRINT_DARKNESS / 2).mean() >= _MIN_VISIBLE_PRINT_FRACTION)


def _compute_shade(background: Pixels) -> Array:
    """Return the logarithm of `background` over its local median, at a lower resolution."""
    small = np.ascontiguousarray(background[::_SHADE_STEP, ::_SHADE_STEP])
    return np.asarray(np.log(small.astype(np.float32) / cv2.medianBlur(small, _SHADE_WINDOW)))
