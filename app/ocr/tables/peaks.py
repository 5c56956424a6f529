"""Clusters positions on one axis by the peaks of their density."""

import bisect

import cv2
import numpy as np

from app.runtime.runner import Array

_BINS_PER_BANDWIDTH = 4
_KERNEL_RADIUS = 3 * _BINS_PER_BANDWIDTH


def find_peaks(positions: Array, weights: Array, bandwidth: float, min_distance: float) -> Array:
    """Return, in ascending order, the local maxima of the Gaussian kernel density of the weighted `positions`.

    A maximum within `min_distance` of a higher one is suppressed. `positions` must not be empty.
    """
    bin_width = bandwidth / _BINS_PER_BANDWIDTH
    origin = positions.min() - bin_width
    bins = np.round((positions - origin) / bin_width).astype(int)
    histogram = np.bincount(bins, weights, bins.max() + 2)
    kernel = cv2.getGaussianKernel(2 * _KERNEL_RADIUS + 1, _BINS_PER_BANDWIDTH).ravel()
    density = np.convolve(histogram, kernel)[_KERNEL_RADIUS:-_KERNEL_RADIUS]
    maxima = 1 + np.flatnonzero((density[1:-1] > density[:-2]) & (density[1:-1] >= density[2:]))
    peaks: list[float] = []
    for position in (origin + bin_width * maxima[np.argsort(-density[maxima])]).tolist():
        index = bisect.bisect(peaks, position)
        if all(abs(position - neighbor) >= min_distance for neighbor in peaks[max(0, index - 1) : index + 1]):
            peaks.insert(index, position)
    return np.array(peaks)


def find_nearest(sorted_positions: Array, queries: Array) -> Array:
    """Return the index in `sorted_positions` of the one that is nearest to each of `queries`."""
    return np.asarray(np.searchsorted((sorted_positions[:-1] + sorted_positions[1:]) / 2, queries))


def cluster_positions(positions: Array, weights: Array, bandwidth: float, min_distance: float) -> Array:
    """Return a cluster index for each of `positions`, ascending with them. The arguments are as for `find_peaks`."""
    labels = find_nearest(find_peaks(positions, weights, bandwidth, min_distance), positions)
    return np.asarray(np.unique(labels, return_inverse=True)[1])
