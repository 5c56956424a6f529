"""Incremental average-linkage clustering of unit vectors.

The mean cosine between two clusters is the dot product of their mean vectors, so a cluster of any size is one row. A
merged cluster is never closer to a third one than the closer of its parts was. Therefore only clusters that are close
to a new vector can change, and all pairs of mutual nearest neighbours can be merged in one step.
"""

from collections.abc import Sequence

import numpy as np

from app.people.matching import Thresholds
from app.runtime.runner import Array

_NEW_FACE_BATCH_SIZE = 1024
_CLUSTER_BLOCK_SIZE = 8192
_NEIGHBOURS_PER_BLOCK = 2  # the second may be another cluster of the same person
_EXCLUDED = -1  # a similarity below every threshold


def cluster_embeddings(
    embeddings: Array,
    severities: Array,
    initial_labels: Array,
    cannot_link_pairs: Sequence[tuple[int, int]] | Array,
    thresholds: Thresholds,
    omitted_face_count: int = 0,
) -> Array:
    """Return a cluster label for each face, shape (N,). Existing clusters may merge, but never split.

    Args:
        embeddings: Unit vectors, shape (N, D).
        severities: The severity of each face's quality issue, shape (N,).
        initial_labels: Each face's existing cluster, numbered consecutively from 0, or -1 for a new face.
        cannot_link_pairs: Pairs of face indices that must end in different clusters.
        thresholds: The face pack's thresholds.
        omitted_face_count: The number of grouped faces in the library that are not among these N. The threshold
            rises with the library's size.
    """
    is_new = initial_labels < 0
    existing_count = initial_labels.max(initial=-1) + 1
    cluster_count = existing_count + is_new.sum()
    labels = initial_labels.copy()
    labels[is_new] = np.arange(existing_count, cluster_count)  # each new face starts as its own cluster
    features = np.column_stack([embeddings, severities])
    clusters = _Clusters(features, labels, cannot_link_pairs, thresholds, len(labels) + omitted_face_count)
    for start in range(existing_count, cluster_count, _NEW_FACE_BATCH_SIZE):
        batch = np.arange(start, min(start + _NEW_FACE_BATCH_SIZE, cluster_count))
        clusters.merge_similar(np.concatenate([clusters.find_neighbours(batch, start), batch]))
    return np.asarray(clusters.roots[labels])


class _Clusters:
    """Each cluster's size and mean feature vector: the mean embedding, followed by the mean severity."""

    def __init__(
        self,
        features: Array,
        labels: Array,
        cannot_link_pairs: Sequence[tuple[int, int]] | Array,
        thresholds: Thresholds,
        library_size: int,
    ) -> None:
        self._thresholds = thresholds
        self._min_similarity = thresholds.compute_cluster_threshold(library_size)
        sizes = np.bincount(labels)
        sums = np.add.reduceat(features[np.argsort(labels, kind="stable")], np.cumsum(sizes) - sizes)
        self._sizes = sizes.astype(np.float32)  # 0 for a cluster that was merged into another
        self._means = (sums / self._sizes[:, None]).astype(np.float32)
        pairs = labels[np.array(cannot_link_pairs, int).reshape(-1, 2)]
        self._cannot_link_pairs = np.concatenate([pairs, pairs[:, ::-1]]).T  # of initial clusters, in both orders
        self.roots = np.arange(len(sizes))
        """For each initial cluster, the index of the cluster that now contains it."""

    def find_neighbours(self, query_indices: Array, end_index: int) -> Array:
        """Return the indices below `end_index` of the clusters that could merge with one of `query_indices`.

        The clusters are searched in blocks, and each query contributes its nearest ones in each block.
        """
        active_indices = np.flatnonzero(self._sizes[:end_index])
        neighbours = [np.empty(0, int)]
        for start in range(0, len(active_indices), _CLUSTER_BLOCK_SIZE):
            block = active_indices[start : start + _CLUSTER_BLOCK_SIZE]
            similarities = self._compute_similarities(query_indices, block)
            similarities = similarities[similarities.max(axis=1) > self._min_similarity]
            rows = np.arange(len(similarities))
            for _ in range(_NEIGHBOURS_PER_BLOCK):
                nearest = similarities.argmax(axis=1)
                neighbours.append(block[nearest[similarities[rows, nearest] > self._min_similarity]])
                similarities[rows, nearest] = _EXCLUDED
        return np.unique(np.concatenate(neighbours))

    def merge_similar(self, indices: Array) -> None:
        """Merge mutual nearest neighbours among the clusters `indices`, until no pair exceeds the threshold."""
        while len(indices) > 1:
            similarities = self._compute_similarities(indices, indices)
            similarities = np.minimum(similarities, similarities.T)  # rounding must not hide a mutual pair
            np.fill_diagonal(similarities, _EXCLUDED)
            rows = np.arange(len(indices))
            nearest = similarities.argmax(axis=1)
            can_merge = similarities[rows, nearest] > self._min_similarity
            target_rows = np.flatnonzero(can_merge & (nearest[nearest] == rows) & (rows < nearest))
            self._merge_pairs(indices[nearest[target_rows]], indices[target_rows])
            can_merge[nearest[target_rows]] = False
            indices = indices[can_merge]

    def _merge_pairs(self, sources: Array, targets: Array) -> None:
        """Merge each cluster in `sources` into the cluster at the same position in `targets`."""
        source_weights = self._sizes[sources] / (self._sizes[targets] + self._sizes[sources])
        self._means[targets] += source_weights[:, None] * (self._means[sources] - self._means[targets])
        self._sizes[targets] += self._sizes[sources]
        self._sizes[sources] = 0
        new_indices = np.arange(len(self.roots))
        new_indices[sources] = targets
        self.roots = new_indices[self.roots]

    def _compute_similarities(self, row_indices: Array, column_indices: Array) -> Array:
        """Return the mean cosine minus the mean quality penalty, for each pair of a row and a column cluster.

        The penalty is linear in each cluster's severity, so one matrix product computes both terms.
        """
        row_means = self._means[row_indices]
        row_severities = row_means[:, -1]
        intercepts = self._thresholds.compute_quality_penalty(row_severities, 0)
        slopes = self._thresholds.compute_quality_penalty(row_severities, 1) - intercepts
        row_factors = np.column_stack([row_means[:, :-1], -slopes, -intercepts])
        column_factors = np.column_stack([self._means[column_indices], np.ones(len(column_indices), np.float32)])
        similarities: Array = row_factors @ column_factors.T
        firsts, seconds = self._cannot_link_pairs
        rows = self._locate_clusters(row_indices)[firsts]
        is_in_rows = rows >= 0
        columns = self._locate_clusters(column_indices)[seconds[is_in_rows]]
        is_in_columns = columns >= 0
        similarities[rows[is_in_rows][is_in_columns], columns[is_in_columns]] = _EXCLUDED
        return similarities

    def _locate_clusters(self, indices: Array) -> Array:
        """Return, for each initial cluster, the position in `indices` of the cluster that contains it, or -1."""
        positions = np.full(len(self.roots), -1)
        positions[indices] = np.arange(len(indices))
        return np.asarray(positions[self.roots])
