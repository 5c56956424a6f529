"""Synthetic seven-segment displays and wheel counters. Lengths are in digit heights, and a row starts at x = 0."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from training.data.rng import Rng
from training.data.templates import Curve
from training.ocr import texts
from training.ocr.glyphs import GlyphLibrary
from training.ocr.handwriting import Ink, TextDrawing, WriterStyle

# The conventional segment names: a is the top, b to f follow clockwise, and g is the middle.
_SEGMENT_ENDS = {
    "a": (-1 - 1j, 1 - 1j),
    "b": (1 - 1j, 1),
    "c": (1, 1 + 1j),
    "d": (-1 + 1j, 1 + 1j),
    "e": (-1, -1 + 1j),
    "f": (-1 - 1j, -1),
    "g": (-1, 1),
}
_DIGIT_SEGMENTS = "abcdef bc abdeg abcdg bcfg acdfg acdefg abc abcdefg abcdfg".split()  # noqa: SIM905
_VARIANT_SEGMENTS = {"6": "cdefg", "7": "abcf", "9": "abcfg"}
_LEGENDS = "kWh kWh kW kVAh CUM MD kg g V A mmHg SYS L C ON".split()  # noqa: SIM905


class _SegmentStyle(NamedTuple):
    width: float
    thickness: float
    segment_gap: float
    slant: float

    def build_outline(self, segment: str) -> Curve:
        """Return the hexagon of `segment`, in a digit that is centered on 0."""
        start, end = (
            complex(point.real * (self.width - self.thickness), point.imag * (1 - self.thickness)) / 2
            for point in map(complex, _SEGMENT_ENDS[segment])
        )
        direction = (end - start) / abs(end - start)
        start += self.segment_gap * direction
        end -= self.segment_gap * direction
        bevel = direction * self.thickness / 2 * (1 + 1j)
        points = np.array([start, start + bevel, end + 1j * bevel, end, end - bevel, start - 1j * bevel])
        return np.asarray(points - self.slant * points.imag)


def sample_display_row(glyphs: GlyphLibrary, rng: Rng) -> TextDrawing:
    """Sample the reading of a seven-segment display or of a wheel counter."""
    sampler = _sample_segment_row if rng.sample_bernoulli(0.8) else _sample_wheel_row
    return sampler(glyphs, rng)


def _sample_reading(rng: Rng) -> str:
    digit_count = rng.choice((2, 3, 4, 4, 5, 5, 6, 6, 7))
    zero_count = min(digit_count - 1, rng.choice((0, 0, 0, 1, 2)))
    return "0" * zero_count + texts.sample_digits(rng, digit_count - zero_count)


def _sample_segment_row(glyphs: GlyphLibrary, rng: Rng) -> TextDrawing:
    width = rng.uniform(0.45, 1.3)
    slant = rng.choice((0, rng.uniform(0.05, 0.2), rng.uniform(0.1, 0.4) * width))
    style = _SegmentStyle(width, rng.uniform(0.08, 0.19), rng.uniform(-0.02, 0.035), slant)
    segments = dict(zip("0123456789", _DIGIT_SEGMENTS, strict=True))
    segments |= {digit: names for digit, names in _VARIANT_SEGMENTS.items() if rng.sample_bernoulli(0.25)}
    gap = width * rng.uniform(0.12, 0.5)
    unlit_opacity = rng.choice((0, 0, rng.uniform(0.03, 0.22)))
    digits = _sample_reading(rng)
    point_index = len(digits) - rng.choice((0, 0, 0, 1, 1, 1, 2, min(3, len(digits) - 1)))
    separator = ":" if len(digits) - point_index == 2 and rng.sample_bernoulli(0.25) else "."
    decimals_scale = rng.uniform(0.45, 0.78) if rng.sample_bernoulli(0.28) else 1

    parts = []
    left = 0.0
    if rng.sample_bernoulli(0.05):
        parts.append(_draw_segments("-", "g", style, unlit_opacity).transform(width / 2))
        left = width + gap
    for index, digit in enumerate(digits):
        if index == point_index > 0:
            point = _draw_separator(separator, style, rng).transform(left - gap * rng.uniform(0.35, 0.8))
            is_implied = separator == "." and decimals_scale < 1 and rng.sample_bernoulli(0.5)  # by smaller decimals
            parts.append(replace(point, inks=[]) if is_implied else point)
        scale = decimals_scale if index >= point_index > 0 else 1
        character = _draw_segments(digit, segments[digit], style, unlit_opacity)
        character = character.transform(complex(left + scale * width / 2, (1 - scale) / 2), scale)
        character.sizes[:, 2] = 1
        parts.append(character)
        left += scale * width + gap
    return TextDrawing.concatenate([*parts, TextDrawing.from_inks(_sample_surroundings(glyphs, left - gap, rng))])


def _draw_segments(label: str, lit_segments: str, style: _SegmentStyle, unlit_opacity: float) -> TextDrawing:
    inks = []
    for segments, opacity in ((lit_segments, 1), (_SEGMENT_ENDS, unlit_opacity)):
        inks += [Ink(style.build_outline(segment), [6], 0, True, opacity, True) for segment in segments if opacity]
    x = np.concatenate([ink.points.real for ink in inks[: len(lit_segments)]])
    return TextDrawing(inks, label, np.array([complex(x.min() + x.max()) / 2]), np.array([[np.ptp(x), 1, 1]]))


def _draw_separator(separator: str, style: _SegmentStyle, rng: Rng) -> TextDrawing:
    y = np.array([-0.2, 0.2] if separator == ":" else [rng.uniform(0.42, 0.58)])
    dots = [np.array([center, center + 0.02]) for center in y * (1j - style.slant)]
    ink = Ink.from_strokes(dots, style.thickness * rng.uniform(0.6, 1.25), is_printed=True)
    return TextDrawing([ink], separator, np.zeros(1, np.complex128), np.array([[style.thickness, style.thickness, 1]]))


def _sample_surroundings(glyphs: GlyphLibrary, right: float, rng: Rng) -> list[Ink]:
    """Sample the bezel and the small legends of a display whose digits end at x = `right`."""
    inks = []
    printer = WriterStyle(glyphs, rng, is_printed=True)
    for _ in range(rng.choice((0, 1, 1, 2))):
        right_position = complex(right + rng.uniform(0.1, 0.5), rng.uniform(-0.4, 0.4))
        top_or_bottom_position = complex(rng.uniform(0, right), rng.choice((-1, 1)) * rng.uniform(0.72, 0.95))
        legend = printer.write(rng.choice(_LEGENDS))
        inks += legend.transform(rng.choice((right_position, top_or_bottom_position)), rng.uniform(0.15, 0.4)).inks
    for normal, distance in ((-1j, 0.5), (1j, 0.5), (-1, right / 2), (1, right / 2)):
        if rng.sample_bernoulli(0.35):
            thickness = rng.log_uniform(0.05, 0.6)
            center = right / 2 + normal * (distance + rng.uniform(0.05, 0.7) + thickness / 2)
            edge = center + 1j * normal * np.array([-1, 1]) * (right + 1)
            inks.append(Ink.from_strokes([edge], thickness, rng.uniform(0.3, 1), is_printed=True))
    return inks


def _sample_wheel_row(glyphs: GlyphLibrary, rng: Rng) -> TextDrawing:
    """Sample digits on wheels that are slightly out of line, with the edges of the wheels and of adjacent digits."""
    printer = WriterStyle(glyphs, rng, is_printed=True)
    pitch = rng.uniform(0.85, 1.7)
    digits = _sample_reading(rng)
    wheels = [
        printer.write(digit, pitch).transform(complex(index * pitch, rng.gauss(0, 0.08)))
        for index, digit in enumerate(digits)
    ]
    distractors = []
    for wheel in wheels:
        if rng.sample_bernoulli(0.3):
            y_sign = rng.choice((-1, 1))
            neighbor = printer.write(texts.sample_digits(rng, 1), pitch).transform(wheel.centers[0] - pitch / 2)
            for ink in neighbor.transform(1j * y_sign * rng.uniform(1.15, 1.3)).inks:
                visible_y = ink.points.imag.clip(-1.05, 1.05)  # The window hides the rest.
                distractors.append(ink._replace(points=ink.points.real + 1j * visible_y))
    edges = [x + np.array([-1j, 1j]) * rng.uniform(0.6, 1) for x in pitch * np.arange(len(digits) + 1)]
    edges = rng.sample(edges, rng.choice((1, len(edges))))
    distractors.append(Ink.from_strokes(edges, rng.log_uniform(0.03, 0.15), rng.uniform(0.1, 0.9), is_printed=True))
    row = TextDrawing.concatenate(wheels)
    return replace(row, inks=row.inks + distractors)
