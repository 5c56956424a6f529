"""Finds the files that are a model's examples, or edited copies of them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from app.errors import FivesightError
from app.evaluation.near_duplicates import find_copies, make_thumbnail
from app.few_shot.backbones import DINOV2, MOBILENET
from app.few_shot.embedders import PREPROCESSING, Embedders
from app.few_shot.examples import compute_example_digest
from app.few_shot.store import ExampleStore
from app.runtime.progress import Progress
from app.runtime.runner import Array
from app.runtime.sources import map_images
from app.vision.decode import Picture


def find_example_files(
    store: ExampleStore, embedders: Embedders, paths: Sequence[Path], progress: Progress
) -> set[Path]:
    """Return those of `paths` that are stored in `store`, or that the review would count as copies of its examples."""
    examples = store.load_examples(embedders.get_fingerprints())
    if not examples.ids:
        return set()
    backbone = DINOV2 if "dinov2" in examples.embeddings else MOBILENET
    stored_digests = {digest for digest, label in store.get_labels_by_digest().items() if label is not None}

    def describe_image(image: Picture) -> tuple[Array, Array] | None:
        """Return the thumbnail and the embedding of `image`, or None if it is stored as it is."""
        if compute_example_digest(image) in stored_digests:
            return None
        pixels = PREPROCESSING(image)
        return make_thumbnail(pixels), backbone.concatenate(embedders.embed([pixels], backbone.weights))[0]

    results = progress(map_images(describe_image, paths, parallel=True), len(paths), "Looking for its examples")
    example_paths = set()
    descriptions = {}
    for path, result in zip(paths, results, strict=True):
        if result is None:
            example_paths.add(path)
        elif not isinstance(result, FivesightError):
            descriptions[path] = result
    if descriptions:
        thumbnails, embeddings = map(np.array, zip(*descriptions.values(), strict=True))
        originals = examples.labels, examples.thumbnails, backbone.concatenate(examples.embeddings)
        is_copy = find_copies(thumbnails, embeddings, *originals)
        example_paths.update(path for path, is_path_copy in zip(descriptions, is_copy, strict=True) if is_path_copy)
    return example_paths
