"""The parts of a head that use SigLIP, which compares an image with each class's name or description."""

from dataclasses import dataclass

import numpy as np

from app.evaluation.calibration import Calibrator
from app.runtime.runner import Array

DISTANCE_PER_LOGIT = 0.03
"""Converts a name's logit to an out-of-distribution distance."""


@dataclass(frozen=True)
class NameLogits:
    """A linear map from L2-normalized SigLIP embeddings, (N, D), to the logit that each of some texts fits."""

    weights: Array
    biases: Array

    def __call__(self, embeddings: Array) -> Array:
        return np.asarray(embeddings @ self.weights + self.biases)

    def select_columns(self, columns: Array | slice) -> NameLogits:
        return NameLogits(self.weights[:, columns], self.biases[columns])


@dataclass(frozen=True)
class NameHead:
    """Corrects the scores of the classes that have examples, and accepts an image that fits its class's name."""

    logits: NameLogits
    logit_weight: float
    """How much a class's score falls for each logit that its name is behind the best."""
    ridge_weights: Array
    """Of a second ridge regression, on SigLIP's embeddings, whose scores are added."""
    min_logits: Array
    """For each class, the logit from which an image is in-distribution, however far it is from the examples."""
    is_name_used: Array
    """For each class, whether its name fits its own examples. If not, its `min_logits` is out of reach."""

    def correct_scores(self, scores: Array, logits: Array) -> Array:
        """Return `scores`, which may have a last column for negative examples, with the names' `logits` added."""
        deficits = logits - logits.max(axis=1, keepdims=True)
        padding = scores.shape[1] - logits.shape[1]
        return np.asarray(scores + self.logit_weight * np.pad(deficits, ((0, 0), (0, padding))))

    def compute_distances(self, class_scores: Array, logits: Array, limit: float) -> Array:
        """Return each row's distance by the name of its top class. It equals `limit` at that class's `min_logits`."""
        shortfalls = np.take_along_axis(self.min_logits - logits, class_scores.argmax(axis=1, keepdims=True), axis=1)
        return np.asarray(limit + DISTANCE_PER_LOGIT * shortfalls[:, 0])


@dataclass(frozen=True)
class DescribedClasses:
    """The classes that have no examples. Each takes an image that its text fits better than any of `competitors`."""

    logits: NameLogits
    competitors: NameLogits
    """The names of the other classes, and a constant for "none of these"."""

    def insert_probabilities(self, probabilities: Array, embeddings: Array) -> Array:
        """Return `probabilities` with a column for each described class before the last, which is "none of these"."""
        logits = np.hstack([self.competitors(embeddings).max(axis=1, keepdims=True), self.logits(embeddings)])
        remainder, described = np.hsplit(Calibrator(1, None).apply_softmax(logits), [1])
        return np.hstack([remainder * probabilities[:, :-1], described, remainder * probabilities[:, -1:]])
