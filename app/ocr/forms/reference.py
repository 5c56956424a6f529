"""A template's reference image, prepared for the alignment of pages."""

import io

import cv2
import numpy as np
from PIL import Image

from app.ocr.forms.definition import FieldBox, TemplateDefinition
from app.ocr.forms.deskew import estimate_deskewing
from app.ocr.forms.errors import InvalidTemplateError
from app.ocr.forms.features import MIN_MATCH_COUNT, Features, extract_features
from app.ocr.forms.field_layout import ReferenceLines, build_field_layout
from app.ocr.forms.geometry import (
    build_scaling,
    expand_region,
    list_corners,
    resize_to_edge,
    to_slices,
    transform_points,
    transform_region,
)
from app.ocr.forms.print_image import LAYOUT_EDGE, PrintImage
from app.ocr.forms.store import ReferenceImage
from app.ocr.pyramid import Pyramid
from app.ocr.tables.boxes import Region
from app.runtime.runner import Array
from app.vision.decode import Pixels
from app.vision.documents import DocumentPage
from app.vision.encode import encode_jpeg

FEATURE_EDGES = (700, 1000)
"""The longer edges at which features are matched. The second is tried only if the first gives no alignment."""

_MAX_STORED_EDGE = 2400
_MIN_EDGE = 32
_MAX_ASPECT_RATIO = 12
# Lengths in layout pixels.
_CELL_INSET = 4  # A cell's own rules are print.
_MAX_CORNER_COUNT = 500
_MIN_CORNER_QUALITY = 0.01
_MIN_CORNER_DISTANCE = 12
_MIN_CORNER_COUNT = 12


class DeskewedImage:
    """The image `gray` in layout pixels. `homography` maps the pixels of its full `size` to those."""

    def __init__(self, gray: Pixels, size: tuple[int, int]) -> None:
        resized, _ = resize_to_edge(Pyramid(gray), LAYOUT_EDGE)
        height, width = resized.shape
        scaling = build_scaling(width / size[0], height / size[1])
        deskewing = estimate_deskewing(resized)
        corners = transform_points(list_corners(Region(0, 0, width, height)), deskewing)
        origin = corners.min(axis=0).round()
        deskewing = np.array([[1, 0, -origin[0]], [0, 1, -origin[1]], [0, 0, 1]]) @ deskewing
        layout_size = np.ptp(corners, axis=0).round().clip(1, 2 * LAYOUT_EDGE).astype(int).tolist()
        warped = cv2.warpPerspective(
            resized, deskewing, layout_size, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE
        )
        self.gray = np.asarray(warped, np.uint8)
        self.homography: Array = deskewing @ scaling
        self.is_inside: Array = cv2.warpPerspective(np.ones_like(resized), deskewing, layout_size) > 0
        self.print = PrintImage.from_gray(self.gray)
        self.print.darkness[~self.is_inside] = 0
        self.lines = ReferenceLines.from_darkness(self.print.darkness)

    def convert_box(self, box: FieldBox) -> Region:
        """Return `box` of the full-size image in layout pixels, at least 2 of them wide and high."""
        region = transform_region(Region(box.x, box.y, box.x + box.width, box.y + box.height), self.homography)
        height, width = self.gray.shape
        left, top = np.clip(region[:2], 0, [width - 3, height - 3])
        right, bottom = np.clip(region[2:], [left + 2, top + 2], [width - 1, height - 1])
        return Region(left, top, right, bottom)


class Reference:
    """All that depends only on a template's `definition` and reference `image`. Coordinates are layout pixels."""

    def __init__(self, definition: TemplateDefinition, image: ReferenceImage) -> None:
        definition.check_bounds(image.size)
        self.definition = definition
        self.equations = definition.parse_checks()
        self.image = DeskewedImage(np.asarray(Image.open(io.BytesIO(image.jpeg), formats=["JPEG"])), image.size)
        self.fields = [
            build_field_layout(field, self.image.convert_box(field.box), self.image.lines)
            for field in definition.fields
        ]
        self.is_print = self._mask_print()
        """False where a copy's writing may be."""
        self.features = [self._extract_print_features(max_edge) for max_edge in FEATURE_EDGES]
        corners = cv2.goodFeaturesToTrack(
            cv2.blur(self.image.print.darkness, (3, 3)),
            _MAX_CORNER_COUNT,
            _MIN_CORNER_QUALITY,
            _MIN_CORNER_DISTANCE,
            mask=self.is_print.view(np.uint8),
        )
        if corners is None or len(corners) < _MIN_CORNER_COUNT or len(self.features[-1].points) < MIN_MATCH_COUNT:
            raise InvalidTemplateError(
                "The reference image has too little print outside the fields to align pages with. Use the whole form."
            )
        self.corners: Array = corners.reshape(-1, 2)
        """The points that are tracked to refine an alignment."""

    @property
    def region(self) -> Region:
        return Region(0, 0, self.is_print.shape[1], self.is_print.shape[0])

    def _mask_print(self) -> Array:
        is_print = self.image.is_inside.copy()
        for field in self.fields:
            # Writing crosses the edges between rows that are not ruled.
            y_inset = _CELL_INSET if field.has_ruled_rows else -1
            for cell in field.list_cells():
                is_print[to_slices(expand_region(cell, -_CELL_INSET, -y_inset))] = False
        return is_print

    def _extract_print_features(self, max_edge: int) -> Features:
        features = extract_features(Pyramid(self.image.gray), max_edge)
        columns, rows = features.points.astype(int).T
        return features.select(self.is_print[rows, columns])


def check_reference_size(size: tuple[int, int]) -> None:
    """Raise `InvalidTemplateError` if an image of `size` (width, height) is too small or too narrow."""
    width, height = size
    if min(width, height) < max(_MIN_EDGE, max(width, height) / _MAX_ASPECT_RATIO):
        raise InvalidTemplateError(f"The reference image of {width} x {height} pixels is too small or too narrow.")


def encode_reference_image(page: DocumentPage) -> ReferenceImage:
    """Return `page` as it is stored."""
    check_reference_size(page.size)
    return ReferenceImage(encode_jpeg(page.gray, _MAX_STORED_EDGE), page.size)


def restore_reference_image(image: ReferenceImage) -> bytes:
    """Return `image` as a JPEG file of its full size, to which the definition's boxes refer."""
    pixels = np.asarray(Image.open(io.BytesIO(image.jpeg), formats=["JPEG"]).resize(image.size))
    return encode_jpeg(pixels, max(image.size))
