"""Builds a head from a cross-validation: its references, temperature, out-of-distribution limits and overrides."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from app.evaluation.calibration import Calibrator, fit_distance_limit, fit_temperature
from app.evaluation.near_duplicates import sample_evenly
from app.few_shot.backbones import SIGLIP
from app.few_shot.cross_validation import MAX_HOLDOUT_GROUPS, CrossValidation
from app.few_shot.head import ExemplarOverrides, Head, compute_distances
from app.few_shot.name_fitting import compute_log_likelihood, find_fitting_names, fit_described_classes, fit_name_head
from app.few_shot.name_head import NameLogits
from app.runtime.runner import Array

_PRIOR_TEMPERATURE = 0.08
_PRIOR_WEIGHT = 3  # the prior counts as this many held-out examples
_REJECT_RATE = 0.05
_LIMIT_SOFTNESS = 0.015
_BASE_CLASS_COUNT = 6  # the maximum limit decreases above this
_MARGIN_FACTOR = 0.75
_MAX_MARGIN = 0.2
_MAX_REFERENCES = 800
_MIN_REFERENCES_PER_CLASS = 3
_OVERRIDE_CANDIDATE_COUNT = 64
_MIN_EXAMPLE_PROBABILITY = 0.7  # a candidate whose own label scores less gets an override
_MAX_OVERRIDE_DISTANCE = 0.05


class FittedHead(NamedTuple):
    head: Head
    scores: Array
    """Each example's held-out scores, before the temperature."""
    holdout_probabilities: Array
    """For the cross-validation's `holdout_rows`."""


def fit_head(validation: CrossValidation, names: NameLogits | None = None) -> FittedHead:
    """Fit a head, with the classes' `names` if they are needed or make the held-out labels no less likely."""
    rows = validation.holdout_rows
    reference_rows = _select_reference_rows(validation)
    references = validation.get_embeddings(reference_rows)
    cosines = validation.get_embeddings(rows) @ references.T
    cosines[validation.groups[rows, None] == validation.groups[reference_rows]] = 0  # hold out near-duplicates
    is_positive = validation.labels[rows] < validation.class_count
    distances = compute_distances(validation.scores[rows, : validation.class_count], cosines)[is_positive]
    temperature = _fit_temperature(validation, validation.scores)
    calibrator = Calibrator(temperature, _fit_limit(validation, distances), _LIMIT_SOFTNESS)
    margins = _fit_margins(validation.labels[rows[is_positive]], distances, validation.class_count)
    head = Head(validation.class_count, validation.weights, references, calibrator, margins)
    holdout_distances = head.measure_distances(validation.scores[rows], cosines)
    fitted = FittedHead(head, validation.scores, head.calibrate_scores(validation.scores[rows], holdout_distances))
    if names:
        with_names = _add_names(validation, head, holdout_distances, names)
        gain = _measure_likelihood(validation, with_names) - _measure_likelihood(validation, fitted)
        has_fitting_name = find_fitting_names(validation.examples, names).any()
        if with_names.head.described or (has_fitting_name and gain >= 0):
            fitted = with_names
    return fitted._replace(head=replace(fitted.head, overrides=_select_overrides(validation, fitted.head)))


def _add_names(validation: CrossValidation, head: Head, holdout_distances: Array, names: NameLogits) -> FittedHead:
    """Return `head` with the classes' `names`, and with a temperature for the corrected scores."""
    rows = validation.holdout_rows
    name_head, siglip_scores = fit_name_head(validation, names)
    siglip_embeddings = SIGLIP.concatenate(validation.examples.embeddings)
    ridge_scores = validation.scores + siglip_scores
    scores = name_head.correct_scores(ridge_scores, name_head.logits(siglip_embeddings))
    head = replace(
        head,
        calibrator=replace(head.calibrator, temperature=_fit_temperature(validation, scores)),
        names=name_head,
        described=fit_described_classes(validation.examples, names),
    )
    return FittedHead(
        head, scores, head.calibrate_scores(ridge_scores[rows], holdout_distances, siglip_embeddings[rows])
    )


def _measure_likelihood(validation: CrossValidation, fitted: FittedHead) -> float:
    return compute_log_likelihood(fitted.holdout_probabilities, _get_columns(validation, validation.holdout_rows))


def _get_columns(validation: CrossValidation, rows: Array) -> Array:
    """Return the column of the probability of each example's label. That of "none of these" is the last."""
    labels = validation.labels[rows]
    return np.where(labels < validation.class_count, labels, -1)


def _select_reference_rows(validation: CrossValidation) -> Array:
    """Return the indices of a sample of each class, in which distinct images come before near-duplicates."""
    class_quota = max(_MIN_REFERENCES_PER_CLASS, _MAX_REFERENCES // validation.class_count)
    is_distinct = np.isin(np.arange(len(validation.groups)), np.unique(validation.groups, return_index=True)[1])
    selections = []
    for label in range(validation.class_count):
        distinct_rows = sample_evenly(np.flatnonzero((validation.labels == label) & is_distinct), class_quota)
        duplicate_rows = np.flatnonzero((validation.labels == label) & ~is_distinct)
        selections += [distinct_rows, sample_evenly(duplicate_rows, class_quota - len(distinct_rows))]
    return np.concatenate(selections)


def _fit_temperature(validation: CrossValidation, scores: Array) -> float:
    """Return the weighted geometric mean of the temperature that fits the held-out `scores`, and the prior."""
    rows = validation.holdout_rows
    if scores.shape[1] == 1:
        return _PRIOR_TEMPERATURE
    if not len(rows):  # as when each class is one video, whose frames may differ little between classes
        rows = sample_evenly(np.arange(len(validation.labels)), MAX_HOLDOUT_GROUPS)
        return min(_PRIOR_TEMPERATURE, fit_temperature(scores[rows], validation.labels[rows]))
    temperature = fit_temperature(scores[rows], validation.labels[rows])
    return float(np.exp(np.average(np.log([temperature, _PRIOR_TEMPERATURE]), weights=[len(rows), _PRIOR_WEIGHT])))


def _fit_limit(validation: CrossValidation, distances: Array) -> float:
    """Return the out-of-distribution limit for the held-out `distances`, within the backbone's range.

    The maximum decreases with the class count, because an unrelated image then comes closer to some class by chance.
    """
    min_limit, max_limit = validation.backbone.limit_range
    doublings = max(0, math.log2(validation.class_count / _BASE_CLASS_COUNT))
    max_limit = max(min_limit, max_limit - validation.backbone.limit_step * doublings)
    return fit_distance_limit(distances, _REJECT_RATE, max_limit, min_limit) if len(distances) else max_limit


def _fit_margins(labels: Array, distances: Array, class_count: int) -> Array:
    """Return how much to lower each class's limit. A class with unusually small held-out `distances` would
    otherwise accept images that merely resemble it."""
    counts = np.bincount(labels, minlength=class_count)
    if not counts.any():
        return np.zeros(class_count, np.float32)
    mean_distances = np.bincount(labels, distances, class_count) / np.maximum(counts, 1)
    gaps = np.where(counts > 0, np.median(mean_distances[counts > 0]) - mean_distances, 0)
    return np.asarray(np.clip(_MARGIN_FACTOR * gaps, 0, _MAX_MARGIN), np.float32)


def _select_overrides(validation: CrossValidation, head: Head) -> ExemplarOverrides | None:
    """Return overrides for the examples that `head` misses, among the newest and the worst-fitting ones."""
    all_rows = np.arange(len(validation.labels))
    worst_rows = np.argsort(validation.fitted_label_scores)[:_OVERRIDE_CANDIDATE_COUNT]
    rows = np.union1d(worst_rows, all_rows[-_OVERRIDE_CANDIDATE_COUNT:])
    siglip_embeddings = SIGLIP.concatenate(validation.examples.select_rows(rows).embeddings) if head.names else None
    probabilities = head(validation.get_embeddings(rows), siglip_embeddings)
    label_probabilities = probabilities[np.arange(len(rows)), _get_columns(validation, rows)]
    rows = rows[label_probabilities < _MIN_EXAMPLE_PROBABILITY]
    if not len(rows):
        return None
    embeddings = validation.get_embeddings(rows)
    other_rows = np.union1d(rows, sample_evenly(all_rows, _MAX_REFERENCES))
    is_same_label = validation.labels[rows, None] == validation.labels[other_rows]
    distances = np.where(is_same_label, 1, 1 - embeddings @ validation.get_embeddings(other_rows).T)
    # A quarter of the cosine distance is half the angle, so two overrides with different labels never overlap.
    min_cosines = 1 - np.minimum(distances.min(axis=1) / 4, _MAX_OVERRIDE_DISTANCE).astype(np.float32)
    targets = np.eye(probabilities.shape[1], dtype=np.float32)[_get_columns(validation, rows)]
    return ExemplarOverrides(embeddings, min_cosines, targets)
