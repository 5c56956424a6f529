"""Tells a handwritten cross from other marks. The recognizer has one class for all letters, `X` among them."""

import numpy as np

from app.runtime.runner import Array

# Distances are in units of the mark's longer edge, beyond half the width of a stroke.
_MAX_STROKE_DISTANCE = 0.1
_MAX_GAP = 0.15
_MIN_EXPLAINED_FRACTION = 0.9
_MIN_CROSSING_SINE = 0.6
_MIN_ARM_FRACTION = 0.2  # of its stroke
_OPENING_FRACTIONS = (0.75, 1)  # of the distance from the crossing to the midpoint between two tips
_MIN_CLEARANCE = 0.05
_SAMPLE_COUNT = 24


def is_cross(is_ink: Array) -> bool:
    """Return whether the one mark in the mask `is_ink` consists of two straight diagonal strokes that intersect."""
    y, x = np.nonzero(is_ink)
    points = x + 1j * y
    size = max(np.ptp(x), np.ptp(y)) + 1
    falling_start = points[np.argmin(x + y)]
    falling = points[np.argmax(x + y)] - falling_start
    rising_start = points[np.argmin(x - y)]
    rising = points[np.argmax(x - y)] - rising_start
    determinant = _compute_cross_product(falling, rising)
    if abs(determinant) <= _MIN_CROSSING_SINE * abs(falling) * abs(rising):
        return False
    offset = rising_start - falling_start
    crossing_fractions = [_compute_cross_product(offset, stroke) / determinant for stroke in (rising, falling)]
    if not all(_MIN_ARM_FRACTION <= fraction <= 1 - _MIN_ARM_FRACTION for fraction in crossing_fractions):
        return False
    # Unlike an 8 or a 4, a cross is open between the tips of any two adjacent arms.
    tips = np.array([falling_start, rising_start, falling_start + falling, rising_start + rising])
    crossing = falling_start + crossing_fractions[0] * falling
    midpoints = (tips + np.roll(tips, 1)) / 2
    openings = np.concatenate([crossing + fraction * (midpoints - crossing) for fraction in _OPENING_FRACTIONS])
    if np.abs(points[:, None] - openings).min() < _MIN_CLEARANCE * size:
        return False

    steps = np.linspace(0, 1, _SAMPLE_COUNT)
    samples = np.concatenate([falling_start + steps * falling, rising_start + steps * rising])
    distances = np.abs(points[:, None] - samples)
    half_width = min(len(points) / (abs(falling) + abs(rising)) / 2, _MAX_STROKE_DISTANCE * size)
    explained_fraction = np.mean(distances.min(axis=1) <= half_width + _MAX_STROKE_DISTANCE * size)
    return bool(explained_fraction >= _MIN_EXPLAINED_FRACTION and distances.min(axis=0).max() <= _MAX_GAP * size)


def _compute_cross_product(first: complex, second: complex) -> float:
    return (first.conjugate() * second).imag
