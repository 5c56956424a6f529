"""Classifies many image files with one model, on every core."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

from app.errors import FivesightError
from app.runtime.classifier import Classifier, Options
from app.runtime.parallel import map_ordered
from app.runtime.prediction import Prediction

_BATCH_SIZE = 32


def predict_paths(model: Classifier, paths: Sequence[Path], options: Options) -> Iterator[Prediction | FivesightError]:
    """Yield the prediction of `model`, or the input error, for each of `paths`, in order."""
    batches = list(itertools.batched(paths, _BATCH_SIZE, strict=False))
    can_fork = model.runner.device == "cpu" and not model.card.finds_face
    batch_results = map_ordered(
        lambda batch: model.predict_batch(batch, options), batches, "fork" if can_fork else "serial"
    )
    return itertools.chain.from_iterable(batch_results)
