"""Homographies between images. As in OpenCV, a pixel's center has integer coordinates, and points are (x, y) rows."""

import math

import cv2
import numpy as np

from app.ocr.pyramid import Pyramid
from app.ocr.tables.boxes import Region
from app.runtime.prediction import Box
from app.runtime.runner import Array
from app.vision.decode import Pixels


def build_scaling(x_scale: float, y_scale: float) -> Array:
    """Return the homography from an image to its resized copy."""
    return np.array([[x_scale, 0, (x_scale - 1) / 2], [0, y_scale, (y_scale - 1) / 2], [0, 0, 1]])


def transform_points(points: Array, homography: Array) -> Array:
    """Apply `homography` to `points` of shape (..., 2)."""
    return np.asarray(cv2.perspectiveTransform(points.reshape(1, -1, 2).astype(float), homography)).reshape(
        points.shape
    )


def list_corners(region: Region) -> Array:
    """Return the corners of `region`, clockwise from the top left one."""
    left, top, right, bottom = region
    return np.array([[left, top], [right, top], [right, bottom], [left, bottom]], float)


def transform_region(region: Region, homography: Array) -> Region:
    """Return the region between the midpoints of the edges of `region` after `homography`, which rotates little."""
    corners = list_corners(region)
    top, right, bottom, left = transform_points((corners + np.roll(corners, -1, axis=0)) / 2, homography).tolist()
    return Region(left[0], top[1], right[0], bottom[1])


def contains_center(outer: Box, inner: Box) -> bool:
    x = inner["x"] + inner["width"] / 2 - outer["x"]
    y = inner["y"] + inner["height"] / 2 - outer["y"]
    return 0 <= x <= outer["width"] and 0 <= y <= outer["height"]


def measure_scale(homography: Array, region: Region) -> float:
    """Return the mean factor by which `homography` scales lengths in `region`."""
    area = cv2.contourArea(transform_points(list_corners(region), homography).astype(np.float32))
    return math.sqrt(area / ((region.right - region.left) * (region.bottom - region.top)))


def resize_to_edge(page: Pyramid, max_edge: int) -> tuple[Pixels, Array]:
    """Return `page` resized to a longer edge of `max_edge`, and the homography from `page` to the result."""
    image = page.resize(max_edge / max(page.width, page.height))
    return image, build_scaling(image.shape[1] / page.width, image.shape[0] / page.height)


def expand_region(region: Region, x_margin: float, y_margin: float) -> Region:
    return Region(region.left - x_margin, region.top - y_margin, region.right + x_margin, region.bottom + y_margin)


def to_slices(region: Region) -> tuple[slice, slice]:
    """Return the (rows, columns) of the pixels in `region`, which are at least one of each."""
    left, top, right, bottom = (max(0, round(edge)) for edge in region)
    return slice(top, max(bottom, top + 1)), slice(left, max(right, left + 1))
