"""Renders the digit classifiers' training images as scans of pen on plain paper."""

import cv2
import numpy as np

from app.vision.decode import Pixels
from training.data.handwriting import synthesize_digit_data
from training.data.image_set import ImageSet
from training.data.rng import Rng

_MARK_EDGES = (30, 64)  # pixels
_MARGIN = 4  # pixels


def render_digit_scans(images: ImageSet, seed: int) -> ImageSet:
    """Return a scan of each of `images`, which are light on black, and of synthetic digits and negatives."""
    synthetic = synthesize_digit_data(images, seed)
    combined = images + synthetic if synthetic else images
    rng = Rng(seed)
    scans = [_render_scan(np.asarray(source), rng) for source in combined.sources]
    return ImageSet(scans, combined.labels, combined.classes)


def _render_scan(image: Pixels, rng: Rng) -> Pixels:
    """Return `image` as gray, dark on light, with a random size, stroke width, clutter and contrast."""
    gray = image if image.ndim == 2 else image[..., 1]
    scale = rng.uniform(*_MARK_EDGES) / max(gray.shape)
    interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
    ink = cv2.resize(gray, None, fx=scale, fy=scale, interpolation=interpolation)
    if scale > 1 and rng.sample_bernoulli(0.6):
        ink = _thin_strokes(ink, rng)
    ink = cv2.normalize(np.pad(ink, _MARGIN + rng.choice((0, 0, 8))), np.empty(0), 0, 255, cv2.NORM_MINMAX)
    _add_clutter(ink, rng)
    paper_level = rng.uniform(170, 255)
    contrast = rng.uniform(70, paper_level)
    noise = rng.uniform(0, 0.03) * contrast * rng.arrays.standard_normal(ink.shape, np.float32)
    return np.asarray((paper_level - contrast / 255 * ink + noise).clip(0, 255), np.uint8)


def _thin_strokes(ink: np.ndarray, rng: Rng) -> np.ndarray:
    """Keep only the middle of each stroke, as a fine pen would leave it."""
    blurred = cv2.GaussianBlur(ink, (0, 0), rng.uniform(0.7, 1.4)).astype(np.float32) + 1
    ridges = blurred / cv2.dilate(blurred, np.ones((3, 3), np.uint8))
    return np.asarray(ink * ridges ** rng.uniform(2, 8), np.uint8)


def _add_clutter(ink: np.ndarray, rng: Rng) -> None:
    """Draw specks and faint lines on `ink`, in place."""
    height, width = ink.shape
    clutter = np.zeros_like(ink)
    for _ in range(rng.choice((0, 0, 0, 0, 1, 2))):
        clutter[rng.randint(1, height - 2), rng.randint(1, width - 2)] = rng.randint(60, 220)
    for _ in range(rng.choice((0, 0, 0, 0, 0, 1, 2))):
        x, y = rng.randrange(width), rng.randrange(height)
        start, end = rng.choice((((0, y), (width, y + rng.randint(-3, 3))), ((x, 0), (x + rng.randint(-3, 3), height))))
        cv2.line(clutter, start, end, rng.randint(15, 70), lineType=cv2.LINE_AA)
    np.maximum(ink, clutter, out=ink)
