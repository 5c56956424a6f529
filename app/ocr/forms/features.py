"""Keypoints with RootSIFT descriptors, and the homography between two sets of them."""

from typing import NamedTuple

import cv2
import numpy as np

from app.ocr.forms.geometry import resize_to_edge, transform_points
from app.ocr.pyramid import Pyramid
from app.runtime.runner import Array
from app.vision.contrast import compute_local_contrast
from app.vision.memory import reserve

_SIFT_BYTES_PER_PIXEL = 235  # 11 float images in each octave, from twice the resolution
_MAX_KEYPOINT_COUNT = 3000
_MAX_DISTANCE_RATIO = 0.85
_MAX_REPROJECTION_ERROR = 5  # pixels of the source
_MAX_ITERATION_COUNT = 5000
MIN_MATCH_COUNT = 8


class Features(NamedTuple):
    points: Array
    """Shape (N, 2)."""
    descriptors: Array
    """Unit vectors of shape (N, 128)."""

    def select(self, selection: Array) -> Features:
        return Features(self.points[selection], self.descriptors[selection])


def extract_features(page: Pyramid, max_edge: int) -> Features:
    """Return the features of `page` resized to `max_edge`, in its own pixels."""
    image, scaling = resize_to_edge(page, max_edge)
    reserve(_SIFT_BYTES_PER_PIXEL * image.size)
    keypoints, descriptors = cv2.SIFT.create(_MAX_KEYPOINT_COUNT).detectAndCompute(compute_local_contrast(image), None)
    if not keypoints:
        return Features(np.zeros((0, 2)), np.zeros((0, 128), np.float32))
    points = transform_points(np.array([keypoint.pt for keypoint in keypoints]), np.linalg.inv(scaling))
    # A regular pattern gives many keypoints of equal strength, which OpenCV all keeps.
    features = Features(points, np.sqrt(descriptors / (descriptors.sum(axis=1, keepdims=True) + np.float32(1e-6))))
    return features.select(np.arange(min(len(points), _MAX_KEYPOINT_COUNT)))


def match_features(source: Features, target: Features) -> Array | None:
    """Return the homography from `source` to `target`, or None if too few of their features agree on one."""
    if min(len(source.points), len(target.points)) < MIN_MATCH_COUNT:
        return None
    similarities = source.descriptors @ target.descriptors.T
    source_indices = np.arange(len(similarities))
    nearest_indices = similarities.argmax(axis=1)
    best = similarities[source_indices, nearest_indices]
    is_mutual = best >= similarities.max(axis=0)[nearest_indices]
    similarities[source_indices, nearest_indices] = 0
    # The squared distance of unit vectors is proportional to 1 - similarity.
    is_match = is_mutual & (1 - best < _MAX_DISTANCE_RATIO**2 * (1 - similarities.max(axis=1)))
    inverse = fit_homography(target.points[nearest_indices[is_match]], source.points[is_match])
    return None if inverse is None else np.linalg.inv(inverse)


def fit_homography(source_points: Array, target_points: Array) -> Array | None:
    """Return the invertible homography that most pairs of points agree on, or None if there are too few."""
    if len(source_points) < MIN_MATCH_COUNT:
        return None
    homography, is_inlier = cv2.findHomography(
        source_points, target_points, cv2.USAC_MAGSAC, _MAX_REPROJECTION_ERROR, maxIters=_MAX_ITERATION_COUNT
    )
    is_valid = homography is not None and is_inlier.sum() >= MIN_MATCH_COUNT and np.linalg.matrix_rank(homography) == 3
    return np.asarray(homography) if is_valid else None
