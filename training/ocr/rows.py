"""Random rows of text as on forms and in notes: among words, in boxes, in table cells, underlined or circled.

Lengths are in digit heights, and a row starts at x = 0. The row samplers are interchangeable: each draws with
`writer`, may create further writers from `glyphs`, and adds text until the row is `min_length` long, if it can grow.
"""

import math

import numpy as np

from training.data.rng import Rng
from training.data.templates import Curve, interpolate_spline
from training.ocr import amounts, texts
from training.ocr.glyphs import GlyphLibrary
from training.ocr.handwriting import CHINESE_PLACEHOLDER, SYMBOL_PLACEHOLDER, Ink, TextDrawing, WriterStyle
from training.ocr.texts import choose_weighted

_DECORATION_WEIGHTS = {"none": 70, "underline": 7, "form line": 6, "circle": 8, "frame": 3, "filler stroke": 12}
_BOX_STYLE_WEIGHTS = {"adjacent": 4, "separate": 2, "comb": 1, "grid": 3}
_MAX_CIRCLED_LENGTH = 5
_CIRCLE_POINT_COUNT = 13


def sample_row(glyphs: GlyphLibrary, writer: WriterStyle, rng: Rng, min_length: float) -> TextDrawing:
    """Sample a row of a random kind."""
    weights = {
        _sample_freeform_row: 80,
        _sample_amounts_row: 14,
        _sample_values_row: 22,
        _sample_boxed_row: 10,
        _sample_table_row: 8,
        sample_words_row: 9,
        sample_circled_row: 4,
    }
    if writer.is_printed:
        weights |= {sample_prose_row: 70, _sample_amounts_row: 190, _sample_values_row: 60}
    return choose_weighted(weights, rng)(glyphs, writer, rng, min_length)


def _sample_amounts_row(glyphs: GlyphLibrary, writer: WriterStyle, rng: Rng, min_length: float) -> TextDrawing:
    """Sample numbers in the notations of `amounts`, sometimes after a word."""
    weights = {amounts.sample_amount: 4, amounts.sample_fraction: 9, amounts.sample_illegible_number: 2.5}
    if writer.is_printed:
        weights = {
            amounts.sample_amount: 12,
            amounts.sample_fraction: 2,
            amounts.sample_quantity: 7,
            amounts.sample_footnoted_number: 4,
            amounts.sample_adjacent_numbers: 1.2,
            amounts.sample_illegible_number: 2.5,
        }
    row = choose_weighted(weights, rng)(writer, rng)
    if rng.sample_bernoulli(0.1):
        row = writer.write(texts.sample_word(rng)).append(row, 0.7 * writer.sample_space(), " ")
    while row.right < min_length:
        row = row.append(choose_weighted(weights, rng)(writer, rng), 0.5 + writer.sample_space(), " ")
    return row


def _sample_values_row(glyphs: GlyphLibrary, writer: WriterStyle, rng: Rng, min_length: float) -> TextDrawing:
    """Sample short values that only spaces separate, as in an unruled table."""
    row = writer.write(texts.sample_cell_value(rng))
    while row.right < min_length:
        row = row.append(writer.write(texts.sample_cell_value(rng)), writer.sample_space(), " ")
    return row


def _sample_freeform_row(glyphs: GlyphLibrary, writer: WriterStyle, rng: Rng, min_length: float) -> TextDrawing:
    """Sample optionally decorated numbers and a few words, sometimes after a printed label."""
    parts: list[TextDrawing] = []
    left = 0.0
    min_part_count = 1
    word_probability = rng.choice((0, 0.3, 0.6) if writer.is_printed else (0, 0, 0.1, 0.4))
    if rng.sample_bernoulli(0.12):
        label = WriterStyle(glyphs, rng, is_printed=True).write(_sample_non_number(rng))
        scale = rng.uniform(0.4, 1)
        parts.append(label.transform(0.5j * (1 - scale) + rng.uniform(0, 0.15) * 1j, scale))
        left = parts[-1].right + rng.uniform(0.25, 1.5)
        min_part_count = 1 if writer.is_printed else 2
    while len(parts) < min_part_count or left < min_length:
        is_word = rng.sample_bernoulli(word_probability)
        margin = 0.0
        if is_word:
            part = writer.write(_sample_non_number(rng))
        else:
            part = writer.write(texts.sample_number(rng, is_printed=writer.is_printed))
            if not writer.is_printed and part.text.removesuffix(".").isdigit() and rng.sample_bernoulli(0.1):
                part = _add_check_mark(part, writer, rng)
            margin = _decorate_number(part, choose_weighted(_DECORATION_WEIGHTS, rng), writer, rng)
        left += margin
        parts.append(part.transform(left + 1j * rng.gauss(0, 0 if writer.is_printed else 0.05)))
        left += part.right + margin + writer.sample_space() * (0.6 if is_word else 1)
    return _join_with_spaces(parts)


def sample_circled_row(glyphs: GlyphLibrary, writer: WriterStyle, rng: Rng, min_length: float) -> TextDrawing:
    """Sample one or two circled digits, like a grade."""
    number = writer.write(texts.sample_digits(rng, rng.choice((1, 1, 2))))
    margin = _decorate_number(number, "circle", writer, rng)
    return number.transform(margin)


def sample_words_row(glyphs: GlyphLibrary, writer: WriterStyle, rng: Rng, min_length: float) -> TextDrawing:
    """Sample a row without numbers."""
    parts: list[TextDrawing] = []
    left = 0.0
    while not parts or left < min_length:
        parts.append(writer.write(_sample_non_number(rng)).transform(left))
        left = parts[-1].right + rng.uniform(0.35, 0.9)
    return _join_with_spaces(parts)


def sample_prose_row(glyphs: GlyphLibrary, writer: WriterStyle, rng: Rng, min_length: float) -> TextDrawing:
    """Sample numbers and words at normal word spacing."""
    is_number = rng.sample_bernoulli(0.4)
    parts: list[TextDrawing] = []
    left = 0.0
    while len(parts) < 2 or left < min_length:
        if rng.sample_bernoulli(0.6):
            number = texts.sample_digits(rng, rng.randint(1, 2))
        else:
            number = texts.sample_number(rng, is_printed=True)
        word = (
            texts.sample_unit(rng, is_printed=True) if parts and rng.sample_bernoulli(0.25) else texts.sample_word(rng)
        )
        parts.append(writer.write(number if is_number else word).transform(left))
        left = parts[-1].right + rng.uniform(0.3, 0.65)
        is_number = not is_number and rng.sample_bernoulli(0.7)
    return _join_with_spaces(parts)


def _sample_boxed_row(glyphs: GlyphLibrary, writer: WriterStyle, rng: Rng, min_length: float) -> TextDrawing:
    """Sample one number with each digit in a box, of roughly up to `min_length`."""
    pitch = rng.uniform(0.85, 2)
    digit_count = rng.randint(1, max(3, min(10, round(min_length / pitch) + 2)))
    row = writer.write(texts.sample_digits(rng, digit_count), pitch)
    padding_count = rng.choice((0, 0, 1, 2))
    if padding_count and rng.sample_bernoulli(0.8):  # The unused boxes are struck out, which is not a sign.
        padding = writer.write(rng.choice("---×X") * padding_count, pitch)
        row.inks += padding.transform(-pitch * padding_count).inks
    top = -rng.uniform(0.5, 1.05)
    bottom = rng.uniform(0.5, 0.95)
    edges = pitch * np.arange(-padding_count, digit_count + 1 + rng.choice((0, 0, 1, 2)))
    style = choose_weighted(_BOX_STYLE_WEIGHTS, rng)
    if style == "separate":
        inset = rng.uniform(0.04, 0.12) * pitch
        lines = [build_rectangle(complex(x + inset, top), complex(x + pitch - inset, bottom)) for x in edges[:-1]]
    else:
        start_y, end_y = {"adjacent": (top, bottom), "comb": (bottom - 0.35, bottom), "grid": (-1.3, 1.3)}[style]
        lines = [build_segment(complex(x, start_y), complex(x, end_y)) for x in edges]
        horizontal_y = [bottom] if style == "comb" else [bottom, top]
        lines += [build_segment(edges[0] + 1j * y, edges[-1] + 1j * y) for y in horizontal_y]
    row.inks.append(sample_rule_ink(lines, rng))
    return row


def _sample_table_row(glyphs: GlyphLibrary, writer: WriterStyle, rng: Rng, min_length: float) -> TextDrawing:
    """Sample at least two ruled cells, each with a number or a word."""
    cells: list[TextDrawing] = []
    edges = [0.0]
    extra_padding = max(0, writer.character_gap) / 2
    while len(cells) < 2 or edges[-1] < min_length:
        text = _sample_non_number(rng) if rng.sample_bernoulli(0.1) else texts.sample_cell_value(rng)
        cell = writer.write(
            texts.sample_number(rng, is_printed=writer.is_printed) if rng.sample_bernoulli(0.25) else text
        )
        cells.append(cell.transform(edges[-1] + rng.uniform(0.15, 1.1) + extra_padding))
        edges.append(cells[-1].right + rng.uniform(0.15, 1.1) + extra_padding)
    top = -rng.uniform(0.6, 1.3)
    bottom = rng.uniform(0.5, 1.2)
    overshoot = rng.choice((0, 1))
    lines = [build_segment(complex(x, top - overshoot), complex(x, bottom + overshoot)) for x in edges]
    lines += [build_segment(1j * y, edges[-1] + 1j * y) for y in (top, bottom)]
    row = _join_with_spaces(cells)
    row.inks.append(sample_rule_ink(lines, rng))
    return row


def _join_with_spaces(parts: list[TextDrawing]) -> TextDrawing:
    """Concatenate the positioned `parts`, with a space character in the middle of each gap."""
    joined = [parts[0]]
    for part in parts[1:]:
        space_x = (joined[-1].right + part.centers[0].real - part.sizes[0, 0] / 2) / 2
        joined += [TextDrawing.from_label(" ", space_x), part]
    return TextDrawing.concatenate(joined)


def build_segment(start: complex, end: complex) -> Curve:
    """Return a line from `start` to `end` with intermediate points, so that it bends when the page is warped."""
    return start + (end - start) * np.linspace(0, 1, 2 + min(10, int(abs(end - start) / 2)), dtype=np.complex128)


def build_rectangle(corner: complex, opposite: complex) -> Curve:
    """Return the closed, axis-aligned rectangle between `corner` and `opposite`."""
    return np.array(
        [corner, complex(opposite.real, corner.imag), opposite, complex(corner.real, opposite.imag), corner]
    )


def sample_rule_ink(lines: list[Curve], rng: Rng) -> Ink:
    """Return `lines` as printed rules with a random stroke width and opacity."""
    return Ink.from_strokes(lines, rng.log_uniform(0.02, 0.11), rng.uniform(0.3, 1), is_printed=True)


def sample_scribble(rng: Rng, size: float, stroke_width: float) -> Ink:
    """Return a signature-like curve about `size` tall, with too many turns to be a digit."""
    point_count = rng.randint(9, 22)
    jitter = rng.arrays.normal(0, 0.35, 2 * point_count).view(np.complex128)
    points = jitter + np.linspace(0, rng.uniform(0.5, 4), point_count)
    return Ink.from_strokes([interpolate_spline(points * size)], stroke_width)


def _sample_non_number(rng: Rng) -> str:
    """Sample a Latin word, a Chinese word or a symbol."""
    candidates = texts.sample_word(rng), CHINESE_PLACEHOLDER * rng.randint(1, 5), SYMBOL_PLACEHOLDER
    return rng.choices(candidates, (82, 13, 5))[0]


def _add_check_mark(number: TextDrawing, writer: WriterStyle, rng: Rng) -> TextDrawing:
    """Return `number` with a thinner, fainter cross beside it, as if added later with another pen."""
    mark = writer.write(rng.choice("++×")).transform(1j * rng.uniform(-0.15, 0.4), rng.uniform(0.9, 1.4))
    mark.inks = [
        ink._replace(stroke_width=ink.stroke_width * rng.uniform(0.4, 0.8), opacity=rng.uniform(0.35, 0.7))
        for ink in mark.inks
    ]
    first, second = (number, mark) if rng.sample_bernoulli(0.75) else (mark, number)
    return TextDrawing.concatenate([first, second.transform(first.right + rng.uniform(0, 0.4))])


def _decorate_number(number: TextDrawing, decoration: str, writer: WriterStyle, rng: Rng) -> float:
    """Add `decoration`, a key of `_DECORATION_WEIGHTS`, to `number` in place. Returns the margin it needs per side."""
    right = number.right
    stroke_width = writer.stroke_width or 0.06
    margin = 0.0
    if decoration == "underline":
        x = np.array([rng.uniform(-0.4, 0.3), right / 2, right + rng.uniform(-0.3, 0.5)])
        line = interpolate_spline(x + 1j * (rng.uniform(0.6, 0.95) + rng.arrays.normal(0, 0.05, 3)))
        number.inks.append(Ink.from_strokes([line, line + 0.2j][: rng.choice((1, 1, 2))], stroke_width))
    elif decoration == "form line":  # solid or dotted
        start_x = -rng.uniform(0.2, 1.5)
        end_x = right + rng.uniform(0.2, 2)
        y = rng.uniform(0.35, 0.8)
        dash_pitch = rng.uniform(0.14, 0.35)
        dash_length = rng.choice((0.01, 0.08))
        dashes = [np.array([x, x + dash_length]) + 1j * y for x in np.arange(start_x, end_x, dash_pitch)]
        lines = dashes if rng.sample_bernoulli(0.4) else [build_segment(complex(start_x, y), complex(end_x, y))]
        number.inks.append(sample_rule_ink(lines, rng))
    elif decoration == "circle" and right < _MAX_CIRCLED_LENGTH:
        margin = rng.uniform(0.15, 0.65) + 0.1 * right
        y_radius = rng.uniform(0.75, 1.3) + 0.04 * right
        is_printed = not rng.sample_bernoulli(0.6)
        start_angle = rng.uniform(0, math.tau)
        sweep = math.tau * (1 if is_printed else rng.uniform(0.9, 1.2))
        angles = start_angle + np.linspace(0, sweep, _CIRCLE_POINT_COUNT)
        ellipse = (right / 2 + margin) * np.cos(angles) + 1j * y_radius * np.sin(angles)
        radial_noise = rng.arrays.normal(0, 0.025, len(angles)) + np.linspace(0, rng.gauss(0, 0.1), len(angles))
        if not is_printed:
            ellipse *= 1 + radial_noise
        stroke_width *= rng.uniform(0.7, 1.3)
        number.inks.append(
            Ink.from_strokes([interpolate_spline(ellipse + right / 2)], stroke_width, is_printed=is_printed)
        )
    elif decoration == "filler stroke":  # It blocks the space beside an amount, and is not a minus sign.
        length = rng.uniform(1.05, 3)
        gap = rng.uniform(-0.08, 0.5)
        y = rng.uniform(-0.15, 0.35)
        stroke_width *= rng.uniform(0.5, 1.1)
        line = interpolate_spline(np.linspace(0, length, 3) + 1j * (y + rng.arrays.normal(0, 0.035, 3)))
        is_before = rng.sample_bernoulli(0.75)
        number.inks.append(Ink.from_strokes([line - length - gap if is_before else line + right + gap], stroke_width))
        margin = length + gap
    elif decoration == "frame":
        margin = rng.uniform(0.15, 0.9)
        top_left = complex(-margin, -rng.uniform(0.6, 1.1))
        bottom_right = complex(right + margin, rng.uniform(0.55, 1.1))
        number.inks.append(sample_rule_ink([build_rectangle(top_left, bottom_right)], rng))
    return margin
