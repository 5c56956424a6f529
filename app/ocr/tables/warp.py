"""The smooth mapping between page pixels and rectified coordinates, and its least-squares fit."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from app.runtime.runner import Array

_DEGREE = 4
_X_POWERS, _Y_POWERS = np.array([(x, y) for x in range(_DEGREE + 1) for y in range(_DEGREE + 1 - x)][1:]).T
# The prior standard deviation of a coefficient by its term's degree, as a fraction of `PageWarp.radius`.
_PRIOR_DEVIATIONS = np.array([0, 0.05, 0.02, 0.004, 0.002])[_X_POWERS + _Y_POWERS]
_MAX_NORMALIZED_COORDINATE = 1.15  # The displacement is constant beyond this, where a polynomial would diverge.
_OUTLIER_SCALES = (8, 4, 2, 2)  # The Cauchy loss's scale in each iteration, in standard deviations.
_INVERSION_STEP_COUNT = 8


class Links(NamedTuple):
    """N pairs of points, in page pixels, that lie on one row or on one column. Each array has shape (N,)."""

    starts: Array
    ends: Array
    deviations: Array
    """The standard deviation of each pair's misalignment, in digit heights."""

    @classmethod
    def concatenate(cls, parts: list[Self]) -> Self:
        return cls(*(np.concatenate(arrays) for arrays in zip(*parts, strict=True)))


@dataclass(frozen=True)
class PageWarp:
    """A rotation and scaling, followed by a polynomial displacement that removes perspective and curvature."""

    unit: complex
    """The page vector of one digit height along the text."""
    center: complex
    """The center of the polynomial's domain, after the rotation and scaling."""
    radius: complex
    """Half of the domain's width, and half of its height."""
    coefficients: Array = field(default_factory=lambda: np.zeros(len(_X_POWERS), complex))

    def rectify_points(self, page_points: Array) -> Array:
        """Convert `page_points`, of any shape, to rectified coordinates."""
        points = page_points / self.unit
        if not self.coefficients.any():
            return np.asarray(points)
        return np.asarray(points + self._evaluate_basis(points) @ self.coefficients)

    def restore_points(self, rectified_points: Array) -> Array:
        """Convert `rectified_points`, of any shape, to page pixels, by fixed-point iteration."""
        points = rectified_points
        for _ in range(_INVERSION_STEP_COUNT if self.coefficients.any() else 0):
            points = rectified_points - self._evaluate_basis(points) @ self.coefficients
        return np.asarray(points * self.unit)

    def fit(self, row_links: Links, column_links: Links) -> Self:
        """Return the warp that gives each of `row_links` one y and each of `column_links` one x, despite outliers."""
        y_coefficients = self._fit_axis(row_links, 1j)
        x_coefficients = self._fit_axis(column_links, 1)
        return replace(self, coefficients=x_coefficients + 1j * y_coefficients)

    def _fit_axis(self, links: Links, axis: complex) -> Array:
        """Return the coefficients of the displacement along `axis`, by iteratively reweighted ridge regression."""
        starts = links.starts / self.unit
        ends = links.ends / self.unit
        # A term that is constant along the links would only stretch the page.
        is_used = (_X_POWERS if axis == 1j else _Y_POWERS) > 0
        design = (self._evaluate_basis(ends) - self._evaluate_basis(starts))[:, is_used] / links.deviations[:, None]
        targets = ((starts - ends) / axis).real / links.deviations
        ridge = np.diag((_PRIOR_DEVIATIONS[is_used] * abs(self.radius)) ** -2.0)
        coefficients = np.zeros(len(_X_POWERS))
        solution = (self.coefficients / axis).real[is_used]
        for scale in _OUTLIER_SCALES:
            weights = 1 / (1 + ((design @ solution - targets) / scale) ** 2)
            weighted_design = design.T * weights
            solution = np.linalg.solve(weighted_design @ design + ridge, weighted_design @ targets)
        coefficients[is_used] = solution
        return coefficients

    def _evaluate_basis(self, points: Array) -> Array:
        """Return the monomials of `points`, which are rotated and scaled, along a new last axis."""
        offsets = np.ravel(points) - self.center
        limit = _MAX_NORMALIZED_COORDINATE
        x_powers = np.vander((offsets.real / self.radius.real).clip(-limit, limit), _DEGREE + 1, increasing=True)
        y_powers = np.vander((offsets.imag / self.radius.imag).clip(-limit, limit), _DEGREE + 1, increasing=True)
        return np.reshape(x_powers[:, _X_POWERS] * y_powers[:, _Y_POWERS], (*np.shape(points), len(_X_POWERS)))
