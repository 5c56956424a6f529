"""Layout analysis: estimates the text direction, groups characters into text lines, and groups numbers into rows.

A chain is an array of indices of adjacent detections, in reading order. `centers` is always the detections' centers
in upright coordinates: divided by the text direction, so that x runs along the text.
"""

import cmath
import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from app.ocr.detector import CharacterDetections
from app.runtime.runner import Array

# Lengths in digit heights.
_MAX_CHARACTER_GAP = 2.0
_MAX_CHARACTER_Y_STEP = 0.58
_MAX_ROW_Y_STEP = 0.62
_MAX_DISTANCE_TO_DIGIT = 5.0  # Includes the sign of "-CHF 12".
_MAX_TEXT_LINE_LENGTH = 80
_ROW_ALIGNMENT_TOLERANCE = 0.4
_CHAIN_END_MARGIN = 0.6
_CHAIN_RADIUS = 0.5
_PUNCTUATION_RADIUS = 0.95  # A comma hangs below its line.
_MAX_PUNCTUATION_HEIGHT = 0.6

_MAX_HEIGHT_RATIO = 2.1  # between neighbors in a chain
_GAP_COST = 0.15  # relative to the cost of a y step
_MIN_DIGIT_SCORE = 0.25

# Skew estimation. Angles are in radians.
_CONVERGED_SKEW = 0.04
_MAX_SKEW_SEARCH = 0.25
_SKEW_CANDIDATE_COUNT = 41
_SKEW_PRIOR_WEIGHT = 1.5
_MIN_CHAIN_SPREAD = 0.2
_FULL_WEIGHT_CHAIN_SCORE = 0.6  # Textures such as wood grain produce chains with lower scores.
_MIN_COMPARED_CHAIN_SCORE = 0.4
_MAX_COMPARED_CHAINS = 80


@dataclass(slots=True)
class _OpenChain:
    """A chain under construction, with its right edge and moving averages of its y and digit height."""

    indices: list[int]
    right: float
    y: float
    digit_height: float


def estimate_text_direction(detections: CharacterDetections, axis: complex) -> complex:
    """Return the reading direction of `detections` as a unit vector near `axis`, which is 1, 1j, -1 or -1j.

    The detector's directions give a first estimate. It is refined by the slope within chains, then by the alignment
    between chains.
    """
    votes = detections.directions / axis
    folded_votes = np.abs(votes.real) + 1j * votes.imag * np.sign(votes.real)  # Opposite directions agree.
    vote_sum = complex(detections.scores**2 @ folded_votes) + 0.5  # The constant is a prior for `axis` itself.
    direction = axis * vote_sum / abs(vote_sum)
    for _ in range(2):  # A better direction gives better chains.
        centers = detections.centers / direction
        chains = _build_chains(detections, centers)
        skew, weight = _estimate_skew_within_chains(chains, detections, centers, cmath.phase(axis / direction))
        direction *= cmath.exp(1j * skew)
        if abs(skew) < _CONVERGED_SKEW:
            break
    max_skew = np.clip(0.7 / weight**0.5, _CONVERGED_SKEW, _MAX_SKEW_SEARCH)
    return direction * cmath.exp(1j * _estimate_skew_between_chains(chains, detections, direction, max_skew))


def group_characters(detections: CharacterDetections, direction: complex) -> list[CharacterDetections]:
    """Group `detections` into text lines along `direction`, each in reading order. Letters far from any digit are
    dropped."""
    groups: list[CharacterDetections] = []
    centers = detections.centers / direction
    is_digit = detections.digit_scores > _MIN_DIGIT_SCORE
    for chain in _remove_overlapping_chains(_build_chains(detections, centers), detections, centers):
        if not is_digit[chain].any():
            continue
        x = centers.real[chain]
        digit_height = statistics.median(detections.digit_heights[chain].tolist())
        is_near_digit = np.abs(x[:, None] - x[is_digit[chain]]).min(axis=1) < _MAX_DISTANCE_TO_DIGIT * digit_height
        for is_near, positions in itertools.groupby(range(len(chain)), is_near_digit.__getitem__):
            if is_near:
                segment = chain[list(positions)]
                groups += [detections[part] for part in _split_long_chain(segment, centers, digit_height)]
    return groups


def group_into_rows(endpoints: Sequence[tuple[complex, complex]], digit_heights: Sequence[float]) -> list[list[int]]:
    """Group numbers into rows, and return their indices from top to bottom and from left to right.

    For each number, `endpoints` has the upright centers of its first and last character, and `digit_heights` its
    height in the same unit.
    """
    rows: list[list[int]] = []
    row_ends = np.empty(len(endpoints), complex)
    row_heights = np.empty(len(endpoints))
    for index in sorted(range(len(endpoints)), key=lambda index: endpoints[index][0].real):
        start, end = endpoints[index]
        height = digit_heights[index]
        row_count = len(rows)
        y_steps = np.abs(row_ends.imag[:row_count] - start.imag) / np.maximum(row_heights[:row_count], height)
        y_steps[row_ends.real[:row_count] > start.real + height] = np.inf
        if row_count and y_steps.min() < _MAX_ROW_Y_STEP:
            row_index = int(y_steps.argmin())
        else:
            row_index = row_count
            rows.append([])
        rows[row_index].append(index)
        row_ends[row_index] = end
        row_heights[row_index] = height
    return sorted(rows, key=lambda row: statistics.fmean(endpoints[index][0].imag for index in row))


def _split_long_chain(chain: Array, centers: Array, digit_height: float) -> list[Array]:
    """Split `chain` at the widest gap in its middle half, recursively, until no part is too long."""
    x = centers.real[chain]
    if x[-1] - x[0] < _MAX_TEXT_LINE_LENGTH * digit_height:
        return [chain]
    quarter = len(chain) // 4
    split_index = quarter + 1 + int(np.diff(x[quarter : len(chain) - quarter]).argmax())
    return [part for half in np.split(chain, [split_index]) for part in _split_long_chain(half, centers, digit_height)]


def _estimate_skew_within_chains(
    chains: list[Array], detections: CharacterDetections, centers: Array, prior_skew: float
) -> tuple[float, float]:
    """Return the weighted mean of `prior_skew` and the chains' least-squares angles, and the total weight."""
    angles = [prior_skew]
    weights = [_SKEW_PRIOR_WEIGHT]
    for chain in chains:
        offsets = (centers[chain] - centers[chain].mean()) / detections.digit_heights[chain].mean()
        spread = offsets.real @ offsets.real
        if spread > _MIN_CHAIN_SPREAD:
            angles.append(math.atan(offsets.real @ offsets.imag / spread))
            weights.append(spread * min(1, detections.scores[chain].mean() / _FULL_WEIGHT_CHAIN_SCORE) ** 8)
    return float(np.average(angles, weights=weights)), sum(weights)


def _estimate_skew_between_chains(
    chains: list[Array], detections: CharacterDetections, direction: complex, max_skew: float
) -> float:
    """Return the angle within `max_skew` of `direction` at which the most pairs of chains lie in one row."""
    chains = sorted(chains, key=lambda chain: -detections.scores[chain].sum())[:_MAX_COMPARED_CHAINS]
    chains = [chain for chain in chains if detections.scores[chain].max() > _MIN_COMPARED_CHAIN_SCORE]
    if len(chains) < 3:
        return 0
    chain_centers = np.array([detections.centers[chain].mean() for chain in chains]) / direction
    heights = np.array([detections.digit_heights[chain].mean() for chain in chains])
    first, second = np.triu_indices(len(chains), 1)
    offsets = (chain_centers[first] - chain_centers[second]) / np.maximum(heights[first], heights[second])
    angles = np.linspace(-max_skew, max_skew, _SKEW_CANDIDATE_COUNT)
    y_offsets = (offsets * np.exp(-1j * angles[:, None])).imag
    pair_counts = np.exp(-((y_offsets / _ROW_ALIGNMENT_TOLERANCE) ** 2)).sum(axis=1)
    # Any two chains align at some angle, so the gain over angle 0 must exceed one pair.
    is_significant = pair_counts.max() > 1.1 * pair_counts[len(angles) // 2] + 1.2
    return float(angles[pair_counts.argmax()]) if is_significant else 0


def _build_chains(detections: CharacterDetections, centers: Array) -> list[Array]:
    """Sweep from left to right, and append each detection to the nearest compatible chain or start a new one."""
    chains: list[_OpenChain] = []
    active_chains: list[_OpenChain] = []
    geometry = np.column_stack([centers.real, centers.imag, detections.widths / 2, detections.digit_heights]).tolist()
    for index in np.argsort(centers.real).tolist():
        x, y, half_width, digit_height = geometry[index]
        active_chains = [
            chain for chain in active_chains if x - chain.right < (_MAX_CHARACTER_GAP + 1) * chain.digit_height
        ]
        best_chain = None
        best_cost = math.inf
        for chain in active_chains:
            max_height = max(digit_height, chain.digit_height)
            y_step = abs(y - chain.y) / max_height
            gap = (x - half_width - chain.right) / max_height
            if y_step >= _MAX_CHARACTER_Y_STEP or gap >= _MAX_CHARACTER_GAP:
                continue
            cost = y_step + _GAP_COST * max(gap, 0)
            if cost < best_cost and max_height < _MAX_HEIGHT_RATIO * min(digit_height, chain.digit_height):
                best_chain = chain
                best_cost = cost
        if best_chain is None:
            chains.append(_OpenChain([index], x + half_width, y, digit_height))
            active_chains.append(chains[-1])
        else:
            best_chain.indices.append(index)
            best_chain.right = x + half_width
            best_chain.y = (best_chain.y + y) / 2
            best_chain.digit_height = 0.6 * best_chain.digit_height + 0.4 * digit_height
    return [np.array(chain.indices) for chain in chains]


def _remove_overlapping_chains(chains: list[Array], detections: CharacterDetections, centers: Array) -> list[Array]:
    """Drop each chain that lies mostly inside a larger chain's line image, where it would be recognized twice."""
    if len(chains) < 2:
        return chains
    weights = detections.scores * detections.digit_heights
    is_isolated = np.zeros(len(detections), bool)
    is_isolated[[chain[0] for chain in chains if len(chain) == 1]] = True
    is_covered = np.zeros(len(detections), bool)
    kept_chains = []
    for chain in sorted(chains, key=lambda chain: -weights[chain].sum()):
        if is_covered[chain].mean() > 0.5:
            continue
        kept_chains.append(chain)
        path = centers[chain]
        digit_height = statistics.median(detections.digit_heights[chain].tolist())
        margin = _CHAIN_END_MARGIN * digit_height
        is_in_x_range = (centers.real > path.real[0] - margin) & (centers.real < path.real[-1] + margin)
        is_punctuation = is_isolated & (detections.digit_heights < _MAX_PUNCTUATION_HEIGHT * digit_height)
        radii = np.where(is_punctuation, _PUNCTUATION_RADIUS, _CHAIN_RADIUS) * digit_height
        y_distances = np.abs(centers.imag - np.interp(centers.real, path.real, path.imag))
        is_covered |= is_in_x_range & (y_distances < radii)
    return kept_chains
