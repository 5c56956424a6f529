"""Scoring any classifier on labelled images, on every core."""

from collections.abc import Sequence

import numpy as np

from app.errors import FivesightError
from app.evaluation.metrics import OUT_OF_DISTRIBUTION, Evaluation, LabelledImages
from app.runtime.classifier import Classifier, Options
from app.runtime.progress import Progress
from app.runtime.sources import ImageSource, map_images


def evaluate_classifier(
    model: Classifier,
    sources: Sequence[ImageSource],
    labels: Sequence[str | None],
    progress: Progress,
    threshold: float | None = None,
) -> tuple[Evaluation, list[str]]:
    """Evaluate `model` on `sources`, whose class names are `labels` (None for out-of-distribution).

    Unreadable sources are excluded; the second result has a note for each. `threshold` replaces the model's own.
    """
    classes = tuple(model.card.labels)
    options = Options(top_k=1, threshold=threshold)
    predictions = map_images(lambda image: model.predict(image, options), sources, parallel=True)
    results = list(progress(predictions, len(sources), "Evaluating"))
    notes = [
        f"Left out {sources[index]!s}: {result}"
        for index, result in enumerate(results)
        if isinstance(result, FivesightError)
    ]
    valid_indices = [index for index, result in enumerate(results) if not isinstance(result, FivesightError)]
    class_indices: dict[str | None, int] = {name: index for index, name in enumerate(classes)}
    true_labels = np.array([class_indices.get(labels[index], OUT_OF_DISTRIBUTION) for index in valid_indices], np.int64)
    images = LabelledImages([sources[index] for index in valid_indices], true_labels, classes)
    return Evaluation.from_predictions(images, [results[index] for index in valid_indices]), notes
