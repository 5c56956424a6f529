"""Multi-scale character detection. Points and directions are complex numbers, x + iy."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import cv2
import numpy as np

from app.ocr.pyramid import Pyramid
from app.runtime.runner import Array
from app.vision.contrast import NEUTRAL_CONTRAST, compute_local_contrast
from app.vision.decode import Pixels

type DetectorFunction = Callable[[Pixels], Array]
"""Maps a `compute_local_contrast` image (H, W), both multiples of 16, to output maps (10, H / STRIDE, W / STRIDE).

0: logit that a character's center is in the cell. 1: logit that it is a digit. 2: logit that it is light on dark.
3, 4: x and y offset of the center from the cell's center. 5, 6, 7: log width, log height and log digit height.
8, 9: x and y of the reading direction.
"""

STRIDE = 4  # input pixels per cell of the output maps
SIZE_UNIT = 24  # input pixels for a log size of 0
OFFSET_UNIT = 2  # cells for an offset of 1

_MIN_CENTER_LOGIT = -1.5
_MIN_DIGIT_HEIGHT = 5  # page pixels
_MIN_INPUT_EDGE = 64
_INPUT_EDGE_MULTIPLE = 16

_MAX_INITIAL_AREA = 220_000
_MAX_AREA = 4_000_000
_MAX_FULL_SCALE_EDGE = 100  # A larger image rarely has small text, so detection starts at half scale.
_MAX_SCALE_TO_DOUBLE = 1.5
_MIN_EDGE_TO_HALVE = 44
_SMALL_DIGIT_HEIGHT = 16  # input pixels; smaller characters are detected again at twice the scale
_MIN_SMALL_CHARACTER_SCORE = 0.3
_SMALL_CHARACTER_MARGIN = 96  # input pixels
_CONFIDENT_SCORE = 0.5
_MIN_DENSE_CHARACTER_COUNT = 200

# Non-maximum suppression weights a score by how reliable the network is at that digit height, in input pixels.
_RELIABILITY_HEIGHTS = (6, 12, 20, 44, 64)
_RELIABILITY_WEIGHTS = (0.3, 0.75, 1, 1, 0.7)
_MIN_SUPPRESSION_EXTENT = 0.35  # digit heights
_SUPPRESSION_RADIUS = 0.4  # fraction of a character's width or height


@dataclass(frozen=True)
class CharacterDetections:
    """N detected characters, as one array of shape (N,) per attribute. Coordinates and lengths are in page pixels."""

    centers: Array
    widths: Array
    heights: Array
    digit_heights: Array
    """The height of a digit in the character's text line."""
    directions: Array
    """The reading direction. Its magnitude is below 1 if the character's orientation is ambiguous."""
    scores: Array
    digit_probabilities: Array
    inverted_probabilities: Array
    """The probability that the character is light on dark."""
    scales: Array
    """The page scale at which the character was detected."""

    @property
    def digit_scores(self) -> Array:
        """`scores` with letters down-weighted. They are not removed: only the recognizer can tell 000 from ooo."""
        return np.asarray(self.scores * np.sqrt(self.digit_probabilities))

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, selection: Any) -> Self:
        return type(self)(*(values[selection] for values in vars(self).values()))

    def transform(self, factor: complex, offset: complex) -> Self:
        """Return the detections scaled and rotated by `factor`, then translated by `offset`."""
        scale = abs(factor)
        return replace(
            self,
            centers=self.centers * factor + offset,
            widths=self.widths * scale,
            heights=self.heights * scale,
            digit_heights=self.digit_heights * scale,
            directions=self.directions * factor / scale,
            scales=self.scales / scale,
        )

    def compute_bounds(self, scale: float, margin: float) -> tuple[int, int, int, int]:
        """Return (left, top, right, bottom) around the centers on the page resized by `scale`, plus `margin` pixels."""
        points = to_xy(self.centers * scale)
        left, top = (points.min(axis=0) - margin).clip(0).astype(int)
        right, bottom = (points.max(axis=0) + margin).astype(int)
        return left, top, right, bottom

    @classmethod
    def concatenate(cls, parts: list[Self]) -> Self:
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))


def to_xy(points: Array) -> Array:
    """View contiguous complex `points` of shape (N,) as (x, y) rows of shape (N, 2)."""
    return points.view(float).reshape(-1, 2)


def detect_characters(page: Pyramid, detector: DetectorFunction) -> CharacterDetections:
    """Detect the characters on `page`.

    `detector` handles characters of about 12 to 60 pixels, so it runs at an initial scale, at doubled scales while it
    finds small characters, and at all halved scales.
    """
    area = page.width * page.height
    min_edge = min(page.width, page.height)
    initial_scale = min(0.5 if min_edge > _MAX_FULL_SCALE_EDGE else 1, (_MAX_INITIAL_AREA / area) ** 0.5)
    passes = [_detect_at_scale(page.resize(initial_scale), initial_scale, detector)]
    scale = initial_scale
    while scale < _MAX_SCALE_TO_DOUBLE and 4 * area * scale**2 <= _MAX_AREA:
        previous = passes[-1]
        is_small = previous.digit_heights * scale < _SMALL_DIGIT_HEIGHT
        small_characters = previous[is_small & (previous.scores > _MIN_SMALL_CHARACTER_SCORE)]
        if len(small_characters):
            scale *= 2
            left, top, right, bottom = small_characters.compute_bounds(scale, _SMALL_CHARACTER_MARGIN)
            region = page.resize(scale)[top:bottom, left:right]
            passes.append(_detect_at_scale(region, scale, detector, complex(left, top)))
        elif scale == 0.5 and area <= _MAX_INITIAL_AREA and previous.scores.max(initial=0) < _CONFIDENT_SCORE:
            scale = 1  # The text may be too small to detect at half scale.
            passes.append(_detect_at_scale(page.resize(scale), scale, detector))
        else:
            break
    scale = initial_scale
    is_dense = np.count_nonzero(passes[-1].scores > _CONFIDENT_SCORE) >= _MIN_DENSE_CHARACTER_COUNT
    while scale * min_edge > _MIN_EDGE_TO_HALVE:
        scale /= 2
        passes.append(_detect_at_scale(page.resize(scale), scale, detector))
        if is_dense:
            break  # The further scales only find characters of over a quarter of the page's size.
    return _remove_duplicates(CharacterDetections.concatenate(passes), page, initial_scale)


def _detect_at_scale(
    image: Pixels, scale: float, detector: DetectorFunction, origin: complex = 0
) -> CharacterDetections:
    """Run `detector` on `image`, the region at `origin` of the page resized by `scale`, and decode its peaks."""
    pad_bottom, pad_right = (max(_MIN_INPUT_EDGE - edge, -edge % _INPUT_EDGE_MULTIPLE) for edge in image.shape)
    padded = cv2.copyMakeBorder(
        compute_local_contrast(image), 0, pad_bottom, 0, pad_right, cv2.BORDER_CONSTANT, value=NEUTRAL_CONTRAST
    )
    maps = detector(np.asarray(padded, np.uint8))
    heatmap = maps[0]
    is_local_maximum = heatmap >= cv2.dilate(heatmap, np.ones((3, 3), np.uint8))
    rows, columns = np.nonzero(is_local_maximum & (heatmap > _MIN_CENTER_LOGIT))
    outputs = maps[:, rows, columns].astype(float)
    scores, digit_probabilities, inverted_probabilities = 1 / (1 + np.exp(-outputs[:3]))
    centers_in_cells = columns + 1j * rows + (0.5 + 0.5j) + OFFSET_UNIT * (outputs[3] + 1j * outputs[4])
    widths, heights, digit_heights = np.exp(outputs[5:8].clip(-3, 3)) * (SIZE_UNIT / scale)
    return CharacterDetections(
        centers=(centers_in_cells * STRIDE + origin) / scale,
        widths=widths,
        heights=heights,
        digit_heights=digit_heights,
        directions=outputs[8] + 1j * outputs[9],
        scores=scores,
        digit_probabilities=digit_probabilities,
        inverted_probabilities=inverted_probabilities,
        scales=np.full(len(rows), scale),
    )


def _remove_duplicates(detections: CharacterDetections, page: Pyramid, mask_scale: float) -> CharacterDetections:
    """Apply non-maximum suppression across scales, on masks the size of `page` resized by `mask_scale`.

    Detections of the same scale never suppress each other. Those outside the page or too small are dropped.
    """
    is_on_page = (detections.centers.real < page.width) & (detections.centers.imag < page.height)
    is_valid = is_on_page & (detections.digit_heights > _MIN_DIGIT_HEIGHT)
    reliability = np.interp(detections.digit_heights * detections.scales, _RELIABILITY_HEIGHTS, _RELIABILITY_WEIGHTS)
    order = np.argsort(-detections.scores * reliability)
    detections = detections[order[is_valid[order]]]

    is_sideways = np.abs(detections.directions.imag) > np.abs(detections.directions.real)
    extents = np.maximum([detections.widths, detections.heights], _MIN_SUPPRESSION_EXTENT * detections.digit_heights)
    radii = _SUPPRESSION_RADIUS * mask_scale * np.where(is_sideways, extents[::-1], extents).T
    centers = to_xy(detections.centers * mask_scale).clip(0)
    boxes = np.hstack([(centers - radii).clip(0), centers + radii + 1, centers]).astype(int).tolist()

    # A kept detection writes the id of its scale to its box in one mask and to its center in the other.
    box_mask = np.zeros((int(page.height * mask_scale) + 1, int(page.width * mask_scale) + 1), np.uint8)
    center_mask = np.zeros_like(box_mask)
    scale_ids = (np.unique(detections.scales, return_inverse=True)[1] + 1).tolist()
    kept_indices = []
    for index, scale_id in enumerate(scale_ids):
        left, top, right, bottom, x, y = boxes[index]
        if box_mask[y, x] in (0, scale_id) and center_mask[top:bottom, left:right].max() in (0, scale_id):
            box_mask[top:bottom, left:right] = scale_id
            center_mask[y, x] = scale_id
            kept_indices.append(index)
    return detections[np.array(kept_indices, int)]
