"""Decides which of the texts in a spreadsheet column are numbers, and their values."""

import re
from collections.abc import Sequence
from typing import NamedTuple

_MAX_DIGIT_COUNT = 15  # Excel's precision
_MIN_EVIDENCE_COUNT = 2  # so that one misread cell cannot change a whole column by a factor of 1,000
# Each is a text's prefix and suffix, and the Excel number format that displays a negative value likewise.
_NEGATIVE_FORMATS = {("-", ""): "{0}", ("", "-"): "{0};{0}-", ("(", ")"): "{0};({0})"}
_AFFIXES = re.compile(r"(?P<prefix>[-(]?)(?P<magnitude>[0-9.,]+)(?P<percent>%?)(?P<suffix>[-)]?)")
_MAGNITUDE_BY_DECIMAL_MARK = {
    ".": re.compile(r"(?P<integer>0|[1-9]\d*|[1-9]\d{0,2}(?:,\d{3})+|(?=\.))(?:\.(?P<fraction>\d+))?"),
    # Four groups with points and no fraction are more likely an IP address.
    ",": re.compile(r"(?!(?:\d+\.){3}\d+$)(?P<integer>0|[1-9]\d*|[1-9]\d{0,2}(?:\.\d{3})+)(?:,(?P<fraction>\d+))?"),
}


class Cell(NamedTuple):
    """One cell. XLSX stores its `value` if it has one, and otherwise its `text`."""

    text: str
    value: float | None = None
    number_format: str = "@"
    """An Excel number format. The default means text."""
    needs_review: bool = False
    """Whether it is in a check that failed."""
    source: str | None = None
    """The JSON pointer of its value in the reading, if that was requested."""


def parse_column(texts: Sequence[str]) -> list[Cell]:
    """Return a cell for each of `texts`, with a value if the text denotes exactly one number and nothing is lost.

    A text such as `1,234` has two readings. It gets a value only if the other `texts` show the decimal mark.
    """
    candidates = [parse_candidates(text) for text in texts]
    decimal_mark = _infer_decimal_mark(candidates)
    has_unbracketed_number = any(by_mark and "(" not in text for text, by_mark in zip(texts, candidates, strict=True))
    cells = []
    for text, by_mark in zip(texts, candidates, strict=True):
        matches = set(by_mark.values())
        if len(matches) > 1:
            matches = {by_mark[decimal_mark]} if decimal_mark else set()
        is_item_number = not has_unbracketed_number and text.strip("()").isdigit()  # such as (1), (2), (3)
        cells.append(matches.pop() if len(matches) == 1 and not is_item_number else Cell(text))
    return cells


def parse_summand(cell: Cell) -> Cell:
    """Return `cell`, which is a term of a sum, with a value even if it has leading zeros. Its format shows them."""
    if cell.value is None and cell.text.isdecimal() and len(cell.text) <= _MAX_DIGIT_COUNT:
        return cell._replace(value=int(cell.text), number_format="0" * len(cell.text))
    return cell


def _infer_decimal_mark(candidates: list[dict[str, Cell]]) -> str | None:
    """Return the decimal mark that all unambiguous `candidates` of a column require, if there are enough of them."""
    required_marks = [mark for by_mark in candidates if len(by_mark) == 1 for mark in by_mark]
    ambiguous_count = sum(len(set(by_mark.values())) > 1 for by_mark in candidates)
    has_enough_evidence = len(required_marks) >= min(ambiguous_count, _MIN_EVIDENCE_COUNT)
    return required_marks[0] if has_enough_evidence and len(set(required_marks)) == 1 else None


def parse_candidates(text: str) -> dict[str, Cell]:
    """Return the numeric cell for `text` under each decimal mark with which it is a valid number."""
    affixes = _AFFIXES.fullmatch(text)
    if not affixes:
        return {}
    signs = (affixes["prefix"], affixes["suffix"])
    is_negative = any(signs)
    if is_negative and signs not in _NEGATIVE_FORMATS:
        return {}
    candidates = {}
    for decimal_mark, pattern in _MAGNITUDE_BY_DECIMAL_MARK.items():
        magnitude = pattern.fullmatch(affixes["magnitude"])
        if not magnitude:
            continue
        integer_digits = re.sub(r"\D", "", magnitude["integer"])
        fraction_digits = magnitude["fraction"] or ""
        exponent = -2 if affixes["percent"] else 0
        value = float(f"{integer_digits}.{fraction_digits}e{exponent}")
        if len(integer_digits + fraction_digits) > _MAX_DIGIT_COUNT or (is_negative and value == 0):
            continue
        number_format = _build_number_format(magnitude["integer"], fraction_digits) + affixes["percent"]
        if is_negative:
            value = -value
            number_format = _NEGATIVE_FORMATS[signs].format(number_format)
        candidates[decimal_mark] = Cell(text, value, number_format)
    return candidates


def _build_number_format(integer: str, fraction_digits: str) -> str:
    """Return the Excel number format that keeps the grouping of `integer` and the length of `fraction_digits`."""
    if not integer:
        integer_format = "#"
    elif integer.isdigit():
        integer_format = "0"
    else:
        integer_format = "#,##0"
    return f"{integer_format}.{'0' * len(fraction_digits)}" if fraction_digits else integer_format
