"""Runs a set of images through the service's own pre-processing, in small batches."""

import hashlib
import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from app.evaluation.near_duplicates import make_thumbnail
from app.vision.decode import Picture, Pixels
from training.data.image_set import OUT_OF_DISTRIBUTION, Failures, ImageSet
from training.methods.contract import Examples, Run

Preprocess = Callable[[Picture], Pixels]

_BATCH_SIZE = 16
_REJECTION_CLASS = "(none of these)"


@dataclass(frozen=True)
class PreparedSet:
    """Pre-processed images. Each array has one row for each of `images`."""

    images: ImageSet
    """The usable images. The rest are in `failures`."""
    inputs: np.ndarray
    """The pre-processor's outputs, or the backbone's features of them."""
    digests: np.ndarray
    """The SHA-256 of each pre-processed image."""
    thumbnails: Pixels
    """Each pre-processed image at 16 x 16, for finding near-duplicates."""
    failures: Failures

    @property
    def examples(self) -> Examples:
        """The inputs and labels. Images that are out-of-distribution, if any, form an additional last class."""
        labels = self.images.labels
        classes = self.images.classes
        if OUT_OF_DISTRIBUTION not in labels:
            return Examples(self.inputs, labels, classes)
        return Examples(
            self.inputs, np.where(labels == OUT_OF_DISTRIBUTION, len(classes), labels), (*classes, _REJECTION_CLASS)
        )

    def select(self, selection: np.ndarray) -> PreparedSet:
        """Return the rows in `selection`, which is an array of indices or a boolean mask."""
        return PreparedSet(
            self.images.select(selection),
            self.inputs[selection],
            self.digests[selection],
            self.thumbnails[selection],
            self.failures,
        )


def prepare_images(images: ImageSet, preprocess: Preprocess, backbone: nn.Module | None, run: Run) -> PreparedSet:
    """Apply `preprocess` to `images`, and then `backbone`, if any, on the device of `run`.

    With a backbone only its features are kept, so each image needs little memory.
    """
    usable_indices: list[int] = []
    digests = []
    failures = Failures()
    inputs: np.ndarray = np.empty(0, np.uint8)
    thumbnails = inputs
    results = images.map_images(preprocess, run.progress, "Reading images", failures)
    for pixels_by_index in map(dict, itertools.batched(results, _BATCH_SIZE, strict=False)):
        batch = np.stack(list(pixels_by_index.values()))
        batch_thumbnails = np.stack([make_thumbnail(pixels) for pixels in batch])
        digests += [hashlib.sha256(pixels).hexdigest() for pixels in batch]
        if backbone is not None:
            with torch.no_grad():
                batch = backbone.to(run.device)(torch.tensor(batch, device=run.device)).cpu().numpy()
        if not usable_indices:  # preallocate, since thousands of small arrays would fragment the heap
            inputs = np.empty_like(batch, shape=(len(images), *batch.shape[1:]), order="C")
            thumbnails = np.empty_like(batch_thumbnails, shape=(len(images), *batch_thumbnails.shape[1:]), order="C")
        rows = slice(len(usable_indices), len(usable_indices) + len(batch))
        inputs[rows] = batch
        thumbnails[rows] = batch_thumbnails
        usable_indices += pixels_by_index.keys()
    usable = images.select(np.array(usable_indices, int))
    return PreparedSet(usable, inputs[: len(usable)], np.array(digests), thumbnails[: len(usable)], failures)
