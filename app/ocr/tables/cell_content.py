"""Decides what a decoded cell holds: numbers, words, nothing, or ink that gave no number."""

import itertools
from dataclasses import dataclass, replace
from typing import Literal

from app.ocr.alphabet import CURRENCY, ILLEGIBLE, LETTER, NUMERALS
from app.ocr.decoding import DecodedLine, Word
from app.ocr.false_positives import has_low_score
from app.ocr.pattern import Pattern
from app.ocr.recognizer import RecognizedNumber
from app.ocr.tables.cell_decoder import DecodedCell

_MAX_PADDING_DIGIT_WEIGHT = 0.25
_MIN_PRESENCE_PROBABILITY = 0.15
_MIN_SECONDARY_PROBABILITY = 0.5
_NO_NUMBER_PRIOR = 0.3  # where the row and the column suggest a number
_UNCERTAINTY_FACTOR = 0.2
_CORRECTION_DISTANCES = (0.5, 1.6)  # digit heights between two text lines

type Content = Literal["numbers", "empty", "words", "unreadable"]


@dataclass(frozen=True)
class RecognizedCell:
    corners: list[complex]
    """In page pixels. The first is the top left one."""
    content: Content
    numbers: list[RecognizedNumber]
    """Not empty if and only if `content` is `numbers`."""


def resolve_cell(
    cell: DecodedCell, corners: list[complex], pattern: Pattern | None, *, expects_number: bool
) -> RecognizedCell:
    """Decide what `cell` holds. If it `expects_number`, doubt gives an uncertain or unreadable cell, and not words."""
    if expects_number and cell.lines:
        numbers = _build_expected_numbers(cell.lines, pattern)
    else:
        numbers = [number for line in cell.lines for number in _build_strong_numbers(line, pattern)]
        if cell.has_letters:
            numbers = [number for number in numbers if set(number.text) != {ILLEGIBLE}]
    if cell.comb_numbers or numbers:
        return RecognizedCell(corners, "numbers", cell.comb_numbers + numbers)
    return RecognizedCell(corners, _classify_other_content(cell, expects_number=expects_number), [])


def _classify_other_content(cell: DecodedCell, *, expects_number: bool) -> Content:
    raw_text = "".join(line.raw_text for line in cell.lines).replace(" ", "")
    is_padding = bool(raw_text) and set(raw_text).isdisjoint(NUMERALS + LETTER + CURRENCY + "/()%")
    if cell.weight == 0 or (is_padding and cell.digit_weight < _MAX_PADDING_DIGIT_WEIGHT):
        return "empty"
    # The detector and the recognizer each have a vote. A word that is certain is not recognized at all.
    votes = (cell.has_letters, LETTER in raw_text or CURRENCY in raw_text or not cell.lines)
    is_words = all(votes) if expects_number else any(votes)
    return "words" if is_words else "unreadable"


def _build_strong_numbers(line: DecodedLine, pattern: Pattern | None) -> list[RecognizedNumber]:
    return [number for number in line.build_numbers(pattern) if not has_low_score(number)]


def _build_expected_numbers(lines: list[DecodedLine], pattern: Pattern | None) -> list[RecognizedNumber]:
    """Return the numbers in the `lines` of a cell that should have one. A weak one is kept if it is the only one."""
    main_line = max(lines, key=lambda line: line.text_line.detections.digit_scores.sum())
    line_numbers = []
    for line in lines:
        if line is main_line:
            line_numbers.append(_build_main_numbers(line, pattern))
        else:
            # Marks above and below a value, such as ticks and initials, give improbable numbers.
            numbers = _build_strong_numbers(line, pattern)
            line_numbers.append([number for number in numbers if number.probability > _MIN_SECONDARY_PROBABILITY])
    numbers = list(itertools.chain.from_iterable(line_numbers))
    return list(map(_lower_probability, numbers)) if _is_correction(line_numbers) else numbers


def _build_main_numbers(line: DecodedLine, pattern: Pattern | None) -> list[RecognizedNumber]:
    line = replace(line, words=[_discount_absence(word) if word.texts else word for word in line.words])
    numbers = list(line.build_numbers(pattern))
    if not numbers:
        return _build_unlikely_numbers(line, pattern)
    strong_numbers = [number for number in numbers if not has_low_score(number)]
    if len(numbers) == 1 or len(strong_numbers) == len(numbers):
        return numbers
    # A weak number beside another may be one of its digits.
    return list(map(_lower_probability, strong_numbers or numbers))


def _discount_absence(word: Word) -> Word:
    """Return `word` with most of the probability that it is no number divided among all other outcomes."""
    absence_probability = word.hypotheses.get((), 0)
    total = 1 - (1 - _NO_NUMBER_PRIOR) * absence_probability
    hypotheses = word.hypotheses | {(): _NO_NUMBER_PRIOR * absence_probability}
    return replace(word, hypotheses={texts: probability / total for texts, probability in hypotheses.items()})


def _build_unlikely_numbers(line: DecodedLine, pattern: Pattern | None) -> list[RecognizedNumber]:
    """Return the best numbers of `line`, which more probably has none, with their low probability."""
    hypotheses = {texts: probability for texts, probability in line.joined.hypotheses.items() if texts}
    if sum(hypotheses.values()) < _MIN_PRESENCE_PROBABILITY:
        return []
    return list(replace(line, words=[Word(line.joined.span, hypotheses)]).build_numbers(pattern))


def _lower_probability(number: RecognizedNumber) -> RecognizedNumber:
    probability = number.probability * _UNCERTAINTY_FACTOR
    return replace(number, probability=probability, format_probability=number.format_probability * _UNCERTAINTY_FACTOR)


def _is_correction(line_numbers: list[list[RecognizedNumber]]) -> bool:
    """Return whether two of a cell's `line_numbers` are squeezed above each other, as a correction is."""
    min_distance, max_distance = _CORRECTION_DISTANCES
    for upper, lower in itertools.pairwise(numbers[0] for numbers in line_numbers if numbers):
        distance = (lower.characters[0].center - upper.characters[0].center).imag / lower.text_line.digit_height
        if min_distance < distance < max_distance:
            return True
    return False
