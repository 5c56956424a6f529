"""Renders one handwritten character, light on black, and adds the clutter of real paper."""

import cmath
import math
from collections.abc import Sequence

import cv2
import numpy as np

from app.vision.decode import Pixels
from training.data.rng import Rng
from training.data.templates import DIGITS, Curve, sample_template_curves

CANVAS_SIZE = 72

_MAX_FADING = 0.35
_CHARACTER_FRACTION = 0.7  # of the canvas size
_SUBPIXEL_BITS = 4
_CIRCLED_HEIGHT = 40  # pixels


def render_digit(
    digit: str,
    rng: Rng,
    template_index: int | None = None,
    stroke_width: int = 0,
    max_fading: float = _MAX_FADING,
    size: int = CANVAS_SIZE,
) -> Pixels:
    """Render `digit` in a random writer style, from the template with the given index or else from a random one.

    The last three parameters are those of `render_curves`.
    """
    template = rng.choice(DIGITS[digit]) if template_index is None else DIGITS[digit][template_index]
    return render_curves(distort_template(template, rng, rng.gauss(0, 5)), rng, stroke_width, max_fading, size)


def distort_template(template: str, rng: Rng, degrees: float) -> list[Curve]:
    """Return the curves of `template` with a random sinusoidal warp, width and slant, rotated by `degrees`."""
    x_scale = rng.uniform(0.6, 1.15)
    slant = rng.gauss(0.08, 0.15)
    rotation = cmath.exp(1j * math.radians(degrees))
    frequencies = [rng.uniform(0.2, 0.6) for _ in range(2)]
    phases = [rng.uniform(0, 7) for _ in range(2)]

    def distort_curve(curve: Curve) -> Curve:
        x = curve.real + 0.5 * np.sin(curve.imag * frequencies[1] + phases[0])
        y = curve.imag + 0.5 * np.sin(curve.real * frequencies[0] + phases[1])
        return np.asarray((x * x_scale - y * slant + 1j * y) * rotation)

    return [distort_curve(curve) for curve in sample_template_curves(template, rng, 0.3)]


def render_curves(
    curves: Sequence[Curve], rng: Rng, stroke_width: int = 0, max_fading: float = _MAX_FADING, size: int = CANVAS_SIZE
) -> Pixels:
    """Render `curves`, scaled and centered, on a canvas of `size` x `size` pixels.

    `stroke_width` is in pixels; 0 selects a random one. `max_fading` bounds the deviation of the ink's opacity.
    """
    polylines = [curve.view(float).reshape(-1, 2) for curve in curves]
    points = np.vstack(polylines)
    center = (points.max(axis=0) + points.min(axis=0)) / 2
    scale = _CHARACTER_FRACTION * size / np.ptp(points, axis=0).max()
    fixed_point_lines = [
        np.rint(2**_SUBPIXEL_BITS * ((line - center) * scale + size / 2)).astype(np.int32) for line in polylines
    ]
    canvas = np.zeros((size, size), np.uint8)
    thickness = stroke_width or rng.choice((1, 2, 2, 3, 4, 6))
    cv2.polylines(canvas, fixed_point_lines, False, 255, thickness, cv2.LINE_AA, shift=_SUBPIXEL_BITS)
    return _apply_fading(canvas, rng, max_fading)


def add_ruled_lines(image: Pixels, rng: Rng, min_line_count: int = 1) -> Pixels:
    """Return `image` with lines along `min_line_count` to 3 of its edges, as in a crop of grid paper or of a form."""
    image = np.asarray(cv2.resize(np.pad(image, rng.randint(0, len(image) // 5)), (CANVAS_SIZE, CANVAS_SIZE)), np.uint8)
    lines = np.zeros_like(image)
    intensity = rng.randint(50, 230)
    thickness = rng.choice((1, 1, 2, 3))
    for edge in rng.sample(range(4), rng.randint(min_line_count, 3)):  # right, left, bottom, top
        offset = rng.randint(0, 11) if edge % 2 else CANVAS_SIZE - 1 - rng.randint(0, 11)
        start, end = (
            (0, CANVAS_SIZE) if rng.sample_bernoulli(0.7) else (rng.randint(0, 25), rng.randint(45, CANVAS_SIZE))
        )
        points = np.array([[offset, start], [offset + rng.randint(-2, 2), end]], np.int32)
        cv2.polylines(lines, [points if edge < 2 else points[:, ::-1].copy()], False, intensity, thickness, cv2.LINE_AA)
    return np.maximum(image, _apply_fading(lines, rng, _MAX_FADING))


def add_circle(image: Pixels, rng: Rng) -> Pixels:
    """Return the character in `image` inside a hand-drawn, possibly open ellipse. A blank image is unchanged."""
    x, y, width, height = cv2.boundingRect(image)
    if not width:
        return image
    scaled_width = max(1, min(70, round(width * (_CIRCLED_HEIGHT / height))))
    canvas = np.pad(cv2.resize(image[y : y + height, x : x + width], (scaled_width, _CIRCLED_HEIGHT)), 36)
    y_radius = rng.uniform(25, 36)
    x_radius = max(y_radius * rng.uniform(0.8, 1.1), 0.62 * scaled_width + rng.uniform(4, 10))
    center = (canvas.shape[1] // 2 + rng.randint(-3, 3), len(canvas) // 2 + rng.randint(-3, 3))
    start_degrees = rng.uniform(0, 360)
    end_degrees = start_degrees + rng.choice((360, 360, rng.uniform(320, 360)))
    intensity = rng.randint(150, 255)
    cv2.ellipse(
        canvas,
        center,
        axes=(round(x_radius), round(y_radius)),
        angle=rng.gauss(0, 10),
        startAngle=start_degrees,
        endAngle=end_degrees,
        color=intensity,
        thickness=rng.choice((1, 2, 2, 3)),
        lineType=cv2.LINE_AA,
    )
    return np.asarray(canvas, np.uint8)


def _apply_fading(image: Pixels, rng: Rng, max_fading: float) -> Pixels:
    """Multiply the square `image` by a smooth random opacity, whose standard deviation is at most `max_fading`."""
    opacity = cv2.resize(rng.arrays.normal(0.9, rng.uniform(0, max_fading), (12, 12)), image.shape).clip(0, 1)
    return np.asarray(image * opacity, np.uint8)
