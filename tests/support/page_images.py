"""Grayscale test pages of handwritten numbers, rendered independently of the recognizer's training data generator."""

import io

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from tests.support import digit_images

DIGIT_HEIGHT = 44  # the digit height in pixels
DIGIT_GAP = 9  # pixels
# Each stroke is (x1, y1, x2, y2) in digit heights, from the sign's top left corner.
SIGN_STROKES = {
    ".": [(0.05, 0.95, 0.1, 0.97)],
    ",": [(0.14, 0.9, 0, 1.25)],
    ":": [(0.05, 0.3, 0.1, 0.32), (0.05, 0.8, 0.1, 0.82)],
    "/": [(0.5, -0.15, 0, 1.15)],
    "-": [(0, 0.55, 0.45, 0.55)],
    "+": [(0, 0.5, 0.6, 0.5), (0.3, 0.2, 0.3, 0.8)],
    "×": [(0, 0.25, 0.55, 0.8), (0.55, 0.25, 0, 0.8)],
    "=": [(0, 0.4, 0.6, 0.4), (0, 0.68, 0.6, 0.68)],
}


def create_blank_page(width=900, height=600):
    """Return a blank page."""
    return np.full((height, width), 245, np.uint8)


def draw_handwriting(page, text, left, top):
    """Draw `text` on `page` in place, starting at pixel (`left`, `top`), and return the x of its right edge."""
    for index, character in enumerate(text):
        if character.isdigit():
            coverage = digit_images.crop_to_ink(digit_images.render_digit_coverage(character, seed=index % 3))
            width = max(5, coverage.shape[1] * DIGIT_HEIGHT // len(coverage))
            coverage = cv2.resize(coverage, (width, DIGIT_HEIGHT), interpolation=cv2.INTER_AREA)
            region = page[top : top + DIGIT_HEIGHT, left : left + width]
            region[:] = region * (1 - 0.85 * coverage.clip(0, 1))
            left += width + DIGIT_GAP
        elif character == " ":
            left += 5 * DIGIT_HEIGHT // 4
        else:
            strokes = (np.array(SIGN_STROKES[character]).reshape(-1, 2, 2) * DIGIT_HEIGHT + (left, top)).astype(
                np.int32
            )
            cv2.polylines(page, list(strokes), False, 40, 3 if character in ".:" else 2, cv2.LINE_AA)
            left = int(strokes[..., 0].max()) + 2 + DIGIT_GAP
    return left - DIGIT_GAP


def render_lines(*texts, width=900):
    """Return a page with one line for each of `texts`."""
    page = create_blank_page(width, 90 + 85 * len(texts))
    for row, text in enumerate(texts):
        draw_handwriting(page, text, 60, 60 + 85 * row)
    return page


def render_table(rows):
    """Return a page with a ruled table of `rows`, each a sequence of cell texts."""
    page = create_blank_page(120 + 190 * len(rows[0]), 120 + 80 * len(rows))
    for row, cells in enumerate(rows):
        for column, text in enumerate(cells):
            left = 60 + 190 * column
            top = 60 + 80 * row
            cv2.rectangle(page, (left, top), (left + 190, top + 80), 60, 2)
            draw_handwriting(page, text, left + 25, top + 18)
    return page


def add_printed_text(page, text, left, top, size=34):
    """Return a copy of `page` with `text` in Pillow's default font at pixel (`left`, `top`)."""
    image = Image.fromarray(page)
    ImageDraw.Draw(image).text((left, top), text, 30, ImageFont.load_default(size))
    return np.array(image)


def encode_document(pages, image_format, **options):
    """Encode `pages`, arrays or Pillow images, as one file of `image_format` with Pillow's save `options`."""
    first_page, *other_pages = (page if isinstance(page, Image.Image) else Image.fromarray(page) for page in pages)
    buffer = io.BytesIO()
    first_page.save(buffer, image_format, save_all=True, append_images=other_pages, **options)
    return buffer.getvalue()
