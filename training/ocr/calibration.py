"""Fits the logistic regressions of a reader card to labelled numbers."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.optimize import minimize

from app.ocr.confidence import Features, extract_correctness_features
from app.ocr.recognizer import RecognizedNumber
from app.ocr.words import strip_outer_signs
from app.runtime.card import ReaderCalibration
from training.ocr.label_files import extract_digits

type Observation = tuple[Features, bool]
"""One number's features and its binary label."""

DEFAULT_CORRECTNESS_CALIBRATION = ReaderCalibration(
    bias=0, weights={"likelihood": 1, "support": 0, "spacing": 0, "too_small": 0}, numbers=0
)
"""Passes the recognizer's probability through."""
DEFAULT_WRITING_CALIBRATION = ReaderCalibration(
    bias=3,
    weights=dict.fromkeys(("score", "upright", "presence", "digits", "confident_digits", "uneven"), 0),
    numbers=0,
)
"""Classifies every number as writing."""


def collect_observations(
    rows: list[list[RecognizedNumber]], expected_lines: Sequence[str], *, digits_only: bool
) -> list[Observation]:
    """Return the correctness features of each number in `rows`, and whether it occurs in `expected_lines`.

    With `digits_only`, signs are ignored, and a number is also correct if its row has an expected line's digits.
    """
    normalize: Callable[[str], str] = extract_digits if digits_only else strip_outer_signs
    expected_numbers = {normalize(text) for line in expected_lines for text in line.split()}
    expected_rows = set(map(extract_digits, expected_lines))
    observations = []
    for row in rows:
        is_row_correct = digits_only and extract_digits("".join(number.text for number in row)) in expected_rows
        for number in row:
            is_correct = is_row_correct or normalize(number.text) in expected_numbers
            observations.append((extract_correctness_features(number), is_correct))
    return observations


def fit_calibration(
    observations: Sequence[Observation], prior: ReaderCalibration, regularization: float
) -> ReaderCalibration:
    """Minimize the log loss on `observations`, plus `regularization` times the squared distance from `prior`.

    `prior` also determines which features are used.
    """
    feature_names = list(prior.weights)
    design_matrix = np.array([[1, *(features[name] for name in feature_names)] for features, _ in observations])
    design_matrix = design_matrix.reshape(len(observations), 1 + len(feature_names))  # There may be no observations.
    targets = np.array([1 if label else -1 for _, label in observations])
    prior_coefficients = np.array([prior.bias, *prior.weights.values()])

    def compute_loss(coefficients: np.ndarray) -> float:
        log_loss = np.logaddexp(0, -targets * (design_matrix @ coefficients)).sum()
        return float(log_loss + regularization * np.square(coefficients - prior_coefficients).sum())

    bias, *weights = minimize(compute_loss, prior_coefficients).x.round(4).tolist()
    return ReaderCalibration(
        bias=bias, weights=dict(zip(feature_names, weights, strict=True)), numbers=len(observations)
    )
