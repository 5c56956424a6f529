"""Decodes text lines into words with weighted hypotheses, which a table's column formats may still reweight."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from app.ocr import ctc
from app.ocr.frames import RecognizerFunction, predict_frames
from app.ocr.hypotheses import (
    Hypotheses,
    average_hypotheses,
    decode_word,
    get_best_hypothesis,
    match_all,
    merge_words_by_pattern,
)
from app.ocr.pattern import Pattern
from app.ocr.pyramid import Pyramid
from app.ocr.recognizer import RecognizedNumber, build_numbers
from app.ocr.text_line import LineTransform, TextLine
from app.runtime.runner import Array

# Test-time augmentation: a word whose best hypothesis is below `_CONFIDENT_PROBABILITY` gets a second pass.
_CONFIDENT_PROBABILITY = 0.93
_SECOND_PASS_TRANSFORM = LineTransform(y_scale=0.86, x_scale=0.82, y_shift=0.05)


@dataclass(frozen=True)
class Word:
    span: slice
    """Its frames in the first pass."""
    hypotheses: Hypotheses
    spacing_probability: float = 1

    @functools.cached_property
    def texts(self) -> tuple[str, ...]:
        """The most probable numbers."""
        return get_best_hypothesis(self.hypotheses)

    @property
    def is_doubtful(self) -> bool:
        """Whether the best hypothesis is a number of low probability."""
        return bool(self.texts) and self.hypotheses[self.texts] < _CONFIDENT_PROBABILITY


class _LineDecoder:
    """Decodes the `raw_frames` of `text_line` into `words`, preferring texts that match `pattern`."""

    def __init__(self, text_line: TextLine, raw_frames: Array, pattern: Pattern | None) -> None:
        self.text_line = text_line
        self.raw_text = ctc.decode_greedy(raw_frames)
        self.frames = ctc.merge_spaces_into_blanks(raw_frames)
        self._second_frames: Array | None = None
        self._pattern = pattern
        spans, spacing_probabilities = ctc.split_words(raw_frames)
        hypotheses = [decode_word(self.frames, span, pattern) for span in spans]
        if pattern:
            spans, hypotheses = merge_words_by_pattern(spans, hypotheses, self.frames, pattern)
            spacing_probabilities = [1] * len(spans)
        self.words = list(map(Word, spans, hypotheses, spacing_probabilities, strict=True))

    def add_second_pass(self, raw_frames: Array) -> None:
        """Combine the doubtful `words` with `raw_frames`, which are from another image of the text line."""
        self._second_frames = ctc.merge_spaces_into_blanks(raw_frames)
        self.words = list(map(self._combine_passes, self.words))

    @functools.cached_property
    def joined(self) -> Word:
        """The whole line as one word."""
        if len(self.words) == 1:
            return replace(self.words[0], spacing_probability=1)
        span = slice(0, len(self.frames))
        return self._combine_passes(Word(span, decode_word(self.frames, span, self._pattern)))

    def _combine_passes(self, word: Word) -> Word:
        """Average both passes over a doubtful `word`. If that loses a match of the pattern, keep only the match."""
        if self._second_frames is None or not word.is_doubtful:
            return word
        scale = len(self._second_frames) / len(self.frames)
        second_span = slice(round(word.span.start * scale), round(word.span.stop * scale))
        pattern = self._pattern
        mean = average_hypotheses(word.hypotheses, decode_word(self._second_frames, second_span, pattern))
        if pattern and match_all(word.texts, pattern) and not match_all(get_best_hypothesis(mean), pattern):
            mean = {word.texts: mean[word.texts]}
        return replace(word, hypotheses=mean)


@dataclass(frozen=True)
class DecodedLine:
    _decoder: _LineDecoder
    words: list[Word]

    @property
    def text_line(self) -> TextLine:
        return self._decoder.text_line

    @property
    def joined(self) -> Word:
        """The whole line as one word, as it was recognized."""
        return self._decoder.joined

    @property
    def raw_text(self) -> str:
        """The most probable text in the recognizer's alphabet, letters included."""
        return self._decoder.raw_text

    def build_numbers(self, pattern: Pattern | None) -> Iterator[RecognizedNumber]:
        """Yield the numbers of `words` from left to right. Those that do not match `pattern` have probability 0."""
        for word in self.words:
            for number in build_numbers(word.hypotheses, self._decoder.frames, word.span, self.text_line, pattern):
                yield replace(number, spacing_probability=word.spacing_probability)

    def join_words(self) -> DecodedLine:
        return replace(self, words=[self.joined])


def decode_lines(
    text_lines: Sequence[TextLine], page: Pyramid, recognizer: RecognizerFunction, pattern: Pattern | None
) -> list[DecodedLine]:
    """Recognize the `text_lines` of `page` together, preferring texts that match `pattern`."""
    first_frames = predict_frames(text_lines, page, recognizer, LineTransform())
    decoders = [_LineDecoder(line, frames, pattern) for line, frames in zip(text_lines, first_frames, strict=True)]
    doubtful = [decoder for decoder in decoders if any(word.is_doubtful for word in decoder.words)]
    doubtful_lines = [decoder.text_line for decoder in doubtful]
    second_frames = predict_frames(doubtful_lines, page, recognizer, _SECOND_PASS_TRANSFORM)
    for decoder, frames in zip(doubtful, second_frames, strict=True):
        decoder.add_second_pass(frames)
    return [DecodedLine(decoder, decoder.words) for decoder in decoders]
