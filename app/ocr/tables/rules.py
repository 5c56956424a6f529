"""Finds the ruled lines on a canvas."""

import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import cv2
import numpy as np

from app.ocr.tables.canvas import RESOLUTION, Canvas
from app.runtime.runner import Array
from app.vision.decode import Pixels

_SAMPLE_STEP = 3  # canvas pixels between the samples of a rule
SAMPLE_SPACING = _SAMPLE_STEP / RESOLUTION

# Lengths in digit heights.
_MIN_HORIZONTAL_LENGTH = 2.6
_MIN_VERTICAL_LENGTH = 1.6  # The divider of a comb field is hardly taller than its digits.
_MIN_ERASED_LENGTH = 2.6  # A shorter stroke may be an undetected 1.
_MAX_GAP = 1.0
_MAX_THICKNESS = 0.6
_MAX_BEND = 0.07

_STRAIGHTNESS_STEP = 3  # samples
_MIN_DARKNESS = 8  # of 255
_MAX_TRIMMED_DARKNESS = 20
_MAX_TRIMMED_FRACTION = 0.35
_TEXTURE_WINDOW = 4 * RESOLUTION
_MIN_TEXTURE_DARKNESS = 22
_MIN_TEXTURE_FRACTION = 0.45
_MAX_RULE_COUNT = 600  # in each direction; the longest are kept
# A segment is part of the writing if most of it is inside characters, or if some is and its darkness is uneven.
_MAX_TEXT_FRACTION = 0.7
_MAX_UNEVEN_TEXT_FRACTION = 0.25
_MIN_EVEN_FRACTION = 0.6


@dataclass(frozen=True, eq=False)
class Rule:
    """A nearly horizontal or vertical line, which may have gaps, as samples in ascending order of `along`.

    For a horizontal rule, `along` has x coordinates and `across` has y coordinates. A vertical rule is the reverse.
    """

    along: Array
    across: Array
    darkness: float
    """The typical darkness, from 0 to 255. It is 0 for a boundary that is not drawn."""

    @classmethod
    def from_position(cls, position: float) -> Self:
        """Return a straight boundary at `position` that is not drawn."""
        return cls(np.zeros(1), np.array([position]), 0)

    @classmethod
    def concatenate(cls, parts: list[Self]) -> Self:
        """Return one rule for the collinear `parts`."""
        along, indices = np.unique(np.concatenate([part.along for part in parts]), return_index=True)
        across = np.concatenate([part.across for part in parts])[indices]
        return cls(along, across, max(parts, key=lambda part: part.length).darkness)

    @property
    def start(self) -> float:
        return float(self.along[0])

    @property
    def end(self) -> float:
        return float(self.along[-1])

    @property
    def length(self) -> float:
        return self.end - self.start

    @cached_property
    def position(self) -> float:
        """The mean of `across`."""
        return float(self.across.mean())

    @cached_property
    def is_straight(self) -> bool:
        """Whether most samples are in line with their neighbors. A rule may curve, but only gently."""
        step = min(_STRAIGHTNESS_STEP, (len(self.across) - 1) // 2)
        if step == 0:
            return False
        bends = self.across[: -2 * step] + self.across[2 * step :] - 2 * self.across[step:-step]
        return bool(np.median(np.abs(bends)) < _MAX_BEND)

    def interpolate(self, along: Array | float) -> Array:
        """Return the `across` coordinate at `along`. It is constant beyond the ends."""
        return np.asarray(np.interp(along, self.along, self.across))

    def measure_coverage(self, start: float, end: float) -> float:
        """Return the fraction of the interval from `start` to `end` in which this rule is drawn."""
        if not self.darkness:
            return 0
        sample_count = self.along.searchsorted(end) - self.along.searchsorted(start)
        return min(1, float(sample_count) * SAMPLE_SPACING / max(end - start, SAMPLE_SPACING))


def find_rules(darkness: Pixels, text_mask: Pixels, canvas: Canvas, *, is_vertical: bool) -> tuple[list[Rule], Pixels]:
    """Return the rules of one direction in `darkness`, in ascending position, and an image of their darkness.

    `text_mask` is nonzero inside characters. The image is slightly wider than the rules, so that it can erase them.
    """
    if is_vertical:
        origin = complex(canvas.origin.imag, canvas.origin.real)
        transposed = np.asarray(cv2.transpose(darkness), np.uint8)
        rules, image = _find_horizontal_rules(transposed, text_mask.T, origin, _MIN_VERTICAL_LENGTH)
        return rules, np.asarray(cv2.transpose(image), np.uint8)
    return _find_horizontal_rules(darkness, text_mask, canvas.origin, _MIN_HORIZONTAL_LENGTH)


def remove_textures(darkness: Pixels, text_mask: Pixels) -> Pixels:
    """Return `darkness` with 0 where much of it outside `text_mask` is dark, as on wood or cloth around a page."""
    is_dark = ((darkness > _MIN_TEXTURE_DARKNESS) & (text_mask == 0)) * np.uint8(255)
    dark_fractions = cv2.blur(is_dark, (_TEXTURE_WINDOW, _TEXTURE_WINDOW))
    return np.asarray(darkness * (dark_fractions < 255 * _MIN_TEXTURE_FRACTION), np.uint8)


def merge_collinear_rules(rules: list[Rule], tolerance: float) -> list[Rule]:
    """Merge the `rules` whose positions are within `tolerance` of a longer one's, and sort them by position."""
    groups: list[list[Rule]] = []
    positions = np.full(len(rules), np.inf)
    for rule in sorted(rules, key=lambda rule: -rule.length):
        distances = np.abs(positions - rule.position)
        if distances.min() < tolerance:
            groups[distances.argmin()].append(rule)
        else:
            positions[len(groups)] = rule.position
            groups.append([rule])
    merged = [group[0] if len(group) == 1 else Rule.concatenate(group) for group in groups]
    return sorted(merged, key=lambda rule: rule.position)


def _find_horizontal_rules(
    darkness: Pixels, text_mask: Pixels, origin: complex, min_length: float
) -> tuple[list[Rule], Pixels]:
    height, width = darkness.shape
    # Averaging along the rule suppresses noise, and the dilation tolerates a slope of a few degrees.
    averaged = cv2.blur(darkness, (_SAMPLE_STEP, 1))[:, _SAMPLE_STEP // 2 :: _SAMPLE_STEP]
    thickened = cv2.dilate(averaged, np.ones((3, 1), np.uint8))
    long_strokes = cv2.morphologyEx(thickened, cv2.MORPH_OPEN, _create_kernel(1, min_length / SAMPLE_SPACING))
    ridges = cv2.morphologyEx(long_strokes, cv2.MORPH_TOPHAT, _create_kernel(_MAX_THICKNESS * RESOLUTION + 3, 1))
    mask = (ridges >= _MIN_DARKNESS).astype(np.uint8)

    segment_labels = np.asarray(cv2.connectedComponents(mask)[1], np.int32)
    rows, columns = np.nonzero(mask)
    labels = segment_labels[rows, columns]
    is_text = text_mask[rows, columns * _SAMPLE_STEP + _SAMPLE_STEP // 2] > 0
    is_even = long_strokes[rows, columns] > thickened[rows, columns] // 2
    is_rule_segment = _classify_segments(labels, is_text, is_even)
    mask[rows, columns] = is_rule_segment[labels]

    bridged = cv2.dilate(mask, _create_kernel(1, _MAX_GAP / SAMPLE_SPACING))
    _, rule_labels, statistics, _ = cv2.connectedComponentsWithStats(bridged)
    is_kept = is_rule_segment[labels]
    rows = rows[is_kept]
    columns = columns[is_kept]
    labels = np.asarray(rule_labels[rows, columns], np.int32)
    rules = _build_rules(labels, rows, columns, ridges[rows, columns], origin)
    rules = [rule for rule in rules if len(rule.along) * SAMPLE_SPACING >= min_length - SAMPLE_SPACING]
    rules = sorted(rules, key=lambda rule: -rule.length)[:_MAX_RULE_COUNT]

    is_erased = statistics[labels, cv2.CC_STAT_WIDTH] * SAMPLE_SPACING >= _MIN_ERASED_LENGTH + _MAX_GAP
    image = np.zeros_like(ridges)
    image[rows, columns] = long_strokes[rows, columns] * is_erased
    full_size_image = cv2.resize(cv2.dilate(image, np.ones((1, 3), np.uint8)), (width, height))
    return sorted(rules, key=lambda rule: rule.position), np.asarray(full_size_image, np.uint8)


def _classify_segments(labels: Array, is_text: Array, is_even: Array) -> Array:
    """Return whether each segment is part of a rule. The arguments have one value for each pixel of the segments."""
    areas = np.bincount(labels)
    is_even_segment = np.bincount(labels, is_even) >= _MIN_EVEN_FRACTION * areas
    max_text_fractions = np.where(is_even_segment, _MAX_TEXT_FRACTION, _MAX_UNEVEN_TEXT_FRACTION)
    return np.asarray(np.bincount(labels, is_text) <= max_text_fractions * areas)


def _build_rules(labels: Array, rows: Array, columns: Array, values: Array, origin: complex) -> list[Rule]:
    """Return a rule for each of `labels`, through the centroid of its pixels in each of `columns`."""
    if not len(labels):
        return []
    column_count = columns.max() + 1
    keys, sample_indices = np.unique(labels.astype(np.int64) * column_count + columns, return_inverse=True)
    weights = values.astype(float) ** 2
    weight_sums = np.bincount(sample_indices, weights)
    across = origin.imag + (np.bincount(sample_indices, weights * rows) / weight_sums + 0.5) / RESOLUTION
    along = origin.real + (keys % column_count + 0.5) * SAMPLE_SPACING
    darkness = np.bincount(sample_indices, weights * values) / weight_sums
    boundaries = np.flatnonzero(np.diff(keys // column_count)) + 1
    parts = zip(*(np.split(samples, boundaries) for samples in (along, across, darkness)), strict=True)
    return list(itertools.starmap(_trim_rule, parts))


def _trim_rule(along: Array, across: Array, darkness: Array) -> Rule:
    """Return the rule with these samples, less any faint line of the background that happens to continue it."""
    typical_darkness = float(np.sort(darkness)[len(darkness) * 2 // 3])
    indices = np.flatnonzero(darkness >= min(_MAX_TRIMMED_DARKNESS, _MAX_TRIMMED_FRACTION * typical_darkness))
    samples = slice(indices[0], indices[-1] + 1)
    return Rule(along[samples], across[samples], typical_darkness)


def _create_kernel(height: float, width: float) -> Pixels:
    """Return a rectangular structuring element whose edges are odd, so that it is centered."""
    return np.ones((int(height) | 1, int(width) | 1), np.uint8)
