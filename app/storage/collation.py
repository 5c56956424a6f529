"""Normalizes names for storage, comparison and sorting, independently of the database's collation."""

import re
import unicodedata

from app.errors import InvalidOptionError

_MAX_TEXT_LENGTH = 200
_MAX_SORT_KEY_LENGTH = 400  # characters; PostgreSQL limits the size of an index entry
_COMBINING_ACCENTS = re.compile("[\u0300-\u036f]")
# These letters have no Unicode decomposition into a base letter and an accent.
_BASE_LETTERS = str.maketrans({"ł": "l", "ø": "o", "đ": "d", "ð": "d", "ħ": "h", "ı": "i", "æ": "ae", "œ": "oe"})


def clean_text(text: str, kind: str) -> str:
    """Return `text` in Unicode NFC, stripped. Raise if it is empty, too long or has control characters.

    `kind` is the noun for the value in the error message, such as "name".
    """
    text = unicodedata.normalize("NFC", text).strip()
    if not 0 < len(text) <= _MAX_TEXT_LENGTH or has_control_characters(text):
        raise InvalidOptionError(f"A {kind} needs 1 to {_MAX_TEXT_LENGTH} characters, and no control characters.")
    return text


def fold_name(name: str) -> str:
    """Return `name` case-folded, with each run of separators as one space. Accents are kept.

    `Colin_Powell` and `colin powell` give the same result; `José` and `Josè` do not.
    """
    return re.sub(r"[\s_.,-]+", " ", unicodedata.normalize("NFKD", name).casefold()).strip()


def make_sort_key(name: str) -> str:
    """Return a key for `name` that ignores case, separators and accents."""
    return _COMBINING_ACCENTS.sub("", fold_name(name)).translate(_BASE_LETTERS)[:_MAX_SORT_KEY_LENGTH]


def has_control_characters(text: str) -> bool:
    """Return whether `text` contains a control character or a lone surrogate."""
    return any(unicodedata.category(character) in ("Cc", "Cs") for character in text)
