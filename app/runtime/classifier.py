"""The interface through which routes and commands use any classifier, with the steps that all of them share."""

import time
from abc import abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Protocol, runtime_checkable

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from app.errors import FivesightError
from app.runtime.card import Card
from app.runtime.model import Origin
from app.runtime.prediction import Candidate, Prediction, make_abstention_prediction
from app.runtime.progress import Progress
from app.runtime.runner import Array, Runner
from app.runtime.sources import ImageSource, map_images
from app.runtime.visibility import Visibility
from app.settings import Device
from app.vision.abstention import AbstentionError, Reason
from app.vision.decode import Picture, Pixels
from app.vision.encode import encode_png_data_url

RecordStage = Callable[[str, float], None]


class Options(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)

    top_k: Annotated[int, Field(ge=1, le=1000)] = 3
    """How many candidates to return."""
    threshold: Annotated[float, Field(ge=0, le=1)] | None = None
    """The confidence below which `label` is null, in place of the model's own. 0 takes any first candidate."""
    seen: bool = False
    """Also return the image as the model saw it, as a data URL."""


@runtime_checkable
class Classifier(Protocol):
    """An implementation subclasses this, and provides the abstract members."""

    name: str
    origin: Origin
    visibility: Visibility
    examples: Sequence[Path] = ()
    """Thumbnails of training images, each in a directory named for its label."""
    max_inline_pixels: int = 0
    """An image of at most this many pixels is classified within about a millisecond."""
    max_images_per_job: int = 64
    """How many images of a batch one queued job takes."""

    @property
    @abstractmethod
    def card(self) -> Card: ...

    @property
    @abstractmethod
    def runner(self) -> Runner:
        """The runner of the largest graph. Blocks if that graph must be loaded first."""

    @property
    @abstractmethod
    def device(self) -> Device | None:
        """The device of `runner`, or None until it is loaded."""

    @property
    def metrics_label(self) -> str:
        """The `model` label under which its predictions are counted."""
        return self.name

    @abstractmethod
    def predict_probabilities(self, inputs: Sequence[Pixels]) -> Sequence[Array]:
        """Return a row for each pre-processed input: a probability for each label, then one for "none of these"."""

    def preprocess(self, image: Picture) -> Pixels:
        """Return the model's input for `image`, or raise `AbstentionError`."""
        return self.card.preprocessing(image)

    def find_training_files(self, paths: Sequence[Path], progress: Progress) -> set[Path]:
        """Return those of `paths` that the model is known to have learned from."""
        return set()

    def predict(self, image: Picture, options: Options, record: RecordStage | None = None) -> Prediction:
        """Return the prediction for `image`, or raise its input error. `record` is as in `predict_batch`."""
        (result,) = self.predict_batch([image], options, record)
        if isinstance(result, FivesightError):
            raise result
        return result

    def predict_batch(
        self, sources: Sequence[ImageSource], options: Options, record: RecordStage | None = None
    ) -> list[Prediction | FivesightError]:
        """Return a prediction, or an input error, for each of `sources`.

        `record` is called with the name and the duration in seconds of each stage.
        """
        start_time = time.perf_counter()
        outcomes = list(map_images(self._preprocess_or_abstain, sources))
        inference_start_time = time.perf_counter()
        inputs = [outcome for outcome in outcomes if isinstance(outcome, np.ndarray)]
        predictions = iter(self.classify(inputs, options))
        if record:
            record("prepare", inference_start_time - start_time)
            record("infer", time.perf_counter() - inference_start_time)
        return [next(predictions) if isinstance(outcome, np.ndarray) else outcome for outcome in outcomes]

    def classify(self, inputs: Sequence[Pixels], options: Options) -> list[Prediction]:
        """Return a prediction for each of the pre-processed `inputs`."""
        rows = self.predict_probabilities(inputs)
        return [self._build_prediction(pixels, row, options) for pixels, row in zip(inputs, rows, strict=True)]

    def _preprocess_or_abstain(self, image: Picture) -> Pixels | Prediction:
        try:
            return self.preprocess(image)
        except AbstentionError as abstention:
            return make_abstention_prediction(self.name, abstention.reason)

    def _build_prediction(self, pixels: Pixels, probabilities: Array, options: Options) -> Prediction:
        *scores, rejection_score = probabilities.tolist()
        top_indices = sorted(range(len(scores)), key=scores.__getitem__, reverse=True)[: options.top_k]
        candidates: list[Candidate] = [
            {"label": self.card.labels[index], "score": round(scores[index], 6)} for index in top_indices
        ]
        confidence = scores[top_indices[0]]
        threshold = self.card.threshold if options.threshold is None else options.threshold
        reason: Reason | None = None
        if confidence < threshold:
            other_labels_score = 1 - confidence - rejection_score
            is_out_of_distribution = rejection_score > other_labels_score
            reason = self.card.preprocessing.get_abstention_reason(pixels) if is_out_of_distribution else "ambiguous"
        prediction: Prediction = {
            "model": self.name,
            "label": None if reason else candidates[0]["label"],
            "confidence": candidates[0]["score"],
            "reason": reason,
            "candidates": candidates,
        }
        if options.seen:
            prediction["seen"] = encode_png_data_url(pixels)
        return prediction
