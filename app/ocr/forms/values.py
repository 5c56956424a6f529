"""The exact values of the texts in a check."""

import re
from collections.abc import Iterable
from decimal import Decimal
from fractions import Fraction

from app.ocr.spreadsheet.cells import parse_candidates
from app.ocr.words import strip_outer_signs

DECIMAL_MARKS = (".", ",")

_INTEGER = re.compile(r"-?[0-9]{1,60}")
_FRACTION = re.compile(r"(?:(?P<whole>[0-9]{1,9})\+)?(?P<numerator>[0-9]{1,2})/(?P<denominator>[1-9][0-9]?)")
_LEADING_ZEROS = re.compile(r"(?<![0-9.,])0+(?=[0-9])")
_NEGATIVE_ZERO = re.compile(r"[-(]?0*[.,]?0+[-)]?")


def parse_value(text: str, decimal_mark: str) -> Fraction | None:
    """Return the value of `text` with `decimal_mark`, or None if it is no number. An empty text is 0."""
    number = strip_outer_signs(text)
    if not text or _NEGATIVE_ZERO.fullmatch(number):
        return Fraction(0)
    if _INTEGER.fullmatch(number):
        return Fraction(number)
    fraction = _FRACTION.fullmatch(number)
    if fraction:
        return int(fraction["whole"] or 0) + Fraction(int(fraction["numerator"]), int(fraction["denominator"]))
    cells = parse_candidates(_LEADING_ZEROS.sub("", number))
    if not cells:
        return None
    # Writers mix the marks, so one that can only be a decimal mark is taken as such.
    cell = cells.get(decimal_mark) or next(iter(cells.values()))
    return Fraction(repr(cell.value))  # It has at most 15 digits, which `repr` restores exactly.


def format_value(value: Fraction, decimal_mark: str, other_texts: Iterable[str]) -> str:
    """Return `value` with `decimal_mark`, and with at least as many decimals as any of `other_texts`."""
    number = Decimal(value.numerator) / value.denominator
    decimal_count = max(len(text.partition(decimal_mark)[2]) for text in (*other_texts, ""))
    decimal_count = max(decimal_count, len(f"{number:f}".partition(".")[2]))
    return f"{number:.{decimal_count}f}".replace(".", decimal_mark)
