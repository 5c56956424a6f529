"""Compares face boxes."""

from collections.abc import Iterable

import numpy as np

from app.runtime.prediction import Box
from app.runtime.runner import Array

_MIN_IOU = 0.5  # between two detections of one face, which differ with the face pack and with `small_faces`


def matches_any_box(box: Box, stored_boxes: Iterable[Box]) -> bool:
    """Return whether `box` is a detection of the same face as one of `stored_boxes`."""
    return any(compute_iou(box, stored_box) >= _MIN_IOU for stored_box in stored_boxes)


def compute_iou(first: Box, second: Box) -> float:
    """Return the intersection over union of two boxes."""
    width = min(first["x"] + first["width"], second["x"] + second["width"]) - max(first["x"], second["x"])
    height = min(first["y"] + first["height"], second["y"] + second["height"]) - max(first["y"], second["y"])
    if width <= 0 or height <= 0:
        return 0
    intersection = width * height
    union = first["width"] * first["height"] + second["width"] * second["height"] - intersection
    return intersection / union


def match_greedily(scores: Array, min_score: float) -> dict[int, int]:
    """Pair the rows of the matrix `scores` with its columns, one to one and the highest score first.

    Return the column of each row that has a pair with at least `min_score`.
    """
    columns_by_row: dict[int, int] = {}
    candidates = np.argwhere(scores >= min_score).tolist()
    for row, column in sorted(candidates, key=lambda pair: -scores[*pair]):
        if row not in columns_by_row and column not in columns_by_row.values():
            columns_by_row[row] = column
    return columns_by_row
