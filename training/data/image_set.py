"""A labelled set of lazily decoded images, and stratified splits of one."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from app.errors import FivesightError
from app.evaluation.metrics import OUT_OF_DISTRIBUTION as OUT_OF_DISTRIBUTION
from app.evaluation.metrics import LabelledImages
from app.runtime.progress import Progress
from app.runtime.sources import map_images
from app.vision.decode import Picture, Pixels

Indices = NDArray[np.intp]
SampleSource = Path | Pixels
Failures = list[tuple[SampleSource, str]]
"""Each unusable image, with its error message."""


@dataclass(frozen=True)
class ImageSet(LabelledImages):
    sources: Sequence[SampleSource]

    @classmethod
    def from_names(cls, sources: Sequence[SampleSource], names: Sequence[str]) -> Self:
        """Return the set of `sources`, given the class name of each in `names`. The classes are sorted."""
        classes, labels = np.unique(names, return_inverse=True)
        return cls(sources, labels.astype(np.int64), tuple(classes.tolist()))

    def __len__(self) -> int:
        return len(self.sources)

    def __add__(self, other: ImageSet) -> ImageSet:
        """Concatenate the sets. The result has this set's classes; the rest become OUT_OF_DISTRIBUTION."""
        labels = np.concatenate([self.labels, other.remap_labels(self.classes)])
        return ImageSet([*self.sources, *other.sources], labels, self.classes)

    def remap_labels(self, classes: Sequence[str]) -> NDArray[np.int64]:
        """Return the labels as indices into `classes`, with OUT_OF_DISTRIBUTION for a class that is not in it."""
        class_indices = [classes.index(name) if name in classes else OUT_OF_DISTRIBUTION for name in self.classes]
        return np.array([*class_indices, OUT_OF_DISTRIBUTION])[self.labels]

    def select(self, selection: NDArray[Any] | Sequence[bool]) -> ImageSet:
        """Return the images in `selection`, which is an array of indices or a boolean mask."""
        indices = np.arange(len(self))[np.asarray(selection)]
        return ImageSet([self.sources[index] for index in indices], self.labels[indices], self.classes)

    def map_images[Result](
        self, function: Callable[[Picture], Result], progress: Progress, title: str, failures: Failures | None = None
    ) -> Iterator[tuple[int, Result]]:
        """Yield (index, `function(image)`) for each usable image, and report to `progress` under `title`.

        Unusable images are skipped, and appended to `failures` if it is given.
        """
        results = map_images(function, self.sources, parallel=True)
        for index, result in enumerate(progress(results, len(self), title)):
            if not isinstance(result, FivesightError):
                yield index, result
            elif failures is not None:
                failures.append((self.sources[index], str(result)))


def split_holdout(labels: NDArray[np.int64], holdout_fraction: float, seed: int) -> tuple[Indices, Indices]:
    """Return (training indices, holdout indices), with a random `holdout_fraction` of each class in `labels` held out.

    At least one image of each class stays in the training split.
    """
    holdout_indices = np.concatenate(
        [
            indices[: min(round(holdout_fraction * len(indices)), len(indices) - 1)]
            for indices in _shuffle_indices_by_class(labels, seed)
        ]
    )
    return np.setdiff1d(np.arange(len(labels)), holdout_indices), np.sort(holdout_indices)


def generate_folds(
    labels: NDArray[np.int64], fold_count: int, seed: int, groups: NDArray[Any] | None = None
) -> Iterator[tuple[Indices, Indices]]:
    """Yield (training indices, holdout indices) for each of `fold_count` folds, stratified by `labels`.

    Images with the same value in `groups` stay in one split. Every training split has every class, and a fold that
    would then hold out nothing is skipped.
    """
    groups = np.arange(len(labels)) if groups is None else groups
    group_ids, first_indices = np.unique(groups, return_index=True)
    shuffled_ids = group_ids[np.concatenate(_shuffle_indices_by_class(labels[first_indices], seed))]
    for fold_index in range(fold_count):
        is_holdout = np.isin(groups, shuffled_ids[fold_index::fold_count])
        is_in_missing_class = ~np.isin(labels, labels[~is_holdout])
        is_holdout &= ~np.isin(groups, groups[is_in_missing_class])
        if is_holdout.any():
            yield np.flatnonzero(~is_holdout), np.flatnonzero(is_holdout)


def _shuffle_indices_by_class(labels: NDArray[np.int64], seed: int) -> list[Indices]:
    generator = np.random.default_rng(seed)
    return [generator.permutation(np.flatnonzero(labels == label)) for label in np.unique(labels)]
