"""Removes duplicates and leaks from a user's data set directory, and separates its training and test splits."""

import collections
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from app.errors import InvalidOptionError
from app.evaluation.dataset_directory import DatasetListing
from training.data.image_set import ImageSet

if TYPE_CHECKING:  # imports torch
    from training.prepare import PreparedSet

_MIN_DISTINCT_IMAGES_PER_CLASS = 5


@dataclass(frozen=True)
class CleanedDataset:
    train: PreparedSet
    groups: np.ndarray
    """The near-duplicate group of each training image. No split divides a group."""
    test: ImageSet
    notes: list[str]
    """A warning for each excluded file, and for each class with too few images."""


def list_images(listing: DatasetListing) -> ImageSet:
    """Return the images of both splits of `listing`."""
    labels_by_file = listing.train | listing.test
    return ImageSet.from_names(list(labels_by_file), list(labels_by_file.values()))


def clean_dataset(data: PreparedSet, groups: np.ndarray, listing: DatasetListing) -> CleanedDataset:
    """Split `data` as in `listing`, without exact duplicates or test images that resemble a training image.

    `groups`, shape (N,), is the near-duplicate group of each image. Raises BadOption if fewer than two classes remain.
    """
    notes = [*listing.notes, *(f"Left out {source}: {reason}" for source, reason in data.failures)]
    is_test = np.array([source in listing.test for source in data.images.sources], bool)
    is_kept = _deduplicate(data, is_test, notes)
    is_train = is_kept & ~is_test
    is_leaked = is_kept & is_test & np.isin(groups, groups[is_train])
    notes += [
        f"Left out {source}: it is a near-duplicate of a training image."
        for source in data.images.select(is_leaked).sources
    ]

    train = data.select(is_train)
    _, first_indices = np.unique(groups[is_train], return_index=True)
    group_counts = collections.Counter(train.images.classes[label] for label in train.images.labels[first_indices])
    notes += [
        f"Class '{name}' has no usable training image." for name in data.images.classes if name not in group_counts
    ]
    notes += [
        f"Class '{name}' has {count} distinct images and needs at least {_MIN_DISTINCT_IMAGES_PER_CLASS}, so its "
        "metrics are unreliable. Near-duplicates and frames of a video count once."
        for name, count in group_counts.items()
        if count < _MIN_DISTINCT_IMAGES_PER_CLASS
    ]
    if len(group_counts) < 2:
        raise InvalidOptionError(
            " ".join([f"Training needs two classes or more, and found {len(group_counts)}.", *notes[:10]])
        )
    classes = tuple(sorted(group_counts))
    train = replace(train, images=ImageSet(train.images.sources, train.images.remap_labels(classes), classes))
    test = data.images.select(is_kept & is_test & ~is_leaked)
    return CleanedDataset(train, groups[is_train], test.select(test.remap_labels(classes) >= 0), notes)


def _deduplicate(data: PreparedSet, is_test: np.ndarray, notes: list[str]) -> np.ndarray:
    """Return a mask of the images to keep, and append a warning to `notes` for each set of identical images.

    One image of a set is kept, from the training split if possible. None is kept if their labels differ.
    """
    indices_by_digest = collections.defaultdict(list)
    for index, digest in enumerate(data.digests):
        indices_by_digest[digest].append(index)
    is_kept = np.ones(len(data.images), bool)
    for indices in (indices for indices in indices_by_digest.values() if len(indices) > 1):
        first_file, *other_files = (str(data.images.sources[index]) for index in indices)
        is_kept[indices] = False
        if len(set(data.images.labels[indices])) > 1:
            notes.append(f"Left out {first_file} and {', '.join(other_files)}: the same image in different classes.")
        else:
            is_kept[min(indices, key=is_test.__getitem__)] = True
            notes.append(f"{first_file} and {', '.join(other_files)} are the same image, which was used once.")
    return is_kept
