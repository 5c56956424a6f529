"""Rasterizes inks and simulates the paper, the lighting, and the camera or scanner.

`shape` is always (H, W), and `digit_height` the nominal height of a digit. All lengths are in pixels.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from app.ocr.detector import to_xy
from app.vision.decode import Pixels
from training.data.rng import Rng
from training.ocr.handwriting import Ink

type Plane = NDArray[Any]
"""A single-channel image of any dtype."""
type Shape = tuple[int, int]

_SUPERSAMPLING = 3  # Allows fractional stroke widths.
_FRACTIONAL_BITS = 3  # of the fixed-point coordinates that OpenCV draws
_NOISE_TABLE_SIZE = 1024


def render_reflectance(inks: Sequence[Ink], shape: Shape, digit_height: float, rng: Rng) -> Plane:
    """Render `inks` on random paper, and return its reflectance: about 1 for blank paper and 0 for black."""
    coverage = _render_inks([ink for ink in inks if not ink.is_printed], shape)
    if rng.sample_bernoulli(0.75):  # varying pen pressure
        variation = rng.uniform(0, 0.24) * sample_noise(shape, digit_height * rng.uniform(0.15, 0.6), rng)
        coverage *= np.clip(0.92 + variation, 0.25, 1)
    if rng.sample_bernoulli(0.3):  # pencil grain, or a skipping ballpoint
        coverage *= np.clip(0.9 + rng.uniform(0.1, 0.3) * sample_noise(shape, rng.uniform(1, 2), rng), 0.2, 1)
    contrast = rng.choice((rng.uniform(0.16, 0.55), rng.uniform(0.5, 1), rng.uniform(0.7, 1)))
    surface = 1 - contrast * coverage
    printed_inks = [ink for ink in inks if ink.is_printed]
    if printed_inks:
        printed_coverage = _render_inks(printed_inks, shape)
        if rng.sample_bernoulli(0.3):
            printed_coverage = _simulate_worn_type(printed_coverage, digit_height, rng)
        surface *= 1 - min(1, contrast * rng.uniform(0.7, 1.8)) * printed_coverage
    if rng.sample_bernoulli(0.24):
        surface *= 1 - contrast * rng.uniform(0.1, 0.48) * _sample_security_pattern(shape, digit_height, rng)
    if rng.sample_bernoulli(0.12):  # show-through from the back of the sheet
        mirrored = np.roll(coverage[:, ::-1], (rng.randrange(shape[0]), rng.randrange(shape[1])), (0, 1))
        surface *= 1 - contrast * rng.uniform(0.06, 0.25) * cv2.GaussianBlur(mirrored, (0, 0), rng.uniform(0.7, 1.8))
    if rng.sample_bernoulli(0.7):  # paper texture
        surface *= 1 + contrast * rng.log_uniform(0.005, 0.07) * sample_noise(shape, rng.log_uniform(1, 6), rng)
    return surface


def render_display(inks: Sequence[Ink], shape: Shape, digit_height: float, rng: Rng) -> Plane:
    """As `render_reflectance`, for a display behind glass: uneven contrast, shadows of segments, glare and defocus."""
    coverage = _render_inks(inks, shape)
    if rng.sample_bernoulli(0.3):
        shadow = np.roll(coverage, rng.arrays.integers(0, 2 + int(digit_height / 12), 2).tolist(), (0, 1))
        coverage = np.maximum(coverage, rng.uniform(0.2, 0.6) * shadow)
    coverage *= np.clip(0.85 + rng.uniform(0, 0.3) * sample_noise(shape, digit_height * rng.uniform(1, 4), rng), 0.3, 1)
    contrast = rng.log_uniform(0.12, 0.85)
    surface = 1 - contrast * coverage
    surface *= 1 + contrast * rng.log_uniform(0.02, 0.22) * sample_noise(shape, rng.log_uniform(2, digit_height), rng)
    if rng.sample_bernoulli(0.3):
        glare = sample_noise(shape, digit_height * rng.uniform(1, 3), rng) - 0.7
        surface += (1.3 - surface) * np.clip(glare * rng.uniform(0.3, 2), 0, 0.65)
    return np.asarray(0.8 * cv2.GaussianBlur(surface, (0, 0), digit_height * rng.log_uniform(0.015, 0.06)))


def sample_ruling(shape: Shape, digit_height: float, rng: Rng) -> list[Ink]:
    """Return the lines of ruled or squared paper, or no ink. They extend beyond `shape` to allow for rotation."""
    if rng.sample_bernoulli(0.62):
        return []
    is_squared = rng.sample_bernoulli(0.45)
    radius = 0.75 * max(shape)
    relative_spacing = rng.uniform(0.55, 1.7) if is_squared else rng.uniform(1.05, 2.4)
    spacing = min(radius, max(7, digit_height * relative_spacing))
    x = np.linspace(-radius, radius, 7)
    lines = [x + 1j * y for y in np.arange(-radius + rng.uniform(0, spacing), radius, spacing)]
    cross_lines = lines if is_squared else rng.sample(lines, min(len(lines), rng.randint(0, 2)))
    lines += [1j * line for line in cross_lines]
    rotation = np.exp(1j * rng.gauss(0, 0.015))
    stroke_width = max(0.5, digit_height * rng.log_uniform(0.015, 0.07))
    opacity = rng.log_uniform(0.12, 0.6 if is_squared else 0.9)
    center = complex(shape[1], shape[0]) / 2
    return [Ink.from_strokes([line * rotation + center for line in lines], stroke_width, opacity, is_printed=True)]


def simulate_capture(surface: Plane, digit_height: float, rng: Rng) -> Pixels:
    """Simulate a photo or scan of `surface`, a reflectance map. Blur is limited so that digits stay legible."""
    shape = surface.shape
    is_scan = rng.sample_bernoulli(0.3)
    image: Plane = surface * (rng.uniform(225, 270) if is_scan else rng.uniform(85, 245))
    if not is_scan:
        lighting_scale = max(digit_height, 12)
        image *= 1 + rng.uniform(0, 0.12) * sample_noise(shape, lighting_scale * rng.uniform(2, 8), rng)
        if rng.sample_bernoulli(0.2):
            shadow = sample_noise(shape, lighting_scale * rng.uniform(4, 12), rng) * rng.log_uniform(1.5, 20)
            image *= 1 - rng.uniform(0.15, 0.6) * np.clip(shadow, 0, 1)
    if rng.sample_bernoulli(0.65):
        sigma_x = rng.uniform(0.3, min(1.6, 0.35 + digit_height / 26))
        image = cv2.GaussianBlur(image, (0, 0), sigma_x, sigmaY=rng.uniform(0.3, 1))
    if rng.sample_bernoulli(0.2):  # a phone's unsharp mask
        image = cv2.addWeighted(image, 1.8, cv2.GaussianBlur(image, (0, 0), 1.3), -0.8, 0)
    if rng.sample_bernoulli(0.6):  # sensor noise
        image += rng.log_uniform(0.5, 5) * sample_noise(shape, 1, rng)
    is_bilevel = is_scan and digit_height > 16 and rng.sample_bernoulli(0.2) and np.quantile(surface, 0.03) < 0.5
    if is_bilevel:
        image = (image - np.median(image[::3, ::3]) + rng.uniform(22, 45)) * 40
    pixels = np.clip(image, 0, 255).astype(np.uint8)
    if rng.sample_bernoulli(0.3):
        _, jpeg_data = cv2.imencode(".jpg", pixels, (cv2.IMWRITE_JPEG_QUALITY, rng.randint(30, 85)))
        return np.asarray(cv2.imdecode(jpeg_data, cv2.IMREAD_GRAYSCALE))
    return pixels


def sample_specks(shape: Shape, digit_height: float, rng: Rng) -> list[Ink]:
    """Return dust specks, which are smaller or fainter than a decimal point."""
    speck_count = rng.randint(1, 2 + shape[0] * shape[1] // 1500)
    positions = rng.arrays.uniform(0, shape[::-1], (speck_count, 2)) @ [1, 1j]
    curves = [np.array([position, position + 0.1]) for position in positions]
    stroke_width = max(0.4, digit_height * rng.uniform(0.015, 0.045))
    return [Ink.from_strokes(curves, stroke_width, rng.uniform(0.2, 0.7), is_printed=True)]


def sample_noise(shape: Shape, feature_size: float, rng: Rng) -> Plane:
    """Return smooth noise with a standard deviation near 1, whose features are `feature_size` pixels across."""
    height, width = (min(_NOISE_TABLE_SIZE // 2, math.ceil(edge / feature_size) + (feature_size > 1)) for edge in shape)
    top = rng.randrange(_NOISE_TABLE_SIZE - height)
    left = rng.randrange(_NOISE_TABLE_SIZE - width)
    patch = _get_noise_table()[top : top + height, left : left + width]
    return cv2.resize(patch, shape[::-1], interpolation=cv2.INTER_CUBIC if feature_size > 3 else cv2.INTER_LINEAR)


@functools.cache
def _get_noise_table() -> Plane:
    return np.random.default_rng(0).standard_normal((_NOISE_TABLE_SIZE, _NOISE_TABLE_SIZE), np.float32)


def _render_inks(inks: Sequence[Ink], shape: Shape) -> Plane:
    """Return the antialiased coverage of `inks`, from 0 to 1."""
    canvas = np.zeros((_SUPERSAMPLING * shape[0], _SUPERSAMPLING * shape[1]), np.uint8)
    for ink in sorted(inks, key=lambda ink: ink.opacity):
        points = ((to_xy(ink.points) + 0.5) * (_SUPERSAMPLING << _FRACTIONAL_BITS)).astype(np.int32)
        offsets = itertools.accumulate(ink.point_counts, initial=0)
        curves = [points[start:stop] for start, stop in itertools.pairwise(offsets)]
        if ink.is_outline:
            cv2.fillPoly(canvas, curves, 255 * ink.opacity, shift=_FRACTIONAL_BITS)
        else:
            thickness = max(2, round(_SUPERSAMPLING * ink.stroke_width - 0.5))
            cv2.polylines(canvas, curves, False, 255 * ink.opacity, thickness, shift=_FRACTIONAL_BITS)
    # A box blur and subsampling give the same average as INTER_AREA, faster.
    block_centers = slice(_SUPERSAMPLING // 2, None, _SUPERSAMPLING)
    return cv2.blur(canvas, (_SUPERSAMPLING, _SUPERSAMPLING))[block_centers, block_centers].astype(np.float32) / 255


def _simulate_worn_type(coverage: Plane, digit_height: float, rng: Rng) -> Plane:
    """Return `coverage` with uneven ink: hairlines fade or break in some places, and stems spread in others."""
    blurred = cv2.GaussianBlur(coverage, (0, 0), max(0.3, digit_height * rng.uniform(0.015, 0.035)))
    noise = sample_noise(coverage.shape, max(1, digit_height * rng.uniform(0.1, 0.4)), rng)
    exponent = np.exp(rng.uniform(-0.3, 0.7) + rng.uniform(0.1, 0.4) * noise)
    return np.asarray((blurred / max(0.1, blurred.max())).clip(0, 1) ** exponent.clip(min=0.6))


def _sample_security_pattern(shape: Shape, digit_height: float, rng: Rng) -> Plane:
    """Return the waves, hatching or dots of security paper, from 0 to 1."""
    x = np.arange(shape[1], dtype=np.float32)
    y = np.arange(shape[0], dtype=np.float32)[:, None]
    layers = []
    for _ in range(rng.choice((1, 2, 2, 3))):
        angle = rng.choice((rng.gauss(math.pi / 2, 0.15), rng.uniform(0, math.pi)))
        period = max(2.3, digit_height * rng.log_uniform(0.09, 0.5))
        distance = x * math.cos(angle) + y * math.sin(angle)
        waviness = digit_height * rng.choice((0.02, 0.1, 0.35))
        distance += waviness * sample_noise(shape, max(8, digit_height * rng.uniform(0.8, 3)), rng)
        threshold = rng.uniform(-0.5, 0.6)
        layers.append(np.clip((np.sin(distance * (math.tau / period)) - threshold) / (1 - threshold), 0, 1))
    return np.asarray(np.max(layers, axis=0) if rng.sample_bernoulli(0.8) else 1 - np.min(layers, axis=0))
