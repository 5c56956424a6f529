"""A classifier loaded from a model directory: a card, a graph and an optional cascade first stage."""

import functools
import math
from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
import numpy as np

from app.errors import FivesightError
from app.runtime.card import EXAMPLES_DIRECTORY, FIRST_STAGE_FILE, GRAPH_FILE, Card, build_load_error
from app.runtime.classifier import Classifier, Options, RecordStage
from app.runtime.model import Model
from app.runtime.prediction import Prediction
from app.runtime.runner import Array
from app.runtime.shared_backbone import read_complete_graph
from app.runtime.sources import ImageSource
from app.settings import MIB, Device
from app.vision.decode import Picture, Pixels, open_picture
from app.vision.digits.plain_paper import has_scan_size
from app.vision.encode import encode_jpeg, encode_png

FindFace = Callable[[Picture], Picture]

# A graph within both limits runs in a fraction of a millisecond.
_SMALL_GRAPH_BYTES = MIB
_SMALL_INPUT_BYTES = 64 * 64 * 3


class _SingleGraphClassifier(Model[Card], Classifier):
    """A graph that maps pre-processed images to probabilities."""

    def check(self, outputs: list[Array]) -> None:
        if not self.card.labels or outputs[0].shape != (1, len(self.card.labels) + 1):
            raise build_load_error(self.name, "its graph and its card disagree on the number of labels")

    def predict_probabilities(self, inputs: Sequence[Pixels]) -> Sequence[Array]:
        return self.runner.run_unbatched(inputs)


class GraphClassifier(_SingleGraphClassifier):
    """A first stage takes the main graph's input, or else has its own pre-processing, which then saves the main one."""

    def __init__(self, card: Card, directory: Path, device: Device, find_face: FindFace) -> None:
        super().__init__(card, functools.partial(read_complete_graph, card, directory), device)
        if card.first_look is not None:
            preprocessing = card.first_look_preprocessing or card.preprocessing
            self._first_stage = _SingleGraphClassifier(
                card.model_copy(update={"preprocessing": preprocessing, "threshold": card.first_look}),
                functools.partial(card.read_verified_graph, directory, FIRST_STAGE_FILE),
                device,
            )
        self._find_face = find_face
        self.examples = sorted((directory / EXAMPLES_DIRECTORY).glob("*/*.jpg"))
        is_small = (
            card.preload
            and not card.finds_face
            and self.device == "cpu"
            and (directory / GRAPH_FILE).stat().st_size <= _SMALL_GRAPH_BYTES
            and math.prod(card.preprocessing.shape) <= _SMALL_INPUT_BYTES
        )
        self.max_inline_pixels = card.preprocessing.max_inline_pixels if is_small else 0
        self._warm_up()

    def preprocess(self, image: Picture) -> Pixels:
        return self.card.preprocessing(self._find_face(image) if self.card.finds_face else image)

    def predict_batch(
        self, sources: Sequence[ImageSource], options: Options, record: RecordStage | None = None
    ) -> list[Prediction | FivesightError]:
        if self.card.first_look is None or self.card.first_look_preprocessing is None:
            return super().predict_batch(sources, options, record)
        results = self._predict_scans(sources, options, record)
        deferred_indices = [index for index in range(len(sources)) if index not in results]
        if deferred_indices:
            deferred_results = super().predict_batch([sources[index] for index in deferred_indices], options, record)
            results.update(zip(deferred_indices, deferred_results, strict=True))
        return [results[index] for index in range(len(sources))]

    def _predict_scans(
        self, sources: Sequence[ImageSource], options: Options, record: RecordStage | None
    ) -> dict[int, Prediction | FivesightError]:
        """Return the first stage's result, by index, for those of `sources` that it labels or cannot decode."""
        scans = {
            index: source
            for index, source in enumerate(sources)
            if not isinstance(source, Picture) or has_scan_size(source)
        }
        if not scans:
            return {}
        if options.threshold is not None:
            options = options.model_copy(update={"threshold": max(options.threshold, self._first_stage.card.threshold)})
        results = zip(scans, self._first_stage.predict_batch([*scans.values()], options, record), strict=True)
        return {index: result for index, result in results if isinstance(result, FivesightError) or result["label"]}

    def predict_probabilities(self, inputs: Sequence[Pixels]) -> Sequence[Array]:
        if self.card.first_look is None or self.card.first_look_preprocessing:
            return super().predict_probabilities(inputs)
        rows = list(self._first_stage.predict_probabilities(inputs))
        deferred_indices = [index for index, row in enumerate(rows) if not self._is_final(row)]
        second_stage_rows = super().predict_probabilities([inputs[index] for index in deferred_indices])
        for index, row in zip(deferred_indices, second_stage_rows, strict=True):
            rows[index] = row
        return rows

    def release_idle_memory(self) -> None:
        super().release_idle_memory()
        if self.card.first_look is not None:
            self._first_stage.release_idle_memory()

    def _is_final(self, first_stage_row: Array) -> bool:
        """Return whether the first stage is so sure of a label, or that none fits, that its row is the result."""
        scores = (first_stage_row[:-1].max(), first_stage_row[-1])
        limits = (self.card.first_look, self.card.first_look_rejection)
        return any(limit is not None and score >= limit for score, limit in zip(scores, limits, strict=True))

    def _warm_up(self) -> None:
        """Pre-process a synthetic image, since Pillow and OpenCV initialize lazily."""
        ring = np.full((96, 96, 3), 255, np.uint8)
        cv2.circle(ring, (48, 48), 30, (0, 0, 0), 4)
        for file in (encode_png(ring), encode_jpeg(ring, 96)):
            self.card.preprocessing(open_picture(file))
