"""An image pyramid of a grayscale page."""

import math

import cv2
import numpy as np

from app.vision.decode import Pixels


class Pyramid:
    """Caches successive halvings of an image (H, W), so that any scale needs only one bilinear resampling."""

    def __init__(self, image: Pixels) -> None:
        self._levels = [image]
        self.height, self.width = image.shape

    def get_level(self, min_scale: float) -> tuple[Pixels, float]:
        """Return the smallest level whose scale is at least `min_scale`, or else the original, with its scale."""
        max_index = min(self.height, self.width).bit_length() - 1
        index = max(0, min(math.floor(1e-6 - math.log2(min_scale)), max_index))
        while len(self._levels) <= index:
            height, width = self._levels[-1].shape
            even_sized = self._levels[-1][: height // 2 * 2, : width // 2 * 2]
            self._levels.append(np.asarray(cv2.resize(even_sized, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)))
        return self._levels[index], 0.5**index

    def resize(self, scale: float) -> Pixels:
        """Return the image resized by `scale`, or the nearest level if an edge would be under one pixel."""
        level, level_scale = self.get_level(scale)
        if math.isclose(scale, level_scale) or min(level.shape) * scale / level_scale < 1:
            return level
        return np.asarray(cv2.resize(level, None, fx=scale / level_scale, fy=scale / level_scale))
