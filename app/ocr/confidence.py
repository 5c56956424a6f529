"""Features for the two logistic regressions in a reader card: `calibration` (is a number's text correct?) and
`writing` (is it text at all?).

The feature names are stored in cards as the keys of `weights`. A feature that a card does not name has weight 0.
"""

import math

import numpy as np

from app.ocr.pyramid import Pyramid
from app.ocr.recognizer import MAX_SCORE_DISTANCE, RecognizedNumber
from app.ocr.text_line import TextLine
from app.runtime.card import ReaderCalibration
from app.vision.contrast import compute_quantiles

type Features = dict[str, float]

_MIN_LEGIBLE_DIGIT_HEIGHT = 14  # page pixels
_MIN_SPACING_PROBABILITY = 0.05
_INTENSITY_QUANTILES = (0.02, 0.3, 0.6, 0.95)  # ink; dark, typical and bright background


def predict_probability(features: Features, calibration: ReaderCalibration) -> float:
    """Evaluate the logistic regression `calibration` on `features`."""
    logit = calibration.bias + sum(calibration.weights.get(name, 0) * value for name, value in features.items())
    return 0.5 + 0.5 * math.tanh(logit / 2)  # A sigmoid that cannot overflow.


def extract_correctness_features(number: RecognizedNumber, *, format_only: bool = False) -> Features:
    """Return the features that predict whether the text of `number` is correct.

    With `format_only`, they predict whether its signs and digit count are correct, whatever the digits' values.
    """
    return {
        "likelihood": _compute_logit(number.format_probability if format_only else number.probability),
        "support": math.log(number.detector_score + 0.05),
        "spacing": math.log(max(number.spacing_probability, _MIN_SPACING_PROBABILITY)),
        "too_small": max(0, math.log(_MIN_LEGIBLE_DIGIT_HEIGHT / number.text_line.digit_height)),
    }


def extract_writing_features(number: RecognizedNumber, page: Pyramid) -> Features:
    """Return the features that predict whether `number` is text on `page`, and not a digit-like part of a photo."""
    text_line = number.text_line
    detections = text_line.detections[[_select_detection(digit.center, text_line) for digit in number.digits]]
    left, right = number.span
    center_x = (left + right) / 2
    center = complex(center_x, text_line.interpolate_y(center_x))
    region = text_line.sample_region(page, center, right - left + text_line.digit_height, 2 * text_line.digit_height)
    ink, dark_background, background, bright_background = compute_quantiles(region, _INTENSITY_QUANTILES)
    return {
        "score": math.log(detections.scores.mean()),
        "upright": float((detections.directions / text_line.direction).real.mean()),
        "presence": _compute_logit(number.presence_probability),
        "digits": math.log(len(detections)),
        "confident_digits": sum(digit.probability**4 for digit in number.digits),
        # Relative to the ink's contrast, the background varies little on paper and much in a photo.
        "uneven": math.log((bright_background - dark_background) / (background - ink + 1) + 0.02),
    }


def _select_detection(center: complex, text_line: TextLine) -> int:
    """Return the index in `text_line` of the best detection at `center`, or if there is none of the nearest one."""
    distances = np.abs(text_line.centers - center) / text_line.digit_height
    scores = text_line.detections.scores * (distances < MAX_SCORE_DISTANCE)
    return int(scores.argmax() if scores.any() else distances.argmin())


def _compute_logit(probability: float) -> float:
    clamped = min(max(probability, 1e-6), 0.999)
    return math.log(clamped / (1 - clamped))
