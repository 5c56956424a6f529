"""Cross-validates, fits and calibrates a recipe's method on prepared images. Every method takes the same steps."""

import itertools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from app.errors import InvalidOptionError
from app.runtime.card import Calibration
from training import calibrate
from training.calibrate import CalibratedGraph, HoldoutOutputs, References, ShiftedLogits
from training.data.image_set import ImageSet, Indices, generate_folds
from training.methods.contract import Examples, Fitted, Run, compute_outputs
from training.prepare import PreparedSet, Preprocess, prepare_images
from training.recipes import Recipe

_MIN_FOLD_COUNT = 5
_TARGET_HOLDOUT_SIZE = 3000  # enough for calibration, so a larger data set holds out a smaller fraction
_DEFAULT_THRESHOLD = 0.5
_MAX_LOGIT_ERROR = 0.02


@dataclass(frozen=True)
class TrainedModel:
    graph: nn.Module
    estimator: Any
    calibration: Calibration
    threshold: float
    holdout_images: ImageSet
    holdout_scores: np.ndarray
    """Shape (N, classes + 1). Each row is from a fit that saw neither the image nor a near-duplicate of it."""


@dataclass(frozen=True)
class Trainer:
    recipe: Recipe
    preprocess: Preprocess
    reject_rate: float
    """The fraction of in-distribution images on which the model may abstain."""
    run: Run
    backbone: nn.Module | None

    def prepare(self, images: ImageSet) -> PreparedSet:
        """Return `images` as inputs of the recipe's method."""
        return prepare_images(images, self.preprocess, self.backbone, self.run)

    def train(
        self, data: PreparedSet, groups: np.ndarray | None = None, portraits: ImageSet | None = None
    ) -> TrainedModel:
        """Fit the recipe's method on `data`, and calibrate it on holdout splits.

        `groups` has the near-duplicate group of each image. If each class is a single group, calibration uses
        near-duplicates of the training images, and the result has no holdout images. `portraits` are validation
        negatives, which limit how far the rejection logit is lowered.
        """
        examples = data.examples
        independent_splits = self._split_dataset(data, groups)
        splits = independent_splits or self._split_dataset(data, None)
        if not splits:
            raise InvalidOptionError(
                "No image can be held out, since no class has two distinct images. Add more images."
            )
        fit_count = len(splits) + bool(self.recipe.folds)
        fold_outputs = []
        for index, (train_indices, holdout_indices) in enumerate(splits):
            self.run.log(
                f"Fit {index + 1} of {fit_count}: {len(train_indices)} images, {len(holdout_indices)} held out"
            )
            fitted, references = self._fit_method(data.select(train_indices))
            fold_outputs.append(_compute_holdout_outputs(fitted, references, examples[holdout_indices]))
        if self.recipe.folds:
            self.run.log(f"Last fit: all {len(examples)} images")
            fitted, references = self._fit_method(data)

        outputs = HoldoutOutputs.concatenate(fold_outputs)
        has_rejection_class = outputs.logits.shape[1] > len(data.images.classes)
        calibrator = calibrate.fit_calibrator(outputs, self.reject_rate, has_rejection_class=has_rejection_class)
        if has_rejection_class and self.recipe.labelled_negative_fraction:
            shifts = calibrate.fit_logit_shifts(outputs, calibrator.temperature, self.recipe.labelled_negative_fraction)
            if portraits is not None:
                portrait_logits, _ = compute_outputs(fitted.network, self.prepare(portraits).inputs)
                shifts = calibrate.limit_shifts_for_portraits(shifts, portrait_logits, calibrator.temperature)
            outputs = replace(outputs, logits=outputs.logits - shifts)
            fitted = replace(fitted, network=ShiftedLogits(fitted.network, shifts))
        scores = calibrator.compute_probabilities(outputs.logits.numpy(), outputs.distances.numpy())

        if independent_splits:
            threshold = calibrate.fit_threshold(scores[:, :-1].max(axis=1), self.reject_rate)
            scored_indices = np.concatenate([holdout_indices for _, holdout_indices in splits])
        else:
            threshold = _DEFAULT_THRESHOLD
            scored_indices = np.arange(0)
        network = fitted.network if self.backbone is None else nn.Sequential(self.backbone.cpu(), fitted.network)
        return TrainedModel(
            CalibratedGraph(network, calibrator, references).eval(),
            fitted.estimator,
            Calibration(temperature=calibrator.temperature, unfamiliar_distance=calibrator.limit, images=len(scores)),
            threshold,
            data.images.select(scored_indices),
            scores[: len(scored_indices)],
        )

    def _split_dataset(self, data: PreparedSet, groups: np.ndarray | None) -> list[tuple[Indices, Indices]]:
        """Return (training indices, holdout indices) for each fold to fit. A large data set gets a single one.

        The holdout has one image of each of its `groups`, so that many near-duplicates have the weight of one image.
        """
        fold_count = max(_MIN_FOLD_COUNT, len(data.images) // _TARGET_HOLDOUT_SIZE)
        fitted_fold_count = max(1, self.recipe.folds) if fold_count == _MIN_FOLD_COUNT else 1
        folds = generate_folds(data.images.labels, fold_count, self.run.seed, groups)
        return [
            (train, holdout if groups is None else holdout[np.unique(groups[holdout], return_index=True)[1]])
            for train, holdout in itertools.islice(folds, fitted_fold_count)
        ]

    def _fit_method(self, data: PreparedSet) -> tuple[Fitted, References]:
        """Fit the recipe's method on `data`, and compute the reference features for out-of-distribution detection."""
        examples = self._add_synthetic_examples(data)
        fitted = self.recipe.fit(examples, self.run)
        reference_examples = examples[References.select_indices(examples.labels)]
        logits, features = compute_outputs(fitted.network, reference_examples.inputs)
        if fitted.estimator is not None:
            _check_agreement(fitted.estimator, reference_examples, logits)
        return fitted, References(features, torch.tensor(reference_examples.labels))

    def _add_synthetic_examples(self, data: PreparedSet) -> Examples:
        synthetic_images = self.recipe.synthesize(data.images, self.run.seed)
        real = data.examples
        if synthetic_images is None:
            return real
        synthetic = self.prepare(synthetic_images).examples
        inputs = np.concatenate([real.inputs, synthetic.inputs])
        return Examples(inputs, np.concatenate([real.labels, synthetic.labels]), synthetic.classes)


def _compute_holdout_outputs(fitted: Fitted, references: References, holdout: Examples) -> HoldoutOutputs:
    logits, features = compute_outputs(fitted.network, holdout.inputs)
    labels = torch.tensor(holdout.labels)
    other_class_distances = references.compute_distances(features, excluded_labels=labels)
    return HoldoutOutputs(logits, labels, references.compute_distances(features), other_class_distances)


def _check_agreement(estimator: Any, examples: Examples, logits: Tensor) -> None:
    """Raise unless `logits` match the scores of `estimator` on `examples`, since the network reimplements it."""
    expected = estimator.decision_function(examples.inputs.reshape(len(examples), -1))
    sorted_logits = logits.numpy()[:, np.argsort(examples.classes)]  # scikit-learn sorts classes by name
    actual = sorted_logits if expected.ndim == 2 else sorted_logits[:, 1]
    max_error = np.abs(expected - actual).max()
    if max_error > _MAX_LOGIT_ERROR:
        raise RuntimeError(f"The network's logits differ from its estimator's by {max_error:.3g} > {_MAX_LOGIT_ERROR}.")
