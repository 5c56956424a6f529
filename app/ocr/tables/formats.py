"""Infers the format of a column's numbers, and reweights the hypotheses of its cells by it."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from app.ocr.hypotheses import Hypotheses, get_best_hypothesis
from app.ocr.words import strip_outer_signs

_MIN_VALUE_COUNT = 5
_MIN_DECIMAL_FRACTION = 0.5
_MIN_TABLE_FORMAT_FRACTION = 0.25  # in a column that has the format of its table
_MIN_INTEGER_FRACTION = 0.85
_MIN_TRIAL_FRACTION = 0.1
_MAX_OTHER_DECIMALS_FRACTION = 0.2
_MIN_SIGNED_FRACTION = 0.2

# Prior factors on a hypothesis that does not have its column's format.
_OTHER_SEPARATOR_PRIOR = 0.02  # against the same digits in the format
_STRAY_MARK_PRIOR = 0.15  # for a separator in an integer, or a dash before a leading point
_OTHER_DIGITS_PRIOR = 0.25  # against other digits in the format
_OUTLIER_FACTOR = 0.2  # on the probability of a best hypothesis that has other decimals

# The groups are the decimal separator and the decimals.
_DECIMAL = re.compile(r"[-+(]?(?:[\d?]*|\d{1,3}(?:[.,]\d{3})+)([.,])([\d?]+)%?[-)]?")
_INTEGER = re.compile(r"[-(]?[\d?]+%?[-)]?")
# A separator, or a sign that a raised or heavy point is mistaken for.
_SEPARATOR = re.compile(r"[.,:]|(?<=\d)-(?=\d)|^[+×=](?=\d+$)")
_DASH_BEFORE_DECIMALS = re.compile(r"^-(?=\.\d+$|0\d+$)")


class ColumnFormat(NamedTuple):
    separator: str
    """Empty for integers."""
    decimal_count: int


class ColumnPrior(NamedTuple):
    format: ColumnFormat
    has_signs: bool
    """Whether many of the column's numbers begin with a sign."""


INTEGER_FORMAT = ColumnFormat("", 0)


def parse_format(texts: tuple[str, ...]) -> ColumnFormat | None:
    """Return the format of the hypothesis `texts`, or None unless it is one integer or one decimal."""
    if len(texts) != 1:
        return None
    if _INTEGER.fullmatch(texts[0]):
        return INTEGER_FORMAT
    match = _DECIMAL.fullmatch(strip_outer_signs(texts[0]))
    return ColumnFormat(match[1], len(match[2])) if match else None


def infer_priors(columns: Sequence[Sequence[Hypotheses]]) -> list[ColumnPrior | None]:
    """Return the format of each of `columns`, given the hypotheses of its cells that hold one number.

    A column has none if its formats are mixed. The format of the whole table needs less evidence than another, and
    stands in where a column has too few numbers.
    """
    column_texts = [list(map(get_best_hypothesis, column)) for column in columns]
    all_texts = [texts for column in column_texts for texts in column]
    # Where most points are faint, the few clear ones suggest a format, which the other cells then confirm or not.
    for trial_format, count in _count_decimal_formats(all_texts).most_common(1):
        if count >= _MIN_TRIAL_FRACTION * len(all_texts):
            column_texts = [_try_format(cells, trial_format) for cells in columns]
    table_format = _infer_decimal_format([texts for column in column_texts for texts in column], None)
    priors = []
    for column in column_texts:
        column_format = _infer_decimal_format(column, table_format) or _infer_integer_format(column)
        signed_count = sum(texts[0][0] in "+-" for texts in column if len(texts) == 1)
        priors.append(column_format and ColumnPrior(column_format, signed_count >= _MIN_SIGNED_FRACTION * len(column)))
    return priors


def apply_prior(hypotheses: Hypotheses, prior: ColumnPrior) -> Hypotheses:
    """Return the `hypotheses` of one cell, reweighted towards the format of `prior`.

    The ratios between different digits in the format stay as they are, and so does the probability that is left
    unassigned. In a column of decimals, a best text with other decimals loses most of its probability, so that it is
    flagged. An integer does not.
    """
    result = _resolve_separators(hypotheses, prior)
    if prior.format == INTEGER_FORMAT:
        return result
    numbers = {texts: probability for texts, probability in result.items() if texts}
    numbers = _apply_weights(numbers, lambda texts: 1 if parse_format(texts) == prior.format else _OTHER_DIGITS_PRIOR)
    best_texts = get_best_hypothesis(result | numbers)
    if len(best_texts) == 1 and parse_format(best_texts) not in (prior.format, INTEGER_FORMAT):
        return {texts: probability * _OUTLIER_FACTOR for texts, probability in numbers.items()}
    return result | numbers


def _try_format(column: Sequence[Hypotheses], trial_format: ColumnFormat) -> list[tuple[str, ...]]:
    """Return the best hypothesis of each cell of `column`, with faint separators resolved towards `trial_format`.

    That needs cells of its own in that format, or else a column of quantities would take the points of the prices.
    """
    texts = list(map(get_best_hypothesis, column))
    if _count_decimal_formats(texts)[trial_format] < max(1, _MIN_TRIAL_FRACTION * len(texts)):
        return texts
    trial = ColumnPrior(trial_format, has_signs=True)
    return [get_best_hypothesis(_resolve_separators(cell, trial)) for cell in column]


def _count_decimal_formats(column: Sequence[tuple[str, ...]]) -> Counter[ColumnFormat]:
    formats = filter(None, map(parse_format, column))
    return Counter(column_format for column_format in formats if column_format != INTEGER_FORMAT)


def _infer_decimal_format(column: Sequence[tuple[str, ...]], table_format: ColumnFormat | None) -> ColumnFormat | None:
    counts = _count_decimal_formats(column)
    if not counts:
        return None
    column_format, count = counts.most_common(1)[0]
    if len(column) < _MIN_VALUE_COUNT:
        return table_format if column_format == table_format else None
    other_count = sum(counts[other] for other in counts if other.decimal_count != column_format.decimal_count)
    min_fraction = _MIN_TABLE_FORMAT_FRACTION if column_format == table_format else _MIN_DECIMAL_FRACTION
    is_consistent = count >= min_fraction * len(column) and other_count <= _MAX_OTHER_DECIMALS_FRACTION * count
    return column_format if is_consistent else None


def _infer_integer_format(column: Sequence[tuple[str, ...]]) -> ColumnFormat | None:
    integer_count = sum(parse_format(texts) == INTEGER_FORMAT for texts in column)
    return INTEGER_FORMAT if integer_count >= max(_MIN_VALUE_COUNT, _MIN_INTEGER_FRACTION * len(column)) else None


def _resolve_separators(hypotheses: Hypotheses, prior: ColumnPrior) -> Hypotheses:
    """Move probability towards the format of `prior`, but only between texts that have the same digits."""
    is_integer = prior.format == INTEGER_FORMAT
    # A raised point is easily read as a dash too. Other minus signs are never in question.
    discounts_dashes = not is_integer and not prior.has_signs

    def compute_weight(texts: tuple[str, ...]) -> float:
        if discounts_dashes and texts and _DASH_BEFORE_DECIMALS.match(texts[0]):
            return _STRAY_MARK_PRIOR
        if parse_format(texts) == prior.format:
            return 1
        return _STRAY_MARK_PRIOR if is_integer else _OTHER_SEPARATOR_PRIOR

    variants: defaultdict[str, Hypotheses] = defaultdict(dict)
    for texts, probability in hypotheses.items():
        text = " ".join(texts)
        variants[_SEPARATOR.sub("", _DASH_BEFORE_DECIMALS.sub("", text) if discounts_dashes else text)][texts] = (
            probability
        )
    result: Hypotheses = {}
    for group in variants.values():
        result |= _apply_weights(group, compute_weight)
    return result


def _apply_weights(hypotheses: Hypotheses, compute_weight: Callable[[tuple[str, ...]], float]) -> Hypotheses:
    """Multiply each of `hypotheses` by what `compute_weight` returns for it, and scale all to their former total."""
    if len(hypotheses) < 2:
        return hypotheses
    weights = {texts: probability * compute_weight(texts) for texts, probability in hypotheses.items()}
    scale = sum(hypotheses.values()) / max(sum(weights.values()), 1e-30)
    return {texts: weight * scale for texts, weight in weights.items()}
