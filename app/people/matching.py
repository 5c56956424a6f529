"""The cosine similarity thresholds of face matching.

A pack's manifest has two: one that verifies a pair, and a stricter one that identifies among 100 people with five
faces each. Every rule here is in units of the gap between them, or of their distance from 1, so it holds for any pack.

A margin is a similarity minus its threshold. An impostor is a face of someone who is not enrolled.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from app.people.quality import Flaw
from app.runtime.face_manifest import FacePackManifest
from app.runtime.runner import Array

MATCH_CONFIDENCE = 0.5
"""The confidence at a margin of 0."""

COHORT_NEIGHBOR_COUNT = 3
"""How many of a person's highest similarities to a cohort make up their cohort score."""

_TARGET_FALSE_MATCH_RATE = 0.005
_REFERENCE_GALLERY_SIZE = 100
_REFERENCE_FACE_COUNT = 5
_REFERENCE_LIBRARY_SIZE = 1500
_MIN_GALLERY_SIZE = 10  # a smaller gallery counts as this size, because its members are often relatives
_MIN_LIBRARY_SIZE = 500
_MIN_COHORT_SIZE = 8
_MIN_HOMOGENEITY_SAMPLE_COUNT = 6
_HOMOGENEITY_DEVIATION = 0.8  # gaps; measured on random galleries of LFW, times the square root of their size
_HOMOGENEITY_Z_SCORE = NormalDist().inv_cdf(0.95)
_IDENTIFY_THRESHOLD_Z_SCORE = NormalDist().inv_cdf(1 - 0.01 / _REFERENCE_GALLERY_SIZE)  # 1% of impostors match someone
_UNCLEAR_SEVERITY = 1.35


@dataclass(frozen=True)
class Thresholds:
    manifest: FacePackManifest

    @property
    def gap(self) -> float:
        """The identification threshold minus the verification threshold."""
        return self.manifest.identify_threshold - self.manifest.verify_threshold

    @property
    def duplicate_threshold(self) -> float:
        """Above this similarity, two faces come from the same photo."""
        return 1 - self.gap / 8

    @property
    def same_face_threshold(self) -> float:
        """Above this similarity, a face in an edited photo is the one in the photo's previous version."""
        return (1 + self.manifest.identify_threshold) / 2

    @property
    def verify_threshold(self) -> float:
        """Above this similarity, two faces are the same person's."""
        return self.manifest.verify_threshold

    @property
    def mismatch_threshold(self) -> float:
        """Below this mean similarity to a person's faces, a face is not theirs.

        The wider a pack's similarities spread, the further a profile or an old photo falls below `verify_threshold`.
        """
        return self.verify_threshold - 1.75 * self.gap * (1 - self.verify_threshold)

    @property
    def tie_tolerance(self) -> float:
        """Two margins that differ by less than this are a tie."""
        return self.gap / 16

    def compute_identify_threshold(self, gallery_size: int) -> float:
        """Return the threshold for a person with five faces, among `gallery_size` people.

        Each enrolled person is one more possible false match, so the threshold rises as a normal quantile does.
        """
        shift = _compute_quantile_shift(max(gallery_size, _MIN_GALLERY_SIZE), _REFERENCE_GALLERY_SIZE)
        return self.manifest.identify_threshold + self.gap * (0.24 + 0.35 * shift)

    def compute_face_count_discount(self, face_count: int) -> float:
        """Return how much lower the threshold is for a template of `face_count` faces. It is 0 for five.

        The mean of fewer faces is noisier, which lowers every similarity to it.
        """
        return self.gap * 0.35 * (1 / face_count - 1 / _REFERENCE_FACE_COUNT)

    def compute_cluster_threshold(self, face_count: int) -> float:
        """Return the mean similarity above which two clusters merge, in a library of `face_count` faces."""
        shift = _compute_quantile_shift(max(face_count, _MIN_LIBRARY_SIZE), _REFERENCE_LIBRARY_SIZE)
        return self.verify_threshold + self.gap * (0.55 + 0.45 * shift)

    def compute_quality_penalty(self, first_severity: Array, second_severity: Array | float) -> Array:
        """Return how much the identification and clustering thresholds rise for these issue severities."""
        inflation = _estimate_impostor_inflation(first_severity, second_severity)
        return np.asarray((1 - self.manifest.identify_threshold) * inflation)

    def compute_verify_penalty(self, first_severity: float, second_severity: float) -> float:
        """Return how much `verify_threshold` rises. Two low-quality faces get their identification threshold."""
        inflation = _estimate_impostor_inflation(first_severity, second_severity)
        gap_penalty = self.gap * inflation / _estimate_impostor_inflation(1, 1)
        return float(self.compute_quality_penalty(np.asarray(first_severity), second_severity) + gap_penalty)

    def compute_cohort_scores(self, similarities: Array) -> Array:
        """Return the mean of the highest few `similarities` in each row, for an array of shape (people, cohort).

        Each is capped, so that a duplicate enrolment or a twin counts as no more than a false match.
        """
        highest = -np.partition(-similarities, COHORT_NEIGHBOR_COUNT - 1, axis=1)[:, :COHORT_NEIGHBOR_COUNT]
        return np.asarray(np.minimum(highest, self.manifest.identify_threshold + self.gap).mean(axis=1))

    def compute_homogeneity_penalty(self, embeddings: Array) -> float:
        """Return how much every threshold rises because the enrolled people are unusually alike.

        People from one studio, camera or family are closer to each other than those whom `identify_threshold` was
        set on, and so are their impostors. `embeddings` has one face of each person. The angles between them are
        about normally distributed, which gives the threshold that this population needs.
        """
        if len(embeddings) < _MIN_HOMOGENEITY_SAMPLE_COUNT:
            return 0.0
        threshold = self.manifest.identify_threshold
        similarities = (embeddings @ embeddings.T)[np.triu_indices(len(embeddings), 1)]
        angles = np.arccos(np.clip(similarities, -1, threshold))  # a duplicate counts as no more than a false match
        min_angle = angles.mean() - _IDENTIFY_THRESHOLD_Z_SCORE * angles.std(ddof=1)
        # One very dissimilar person inflates the standard deviation, but not an estimate from the smaller angles.
        median_angle = np.median(angles)
        lower_deviation = np.sqrt(2 * np.mean(np.minimum(angles - median_angle, 0) ** 2))
        robust_min_angle = median_angle - _IDENTIFY_THRESHOLD_Z_SCORE * lower_deviation
        excess = math.cos(max(0, min_angle, robust_min_angle)) - threshold
        # The non-negative garrote: an excess that sampling explains is dropped, and a large one is kept nearly whole.
        noise_limit = _HOMOGENEITY_Z_SCORE * _HOMOGENEITY_DEVIATION * self.gap / math.sqrt(len(embeddings))
        if excess <= noise_limit:
            return 0.0
        return min(excess - noise_limit**2 / excess, self.gap)

    def compute_confidence(self, margin: float) -> float:
        """Map `margin` to the range 0 to 1, with 0.5 at the threshold. This ranks matches, but is not a probability."""
        return round(0.5 + 0.5 * math.tanh(3 * margin / self.gap), 6)


def get_issue_severity(quality_issue: Flaw | None) -> float:
    """Return the weight of `quality_issue` in the threshold penalties: 0 for None, and about 1 otherwise."""
    if quality_issue is None:
        return 0
    return _UNCLEAR_SEVERITY if quality_issue == "unclear" else 1


def compute_cohort_penalties(cohort_scores: Array, median_score: float, cohort_size: int) -> Array:
    """Return how much each person's threshold rises because their cohort score exceeds `median_score`.

    This is cohort score normalization. A small cohort gives a noisy estimate, so it has a low weight.
    """
    weight = 0.4 * cohort_size / (cohort_size + 100) if cohort_size >= _MIN_COHORT_SIZE else 0
    return np.asarray(weight * np.maximum(cohort_scores - median_score, 0))


def _estimate_impostor_inflation(first_severity: Array | float, second_severity: Array | float) -> Array | float:
    """Return the fraction by which impostors' cosine distance shrinks. It is large only for two low-quality faces."""
    return 0.04 * (first_severity + second_severity) + 0.32 * first_severity * second_severity


def _compute_quantile_shift(size: int, reference_size: int) -> float:
    """Return, in standard deviations, how much stricter a threshold must be for `size` than for `reference_size`."""
    quantile = NormalDist().inv_cdf
    return quantile(_TARGET_FALSE_MATCH_RATE / reference_size) - quantile(_TARGET_FALSE_MATCH_RATE / size)
