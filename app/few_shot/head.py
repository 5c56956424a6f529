"""A few-shot model's head, which maps an embedding to a probability for each class and one for "none of these"."""

from dataclasses import dataclass

import numpy as np

from app.evaluation.calibration import Calibrator
from app.few_shot.name_head import DescribedClasses, NameHead
from app.runtime.runner import Array

NEIGHBOR_COUNT = 2
OVERRIDE_WEIGHT = 0.98
"""The weight of a matching exemplar override in a prediction."""


@dataclass(frozen=True)
class ExemplarOverrides:
    """Examples that the weights alone misclassify. A user's correction must hold, so a nearly identical image gets
    the example's label."""

    embeddings: Array
    min_cosines: Array
    """For each exemplar, the cosine similarity above which it applies."""
    targets: Array
    """One-hot rows, with a last column for "none of these"."""


@dataclass(frozen=True)
class Head:
    class_count: int
    weights: Array
    """(dimensions, class count), with one more column if there are negative examples."""
    references: Array
    """The embeddings of a sample of each class's examples."""
    calibrator: Calibrator
    margins: Array
    """For each class, how much its out-of-distribution limit is below the calibrator's."""
    overrides: ExemplarOverrides | None = None
    names: NameHead | None = None
    described: DescribedClasses | None = None
    """If it is set, so is `names`."""

    def __call__(self, embeddings: Array, siglip_embeddings: Array | None = None) -> Array:
        """Return a probability for each class, each described class and "none of these", for each of `embeddings`.

        A head that has `names` also needs the images' L2-normalized `siglip_embeddings`.
        """
        scores: Array = embeddings @ self.weights
        distances = self.measure_distances(scores, embeddings @ self.references.T)
        if self.names and siglip_embeddings is not None:
            scores = scores + siglip_embeddings @ self.names.ridge_weights
        probabilities = self.calibrate_scores(scores, distances, siglip_embeddings)
        if self.overrides is None:
            return probabilities
        is_match: Array = embeddings @ self.overrides.embeddings.T > self.overrides.min_cosines
        targets: Array = is_match @ self.overrides.targets
        weighted_probabilities: Array = (1 - OVERRIDE_WEIGHT) * probabilities
        mixed: Array = weighted_probabilities + OVERRIDE_WEIGHT * targets
        totals: Array = mixed.sum(axis=1, keepdims=True)
        return np.asarray(mixed / totals)

    def measure_distances(self, scores: Array, cosines: Array) -> Array:
        """Return each row's distance from the examples, given its ridge `scores` and `cosines` to the references."""
        class_scores = scores[:, : self.class_count]
        return np.asarray(compute_distances(class_scores, cosines) + self.margins[class_scores.argmax(axis=1)])

    def calibrate_scores(self, scores: Array, distances: Array, siglip_embeddings: Array | None = None) -> Array:
        """Return the probabilities, without overrides, for the sum of all ridge `scores` and their `distances`."""
        if self.names and siglip_embeddings is not None:
            assert self.calibrator.limit is not None
            logits = self.names.logits(siglip_embeddings)
            scores = self.names.correct_scores(scores, logits)
            name_distances = self.names.compute_distances(scores[:, : self.class_count], logits, self.calibrator.limit)
            distances = np.minimum(distances, name_distances)
        in_class, no_class = np.hsplit(self.calibrator.compute_probabilities(scores, distances), [self.class_count])
        probabilities = np.hstack([in_class, no_class.sum(axis=1, keepdims=True)])
        if self.described and siglip_embeddings is not None:
            return self.described.insert_probabilities(probabilities, siglip_embeddings)
        return probabilities


def compute_distances(class_scores: Array, cosines: Array) -> Array:
    """Return each row's out-of-distribution distance: 1 minus the mean of its top score and its nearest `cosines`.

    The nearest references are the better signal with few classes, and the top score with many.
    """
    count = min(NEIGHBOR_COUNT, cosines.shape[1])
    nearest_cosine: Array = np.partition(cosines, -count, axis=1)[:, -count:].mean(axis=1)
    top_score: Array = class_scores.max(axis=1).clip(max=1)
    mean_similarity: Array = (nearest_cosine + top_score) / 2
    return 1 - mean_similarity
