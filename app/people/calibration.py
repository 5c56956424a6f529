"""Calibrates a collection's thresholds on impostors: photos of people who are not enrolled, which are not stored."""

import functools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from app.errors import InvalidOptionError
from app.people.gallery import Gallery
from app.people.library.clustering import cluster_embeddings
from app.people.matching import COHORT_NEIGHBOR_COUNT, compute_cohort_penalties, get_issue_severity
from app.people.recognition import EmbeddedFace, embed_main_face
from app.runtime.image_files import walk_image_files
from app.runtime.progress import Progress
from app.runtime.runner import Array
from app.runtime.sources import map_images

_CONFIDENCE_LEVEL = 0.9
_EPSILON = 1e-5  # puts a threshold just above the margin that sets it
_IMPOSTOR_COHORT_WEIGHT = 2  # relative to a cohort of enrolled people, since these are the faces to reject


class CalibrationResult(NamedTuple):
    impostor_count: int
    false_matches_before: int
    false_matches_after: int


def calibrate_from_directory(
    gallery: Gallery, directory: Path, false_match_rate: float, progress: Progress
) -> CalibrationResult:
    """Calibrate `gallery` on the most prominent face of each image under `directory`. Unusable images are skipped."""
    paths = list(walk_image_files(directory, []))
    results = map_images(functools.partial(embed_main_face, gallery.pack), paths, parallel=True)
    faces = [result for result in progress(results, len(paths), "Reading photos") if isinstance(result, EmbeddedFace)]
    return calibrate_gallery(gallery, faces, false_match_rate)


def calibrate_gallery(
    gallery: Gallery, impostors: Sequence[EmbeddedFace], false_match_rate: float
) -> CalibrationResult:
    """Store threshold offsets with which a new impostor matches with a probability of at most `false_match_rate`.

    One offset applies to everyone. A second raises the threshold of each person who is close to `impostors`.
    """
    embeddings = np.array([face.embedding for face in impostors])
    severities = [get_issue_severity(face.quality_issue) for face in impostors]
    person_ids, margins = gallery.compute_uncalibrated_margins(embeddings, severities)
    if not person_ids:
        raise InvalidOptionError(f"Nobody is enrolled in collection '{gallery.store.collection}'. Enrol people first.")
    # A new impostor exceeds the k-th highest of n margins with probability k / (n + 1).
    rank = math.floor(false_match_rate * (len(impostors) + 1))
    if rank < 1:
        raise InvalidOptionError(
            f"{len(impostors)} usable photos cannot measure a false match rate of {false_match_rate:.2%}. "
            f"It takes {math.ceil(1 / false_match_rate)} or more."
        )

    def count_false_matches() -> int:
        return sum(best.margin >= 0 for (best,) in gallery.search(embeddings, severities, 1))

    false_matches_before = count_false_matches()
    descending_offsets = -np.sort(-margins.max(axis=1)) + _EPSILON
    offset = float(descending_offsets[rank - 1])
    if offset < 0:
        # Lowering the threshold admits more impostors than the default, so it requires a confidence bound.
        unclustered = np.full(len(impostors), -1)
        cluster_labels = cluster_embeddings(embeddings, np.array(severities), unclustered, [], gallery.thresholds)
        confident_rank = _find_confident_rank(len(np.unique(cluster_labels)), false_match_rate)
        offset = min(0.0, float(descending_offsets[confident_rank - 1])) if confident_rank else 0.0
    person_offsets = dict(zip(person_ids, _compute_person_offsets(margins).tolist(), strict=True))
    gallery.store.save_calibration(gallery.pack.fingerprint, offset, person_offsets)
    return CalibrationResult(len(impostors), false_matches_before, count_false_matches())


def _find_confident_rank(person_count: int, false_match_rate: float) -> int:
    """Return the largest k, or 0, for which the k-th highest margin bounds `false_match_rate` at `_CONFIDENCE_LEVEL`.

    The bound fails if fewer than k of the `person_count` impostors are in the population's top `false_match_rate`.
    That count has a Poisson distribution.
    """
    expected_count = person_count * false_match_rate
    rank = 0
    failure_probability = math.exp(-expected_count)
    while failure_probability <= 1 - _CONFIDENCE_LEVEL:
        rank += 1
        failure_probability += math.exp(rank * math.log(expected_count) - expected_count - math.lgamma(rank + 1))
    return rank


def _compute_person_offsets(margins: Array) -> Array:
    """Return each person's offset, from `margins` of shape (impostors, people).

    These add to the common offset. Letting them lower it would overfit these impostors, and match more new ones.
    """
    cohort_scores = np.sort(margins, axis=0)[-COHORT_NEIGHBOR_COUNT:].mean(axis=0)
    penalties = compute_cohort_penalties(cohort_scores, float(np.median(cohort_scores)), len(margins))
    return _IMPOSTOR_COHORT_WEIGHT * penalties
