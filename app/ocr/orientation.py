"""Page orientation. The detector notices a sideways page, but only the recognizer can tell upright from upside down.

A page keeps its orientation unless another is clearly more legible, since 66 is 99 upside down. `quarter_turns` is the
clockwise rotation of the text, in units of 90 degrees.
"""

from typing import NamedTuple

import numpy as np

from app.ocr.alphabet import DIGIT_CLASSES
from app.ocr.detector import CharacterDetections, detect_characters
from app.ocr.layout import estimate_text_direction, group_characters
from app.ocr.networks import OcrNetworks
from app.ocr.pyramid import Pyramid
from app.ocr.recognizer import RecognizedNumber
from app.ocr.text_line import LineTransform, TextLine
from app.runtime.runner import Array

_MIN_TOTAL_VOTE_WEIGHT = 0.3
_MIN_UPRIGHT_COSINE = 0.45
_MIN_CLEAR_VOTE_WEIGHT = 10
_MIN_CLEAR_COSINE = 0.9
_MIN_EXPECTED_DIGIT_SCORE = 0.45
_MIN_RECOGNIZED_FRACTION = 0.6
_MIN_FORM_DIGIT_COUNT = 15
_MAX_SAMPLED_TEXT_LINES = 6
_MAX_SAMPLED_DETECTIONS = 500
_REVERSIBLE_DIGITS = [0, 1, 5, 6, 8, 9]  # These resemble digits when upside down.
_UPRIGHT_FACTOR = 1.2
_UPRIGHT_BONUS = 0.3  # digits, as are the penalties
_MIN_UPSIDE_DOWN_PENALTY = 0.7
_MAX_UPSIDE_DOWN_PENALTY = 4


class OrientedDetections(NamedTuple):
    detections: CharacterDetections
    direction: complex
    """The reading direction, as a unit vector."""

    def build_text_lines(self) -> list[TextLine]:
        return [TextLine(group, self.direction) for group in group_characters(self.detections, self.direction)]


def is_rotated(detections: CharacterDetections) -> bool:
    """Return whether the weighted mean reading direction of `detections` is far from left-to-right."""
    weights = detections.scores**2
    total = weights.sum()
    return bool(total > _MIN_TOTAL_VOTE_WEIGHT and weights @ detections.directions.real < _MIN_UPRIGHT_COSINE * total)


def is_clearly_upright(detections: CharacterDetections) -> bool:
    """Return whether `detections` are many and agree on left-to-right, as the letters of a printed page do."""
    weights = detections.scores**2
    total = weights.sum()
    return bool(total > _MIN_CLEAR_VOTE_WEIGHT and weights @ detections.directions.real > _MIN_CLEAR_COSINE * total)


def has_low_recognition_rate(numbers: list[RecognizedNumber], detections: CharacterDetections) -> bool:
    """Return whether `numbers` has far fewer confident digits than `detections` suggests."""
    expected_count = _count_detected_digits(detections)
    return expected_count > 1 and count_recognized_digits(numbers) < _MIN_RECOGNIZED_FRACTION * expected_count


def count_recognized_digits(numbers: list[RecognizedNumber]) -> float:
    """Return the number of digits in `numbers`, each weighted by its number's probability."""
    return sum(len(number.digits) * number.probability for number in numbers)


def has_many_digits(detections: CharacterDetections) -> bool:
    """Return whether `detections` has more confident digits than a photo without numbers has."""
    return _count_detected_digits(detections) >= _MIN_FORM_DIGIT_COUNT


def orient_detections(detections: CharacterDetections, quarter_turns: int = 0) -> OrientedDetections:
    """Estimate the reading direction of `detections`, assuming that the text is rotated by about `quarter_turns`."""
    return OrientedDetections(detections, estimate_text_direction(_sample_detections(detections), 1j**quarter_turns))


def find_orientation(detections: CharacterDetections, page: Pyramid, networks: OcrNetworks) -> OrientedDetections:
    """Return the characters of `page` in the most legible of four orientations. `detections` are from `page` as is."""
    sideways_detections = _detect_rotated(page, 1, networks)
    candidates = {
        turns: orient_detections(sideways_detections if turns % 2 else detections, turns) for turns in range(4)
    }
    quarter_turns = _select_orientation(candidates, page, networks)
    if quarter_turns < 2:
        return candidates[quarter_turns]
    # The detector is most accurate on upright characters, so it runs again.
    return orient_detections(_detect_rotated(page, quarter_turns, networks), quarter_turns)


def find_upside_down_detections(
    upright: OrientedDetections, page: Pyramid, networks: OcrNetworks
) -> OrientedDetections | None:
    """Return the characters of `page` rotated by 180 degrees, or None if the `upright` ones are as legible."""
    if _select_orientation({0: upright, 2: orient_detections(upright.detections, 2)}, page, networks) == 0:
        return None
    upside_down = orient_detections(_detect_rotated(page, 2, networks), 2)
    return upside_down if len(upside_down.detections) else None


def _count_detected_digits(detections: CharacterDetections) -> int:
    return int(np.count_nonzero(detections.digit_scores > _MIN_EXPECTED_DIGIT_SCORE))


def _sample_detections(detections: CharacterDetections) -> CharacterDetections:
    """Return the `detections` of a dense page that are nearest to the center of its digits, or else all of them."""
    if len(detections) <= _MAX_SAMPLED_DETECTIONS:
        return detections
    center = np.average(detections.centers, weights=detections.digit_scores**4 + 1e-9)
    return detections[np.argsort(np.abs(detections.centers - center))[:_MAX_SAMPLED_DETECTIONS]]


def _detect_rotated(page: Pyramid, quarter_turns: int, networks: OcrNetworks) -> CharacterDetections:
    """Detect characters on `page` rotated counterclockwise by `quarter_turns`, in the unrotated page's coordinates."""
    rotated_page = Pyramid(np.ascontiguousarray(np.rot90(page.resize(1), quarter_turns)))
    origin = (0, page.width, complex(page.width, page.height), 1j * page.height)[quarter_turns]
    return detect_characters(rotated_page, networks.run_detector).transform(1j**quarter_turns, origin)


def _select_orientation(candidates: dict[int, OrientedDetections], page: Pyramid, networks: OcrNetworks) -> int:
    """Return the key of `candidates`, in quarter turns, whose text lines have the most confident digits."""
    counts = {turns: _count_confident_digits(candidates[turns], page, networks) for turns in candidates if turns}
    scores = {turns: float(digit_counts.sum()) for turns, digit_counts in counts.items()}
    # Neither a single digit nor a few reversible ones are enough to select upside down.
    scores[2] -= np.clip(counts[2][_REVERSIBLE_DIGITS].sum(), _MIN_UPSIDE_DOWN_PENALTY, _MAX_UPSIDE_DOWN_PENALTY)
    best_turns = max(scores, key=scores.__getitem__)
    if scores[best_turns] <= _UPRIGHT_BONUS:
        return 0
    upright_count = _count_confident_digits(candidates[0], page, networks).sum()
    return best_turns if scores[best_turns] > _UPRIGHT_FACTOR * upright_count + _UPRIGHT_BONUS else 0


def _count_confident_digits(oriented: OrientedDetections, page: Pyramid, networks: OcrNetworks) -> Array:
    """Return a soft count of each digit, shape (10,), in the highest-scoring text lines of `oriented`."""
    text_lines = oriented._replace(detections=_sample_detections(oriented.detections)).build_text_lines()
    counts = np.zeros(len(DIGIT_CLASSES))
    ranked_lines = sorted(text_lines, key=lambda text_line: -text_line.detections.digit_scores.sum())
    images = [text_line.extract_image(page, LineTransform()) for text_line in ranked_lines[:_MAX_SAMPLED_TEXT_LINES]]
    for frames in networks.run_recognizer(images):
        sharpened = frames[:, DIGIT_CLASSES] ** 8
        # A digit may span several frames, so only increases count.
        counts += np.diff(sharpened, axis=0, prepend=0).clip(0).sum(axis=0)
    return counts
