"""Random strings for synthetic samples: numbers in common formats, and words that must not be read as numbers."""

import functools
import re
import string
from collections.abc import Mapping
from pydoc_data.topics import topics

from training.data.rng import Rng

_LABELS = """Total Total: TOTAL Date: Date No. Nr. Tel. Tel: Phone: Name Amount: Sum Score Price Qty ID ID: Code Page
Zip Room Bill Balance Sold Oil Loss Gross Lot Box Iss. Soll Ist Blatt Betrag: Datum: Summe Saldo Fecha Sello Solde Poids
BOOK SOLD LOSS ZOO GOOD BILL SIZE ISO Item I a A is of to so go do by Ill all old log oz lbs""".split()  # noqa: SIM905
_UNITS = "kg kg mg m mm cm km ml h min ms kW kr pm am th ft € $ £ R A K F Fr".split()  # noqa: SIM905
# In handwriting these resemble digits, which are far more probable, so they appear only in print.
_PRINTED_UNITS = "g g g g s s s l l l L ml ml oz oz lb lbs oz cl dl V W Hz GB MB st nd rd B b p".split()  # noqa: SIM905
_INTEGER_LENGTH_WEIGHTS = {1: 14, 2: 18, 3: 18, 4: 16, 5: 12, 6: 7, 7: 4, 8: 3, 9: 2, 10: 2}


def choose_weighted[Option](weights: Mapping[Option, float], rng: Rng) -> Option:
    """Return a random key of `weights`, with a probability proportional to its value."""
    return rng.choices(list(weights), list(weights.values()))[0]


def sample_number(rng: Rng, *, is_printed: bool = False) -> str:
    """Sample a number with its signs. A currency or unit is attached often if `is_printed`, and rarely otherwise."""
    if rng.sample_bernoulli(0.45 if is_printed else 0.035):
        integer = sample_digits(rng, rng.choice((1, 1, 2, 2, 3, 3, 4)))
        text = rng.choices((integer, sample_decimal(rng), _sample_amount(rng)), (7, 2, 1))[0]
        if rng.sample_bernoulli(0.3):
            return rng.choice("$$$$€€££#ANR") + text
        return text.rstrip("%.,-=/") + sample_unit(rng, is_printed=is_printed)
    weights = {
        _sample_integer: 38,
        _sample_amount: 14,
        sample_decimal: 15,
        _sample_date_or_time: 8,
        _sample_phone_number: 4,
        _sample_arithmetic: 10,
        _sample_irregular_number: 7,
        sample_cell_value: 12,
    }
    return choose_weighted(weights, rng)(rng)


def sample_cell_value(rng: Rng) -> str:
    """Sample a short measurement as in a table of observations, sometimes with a sign or without a leading zero."""
    integer_length, decimal_count = rng.choice(((0, 2), (1, 2), (2, 2), (2, 1), (1, 3), (1, 0), (2, 0), (2, 0), (3, 0)))
    decimals = "." + sample_digits(rng, decimal_count) if decimal_count else ""
    return rng.choices(("", "-", "+"), (7, 1.5, 1.2))[0] + sample_digits(rng, integer_length) + decimals


def sample_unit(rng: Rng, *, is_printed: bool) -> str:
    """Sample a unit or currency suffix. Those that resemble digits occur only if `is_printed`."""
    return rng.choice(_UNITS + _PRINTED_UNITS if is_printed else _UNITS)


def sample_digits(rng: Rng, count: int) -> str:
    """Sample `count` digits, with more zeros, ones and repetitions than a uniform distribution gives."""
    population = string.digits + rng.choice(("", "", "", "01", "00001", 5 * rng.choice(string.digits)))
    return "".join(rng.choices(population, k=count))


def sample_word(rng: Rng) -> str:
    """Sample a form label, or an English or pseudo-random word with random case and punctuation."""
    if rng.sample_bernoulli(0.25):
        return rng.choice(_LABELS)
    text = rng.choice(_load_english_words())
    if rng.sample_bernoulli(0.3):  # Approximates other languages.
        text = "".join(rng.choices(text + "aeioulsgbzkjéüñ", k=len(text) + 1))
    text = rng.choices((text, text.capitalize(), text.upper()), (5, 3, 2))[0]
    return text + rng.choice(":.,!") if rng.sample_bernoulli(0.12) else text


@functools.cache
def _load_english_words() -> list[str]:
    """Return the words of Python's help topics, a corpus that every installation has."""
    return re.findall(r"\b[a-z]{2,9}\b", " ".join(topics.values()))


def _sample_integer(rng: Rng) -> str:
    return sample_digits(rng, choose_weighted(_INTEGER_LENGTH_WEIGHTS, rng))


def _sample_amount(rng: Rng) -> str:
    """Sample a sum of money, with optional thousands separators, cents and a terminator such as `.-`."""
    zero_count = rng.choice((0, 0, 1, 2, 3, 3))
    leading_digit = rng.choice("123456789")
    middle_digits = sample_digits(rng, rng.randint(max(0, 2 - zero_count), 5 - zero_count))
    value = int(leading_digit + middle_digits) * 10**zero_count
    thousands_separator = rng.choice(("", ".", ".", ","))
    decimal_separator = "," if thousands_separator == "." else "."
    cents = decimal_separator + sample_digits(rng, 2) if rng.sample_bernoulli(0.15) else ""
    terminator = rng.choice(("", "", "", "", ".", ".", "-", ".-", "=", ",-", "/-"))
    return f"{value:,}".replace(",", thousands_separator) + cents + terminator


def sample_decimal(rng: Rng) -> str:
    """Sample a number with a decimal point or comma, and occasionally a minus or percent sign."""
    integer_part = sample_digits(rng, rng.choice((0, 1, 1, 1, 2, 2, 2, 3, 3, 4)))
    separator = rng.choice("..,")
    fraction_part = sample_digits(rng, rng.choice((1, 2, 2, 2, 3, 4)))
    text = integer_part + (separator if integer_part else ".") + fraction_part
    return rng.choices((text, text + "%", "-" + text), (8, 1, 1))[0]


def _sample_date_or_time(rng: Rng) -> str:
    if rng.sample_bernoulli(0.25):
        return f"{rng.randrange(24):0{rng.randint(1, 2)}}:{rng.randrange(60):02}"
    min_width = rng.randint(1, 2)
    year = str(rng.randint(1880, 2060))
    day = f"{rng.randint(1, 31):0{min_width}}"
    month = f"{rng.randint(1, 12):0{min_width}}"
    parts = rng.choice(([day, month], [day, month], [month, day]))
    separator = rng.choice("///.-")
    return separator.join(rng.choices(([*parts, year], [*parts, year[2:]], [year, *parts], parts), (5, 3, 1, 1))[0])


def _sample_phone_number(rng: Rng) -> str:
    area_code, *groups = (sample_digits(rng, rng.randint(2, 4)) for _ in range(rng.randint(2, 3)))
    separator = rng.choice("----./")
    prefix = rng.choices((area_code + separator, f"({area_code})", f"+{area_code}{separator}"), (6, 1, 1))[0]
    return prefix + separator.join(groups)


def _sample_arithmetic(rng: Rng) -> str:
    terms = [sample_digits(rng, rng.choice((1, 1, 2, 2, 3))) for _ in range(rng.randint(2, 4))]
    if rng.sample_bernoulli(0.5):
        index = rng.randrange(len(terms) - 1)
        terms[index] = "(" + terms[index]
        terms[index + 1] += rng.choice((")", ")", ")", "))"))
    text = terms[0] + "".join(rng.choice("+++--××/") + term for term in terms[1:])
    return text + rng.choice(("", "", "=", "=" + sample_digits(rng, 2)))


def _sample_irregular_number(rng: Rng) -> str:
    """Sample signs in arbitrary positions, so that the recognizer learns their shapes and not only common formats."""
    first, second = (sample_digits(rng, rng.randint(1, 4)) for _ in range(2))
    if rng.sample_bernoulli(0.6):
        template = rng.choice(("{}%", "-{}", "({})", "{}.", "{},", "{})", "{}+", "={}", "{:.3}/{:.2}"))
        return template.format(first, second)
    return first + rng.choice(".,-:+×=") + second
