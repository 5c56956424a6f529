"""Renders printed pages with tables, and distorts them as a camera does."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from tests.support.printed_amounts import FONT_DIRECTORY

_PAPER = 245
_INK = 25


@dataclass
class TablePage:
    """A page on which text and tables are drawn. Lengths are in pixels."""

    width: int = 900
    height: int = 600
    font_name: str = "DejaVuSans"
    font_size: int = 26

    def __post_init__(self):
        self._image = Image.new("L", (self.width, self.height), _PAPER)
        self._draw = ImageDraw.Draw(self._image)
        self._font = ImageFont.truetype(FONT_DIRECTORY / f"{self.font_name}.ttf", self.font_size)

    @property
    def pixels(self):
        return np.array(self._image)

    def draw_text(self, text, x, y, alignment="l"):
        """Draw `text` with its left edge, middle or right edge (`alignment` l, m or r) at `x`, centered on `y`."""
        self._draw.text((x, y), text, _INK, self._font, anchor=f"{alignment}m")

    def draw_line(self, left, top, right, bottom, gray_level=60):
        self._draw.line((left, top, right, bottom), gray_level, 2)

    def draw_table(
        self, rows: Sequence[Sequence[str]], edges: Sequence[int], top=60, *, pitch=46, rules="", alignments=""
    ):
        """Draw `rows` between the column `edges`, and return the y of the table's bottom.

        `rules` may contain `h` for horizontal rules and `v` for vertical ones. `alignments` has a letter for each
        column, as in `draw_text`; the default is r.
        """
        bottom = top + pitch * len(rows)
        padding = self.font_size // 2
        for row_index, row in enumerate(rows):
            for column, (left, right) in enumerate(itertools.pairwise(edges)):
                alignment = alignments[column : column + 1] or "r"
                x = {"l": left + padding, "m": (left + right) / 2, "r": right - padding}[alignment]
                self.draw_text(row[column], x, top + pitch * (row_index + 0.5), alignment)
        if "h" in rules:
            for y in range(top, bottom + 1, pitch):
                self.draw_line(edges[0], y, edges[-1], y)
        if "v" in rules:
            for x in edges:
                self.draw_line(x, top, x, bottom)
        return bottom


def generate_amounts(row_count, column_count, seed=0):
    """Return rows of random amounts with two decimals and one to three digits before the point."""
    rng = np.random.default_rng(seed)
    return [[f"{10 ** rng.uniform(0, 3):.2f}" for _ in range(column_count)] for _ in range(row_count)]


def simulate_photo(page, degrees=0.0, taper=0.0, curvature=0.0):
    """Return `page` on a dark surface, bent, in perspective, rotated by `degrees`, and unevenly lit.

    The top edge is narrower by the fraction `taper` and the left edge shorter by half of it. The middle of each row is
    raised by the fraction `curvature` of the page's width.
    """
    height, width = page.shape
    margin = max(width, height) // 6
    padded = np.pad(page, margin, constant_values=70)
    y, x = np.indices(padded.shape, np.float32)
    bent = cv2.remap(padded, x, y + curvature * width * np.sin(np.pi * x / x.max()), cv2.INTER_LINEAR, borderValue=70)
    corners = np.array([0, width, width + 1j * height, 1j * height]) - complex(width, height) / 2
    tapered = corners + taper / 2 * np.array([width + 0.5j * height, -width, 0, -0.5j * height])
    center = complex(*padded.shape[::-1]) / 2
    source, target = (
        np.column_stack([points.real, points.imag]).astype(np.float32)
        for points in (corners + center, tapered * np.exp(1j * np.radians(degrees)) + center)
    )
    photo = cv2.warpPerspective(bent, cv2.getPerspectiveTransform(source, target), padded.shape[::-1], borderValue=70)
    noise = np.random.default_rng(0).normal(0, 3, photo.shape)
    return (photo * (1 - 0.3 * x / x.max()) + noise).clip(0, 255).astype(np.uint8)


def extract_cell_texts(table):
    """Return the rows of the response's `table`: each cell's text, `w` for words, `?` if unreadable, or empty."""
    placeholders = {"words": "w", "unreadable": "?"}
    texts = [placeholders.get(cell["status"], cell["text"]) for cell in table["cells"]]
    return [list(row) for row in itertools.batched(texts, table["column_count"], strict=True)]


def mask_words(rows):
    """Return `rows` as `extract_cell_texts` should give them: `w` for each text without a digit, and no dashes."""
    return [[text if any(map(str.isdigit, text)) else "w" * (text not in ("", "-")) for text in row] for row in rows]
