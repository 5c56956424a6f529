"""Decodes one word into weighted hypotheses of the numbers that it contains."""

import re
from collections import defaultdict

from app.ocr import ctc
from app.ocr.alphabet import LETTER
from app.ocr.pattern import Pattern
from app.ocr.words import extract_numbers, strip_outer_signs
from app.runtime.runner import Array

type Hypotheses = dict[tuple[str, ...], float]
"""Maps each candidate sequence of numbers in a word to its probability. The empty tuple means no number."""

# Prior factors on a text's probability.
_PATTERN_MISMATCH_PRIOR = 0.002
_ALPHANUMERIC_PRIOR = 0.8
_UNBALANCED_PARENTHESES_PRIOR = 0.3
_IMPLAUSIBLE_FRACTION_PRIOR = 0.015
# A single slash beside many digits that are not a year is probably a misread 1.
_IMPLAUSIBLE_FRACTION = re.compile(r"\d+/(?!(19|20)\d\d$)\d{4,}|\d{5,}/\d+")
_IMPROPER_FRACTION_PRIOR = 0.02
_MIXED_FRACTION = re.compile(r"\d+\+(?P<numerator>\d)/(?P<denominator>\d)")

_SEPARATOR_DELETIONS = str.maketrans("", "", ".,:")
_PATTERN_BEAM_WIDTH = 24
_PATTERN_MIN_PROBABILITY = 1e-5


def decode_word(frames: Array, span: slice, pattern: Pattern | None) -> Hypotheses:
    """Decode `frames[span]`, one word of a text line, and apply the priors and `pattern`.

    The probabilities sum to less than 1 if the beam search pruned any text, or if `pattern` excludes any.
    """
    texts = ctc.decode_beam_search(frames[span])
    if pattern:
        texts |= ctc.decode_beam_search(
            frames[span], _PATTERN_BEAM_WIDTH, _PATTERN_MIN_PROBABILITY, pattern.match_prefix
        )
    weights: Hypotheses = defaultdict(float)
    for text, probability in texts.items():
        numbers = extract_numbers(text, is_last_word=span.stop >= len(frames))
        if _IMPLAUSIBLE_FRACTION.fullmatch(text):
            probability *= _IMPLAUSIBLE_FRACTION_PRIOR
        fraction = _MIXED_FRACTION.fullmatch(text)
        if fraction and fraction["numerator"] >= fraction["denominator"]:
            probability *= _IMPROPER_FRACTION_PRIOR
        if text.count("(") != text.count(")"):
            probability *= _UNBALANCED_PARENTHESES_PRIOR
        if numbers and LETTER in text:
            probability *= _ALPHANUMERIC_PRIOR
        weights[numbers] += probability
    pruned_probability = max(0, 1 - sum(texts.values()))
    total = sum(weights.values()) + pruned_probability
    hypotheses = {numbers: weight / total for numbers, weight in weights.items()}
    return _apply_pattern(hypotheses, pattern) if pattern else hypotheses


def _apply_pattern(hypotheses: Hypotheses, pattern: Pattern) -> Hypotheses:
    """Rank the `hypotheses` that match `pattern` first, without renormalizing.

    A match gains only the probability of the mismatches that have the same digits and sign. The probability of any
    other mismatch is evidence against it. A word that is probably no number stays so.
    """
    if not get_best_hypothesis(hypotheses):
        return hypotheses
    ranked = sorted(filter(None, hypotheses), key=hypotheses.__getitem__, reverse=True)
    result = {numbers: hypotheses[numbers] for numbers in ranked if match_all(numbers, pattern)}
    best_matches = {_remove_separators(numbers): numbers for numbers in reversed(result)}
    for numbers in ranked:
        if numbers not in result:
            result[numbers] = _PATTERN_MISMATCH_PRIOR * hypotheses[numbers]
            equivalent_match = best_matches.get(_remove_separators(numbers))
            if equivalent_match and hypotheses[equivalent_match] > result[numbers]:
                result[equivalent_match] += hypotheses[numbers] - result[numbers]
    return result


def _remove_separators(numbers: tuple[str, ...]) -> str:
    return "".join(map(strip_outer_signs, numbers)).translate(_SEPARATOR_DELETIONS)


def merge_words_by_pattern(
    spans: list[slice], words: list[Hypotheses], frames: Array, pattern: Pattern
) -> tuple[list[slice], list[Hypotheses]]:
    """Merge adjacent `words` that match `pattern` only together, as widely spaced digits do.

    `spans` has each word's slice of `frames`. Returns the new spans and words.
    """
    texts = ["".join(get_best_hypothesis(word)) for word in words]
    merged_spans = []
    merged_words = []
    start = 0
    while start < len(words):
        stop = _find_merge_stop(texts, start, pattern)
        span = slice(spans[start].start, spans[stop - 1].stop)
        word = decode_word(frames, span, pattern) if stop > start + 1 else words[start]
        if not match_all(get_best_hypothesis(word), pattern):
            stop = start + 1
            span = spans[start]
            word = words[start]
        merged_spans.append(span)
        merged_words.append(word)
        start = stop
    return merged_spans, merged_words


def _find_merge_stop(texts: list[str], start: int, pattern: Pattern) -> int:
    """Return `stop` such that `texts[start:stop]` is concatenated until it matches `pattern` or no longer can."""
    merged_text = texts[start]
    stop = start + 1
    while merged_text and stop < len(texts) and texts[stop] and not match_all((merged_text,), pattern):
        merged_text += texts[stop]
        if not pattern.match_prefix(merged_text) or match_all((texts[stop],), pattern):
            break
        stop += 1
    return stop


def strip_leading_signs(hypotheses: Hypotheses, signs: str) -> Hypotheses:
    """Return `hypotheses` without any of `signs` at the start of a number. Those that become equal are merged."""
    result: Hypotheses = {}
    for texts, probability in hypotheses.items():
        stripped_texts = tuple(text.lstrip(signs) for text in texts)
        result[stripped_texts] = result.get(stripped_texts, 0) + probability
    return result


def average_hypotheses(first: Hypotheses, second: Hypotheses) -> Hypotheses:
    """Return each hypothesis's mean probability in `first` and `second`, where a missing one counts as 0."""
    return {numbers: (first.get(numbers, 0) + second.get(numbers, 0)) / 2 for numbers in first | second}


def get_best_hypothesis(hypotheses: Hypotheses) -> tuple[str, ...]:
    """Return the most probable sequence of numbers in `hypotheses`."""
    return max(hypotheses, key=hypotheses.__getitem__)


def match_all(numbers: tuple[str, ...], pattern: Pattern) -> bool:
    """Return whether `numbers` is non-empty and each number matches `pattern`, with or without its outer signs."""
    return bool(numbers) and all(pattern.match(text) or pattern.match(strip_outer_signs(text)) for text in numbers)
