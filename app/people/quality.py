"""Assesses the quality of a face crop, and embeds it. Low-quality faces of different people have similar embeddings."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from app.runtime.face_pack import FacePack
from app.runtime.runner import Array
from app.vision.decode import Pixels
from app.vision.faces import quality
from app.vision.faces.image_faces import CONFIDENT_SCORE

type Flaw = Literal["too_small", "blurred", "too_dark", "mouth_covered", "eyes_covered", "unclear"]
"""A quality issue. `Flaw` is its name in the OpenAPI schema, and `flaw` that of its JSON field and its column."""

UNUSABLE_QUALITY_ISSUES: tuple[Flaw, ...] = ("too_small", "blurred")
"""A face with one of these is never enrolled, identified or clustered. The others only raise the threshold."""

QUALITY_ISSUE_MESSAGES: dict[Flaw, str] = {
    "too_small": "The face is too small to recognise. Send a closer photo.",
    "blurred": "The face is too blurred to recognise. Send a sharper photo.",
    "too_dark": "The face is very dark. Send a photo in better light.",
    "mouth_covered": "The mouth and nose seem to be covered. Send a photo without a mask.",
    "eyes_covered": "The eyes seem to be covered. Send a photo without sunglasses.",
    "unclear": "This is not clearly a person's face, or it is in profile. Send a photo from the front.",
}

_MIN_BRIGHTNESS = 50
_MIN_SHARPNESS = 0.09
_MAX_OCCLUDED_CONTRAST = 0.45  # the occlusion test costs an embedding, so it runs only below this contrast
_MAX_OCCLUDED_CONTRAST_THOROUGH = 0.9


class _OcclusionTest(NamedTuple):
    quality_issue: Flaw
    regions: quality.Regions
    measure_contrast: Callable[[Pixels], float]
    min_visibility: float


_OCCLUSION_TESTS = (
    _OcclusionTest("mouth_covered", quality.MOUTH_REGIONS, quality.measure_mouth_contrast, 0.1),
    _OcclusionTest("eyes_covered", quality.EYE_REGIONS, quality.measure_eye_contrast, 0.025),
)


@dataclass(frozen=True)
class AssessedCrop:
    crop: Pixels
    """Brightened, if the input was dim."""
    embedding: Array | None
    """None if `quality_issue` makes the face unusable."""
    quality_issue: Flaw | None


def assess_crop(pack: FacePack, crop: Pixels, score: float = 1, *, thorough: bool = False) -> AssessedCrop:
    """Embed an aligned 112 x 112 RGB `crop`, and find its most severe quality issue.

    `score` is the detector's. `thorough` also runs the occlusion tests on regions of nearly normal contrast.
    """
    return assess_crops(pack, [(crop, score)], thorough=thorough)[0]


def assess_crops(
    pack: FacePack, crops_and_scores: Sequence[tuple[Pixels, float]], *, thorough: bool = False
) -> list[AssessedCrop]:
    """Return the result of `assess_crop` for each of `crops_and_scores`. The sharp crops are embedded in one call."""
    crops = [quality.brighten_if_dim(crop) for crop, _ in crops_and_scores]
    results = [AssessedCrop(crop, None, "blurred") for crop in crops]
    sharp_indices = [index for index, crop in enumerate(crops) if quality.measure_sharpness(crop) >= _MIN_SHARPNESS]
    embeddings = pack.embed_crops([crops[index] for index in sharp_indices])
    for index, embedding in zip(sharp_indices, embeddings, strict=True):
        original_crop, score = crops_and_scores[index]
        is_dark = quality.measure_brightness(original_crop) < _MIN_BRIGHTNESS
        quality_issue = "too_dark" if is_dark else _detect_occlusion(pack, crops[index], embedding, thorough)
        quality_issue = quality_issue or ("unclear" if score < CONFIDENT_SCORE else None)
        results[index] = AssessedCrop(crops[index], embedding, quality_issue)
    return results


def average_with_flipped(pack: FacePack, crop: Pixels, embedding: Array) -> Array:
    """Return the normalized mean of `embedding` and the embedding of the horizontally flipped `crop`.

    Enrolment stores this, because it is less noisy and adds no cost to a search.
    """
    return normalize_embedding(embedding + pack.embed_crop(crop[:, ::-1]))


def normalize_embedding(embedding: Array) -> Array:
    """Scale a one-dimensional `embedding` to an L2 norm of 1."""
    return np.asarray(embedding / np.linalg.norm(embedding))


def _detect_occlusion(pack: FacePack, crop: Pixels, embedding: Array, thorough: bool) -> Flaw | None:
    """Return the quality issue of the first occluded region of `crop`, or None.

    An occluded region has low contrast, and filling it barely changes the embedding. Relative to the pack's
    verification distance, that change is about the same for every embedder.
    """
    max_contrast = _MAX_OCCLUDED_CONTRAST_THOROUGH if thorough else _MAX_OCCLUDED_CONTRAST
    for test in _OCCLUSION_TESTS:
        contrast = test.measure_contrast(crop)
        if contrast < max_contrast:
            distance = 1 - embedding @ pack.embed_crop(quality.fill_regions(crop, test.regions))
            visibility = contrast * distance / (1 - pack.manifest.verify_threshold)
            if visibility < test.min_visibility:
                return test.quality_issue
    return None
