"""Aligns a page with a reference image: by keypoints, then by tracking corners, and verified by correlation."""

import math
from dataclasses import dataclass, field

import cv2
import numpy as np

from app.ocr.forms.features import extract_features, fit_homography, match_features
from app.ocr.forms.geometry import list_corners, measure_scale, transform_points
from app.ocr.forms.print_image import PrintImage, blur_darkness
from app.ocr.forms.reference import FEATURE_EDGES, Reference
from app.ocr.pyramid import Pyramid
from app.ocr.tables.boxes import Region
from app.runtime.runner import Array
from app.vision.decode import Pixels

# Lengths in layout pixels.
_MESH_STEP = 24
_TRACKING_WINDOW = (25, 25)
_TRACKING_SIGMA = 1.2
_MAX_DISPLACEMENT = 14
_DISPLACEMENT_BANDWIDTH = 55
_MAX_DISPLACEMENT_ERROR = 2.5

_TRACKING_LEVEL_COUNTS = (2, 1)
_MIN_PATCH_CORRELATION = 0.6
_DISPLACEMENT_PRIOR_WEIGHT = 0.1  # in tracked points; far from all of them, the homography holds alone
_MAX_PAGE_SCALE = 30
_MIN_PAGE_SCALE = 0.1

_COARSE_BAND = (1.5, 19)  # the arguments of `_filter_band`
_FINE_BAND = (0.8, 7)
_RULE_KERNEL = np.ones((11, 11), np.uint8)
_NOISE_DARKNESS = 10  # of 255
_MIN_VISIBLE_FRACTION = 0.25
_MIN_CORRELATION = 0.45
_CLEAR_CORRELATION = 0.6
_MIN_FINE_CORRELATION = 0.29
_MIN_TEXT_CORRELATION = 0.17
_MIN_TEXT_ENERGY_FRACTION = 0.05


@dataclass(frozen=True)
class Alignment:
    """Maps layout pixels to those of `page`: a smooth displacement for the paper's curvature, then `homography`."""

    page: Pyramid
    homography: Array
    anchors: Array = field(default_factory=lambda: np.zeros((0, 2)))
    displacements: Array = field(default_factory=lambda: np.zeros((0, 2)))
    """The displacement at each of `anchors`."""

    def map_points(self, points: Array) -> Array:
        """Convert `points` of shape (N, 2) to page pixels."""
        return transform_points(points + self.interpolate_displacements(points), self.homography)

    def interpolate_displacements(self, points: Array) -> Array:
        squared_distances = (
            (points**2).sum(axis=1)[:, None] - 2 * points @ self.anchors.T + (self.anchors**2).sum(axis=1)
        )
        weights = np.exp(squared_distances.astype(np.float32) / (-2 * _DISPLACEMENT_BANDWIDTH**2))
        return np.asarray(weights @ self.displacements / (weights.sum(axis=1)[:, None] + _DISPLACEMENT_PRIOR_WEIGHT))

    def render(self, region: Region, scale: float) -> tuple[Pixels, Array]:
        """Return `region` of the aligned page at `scale`, and a mask of its pixels that are inside the page.

        The result's pixel (x, y) is at (`region.left` + x / `scale`, `region.top` + y / `scale`).
        """
        width = math.ceil((region.right - region.left) * scale)
        height = math.ceil((region.bottom - region.top) * scale)
        # The mesh has one more point on each side, because `cv2.resize` does not extrapolate.
        mesh_x, mesh_y = ((np.arange(-1, edge // _MESH_STEP + 2) + 0.5) * _MESH_STEP - 0.5 for edge in (width, height))
        mesh = np.dstack(np.meshgrid(region.left + mesh_x / scale, region.top + mesh_y / scale))
        level, level_scale = self.page.get_level(scale / measure_scale(self.homography, region))
        level_mesh = (self.map_points(mesh.reshape(-1, 2)).reshape(mesh.shape) + 0.5) * level_scale - 0.5
        inner = np.s_[_MESH_STEP : _MESH_STEP + height, _MESH_STEP : _MESH_STEP + width]
        x, y = (
            cv2.resize(level_mesh[..., axis].astype(np.float32), None, fx=_MESH_STEP, fy=_MESH_STEP)[inner]
            for axis in (0, 1)
        )
        gray = cv2.remap(level, x, y, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
        return np.asarray(gray, np.uint8), (x > -1) & (y > -1) & (x < level.shape[1]) & (y < level.shape[0])


@dataclass(frozen=True)
class AlignedPage:
    """A page in layout pixels."""

    alignment: Alignment
    print: PrintImage
    is_inside: Array
    """A mask of the pixels that the page shows."""


def align_page(page: Pyramid, reference: Reference) -> AlignedPage | None:
    """Return `page` aligned with `reference`, or None if it is not a copy of that form."""
    for max_edge, reference_features in zip(FEATURE_EDGES, reference.features, strict=True):
        homography = match_features(reference_features, extract_features(page, max_edge))
        if homography is None or not _is_plausible(homography, reference.region):
            continue
        aligned = _refine_alignment(Alignment(page, homography), reference)
        if aligned and _has_same_print(aligned, reference):
            return aligned
    return None


def _has_same_print(aligned: AlignedPage, reference: Reference) -> bool:
    """Return whether the print of `aligned` correlates with that of `reference`, outside the fields.

    Two forms may share a grid, so their text must also correlate, unless the reference has hardly any.
    """
    is_compared = reference.is_print & aligned.is_inside
    if is_compared.sum() < _MIN_VISIBLE_FRACTION * reference.is_print.sum():
        return False
    images = (aligned.print, reference.image.print)
    page_band, reference_band = (_filter_band(image, *_COARSE_BAND) for image in images)
    correlation = _correlate(page_band[is_compared], reference_band[is_compared])
    if correlation < _MIN_CORRELATION:
        return False
    if correlation < _CLEAR_CORRELATION:
        # The displacement can bend another edition nearly into place, but not stroke for stroke.
        fine_bands = (_filter_band(image, *_FINE_BAND)[is_compared] for image in images)
        if _correlate(*fine_bands) < _MIN_FINE_CORRELATION:
            return False
    is_text = is_compared & (cv2.dilate(reference.image.lines.is_rule.view(np.uint8), _RULE_KERNEL) == 0)
    if (reference_band[is_text] ** 2).sum() <= _MIN_TEXT_ENERGY_FRACTION * (reference_band[is_compared] ** 2).sum():
        return True
    return bool(_correlate(page_band[is_text], reference_band[is_text]) >= _MIN_TEXT_CORRELATION)


def _filter_band(image: PrintImage, sigma: float, window: int) -> Array:
    """Return the darkness of `image` without noise, blurred by `sigma`, less its mean in `window` pixels."""
    blurred = blur_darkness(np.maximum(image.darkness, _NOISE_DARKNESS) - np.uint8(_NOISE_DARKNESS), sigma)
    return np.asarray(blurred - cv2.blur(blurred, (window, window)))


def _is_plausible(homography: Array, region: Region) -> bool:
    """Return whether `homography` could be a camera's view of `region`: not mirrored, folded or collapsed."""
    corners = transform_points(list_corners(region), homography).astype(np.float32)
    is_convex = cv2.isContourConvex(corners) and cv2.contourArea(corners, oriented=True) > 0
    return is_convex and _MIN_PAGE_SCALE < measure_scale(homography, region) < _MAX_PAGE_SCALE


def _render_page(alignment: Alignment, reference: Reference) -> AlignedPage:
    gray, is_inside = alignment.render(reference.region, 1)
    image = PrintImage.from_gray(gray)
    image.darkness[~is_inside] = 0
    return AlignedPage(alignment, image, is_inside)


def _refine_alignment(alignment: Alignment, reference: Reference) -> AlignedPage | None:
    """Refit `alignment` to the corners of `reference`, or return None if too few are found on the page."""
    reference_image = _prepare_tracking(reference.image.print)
    for level_count in _TRACKING_LEVEL_COUNTS:
        page_image = _prepare_tracking(_render_page(alignment, reference).print)
        anchors, tracked_points = _track_corners(reference_image, page_image, reference.corners, level_count)
        if not len(anchors):
            return None
        # The points are compared in layout pixels, whatever the page's resolution.
        points = tracked_points + alignment.interpolate_displacements(tracked_points)
        correction = fit_homography(anchors, points)
        if correction is None or not _is_plausible(alignment.homography @ correction, reference.region):
            return None
        displacements = transform_points(points, np.linalg.inv(correction)) - anchors
        is_kept = np.hypot(*displacements.T) < _MAX_DISPLACEMENT
        alignment = Alignment(
            alignment.page, alignment.homography @ correction, anchors[is_kept], displacements[is_kept]
        )
        is_kept &= np.hypot(*(alignment.interpolate_displacements(anchors) - displacements).T) < _MAX_DISPLACEMENT_ERROR
        alignment = Alignment(alignment.page, alignment.homography, anchors[is_kept], displacements[is_kept])
    return _render_page(alignment, reference)


def _prepare_tracking(image: PrintImage) -> Pixels:
    """Return the print of `image`, blurred and with a uniform local contrast, which tracking assumes."""
    blurred = blur_darkness(image.darkness, _TRACKING_SIGMA)
    band = blurred - cv2.blur(blurred, _TRACKING_WINDOW)
    deviations = np.sqrt(cv2.blur(band * band, _TRACKING_WINDOW) + 0.25)
    return np.asarray((100 + 35 * band / deviations).clip(0, 255), np.uint8)


def _track_corners(source: Pixels, target: Pixels, corners: Array, level_count: int) -> tuple[Array, Array]:
    """Return those `corners` of `source` that have a similar patch nearby in `target`, and their positions there."""
    points, is_tracked, _ = cv2.calcOpticalFlowPyrLK(
        source, target, corners, corners.copy(), winSize=_TRACKING_WINDOW, maxLevel=level_count
    )
    is_kept = (is_tracked.ravel() > 0) & (points >= 0).all(axis=1) & (points < target.shape[::-1]).all(axis=1)
    corners = corners[is_kept]
    points = points[is_kept]
    if len(points):
        is_kept = _correlate(_sample_patches(source, corners), _sample_patches(target, points)) > _MIN_PATCH_CORRELATION
        return corners[is_kept].astype(float), points[is_kept].astype(float)
    return corners, points


def _sample_patches(image: Pixels, centers: Array) -> Array:
    """Return the tracking window around each of `centers` in `image`, as one row each."""
    x_offsets, y_offsets = np.indices(_TRACKING_WINDOW, np.float32).reshape(2, -1) - _TRACKING_WINDOW[0] // 2
    patches = cv2.remap(image, centers[:, :1] + x_offsets, centers[:, 1:] + y_offsets, cv2.INTER_NEAREST)
    return patches.astype(np.float32)


def _correlate(first: Array, second: Array) -> Array:
    """Return the Pearson correlation along the last axis, which is 0 where either array is constant."""
    first = first - first.mean(axis=-1, keepdims=True)
    second = second - second.mean(axis=-1, keepdims=True)
    return np.asarray(np.vecdot(first, second) / (np.sqrt(np.vecdot(first, first) * np.vecdot(second, second)) + 1e-9))
