"""A text line in a cell or a comb field, whose image shows nothing of the neighboring cells."""

from collections.abc import Sequence
from typing import NamedTuple, override

import numpy as np

from app.ocr.detector import CharacterDetections
from app.ocr.pyramid import Pyramid
from app.ocr.tables.boxes import Region
from app.ocr.tables.warp import PageWarp
from app.ocr.text_line import TextLine, estimate_background_level
from app.runtime.runner import Array
from app.vision.decode import Pixels

_DIVIDER_HALF_WIDTH = 0.16  # digit heights


class CellFrame(NamedTuple):
    """The affine approximation of a page's warp around one cell. All but `center` are in page pixels."""

    center: complex
    page_center: complex
    x_axis: complex
    """The vector of one rectified unit along the row."""
    y_axis: complex

    @property
    def direction(self) -> complex:
        """The row's direction, as a unit vector."""
        return self.x_axis / abs(self.x_axis)

    def rectify_points(self, page_points: Array) -> tuple[Array, Array]:
        """Return the rectified x and y coordinates of `page_points`."""
        offsets = page_points - self.page_center
        determinant = (self.x_axis.conjugate() * self.y_axis).imag
        x = (offsets * (-self.y_axis.conjugate() / determinant)).imag
        y = (offsets * (self.x_axis.conjugate() / determinant)).imag
        return x + self.center.real, y + self.center.imag


def create_frames(regions: Sequence[Region], warp: PageWarp) -> list[CellFrame]:
    """Return the frame at the center of each of `regions`."""
    centers = np.array([complex(left + right, top + bottom) / 2 for left, top, right, bottom in regions])
    page_centers, x_ends, y_ends = warp.restore_points(centers + np.array([[0], [1], [1j]]))
    vectors = np.column_stack([centers, page_centers, x_ends - page_centers, y_ends - page_centers])
    return [CellFrame(*row) for row in vectors.tolist()]


class CellLine(TextLine):
    """A `TextLine` that replaces the page with background outside `window`, and at the x of each of `dividers`."""

    def __init__(
        self,
        detections: CharacterDetections,
        direction: complex,
        frame: CellFrame,
        window: Region,
        *,
        dividers: Sequence[float] = (),
        typical_height: float | None = None,
    ) -> None:
        super().__init__(detections, direction, typical_height)
        self._frame = frame
        self._window = window
        self._dividers = dividers

    @override
    def _sample_points(self, page: Pyramid, points: Array, scale: float) -> Pixels:
        image = super()._sample_points(page, points, scale)
        x, y = self._frame.rectify_points(points * self.direction)
        left, top, right, bottom = self._window
        is_visible = (x > left) & (x < right) & (y > top) & (y < bottom)
        for divider in self._dividers:
            is_visible &= np.abs(x - divider) > _DIVIDER_HALF_WIDTH
        if is_visible.any():
            image[~is_visible] = estimate_background_level(image[is_visible])
        return image
