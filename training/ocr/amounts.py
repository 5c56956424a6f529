"""Numbers whose label differs from the characters drawn: grouped thousands, raised cents, footnote marks, fractions,
currency codes and crossed-out digits. Lengths are in digit heights, and a drawing starts at x = 0."""

import itertools
from dataclasses import replace

import numpy as np

from app.ocr.alphabet import CURRENCY, DIGITS, ILLEGIBLE
from training.data.rng import Rng
from training.data.templates import interpolate_spline
from training.ocr import texts
from training.ocr.handwriting import Ink, TextDrawing, WriterStyle
from training.ocr.texts import choose_weighted

_CURRENCY_SYMBOLS = "$$$€€€££¥"
_CURRENCY_CODES = "CHF CHF USD USD EUR EUR GBP CAD AUD JPY SEK NOK DKK PLN INR CNY ZAR BRL R$ US$ Rs kr Fr".split()  # noqa: SIM905
_SIGN_WEIGHTS = {("", ""): 3, ("-", ""): 4, ("", "-"): 2, ("(", ")"): 2.5, ("+", ""): 0.7}
_MINUS_GLYPHS = "---−–"
_DIGIT_LIKE_SUFFIXES = "g g g l l l l s s oz oz ml kg lb cl L m 1 1 9 8 5 02".split()  # noqa: SIM905
_WORD_GAP_RANGE = (0.28, 0.52)
_FRACTIONS = (*[(1, 2)] * 9, *[(1, 4), (3, 4)] * 3, (1, 3), (2, 3), (1, 8), (3, 8), (5, 8), (7, 8), (2, 5), (5, 16))


def sample_amount(writer: WriterStyle, rng: Rng) -> TextDrawing:
    """Sample a sum of money, with an optional sign and currency on either side."""
    samplers = {_sample_plain_amount: 4.0, _sample_raised_cents: 1}
    if writer.is_printed:
        samplers |= {_sample_grouped_amount: 3.5, _sample_raised_cents: 4}
    amount = choose_weighted(samplers, rng)(writer, rng)
    prefix, suffix = choose_weighted(_SIGN_WEIGHTS, rng)
    position = choose_weighted({"none": 3, "inside sign": 4, "outside sign": 1, "after": 2}, rng)
    is_code = rng.sample_bernoulli(0.35)
    currency = writer.write(rng.choice(_CURRENCY_CODES if is_code else _CURRENCY_SYMBOLS))
    currency = replace(currency, text=CURRENCY * len(currency.text))
    gap = rng.uniform(*_WORD_GAP_RANGE) if rng.sample_bernoulli(0.85 if is_code else 0.3) else 0.03

    # A currency binds to its amount, so the gap between them has no label.
    if position == "inside sign":
        amount = currency.append(amount, gap)
    elif position == "after" and (suffix == ")" or rng.sample_bernoulli(0.5)):
        amount = amount.append(currency, gap)
        position = "none"
    if prefix:
        sign_gap = rng.uniform(0.2, 0.5) if prefix != "(" and rng.sample_bernoulli(0.15) else rng.uniform(0, 0.1)
        amount = _write_sign(prefix, writer, rng).append(amount, sign_gap)
    if suffix:
        amount = amount.append(_write_sign(suffix, writer, rng), rng.choice((0, 0.03, 0.08, rng.uniform(0, 0.4))))
    if position == "outside sign":
        return currency.append(amount, gap)
    return amount.append(currency, gap) if position == "after" else amount


def sample_quantity(writer: WriterStyle, rng: Rng) -> TextDrawing:
    """Sample a number that a unit follows directly, or for contrast a digit that resembles such a unit."""
    number = texts.sample_digits(rng, rng.randint(1, 3)) if rng.sample_bernoulli(0.8) else texts.sample_decimal(rng)
    return writer.write(number.rstrip("%") + rng.choice(_DIGIT_LIKE_SUFFIXES))


def sample_footnoted_number(writer: WriterStyle, rng: Rng) -> TextDrawing:
    """Sample a number with a raised footnote mark, which is not labelled."""
    number = writer.write(rng.choice((texts.sample_digits(rng, rng.randint(1, 4)), texts.sample_decimal(rng))))
    mark = _write_superscript(rng.choice((*"111222333456789ab*", "1)", "2)")), writer, rng)
    return number.append_unlabelled(mark, rng.uniform(0, 0.12))


def sample_adjacent_numbers(writer: WriterStyle, rng: Rng) -> TextDrawing:
    """Sample two numbers that one word space separates, and that cannot be groups of thousands."""
    first, second = rng.choice(((2, 2), (1, 2), (3, 2), (4, 4), (3, 4), (4, 3), (4, 2), (2, 4), (3, 1), (2, 1)))
    left = writer.write(texts.sample_digits(rng, first) if rng.sample_bernoulli(0.7) else texts.sample_decimal(rng))
    return left.append(writer.write(texts.sample_digits(rng, second)), rng.uniform(0.35, 0.6), " ")


def sample_fraction(writer: WriterStyle, rng: Rng) -> TextDrawing:
    """Sample a proper or mixed fraction. A mixed one is labelled as `6+1/2`."""
    numerator, denominator = (writer.write(str(value)) for value in rng.choice(_FRACTIONS))
    style = choose_weighted({"inline": 5 if writer.is_printed else 1.5, "diagonal": 5, "stacked": 1}, rng)
    if style == "inline":
        gap = 0 if writer.is_printed else rng.uniform(-0.1, 0.15)
        fraction = numerator.append(writer.write("/"), gap).append(denominator, gap)
        integer_gap = rng.uniform(0.3, 0.65) if writer.is_printed else rng.uniform(0.25, 0.8)
    else:
        draw_fraction = _draw_diagonal_fraction if style == "diagonal" else _draw_stacked_fraction
        fraction = draw_fraction(numerator, denominator, writer, rng)
        integer_gap = rng.uniform(0.02, 0.4 if writer.is_printed else 0.7)
    if rng.sample_bernoulli(0.2):
        return fraction
    integer = writer.write(str(rng.randint(1, rng.choice((9, 9, 99, 99 if writer.is_printed else 20)))))
    return integer.append(fraction, integer_gap, "+")


def sample_illegible_number(writer: WriterStyle, rng: Rng) -> TextDrawing:
    """Sample a number in another script, or one that is crossed out. Each numeral is labelled `ILLEGIBLE`."""
    digit_count = rng.randint(2, 5)
    if writer.has_foreign_numerals and rng.sample_bernoulli(0.7 if writer.is_printed else 0.2):
        return writer.write(ILLEGIBLE * digit_count)
    number = writer.write(rng.choice((texts.sample_digits(rng, digit_count), texts.sample_cell_value(rng))))
    left = -rng.uniform(0, 0.3)
    right = number.right + rng.uniform(0, 0.3)
    style = choose_weighted({"lines": 5, "cross": 1.5, "zigzag": 2}, rng)
    if style == "zigzag":
        x = np.linspace(left, right, rng.randint(6, 16))
        strokes = [interpolate_spline(x + 0.4j * (-1) ** np.arange(len(x)) + 1j * rng.arrays.normal(0, 0.1, len(x)))]
    else:
        slopes = (0.45, -0.45) if style == "cross" else rng.arrays.normal(-0.08, 0.15, rng.choice((1, 1, 2, 3)))
        strokes = [
            np.array([left - 1j * slope, right + 1j * slope]) + 1j * rng.uniform(-0.15, 0.15) for slope in slopes
        ]
    number.inks.append(Ink.from_strokes(strokes, max(0.07, writer.stroke_width * rng.uniform(0.9, 1.3))))
    return replace(number, text="".join(ILLEGIBLE if character in DIGITS else character for character in number.text))


def _write_sign(sign: str, writer: WriterStyle, rng: Rng) -> TextDrawing:
    glyph = rng.choice(_MINUS_GLYPHS) if sign == "-" and writer.is_printed else sign
    return replace(writer.write(glyph), text=sign)


def _sample_integer(rng: Rng, max_length: int) -> str:
    return rng.choice("123456789") + texts.sample_digits(rng, rng.randint(0, max_length - 1))


def _sample_plain_amount(writer: WriterStyle, rng: Rng) -> TextDrawing:
    thousands_separator, decimal_separator = rng.choice((",.", ",.", ".,"))
    integer = f"{int(_sample_integer(rng, rng.choice((3, 3, 5)))):,}".replace(",", thousands_separator)
    cents = decimal_separator + texts.sample_digits(rng, 2) if rng.sample_bernoulli(0.85) else ""
    return writer.write(integer + cents)


def _sample_grouped_amount(writer: WriterStyle, rng: Rng) -> TextDrawing:
    """Sample groups of thousands that spaces or apostrophes separate. Neither is labelled."""
    groups = [_sample_integer(rng, 3), *(texts.sample_digits(rng, 3) for _ in range(rng.choice((1, 1, 1, 2))))]
    has_apostrophes = rng.sample_bernoulli(0.2)
    gap = rng.uniform(0.18, _WORD_GAP_RANGE[1])
    if rng.sample_bernoulli(0.75):
        groups[-1] += rng.choice(",,.") + texts.sample_digits(rng, 2)
        gap = writer.monospace_width or gap * rng.uniform(1, 1.35)
    amount = writer.write(groups[0])
    for group in groups[1:]:
        if has_apostrophes:
            apostrophe = writer.write("'")
            amount = amount.append_unlabelled(apostrophe, 0.02)
            gap = apostrophe.right + 0.05
        amount = amount.append(writer.write(group), gap)
    return amount


def _sample_raised_cents(writer: WriterStyle, rng: Rng) -> TextDrawing:
    cents = _write_superscript(texts.sample_digits(rng, 2), writer, rng)
    if rng.sample_bernoulli(0.15):
        underline = np.array([0, cents.right]) + 1j * rng.uniform(0.2, 0.35)
        cents.inks.append(Ink.from_strokes([underline], 0.06, is_printed=writer.is_printed))
    return writer.write(_sample_integer(rng, 3)).append(_center_labels(cents), rng.uniform(0, 0.15), ".")


def _write_superscript(text: str, writer: WriterStyle, rng: Rng) -> TextDrawing:
    scale = rng.uniform(0.5, 0.7)
    top = -rng.uniform(0.47, 0.75)
    return writer.write(text).transform(1j * (top + scale / 2), scale)


def _draw_diagonal_fraction(
    numerator: TextDrawing, denominator: TextDrawing, writer: WriterStyle, rng: Rng
) -> TextDrawing:
    scale = rng.uniform(0.52, 0.68) if writer.is_printed else rng.uniform(0.5, 0.95)
    half_height = rng.uniform(0.5, 0.56) if writer.is_printed else rng.uniform(0.55, 0.85)
    y_offset = max(0.05, half_height - scale / 2)
    half_width = half_height * rng.uniform(0.3, 0.75)
    slash = _draw_bar(complex(0, half_height), complex(2 * half_width, -half_height), writer, rng)
    gaps = rng.arrays.uniform(-0.9 * y_offset * half_width / half_height - 0.5 * half_width, 0.05, 2)
    raised = numerator.transform(-1j * y_offset * rng.uniform(0.8, 1.1), scale)
    lowered = denominator.transform(1j * y_offset * rng.uniform(0.6, 1.1), scale * rng.uniform(0.85, 1.05))
    return _center_labels(raised.append(slash, gaps[0]).append(lowered, gaps[1]))


def _draw_stacked_fraction(
    numerator: TextDrawing, denominator: TextDrawing, writer: WriterStyle, rng: Rng
) -> TextDrawing:
    scale = rng.uniform(0.5, 0.68)
    y_offset = scale / 2 + rng.uniform(0.1, 0.17)
    width = max(0.6, scale * denominator.right + rng.uniform(0.05, 0.35))
    parts = [
        numerator.transform(complex((width - scale * numerator.right) / 2, -y_offset), scale),
        _draw_bar(0, width, writer, rng),
        denominator.transform(complex((width - scale * denominator.right) / 2, y_offset), scale),
    ]
    fraction = _center_labels(TextDrawing.concatenate(parts))
    # The labels are spread from left to right, since the recognizer emits one character per frame.
    edges = np.linspace(0, width, len(fraction.text) + 1)
    fraction.centers = np.array([complex(left + right) / 2 for left, right in itertools.pairwise(edges)])
    fraction.sizes[:, 0] = edges[1]
    return fraction


def _draw_bar(start: complex, end: complex, writer: WriterStyle, rng: Rng) -> TextDrawing:
    """Draw a fraction bar from `start` to `end`, labelled as a slash."""
    bend = 0 if writer.is_printed else rng.gauss(0, 0.04) * (end - start) * 1j
    curve = interpolate_spline(np.array([start, (start + end) / 2 + bend, end], np.complex128))
    ink = Ink.from_strokes([curve], writer.stroke_width or rng.uniform(0.05, 0.11), is_printed=writer.is_printed)
    size = abs((end - start).real), abs((end - start).imag), 1
    return TextDrawing([ink], "/", np.array([complex(start + end) / 2]), np.array([size]))


def _center_labels(drawing: TextDrawing) -> TextDrawing:
    """Return `drawing` with each character labelled at full height on the centerline, so that all form one line."""
    sizes = drawing.sizes.copy()
    sizes[:, 1:] = 1
    return replace(drawing, centers=drawing.centers.real.astype(np.complex128), sizes=sizes)
