"""Synthetic training samples for the recognizer: line images as the service extracts them, including clutter."""

import cmath
from typing import NamedTuple

import cv2
import numpy as np

from app.ocr.alphabet import CURRENCY, DIGIT_HEIGHT, DIGITS, LETTER, LINE_IMAGE_HEIGHT, NUMERALS, SIGNS
from app.ocr.detector import to_xy
from app.vision.contrast import compute_ink_strength
from app.vision.decode import Pixels
from training.data.rng import Rng
from training.ocr import displays, rendering, rows, texts
from training.ocr.glyphs import GlyphLibrary
from training.ocr.handwriting import Ink, TextDrawing, WriterStyle
from training.ocr.negatives import synthesize_negative_image

_MIN_WIDTH = 24  # pixels
_MAX_WIDTH = 448
_NEGATIVE_PROBABILITY = 0.05
_PRINT_PROBABILITY = 0.25
_DISPLAY_PROBABILITY = 0.12
_ROTATED_PROBABILITY = 0.035
_OVERWRITE_PROBABILITY = 0.035
_CLASSES = {character: character for character in NUMERALS + SIGNS + " "} | dict.fromkeys("$€£¥", CURRENCY)


class LineSample(NamedTuple):
    image: Pixels
    """A `compute_ink_strength` image of shape (LINE_IMAGE_HEIGHT, W)."""
    text: str
    """The label, in the recognizer's alphabet."""
    character_x: tuple[float, ...] = ()
    """The x of each character's center in pixels, or empty if unknown."""
    digits_only: bool = False
    """Whether `text` omits any signs, spaces and letters in the image."""


def synthesize_line(glyphs: GlyphLibrary, photos: list[Pixels], rng: Rng) -> LineSample:
    """Render a random line sample from `glyphs`. Some are negatives, made from the grayscale `photos` if any."""
    if rng.sample_bernoulli(_NEGATIVE_PROBABILITY):
        return LineSample(compute_ink_strength(_synthesize_negative(photos, rng)), "", digits_only=True)
    writer = WriterStyle(glyphs, rng, is_printed=rng.sample_bernoulli(_PRINT_PROBABILITY))
    is_rotated = rng.sample_bernoulli(_ROTATED_PROBABILITY)
    is_display = not is_rotated and rng.sample_bernoulli(_DISPLAY_PROBABILITY)
    if is_rotated:
        row = _write_rotated_digits(writer, rng)
    elif is_display:
        row = displays.sample_display_row(glyphs, rng)
    else:
        row = rows.sample_row(glyphs, writer, rng, rng.choice((0, 0, 0, 3, 4, 7)))

    digit_heights = [size[1] for character, size in zip(row.text, row.sizes, strict=True) if character in DIGITS]
    typical_height = float(np.quantile(digit_heights, 0.7)) if digit_heights else 1
    scale = DIGIT_HEIGHT / typical_height * np.exp(np.clip(rng.gauss(-0.04, 0.1), -0.33, 0.2))
    left = rng.choice((0, row.centers[0].real - row.sizes[0, 0] / 2)) - rng.uniform(0.2, 1.3)
    right = row.right + rng.uniform(0.2, 1.3)
    starts_with_word = len(row.text) > 3 and row.text[:3].isalpha()
    if starts_with_word and rng.sample_bernoulli(0.5):  # The service truncates adjacent words.
        left = rng.uniform(0, row.centers[2].real)
    width = int(np.clip((right - left) * scale, _MIN_WIDTH, _MAX_WIDTH))
    rotation = cmath.exp(1j * rng.gauss(0, min(0.07, 2.2 / width)))
    center_y = row.centers.imag.mean() if digit_heights else 0
    center = complex(left + width / scale / 2, center_y + rng.gauss(0, 0.06))
    clutter = [] if is_display else [*_sample_neighbors(writer, rng, right), *_sample_overwrites(row, writer, rng)]
    drawing = TextDrawing.concatenate([row, *clutter])
    drawing = drawing.transform(complex(width, LINE_IMAGE_HEIGHT) / 2 - center * scale * rotation, scale * rotation)

    shape = LINE_IMAGE_HEIGHT, width
    inks = drawing.inks + ([] if is_display else rendering.sample_ruling(shape, scale, rng))
    if rng.sample_bernoulli(0.15):
        inks += rendering.sample_specks(shape, scale, rng)
    render = rendering.render_display if is_display else rendering.render_reflectance
    image = rendering.simulate_capture(render(inks, shape, scale, rng), scale, rng)
    if rng.sample_bernoulli(0.25):  # low-resolution text, upscaled
        factor = rng.uniform(0.4, 0.8)
        downscaled = cv2.resize(image, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA)
        image = np.asarray(cv2.resize(downscaled, shape[::-1]), np.uint8)
    centers = drawing.centers[: len(row.text)]
    if rng.sample_bernoulli(0.25):
        _erase_margins(image, centers, drawing.sizes[: len(row.text)], rng)
    if is_rotated:
        return LineSample(compute_ink_strength(image), "", digits_only=True)

    is_visible = (centers.real > 1) & (centers.real < width - 1)
    indices = np.flatnonzero(is_visible).tolist()
    while indices and row.text[indices[-1]] == " ":
        indices.pop()
    if indices and row.text[indices[0]] == " ":
        indices.pop(0)
    text = "".join(_CLASSES.get(row.text[index], LETTER) for index in indices)
    return LineSample(compute_ink_strength(image), text, tuple(centers.real[indices].tolist()))


def _write_rotated_digits(writer: WriterStyle, rng: Rng) -> TextDrawing:
    """Write an upside-down number or sideways digits. Orientation detection needs the recognizer to reject these."""
    asymmetric_digits = rng.choices("233445577", k=rng.randint(1, 2))
    digits = [*asymmetric_digits, *texts.sample_digits(rng, rng.randint(0, 3))]
    rng.shuffle(digits)
    if rng.sample_bernoulli(0.75):
        row = writer.write("".join(digits))
        row = row.transform(row.right, -1)
        return TextDrawing(row.inks, row.text[::-1], row.centers[::-1], row.sizes[::-1])
    parts = [writer.write(digit) for digit in asymmetric_digits]
    rotation = rng.choice((1j, -1j))
    pitch = rng.uniform(1.2, 2.2)
    return TextDrawing.concatenate(
        [part.transform(0.5 + pitch * index - rotation * part.right / 2, rotation) for index, part in enumerate(parts)]
    )


def _sample_neighbors(writer: WriterStyle, rng: Rng, right: float) -> list[TextDrawing]:
    """Sample clutter for a row that ends at x = `right`: text above and below it, and a vertical line beside it."""
    neighbors = []
    for y_sign in (-1, 1):
        if rng.sample_bernoulli(0.14):
            neighbor = writer.write(texts.sample_number(rng) if rng.sample_bernoulli(0.7) else texts.sample_word(rng))
            offset = complex(rng.uniform(-1, max(0, right - 3)), y_sign * rng.uniform(1.12, 1.5))
            neighbors.append(neighbor.transform(offset))
    if rng.sample_bernoulli(0.1):  # the edge of the sheet, or a margin line
        x = rng.choice((-rng.uniform(0.2, 1), right - rng.uniform(0, 0.15)))
        line = rows.build_segment(complex(x, -2), complex(x + rng.gauss(0, 0.15), 2))
        neighbors.append(TextDrawing.from_inks([Ink.from_strokes([line], rng.log_uniform(0.03, 0.3), is_printed=True)]))
    return neighbors


def _sample_overwrites(row: TextDrawing, writer: WriterStyle, rng: Rng) -> list[TextDrawing]:
    """Occasionally return digits written on top of one digit of `row`, as in a correction.

    The image does not show which digit is the label, so the recognizer learns a low confidence there.
    """
    digit_centers = [center for character, center in zip(row.text, row.centers, strict=True) if character in DIGITS]
    if not digit_centers or writer.is_printed or not rng.sample_bernoulli(_OVERWRITE_PROBABILITY):
        return []
    center = rng.choice(digit_centers)
    overwrites = []
    for digit in rng.sample(DIGITS, rng.choice((1, 1, 2, 3))):
        overwrite = writer.write(digit)
        jitter = complex(rng.gauss(0, 0.13), rng.gauss(0, 0.06))
        overwrites.append(overwrite.transform(center - overwrite.centers[0] + jitter))
    return overwrites


def _erase_margins(image: Pixels, centers: np.ndarray, sizes: np.ndarray, rng: Rng) -> None:
    """Fill `image` in place with its background level outside the characters, as the service pads a tight crop."""
    half_sizes = sizes[:, :2] / 2
    left, top = ((to_xy(centers) - half_sizes).min(axis=0) - rng.arrays.uniform(-1.5, 5, 2)).clip(0).astype(int)
    right, bottom = ((to_xy(centers) + half_sizes).max(axis=0) + rng.arrays.uniform(-0.5, 6, 2)).astype(int)
    background_level = np.quantile(image[::2, ::2], 0.6)
    image[:top] = image[bottom:] = image[:, :left] = image[:, right:] = background_level


def _synthesize_negative(photos: list[Pixels], rng: Rng) -> Pixels:
    """Return a grayscale line image without text: from `photos`, or paper with ruling, specks or a scribble."""
    shape = LINE_IMAGE_HEIGHT, rng.randint(40, 90)
    if photos and rng.sample_bernoulli(0.82):
        return synthesize_negative_image(photos, shape, rng)
    inks = rendering.sample_ruling(shape, DIGIT_HEIGHT, rng) + rendering.sample_specks(shape, DIGIT_HEIGHT, rng)
    if rng.sample_bernoulli(0.5):
        scribble = rows.sample_scribble(rng, DIGIT_HEIGHT * rng.uniform(0.6, 1), rng.uniform(1, 3))
        inks.append(scribble._replace(points=scribble.points + complex(20, LINE_IMAGE_HEIGHT / 2)))
    return rendering.simulate_capture(rendering.render_reflectance(inks, shape, DIGIT_HEIGHT, rng), DIGIT_HEIGHT, rng)
