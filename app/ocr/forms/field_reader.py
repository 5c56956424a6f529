"""Recognizes the cells of one field in its image, with the cell reader of `app.ocr.tables`."""

import itertools
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from app.ocr.decoding import decode_lines
from app.ocr.detector import detect_characters
from app.ocr.forms.field_image import FieldImage
from app.ocr.forms.field_layout import FieldLayout
from app.ocr.forms.row_matching import assign_rows
from app.ocr.hypotheses import Hypotheses, strip_leading_signs
from app.ocr.networks import OcrNetworks
from app.ocr.pattern import Pattern
from app.ocr.pyramid import Pyramid
from app.ocr.recognizer import RecognizedNumber
from app.ocr.tables.boxes import Region
from app.ocr.tables.cell_content import Content
from app.ocr.tables.cell_decoder import CellDecoder
from app.ocr.tables.cell_line import CellLine, create_frames
from app.ocr.tables.grid import Grid, GridCell
from app.ocr.tables.marks import MarkKind
from app.ocr.tables.outline import Outline
from app.ocr.tables.rectification import RectifiedPage, rectify_page
from app.ocr.tables.rules import Rule
from app.ocr.tables.table_reader import read_grid
from app.runtime.runner import Array

_DETECTION_CELL_HEIGHT = 28  # pixels
_MIN_TOP_SCORE = 0.5
_MIN_DIGIT_PROBABILITY = 0.6
_EXCESS_DIGITS_PRIOR = 0.01
_PADDING_SIGNS = "-×+/=:"
_PADDING_CLEARANCE = 0.15  # digit heights
_MAX_OVERFLOW = 0.3


class FieldCell(NamedTuple):
    region: Region
    """In pixels of the field's image."""
    content: Content
    numbers: list[RecognizedNumber]
    is_blank: bool = False
    """Whether it has not even padding."""
    is_complete: bool = True
    """False if a comb field has more written boxes than `numbers` has digits."""


class FieldReader:
    """Reads `field` from its `image`, preferring texts that match `pattern`."""

    def __init__(self, field: FieldLayout, image: FieldImage, networks: OcrNetworks, pattern: Pattern | None) -> None:
        self._field = field
        self._image = image
        self._networks = networks
        self._pattern = pattern

    def read_cells(self) -> list[FieldCell]:
        """Return the field's cells, row by row."""
        regions = [self._image.convert_region(cell) for cell in self._field.list_cells()]
        structure = self._find_characters()
        if self._field.definition.shape is not None or not self._has_padding():
            return self._read_grid(structure) if structure else list(map(self._build_undetected_cell, regions))
        region = regions[0]
        cell = self._read_padded_cell(region, structure) if structure else self._build_undetected_cell(region)
        is_padding = cell.content == "unreadable" and self._image.has_only_crosses(region)
        return [FieldCell(region, "empty", []) if is_padding else cell]

    def _build_undetected_cell(self, region: Region) -> FieldCell:
        return FieldCell(region, "unreadable" if self._image.has_tall_ink(region) else "empty", [], is_blank=True)

    def _has_padding(self) -> bool:
        """Return whether a dash before the number would be padding, and not a minus sign."""
        if self._pattern is None:
            return bool(self._field.dividers)
        return not self._pattern.match_prefix("-") and (bool(self._field.dividers) or self._is_integer(self._pattern))

    def _is_integer(self, pattern: Pattern) -> bool:
        return any(pattern.match("0" * length) for length in range(1, 21))

    def _find_characters(self) -> RectifiedPage | None:
        # The detector doubles the resolution twice if any mark is small, which costs most of a table's time.
        is_table = self._field.definition.shape is not None
        scale = np.clip(_DETECTION_CELL_HEIGHT / self._image.cell_height, 0.5, 1) if is_table else 1
        reduced = Pyramid(self._image.pyramid.resize(scale))
        detections = detect_characters(reduced, self._networks.run_detector).transform(1 / scale, 0)
        if not len(detections):
            return None
        # A field is known to be for writing, so its best character counts even if it is faint.
        detections = replace(detections, scores=detections.scores * max(1, _MIN_TOP_SCORE / detections.scores.max()))
        weights = detections.digit_scores**2
        digit_height = float(np.quantile(detections.digit_heights, 0.5, weights=weights, method="inverted_cdf"))
        return rectify_page(self._image.pyramid, detections, 1, digit_height)

    def _read_grid(self, structure: RectifiedPage) -> list[FieldCell]:
        image = self._image
        centers = structure.detections.centers
        column_count = len(image.x_edges) - 1
        columns = np.searchsorted(image.x_edges, centers.real) - 1
        columns[(columns == column_count) | (structure.kinds == MarkKind.SPECK)] = -1
        characters = replace(structure.characters, y=centers.imag)
        rows, offsets = assign_rows(characters, columns, image.y_edges, is_ruled=image.has_ruled_rows)
        offsets = np.pad(offsets, (0, column_count - len(offsets)))

        regions = []
        grid_rows = []
        for row, (top, bottom) in enumerate(itertools.pairwise(image.y_edges)):
            grid_row = []
            for column, (left, right) in enumerate(itertools.pairwise(image.x_edges)):
                regions.append(Region(left, top + offsets[column], right, bottom + offsets[column]))
                indices = np.flatnonzero((rows == row) & (columns == column))
                grid_row.append(GridCell(_rectify_region(regions[-1], structure), indices))
            grid_rows.append(grid_row)
        first = grid_rows[0][0].region
        last = grid_rows[-1][-1].region
        boundaries = [Rule.from_position(first.left), Rule.from_position(last.right)]
        outline = Outline(boundaries, first.top, last.bottom, is_ruled=False)
        no_combs = np.zeros(len(centers), bool)
        decoder = CellDecoder(structure, image.pyramid, self._networks.run_recognizer, self._pattern, no_combs, [])
        cells = itertools.chain.from_iterable(read_grid(Grid(outline, grid_rows), decoder))
        return [
            FieldCell(region, cell.content, cell.numbers, is_blank=not len(grid_cell.character_indices))
            for region, cell, grid_cell in zip(regions, cells, itertools.chain.from_iterable(grid_rows), strict=True)
        ]

    def _read_padded_cell(self, region: Region, structure: RectifiedPage) -> FieldCell:
        """Read the one number in `region`, without the crosses and dashes around it."""
        is_inside = region.contains(structure.detections.centers) & (structure.kinds != MarkKind.SPECK)
        is_glyph = is_inside & (structure.kinds == MarkKind.GLYPH)
        if not is_glyph.any():
            return FieldCell(region, "empty", [], is_blank=not is_inside.any())
        cell = _rectify_region(region, structure)
        window = _select_window(cell, structure, is_glyph, is_inside & ~is_glyph)
        text_line = CellLine(structure.detections[is_glyph], 1, create_frames([cell], structure.warp)[0], window)
        [line] = decode_lines([text_line], self._image.pyramid, self._networks.run_recognizer, self._pattern)
        hypotheses = strip_leading_signs(line.joined.hypotheses, _PADDING_SIGNS)
        if self._field.dividers:
            hypotheses = _discount_excess_digits(hypotheses, len(self._field.dividers) + 1)
        word = replace(line.joined, hypotheses=hypotheses)
        numbers = list(replace(line, words=[word]).build_numbers(self._pattern))
        if not numbers:
            is_padding = bool(line.raw_text.strip()) and not line.raw_text.strip(_PADDING_SIGNS + " ")
            return FieldCell(region, "empty" if is_padding else "unreadable", [])
        glyph_x = structure.detections.centers.real[is_glyph]
        is_digit = structure.detections.digit_probabilities[is_glyph] > _MIN_DIGIT_PROBABILITY
        written_box_count = len(np.unique(np.searchsorted(self._image.dividers, glyph_x[is_digit])))
        is_complete = sum(len(number.characters) for number in numbers) >= written_box_count
        return FieldCell(region, "numbers", numbers, is_complete=is_complete)


def _discount_excess_digits(hypotheses: Hypotheses, box_count: int) -> Hypotheses:
    """Return `hypotheses`, reweighted against those with more digits than `box_count`."""
    weights: Hypotheses = {}
    for texts, probability in hypotheses.items():
        has_excess = sum(map(str.isdigit, "".join(texts))) > box_count
        weights[texts] = probability * (_EXCESS_DIGITS_PRIOR if has_excess else 1)
    # The probability of the texts that the decoder pruned stays unassigned.
    total = sum(weights.values()) + max(0, 1 - sum(hypotheses.values()))
    return {texts: weight / total for texts, weight in weights.items()}


def _rectify_region(region: Region, structure: RectifiedPage) -> Region:
    x = (region.left + region.right) / 2
    y = (region.top + region.bottom) / 2
    midpoints = np.array([region.left + 1j * y, x + 1j * region.top, region.right + 1j * y, x + 1j * region.bottom])
    left, top, right, bottom = structure.warp.rectify_points(midpoints).tolist()
    return Region(left.real, top.imag, right.real, bottom.imag)


def _select_window(cell: Region, structure: RectifiedPage, is_glyph: Array, is_padding: Array) -> Region:
    """Return the part of `cell` that has its glyphs, which may overflow it, and not the padding on either side."""
    glyphs = structure.characters[is_glyph].bounds
    padding_x = structure.characters.centers.real[is_padding]
    left = glyphs.left - _PADDING_CLEARANCE if (padding_x < glyphs.left).any() else min(cell.left, glyphs.left)
    right = glyphs.right + _PADDING_CLEARANCE if (padding_x > glyphs.right).any() else max(cell.right, glyphs.right)
    top = max(cell.top - _MAX_OVERFLOW, min(cell.top, glyphs.top - _PADDING_CLEARANCE))
    bottom = min(cell.bottom + _MAX_OVERFLOW, max(cell.bottom, glyphs.bottom + _PADDING_CLEARANCE))
    return Region(left, top, right, bottom)
