"""Temperature scaling and out-of-distribution limits. They must be fitted on holdout data."""

from dataclasses import dataclass

import numpy as np

from app.runtime.runner import Array

MIN_IN_DISTRIBUTION_PROBABILITY = 1e-3
"""The floor of the in-distribution probability, which preserves the order of the candidates."""

_LOG_TEMPERATURE_RANGE = (-6.0, 4.0)
_BISECTION_STEPS = 14


@dataclass(frozen=True)
class Calibrator:
    temperature: float
    limit: float | None
    """The distance at which an input is out-of-distribution with probability 0.5. None if a logit represents that."""
    softness: float = 1
    """The scale of the sigmoid around `limit`."""

    def apply_softmax(self, logits: Array) -> Array:
        """Return the temperature-scaled softmax of `logits`, shape (N, classes)."""
        return np.asarray(np.exp(_compute_log_softmax(logits / self.temperature)))

    def compute_probabilities(self, logits: Array, distances: Array) -> Array:
        """Return the probabilities for `logits` (N, classes) and `distances` (N,).

        With a `limit`, a last column holds the out-of-distribution probability.
        """
        class_probabilities = self.apply_softmax(logits)
        if self.limit is None:
            return class_probabilities
        sigmoid = (1 + np.tanh((self.limit - distances[:, None]) / self.softness / 2)) / 2
        in_distribution = np.maximum(sigmoid, MIN_IN_DISTRIBUTION_PROBABILITY)
        return np.hstack([class_probabilities * in_distribution, 1 - in_distribution])


def fit_temperature(logits: Array, labels: Array) -> float:
    """Return the temperature that minimizes the log loss of `logits` (N, classes) for `labels` (N,).

    The targets are smoothed as in Platt scaling; otherwise a small set with no errors would make every prediction
    certain.
    """
    smoothing = 1 / (len(labels) + 2)
    target_logit = np.mean((1 - smoothing) * logits[np.arange(len(labels)), labels] + smoothing * logits.mean(axis=1))
    low, high = _LOG_TEMPERATURE_RANGE
    for _ in range(_BISECTION_STEPS):  # the loss is minimal where the expected logit equals the target logit
        middle = (low + high) / 2
        expected = np.mean(np.sum(np.exp(_compute_log_softmax(logits / float(np.exp(middle)))) * logits, axis=1))
        low, high = (middle, high) if expected > target_logit else (low, middle)
    return float(np.exp((low + high) / 2))


def fit_distance_limit(distances: Array, reject_rate: float, max_limit: float = np.inf, min_limit: float = 0) -> float:
    """Return the limit that `reject_rate` of in-distribution `distances` exceed, clipped to the given range.

    The Weibull quantile is used because a new distance exceeds the k-th largest of n with probability k / (n + 1).
    """
    return float(np.clip(np.quantile(distances, 1 - reject_rate, method="weibull"), min_limit, max_limit))


def _compute_log_softmax(logits: Array) -> Array:
    shifted = logits - logits.max(axis=1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True)))
