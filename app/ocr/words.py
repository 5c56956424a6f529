"""Text post-processing of words in the recognizer's alphabet, where every letter is `LETTER`."""

import re
from difflib import SequenceMatcher

from app.ocr.alphabet import CURRENCY, LETTER, NUMERALS

# The groups are the letters before, a sequence of digits and signs, and the letters after.
_NUMBER_CANDIDATE = re.compile(f"({LETTER}*)([^{LETTER}]+)(?=({LETTER}*))")
# The period of an abbreviation such as "Fr." belongs to the currency, and that of "$.50" does not.
_CURRENCY = re.compile(rf"[{CURRENCY}]{{2,}}\.|[{CURRENCY}]+")
_CURRENCY_BETWEEN_DIGITS = re.compile(rf"(?<=\d)[{CURRENCY}]+(?=\d)")
# A currency that was recognized as letters, between a sign and its number.
_LETTERS_INSIDE_SIGN = re.compile(rf"(?<=^-){LETTER}{{1,3}}(?=\.?\d)|(?<=^\(){LETTER}(?=\.?\d)|(?<=\d){LETTER}+(?=\)$)")
_TRAILING_FILLER = re.compile(r"[.,/:+×=(][.,/:+×=(-]*$")


def extract_numbers(word: str, *, is_last_word: bool = True) -> tuple[str, ...]:
    """Return the numbers in `word`, without attached labels, units or currency symbols.

    Digits outnumbered by adjacent letters are dropped as misread letters. Trailing punctuation is kept unless
    `is_last_word` in the text line, since it may be a decimal point before a wide gap.
    """
    word = _CURRENCY.sub("", _CURRENCY_BETWEEN_DIGITS.sub(LETTER, word))
    numbers = []
    for prefix, candidate, suffix in _NUMBER_CANDIDATE.findall(_LETTERS_INSIDE_SIGN.sub("", word)):
        has_label = len(prefix) > 1  # The period of "No." and the colon of "Total:" belong to the label.
        number = candidate.lstrip(".,:/" if has_label else ",:/" if prefix else ",:")
        letter_count = len(suffix) + (len(prefix) if number == candidate else 0)
        if suffix:
            number = number.rstrip(".,:-/(")
        elif is_last_word:
            number = number.rstrip(".,:")
        digit_count = sum(character in NUMERALS for character in number)
        is_misread_letter = digit_count == 1 and letter_count > 2
        is_inside_word = prefix and suffix and digit_count < letter_count
        if digit_count and not is_misread_letter and not is_inside_word:
            numbers.append(number)
    return tuple(numbers)


def strip_outer_signs(number: str) -> str:
    """Strip the leading and trailing signs that do not affect the value of `number`, such as the dash of `12.-`.

    The dash of `12-` is kept, since it may be a minus sign.
    """
    return _TRAILING_FILLER.sub("", number.lstrip("+×=/"))


def mark_uncertain_characters(text: str, runner_up: str | None, fallback_index: int) -> str:
    """Return `text` with `?` wherever it differs from `runner_up`, or at `fallback_index` if there is no runner-up."""
    if not runner_up:
        return f"{text[:fallback_index]}?{text[fallback_index + 1 :]}"
    opcodes = SequenceMatcher(None, text, runner_up).get_opcodes()
    return "".join(text[start:end] if tag == "equal" else "?" * max(1, end - start) for tag, start, end, *_ in opcodes)
