"""Cuts a field out of an aligned page, upright and without its rules."""

import cv2
import numpy as np

from app.ocr.forms.alignment import Alignment
from app.ocr.forms.crosses import is_cross
from app.ocr.forms.field_layout import FieldLayout
from app.ocr.forms.geometry import expand_region, measure_scale, to_slices
from app.ocr.forms.print_image import MAX_STROKE_WIDTH, PrintImage, create_kernel, extract_lines
from app.ocr.pyramid import Pyramid
from app.ocr.tables.boxes import Region
from app.runtime.runner import Array
from app.vision.decode import Pixels

# Lengths in cell heights.
_MARGIN = 0.6
_MIN_HORIZONTAL_RULE_LENGTH = 0.9
_MIN_VERTICAL_RULE_LENGTH = 0.8
_MIN_GLYPH_HEIGHT = 0.25

_MAX_CELL_HEIGHT = 96  # pixels of the result
_MIN_CELL_HEIGHT = 24
_MAX_AREA = 3_000_000
_MAX_SCALE = 4
_RULE_TOLERANCE = 4  # layout pixels
_MAX_CROSSING_LENGTH = 6
_RULE_ERASURE_GAIN = 2.5
_MIN_INK_DARKNESS = 30  # of 255
_MIN_FAINT_DARKNESS = 16
_MIN_RELATIVE_DARKNESS = 0.2  # of the darkest ink in the field
_MIN_INTERIOR_FRACTION = 0.15
_MIN_RULE_COVERAGE = 0.6


class FieldImage:
    """`field` of the page of `alignment`, at about the page's own resolution. `pyramid` is dark on white."""

    def __init__(self, field: FieldLayout, alignment: Alignment) -> None:
        margin = _MARGIN * min(field.cell_height, _MAX_CELL_HEIGHT)
        self._region = expand_region(field.region, margin, margin)
        area = (self._region.right - self._region.left) * (self._region.bottom - self._region.top)
        page_scale = measure_scale(alignment.homography, field.region)
        # A tall box, which may hold small writing, is never reduced below the layout's resolution.
        scale = min(max(page_scale, _MIN_CELL_HEIGHT / field.cell_height), max(1, _MAX_CELL_HEIGHT / field.cell_height))
        self.scale = min(scale, _MAX_SCALE, (_MAX_AREA / area) ** 0.5)
        self.cell_height = field.cell_height * self.scale
        gray, _ = alignment.render(self._region, self.scale)
        darkness = PrintImage.from_gray(gray, MAX_STROKE_WIDTH * max(1, self.scale)).darkness
        self.x_edges = self._convert_x(field.x_edges)
        self.y_edges = self._convert_y(field.y_edges)
        self.dividers = self._convert_x(np.array(field.dividers))
        self.has_ruled_rows = field.has_ruled_rows and self._shows_row_rules(darkness)
        """False also if the lines between the reference's rows are those of lined paper, which vary by copy."""
        rule_y = self.y_edges if self.has_ruled_rows else self.y_edges[[0, -1]]
        rule_x = np.concatenate([self.x_edges, self.dividers])
        darkness = self._erase_rules(darkness, rule_y, is_vertical=False)
        darkness = self._erase_rules(darkness, rule_x, is_vertical=True)
        if field.definition.shape is None:
            darkness = self._erase_other_marks(darkness, rule_x, rule_y)
        self._darkness = darkness
        self.pyramid = Pyramid(~darkness)

    def convert_region(self, region: Region) -> Region:
        """Convert `region` from layout pixels to those of this image."""
        left, right = self._convert_x(np.array([region.left, region.right]))
        top, bottom = self._convert_y(np.array([region.top, region.bottom]))
        return Region(left, top, right, bottom)

    def restore_region(self, region: Region) -> Region:
        """Convert `region` from the pixels of this image to layout pixels."""
        origin = (self._region.left, self._region.top) * 2
        return Region(*(offset + (edge - 0.5) / self.scale for offset, edge in zip(origin, region, strict=True)))

    def has_tall_ink(self, cell: Region) -> bool:
        """Return whether `cell`, in this image's pixels, has a mark that is as tall as a digit may be."""
        inset = _RULE_TOLERANCE * self.scale
        return bool(self._list_tall_marks(expand_region(cell, -inset, -inset)))

    def has_only_crosses(self, cell: Region) -> bool:
        """Return whether `cell` has marks that are as tall as a digit may be, and all of them are crosses."""
        marks = self._list_tall_marks(cell)
        return bool(marks) and all(map(is_cross, marks))

    def _list_tall_marks(self, region: Region) -> list[Array]:
        """Return a mask for each mark in `region` that is as tall as a digit may be."""
        is_ink = self._darkness[to_slices(region)] > _MIN_INK_DARKNESS
        _, labels, statistics, _ = cv2.connectedComponentsWithStats(is_ink.view(np.uint8))
        min_height = _MIN_GLYPH_HEIGHT * min(self.cell_height, _MAX_CELL_HEIGHT)
        return [
            labels[top : top + height, left : left + width] == label
            for label, (left, top, width, height, _) in enumerate(statistics[1:].tolist(), 1)
            if height >= min_height
        ]

    def _convert_x(self, x: Array) -> Array:
        return np.asarray((x - self._region.left) * self.scale + 0.5)

    def _convert_y(self, y: Array) -> Array:
        return np.asarray((y - self._region.top) * self.scale + 0.5)

    def _mask_near(self, positions: Array, length: int) -> Array:
        """Return whether each of `length` pixels along one axis may be part of a rule at one of `positions`."""
        distances = np.abs(np.arange(length)[:, None] + 0.5 - positions).min(axis=1)
        return np.asarray(distances <= _RULE_TOLERANCE * self.scale + 1)

    def _shows_row_rules(self, darkness: Pixels) -> bool:
        if len(self.y_edges) == 2:
            return True
        lines = extract_lines(darkness, _MIN_HORIZONTAL_RULE_LENGTH * self.cell_height, is_vertical=False)
        is_rule = lines[:, round(self.x_edges[0]) : round(self.x_edges[-1]) + 1] > _MIN_INK_DARKNESS
        coverages = [is_rule[self._mask_near(y, len(is_rule))].any(axis=0).mean() for y in self.y_edges[1:-1]]
        return bool(np.median(coverages) > _MIN_RULE_COVERAGE)

    def _erase_other_marks(self, darkness: Pixels, rule_x: Array, rule_y: Array) -> Pixels:
        """Return `darkness` without the marks that are mostly outside the field, or are fragments of its rules."""
        height, width = darkness.shape
        is_interior = np.zeros(darkness.shape, bool)
        is_interior[to_slices(Region(self.x_edges[0], self.y_edges[0], self.x_edges[-1], self.y_edges[-1]))] = True
        is_interior &= ~self._mask_near(rule_y, height)[:, None] & ~self._mask_near(rule_x, width)
        peak_darkness = int(darkness[is_interior].max(initial=0))
        is_ink = darkness > max(_MIN_FAINT_DARKNESS, _MIN_RELATIVE_DARKNESS * peak_darkness)
        thickened = cv2.dilate(is_ink.view(np.uint8), create_kernel(3, 3))
        labels = np.asarray(cv2.connectedComponents(thickened)[1], np.intp)
        interior_areas = np.bincount(labels.ravel(), (is_ink & is_interior).ravel())
        is_kept = interior_areas > _MIN_INTERIOR_FRACTION * np.bincount(labels.ravel(), is_ink.ravel())
        return np.asarray(darkness * is_kept[labels])

    def _erase_rules(self, darkness: Pixels, positions: Array, *, is_vertical: bool) -> Pixels:
        """Return `darkness` without the lines near `positions`. A stroke that crosses one stays connected."""
        min_length = self.cell_height * (_MIN_VERTICAL_RULE_LENGTH if is_vertical else _MIN_HORIZONTAL_RULE_LENGTH)
        lines = extract_lines(darkness, min_length, is_vertical=is_vertical)
        is_near = self._mask_near(positions, darkness.shape[is_vertical])
        lines *= is_near if is_vertical else is_near[:, None]
        erased = cv2.addWeighted(darkness, 1, lines, -_RULE_ERASURE_GAIN, 0)
        crossing_length = _MAX_CROSSING_LENGTH * self.scale + 2
        kernel = create_kernel(1, crossing_length) if is_vertical else create_kernel(crossing_length, 1)
        return np.asarray(cv2.min(darkness, cv2.morphologyEx(erased, cv2.MORPH_CLOSE, kernel)), np.uint8)
