"""Finds near-duplicates within a class: mirrored, cropped or recolored images, and frames of one video.

Testing on a near-duplicate of a training image inflates accuracy, so each group is held out together and counts once.
"""

import cv2
import numpy as np

from app.runtime.runner import Array
from app.vision.decode import Pixels

_THUMBNAIL_SIZE = 16
# Cosine distances. A layout is a mean-centered thumbnail.
_SAME_LAYOUT_DISTANCE = 0.02
_SIMILAR_LAYOUT_DISTANCE = 0.1
_SAME_CONTENT_DISTANCE = 0.18
# The max embedding distance of near-duplicates, as a fraction of the class's median distance, grows with that median.
_MIN_MEDIAN_FRACTION = 0.15
_MAX_MEDIAN_FRACTION = 0.5
_MEDIAN_FRACTION_SLOPE = 1.5

_SAMPLE_SIZE = 400
_BATCH_SIZE = 256
_WINDOW_SIZE = 2000
_POWER_ITERATIONS = 5


def make_thumbnail(pixels: Pixels) -> Pixels:
    """Return `pixels` as a flattened 16 x 16 gray image."""
    resized = cv2.resize(pixels, (_THUMBNAIL_SIZE, _THUMBNAIL_SIZE), interpolation=cv2.INTER_AREA)
    return np.asarray(resized.mean(axis=2) if resized.ndim == 3 else resized).astype(np.uint8).ravel()


def group_near_duplicates(labels: Array, thumbnails: Pixels, embeddings: Array | None = None) -> Array:
    """Return a group id for each image, shape (N,): the index of one member of its group of near-duplicates.

    `labels` is (N,), and `thumbnails` (N, 256). Crops are detected only with `embeddings`, unit vectors of shape (N,
    D).
    """
    if not len(labels):
        return np.arange(0)
    layouts = _compute_layouts(thumbnails)
    limit_scale = _estimate_limit_scale(labels, layouts)
    groups = np.arange(len(labels))
    for label in np.unique(labels):
        class_indices = np.flatnonzero(labels == label)
        class_embeddings = None if embeddings is None else embeddings[class_indices]
        groups[class_indices] = class_indices[_cluster_class(layouts[class_indices], class_embeddings, limit_scale)]
    return groups


def find_copies(
    thumbnails: Pixels,
    embeddings: Array,
    original_labels: Array,
    original_thumbnails: Pixels,
    original_embeddings: Array,
) -> Array:
    """Return whether each image is a near-duplicate of any original. The arrays are as in `group_near_duplicates`."""
    layouts = _compute_layouts(thumbnails)
    original_layouts = _compute_layouts(original_thumbnails)
    limit_scale = _estimate_limit_scale(original_labels, original_layouts)
    is_copy = np.zeros(len(layouts), bool)
    for label in np.unique(original_labels):
        class_layouts = original_layouts[original_labels == label]
        class_embeddings = original_embeddings[original_labels == label]
        max_embedding_distance = _estimate_max_embedding_distance(class_embeddings)
        for start in range(0, len(layouts), _BATCH_SIZE):
            batch = slice(start, start + _BATCH_SIZE)
            layout_distances = _compute_layout_distances(layouts[batch], class_layouts)
            embedding_distances = 1 - embeddings[batch] @ class_embeddings.T
            linked = _link_pairs(layout_distances, embedding_distances, max_embedding_distance, limit_scale)
            is_copy[batch] |= linked.any(axis=1)
    return is_copy


def normalize_l2(rows: Array) -> Array:
    """Return `rows`, shape (N, D), with each scaled to unit length."""
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    return np.asarray(rows / np.maximum(lengths, 1e-6)[:, None])


def sample_evenly(items: Array, max_count: int) -> Array:
    """Return at most `max_count` evenly spaced `items`, including the first and the last."""
    return items if len(items) <= max_count else items[np.linspace(0, len(items) - 1, max_count).astype(int)]


def _compute_layouts(thumbnails: Pixels) -> Array:
    return normalize_l2(thumbnails - thumbnails.mean(axis=1, keepdims=True, dtype=np.float32))


def _mirror_layouts(layouts: Array) -> Array:
    return layouts.reshape(-1, _THUMBNAIL_SIZE, _THUMBNAIL_SIZE)[:, :, ::-1].reshape(layouts.shape)


def _compute_layout_distances(layouts: Array, other_layouts: Array) -> Array:
    """Return the cosine distance of each pair, or that of its mirror image if that is smaller."""
    return np.asarray(1 - np.maximum(layouts @ other_layouts.T, _mirror_layouts(layouts) @ other_layouts.T))


def _estimate_limit_scale(labels: Array, layouts: Array) -> float:
    """Return the factor of the layout limits. All images from a fixed camera have one layout, so it shrinks if
    different classes have similar layouts."""
    sample = sample_evenly(np.arange(len(labels)), _SAMPLE_SIZE)
    interclass_distances = np.where(labels[sample, None] == labels[sample], 2, 1 - layouts[sample] @ layouts[sample].T)
    return min(1.0, float(np.median(interclass_distances.min(axis=1))) / _SIMILAR_LAYOUT_DISTANCE / 2)


def _link_pairs(
    layout_distances: Array, embedding_distances: Array | None, max_embedding_distance: float, limit_scale: float
) -> Array:
    """Return whether each pair of images, given by its distances, is a pair of near-duplicates."""
    linked = layout_distances <= _SAME_LAYOUT_DISTANCE * limit_scale
    if embedding_distances is not None:
        linked |= embedding_distances < max_embedding_distance
        has_similar_content = embedding_distances < max(2 * max_embedding_distance, _SAME_CONTENT_DISTANCE)
        linked |= has_similar_content & (layout_distances < _SIMILAR_LAYOUT_DISTANCE * limit_scale)
    return linked


def _cluster_class(layouts: Array, class_embeddings: Array | None, limit_scale: float) -> Array:
    """Return group ids for one class by single linkage, which follows a video from frame to frame.

    Each image is compared with a window of its predecessors along the first principal component, so the time is linear.
    """
    order = np.argsort(
        _project_on_first_component(
            layouts + _mirror_layouts(layouts) if class_embeddings is None else class_embeddings
        )
    )
    max_embedding_distance = 0.0 if class_embeddings is None else _estimate_max_embedding_distance(class_embeddings)
    groups = np.arange(len(layouts))
    for start in range(0, len(order), _BATCH_SIZE):
        batch = order[start : start + _BATCH_SIZE]
        window = order[max(0, start - _WINDOW_SIZE) : start + _BATCH_SIZE]
        layout_distances = _compute_layout_distances(layouts[batch], layouts[window])
        embedding_distances = (
            None if class_embeddings is None else 1 - class_embeddings[batch] @ class_embeddings[window].T
        )
        linked = _link_pairs(layout_distances, embedding_distances, max_embedding_distance, limit_scale)
        for row in np.flatnonzero(linked.sum(axis=1) > 1):
            linked_groups = np.unique(groups[window[linked[row]]])
            if len(linked_groups) > 1:
                groups[np.isin(groups, linked_groups)] = linked_groups[0]
    return groups


def _estimate_max_embedding_distance(class_embeddings: Array) -> float:
    """Return the max distance of near-duplicates. It is lower in a narrow class, whose distinct images are close."""
    sample = sample_evenly(class_embeddings, _SAMPLE_SIZE)
    median_index = (len(sample) ** 2 - len(sample)) // 2  # self-similarities sort last
    median_distance = 1 - float(np.partition((sample @ sample.T).ravel(), median_index)[median_index])
    fraction = min(_MAX_MEDIAN_FRACTION, max(_MIN_MEDIAN_FRACTION, _MEDIAN_FRACTION_SLOPE * median_distance))
    return min(_SAME_CONTENT_DISTANCE, median_distance * fraction)


def _project_on_first_component(rows: Array) -> Array:
    """Return each row's coordinate on the first principal component, or its index if all rows fit in one window."""
    projections = np.arange(len(rows), dtype=np.float32)
    for _ in range(_POWER_ITERATIONS if len(rows) > _WINDOW_SIZE else 0):
        projections = rows @ ((projections - projections.mean()) @ rows)
        projections /= np.abs(projections).max() + 1e-9
    return projections
