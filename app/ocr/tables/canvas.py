"""A raster of a page in rectified coordinates, at a fixed number of pixels per digit height."""

import math
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from app.ocr.pyramid import Pyramid
from app.ocr.tables.boxes import Region
from app.ocr.tables.warp import PageWarp
from app.runtime.runner import Array
from app.vision.decode import Pixels

RESOLUTION = 12
"""Canvas pixels per digit height."""

_MESH_STEP = 32  # canvas pixels between the points at which the warp is evaluated
_BACKGROUND_KERNEL = np.ones((9, 9), np.uint8)  # Anything wider is background, such as a shaded cell.
_GRAY_OFFSET = 30


@dataclass(frozen=True)
class Canvas:
    """The raster's geometry. `origin` is the rectified position of its top left corner."""

    origin: complex
    shape: tuple[int, int]

    @classmethod
    def from_region(cls, region: Region) -> Self:
        """Return a canvas that covers `region`."""
        height = _MESH_STEP * math.ceil((region.bottom - region.top) * RESOLUTION / _MESH_STEP)
        width = _MESH_STEP * math.ceil((region.right - region.left) * RESOLUTION / _MESH_STEP)
        return cls(complex(region.left, region.top), (height, width))

    def convert_boxes(self, lefts: Array, tops: Array, rights: Array, bottoms: Array) -> Array:
        """Return the boxes as integer (left, top, right, bottom) pixel bounds inside the canvas, shape (N, 4)."""
        height, width = self.shape
        x = (np.array([lefts, rights]) - self.origin.real) * RESOLUTION
        y = (np.array([tops, bottoms]) - self.origin.imag) * RESOLUTION
        x = x.round().clip(0, width).astype(int)
        y = y.round().clip(0, height).astype(int)
        return np.column_stack([x[0], y[0], x[1], y[1]])

    def fill_boxes(self, pixel_boxes: Array) -> Pixels:
        """Return a mask that is 1 inside `pixel_boxes`, as `convert_boxes` returns them."""
        mask = np.zeros(self.shape, np.uint8)
        for left, top, right, bottom in pixel_boxes.tolist():
            mask[top:bottom, left:right] = 1
        return mask

    def render_darkness(self, page: Pyramid, warp: PageWarp, *, is_inverted: bool) -> Pixels:
        """Return how much darker than its background each pixel of the rectified `page` is, from 0 to 255.

        With `is_inverted`, the page is light on dark. Pixels outside the page are 0.
        """
        height, width = self.shape
        # The mesh has one more point on each side, because `cv2.resize` does not extrapolate.
        mesh_x = (np.arange(-1, width // _MESH_STEP + 1) + 0.5) * _MESH_STEP / RESOLUTION
        mesh_y = (np.arange(-1, height // _MESH_STEP + 1) + 0.5) * _MESH_STEP / RESOLUTION
        level, level_scale = page.get_level(RESOLUTION / abs(warp.unit))
        mesh = warp.restore_points(self.origin + mesh_x + 1j * mesh_y[:, None]) * level_scale - (0.5 + 0.5j)
        inner = slice(_MESH_STEP, -_MESH_STEP)
        x, y = (
            cv2.resize(values.astype(np.float32), None, fx=_MESH_STEP, fy=_MESH_STEP)[inner, inner]
            for values in (mesh.real, mesh.imag)
        )
        samples = np.asarray(cv2.remap(level, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE), np.uint8)
        # The offset keeps the noise of a dark background from looking like ink.
        gray = cv2.convertScaleAbs(
            ~samples if is_inverted else samples, alpha=1 - _GRAY_OFFSET / 255, beta=_GRAY_OFFSET
        )
        background = cv2.morphologyEx(gray, cv2.MORPH_CLOSE, _BACKGROUND_KERNEL)
        darkness = np.asarray(cv2.divide(cv2.subtract(background, gray), background, scale=255), np.uint8)
        darkness[(x < -0.5) | (y < -0.5) | (x > level.shape[1] - 0.5) | (y > level.shape[0] - 0.5)] = 0
        return darkness


def sum_boxes(mask: Array, pixel_boxes: Array) -> Array:
    """Return the number of true pixels of `mask` in each of `pixel_boxes`, as `Canvas.convert_boxes` returns them."""
    integral = cv2.integral(mask.view(np.uint8))
    lefts, tops, rights, bottoms = pixel_boxes.T
    return np.asarray(
        integral[bottoms, rights] - integral[tops, rights] - integral[bottoms, lefts] + integral[tops, lefts]
    )
