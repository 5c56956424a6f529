"""Synthesizes vector text in a random writer's style. Points are complex, x + iy, and lengths are in digit heights."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from app.ocr.alphabet import ILLEGIBLE
from app.ocr.detector import to_xy
from training.data.rng import Rng
from training.data.templates import DIGITS, SIGNS, SYMBOLS, Curve, interpolate_spline, sample_template_curves
from training.ocr.glyphs import Glyph, GlyphLibrary
from training.ocr.texts import choose_weighted

SYMBOL_PLACEHOLDER = "*"
"""Is drawn as a random symbol that is not a character."""
CHINESE_PLACEHOLDER = "字"
"""Is drawn as a random Chinese character."""

_FALLBACK_CHARACTERS = {"−": "-", "–": "-", "€": "$", "£": "$", "¥": "$"}  # for a font that lacks the key
_OPERATORS = "+-×=/()"
_CHARACTER_GAP_RANGE_WEIGHTS = {(-0.16, 0.06): 19, (0.04, 0.25): 44, (0.2, 0.5): 27, (0.5, 1.1): 10}
_LIGATURE_PROBABILITY_WEIGHTS = {0: 13, 0.3: 4, 0.9: 3}
_MAX_LIGATURE_GAP = 0.45
_MAX_NARROW_WIDTH = 0.3
# For each sign, the ranges of its height, its width and the y of its center.
_SIGN_GEOMETRY_RANGES = {
    ".": ((0.01, 0.1), (0.01, 0.12), (0.3, 0.52)),
    ",": ((0.2, 0.5), (0.03, 0.2), (0.45, 0.7)),
    "/": ((1.05, 1.65), (0.3, 0.8), (-0.08, 0.12)),
    "-": ((0.005, 0.08), (0.22, 0.75), (-0.18, 0.34)),
    ":": ((0.35, 0.65), (0.01, 0.07), (-0.02, 0.15)),
    "+": ((0.35, 1.05), (0.35, 0.85), (-0.1, 0.25)),
    "×": ((0.4, 0.85), (0.4, 0.7), (-0.05, 0.2)),
    "=": ((0.18, 0.4), (0.35, 0.8), (-0.22, 0.2)),
    "(": ((1.05, 1.6), (0.17, 0.42), (-0.08, 0.1)),
    ")": ((1.05, 1.6), (0.17, 0.42), (-0.08, 0.1)),
    "%": ((0.85, 1.2), (0.65, 1.0), (-0.05, 0.05)),
}


class Ink(NamedTuple):
    """Curves that share a rendering style: stroked, or filled if `is_outline`."""

    points: Curve
    """The points of all curves, concatenated."""
    point_counts: Sequence[int]
    """The number of points in each curve."""
    stroke_width: float
    is_outline: bool = False
    opacity: float = 1
    is_printed: bool = False

    @classmethod
    def from_strokes(
        cls, curves: Sequence[Curve], stroke_width: float, opacity: float = 1, *, is_printed: bool = False
    ) -> Ink:
        """Return `curves` as stroked ink. `opacity` is from 0 to 1."""
        return cls(np.concatenate(curves), [len(curve) for curve in curves], stroke_width, False, opacity, is_printed)


@dataclass
class TextDrawing:
    """A vector drawing, with its text and the geometry of each character."""

    inks: list[Ink]
    text: str
    centers: Curve
    """Shape (len(text),)."""
    sizes: NDArray[np.float64]
    """Shape (len(text), 3): each character's width and height, and the digit height of its text line."""

    @classmethod
    def from_inks(cls, inks: list[Ink]) -> TextDrawing:
        """Return a drawing of `inks` without text."""
        return cls(inks, "", np.empty(0, np.complex128), np.empty((0, 3)))

    @classmethod
    def from_label(cls, character: str, x: float) -> TextDrawing:
        """Return a drawing of one `character` at `x` that has no ink and no size, such as a space."""
        return cls([], character, np.array([complex(x)]), np.array([[0.0, 0, 1]]))

    @classmethod
    def concatenate(cls, parts: Sequence[TextDrawing]) -> TextDrawing:
        """Combine `parts` into one drawing, without moving them."""
        parts = parts or [cls.from_inks([])]
        return cls(
            [ink for part in parts for ink in part.inks],
            "".join(part.text for part in parts),
            np.concatenate([part.centers for part in parts]),
            np.concatenate([part.sizes for part in parts]),
        )

    @property
    def right(self) -> float:
        """The x of the last character's right edge."""
        return float(self.centers[-1].real + self.sizes[-1, 0] / 2)

    def transform(self, offset: complex, factor: complex = 1) -> TextDrawing:
        """Return the drawing scaled and rotated by `factor`, then translated by `offset`."""
        scale = abs(factor)
        inks = [
            ink._replace(points=ink.points * factor + offset, stroke_width=ink.stroke_width * scale)
            for ink in self.inks
        ]
        return TextDrawing(inks, self.text, self.centers * factor + offset, self.sizes * scale)

    def append(self, other: TextDrawing, gap: float, gap_label: str = "") -> TextDrawing:
        """Return this drawing followed by `other` after `gap`. `gap_label` is a character that stands for the gap."""
        parts = [self, other.transform(self.right + gap)]
        if gap_label:
            parts.insert(1, TextDrawing.from_label(gap_label, self.right + gap / 2))
        return TextDrawing.concatenate(parts)

    def append_unlabelled(self, other: TextDrawing, gap: float) -> TextDrawing:
        """Return this drawing followed by the ink of `other` after `gap`, without the text of `other`."""
        return TextDrawing.concatenate([self, TextDrawing.from_inks(other.transform(self.right + gap).inks)])


class WriterStyle:
    """A random writer style, or a random typeface if `is_printed`, that draws text with `glyphs`."""

    def __init__(self, glyphs: GlyphLibrary, rng: Rng, *, is_printed: bool = False) -> None:
        self.is_printed = is_printed
        self._glyphs = glyphs
        self._rng = rng
        self._font = rng.choice(glyphs.print_fonts if is_printed else glyphs.handwriting_fonts or glyphs.print_fonts)
        self._chinese_font = rng.choice(glyphs.chinese_fonts) if glyphs.chinese_fonts else {}
        self._foreign_font = rng.choice(glyphs.foreign_numeral_fonts or [{}])
        self.has_foreign_numerals = bool(self._foreign_font)
        """Whether `write` can draw `ILLEGIBLE`, as a random numeral of another script."""
        has_raised_point = rng.sample_bernoulli(0.12 if is_printed else 0.3)
        self._point_elevation = rng.uniform(0.3, 0.85) if has_raised_point else 0
        self._digit_cache: dict[str, Glyph] = {}
        self._outlines = (
            rng.choice(glyphs.scanned_outlines) if glyphs.scanned_outlines and rng.sample_bernoulli(0.2) else None
        )
        self._template_probability = rng.choice((0.05, 0.2, 0.3, 0.7))
        self.stroke_width = 0 if is_printed else rng.log_uniform(0.035, 0.17)
        self._opacity = rng.uniform(0.75, 1)
        self._sign_pressure = rng.uniform(0.55, 0.9) if self._has_trait(0.25) else 1
        self._jitter = 0 if is_printed else rng.uniform(0.3, 1.35)
        self._slant = 0 if is_printed else rng.choice((rng.gauss(0.08, 0.15), rng.gauss(0.28, 0.22)))
        self._x_scale = rng.uniform(0.85, 1.1) if is_printed else max(0.66, math.exp(rng.gauss(0.05, 0.24)))
        self._zero_height = max(4 * self.stroke_width, rng.uniform(0.42, 0.85)) if self._has_trait(0.22) else 1
        self._descender_length = rng.log_uniform(0.2, 1.15) if self._has_trait(0.22) else 0
        self._has_tall_ones = self._has_trait(0.2)
        self._initial_enlargement = rng.uniform(0.15, 0.7) if self._has_trait(0.2) else 0
        self._ligature_probability = 0 if is_printed else choose_weighted(_LIGATURE_PROBABILITY_WEIGHTS, rng)
        gap_range = (-0.02, 0.08) if is_printed else choose_weighted(_CHARACTER_GAP_RANGE_WEIGHTS, rng)
        self.character_gap = rng.uniform(*gap_range)
        self._operator_gap = rng.choice((0, 0.1, rng.uniform(0, 0.7)))

    def _has_trait(self, probability: float) -> bool:
        """Decide at random whether the style has a trait of handwriting. A typeface has none."""
        return not self.is_printed and self._rng.sample_bernoulli(probability)

    @property
    def monospace_width(self) -> float:
        """The advance of every character if the style is a monospaced typeface, and 0 otherwise."""
        is_monospaced = self.is_printed and math.isclose(self._font["i"].width, self._font["m"].width)
        return self._x_scale * self._font["m"].width if is_monospaced else 0

    def sample_space(self) -> float:
        """Sample the width of a gap that unambiguously separates two numbers in this style."""
        min_width = 0.6 if self.is_printed else max(0.72, 1.7 * self.character_gap + 0.4)
        return min_width + self._rng.random() ** 2 * 1.3

    def write(self, text: str, pitch: float = 0) -> TextDrawing:
        """Draw `text` from x = 0 along y = 0. With a nonzero `pitch`, each character is in a cell of that width."""
        rng = self._rng
        glyphs = [self._sample_glyph(character) for character in text]
        height_noise, width_noise, x_noise, y_noise, shear_noise, angle_noise = rng.arrays.normal(
            0, self._jitter, (6, len(text))
        )
        y_scales, y_offsets = np.array([self._sample_vertical_metrics(character) for character in text], float).T
        y_scales *= np.exp(0.085 * height_noise)
        is_digit = np.array([character in DIGITS for character in text])
        if is_digit[0] and len(text) > 1:  # Many writers start a number with larger digits.
            decay = np.exp(-np.arange(len(text)) / rng.uniform(0.3, 2))
            y_scales *= np.where(is_digit, 1 + self._initial_enlargement * (decay - 0.25), 1)
        x_scales = self._x_scale * np.where(y_scales < 1.3, np.minimum(y_scales, 1.1) ** 0.7, 0.9)
        x_scales *= np.exp(0.12 * width_noise * is_digit)
        widths = x_scales * [glyph.width for glyph in glyphs]
        if pitch:
            x_scales *= np.minimum(1, 0.92 * pitch / np.maximum(widths, 0.01))
            x = pitch * (np.arange(len(text)) + 0.5 + 0.06 * x_noise)
        else:
            gaps = np.array([0, *map(self._sample_gap, text[:-1], text[1:], widths[:-1], widths[1:], strict=True)])
            x = np.cumsum(widths + gaps) - widths / 2
        origins = x + 1j * (y_offsets + 0.055 * y_noise)

        # Transform all glyphs at once, with each character's parameters repeated for its points.
        point_counts = [len(glyph.points) for glyph in glyphs]
        x_scale, y_scale, shear, rotation, origin = (
            np.repeat(values, point_counts)
            for values in (x_scales, y_scales, 0.1 * shear_noise, np.exp(0.05j * angle_noise), origins)
        )
        points = np.concatenate([glyph.points for glyph in glyphs])
        points = (points.real * x_scale - points.imag * shear + 1j * points.imag * y_scale) * rotation + origin
        glyph_starts = np.cumsum([0, *point_counts[:-1]])
        ligatures = []
        if self._ligature_probability and not pitch:
            ligatures = self._sample_ligatures(text, np.split(points, glyph_starts[1:]))
        points = self._distort_points(np.concatenate([points, *ligatures]))

        glyph_points = to_xy(points[: sum(point_counts)])
        top_left = np.minimum.reduceat(glyph_points, glyph_starts)
        bottom_right = np.maximum.reduceat(glyph_points, glyph_starts)
        centers = (top_left + bottom_right) / 2 @ np.array([1, 1j])
        sizes = np.column_stack([bottom_right - top_left + self.stroke_width, np.ones(len(text))])
        glyphs += [Glyph.from_curves([ligature]) for ligature in ligatures]
        return TextDrawing(self._build_inks(points, glyphs, text), text, centers, sizes)

    def _build_inks(self, points: Curve, glyphs: Sequence[Glyph], text: str) -> list[Ink]:
        """Group the transformed `points` of `glyphs` by rendering style. The glyphs after `text` are ligatures."""
        styles = [
            (glyph.is_outline, self._sign_pressure if character in ",-/" else 1)
            for glyph, character in zip(glyphs, text.ljust(len(glyphs)), strict=True)
        ]
        # Signs should be as thick as the strokes of the scanned outlines.
        stroke_width = self.stroke_width if self._outlines is None else max(self.stroke_width, 0.08)
        inks = []
        for is_outline, pressure in sorted(set(styles)):
            is_selected = [style == (is_outline, pressure) for style in styles]
            ink = Ink(
                points=points[np.repeat(is_selected, [len(glyph.points) for glyph in glyphs])],
                point_counts=[
                    count for glyph in itertools.compress(glyphs, is_selected) for count in glyph.point_counts
                ],
                stroke_width=stroke_width * pressure,
                is_outline=is_outline,
                opacity=self._opacity * pressure,
                is_printed=self.is_printed,
            )
            inks.append(ink)
        return inks

    def _sample_glyph(self, character: str) -> Glyph:
        rng = self._rng
        if character == CHINESE_PLACEHOLDER and self._chinese_font:
            return rng.choice(list(self._chinese_font.values()))
        if character == ILLEGIBLE:
            return rng.choice(list(self._foreign_font.values()))
        if character in (SYMBOL_PLACEHOLDER, CHINESE_PLACEHOLDER):
            return Glyph.from_curves(sample_template_curves(rng.choice(SYMBOLS), rng)).resize(rng.uniform(0.6, 1.2))
        if self.is_printed or not (character in DIGITS or character in SIGNS):
            return self._sample_font_glyph(character)
        if character in SIGNS:
            return self._sample_sign_glyph(character)
        if character not in self._digit_cache or rng.sample_bernoulli(0.4):  # A writer tends to repeat a digit's shape.
            self._digit_cache[character] = self._sample_digit_glyph(character)
        return self._digit_cache[character]

    def _sample_font_glyph(self, character: str) -> Glyph:
        """Return the font's glyph for `character`, or in handwriting sometimes a scanned letter."""
        scans = [dataset[character] for dataset in self._glyphs.scanned_skeletons if character in dataset]
        if scans and self._has_trait(0.3):
            return self._rng.choice(scans[0]).resize(self._rng.uniform(0.65, 1))
        return self._font.get(character) or self._font.get(_FALLBACK_CHARACTERS.get(character, "x")) or self._font["x"]

    def _sample_digit_glyph(self, digit: str) -> Glyph:
        rng = self._rng
        if self._outlines and digit in self._outlines:
            return rng.choice(self._outlines[digit])
        if digit == "1" and self._has_tall_ones and rng.sample_bernoulli(0.6):  # a 1 that resembles a slash
            return Glyph.from_curves(sample_template_curves(SIGNS["/"][1], rng)).resize(width=rng.uniform(0.03, 0.33))
        if not self._glyphs.scanned_skeletons or rng.sample_bernoulli(self._template_probability):
            glyph = Glyph.from_curves(
                sample_template_curves(rng.choice(DIGITS[digit]), rng, rng.uniform(0.2, 0.55))
            ).resize()
            return glyph.resize(width=glyph.width * rng.uniform(0.7, 1.2))
        if rng.sample_bernoulli(0.14):
            return rng.choice(self._glyphs.handwriting_fonts)[digit].resize()
        scans_by_dataset = [dataset[digit] for dataset in self._glyphs.scanned_skeletons if digit in dataset]
        dataset_weights = [math.sqrt(len(scans)) for scans in scans_by_dataset]
        return rng.choice(rng.choices(scans_by_dataset, dataset_weights)[0])

    def _sample_sign_glyph(self, sign: str) -> Glyph:
        rng = self._rng
        height, width, center_y = (rng.uniform(*limits) for limits in _SIGN_GEOMETRY_RANGES[sign])
        glyph = Glyph.from_curves(sample_template_curves(rng.choice(SIGNS[sign]), rng, 0.1 if sign == ":" else 0.3))
        if sign in ".:" and rng.sample_bernoulli(0.6):  # A dot is often wider than a stroke.
            hexagon = rng.uniform(0.015, 0.05) * np.exp(1j * np.arange(7) * math.tau / 6)
            dot_y = (center_y,) if sign == "." else (center_y - height / 2, center_y + height / 2)
            return Glyph.from_curves([np.concatenate([hexagon, hexagon / 2]) + 1j * y for y in dot_y], 0.08)
        return glyph.resize(height, width, center_y)

    def _sample_vertical_metrics(self, character: str) -> tuple[float, float]:
        """Return the y scale and y offset of `character`, for raised points, small zeros, tall ones and so on."""
        if character == ".":
            return 1, -self._point_elevation
        if character == "0" and self._zero_height < 1:
            return self._zero_height, (1 - self._zero_height) * self._rng.uniform(-0.2, 0.5)
        if character == "1" and self._has_tall_ones:
            y_scale = self._rng.uniform(1.05, 1.5)
            return y_scale, (y_scale - 1) * self._rng.uniform(-0.4, 0.5)
        if character in "79" or (character in "345" and self._rng.sample_bernoulli(0.3)):
            descender = self._descender_length if character in "79" else self._descender_length / 2
            return 1 + descender, descender * self._rng.uniform(0.25, 0.5)
        if character == "6":
            return 1 + self._descender_length / 2, -self._descender_length / 4
        return 1, 0

    def _sample_gap(self, left: str, right: str, left_width: float, right_width: float) -> float:
        """Sample the gap between the adjacent characters `left` and `right`. It is negative if they overlap."""
        rng = self._rng
        if left not in DIGITS and left not in SIGNS and right not in DIGITS:  # within a word
            return max(0, self.character_gap / 4) * self._jitter
        operator_gap = self._operator_gap if left in _OPERATORS or right in _OPERATORS else 0
        if self.is_printed:
            return self.character_gap + (0 if left in "(/" or right in ")/" else 0.5 * operator_gap)
        gap = self.character_gap + rng.gauss(0, 0.05 + 0.12 * max(0, self.character_gap)) * self._jitter
        if "," in (left, right) and rng.sample_bernoulli(0.4):  # A comma below the baseline needs no horizontal space.
            return rng.uniform(0, 0.1)
        if left in ".,:" or right in ".,:":
            return max(0.04 + self.stroke_width, gap * rng.uniform(0.3, 1) + rng.uniform(0, 0.15))
        if min(left_width, right_width) < _MAX_NARROW_WIDTH:  # An overlap would hide a narrow character.
            return max(gap, self.stroke_width + 0.04) + operator_gap
        return gap + self.stroke_width / 2 + operator_gap

    def _sample_ligatures(self, text: str, glyph_points: Sequence[Curve]) -> list[Curve]:
        """Sample strokes that connect adjacent digits, most often from a 0 or a 5 to the top of a 0."""
        ligatures = []
        for index, (left, right) in enumerate(itertools.pairwise(text)):
            if left in "05" and right == "0":
                probability = self._ligature_probability
            else:
                probability = 0.4 * self._ligature_probability if left in "024578" and right in DIGITS else 0
            if self.character_gap < _MAX_LIGATURE_GAP and self._rng.sample_bernoulli(probability):
                left_points, right_points = glyph_points[index : index + 2]
                # The pen leaves a 2 at the bottom right, a 4 or 7 at the right, and other digits at the top right.
                exit_slope = {"2": 1, "4": 0, "7": 0}.get(left, -1.5)
                start = left_points[(left_points.real + exit_slope * left_points.imag).argmax()]
                end = right_points[(0.4 * right_points.real + right_points.imag).argmin()]
                midpoint = (start + end) / 2 + self._rng.uniform(-0.04, 0.12) * 1j
                ligatures.append(interpolate_spline(np.array([start, midpoint, end])))
        return ligatures

    def _distort_points(self, points: Curve) -> Curve:
        """Apply a displacement field of four random plane waves, then the slant. Print is unchanged."""
        if self.is_printed:
            return points
        rng = self._rng.arrays
        wave_vectors = rng.uniform(1.5, 6.5, (4, 1)) * np.exp(1j * rng.uniform(0, math.tau, (4, 1)))
        waves = np.sin((wave_vectors * points).real + rng.uniform(0, math.tau, (4, 1)))
        amplitudes = rng.normal(0, 0.075 * self._jitter, 8).view(np.complex128) / np.abs(wave_vectors[:, 0])
        points = points + amplitudes @ waves
        return np.asarray(points - self._slant * points.imag)
