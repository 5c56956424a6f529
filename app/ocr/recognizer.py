"""Turns the hypotheses of a word into numbers, with a box and a probability for each character."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from app.ocr import ctc
from app.ocr.alphabet import ALPHABET, DIGIT_CLASSES, NUMERALS
from app.ocr.hypotheses import Hypotheses, get_best_hypothesis, match_all
from app.ocr.pattern import Pattern, mask_digits
from app.ocr.text_line import TextLine
from app.ocr.words import strip_outer_signs
from app.runtime.runner import Array

# A decimal with only one parenthesis has either lost the other, or gained a stray mark.
_UNBALANCED_DECIMAL = re.compile(r"\(\d*[.,]\d+|\d*[.,]\d+\)")
_UNBALANCED_DECIMAL_FACTOR = 0.1

_PUNCTUATION = ".,:"  # The detector is not trained on these.

# Lengths in digit heights.
MAX_SCORE_DISTANCE = 0.55  # from a character to a detection that supports it
_MAX_BOX_DISTANCE = 0.45
_BOX_PADDING = 0.1
_DEFAULT_CHARACTER_WIDTH = 0.65
_DEFAULT_PUNCTUATION_WIDTH = 0.25


@dataclass(frozen=True)
class RecognizedCharacter:
    """One character. `center`, `width` and `height` are in the upright coordinates of its text line."""

    text: str
    probability: float
    digit_probabilities: Array
    """The probability of each digit, given that the frame is not blank. Shape (10,)."""
    center: complex
    width: float
    height: float
    detector_score: float
    """The highest digit score among the nearby detections."""


@dataclass(frozen=True)
class RecognizedNumber:
    """One number, with the recognizer's uncalibrated probabilities for it."""

    characters: list[RecognizedCharacter]
    text_line: TextLine
    probability: float
    format_probability: float
    """The total probability of the hypotheses with the same signs and digit count."""
    presence_probability: float
    """The probability that the word contains any number."""
    runner_up: str | None
    """The second most probable text."""
    spacing_probability: float = 1
    """The probability that the number is neither a part of a longer one nor two that were joined."""

    @property
    def text(self) -> str:
        return "".join(character.text for character in self.characters)

    @property
    def digits(self) -> list[RecognizedCharacter]:
        return [character for character in self.characters if character.text in NUMERALS]

    @property
    def detector_score(self) -> float:
        """The mean over the digits."""
        return sum(digit.detector_score for digit in self.digits) / len(self.digits)

    @property
    def min_probability_index(self) -> int:
        """The index of the character with the lowest probability."""
        return min(range(len(self.characters)), key=lambda index: self.characters[index].probability)

    @property
    def span(self) -> tuple[float, float]:
        """The upright x coordinates of the left and right edge."""
        first = self.characters[0]
        last = self.characters[-1]
        return first.center.real - first.width / 2, last.center.real + last.width / 2


def locate_characters(text: str, frames: Array, span: slice, text_line: TextLine) -> list[RecognizedCharacter]:
    """Align `text` with `frames[span]`, and return its characters with their boxes in `text_line`.

    A character takes the box of a detection if the two are mutual nearest neighbors, and a default box otherwise.
    """
    detections = text_line.detections
    digit_height = text_line.digit_height
    frame_indices = [span.start + index for index in ctc.align_text(text, frames[span])]
    x = text_line.compute_x((np.array(frame_indices) + 0.5) / len(frames))
    distances = np.abs(x[:, None] - text_line.centers.real)  # (characters, detections)
    is_punctuation = np.array([character in _PUNCTUATION for character in text])
    nearest_characters = np.where(is_punctuation[:, None], np.inf, distances).argmin(axis=0)
    detector_scores = ((distances < MAX_SCORE_DISTANCE * digit_height) * detections.digit_scores).max(axis=1)
    characters = []
    for index, frame_index in enumerate(frame_indices):
        nearest = distances[index].argmin()
        if nearest_characters[nearest] == index and distances[index, nearest] < _MAX_BOX_DISTANCE * digit_height:
            center = complex(text_line.centers[nearest])
            width = detections.widths[nearest] + _BOX_PADDING * digit_height
            height = detections.heights[nearest] + _BOX_PADDING * digit_height
        else:
            center = complex(x[index], text_line.interpolate_y(x[index]))
            width = digit_height * (_DEFAULT_PUNCTUATION_WIDTH if is_punctuation[index] else _DEFAULT_CHARACTER_WIDTH)
            height = digit_height
        # A character's probability may be spread over adjacent frames.
        adjacent_frames = frames[max(0, frame_index - 1) : frame_index + 2]
        characters.append(
            RecognizedCharacter(
                text=text[index],
                probability=min(1, float(adjacent_frames[:, ALPHABET.index(text[index])].sum())),
                digit_probabilities=frames[frame_index, DIGIT_CLASSES] / max(1e-9, frames[frame_index, 1:].sum()),
                center=center,
                width=width,
                height=height,
                detector_score=float(detector_scores[index]),
            )
        )
    return characters


def build_numbers(
    hypotheses: Hypotheses, frames: Array, span: slice, text_line: TextLine, pattern: Pattern | None
) -> Iterator[RecognizedNumber]:
    """Yield the numbers of a word's best hypothesis. Hypotheses that differ only in outer signs count as one."""
    variants: defaultdict[tuple[str, ...], Hypotheses] = defaultdict(dict)
    for texts, probability in hypotheses.items():
        variants[tuple(map(strip_outer_signs, texts))][texts] = probability
    totals = {values: sum(group.values()) for values, group in variants.items()}
    best_values, *alternatives = sorted(totals, key=totals.__getitem__, reverse=True)
    if not best_values:
        return
    best_texts = get_best_hypothesis(variants[best_values])
    best_format = mask_digits(" ".join(best_values))
    format_probability = sum(total for values, total in totals.items() if mask_digits(" ".join(values)) == best_format)
    # A pattern removes the probability of its mismatches, which are numbers too.
    presence_probability = 1 if pattern else sum(total for values, total in totals.items() if values)
    characters = iter(locate_characters("".join(best_texts), frames, span, text_line))
    for index, text in enumerate(best_texts):
        runners_up = (
            get_best_hypothesis(variants[values])[index]
            for values in alternatives
            if len(values) == len(best_values) and values[index] != best_values[index]
        )
        is_allowed = pattern is None or match_all((text,), pattern)
        factor = _UNBALANCED_DECIMAL_FACTOR if _UNBALANCED_DECIMAL.fullmatch(text) else 1
        yield RecognizedNumber(
            characters=[next(characters) for _ in text],
            text_line=text_line,
            probability=factor * totals[best_values] if is_allowed else 0.0,
            format_probability=format_probability if is_allowed else 0.0,
            presence_probability=presence_probability,
            runner_up=next(runners_up, None),
        )
