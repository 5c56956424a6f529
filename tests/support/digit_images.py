"""Test images of single digits on the backgrounds that users upload.

`coverage` is a float array (H, W) of ink from 0 to 1. Images are RGB, and `size` is (width, height).
"""

import cv2
import numpy as np

from tests.support.images import encode_image
from training.data.pen import render_digit
from training.data.rng import Rng

BLUE = (30, 50, 170)
PAGE_SIZE = (320, 260)


def render_digit_coverage(digit, seed=1, size=144):
    """Return the square coverage of a handwritten `digit` with unbroken strokes."""
    template_index = {1: 3, 8: 1}.get(int(digit), 0)
    strokes = render_digit(
        str(digit), Rng(10 * seed + int(digit)), template_index=template_index, stroke_width=2, max_fading=0
    )
    return cv2.resize(strokes / strokes.max(), (size, size))


def render_hairline_coverage(digit, seed):
    """Return the 2000-pixel coverage of `digit` with the thinnest stroke."""
    return (
        render_digit(str(digit), Rng(10 * seed + int(digit)), template_index=0, stroke_width=1, max_fading=0, size=2000)
        / 255
    )


def pad_coverage(coverage, size=PAGE_SIZE, position=(90, 60)):
    """Pad `coverage` to `size`, with its top left corner at `position` (x, y)."""
    left, top = position
    height, width = coverage.shape
    page = np.zeros(size[::-1])
    page[top : top + height, left : left + width] = coverage
    return page


def blend_ink(coverage, color=(20, 20, 20), background=(255, 255, 255)):
    """Blend `color` over `background`, a color or an image, with `coverage` as alpha."""
    background = np.broadcast_to(background, (*coverage.shape, 3))
    return (background + coverage[..., None] * (np.array(color) - background)).clip(0, 255).astype(np.uint8)


def crop_to_ink(coverage):
    x, y, width, height = cv2.boundingRect((coverage > 0.1).astype(np.uint8))
    return coverage[y : y + height, x : x + width]


def render_rgba(coverage, color):
    """Return an image of uniform `color` with `coverage` as its alpha channel."""
    return np.dstack([np.full((*coverage.shape, 3), color), 255 * coverage]).astype(np.uint8)


def apply_illumination(image, illumination):
    """Multiply `image` by `illumination(x, y)`, where x and y run from 0 to 1."""
    rows, columns = np.indices(image.shape[:2])
    return (image * illumination(columns / image.shape[1], rows / image.shape[0])[..., None]).astype(np.uint8)


def add_noise(image, sigma):
    return (image + np.random.default_rng(0).normal(0, sigma, image.shape)).clip(0, 255).astype(np.uint8)


def add_specks(image):
    image = image.copy()
    for x, y, radius in np.random.default_rng(1).integers(0, (image.shape[1], image.shape[0], 3), (40, 3)).tolist():
        cv2.circle(image, (x, y), radius, (30, 30, 30), -1)
    return image


def render_ruled_paper(color=(150, 180, 220), slope=0, is_squared=False):
    width, height = PAGE_SIZE
    page = np.full((height, width, 3), 250, np.uint8)
    thickness = 2 if color[0] > 100 else 1
    for y in range(-20, height + 40, 55):
        cv2.line(page, (0, y), (width, y + round(slope * width)), color, thickness, cv2.LINE_AA)
    if is_squared:
        for x in range(20, width, 55):
            cv2.line(page, (x, 0), (x - round(slope * height), height), color, 1, cv2.LINE_AA)
    return page


def render_form_box(top_left, bottom_right, size=PAGE_SIZE):
    return cv2.rectangle(np.full((*size[::-1], 3), 255, np.uint8), top_left, bottom_right, (40, 40, 40), 2)


def rotate_image(image, degrees):
    """Rotate `image` counterclockwise by `degrees` about its center, keeping its size."""
    matrix = cv2.getRotationMatrix2D((image.shape[1] / 2, image.shape[0] / 2), degrees, 1)
    return cv2.warpAffine(image, matrix, image.shape[1::-1], borderMode=cv2.BORDER_REPLICATE)


# Each maps the coverage of a digit to an encoded image.
DIGIT_RENDERERS = {
    "dark on light": lambda coverage: encode_image(blend_ink(pad_coverage(coverage))),
    "light on dark": lambda coverage: encode_image(blend_ink(pad_coverage(coverage), (240, 240, 230), (25, 50, 35))),
    "blue pen": lambda coverage: encode_image(blend_ink(pad_coverage(coverage), BLUE)),
    "red on yellow": lambda coverage: encode_image(blend_ink(pad_coverage(coverage), (200, 20, 20), (250, 235, 60))),
    "pencil": lambda coverage: encode_image(
        add_noise(blend_ink(pad_coverage(coverage), (165, 165, 165), (225, 225, 220)), 3)
    ),
    "black on a transparent canvas": lambda coverage: encode_image(render_rgba(pad_coverage(coverage), 0)),
    "white on a transparent canvas": lambda coverage: encode_image(render_rgba(pad_coverage(coverage), 255)),
    "small in a corner": lambda coverage: encode_image(
        blend_ink(pad_coverage(cv2.resize(coverage, (48, 48), interpolation=cv2.INTER_AREA), (1200, 900), (1148, 4)))
    ),
    "touching every edge": lambda coverage: encode_image(blend_ink(crop_to_ink(coverage))),
    "a hard shadow": lambda coverage: encode_image(
        apply_illumination(
            blend_ink(pad_coverage(coverage), BLUE, (190, 190, 185)), lambda x, y: np.where(x + 0.3 * y > 0.65, 0.5, 1)
        )
    ),
    "a band of shadow": lambda coverage: encode_image(
        apply_illumination(
            blend_ink(pad_coverage(coverage), BLUE, (200, 200, 195)),
            lambda x, y: 1 - 0.5 * np.exp(-(((x + y - 1) / 0.15) ** 4)),
        )
    ),
    "fading light": lambda coverage: encode_image(
        add_noise(apply_illumination(blend_ink(pad_coverage(coverage), BLUE), lambda x, y: 0.3 + 0.7 * x), 4)
    ),
    "JPEG noise": lambda coverage: encode_image(
        add_noise(blend_ink(pad_coverage(coverage), BLUE, (180, 180, 180)), 14), "JPEG", quality=25
    ),
    "specks": lambda coverage: encode_image(add_specks(blend_ink(pad_coverage(coverage), BLUE))),
    "ruled paper": lambda coverage: encode_image(blend_ink(pad_coverage(coverage), BLUE, render_ruled_paper())),
    "dark tilted rules": lambda coverage: encode_image(
        blend_ink(pad_coverage(coverage), (20, 20, 20), render_ruled_paper(color=(40, 40, 40), slope=0.05)), "JPEG"
    ),
    "squared paper": lambda coverage: encode_image(
        blend_ink(pad_coverage(coverage), BLUE, render_ruled_paper(slope=0.02, is_squared=True))
    ),
    "a form's box": lambda coverage: encode_image(
        blend_ink(pad_coverage(coverage), BLUE, render_form_box((85, 50), (240, 215)))
    ),
    "a tilted box that it touches": lambda coverage: encode_image(
        rotate_image(blend_ink(pad_coverage(coverage), BLUE, render_form_box((90, 55), (235, 180))), 4)
    ),
    "a box at the picture's edge": lambda coverage: encode_image(
        blend_ink(coverage, BLUE, render_form_box((0, 0), (143, 143), (144, 144)))
    ),
}
# Each returns an encoded image without a digit.
BLANK_RENDERERS = {
    "an empty canvas": lambda: encode_image(np.zeros((280, 280, 4), np.uint8)),
    "white": lambda: encode_image(np.full((280, 280), 255, np.uint8)),
    "black": lambda: encode_image(np.zeros((28, 28), np.uint8)),
    "grainy paper in fading light": lambda: encode_image(
        add_noise(apply_illumination(blend_ink(np.zeros((600, 800))), lambda x, y: 0.5 + 0.4 * x), 5), "JPEG"
    ),
    "specked paper": lambda: encode_image(add_specks(blend_ink(np.zeros((260, 320))))),
    "ruled paper": lambda: encode_image(render_ruled_paper(slope=0.03)),
    "squared paper": lambda: encode_image(render_ruled_paper(is_squared=True)),
    "an empty box": lambda: encode_image(render_form_box((85, 50), (240, 215))),
}
