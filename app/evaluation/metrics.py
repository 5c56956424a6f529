"""A classifier's accuracy, calibration and errors on labelled images."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from app.runtime.card import Metrics
from app.runtime.prediction import Prediction
from app.runtime.runner import Array

OUT_OF_DISTRIBUTION = -1
"""The label of an out-of-distribution image, on which the model should abstain."""

_CALIBRATION_BIN_COUNT = 10
_Z = 1.959964  # the normal quantile of a 95% interval


@dataclass(frozen=True)
class LabelledImages:
    sources: Sequence[Any]
    labels: NDArray[np.int64]
    """Indices into `classes`, or OUT_OF_DISTRIBUTION."""
    classes: tuple[str, ...]


@dataclass(frozen=True)
class Evaluation:
    images: LabelledImages
    """Their `classes` are the model's."""
    predicted_classes: Array
    """The top-1 class index of each image, or OUT_OF_DISTRIBUTION if there was no candidate."""
    confidences: Array
    has_label: Array
    """Whether each prediction has a label, that is, the model did not abstain."""

    @classmethod
    def from_scores(cls, images: LabelledImages, scores: Array, threshold: float) -> Self:
        """Evaluate `scores`, shape (N, classes + 1), of a model that abstains below `threshold`."""
        confidences = scores[:, :-1].max(axis=1)
        return cls(images, scores[:, :-1].argmax(axis=1), confidences, confidences >= threshold)

    @classmethod
    def from_predictions(cls, images: LabelledImages, predictions: Sequence[Prediction]) -> Self:
        """Evaluate `predictions`, one for each of `images`."""
        class_indices = {name: index for index, name in enumerate(images.classes)}
        top_classes = [
            class_indices[prediction["candidates"][0]["label"]] if prediction["candidates"] else OUT_OF_DISTRIBUTION
            for prediction in predictions
        ]
        confidences = np.array([prediction["confidence"] for prediction in predictions])
        has_label = np.array([bool(prediction["label"]) for prediction in predictions], bool)
        return cls(images, np.array(top_classes, int), confidences, has_label)

    @property
    def is_in_distribution(self) -> Array:
        return np.asarray(self.images.labels != OUT_OF_DISTRIBUTION)

    @property
    def is_correct(self) -> Array:
        return np.asarray(self.is_in_distribution & (self.predicted_classes == self.images.labels))

    def compute_metrics(self, measured_on: str) -> Metrics:
        """Return the metrics over the in-distribution images. `measured_on` describes the data."""
        is_correct = self.is_correct[self.is_in_distribution]
        has_label = self.has_label[self.is_in_distribution]
        return Metrics(
            measured_on=measured_on,
            images=len(is_correct),
            accuracy=round(is_correct.mean(), 4),
            interval=compute_wilson_interval(int(is_correct.sum()), len(is_correct)),
            labelled_rightly=round((is_correct & has_label).mean(), 4),
            labelled_wrongly=round((~is_correct & has_label).mean(), 4),
            calibration_error=round(
                compute_calibration_error(self.confidences[self.is_in_distribution], is_correct), 4
            ),
        )

    def compute_confusion_matrix(self) -> Array:
        """Return the confusion matrix: true classes by top-1 classes, with a last column for no candidate."""
        counts = np.zeros((len(self.images.classes), len(self.images.classes) + 1), int)
        np.add.at(
            counts, (self.images.labels[self.is_in_distribution], self.predicted_classes[self.is_in_distribution]), 1
        )
        return counts

    def list_worst_classes(self, count: int) -> list[tuple[str, int, int]]:
        """Return (class, correct count, total count) for up to `count` classes with errors, least accurate first."""
        confusion = self.compute_confusion_matrix()
        rows = zip(self.images.classes, confusion.diagonal().tolist(), confusion.sum(axis=1).tolist(), strict=True)
        return sorted((row for row in rows if row[1] < row[2]), key=lambda row: row[1] / row[2])[:count]

    def list_confident_errors(self, count: int) -> list[tuple[Any, str, str, float]]:
        """Return (source, true class, predicted class, confidence) for the `count` most confident errors."""
        names = (*self.images.classes, "none of the classes")
        error_indices = np.flatnonzero(
            ~self.is_correct
            & (self.predicted_classes != OUT_OF_DISTRIBUTION)
            & (self.is_in_distribution | self.has_label)
        )
        return [
            (
                self.images.sources[index],
                names[self.images.labels[index]],
                names[self.predicted_classes[index]],
                self.confidences[index],
            )
            for index in error_indices[np.argsort(-self.confidences[error_indices])][:count]
        ]


def compute_wilson_interval(correct_count: int, total_count: int) -> tuple[float, float]:
    """Return the 95% Wilson interval for `correct_count` successes in `total_count` trials."""
    center = correct_count + _Z**2 / 2
    margin = _Z * math.sqrt(correct_count * (total_count - correct_count) / total_count + _Z**2 / 4)
    low = (center - margin) / (total_count + _Z**2)
    high = (center + margin) / (total_count + _Z**2)
    return round(max(0.0, low), 4), round(min(1.0, high), 4)


def compute_calibration_error(confidences: Array, is_correct: Array) -> float:
    """Return the expected calibration error of `confidences` (N,) against `is_correct` (N,), over equal-width bins."""
    bins = (confidences * _CALIBRATION_BIN_COUNT).astype(int).clip(max=_CALIBRATION_BIN_COUNT - 1)
    return float(np.abs(np.bincount(bins, confidences - is_correct)).sum() / len(is_correct))
