"""Snaps a field's box to the rules of the reference image, and finds its rows, columns and comb dividers."""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from app.ocr.forms.definition import FieldDefinition
from app.ocr.forms.geometry import to_slices
from app.ocr.forms.print_image import extract_lines
from app.ocr.tables.boxes import Region, find_runs
from app.runtime.runner import Array
from app.vision.decode import Pixels

_MIN_HORIZONTAL_RULE_LENGTH = 25  # layout pixels
_MIN_VERTICAL_RULE_LENGTH = 15
_MIN_RULE_DARKNESS = 24  # of 255
_FULL_RULE_DARKNESS = 70
_MIN_INK_DARKNESS = 30
_MIN_RULE_COVERAGE = 0.7
_MIN_DIVIDER_COVERAGE = 0.93
_MAX_RULE_WIDTH = 9
_MAX_SNAP_DISTANCE = 0.35  # cell heights
_MIN_COMB_BOX_WIDTH = 0.3  # cell heights

# The cost of dividing a table. An edge gains up to 1 on a rule, and loses up to the text weight on text. A cell loses
# the unevenness weight times the squared logarithm of its size over the mean size.
_TEXT_WEIGHT = 2
_UNEVENNESS_WEIGHT = 0.3
_MIN_CELL_FRACTION = 0.25  # of the mean size
_TEXT_BANDWIDTH = 0.1  # mean cell sizes
_MIN_TEXT_DENSITY = 0.05


class ReferenceLines(NamedTuple):
    """The darkness of the lines of the deskewed reference image, and a mask of its other ink."""

    horizontal_darkness: Pixels
    vertical_darkness: Pixels
    text: Array

    @classmethod
    def from_darkness(cls, darkness: Pixels) -> ReferenceLines:
        horizontal = extract_lines(darkness, _MIN_HORIZONTAL_RULE_LENGTH, is_vertical=False)
        vertical = extract_lines(darkness, _MIN_VERTICAL_RULE_LENGTH, is_vertical=True)
        is_rule = np.maximum(horizontal, vertical) > np.maximum(darkness // 2, _MIN_RULE_DARKNESS)
        return cls(horizontal, vertical, (darkness > _MIN_INK_DARKNESS) & ~is_rule)

    @property
    def is_rule(self) -> Array:
        return np.asarray(np.maximum(self.horizontal_darkness, self.vertical_darkness) > _MIN_RULE_DARKNESS)


@dataclass(frozen=True)
class FieldLayout:
    """The cells of a field, in layout pixels. A field that is no table has one cell."""

    definition: FieldDefinition
    x_edges: Array
    y_edges: Array
    dividers: list[float]
    """The x of each vertical rule inside a comb field, which has a box for each character."""
    has_ruled_rows: bool

    @property
    def region(self) -> Region:
        return Region(self.x_edges[0], self.y_edges[0], self.x_edges[-1], self.y_edges[-1])

    @property
    def cell_height(self) -> float:
        return float(np.median(np.diff(self.y_edges)))

    def list_cells(self) -> list[Region]:
        """Return the cells, row by row."""
        return [
            Region(left, top, right, bottom)
            for top, bottom in itertools.pairwise(self.y_edges.tolist())
            for left, right in itertools.pairwise(self.x_edges.tolist())
        ]


def build_field_layout(definition: FieldDefinition, region: Region, lines: ReferenceLines) -> FieldLayout:
    """Return the layout of the field `definition`, whose box is `region` of the image that has `lines`."""
    row_count, column_count = definition.shape or (1, 1)
    cell_height = (region.bottom - region.top) / row_count
    snap_distance = _MAX_SNAP_DISTANCE * min(cell_height, (region.right - region.left) / column_count)
    columns = to_slices(region)[1]
    horizontal_lines = lines.horizontal_darkness[:, columns]
    row_coverage = (horizontal_lines > _MIN_RULE_DARKNESS).mean(axis=1)
    top, bottom = (_snap_edge(edge, row_coverage, snap_distance) for edge in (region.top, region.bottom))
    rows = to_slices(Region(0, top, 0, bottom))[0]
    vertical_lines = lines.vertical_darkness[rows].T
    column_coverage = (vertical_lines > _MIN_RULE_DARKNESS).mean(axis=1)
    left, right = (_snap_edge(edge, column_coverage, snap_distance) for edge in (region.left, region.right))

    x_edges = _divide_axis(left, right, column_count, vertical_lines, lines.text[rows].mean(axis=0))
    y_edges = _divide_axis(top, bottom, row_count, horizontal_lines, lines.text[:, columns].mean(axis=1))
    margin = _MIN_COMB_BOX_WIDTH * cell_height
    rule_x = _find_rules(column_coverage, _MIN_DIVIDER_COVERAGE) if definition.shape is None else []
    dividers = [x for x in rule_x if left + margin < x < right - margin]
    is_ruled = row_coverage[y_edges[1:-1].round().astype(int)] > _MIN_RULE_COVERAGE / 2
    return FieldLayout(definition, x_edges, y_edges, dividers, bool(2 * is_ruled.sum() >= len(is_ruled)))


def _find_rules(coverage: Array, min_coverage: float) -> list[float]:
    """Return the center of each narrow run in which `coverage` reaches `min_coverage`."""
    runs = find_runs(coverage >= min_coverage)
    return [(start + stop - 1) / 2 for start, stop in runs if stop - start <= _MAX_RULE_WIDTH]


def _snap_edge(edge: float, coverage: Array, max_distance: float) -> float:
    """Return the position of the rule that is nearest to `edge`, or `edge` if none is within `max_distance`."""
    positions = [rule for rule in _find_rules(coverage, _MIN_RULE_COVERAGE) if abs(rule - edge) <= max_distance]
    return min(positions, key=lambda position: abs(position - edge), default=edge)


def _divide_axis(start: float, stop: float, cell_count: int, line_darkness: Pixels, text_density: Array) -> Array:
    """Return the `cell_count` + 1 edges from `start` to `stop` with the least cost, by dynamic programming.

    For each position on the axis, `line_darkness` has a row of pixels, and `text_density` the fraction that is text.
    """
    mean_size = (stop - start) / cell_count
    if cell_count == 1 or mean_size < 1 / _MIN_CELL_FRACTION:
        return np.linspace(start, stop, cell_count + 1)
    positions = np.arange(round(start), round(stop) + 1).clip(0, len(text_density) - 1)
    density = cv2.GaussianBlur(text_density, (1, 0), 1, sigmaY=_TEXT_BANDWIDTH * mean_size).ravel()[positions]
    # The quantile ignores digits that are above each other. Faint lines, as on lined paper, gain little.
    rule_darkness = np.quantile(line_darkness[positions], 1 - _MIN_RULE_COVERAGE, axis=1)
    rule_gains = np.interp(rule_darkness, (_MIN_RULE_DARKNESS / 2, _FULL_RULE_DARKNESS), (0, 1))
    rule_gains = np.convolve(rule_gains, [0.25, 0.5, 0.25], "same")  # highest at a rule's center
    edge_costs = _TEXT_WEIGHT * density / max(density.max(), _MIN_TEXT_DENSITY) - rule_gains
    sizes = (positions - positions[:, None]) / mean_size  # (previous edge, next edge)
    size_costs = _UNEVENNESS_WEIGHT * np.log(sizes.clip(min=_MIN_CELL_FRACTION)) ** 2
    size_costs[sizes < _MIN_CELL_FRACTION] = np.inf

    costs = size_costs[0]
    predecessors = []
    for _ in range(cell_count - 1):
        totals = (costs + edge_costs)[:, None] + size_costs
        predecessors.append(totals.argmin(axis=0))
        costs = totals.min(axis=0)
    indices = [len(positions) - 1]
    for predecessor in reversed(predecessors):
        indices.append(predecessor[indices[-1]])
    return np.array([start, *positions[indices[:0:-1]], stop], float)
