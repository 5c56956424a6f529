"""Scores a clustering against known identities."""

from collections import Counter
from collections.abc import Iterable, Sequence


def compute_pairwise_scores(identities: Sequence[str], clusters: Sequence[object]) -> tuple[float, float]:
    """Return the pairwise precision and recall of `clusters`. A face whose cluster is None is in no predicted pair."""
    clustered = [pair for pair in zip(identities, clusters, strict=True) if pair[1] is not None]
    correct_count = _count_equal_pairs(clustered)
    predicted_count = _count_equal_pairs(cluster for _, cluster in clustered)
    return correct_count / max(1, predicted_count), correct_count / _count_equal_pairs(identities)


def _count_equal_pairs(labels: Iterable[object]) -> int:
    return sum(count * (count - 1) // 2 for count in Counter(labels).values())
