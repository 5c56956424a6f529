"""Detects faces of any size, at any right-angle rotation, with a YuNet network.

Points are complex numbers, x + iy, so that a similarity transform is `point * factor + offset`.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from app.vision.decode import Pixels
from app.vision.memory import reserve

Array = NDArray[Any]
Detector = Callable[[Sequence[Pixels]], Sequence[Sequence[Array]]]
"""Maps RGB images of one shape, whose height and width are multiples of 32, to YuNet's twelve outputs for each."""

# YuNet detects faces of about 10 to 300 px, so an image is searched at two resolutions. These are the longest edges.
COARSE_EDGE = 256
FINE_EDGE = 1024
SMALL_FACES_EDGE = 2048

_STRIDES = (8, 16, 32)
_ROTATION_CODES = {1j: cv2.ROTATE_90_COUNTERCLOCKWISE, -1: cv2.ROTATE_180, -1j: cv2.ROTATE_90_CLOCKWISE}
_MIN_SCORE = 0.7
_MIN_VOTE_SCORE = 0.5
_NMS_MAX_IOU = 0.3
_UPRIGHT_BEST_SCORE = 0.91  # other rotations are skipped if the best face exceeds this, and a third exceed the next
_UPRIGHT_TERCILE_SCORE = 0.87
_PREVIEW_SCALE = 5 / 8  # of the fine edge; a cheap search at this size selects the rotations that get a full one
_PREVIEW_UPRIGHT_TOLERANCE = 0.15  # a rotation is dropped if its preview scores this far below the best upright face
_PREVIEW_BEST_TOLERANCE = 0.03  # or this far below the best preview
_UPRIGHT_PRIOR = 1.25  # most images are upright, so a rotation must score this many times higher
_MIN_ROTATION_SCORE = 0.1**2
_DETECTOR_BYTES_PER_PIXEL = 130
_MAX_VIEW_PIXELS = SMALL_FACES_EDGE**2 * 3 // 4  # so that a square image takes no more memory than a 4:3 one


@dataclass(frozen=True)
class Face:
    """A detection, in the coordinates of the unrotated image."""

    corners: Array
    """Two opposite corners of the box."""
    landmarks: Array
    """Five points: both eyes, the nose and the corners of the mouth."""
    score: float

    @property
    def box(self) -> tuple[float, float, float, float]:
        """The x, y, width and height, in pixels."""
        start, end = self.corners.tolist()
        return min(start.real, end.real), min(start.imag, end.imag), abs((start - end).real), abs((start - end).imag)

    @property
    def size(self) -> float:
        """The shorter edge of the box, in pixels."""
        return min(self.box[2:])

    def transform(self, factor: complex, offset: complex = 0) -> Face:
        """Return a copy with every point mapped to `point * factor + offset`."""
        return Face(self.corners * factor + offset, self.landmarks * factor + offset, self.score)


class _Cells(NamedTuple):
    """The cells of one output grid that passed a score threshold. Each array has a row for each cell."""

    stride: int
    positions: Array
    """column + i * row."""
    scores: Array
    regressions: Array
    """The x and y of the box's center relative to the cell, and its log width and log height, in strides."""
    landmarks: Array
    """Five points, in pixels."""


class _ScaledView:
    """An image, downscaled if its longest edge exceeds `max_edge`."""

    def __init__(self, rgb: Pixels, max_edge: float) -> None:
        height, width = rgb.shape[:2]
        self._pixels: Array = rgb
        self._scale = min(1, max_edge / max(height, width), math.sqrt(_MAX_VIEW_PIXELS / (height * width)))
        if self._scale < 1:
            size = [max(1, round(edge * self._scale)) for edge in (width, height)]
            interpolation = cv2.INTER_AREA if self._scale < 0.7 else cv2.INTER_LINEAR
            self._pixels = cv2.resize(rgb, size, interpolation=interpolation)

    def detect_faces(self, detector: Detector, rotation: complex, min_score: float) -> list[Face]:
        """Return the faces that are upright after a counterclockwise `rotation`, which is 1, 1j, -1 or -1j."""
        bottom, right = (edge - 1 for edge in self._pixels.shape[:2])
        origin = {1: 0, 1j: right, -1: complex(right, bottom), -1j: complex(0, bottom)}[rotation]
        rotated = self._pixels if rotation == 1 else cv2.rotate(self._pixels, _ROTATION_CODES[rotation])
        faces = _detect_upright_faces(rotated, detector, min_score)
        return [face.transform(rotation / self._scale, origin / self._scale) for face in faces]


def detect_at_best_rotation(rgb: Pixels, detector: Detector, fine_edge: int) -> list[Face]:
    """Return the faces in `rgb`, the highest score first. `fine_edge` is the longest edge of the fine search.

    YuNet scores a rotated face low or misses it, so a weak upright result is compared with the other rotations.
    """

    def search_views(views: list[_ScaledView], rotation: complex, min_score: float = _MIN_SCORE) -> list[Face]:
        faces = [face for view in views for face in view.detect_faces(detector, rotation, min_score)]
        indices = _suppress_overlaps([face.box for face in faces], [face.score for face in faces])
        return [faces[index] for index in indices]

    longest_edge = max(rgb.shape[:2])
    edges = (COARSE_EDGE, fine_edge) if longest_edge > 1.25 * COARSE_EDGE else (COARSE_EDGE,)
    views = [_ScaledView(rgb, edge) for edge in edges]
    upright = search_views(views, 1)
    if upright and upright[0].score > _UPRIGHT_BEST_SCORE and upright[len(upright) // 3].score > _UPRIGHT_TERCILE_SCORE:
        return upright

    rotations = list(_ROTATION_CODES)
    # If no upright face was detected, the faces may be too small for a preview.
    if upright and longest_edge > _PREVIEW_SCALE * fine_edge:
        previews = [views[0], _ScaledView(rgb, _PREVIEW_SCALE * fine_edge)]
        min_score = upright[0].score - _PREVIEW_UPRIGHT_TOLERANCE
        results = {rotation: search_views(previews, rotation, min_score) for rotation in rotations}
        scores = {rotation: faces[0].score for rotation, faces in results.items() if faces}
        cutoff = max(scores.values(), default=0) - _PREVIEW_BEST_TOLERANCE
        rotations = [rotation for rotation, score in scores.items() if score > cutoff]
    rotated = max((search_views(views, rotation) for rotation in rotations), key=_score_rotation, default=[])
    required_score = max(_UPRIGHT_PRIOR * _score_rotation(upright), _MIN_ROTATION_SCORE)
    return rotated if _score_rotation(rotated) > required_score else upright


def vote_on_landmarks(outputs: Sequence[Array], width: int, landmarks: Array) -> tuple[Array, float]:
    """Return more accurate landmarks and the score of the upright face that `landmarks` locate.

    `outputs` are the detector's, for an image of `width` pixels. Several cells detect each face, and their weighted
    mean is more stable than the best cell's prediction. If no cell detects the face, return `landmarks` and 0.
    """
    grids = list(_select_cells(outputs, width, _MIN_VOTE_SCORE))
    votes = np.concatenate([cells.landmarks for cells in grids])
    scores = np.concatenate([cells.scores for cells in grids])
    is_same_face = abs(votes.mean(axis=1) - landmarks.mean()) < landmarks.std() / 2
    if not is_same_face.any():
        return landmarks, 0.0
    weights = scores[is_same_face] ** 4
    return weights @ votes[is_same_face] / weights.sum(), float(scores[is_same_face].max())


def _detect_upright_faces(rgb: Array, detector: Detector, min_score: float) -> list[Face]:
    padded = cv2.copyMakeBorder(rgb, 0, -len(rgb) % _STRIDES[-1], 0, -rgb.shape[1] % _STRIDES[-1], cv2.BORDER_CONSTANT)
    reserve(_DETECTOR_BYTES_PER_PIXEL * padded.shape[0] * padded.shape[1])
    (outputs,) = detector([np.asarray(padded, np.uint8)])
    grids = list(_select_cells(outputs, padded.shape[1], min_score))
    boxes = [box for cells in grids for box in _decode_boxes(cells)]
    scores = [score for cells in grids for score in cells.scores.tolist()]
    landmarks = np.concatenate([cells.landmarks for cells in grids]).astype(np.complex64)
    faces = []
    for index in _suppress_overlaps(boxes, scores):
        x, y, width, height = boxes[index]
        faces.append(Face(np.array([complex(x, y), complex(x + width, y + height)]), landmarks[index], scores[index]))
    return faces


def _select_cells(outputs: Sequence[Array], width: int, min_score: float) -> Iterator[_Cells]:
    """Yield, for each stride, the cells that score at least `min_score` in the `outputs` for an image of `width`."""
    for level, stride in enumerate(_STRIDES):
        class_scores, object_scores, regressions, points = outputs[level :: len(_STRIDES)]
        squared_scores = (class_scores * object_scores).ravel()
        indices = np.flatnonzero(squared_scores >= min_score**2)
        rows, columns = np.divmod(indices, width // stride)
        positions = columns + 1j * rows
        landmarks = (points[indices].view(np.complex64) + positions[:, None]) * stride
        yield _Cells(stride, positions, np.sqrt(squared_scores[indices]), regressions[indices], landmarks)


def _decode_boxes(cells: _Cells) -> Iterator[tuple[float, float, float, float]]:
    """Yield each cell's box as x, y, width and height, in pixels."""
    for cell, (x, y, log_width, log_height) in zip(cells.positions.tolist(), cells.regressions.tolist(), strict=True):
        width = cells.stride * math.exp(log_width)
        height = cells.stride * math.exp(log_height)
        yield cells.stride * (cell.real + x) - width / 2, cells.stride * (cell.imag + y) - height / 2, width, height


def _suppress_overlaps(boxes: list[tuple[float, float, float, float]], scores: list[float]) -> Sequence[int]:
    """Return the indices that survive non-maximum suppression, the highest score first."""
    return cv2.dnn.NMSBoxes(boxes, scores, 0, _NMS_MAX_IOU)


def _score_rotation(faces: list[Face]) -> float:
    """Score the detections at one rotation, such that one high score outweighs several low ones."""
    return sum((face.score - _MIN_SCORE) ** 2 for face in faces)
