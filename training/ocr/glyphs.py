"""Vector glyphs, traced from scans and fonts, so that they can be rendered at any stroke width, size and angle.

Lengths are in digit heights. A glyph is centered on x = 0, and y = 0 is the centerline of its text line.
"""

import string
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from skimage.morphology import skeletonize

from app.vision.decode import Pixels
from training.data.templates import SIGNS, Curve

_DEFAULT_CHARACTERS = string.digits + string.ascii_letters + "$€£¥#&@!'−–éüñ" + "".join(SIGNS)
_UNDEFINED_CHARACTER = "\ue123"  # A private-use code point, which renders as the font's missing-glyph symbol.
_FONT_SIZE = 96  # pixels
_MASK_DIGIT_HEIGHT = 56  # pixels
_MAX_SKELETON_STROKE_RADIUS = 0.125  # A thicker stroke fills loops, so its skeleton has the wrong shape.
_MAX_SLANT = 0.6


class Glyph(NamedTuple):
    points: Curve
    """The points of all curves, concatenated."""
    point_counts: tuple[int, ...]
    """The number of points in each curve."""
    width: float
    """The horizontal advance."""
    is_outline: bool = False
    """Whether the curves are filled rather than stroked."""

    @classmethod
    def from_curves(cls, curves: Sequence[Curve], width: float = 0, *, is_outline: bool = False) -> Self:
        return cls(np.concatenate(curves), tuple(map(len, curves)), width, is_outline)

    def resize(self, height: float = 1, width: float | None = None, center_y: float = 0) -> Glyph:
        """Return the glyph scaled to `height` and `width` and centered on `center_y`.

        Without `width`, the aspect ratio is kept.
        """
        x = self.points.real
        y = self.points.imag
        y_scale = height / max(np.ptp(y), 1e-3)
        x_scale = y_scale if width is None else width / max(np.ptp(x), 1e-3)
        scaled_x = (x - (x.min() + x.max()) / 2) * x_scale
        scaled_y = (y - (y.min() + y.max()) / 2) * y_scale + center_y
        return self._replace(points=scaled_x + 1j * scaled_y, width=float(np.ptp(x) * x_scale))


type Font = dict[str, Glyph]


@dataclass
class GlyphLibrary:
    """The sources of glyphs for synthetic text. Without scans, handwritten digits come from the stroke templates."""

    scanned_skeletons: list[dict[str, list[Glyph]]] = field(default_factory=list)
    """For each data set, the glyphs of each character. `scanned_outlines` has the same structure."""
    scanned_outlines: list[dict[str, list[Glyph]]] = field(default_factory=list)
    handwriting_fonts: list[Font] = field(default_factory=list)
    print_fonts: list[Font] = field(default_factory=list)
    chinese_fonts: list[Font] = field(default_factory=list)
    foreign_numeral_fonts: list[Font] = field(default_factory=list)

    def add_scans(self, images: Iterable[Pixels], labels: Iterable[str]) -> None:
        """Trace one data set of light-on-dark `images` (H, W), whose characters are `labels`."""
        skeletons: dict[str, list[Glyph]] = {}
        outlines: dict[str, list[Glyph]] = {}
        for image, label in zip(images, labels, strict=True):
            if not _is_clean_scan(image):
                continue
            mask = _deskew_and_binarize(image)
            outlines.setdefault(label, []).append(Glyph.from_curves(_trace_contours(mask), is_outline=True).resize())
            stroke_radius = cv2.distanceTransform(mask, cv2.DIST_L2, 3).max()
            if stroke_radius < _MAX_SKELETON_STROKE_RADIUS * _MASK_DIGIT_HEIGHT:
                skeletons.setdefault(label, []).append(Glyph.from_curves(_trace_skeleton(mask)).resize())
        self.scanned_skeletons.append(skeletons)
        self.scanned_outlines.append(outlines)


def trace_font(file: Path | None, *, is_outline: bool, characters: str = "") -> Font:
    """Trace the font in `file`, or Pillow's default font, as outlines if `is_outline` and as skeletons otherwise.

    `characters` defaults to digits, Latin letters and signs. The unit is the height of its first character, or of 8.
    """
    face = ImageFont.truetype(file, _FONT_SIZE) if file else ImageFont.load_default(_FONT_SIZE)
    _, top, _, bottom = face.getbbox(characters[:1] or "8")
    missing_glyph_mask = _render_mask(face, _UNDEFINED_CHARACTER)
    font = {}
    for character in characters or _DEFAULT_CHARACTERS:
        mask = _render_mask(face, character)
        curves = _trace_contours(mask) if is_outline else _trace_skeleton(mask)
        if curves and not np.array_equal(mask, missing_glyph_mask):
            advance = face.getlength(character)
            center = complex(_FONT_SIZE / 2 + advance / 2, _FONT_SIZE / 4 + (top + bottom) / 2)
            normalized = [(curve - center) / (bottom - top) for curve in curves]
            font[character] = Glyph.from_curves(normalized, advance / (bottom - top), is_outline=is_outline)
    return font


def _render_mask(face: ImageFont.FreeTypeFont | ImageFont.ImageFont, character: str) -> Pixels:
    image = Image.new("L", (5 * _FONT_SIZE // 2, 2 * _FONT_SIZE))
    ImageDraw.Draw(image).text((_FONT_SIZE / 2, _FONT_SIZE / 4), character, 255, face)
    return (np.asarray(image) > 110).astype(np.uint8)


def _threshold_scan(image: Pixels) -> Pixels:
    return np.asarray(image > 0.3 * image.max(), np.uint8)


def _is_clean_scan(image: Pixels) -> bool:
    """Return whether `image` shows one character that is not fragmented, flat or beside the edge of a form's box."""
    mask = _threshold_scan(image)
    components = cv2.connectedComponentsWithStats(mask)[2][1:]  # rows of left, top, width, height, area
    if len(components) not in (1, 2):
        return False
    _, _, width, height = cv2.boundingRect(mask)
    main_height = components[components[:, cv2.CC_STAT_AREA].argmax(), cv2.CC_STAT_HEIGHT]
    aspect_ratios = components[:, 2:4].min(axis=1) / components[:, 2:4].max(axis=1)
    has_box_edge = len(components) == 2 and aspect_ratios.min() < 0.13
    return main_height >= 0.85 * height and height >= 0.4 * width and not has_box_edge


def _deskew_and_binarize(image: Pixels) -> Pixels:
    """Return a centered mask of the character in `image`, `_MASK_DIGIT_HEIGHT` tall and with most slant removed."""
    _, _, _, height = cv2.boundingRect(_threshold_scan(image))
    moments = cv2.moments(image)
    slant = np.clip(0.8 * moments["mu11"] / moments["mu02"], -_MAX_SLANT, _MAX_SLANT)
    linear = _MASK_DIGIT_HEIGHT / height * np.array([[1, -slant], [0, 1]])
    centroid = np.array([moments["m10"], moments["m01"]]) / moments["m00"]
    affine = np.column_stack([linear, _MASK_DIGIT_HEIGHT - linear @ centroid])
    warped = cv2.warpAffine(image, affine, (2 * _MASK_DIGIT_HEIGHT,) * 2, flags=cv2.INTER_CUBIC)
    threshold = (0.33 if len(image) > 28 else 0.5) * warped.max()  # Upscaling widens the strokes of a small scan.
    return np.asarray(cv2.GaussianBlur(warped, (3, 3), 0) > threshold, np.uint8)


def _trace_skeleton(mask: Pixels) -> list[Curve]:
    """Return closed polygons that run along each branch of the skeleton of `mask` and back."""
    return _trace_contours(np.asarray(skeletonize(mask), np.uint8))  # type: ignore[no-untyped-call]


def _trace_contours(mask: Pixels) -> list[Curve]:
    """Return the contours of `mask` as simplified, closed polygons."""
    contours, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
    polygons = (cv2.approxPolyDP(contour, 0.8, closed=True)[:, 0] @ [1, 1j] for contour in contours)
    return [np.append(polygon, polygon[0]) for polygon in polygons]
