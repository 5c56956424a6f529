"""Ridge regression from embeddings to one-hot classes, which gives each example's held-out scores in closed form."""

from collections.abc import Iterable

import numpy as np

from app.runtime.runner import Array

_PENALTY = 0.3


class Ridge:
    """A fit to `features` (N, D) and `labels` (N,), in which every class has the same total weight.

    There is no intercept, so an out-of-distribution image scores low for every class.
    """

    def __init__(self, features: Array, labels: Array, class_count: int) -> None:
        counts = np.bincount(labels, minlength=class_count)
        self._labels = labels
        self._one_hot = np.eye(class_count, dtype=np.float32)
        self._weight_roots = np.sqrt(len(labels) / np.count_nonzero(counts) / counts[labels]).astype(np.float32)[
            :, None
        ]
        self._rows = rows = features * self._weight_roots
        self._is_dual = len(rows) < rows.shape[1]
        gram = rows @ rows.T if self._is_dual else rows.T @ rows
        self._inverse = np.linalg.inv(gram + _PENALTY * np.eye(len(gram), dtype=np.float32))
        targets = self._one_hot[labels]
        targets *= self._weight_roots
        self.weights: Array = (
            rows.T @ (self._inverse @ targets) if self._is_dual else self._inverse @ (rows.T @ targets)
        )
        """Shape (D, class_count)."""

    def predict_held_out(self, groups: Iterable[Array]) -> list[Array]:
        """Return, for each array of row indices in `groups`, its scores from a fit that excludes it.

        They are y - (I - H)⁻¹ (y - ŷ), where H is the group's block of the hat matrix.
        """
        groups = list(groups)
        indices = np.concatenate([np.empty(0, int), *groups])
        rows = self._rows[indices]
        targets = self._one_hot[self._labels[indices]]
        weight_roots = self._weight_roots[indices]
        residuals = targets * weight_roots - rows @ self.weights
        solved = rows if self._is_dual else rows @ self._inverse
        scores = []
        start = 0
        for group in groups:
            group_rows = slice(start, start + len(group))
            start += len(group)
            if self._is_dual:
                block = _PENALTY * self._inverse[group[:, None], group]
            else:
                block = np.eye(len(group), dtype=np.float32) - solved[group_rows] @ rows[group_rows].T
            errors = residuals[group_rows] / block if len(group) == 1 else np.linalg.solve(block, residuals[group_rows])
            scores.append(targets[group_rows] - errors / weight_roots[group_rows])
        return scores
