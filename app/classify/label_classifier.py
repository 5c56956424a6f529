"""A classifier over labels that are given in words, which the zero-shot model scores."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from app.errors import InvalidOptionError
from app.evaluation.calibration import Calibrator
from app.runtime.card import Calibration, Card, Provenance
from app.runtime.classifier import Classifier
from app.runtime.runner import Array, Runner
from app.runtime.siglip_graphs import IMAGE_SHAPE
from app.runtime.text_encoder import canonicalize_text
from app.runtime.zero_shot import MAX_LABELS, MIN_MATCH_LOGIT, ZeroShotModel
from app.settings import Device
from app.storage.collation import clean_text
from app.vision.decode import Pixels
from app.vision.preprocessors import Photo

_THRESHOLD = 0.5
_LIMIT_SOFTNESS = 0.5
# An unrelated image fits one of many labels by chance. Above this many, the limit rises so that it does no more often.
_BASE_LABEL_COUNT = 10
_LOGITS_PER_DOUBLING = 1.1
_PREPROCESSING = Photo(side=IMAGE_SHAPE[0])
_PROVENANCE = Provenance(
    method="zero-shot", data="WebLI (Google)", terms="Apache-2.0", images=0, seed=0, seconds=0, versions={}
)


def normalize_labels(labels: Iterable[str]) -> list[str]:
    """Return `labels` without any that repeats another's words. Raise if one is invalid, or too many remain."""
    labels_by_words: dict[str, str] = {}
    for label in labels:
        cleaned_label = clean_text(label, "label")
        words = canonicalize_text(cleaned_label)
        if not words:
            raise InvalidOptionError(f"The label '{cleaned_label}' has no word in it.")
        labels_by_words.setdefault(words, cleaned_label)
    if len(labels_by_words) > MAX_LABELS:
        raise InvalidOptionError(f"{len(labels_by_words)} labels exceed the limit of {MAX_LABELS}.")
    return list(labels_by_words.values())


class LabelClassifier(Classifier):
    """`label_embeddings` has the result of `model.embed_label` for each of `labels`."""

    max_images_per_job = 4

    def __init__(self, model: ZeroShotModel, labels: Sequence[str], label_embeddings: Sequence[Array]) -> None:
        self.name = model.name
        self.origin = model.origin
        self.visibility = model.visibility
        self._model = model
        self._label_embeddings = np.array(label_embeddings)
        doublings = max(0, math.log2(len(labels) / _BASE_LABEL_COUNT))
        min_logit = MIN_MATCH_LOGIT + _LOGITS_PER_DOUBLING * doublings
        # An image's distance from the labels is minus its highest logit.
        self._calibrator = Calibrator(temperature=1, limit=-min_logit, softness=_LIMIT_SOFTNESS)
        self._card = Card(
            name=model.name,
            task="photos",
            description=model.card.description,
            labels=list(labels),
            preprocessing=_PREPROCESSING,
            threshold=_THRESHOLD,
            calibration=Calibration(
                temperature=self._calibrator.temperature, unfamiliar_distance=self._calibrator.limit, images=0
            ),
            training=_PROVENANCE,
            checksums={},
        )

    @property
    def card(self) -> Card:
        return self._card

    @property
    def runner(self) -> Runner:
        return self._model.runner

    @property
    def device(self) -> Device | None:
        return self._model.device

    def predict_probabilities(self, inputs: Sequence[Pixels]) -> Sequence[Array]:
        if not inputs:
            return []
        cosines = np.array(self.runner.run_unbatched(inputs)) @ self._label_embeddings.T
        logits = self._model.card.logit_scale * cosines + self._model.card.logit_bias
        return list(self._calibrator.compute_probabilities(logits, -logits.max(axis=1)))
