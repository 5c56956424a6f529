"""Fits ridge weights to a model's examples, and scores each example with its near-duplicates held out."""

from collections.abc import Callable

import numpy as np

from app.evaluation.near_duplicates import group_near_duplicates, normalize_l2, sample_evenly
from app.evaluation.ridge import Ridge
from app.few_shot.backbones import Backbone
from app.few_shot.examples import ExampleSet
from app.runtime.runner import Array

# These bound the time of a fit, which follows every change.
MIN_LARGE_MODEL_EXAMPLES = 800
MAX_HOLDOUT_GROUPS = 800
_MAX_HOLDOUT_GROUP_SIZE = 1000
_SKETCH_DIMENSIONS = 640


class CrossValidation:
    """A ridge fit of `examples` on `backbone`, with leave-one-group-out scores. `groups` are computed if None."""

    def __init__(self, examples: ExampleSet, backbone: Backbone, groups: Array | None = None) -> None:
        self.examples = examples
        self.backbone = backbone
        self.labels = labels = examples.labels
        self.class_count = len(examples.classes)
        features, expand_weights = self._build_features()
        self.groups = group_near_duplicates(labels, examples.thumbnails, features) if groups is None else groups
        """For each example, an id that its near-duplicates share."""
        ridge = Ridge(features, labels, labels.max() + 1)
        self.weights = expand_weights(ridge.weights)
        self.scores = features @ ridge.weights
        """Each example's held-out scores. One that is not held out keeps its fitted scores: in a model that exceeds
        the holdout limits, one example has little influence on its own."""
        self.fitted_label_scores = self.scores[np.arange(len(labels)), labels]
        """Each example's score for its own label, when it is not held out."""
        holdout_groups = _select_holdout_groups(labels, self.groups)
        for rows, scores in zip(holdout_groups, ridge.predict_held_out(holdout_groups), strict=True):
            self.scores[rows] = scores
        self.holdout_rows = np.array([rows[len(rows) // 2] for rows in holdout_groups], int)
        """The index of one example from each held-out group."""
        tested_rows = self.holdout_rows[(labels[self.holdout_rows] < self.class_count) & (self.class_count > 1)]
        self.is_correct = self.scores[tested_rows, : self.class_count].argmax(axis=1) == labels[tested_rows]
        """For each of `holdout_rows` that is not a negative example. Empty if there is only one class."""

    def get_embeddings(self, rows: Array | slice) -> Array:
        """Return the backbone's embeddings of the examples at `rows`."""
        return self.backbone.concatenate({name: array[rows] for name, array in self.examples.embeddings.items()})

    def _build_features(self) -> tuple[Array, Callable[[Array], Array]]:
        """Return the regression's features, and a function that converts its weights to weights for the embeddings.

        A large model uses only the backbone's first embedder. If its dimensions are a multiple of
        `_SKETCH_DIMENSIONS`, a count sketch reduces them to that: sums of strided values, with random signs.
        """
        if len(self.labels) < MIN_LARGE_MODEL_EXAMPLES:
            return self.get_embeddings(slice(None)), lambda weights: weights
        name, embedder_weight = next(iter(self.backbone.weights.items()))
        embeddings = self.examples.embeddings[name]
        signs = np.random.default_rng(0).choice(np.array([-1, 1], np.int8), size=embeddings.shape[1:])
        sketch_dimensions = len(signs) if len(signs) % _SKETCH_DIMENSIONS else _SKETCH_DIMENSIONS
        segments = (embeddings * signs).reshape(len(embeddings), -1, sketch_dimensions)

        def expand_weights(weights: Array) -> Array:
            expanded = np.tile(weights, (segments.shape[1], 1)) * signs[:, None] / embedder_weight**0.5
            unused_dimensions = self.get_embeddings(slice(1)).shape[1] - len(expanded)
            return np.pad(expanded, ((0, unused_dimensions), (0, 0)))

        return normalize_l2(segments.sum(axis=1, dtype=np.float32)), expand_weights


def _select_holdout_groups(labels: Array, groups: Array) -> list[Array]:
    """Return the row indices of each group that is smaller than its class, for at most `MAX_HOLDOUT_GROUPS` groups."""
    order = np.lexsort((groups, labels))
    starts = np.flatnonzero(np.diff(groups[order], prepend=-1))
    sizes = np.diff(starts, append=len(order))
    class_sizes = np.bincount(labels)[labels[order[starts]]]
    eligible = np.flatnonzero((sizes < class_sizes) & (sizes <= _MAX_HOLDOUT_GROUP_SIZE))
    return [order[starts[index] :][: sizes[index]] for index in sample_evenly(eligible, MAX_HOLDOUT_GROUPS)]
