"""Fits the parts of a head that use class names, to the extent that the model's own examples support them."""

from dataclasses import replace

import numpy as np

from app.evaluation.calibration import Calibrator, fit_temperature
from app.few_shot.backbones import SIGLIP
from app.few_shot.cross_validation import CrossValidation
from app.few_shot.examples import ExampleSet
from app.few_shot.name_head import DescribedClasses, NameHead, NameLogits
from app.runtime.runner import Array
from app.runtime.zero_shot import MAX_LABELS, MIN_MATCH_LOGIT, ZeroShotModel

# The candidates for `NameHead.logit_weight`, with the prior probability of each.
_LOGIT_WEIGHT_PRIORS = {0.0: 1, 0.01: 1, 0.02: 2, 0.04: 4, 0.08: 4, 0.16: 2}
_RIDGE_WEIGHT = 1.0
_MAX_LOGIT_DROP = 5.0  # how far below the median of its class's examples an accepted image's logit may be
_DESCRIPTION_QUANTILE = 0.95  # a class with no examples must leave this fraction of the others' examples alone
_UNREACHABLE_LOGIT = 1000.0
_REJECTION_MARGIN = 1.0  # in logits; it puts a rejected example clearly on its side of the limit
_MIN_PROBABILITY = 0.01


def can_use_names(examples: ExampleSet) -> bool:
    """Return whether the model has classes, and few enough that embedding their names does not delay its fit."""
    return 0 < len(examples.all_classes) <= MAX_LABELS


def embed_class_names(examples: ExampleSet, model: ZeroShotModel) -> NameLogits:
    """Return the logits of the description, or else the label, of each of `examples.all_classes`."""
    embeddings = [model.embed_label(examples.descriptions.get(label) or label) for label in examples.all_classes]
    biases = np.full(len(embeddings), model.card.logit_bias, np.float32)
    return NameLogits(model.card.logit_scale * np.array(embeddings).T, biases)


def find_fitting_names(examples: ExampleSet, names: NameLogits) -> Array:
    """Return, for each class that has examples, whether its name fits most of them."""
    return _compute_median_logits(examples, names(SIGLIP.concatenate(examples.embeddings))) > MIN_MATCH_LOGIT


def fit_name_head(validation: CrossValidation, names: NameLogits) -> tuple[NameHead, Array]:
    """Return the name head, and each example's held-out scores from its ridge regression."""
    examples = validation.examples
    names = names.select_columns(slice(validation.class_count))
    logits = names(SIGLIP.concatenate(examples.embeddings))
    siglip_validation = CrossValidation(examples, SIGLIP, validation.groups)
    ridge_scores = _RIDGE_WEIGHT * siglip_validation.scores
    median_logits = _compute_median_logits(examples, logits)
    is_name_used = median_logits > MIN_MATCH_LOGIT
    min_logits = np.maximum(median_logits - _MAX_LOGIT_DROP, _compute_rejection_logits(examples, logits))
    head = NameHead(
        names,
        logit_weight=0,
        ridge_weights=_RIDGE_WEIGHT * siglip_validation.weights,
        min_logits=np.where(is_name_used, min_logits, _UNREACHABLE_LOGIT).astype(np.float32),
        is_name_used=is_name_used,
    )
    rows = validation.holdout_rows
    holdout_scores = validation.scores[rows] + ridge_scores[rows]
    logit_weight = _fit_logit_weight(head, holdout_scores, logits[rows], examples.labels[rows])
    return replace(head, logit_weight=logit_weight), ridge_scores


def fit_described_classes(examples: ExampleSet, names: NameLogits) -> DescribedClasses | None:
    """Return the classes that have no examples, or None if there is none.

    A description that also fits the examples of other classes is lowered until it leaves nearly all of them alone.
    """
    if examples.all_classes == examples.classes:
        return None
    fitting = names.select_columns(np.flatnonzero(find_fitting_names(examples, names)))
    competitors = NameLogits(
        np.pad(fitting.weights, ((0, 0), (0, 1))), np.append(fitting.biases, np.float32(MIN_MATCH_LOGIT))
    )
    described = names.select_columns(slice(len(examples.classes), None))
    if examples.ids:
        embeddings = SIGLIP.concatenate(examples.embeddings)
        leads = described(embeddings) - competitors(embeddings).max(axis=1, keepdims=True)
        penalties = np.quantile(leads + _REJECTION_MARGIN, _DESCRIPTION_QUANTILE, axis=0).clip(min=0).astype(np.float32)
        described = replace(described, biases=described.biases - penalties)
    return DescribedClasses(described, competitors)


def _compute_median_logits(examples: ExampleSet, logits: Array) -> Array:
    """Return the median logit of each class's name over that class's examples."""
    return np.array([np.median(logits[examples.labels == label, label]) for label in range(len(examples.classes))])


def _compute_rejection_logits(examples: ExampleSet, logits: Array) -> Array:
    """Return the logit of each class's name that rejects every negative example, and most of other classes."""
    is_negative = examples.labels == len(examples.classes)
    rejection_logits = (logits[is_negative] + _REJECTION_MARGIN).max(axis=0, initial=MIN_MATCH_LOGIT)
    for label in range(len(examples.classes)):
        other_logits = logits[examples.labels != label, label]
        if len(other_logits):
            rejection_logits[label] = max(rejection_logits[label], np.median(other_logits))
    return np.asarray(rejection_logits)


def _fit_logit_weight(head: NameHead, scores: Array, logits: Array, labels: Array) -> float:
    """Return the posterior mean of `logit_weight`, given the held-out `scores`, `logits` and `labels`."""
    candidates = list(_LOGIT_WEIGHT_PRIORS)
    log_posteriors = np.log(list(_LOGIT_WEIGHT_PRIORS.values()))
    for index, candidate in enumerate(candidates if len(labels) else ()):
        corrected = replace(head, logit_weight=candidate).correct_scores(scores, logits)
        probabilities = Calibrator(fit_temperature(corrected, labels), None).apply_softmax(corrected)
        log_posteriors[index] += compute_log_likelihood(probabilities, labels)
    return float(np.average(candidates, weights=np.exp(log_posteriors - log_posteriors.max())))


def compute_log_likelihood(probabilities: Array, labels: Array) -> float:
    """Return the sum of the log probabilities of `labels`. A floor keeps one mislabelled example from deciding it."""
    return float(np.log(probabilities[np.arange(len(labels)), labels] + _MIN_PROBABILITY).sum())
