"""The `pattern` option: the expected format of numbers, such as `d{5}` or `date`."""

import itertools
import math
import re

from app.errors import InvalidOptionError
from app.ocr.alphabet import DIGITS, SIGNS

_NAMED_PATTERNS = {
    "integer": "d{1,20}",
    "decimal": "d{1,12}|d{0,12}.d{1,6}|d{1,12},d{1,6}",
    "time": "d{1,2}:dd|d{1,2}:dd:dd",
    "date": "|".join(
        separator.join(parts)
        for separator in "/.-"
        for parts in (("d{1,2}", "d{1,2}", "dd"), ("d{1,2}", "d{1,2}", "dddd"), ("dddd", "dd", "dd"))
    ),
}
_NAMED_ALTERNATIVE = re.compile(f"(.*?)({'|'.join(_NAMED_PATTERNS)})(.*)", re.DOTALL)
_SIGN_SYMBOL = "s"
# The groups are a symbol, and its optional minimum and maximum repeat counts.
_TOKEN = re.compile(rf"\\?([d{_SIGN_SYMBOL}{re.escape(SIGNS)}])(?:\{{(\d\d?)(?:,(\d\d?))?\}})?")
_DIGIT_MASK = str.maketrans(dict.fromkeys(DIGITS, "d"))
_MAX_FORMAT_COUNT = 500
_MAX_FORMAT_LENGTH = 60


def mask_digits(text: str) -> str:
    """Return the format of `text`, with each digit replaced by `d`: `12.5` gives `dd.d`."""
    return text.translate(_DIGIT_MASK)


class Pattern:
    """A set of number formats. It is expanded when parsed, so matching is a set lookup and cannot backtrack."""

    def __init__(self, expression: str) -> None:
        """Parse `expression`, or raise `InvalidOptionError` if it is invalid or allows too many formats.

        `d` matches a digit, `s` a plus or a minus, and a sign itself. `{n}` or `{m,n}` repeats the previous symbol, and
        `?` makes it optional. `|` separates alternatives, each of which may contain a named pattern.
        """
        self._formats: set[str] = set()
        for alternative in itertools.chain.from_iterable(map(_expand_name, expression.split("|"))):
            token_choices = _expand_tokens(alternative)
            format_count = len(self._formats) + math.prod(map(len, token_choices))
            max_length = sum(len(choices[-1]) for choices in token_choices)
            if format_count > _MAX_FORMAT_COUNT or max_length > _MAX_FORMAT_LENGTH:
                raise InvalidOptionError(
                    f"pattern {expression!r} allows more than {_MAX_FORMAT_COUNT} formats or more than "
                    f"{_MAX_FORMAT_LENGTH} characters. Use smaller repeat ranges."
                )
            self._formats.update(map("".join, itertools.product(*token_choices)))
        self._prefixes = {masked[:end] for masked in self._formats for end in range(len(masked) + 1)}

    def match(self, text: str) -> bool:
        """Return whether all of `text` matches."""
        return mask_digits(text) in self._formats

    def match_prefix(self, text: str) -> bool:
        """Return whether some matching text starts with `text`."""
        return mask_digits(text) in self._prefixes


def _expand_name(alternative: str) -> list[str]:
    """Return the alternatives that the named pattern in `alternative` stands for: `-?time` gives two with `-?`."""
    match = _NAMED_ALTERNATIVE.fullmatch(alternative)
    if not match:
        return [alternative]
    prefix, name, suffix = match.groups()
    return [prefix + part + suffix for part in _NAMED_PATTERNS[name].split("|")]


def _expand_tokens(alternative: str) -> list[list[str]]:
    """Return each token's repetitions, shortest first: `d{1,2}.` gives `[["d", "dd"], ["."]]`."""
    tokens = alternative.replace("?", "{0,1}")
    token_choices = []
    for symbol, min_count, max_count in _TOKEN.findall(tokens):
        counts = range(int(min_count or 1), int(max_count or min_count or 1) + 1)
        characters = "+-" if symbol == _SIGN_SYMBOL else symbol
        token_choices.append(list(dict.fromkeys(character * count for count in counts for character in characters)))
    if _TOKEN.sub("", tokens) or "d" not in alternative or not all(token_choices):
        raise InvalidOptionError(
            f"pattern has an invalid alternative, {alternative!r}. Use d for a digit (at least one), s for + or -, "
            f"any of {' '.join(SIGNS)} for itself, {{5}} or {{1,2}} to repeat, ? for optional, and | between "
            f"alternatives; or one of {', '.join(_NAMED_PATTERNS)}."
        )
    return token_choices
