"""Degrades face photos with synthetic masks, sunglasses and low light.

Each function takes an RGB `photo`, the five `landmarks` of its face as complex pixel coordinates (x + yi), and a
generator `rng` that selects the shape and color. Outlines are in face coordinates, with the eyes at -0.5 and 0.5
and the mouth at 1.15i.
"""

from collections.abc import Callable

import cv2
import numpy as np

from app.runtime.runner import Array
from app.vision.decode import Pixels

_MASK_COLORS = [(150, 195, 230), (240, 240, 240), (25, 25, 28), (90, 160, 140), (200, 40, 60), (215, 180, 150)]
_LENS_COLORS = [(10, 10, 10), (60, 35, 20), (25, 50, 35), (40, 80, 170), (150, 150, 160)]
_LENS_SHAPES = ["round", "square", "teardrop"]
_LIGHT_TINTS = [(1, 1, 1), (1.15, 0.95, 0.7), (0.75, 0.95, 1.25)]
_MOUTH_Y = 1.15
_MIN_AXIS_RATIO = 0.85  # In a turned head the eyes are closer together, but the cheek is no narrower.


def draw_mask(photo: Pixels, landmarks: Array, rng: np.random.Generator) -> Pixels:
    """Draw a surgical, cloth or cup-shaped mask from the nose to the chin: plain, pleated or checkered."""
    top = rng.uniform(0.22, 0.5)
    half_width = rng.uniform(0.95, 1.15)
    outlines = [
        [(0, top), (0.5, top + 0.08), (half_width, top + 0.15), (half_width, 1.2), (0.6, 1.75), (0, 1.95)],
        [(0, top - 0.1), (0.3, top + 0.1), (half_width, top + 0.35), (0.9, 1.35), (0.45, 1.8), (0, 1.95)],
        [(0, top), (0.45, top + 0.15), (0.8, 0.85), (0.8, 1.3), (0.5, 1.7), (0, 1.85)],
    ]
    right_half = np.array([complex(*point) for point in outlines[rng.integers(len(outlines))]])
    rows, columns = np.indices(photo.shape[:2])
    textures = [0 * rows, 9 * np.sin(rows / 1.7), 45 * ((rows // 7 + columns // 7) % 2 - 0.5)]
    texture = textures[rng.integers(len(textures))]
    shading = texture + rng.uniform(-0.3, 0.3) * (columns - landmarks[2].real) + rng.normal(0, 3, rows.shape)
    fill = np.add(_MASK_COLORS[rng.integers(len(_MASK_COLORS))], shading[..., None])
    return _fill_outlines(photo, landmarks, [np.concatenate([right_half, -right_half[::-1].conj()])], fill, opacity=1)


def draw_sunglasses(photo: Pixels, landmarks: Array, rng: np.random.Generator) -> Pixels:
    """Draw round, square or teardrop lenses, dark or mirrored, and up to 15% transparent."""
    shape = _LENS_SHAPES[rng.integers(len(_LENS_SHAPES))]
    circle = np.exp(2j * np.pi * np.arange(32) / 32)
    contour = circle / (abs(circle.real) ** 4 + abs(circle.imag) ** 4) ** 0.25 if shape == "square" else circle
    height = rng.uniform(0.28, 0.38) * np.where((contour.imag > 0) & (shape == "teardrop"), 1.35, 0.95)
    lens = 0.52 + 0.04j + rng.uniform(0.38, 0.46) * contour.real + 1j * height * contour.imag
    frame = np.array([-1.1 - 0.16j, 1.1 - 0.16j, 1.1 - 0.07j, -1.1 - 0.07j])
    reflection = rng.uniform(0, 1.5) * (landmarks[0].imag - np.indices(photo.shape[:2])[0])
    fill = np.add(_LENS_COLORS[rng.integers(len(_LENS_COLORS))], reflection[..., None])
    return _fill_outlines(photo, landmarks, [lens, -lens.conj(), frame], fill, opacity=rng.uniform(0.85, 1))


def simulate_low_light(photo: Pixels, landmarks: Array, rng: np.random.Generator) -> Pixels:
    """Scale the brightness to 4 to 16% under white, warm or blue light, and add sensor noise."""
    tint = _LIGHT_TINTS[rng.integers(len(_LIGHT_TINTS))]
    noise = rng.normal(0, rng.uniform(0.5, 3), photo.shape)
    return _round_to_uint8(photo * np.multiply(tint, rng.uniform(0.04, 0.16)) + noise)


DEGRADATIONS: dict[str, Callable[[Pixels, Array, np.random.Generator], Pixels]] = {
    "Masked": draw_mask,
    "In sunglasses": draw_sunglasses,
    "Dark": simulate_low_light,
}


def _fill_outlines(photo: Pixels, landmarks: Array, outlines: list[Array], fill: Array, opacity: float) -> Pixels:
    """Blend the image `fill` into `photo` inside `outlines`, which are polygons in face coordinates."""
    origin = landmarks[:2].mean()
    x_axis = landmarks[1] - landmarks[0]
    y_axis = (landmarks[3:].mean() - origin) / _MOUTH_Y
    x_axis *= max(1, _MIN_AXIS_RATIO * abs(y_axis) / abs(x_axis))
    coverage = np.zeros(photo.shape[:2], np.uint8)
    for outline in outlines:
        points = origin + outline.real * x_axis + outline.imag * y_axis
        cv2.fillPoly(coverage, [np.c_[points.real, points.imag].round().astype(np.int32)], 255, cv2.LINE_AA)
    alpha = opacity / 255 * cv2.GaussianBlur(coverage, (0, 0), 0.7)[..., None]
    return _round_to_uint8(photo * (1 - alpha) + fill.clip(0, 255) * alpha)


def _round_to_uint8(values: Array) -> Pixels:
    return np.asarray(values.round().clip(0, 255), np.uint8)
