"""Synthetic training samples for the detector: square page crops at any scale and rotation, and negatives.

A layout function returns a drawing in digit heights, for a square of edge `extent` that is centered on 0.
"""

import cmath
import itertools
import math
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from app.ocr.detector import to_xy
from app.vision.decode import Pixels
from training.data.rng import Rng
from training.data.templates import Curve
from training.ocr import displays, rendering, rows, texts
from training.ocr.glyphs import GlyphLibrary
from training.ocr.handwriting import Ink, TextDrawing, WriterStyle
from training.ocr.negatives import synthesize_negative_image
from training.ocr.texts import choose_weighted

PAGE_SIZE = 192  # pixels
_PAGE_SHAPE = (PAGE_SIZE, PAGE_SIZE)
_PAGE_CENTER = complex(PAGE_SIZE, PAGE_SIZE) / 2
_MIN_CROP_EDGE = 8  # pixels
_MAX_EXTENT = 16  # digit heights
_NEGATIVE_PROBABILITY = 0.16
_INVERTED_PROBABILITY = 0.08
_INVERTED_DISPLAY_PROBABILITY = 0.3
_DIGIT_HEIGHT_RANGE_WEIGHTS = {(5, 10): 5, (10, 20): 33, (20, 56): 55, (56, 200): 7}  # pixels
_ORIENTATION_WEIGHTS = {1: 79, 1j: 8, -1: 5, -1j: 8}


class PageSample(NamedTuple):
    image: Pixels
    """Grayscale, with edges of at most `PAGE_SIZE`."""
    text: str
    centers: Curve
    """The center of each character of `text` in pixels, as x + iy."""
    sizes: NDArray[np.float64]
    """Shape (len(text), 3), in pixels: each character's width and height, and the digit height of its text line."""
    direction: complex = 1
    """The reading direction, as a unit vector."""
    is_inverted: bool = False
    ignored_regions: tuple[tuple[complex, float], ...] = ()
    """The center and radius of each region that may contain unlabelled text."""


def synthesize_page(glyphs: GlyphLibrary, photos: list[Pixels], rng: Rng) -> PageSample:
    """Render a random page sample from `glyphs`. The grayscale `photos`, if any, supply negatives and desks."""
    if photos and rng.sample_bernoulli(_NEGATIVE_PROBABILITY):
        empty = TextDrawing.from_inks([])
        return PageSample(synthesize_negative_image(photos, _PAGE_SHAPE, rng), "", empty.centers, empty.sizes)
    digit_height = rng.log_uniform(*choose_weighted(_DIGIT_HEIGHT_RANGE_WEIGHTS, rng))
    sample_layout = choose_weighted({_sample_notes: 42, _sample_table: 20, _sample_field: 26, _sample_display: 14}, rng)
    drawing = sample_layout(glyphs, rng, min(PAGE_SIZE / digit_height, _MAX_EXTENT)).transform(
        _PAGE_CENTER, digit_height
    )
    is_display = sample_layout is _sample_display
    if not is_display:
        drawing.inks += rendering.sample_ruling(_PAGE_SHAPE, digit_height, rng) + _sample_distractors(digit_height, rng)
    skew = rng.choices((rng.gauss(0, 0.03), rng.gauss(0, 0.22), rng.uniform(-1, 1) * math.pi / 4), (7, 1.8, 1.4))[0]
    direction = cmath.exp(1j * skew) * choose_weighted(_ORIENTATION_WEIGHTS, rng)
    drawing = _warp_drawing(drawing.transform(_PAGE_CENTER * (1 - direction), direction), rng)

    render = rendering.render_display if is_display else rendering.render_reflectance
    reflectance = render(drawing.inks, _PAGE_SHAPE, digit_height, rng)
    is_visible = np.ones(len(drawing.text), bool)
    if rng.sample_bernoulli(0.25):
        reflectance, is_visible = _add_desk(reflectance, drawing.centers, photos, direction, rng)
    image = rendering.simulate_capture(reflectance, digit_height, rng)
    if digit_height > 22 and rng.sample_bernoulli(0.15):  # defocused or upscaled
        image = np.asarray(cv2.GaussianBlur(image, (0, 0), digit_height * rng.uniform(0.03, 0.06)), np.uint8)
    is_inverted = rng.sample_bernoulli(_INVERTED_DISPLAY_PROBABILITY if is_display else _INVERTED_PROBABILITY)
    if is_inverted:
        image = ~image
    text = "".join(itertools.compress(drawing.text, is_visible))
    page = PageSample(image, text, drawing.centers[is_visible], drawing.sizes[is_visible], direction, is_inverted)
    is_one_row = is_display or sample_layout is _sample_field
    if is_one_row and text and abs(direction - 1) < 0.1 and rng.sample_bernoulli(0.6):
        return _crop_to_text(page, rng)
    return page


def _crop_to_text(page: PageSample, rng: Rng) -> PageSample:
    """Crop `page` to its characters with small random margins, as users crop a field."""
    max_margin = page.sizes[0, 2] * rng.uniform(0.1, 0.9)
    half_sizes = page.sizes[:, :2] / 2
    top_left = (to_xy(page.centers) - half_sizes).min(axis=0) - max_margin * rng.arrays.uniform(-0.1, 1, 2)
    bottom_right = (to_xy(page.centers) + half_sizes).max(axis=0) + max_margin * rng.arrays.uniform(-0.1, 1, 2)
    top_left = top_left.clip(0, PAGE_SIZE - _MIN_CROP_EDGE)
    left, top = top_left.astype(int)
    right, bottom = np.maximum(bottom_right, top_left + _MIN_CROP_EDGE).astype(int)
    return page._replace(image=page.image[top:bottom, left:right], centers=page.centers - complex(left, top))


def _sample_notes(glyphs: GlyphLibrary, rng: Rng, extent: float) -> TextDrawing:
    """Lay out rows of all kinds, mostly by one writer."""
    main_writer = WriterStyle(glyphs, rng, is_printed=rng.sample_bernoulli(0.42))
    y = -extent / 2 + rng.uniform(0, min(1.5, extent / 2))
    line_spacing = rng.choice((1.2, 1.5, 2, 3))
    sample_main_row = rows.sample_words_row if rng.sample_bernoulli(0.15) else rows.sample_row
    parts = []
    while y < extent / 2:
        if rng.sample_bernoulli(0.15):
            scale = rng.uniform(0.5, 1.1)
            writer = WriterStyle(glyphs, rng, is_printed=True)
            sample_row = rng.choice((rows.sample_words_row, rows.sample_prose_row))
        else:
            scale = 1.0
            writer = main_writer
            sample_row = sample_main_row
        left = -extent / 2 + rng.uniform(-1, 0.4 * extent)
        row = sample_row(glyphs, writer, rng, rng.uniform(0, extent / 2 - left) / scale)
        parts.append(row.transform(complex(left, y), scale * cmath.exp(1j * rng.gauss(0, 0.012))))
        y += line_spacing * rng.uniform(1, 1.2) + (0.7 if len(row.inks) > 1 else 0)
    return TextDrawing.concatenate(parts)


def _sample_table(glyphs: GlyphLibrary, rng: Rng, extent: float) -> TextDrawing:
    """Lay out a grid with short numbers in some cells, like a tally sheet, a ledger or a sudoku."""
    handwriter = WriterStyle(glyphs, rng)
    printer = WriterStyle(glyphs, rng, is_printed=True)
    max_digit_count = rng.choice((1, 1, 1, 2, 3, 4))
    print_probability = rng.choice((0, 0, 0.4, 1))
    fill_probability = rng.uniform(0.3, 1.3)
    cell_width = max_digit_count * rng.uniform(0.95, 1.5) + rng.uniform(0, 1.2)
    cell_height = rng.uniform(1.1, 2.3)
    x_edges, y_edges = (
        np.arange(-extent / 2 - rng.uniform(-1, step), extent / 2 + step, step) for step in (cell_width, cell_height)
    )
    x_edges = x_edges[: rng.randint(3, 12)]
    y_edges = y_edges[: rng.randint(3, 10)]
    cells = []
    for y, x in itertools.product(y_edges[:-1], x_edges[:-1]):
        if not rng.sample_bernoulli(fill_probability):
            continue
        writer = printer if rng.sample_bernoulli(print_probability) else handwriter
        text = texts.sample_digits(rng, rng.randint(1, max_digit_count))
        if rng.sample_bernoulli(0.12):
            text = rng.choice("XAx×---*")
        elif max_digit_count > 2:
            text = texts.sample_cell_value(rng)
        cell = writer.write(text)
        scale = min(1, 0.95 * cell_width / max(cell.right, 0.1))
        jitter = 0 if writer.is_printed else complex(rng.gauss(0, 0.08), rng.gauss(0, 0.08))
        offset = complex(x + (cell_width - scale * cell.right) / 2, y + cell_height / 2)
        cells.append(cell.transform(offset + jitter, scale))
    lines = []
    if len(x_edges) and len(y_edges):
        lines += [
            rows.build_segment(complex(x_edges[0] - rng.choice((0, 3)), y), complex(x_edges[-1], y)) for y in y_edges
        ]
        lines += [rows.build_segment(complex(x, y_edges[0]), complex(x, y_edges[-1])) for x in x_edges]
    grid = []
    if lines:  # The second ink overprints every third line.
        grid = [rows.sample_rule_ink(lines, rng), rows.sample_rule_ink(lines[::3], rng)][: rng.choice((0, 1, 1, 1, 2))]
    return TextDrawing.concatenate([*cells, TextDrawing.from_inks(grid)])


def _sample_field(glyphs: GlyphLibrary, rng: Rng, extent: float) -> TextDrawing:
    """Lay out one short row near the center."""
    writer = WriterStyle(glyphs, rng, is_printed=rng.sample_bernoulli(0.42))
    sample_row = rows.sample_circled_row if rng.sample_bernoulli(0.15) else rows.sample_row
    row = writer.write(rng.choice("0111123456789")) if rng.sample_bernoulli(0.2) else sample_row(glyphs, writer, rng, 0)
    return row.transform(-row.right / 2 + complex(rng.gauss(0, 0.1), rng.gauss(0, 0.15)) * extent)


def _sample_display(glyphs: GlyphLibrary, rng: Rng, extent: float) -> TextDrawing:
    """Lay out the reading of a meter near the center."""
    row = displays.sample_display_row(glyphs, rng)
    return row.transform(-row.right / 2 + complex(rng.gauss(0, 0.1), rng.gauss(0, 0.1)) * extent)


def _sample_distractors(digit_height: float, rng: Rng) -> list[Ink]:
    """Sample specks, a scribble and a long line, each optional, in page pixels."""
    inks = rendering.sample_specks(_PAGE_SHAPE, digit_height, rng) if rng.sample_bernoulli(0.25) else []
    if rng.sample_bernoulli(0.08):
        size = digit_height * rng.uniform(0.6, 1.5)
        scribble = rows.sample_scribble(rng, size, max(0.7, digit_height * rng.uniform(0.03, 0.1)))
        offset = complex(rng.uniform(0, PAGE_SIZE), rng.choice((8, PAGE_SIZE - 8)))
        inks.append(scribble._replace(points=scribble.points + offset))
    if rng.sample_bernoulli(0.15):  # a fold, a margin line or a long stroke
        midpoint = complex(rng.uniform(0, PAGE_SIZE), rng.uniform(0, PAGE_SIZE))
        direction = rng.choice((1, 1j, 1j, cmath.exp(1j * rng.uniform(0, math.pi))))
        line = rows.build_segment(midpoint - PAGE_SIZE * direction, midpoint + PAGE_SIZE * direction)
        inks.append(Ink.from_strokes([line], rng.log_uniform(0.6, 3), rng.uniform(0.2, 1), is_printed=True))
    return inks


def _warp_drawing(drawing: TextDrawing, rng: Rng) -> TextDrawing:
    """Apply a random quadratic warp and shear to `drawing`, which approximate perspective and page curl."""
    curvature, shear = (complex(rng.gauss(0, sigma), rng.gauss(0, sigma)) for sigma in (0.03 / PAGE_SIZE, 0.025))

    def warp_points(points: Curve) -> Curve:
        offsets = points - _PAGE_CENTER
        return np.asarray(points + curvature * offsets**2 + shear * offsets.conj())

    inks = [ink._replace(points=warp_points(ink.points)) for ink in drawing.inks]
    return TextDrawing(inks, drawing.text, warp_points(drawing.centers), drawing.sizes)


def _add_desk(
    reflectance: rendering.Plane, centers: Curve, photos: list[Pixels], direction: complex, rng: Rng
) -> tuple[rendering.Plane, NDArray[np.bool_]]:
    """Replace `reflectance` with a desk surface outside a random sheet that is rotated to `direction`.

    Returns the new reflectance, and which of the character `centers` are on the sheet.
    """
    # The distances from the page center to the sheet's edges. At 2 page sizes, an edge is out of view.
    left, top, right, bottom = (rng.choice((rng.uniform(0.15, 0.5), 2)) * PAGE_SIZE for _ in range(4))
    rectangle = rows.build_rectangle(-complex(left, top), complex(right, bottom))
    outline = to_xy(rectangle * direction * cmath.exp(1j * rng.gauss(0, 0.05)) + _PAGE_CENTER).astype(np.int32)
    sheet_mask = cv2.fillPoly(np.zeros(_PAGE_SHAPE, np.uint8), [outline], 255, cv2.LINE_AA).astype(np.float32) / 255
    if photos and rng.sample_bernoulli(0.7):
        desk = synthesize_negative_image(photos, _PAGE_SHAPE, rng).astype(np.float32) * (rng.uniform(0.3, 1) / 255)
    else:
        grain = rng.log_uniform(0.02, 0.3) * rendering.sample_noise(_PAGE_SHAPE, rng.log_uniform(1, 6), rng)
        desk = rng.log_uniform(0.02, 1.1) * (1 + grain)
    is_visible = [cv2.pointPolygonTest(outline, (center.real, center.imag), False) > 0 for center in centers.tolist()]
    return reflectance * sheet_mask + desk * (1 - sheet_mask), np.array(is_visible, bool)
