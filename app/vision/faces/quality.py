"""Measures the brightness, sharpness and occlusion of an aligned 112 x 112 RGB face crop."""

import cv2
import numpy as np

from app.vision.decode import Pixels
from app.vision.faces.detection import Array

type Regions = tuple[tuple[slice, slice], ...]

MOUTH_REGIONS: Regions = (np.s_[68:104, 34:78],)
EYE_REGIONS: Regions = (np.s_[45:58, 28:48], np.s_[45:58, 64:84])

_FACE_REGION = np.s_[32:104, 24:88]
_HIGHLIGHT_PERCENTILE = 95
_DIM_BRIGHTNESS = 100
_TARGET_BRIGHTNESS = 180


def measure_brightness(crop: Pixels) -> float:
    """Return the gray level, 0 to 255, of the face's highlights, which depend on lighting far more than on skin."""
    gray = cv2.cvtColor(crop[_FACE_REGION], cv2.COLOR_RGB2GRAY).ravel()
    index = len(gray) * _HIGHLIGHT_PERCENTILE // 100
    return float(np.partition(gray, index)[index])


def brighten_if_dim(crop: Pixels) -> Pixels:
    """Scale a dim `crop` to a normal brightness. Otherwise dim faces of different people have similar embeddings."""
    brightness = measure_brightness(crop)
    if brightness >= _DIM_BRIGHTNESS:
        return crop
    return np.asarray(cv2.convertScaleAbs(crop, alpha=_TARGET_BRIGHTNESS / max(brightness, 1)), np.uint8)


def measure_sharpness(crop: Pixels) -> float:
    """Return the variance of the face's Laplacian relative to that of its gray levels, at half resolution."""
    gray = cv2.cvtColor(crop[_FACE_REGION], cv2.COLOR_RGB2GRAY).astype(np.float32)
    downscaled = cv2.resize(gray, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return float(cv2.Laplacian(downscaled, cv2.CV_32F)[1:-1, 1:-1].var() / (downscaled.var() + 1))


def measure_mouth_contrast(crop: Pixels) -> float:
    """Return the contrast of the lips relative to that of the eyes: about 1 if visible, and near 0 if occluded."""
    gray = cv2.cvtColor(crop, cv2.COLOR_RGB2GRAY).astype(np.float32)
    # A horizontal blur removes a fabric's pattern, and keeps the line between the lips.
    blurred = cv2.GaussianBlur(np.log(gray + 10), (31, 1), 5)
    horizontal_lines = cv2.GaussianBlur(blurred, (1, 9), 1.2) - cv2.GaussianBlur(blurred, (1, 31), 5)
    lip_contrast = horizontal_lines[84:100, 48:64].mean(axis=1).std()
    return float(lip_contrast / (horizontal_lines[42:60, 30:82].std() + 1e-3))


def measure_eye_contrast(crop: Pixels) -> float:
    """Return the contrast of the eyes relative to the lower face's: about 1 if visible, and near 0 if occluded."""
    blurred: Array = cv2.GaussianBlur(cv2.cvtColor(crop, cv2.COLOR_RGB2GRAY).astype(np.float32), (7, 7), 1)
    eye_contrast = (blurred[48:56, 31:46].std() + blurred[48:56, 66:81].std()) / 2
    return float(eye_contrast / (blurred[66:100, 36:76].std() + 2))


def fill_regions(crop: Pixels, regions: Regions) -> Pixels:
    """Return a copy of `crop` in which each of `regions` is filled with its median color."""
    filled = crop.copy()
    for region in regions:
        filled[region] = np.median(crop[region], axis=(0, 1))
    return filled
