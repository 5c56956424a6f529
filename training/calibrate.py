"""Calibrates a network on holdout data, as few-shot models are calibrated, and adds the calibration to its graph."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from app.evaluation.calibration import MIN_IN_DISTRIBUTION_PROBABILITY, Calibrator, fit_distance_limit, fit_temperature
from app.evaluation.near_duplicates import sample_evenly
from training.methods.contract import constant, squared_distances

_NEIGHBOR_COUNT = 3
_MAX_REFERENCES = 1500
_MAX_FALSE_OUTLIER_RATE = 0.02  # treating more in-distribution images as outliers would make the model underconfident
_MAX_ACCEPTED_OUTLIER_FRACTION = 0.1
_SOFTNESS_PER_DEVIATION = 1 / 8
_LIMIT_MARGIN = 1.5  # in units of the softness
_THRESHOLD_RANGE = (0.5, 0.9)
_MAX_LABELLED_PORTRAIT_FRACTION = 0.015  # a margin under 5%, since the validation portraits show only 100 people


@dataclass(frozen=True)
class References:
    """Features (M, D) and labels (M,) of training images. An image far from the nearest ones is out-of-distribution."""

    features: Tensor
    labels: Tensor

    @staticmethod
    def select_indices(labels: np.ndarray) -> np.ndarray:
        """Return evenly spaced indices of each class in `labels`, capped so that the graph's size is bounded."""
        indices_by_class = [np.flatnonzero(labels == label) for label in np.unique(labels)]
        max_per_class = max(_NEIGHBOR_COUNT, _MAX_REFERENCES // len(indices_by_class))
        return np.concatenate([sample_evenly(indices, max_per_class) for indices in indices_by_class])

    def compute_distances(self, features: Tensor, excluded_labels: Tensor | None = None) -> Tensor:
        """Return the mean distance from each row of `features` (N, D) to its nearest references.

        `excluded_labels` (N,) has a class to ignore for each row. Ignoring the row's own simulates an unknown class.
        """
        squared = squared_distances(features, self.features)
        if excluded_labels is not None:
            squared = squared.masked_fill(excluded_labels[:, None] == self.labels, float(squared.max()))
        return _average_nearest_distances(squared)


@dataclass(frozen=True)
class HoldoutOutputs:
    """A network's outputs for N images that it was not trained on."""

    logits: Tensor
    labels: Tensor
    distances: Tensor
    """From each image to the nearest references."""
    other_class_distances: Tensor
    """From each image to the nearest references of the other classes."""

    @classmethod
    def concatenate(cls, folds: list[Self]) -> Self:
        """Join the outputs of `folds`, field by field."""
        return cls(*(torch.cat(field) for field in zip(*(vars(fold).values() for fold in folds), strict=True)))


class CalibratedGraph(nn.Module):
    """The exported graph. It maps uint8 images to the probabilities (N, classes + 1) that `calibrator` computes."""

    def __init__(self, network: nn.Module, calibrator: Calibrator, references: References) -> None:
        super().__init__()
        self.network = network
        self.calibrator = calibrator
        self.references = None if calibrator.limit is None else constant(references.features)

    def forward(self, images: Tensor) -> Tensor:
        logits, features = self.network(images)
        probabilities: Tensor = (logits / self.calibrator.temperature).softmax(1)
        if self.references is None or self.calibrator.limit is None:
            return probabilities
        distances = _average_nearest_distances(squared_distances(features, self.references))[:, None]
        margins = (self.calibrator.limit - distances) / self.calibrator.softness
        in_distribution = margins.sigmoid().clamp(min=MIN_IN_DISTRIBUTION_PROBABILITY)
        return torch.cat([probabilities * in_distribution, 1 - in_distribution], 1)


def fit_calibrator(outputs: HoldoutOutputs, reject_rate: float, *, has_rejection_class: bool) -> Calibrator:
    """Fit the temperature on `outputs`, and also the distance limit unless the network `has_rejection_class`.

    The limit accepts all but `reject_rate` of the in-distribution images. It is raised further as long as it accepts
    at most `_MAX_ACCEPTED_OUTLIER_FRACTION` of the simulated unknown classes.
    """
    temperature = fit_temperature(outputs.logits.double().numpy(), outputs.labels.numpy())
    if has_rejection_class:
        return Calibrator(temperature, None)
    distances = outputs.distances.numpy()
    softness = _SOFTNESS_PER_DEVIATION * float(distances.std()) + 1e-4
    inlier_limit = fit_distance_limit(distances, min(reject_rate, _MAX_FALSE_OUTLIER_RATE)) + _LIMIT_MARGIN * softness
    outlier_limit = float(outputs.other_class_distances.quantile(_MAX_ACCEPTED_OUTLIER_FRACTION))
    return Calibrator(temperature, max(inlier_limit, outlier_limit), softness)


class ShiftedLogits(nn.Module):
    """Subtracts `shifts`, shape (classes + 1,), from the logits of `network`. The last logit is for rejection."""

    def __init__(self, network: nn.Module, shifts: Tensor) -> None:
        super().__init__()
        self.network = network
        self.shifts = constant(shifts)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        logits, features = self.network(images)
        return logits - self.shifts, features


def fit_logit_shifts(outputs: HoldoutOutputs, temperature: float, labelled_fraction: float) -> Tensor:
    """Return shifts that lower the rejection logit until `labelled_fraction` of the negatives in `outputs` get a label.

    Negatives outnumber any one class in training, so the network would otherwise reject many in-distribution images.
    """
    class_count = outputs.logits.shape[1] - 1
    labelling_shifts = _compute_labelling_shifts(outputs.logits[outputs.labels == class_count], temperature)
    return nn.functional.pad(labelling_shifts.quantile(labelled_fraction).clamp(min=0).float()[None], (class_count, 0))


def limit_shifts_for_portraits(shifts: Tensor, portrait_logits: Tensor, temperature: float) -> Tensor:
    """Return `shifts` with the last one lowered, below 0 if necessary, until at most `_MAX_LABELLED_PORTRAIT_FRACTION`
    of the rows of `portrait_logits`, shape (N, classes + 1), get a label."""
    labelling_shifts = _compute_labelling_shifts(portrait_logits, temperature)
    max_shift = labelling_shifts.quantile(_MAX_LABELLED_PORTRAIT_FRACTION).float()
    return torch.cat([shifts[:-1], shifts[-1:].minimum(max_shift)])


def _compute_labelling_shifts(logits: Tensor, temperature: float) -> Tensor:
    """Return, for each row of `logits`, the decrease of the last logit at which the row gets a label."""
    probabilities = (logits.double() / temperature).softmax(1)
    # A label needs a probability of 0.5, so the rejection class must fall to the top class's margin over the rest.
    margins = 2 * probabilities[:, :-1].amax(1) - probabilities[:, :-1].sum(1)
    return temperature * (probabilities[:, -1] / margins.clamp(min=1e-30)).log()


def fit_threshold(confidences: np.ndarray, reject_rate: float) -> float:
    """Return the value that all but `reject_rate` of the holdout `confidences` reach, clipped to `_THRESHOLD_RANGE`."""
    return round(float(np.clip(np.quantile(confidences, reject_rate), *_THRESHOLD_RANGE)), 2)


def _average_nearest_distances(squared: Tensor) -> Tensor:
    """Return the mean distance to the nearest neighbors of each row, given the `squared` distances (N, M)."""
    return squared.topk(min(_NEIGHBOR_COUNT, squared.shape[1]), largest=False).values.sqrt().mean(1)
