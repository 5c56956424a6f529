"""The input of the DBM classifier: a photo's SIFT descriptors and HSV histogram, packed into one array."""

import cv2
import numpy as np

from app.vision.decode import Pixels

COLOR_BIN_COUNT = 72
DESCRIPTOR_LENGTH = 128

# A pixel's bin is 9H + 3S + V, with H in 0..7 and S and V in 0..2. The look-up table has one term for each channel.
_HUE_BIN_EDGES = (20, 40, 75, 155, 190, 270, 295, 315)  # degrees; the last bin wraps around to the first
_LEVEL_BIN_EDGES = (0.2, 0.7)
_HUE_BINS = np.searchsorted(_HUE_BIN_EDGES, 2 * np.arange(256)) % 8  # OpenCV's hue unit is two degrees
_LEVEL_BINS = np.searchsorted(_LEVEL_BIN_EDGES, np.arange(256) / 255)
_BIN_TERMS = np.dstack([9 * _HUE_BINS, 3 * _LEVEL_BINS, _LEVEL_BINS]).astype(np.uint8)

# With less blur and looser thresholds than OpenCV's defaults, SIFT finds as many keypoints in half the area.
_SIGMA = 1.1
_CONTRAST_THRESHOLD = 0.005
_EDGE_THRESHOLD = 30
_GRID_MARGIN = 0.75  # grid steps


def compute_color_histogram(rgb: Pixels) -> np.ndarray:
    """Return the fraction of the pixels of `rgb`, uint8 (H, W, 3), in each of the 8 x 3 x 3 HSV bins, shape (72,)."""
    terms = cv2.LUT(cv2.cvtColor(rgb, cv2.COLOR_RGB2HSV), _BIN_TERMS)
    bins = cv2.transform(terms, np.ones((1, 3)))
    return cv2.calcHist([bins], [0], None, [COLOR_BIN_COUNT], [0, COLOR_BIN_COUNT]).ravel() / bins.size


def extract_sift_and_color(rgb: Pixels, max_descriptors: int, *, dense: bool) -> Pixels:
    """Return the features of `rgb`, uint8 (H, W, 3), as a uint8 array of shape (1 + max_descriptors, 128).

    Row 0 starts with the color histogram, stored as 255 √fraction so that small fractions do not round to 0. The
    other rows are RootSIFT descriptors, from a grid if `dense` or else from keypoints. Unused entries are 0.
    """
    features = np.zeros((1 + max_descriptors, DESCRIPTOR_LENGTH), np.uint8)
    features[0, :COLOR_BIN_COUNT] = np.rint(255 * np.sqrt(compute_color_histogram(rgb)))
    gray = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    keypoints = _build_grid_keypoints(gray, max_descriptors) if dense else _detect_keypoints(gray, max_descriptors)
    if keypoints:
        _, descriptors = cv2.SIFT.create(sigma=_SIGMA).compute(gray, keypoints)
        # RootSIFT: the Euclidean distance between square roots of L1-normalized histograms is the Hellinger distance.
        normalized = descriptors / (descriptors.sum(axis=1, keepdims=True) + 1e-6)
        features[1 : 1 + len(descriptors)] = (512 * np.sqrt(normalized)).clip(max=255)
    return features


def _build_grid_keypoints(gray: np.ndarray, max_count: int) -> list[cv2.KeyPoint]:
    """Return two regular grids of keypoints: two thirds for 12-pixel patches, and one third for 24-pixel patches.

    A grid needs no detection, and also covers smooth regions such as sky and sand.
    """
    height, width = gray.shape
    keypoints = []
    for keypoint_size, grid_count in ((2, max_count * 2 / 3), (4, max_count / 3)):
        step = (gray.size / grid_count) ** 0.5
        margin = _GRID_MARGIN * step
        xs = np.linspace(margin, width - margin, int(width / step)).tolist()
        ys = np.linspace(margin, height - margin, int(height / step)).tolist()
        keypoints += [cv2.KeyPoint(x, y, keypoint_size, angle=0) for y in ys for x in xs]
    return keypoints


def _detect_keypoints(gray: np.ndarray, max_count: int) -> list[cv2.KeyPoint]:
    """Return at most `max_count` of the strongest SIFT keypoints, one for each position and all with angle 0."""
    detector = cv2.SIFT.create(
        nfeatures=max_count * 5 // 4, contrastThreshold=_CONTRAST_THRESHOLD, edgeThreshold=_EDGE_THRESHOLD, sigma=_SIGMA
    )
    keypoints_by_position = {keypoint.pt: keypoint for keypoint in detector.detect(gray)}
    keypoints = list(keypoints_by_position.values())[:max_count]
    for keypoint in keypoints:
        keypoint.angle = 0  # photos are upright, so the orientation of an edge is informative
    return keypoints
