"""Tells numbers from the digit-like shapes of a photo."""

from collections.abc import Sequence
from dataclasses import replace

from app.ocr.alphabet import ILLEGIBLE
from app.ocr.confidence import extract_writing_features, predict_probability
from app.ocr.pyramid import Pyramid
from app.ocr.recognizer import RecognizedNumber
from app.runtime.card import ReaderCalibration

_MIN_WRITING_PROBABILITY = 0.65
_MIN_CLEAR_PROBABILITY = 0.8
_MIN_CLEAR_SCORE = 0.45
_MIN_CLEAR_NUMBER_COUNT = 5
_MIN_CERTAIN_PROBABILITY = 0.9
_MIN_CERTAIN_SCORE = 0.3
_MIN_ILLEGIBLE_FRACTION = 1 / 3
_MIN_SCORE_BY_DIGIT_COUNT = (0.41, 0.29, 0.25, 0.21, 0.17)  # for 1, 2, 3, 4, and 5 or more digits


def has_writing(numbers: Sequence[RecognizedNumber], page: Pyramid, calibration: ReaderCalibration) -> bool:
    """Return whether several of the `numbers` on `page` are clear, or `calibration` classifies any as writing.

    Most photos contain digit-like shapes, so weak numbers are kept only on a page that has a confident one.
    """
    clear_count = sum(
        number.probability > _MIN_CLEAR_PROBABILITY and number.detector_score > _MIN_CLEAR_SCORE for number in numbers
    )
    if clear_count >= _MIN_CLEAR_NUMBER_COUNT:
        return True
    probabilities = (predict_probability(extract_writing_features(number, page), calibration) for number in numbers)
    return any(probability > _MIN_WRITING_PROBABILITY for probability in probabilities)


def reject_unsupported_script(numbers: list[RecognizedNumber]) -> list[RecognizedNumber]:
    """Return `numbers`, each with probability 0 if several, with many of all the numerals, are illegible.

    The page is then in another script, some of whose numerals look like ours: Arabic-Indic 109 resembles 1.9.
    """
    illegible_counts = [number.text.count(ILLEGIBLE) for number in numbers if ILLEGIBLE in number.text]
    numeral_count = sum(len(number.digits) for number in numbers)
    if len(illegible_counts) < 2 or sum(illegible_counts) < _MIN_ILLEGIBLE_FRACTION * numeral_count:
        return numbers
    return [replace(number, probability=0, format_probability=0) for number in numbers]


def has_low_score(number: RecognizedNumber) -> bool:
    """Return whether the detector and the recognizer together give too little evidence for `number`."""
    if number.probability > _MIN_CERTAIN_PROBABILITY and number.detector_score > _MIN_CERTAIN_SCORE:
        return False  # The detector takes a digit beside letters for a letter more often than the recognizer does.
    digit_count = len(number.digits)
    score = number.detector_score * number.presence_probability ** (1 / digit_count)
    return bool(score < _MIN_SCORE_BY_DIGIT_COUNT[min(digit_count, len(_MIN_SCORE_BY_DIGIT_COUNT)) - 1])
