"""Separates ink from the background, for any polarity, color and lighting."""

import functools
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from app.vision.abstention import AbstentionError
from app.vision.contrast import compute_quantiles
from app.vision.decode import Pixels

_Image = NDArray[Any]

_MAX_WORKING_AREA = 1_200_000  # pixels
_THUMBNAIL_AREA = 160 * 160  # pixels; enough to estimate the polarity and the stroke width
_MIN_KERNEL_SIZE = 13

# Ink strength runs from 0 to 255. Noise is the standard deviation of the background's strength.
_MIN_INK_STRENGTH = 14
_MIN_PEAK_STRENGTH = 21
_MIN_INK_TO_PEAK_RATIO = 0.12
_MIN_INK_TO_NOISE_RATIO = 3.5
_MIN_PEAK_TO_NOISE_RATIO = 6
_MAX_UNFILTERED_NOISE = 4.0
_MAX_BLANK_NOISE = 8.0
_MIN_BACKGROUND_LEVEL = 96  # dividing by a darker background would amplify its noise

# Limits that distinguish a drawing on a canvas from a photo of paper pasted onto one.
_MIN_CANVAS_MEAN_TO_PEAK_RATIO = 0.45
_MAX_CANVAS_BOX_FILL = 0.8
_MAX_OPAQUE_BOX_FILL = 0.6
_MIN_PAPER_COLOR_RANGE = 40

# Stroke widths, as fractions of the image's shorter edge.
_HAIRLINE_WIDTH = 1 / 28
_THIN_STROKE_WIDTH = 1 / 14
_MAX_STROKE_WIDTH = 1 / 2

# Thin marks weigh more in the polarity score, because the corner of a shadow resembles a wide mark.
_THIN_STROKE_WEIGHT = 4
_FOURTH_POWERS = np.arange(256, dtype=np.float32) ** 4  # a few strong pixels outweigh many weak ones

_SHADOW_THRESHOLD = 31
_MAX_SHADOW_INNER_FRACTION = 0.8
_INNER_EDGE_WEIGHT = 2.2
_MIN_THIN_EDGE_FRACTION = 0.6


def extract_ink(pixels: Pixels) -> Pixels:
    """Return the ink strength of each pixel of a gray, RGB or RGBA image: uint8, (H, W), 0 for the background.

    A large image is downscaled first. Raises `AbstentionError` if no mark stands out from the noise.
    """
    image = _downscale_image(_remove_alpha(pixels), _MAX_WORKING_AREA)
    ink = _extract_canvas_ink(image)
    noise = 0.0
    if ink is None:
        ink, noise = _extract_photo_ink(image)
    peak = cv2.norm(ink, cv2.NORM_INF)
    if peak < max(_MIN_PEAK_STRENGTH, _MIN_PEAK_TO_NOISE_RATIO * noise):
        raise AbstentionError("blank" if noise < _MAX_BLANK_NOISE else "unfamiliar")
    threshold = max(_MIN_INK_STRENGTH, _MIN_INK_TO_NOISE_RATIO * noise, _MIN_INK_TO_PEAK_RATIO * peak)
    return np.asarray(cv2.threshold(ink, threshold, 0, cv2.THRESH_TOZERO)[1], np.uint8)


def _extract_canvas_ink(image: _Image) -> _Image | None:
    """Return the ink of bold strokes surrounded by one exact color, as on a canvas, or None for any other image."""
    corner_color: Any = image.item(0) if image.ndim == 2 else (*image[0, 0].tolist(), 0)
    ink = image if corner_color == 0 else _reduce_channels(cv2.absdiff(image, corner_color))
    x, y, width, height = cv2.boundingRect(ink)
    margin = min(x, y, ink.shape[1] - x - width, ink.shape[0] - y - height)
    if margin == 0:
        return None
    ink_area = cv2.countNonZero(ink)
    is_bold = cv2.norm(ink, cv2.NORM_L1) > _MIN_CANVAS_MEAN_TO_PEAK_RATIO * ink_area * cv2.norm(ink, cv2.NORM_INF)
    is_sparse = ink_area < _MAX_CANVAS_BOX_FILL * width * height
    return ink if is_bold and is_sparse else None


def _extract_photo_ink(image: _Image) -> tuple[_Image, float]:
    """Return the ink of a photo or a scan, and the standard deviation of its background noise."""
    thumbnail = _downscale_image(image, _THUMBNAIL_AREA)
    if _is_light_on_dark(thumbnail):
        image = ~image
        thumbnail = ~thumbnail
    kernel_size = _compute_kernel_size(image, _estimate_max_stroke_width(thumbnail))
    background = _estimate_background(image, kernel_size)
    # Shadows multiply the brightness, so a ratio gives a stroke the same strength in light and in shade.
    ratio = cv2.divide(cv2.subtract(background, image), np.maximum(background, _MIN_BACKGROUND_LEVEL), scale=255)
    ink = _reduce_channels(ratio)
    noise_mean, noise = _estimate_noise(ink)
    if noise > _MAX_UNFILTERED_NOISE:
        ink = cv2.GaussianBlur(ink, (5, 5), 0)
        noise_mean, noise = _estimate_noise(ink)
    return cv2.subtract(ink, noise_mean), noise  # type: ignore[call-overload]


def _remove_alpha(pixels: Pixels) -> _Image:
    """Return a gray or RGB image: the alpha channel of a drawing, or a photo with its transparent margins filled."""
    if pixels.ndim == 2 or pixels.shape[2] == 3:
        return pixels
    rgb = cv2.cvtColor(pixels, cv2.COLOR_RGBA2RGB)
    alpha = cv2.extractChannel(pixels, 3)
    if alpha.min() == 255:
        return rgb
    opaque = cv2.compare(alpha, int(alpha.max()) // 2, cv2.CMP_GT)  # type: ignore[call-overload]
    _, _, width, height = cv2.boundingRect(opaque)
    opaque_colors = rgb[opaque > 0]
    is_sparse = cv2.countNonZero(opaque) <= _MAX_OPAQUE_BOX_FILL * width * height
    if is_sparse or np.ptp(opaque_colors, axis=0).max() < _MIN_PAPER_COLOR_RANGE:
        return alpha
    rgb[opaque == 0] = np.median(opaque_colors, axis=0)
    return rgb


def rescale_image(image: _Image, scale: float) -> _Image:
    """Return `image` with both edges multiplied by `scale`, and at least one pixel long."""
    height, width = image.shape[:2]
    size = max(1, round(width * scale)), max(1, round(height * scale))
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)


def _downscale_image(image: _Image, max_area: int) -> _Image:
    area = image.shape[0] * image.shape[1]
    return image if area <= max_area else rescale_image(image, (max_area / area) ** 0.5)


def _is_light_on_dark(image: _Image) -> bool:
    """Return whether the light marks in `image` are stronger than the dark marks.

    A mark must be narrow, which excludes shadows, and differ from the coarse background, which excludes the
    hole of a 0.
    """
    gray = image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    polarities = cv2.merge([gray, cv2.bitwise_not(gray)])  # light marks are dark in the second channel
    samples = polarities.reshape(-1, 2).take(_build_sample_grid(*gray.shape), 0)
    coarse_background = cv2.resize(cv2.medianBlur(samples, 5), gray.shape[::-1])
    # In a small image both kernel sizes are equal, and the dictionary has one entry.
    kernel_weights = {
        _compute_kernel_size(gray, _THIN_STROKE_WIDTH): _THIN_STROKE_WEIGHT,
        _compute_kernel_size(gray, _MAX_STROKE_WIDTH): 1,
    }
    score = 0.0
    for kernel_size, weight in kernel_weights.items():
        background = cv2.min(_estimate_background(polarities, kernel_size), coarse_background)
        marks = cv2.subtract(background, polarities)
        dark_sum, light_sum, *_ = cv2.sumElems(cv2.LUT(marks, _FOURTH_POWERS))
        score += weight * (light_sum**0.5 - dark_sum**0.5)
    return score > 0


@functools.lru_cache(maxsize=16)
def _build_sample_grid(height: int, width: int) -> NDArray[Any]:
    """Return the flat indices of an 8 x 8 grid of pixels.

    The outer points are inset enough to miss a printed frame, but stay on the background in a tight crop.
    """
    rows, columns = (np.linspace(size // 28, size - 1 - size // 28, 8).astype(int) for size in (height, width))
    return np.asarray(rows[:, None] * width + columns)


def _estimate_max_stroke_width(image: _Image) -> float:
    """Return an upper bound on the stroke width, as a fraction of the image's shorter edge.

    If thin marks account for most of the gradient, the bound is low, so that the shadow of a pen or an arm is not
    extracted as ink.
    """
    max_kernel_size = _compute_kernel_size(image, _MAX_STROKE_WIDTH)
    if max_kernel_size <= 2 * _MIN_KERNEL_SIZE:
        return _MAX_STROKE_WIDTH
    min_edge = min(image.shape[:2])
    margin = min_edge // 8
    inner = np.s_[margin:-margin, margin:-margin]
    all_marks = _extract_dark_marks(image, max_kernel_size)
    all_edges = _compute_gradient(all_marks)
    for stroke_width in (_HAIRLINE_WIDTH, _THIN_STROKE_WIDTH):
        thin_marks = _extract_dark_marks(image, int(min_edge * stroke_width) | 1)
        thin_edges = _compute_gradient(thin_marks)
        thin_edge_norm = cv2.norm(thin_edges)
        wide_marks = cv2.subtract(all_marks, thin_marks) > _SHADOW_THRESHOLD
        # A wide mark that extends into the margin is probably a shadow, so thin marks in the center weigh more.
        if np.count_nonzero(wide_marks[inner]) < _MAX_SHADOW_INNER_FRACTION * np.count_nonzero(wide_marks):
            thin_edge_norm = max(thin_edge_norm, _INNER_EDGE_WEIGHT * cv2.norm(thin_edges[inner]))
        if thin_edge_norm > _MIN_THIN_EDGE_FRACTION * cv2.norm(all_edges) or all_edges.max() < _MIN_INK_STRENGTH:
            return 2 * stroke_width
    return _MAX_STROKE_WIDTH


def _compute_kernel_size(image: _Image, stroke_width: float) -> int:
    """Convert `stroke_width`, a fraction of the image's shorter edge, to an odd size in pixels."""
    return max(_MIN_KERNEL_SIZE, int(min(image.shape[:2]) * stroke_width)) | 1


def _estimate_background(image: _Image, kernel_size: int) -> _Image:
    """Return `image` without the dark marks narrower than `kernel_size` pixels: its morphological closing."""
    return cv2.morphologyEx(image, cv2.MORPH_CLOSE, _build_square_kernel(kernel_size))


def _extract_dark_marks(image: _Image, kernel_size: int) -> _Image:
    """Return the dark marks narrower than `kernel_size` pixels: the black top-hat transform, shape (H, W)."""
    return _reduce_channels(cv2.subtract(_estimate_background(image, kernel_size), image))


def _compute_gradient(image: _Image) -> _Image:
    return cv2.morphologyEx(image, cv2.MORPH_GRADIENT, _build_square_kernel(3))


@functools.lru_cache(maxsize=16)
def _build_square_kernel(size: int) -> Pixels:
    return np.ones((size, size), np.uint8)


def _reduce_channels(image: _Image) -> _Image:
    """Return the maximum over the channels, shape (H, W)."""
    return image if image.ndim == 2 else functools.reduce(cv2.max, cv2.split(image))


def _estimate_noise(ink: _Image) -> tuple[float, float]:
    """Return the mean and the standard deviation of the background's strength.

    Ink may cover half of a tight crop, so both come from two low quantiles. In a normal distribution, those lie
    1.28 and 0.44 standard deviations below the mean.
    """
    lower, upper = compute_quantiles(ink, (0.1, 0.33))
    deviation = (upper - lower) / 0.84
    return upper + 0.44 * deviation, deviation
