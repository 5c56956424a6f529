"""Aligns faces to SFace's landmark template. Landmarks are arrays of five complex numbers, x + iy, in pixels."""

from collections.abc import Sequence

import cv2
import numpy as np

from app.vision.decode import Pixels
from app.vision.faces import FACE_CROP_SIZE
from app.vision.faces.detection import Array, Detector, Face, vote_on_landmarks

REFINEMENT_SIZE = 96
"""The width and height of the crop in which a face is detected again, in pixels."""

_TEMPLATE = np.array(
    [38.2946 + 51.6963j, 73.5318 + 51.5014j, 56.0252 + 71.7366j, 41.5493 + 92.3655j, 70.7299 + 92.2041j]
)
_BOX_TEMPLATE = (_TEMPLATE - (56 + 62j)) / (76 + 100j)  # relative to a box's center, in units of its diagonal
_REFINEMENT_TEMPLATE = 0.6 * (_TEMPLATE - _TEMPLATE.mean()) + REFINEMENT_SIZE * (0.5 + 0.55j)


def align_face(rgb: Pixels, landmarks: Array) -> Pixels:
    """Return the 112 x 112 crop of `rgb` in which `landmarks` are closest to the template."""
    return _warp_image(rgb, *_fit_similarity_transform(landmarks, _TEMPLATE), FACE_CROP_SIZE)


def refine_landmarks(rgb: Pixels, face_landmarks: Sequence[Array], detector: Detector) -> list[tuple[Array, float]]:
    """Return new landmarks and a new score for each face that `face_landmarks` locate in `rgb`.

    The detector is most accurate on an upright face of medium size, so it runs again on such crops, in one call.
    """
    transforms = [_fit_similarity_transform(landmarks, _REFINEMENT_TEMPLATE) for landmarks in face_landmarks]
    face_outputs = detector([_warp_image(rgb, factor, offset, REFINEMENT_SIZE) for factor, offset in transforms])
    refinements = []
    for landmarks, (factor, offset), outputs in zip(face_landmarks, transforms, face_outputs, strict=True):
        refined_landmarks, score = vote_on_landmarks(outputs, REFINEMENT_SIZE, landmarks * factor + offset)
        refinements.append(((refined_landmarks - offset) / factor, score))
    return refinements


def estimate_landmarks_from_box(face: Face) -> Array:
    """Return the landmarks of a frontal face that fills the box of `face`."""
    return np.asarray(face.corners.mean() + _BOX_TEMPLATE * (face.corners[1] - face.corners[0]))


def _fit_similarity_transform(source: Array, target: Array) -> tuple[complex, complex]:
    """Return the least-squares `factor` and `offset` of `source * factor + offset = target`."""
    centered = source - source.mean()
    factor = np.vdot(centered, target - target.mean()) / np.vdot(centered, centered)
    return factor, target.mean() - factor * source.mean()


def _warp_image(rgb: Pixels, factor: complex, offset: complex, size: int) -> Pixels:
    """Map each point of `rgb` to `point * factor + offset`, and return the `size` x `size` square at the origin."""
    # warpAffine does not antialias, so a large face is warped to a multiple of `size` and then averaged down.
    supersampling = max(1, int(1 / abs(factor)))
    factor = factor * supersampling
    offset = offset * supersampling + (supersampling - 1) / 2 * (1 + 1j)
    matrix = np.array([[factor.real, -factor.imag, offset.real], [factor.imag, factor.real, offset.imag]])
    crop = cv2.warpAffine(rgb, matrix, (size * supersampling, size * supersampling))
    return cv2.resize(crop, (size, size), interpolation=cv2.INTER_AREA).astype(np.uint8, copy=False)
