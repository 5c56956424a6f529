"""Lighting normalization for gray images of text. The OCR detector and recognizer are trained on its output."""

from collections.abc import Sequence

import cv2
import numpy as np

from app.vision.decode import Pixels

NEUTRAL_CONTRAST = 128
"""The value of `compute_local_contrast` on a uniform background."""

_BLUR_SIZE = 41
# Maps a ratio, scaled by FLAT, to the arcsinh of its logarithm, which gives faint pencil more levels than black ink.
_LOG_RATIOS = np.log(np.maximum(np.arange(256), 1) / NEUTRAL_CONTRAST)
_COMPANDING_TABLE = np.clip(NEUTRAL_CONTRAST + 46 * np.arcsinh(_LOG_RATIOS / 0.12), 0, 255).round().astype(np.uint8)

_MIN_GRAY_LEVEL = 16
_BACKGROUND_QUANTILE = 0.3
_PEAK_QUANTILE = 0.993
_TARGET_PEAK_STRENGTH = 230
_MIN_INK_CONTRAST = 0.14  # fraction of the background's brightness; weaker marks stay below the target strength


def compute_local_contrast(gray: Pixels) -> Pixels:
    """Return the ratio of each pixel of `gray`, uint8 (H, W), to its local mean, so that shadows cancel.

    The result has the same shape and type. Darker pixels are below `NEUTRAL_CONTRAST`, and lighter pixels are above it.
    """
    brightened = cv2.convertScaleAbs(gray, alpha=0.9, beta=25)  # a ratio of two values near 0 would be noise
    ratio = cv2.divide(brightened, cv2.blur(brightened, (_BLUR_SIZE, _BLUR_SIZE)), scale=NEUTRAL_CONTRAST)
    return np.asarray(cv2.LUT(ratio, _COMPANDING_TABLE), np.uint8)


def compute_ink_strength(text_line: Pixels) -> Pixels:
    """Return the ink strength of `text_line`, uint8 (H, W) dark on light: 0 for the background, near 255 at most."""
    gray = np.maximum(text_line, _MIN_GRAY_LEVEL)
    closed = cv2.morphologyEx(gray, cv2.MORPH_CLOSE, np.ones((13, 13), np.uint8))
    background = cv2.min(closed, cv2.blur(closed, (9, 9)))  # the blur alone would leave a line at a shadow's edge
    ink = cv2.divide(cv2.subtract(background, gray), background, scale=255)
    noise_level, peak_level = compute_quantiles(ink, (_BACKGROUND_QUANTILE, _PEAK_QUANTILE))
    gain = _TARGET_PEAK_STRENGTH / max(peak_level - noise_level, 255 * _MIN_INK_CONTRAST)
    return np.asarray(cv2.addWeighted(ink, gain, ink, 0, -gain * noise_level), np.uint8)


def compute_quantiles(gray: np.ndarray, fractions: Sequence[float]) -> list[int]:
    """Return the quantile of the uint8 image `gray` for each of `fractions`, from its histogram and without a sort."""
    cumulative_counts = cv2.calcHist([gray], [0], None, [256], [0, 256]).cumsum()
    quantiles: list[int] = cumulative_counts.searchsorted([fraction * gray.size for fraction in fractions]).tolist()
    return quantiles
