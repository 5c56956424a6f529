"""Flags the doubtful signs in a handwritten table.

In print, parentheses are a negative amount; by hand they as often mark an estimate. And where hardly any number has a
sign, a dash or a cross beside one is as often a check mark or a heavy point.
"""

import itertools
import re
import statistics
from dataclasses import replace

from app.ocr.recognizer import RecognizedNumber
from app.ocr.tables.cell_content import RecognizedCell

_PARENTHESIZED = re.compile(r"\([\d.,]+\)")
_SIGNED = re.compile(r"[-+][\d.,]+|[\d.,]*\d[-+]")
_RARE_SIGN_FRACTION = 0.03
_MIN_MEASURED_DIGIT_COUNT = 3
_MIN_HANDWRITING_JITTER = 0.045  # digit heights; about 0.03 on a scan of print, and 0.07 to 0.15 in handwriting


def flag_doubtful_signs(rows: list[list[RecognizedCell]]) -> list[list[RecognizedCell]]:
    """Return the `rows` of a table. If it is handwritten, each number with a doubtful sign has probability 0."""
    numbers = [number for row in rows for cell in row for number in cell.numbers]
    signed_count = sum(bool(_SIGNED.fullmatch(number.text)) for number in numbers)
    are_signs_rare = signed_count < _RARE_SIGN_FRACTION * len(numbers)

    def is_doubtful(number: RecognizedNumber) -> bool:
        return bool(_PARENTHESIZED.fullmatch(number.text) or (are_signs_rare and _SIGNED.fullmatch(number.text)))

    def flag_sign(number: RecognizedNumber) -> RecognizedNumber:
        if not is_doubtful(number):
            return number
        return replace(number, probability=0, format_probability=0, runner_up=number.text.strip("()+-"))

    if not any(map(is_doubtful, numbers)) or not _is_handwritten(numbers):
        return rows
    return [[replace(cell, numbers=list(map(flag_sign, cell.numbers))) for cell in row] for row in rows]


def _is_handwritten(numbers: list[RecognizedNumber]) -> bool:
    """Return whether the digits of most `numbers` are not on a straight line."""
    jitters = [_measure_jitter(number) for number in numbers if len(number.digits) >= _MIN_MEASURED_DIGIT_COUNT]
    return bool(jitters) and statistics.median(jitters) > _MIN_HANDWRITING_JITTER


def _measure_jitter(number: RecognizedNumber) -> float:
    """Return the standard deviation of the y steps between the digits of `number`, in digit heights."""
    y_steps = [right.center.imag - left.center.imag for left, right in itertools.pairwise(number.digits)]
    return statistics.pstdev(y_steps) / number.text_line.digit_height
