"""Fits a few-shot model: selects its backbone by cross-validation, and fits a head on it."""

import math
from dataclasses import dataclass

import numpy as np

from app.evaluation.calibration import Calibrator
from app.evaluation.metrics import OUT_OF_DISTRIBUTION, Evaluation, LabelledImages
from app.evaluation.near_duplicates import sample_evenly
from app.few_shot.backbones import DINOV2, MOBILENET, Backbone
from app.few_shot.cross_validation import MIN_LARGE_MODEL_EXAMPLES, CrossValidation
from app.few_shot.examples import ExampleSet
from app.few_shot.head import Head
from app.few_shot.head_fitting import fit_head
from app.few_shot.name_head import NameLogits
from app.runtime.runner import Array
from app.vision.memory import reserve

THRESHOLD = 0.5

_MIN_COMPARED_EXAMPLES = 20
_MAX_COMPARED_EXAMPLES = 300  # in a large model
_SOFTMAX_BATCH_SIZE = 1000
_BYTES_PER_EXAMPLE = 9000
_NAME_BYTES_PER_EXAMPLE = 10_000
_BYTES_PER_SCORE = 8


@dataclass(frozen=True)
class FitResult:
    backbone: Backbone
    head: Head
    groups: Array
    """For each example, an id that its near-duplicates share."""
    holdout: Evaluation
    """Of one example from each held-out group. Its sources are the examples' indices."""
    predicted_labels: Array
    """Each example's held-out prediction, as an index like those of `ExampleSet.labels`."""
    mislabel_scores: Array
    """The probability of that prediction, minus that of the example's own label."""
    accuracies: dict[str, float]
    """The held-out accuracy of each backbone that was tried. A large model compares them on a sample."""


def fit_model(examples: ExampleSet, names: NameLogits | None = None) -> FitResult:
    """Fit a head to `examples`, which must have at least one class. `names` are of `examples.all_classes`."""
    example_bytes = _BYTES_PER_EXAMPLE + _BYTES_PER_SCORE * len(examples.classes)
    reserve(len(examples.ids) * (example_bytes + (_NAME_BYTES_PER_EXAMPLE if names else 0)))
    validation, compared = _select_backbone(examples)
    head, scores, holdout_probabilities = fit_head(validation, names)
    labels = examples.labels[validation.holdout_rows]
    holdout_examples = LabelledImages(
        validation.holdout_rows.tolist(),
        np.where(labels < len(examples.classes), labels, OUT_OF_DISTRIBUTION),
        examples.all_classes if head.described else examples.classes,
    )
    return FitResult(
        validation.backbone,
        head,
        validation.groups,
        holdout=Evaluation.from_scores(holdout_examples, holdout_probabilities, THRESHOLD),
        predicted_labels=scores.argmax(axis=1),
        mislabel_scores=_compute_mislabel_scores(validation, scores, head.calibrator),
        accuracies={
            trial.backbone.name: round(float(trial.is_correct.mean()), 4) for trial in compared if len(trial.is_correct)
        },
    )


def _select_backbone(examples: ExampleSet) -> tuple[CrossValidation, list[CrossValidation]]:
    """Return the cross-validation of the selected backbone on all `examples`, and those that were compared.

    DINOv2 is selected if it has embedded every example, unless the faster MobileNet is as accurate.
    """
    if "dinov2" not in examples.embeddings:
        mobilenet = CrossValidation(examples, MOBILENET)
        return mobilenet, [mobilenet]
    sample = examples
    if len(examples.ids) >= MIN_LARGE_MODEL_EXAMPLES:
        sample = examples.select_rows(sample_evenly(np.argsort(examples.labels), _MAX_COMPARED_EXAMPLES))
    dinov2 = CrossValidation(sample, DINOV2)
    mobilenet = CrossValidation(sample, MOBILENET, dinov2.groups)
    selected = mobilenet if _is_as_accurate(mobilenet, dinov2) else dinov2
    return selected if sample is examples else CrossValidation(examples, selected.backbone), [dinov2, mobilenet]


def _is_as_accurate(candidate: CrossValidation, baseline: CrossValidation) -> bool:
    """Return whether `candidate`'s extra error rate, plus one standard error, is at most one percentage point."""
    errors, baseline_errors = (int(np.sum(~trial.is_correct)) for trial in (candidate, baseline))
    max_extra_errors = errors - baseline_errors + math.sqrt(errors + baseline_errors)
    return len(candidate.is_correct) >= _MIN_COMPARED_EXAMPLES and max_extra_errors <= len(candidate.is_correct) / 100


def _compute_mislabel_scores(validation: CrossValidation, scores: Array, calibrator: Calibrator) -> Array:
    """Return each example's highest held-out probability, minus that of its own label."""
    labels = validation.labels
    gaps = []
    for start in range(0, len(labels), _SOFTMAX_BATCH_SIZE):
        batch = slice(start, start + _SOFTMAX_BATCH_SIZE)
        probabilities = calibrator.apply_softmax(scores[batch])
        gaps.append(probabilities.max(axis=1) - probabilities[np.arange(len(probabilities)), labels[batch]])
    # A group that is most of its class is misclassified when held out, whether or not it is mislabelled.
    is_majority_group = 2 * np.bincount(validation.groups)[validation.groups] > np.bincount(labels)[labels]
    return np.where(is_majority_group, 0, np.concatenate(gaps))
