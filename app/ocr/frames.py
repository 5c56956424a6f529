"""Runs the recognizer on text lines, and combines its output with the detector's."""

from collections.abc import Callable, Sequence

import numpy as np

from app.ocr.alphabet import ALPHABET, DIGIT_CLASSES, DIGITS, LETTER
from app.ocr.pyramid import Pyramid
from app.ocr.text_line import LineTransform, TextLine
from app.runtime.runner import Array
from app.vision.decode import Pixels

type RecognizerFunction = Callable[[Sequence[Pixels]], list[Array]]
"""Maps each line image (LINE_IMAGE_HEIGHT, W) to its frames: class probabilities (W / FRAME_WIDTH, len(ALPHABET))."""

_DETECTOR_PRIOR_EXPONENT = 0.5
_DETECTOR_PRIOR_RADIUS = 0.4  # digit heights
_ALPHANUMERIC_CLASSES = np.array([ALPHABET.index(character) for character in DIGITS + LETTER])
_IS_DIGIT_CLASS = np.isin(_ALPHANUMERIC_CLASSES, DIGIT_CLASSES)


def predict_frames(
    text_lines: Sequence[TextLine], page: Pyramid, recognizer: RecognizerFunction, transform: LineTransform
) -> list[Array]:
    """Return the frames of each of the `text_lines` of `page`, whose images are extracted with `transform`."""
    line_frames = recognizer([text_line.extract_image(page, transform) for text_line in text_lines])
    for frames, text_line in zip(line_frames, text_lines, strict=True):
        _apply_detector_prior(frames, text_line)
    return line_frames


def _apply_detector_prior(frames: Array, text_line: TextLine) -> None:
    """Reweight digits against letters in `frames`, in place, by the digit probabilities of `text_line`'s detections.

    The detector sees more context than the recognizer. Each frame's total for digits and letters is unchanged.
    """
    detections = text_line.detections
    x = text_line.compute_x((np.arange(len(frames)) + 0.5) / len(frames))
    offsets = (x[:, None] - text_line.centers.real) / (_DETECTOR_PRIOR_RADIUS * text_line.digit_height)
    weights = detections.scores * np.exp(-(offsets**2))  # (frames, detections)
    # The constants give a prior of 0.5 where there is no detection.
    digit_prior = ((weights @ detections.digit_probabilities + 0.05) / (weights.sum(axis=1) + 0.1))[:, None]
    original = frames[:, _ALPHANUMERIC_CLASSES]
    weighted = original * np.where(_IS_DIGIT_CLASS, digit_prior, 1 - digit_prior) ** _DETECTOR_PRIOR_EXPONENT
    original_total = original.sum(axis=1, keepdims=True)
    frames[:, _ALPHANUMERIC_CLASSES] = weighted * original_total / (weighted.sum(axis=1, keepdims=True) + 1e-12)
