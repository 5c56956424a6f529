"""Finds the rows of a table from its horizontal rules and its entries.

An entry is one text line in one column. A band is the area between two adjacent horizontal rules.
"""

import itertools
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from app.ocr.tables.boxes import Region, group_indices
from app.ocr.tables.outline import clip_rules
from app.ocr.tables.peaks import find_nearest, find_peaks
from app.ocr.tables.rules import Rule
from app.runtime.runner import Array

PADDING_WEIGHT = 0.3
"""The weight of an entry that is only a dash or a cross. A lighter one is a stray mark, and a heavier one is text."""

# Lengths in digit heights.
_MIN_PITCH = 1.1
_DEFAULT_PITCH = 2
_MIN_BAND_HEIGHT = 0.8
_MAX_CUT_DISTANCE = 0.22
_RULE_SNAP_DISTANCE = 1

# Lengths in row pitches.
_PEAK_BANDWIDTH = 0.2
_MAX_DIVIDED_ROW_DISTANCE = 0.42
_MIN_ROW_DISTANCE = 0.6
_WEAK_ROW_DISTANCES = (0.8, 0.5)  # the minimum to a neighbor, at each of `_WEAK_ROW_WEIGHTS`
_MIN_EMPTY_ROW_HEIGHT = 0.8
_MIN_REGULAR_ROW_HEIGHT = 0.92
_MIN_DOUBLE_ROW_HEIGHT = 1.8
_MIN_DOUBLE_ROW_DISTANCE = 1.45
_COLUMN_SHIFTS = np.linspace(-0.8, 0.8, 17)

_MIN_RULE_COVERAGE = 0.5
_MAX_CUT_FRACTION = 0.3
_MAX_DARKNESS_RATIO = 1.7  # between the rules around an empty row
_MIN_PRINTED_DARKNESS = 22  # of 255
_MIN_RULED_ROW_COUNT = 3
_MIN_NUMERIC_FRACTION = 0.25
_FULL_COLUMN_FRACTION = 0.6  # of the entries in the fullest column
_PITCH_QUANTILE = 0.4
_MIN_ROW_WEIGHT = 0.35
_MIN_MARGIN_ROW_WEIGHT = 0.65
_WEAK_ROW_FRACTION = 0.3  # of the highest weight of the rows in a band
_WEAK_ROW_WEIGHTS = (0.4, 0.8)  # fractions of their median weight


class Entries(NamedTuple):
    """N entries, as one array of shape (N,) per attribute. Those of one column are in ascending order of `y`."""

    centers: Array
    columns: Array
    weights: Array
    """How much each counts as evidence of a row, from 0 to 1."""
    is_numeric: Array

    @property
    def y(self) -> Array:
        return self.centers.imag

    def select(self, selection: Array) -> Self:
        return type(self)(*(values[selection] for values in self))


@dataclass(frozen=True)
class Row:
    y: float
    """The mean y of its entries."""
    upper_rule: Rule
    """The top of its band."""
    lower_rule: Rule


def find_rows(entries: Entries, horizontal_rules: list[Rule], region: Region) -> tuple[list[Row], float]:
    """Return the rows of the table in `region` from top to bottom, and the typical distance between them."""
    pitch = _estimate_pitch(entries)
    rules = _select_row_rules(horizontal_rules, entries, region)
    rows = _divide_bands(entries, rules, pitch)
    # A rule that divides the entries of one row is a crease or a stroke.
    false_rules = {
        lower.upper_rule
        for upper, lower in itertools.pairwise(rows)
        if lower.upper_rule is not upper.upper_rule and lower.y - upper.y < _MAX_DIVIDED_ROW_DISTANCE * pitch
    }
    if false_rules:
        rows = _divide_bands(entries, [rule for rule in rules if rule not in false_rules], pitch)
    return rows, pitch


def _divide_bands(entries: Entries, rules: list[Rule], pitch: float) -> list[Row]:
    """Return the rows of the bands between `rules`."""
    band_indices = np.zeros(len(entries.y), int)
    for rule in rules[1:-1]:
        band_indices += rule.interpolate(entries.centers.real) < entries.y
    bands = [entries.select(indices) for indices in group_indices(band_indices, len(rules) - 1)]
    is_fully_ruled = sum(bool(band.is_numeric.any()) for band in bands) >= _MIN_RULED_ROW_COUNT
    typical_height = min(pitch, float(np.median(np.diff([rule.position for rule in rules]))))
    rows = []
    for band, (upper_rule, lower_rule) in zip(bands, itertools.pairwise(rules), strict=True):
        height = lower_rule.position - upper_rule.position
        is_regular = _is_empty_row(upper_rule, lower_rule, typical_height)
        # Marks are common in the margin between two sets of rules.
        min_weight = _MIN_ROW_WEIGHT if is_regular else _MIN_MARGIN_ROW_WEIGHT
        if band.weights[band.weights > PADDING_WEIGHT].sum() >= min_weight:
            centers = _find_row_centers(band, height, pitch, is_fully_ruled=is_fully_ruled)
            rows += [Row(y, upper_rule, lower_rule) for y in centers]
        elif is_regular:
            rows.append(Row(upper_rule.position + height / 2, upper_rule, lower_rule))
    return rows


def _estimate_pitch(entries: Entries) -> float:
    """Return the typical distance between adjacent entries in the fullest columns, by preference those of numbers."""
    column_gaps = []
    has_numbers = []
    for indices in group_indices(entries.columns, entries.columns.max() + 1):
        column = entries.select(indices[entries.weights[indices] >= PADDING_WEIGHT])
        has_number = bool(len(column.y)) and column.is_numeric.mean() > _MIN_NUMERIC_FRACTION
        # Words among numbers are headings and notes, but dashes stand for numbers.
        is_value = column.is_numeric | (column.weights == PADDING_WEIGHT)
        gaps = np.diff(column.y[is_value] if has_number else column.y)
        if (gaps > _MIN_PITCH).any():
            column_gaps.append(gaps[gaps > _MIN_PITCH])
            has_numbers.append(has_number)
    if not column_gaps:
        return _DEFAULT_PITCH
    numeric_gaps = list(itertools.compress(column_gaps, has_numbers))
    # Sparse columns of numbers skip rows, and columns of text may have several lines to a row.
    if 2 * max(map(len, numeric_gaps), default=0) >= max(map(len, column_gaps)) or len(numeric_gaps) > 3:
        column_gaps = numeric_gaps
    min_count = _FULL_COLUMN_FRACTION * max(map(len, column_gaps))
    return float(np.median([np.quantile(gaps, _PITCH_QUANTILE) for gaps in column_gaps if len(gaps) >= min_count]))


def _select_row_rules(horizontal_rules: list[Rule], entries: Entries, region: Region) -> list[Rule]:
    """Return the top edge of `region`, the rules that run across it between its `entries`, and its bottom edge."""
    nearby_rules = [
        rule
        for rule in horizontal_rules
        if region.top - _RULE_SNAP_DISTANCE < rule.position < region.bottom + _RULE_SNAP_DISTANCE
    ]
    numbers = entries.select(entries.is_numeric)
    max_cut_count = max(1, _MAX_CUT_FRACTION * len(np.unique(numbers.columns)))
    rules = [Rule.from_position(region.top)]
    for rule in clip_rules(nearby_rules, region.left, region.right):
        cut_count = np.count_nonzero(np.abs(rule.interpolate(numbers.centers.real) - numbers.y) < _MAX_CUT_DISTANCE)
        if rule.measure_coverage(region.left, region.right) < _MIN_RULE_COVERAGE or cut_count > max_cut_count:
            continue
        if rule.position - rules[-1].position >= _MIN_BAND_HEIGHT:
            rules.append(rule)
        elif len(rule.along) > len(rules[-1].along):
            rules[-1] = rule
    if len(rules) == 1 or region.bottom - rules[-1].position >= _MIN_BAND_HEIGHT:
        rules.append(Rule.from_position(region.bottom))
    return rules


def _is_empty_row(upper_rule: Rule, lower_rule: Rule, typical_height: float) -> bool:
    """Return whether the empty band between the rules is a row, and not a margin or the inside of a double rule."""
    lighter, darker = sorted([upper_rule.darkness, lower_rule.darkness])
    relative_height = (lower_rule.position - upper_rule.position) / typical_height
    if darker < _MAX_DARKNESS_RATIO * lighter:
        return relative_height >= _MIN_EMPTY_ROW_HEIGHT
    # A faint line beside a dark one is of the paper, and not of the table.
    return lighter >= _MIN_PRINTED_DARKNESS and relative_height >= _MIN_REGULAR_ROW_HEIGHT


def _find_row_centers(band: Entries, height: float, pitch: float, *, is_fully_ruled: bool) -> list[float]:
    """Return the y of each row in `band`. Several text lines are one row, unless at least two look like rows.

    In a table that `is_fully_ruled`, only a line with a number looks like a row. Unless the band's `height` is enough
    for two rows, a line also needs two entries.
    """
    single_row = [float(np.average(band.y, weights=band.weights))]
    if np.ptp(band.y) < _MIN_ROW_DISTANCE * pitch or not band.is_numeric.any():
        return single_row
    if is_fully_ruled and height < _MIN_DOUBLE_ROW_DISTANCE * pitch:
        return single_row
    y = band.y - _estimate_column_shifts(band, pitch)
    peaks = find_peaks(y, band.weights, _PEAK_BANDWIDTH * pitch, _MIN_ROW_DISTANCE * pitch)
    labels = find_nearest(peaks, y)
    weights = np.bincount(labels, band.weights, len(peaks))
    is_wide = np.bincount(labels, band.weights >= PADDING_WEIGHT, len(peaks)) >= 2
    has_number = np.bincount(labels, band.is_numeric, len(peaks)) > 0
    is_row = has_number & is_wide & (weights >= _WEAK_ROW_FRACTION * weights.max())
    if height > _MIN_DOUBLE_ROW_HEIGHT * pitch:
        is_row |= has_number & (weights > 2 * _MIN_ROW_WEIGHT)
    if not is_fully_ruled:
        is_row |= is_wide
    if np.count_nonzero(is_row) < 2:
        return single_row
    # Marks that may be dashes make a row only if they are in most columns.
    has_text = np.bincount(labels, band.weights > PADDING_WEIGHT, len(peaks)) > 0
    weights[~has_text & (2 * np.bincount(labels, minlength=len(peaks)) < len(np.unique(band.columns)))] = 0
    return _remove_false_rows(peaks, weights, float(np.median(weights[is_row])), pitch)


def _remove_false_rows(peaks: Array, weights: Array, typical_weight: float, pitch: float) -> list[float]:
    """Return `peaks` without those of corrections and marks: weak ones near another, and any squeezed between two."""
    is_kept = weights >= _MIN_ROW_WEIGHT
    for index in np.argsort(weights):
        above = peaks[index] - peaks[:index][is_kept[:index]].max(initial=-np.inf)
        below = peaks[index + 1 :][is_kept[index + 1 :]].min(initial=np.inf) - peaks[index]
        is_squeezed = above + below < _MIN_DOUBLE_ROW_DISTANCE * pitch and weights[index] < typical_weight
        min_distance = np.interp(weights[index] / typical_weight, _WEAK_ROW_WEIGHTS, _WEAK_ROW_DISTANCES) * pitch
        if is_squeezed or min(above, below) < min_distance:
            is_kept[index] = False
    centers: list[float] = peaks[is_kept].tolist()
    return centers


def _estimate_column_shifts(band: Entries, pitch: float) -> Array:
    """Return the y offset of each entry's column from the fuller columns, as when columns are filled one at a time."""
    shifts = np.zeros(len(band.y))
    column_weights = np.bincount(band.columns, band.weights)
    reference_y = np.zeros(0)
    for column in np.argsort(-column_weights)[: np.count_nonzero(column_weights)]:
        is_in_column = band.columns == column
        y = band.y[is_in_column]
        weights = band.weights[is_in_column]
        if len(reference_y) and len(y) > 2:
            shifted_y = y - pitch * _COLUMN_SHIFTS[:, None]
            distances = (reference_y[find_nearest(reference_y, shifted_y)] - shifted_y) / pitch
            matches = np.exp(-((distances / _PEAK_BANDWIDTH) ** 2) / 2) @ weights
            shifts[is_in_column] = pitch * _COLUMN_SHIFTS[np.argmax(matches - np.abs(_COLUMN_SHIFTS))]
        is_reference = column_weights[band.columns] >= column_weights[column]
        reference_y = find_peaks(
            (band.y - shifts)[is_reference],
            band.weights[is_reference],
            _PEAK_BANDWIDTH * pitch,
            _MIN_ROW_DISTANCE * pitch,
        )
    return np.asarray(shifts - np.average(shifts, weights=band.weights))
