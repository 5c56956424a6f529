"""A few-shot model as it is served: the embedders that all such models share, and its own head."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from app.few_shot.backbones import MOBILENET
from app.few_shot.embedders import PREPROCESSING, Embedders
from app.few_shot.example_copies import find_example_files
from app.few_shot.examples import ExampleSet
from app.few_shot.fit import THRESHOLD, FitResult
from app.few_shot.name_fitting import can_use_names, fit_described_classes
from app.few_shot.name_head import NameLogits
from app.few_shot.review import Review, build_review
from app.few_shot.store import ExampleStore
from app.runtime.card import Calibration, Card, Provenance
from app.runtime.classifier import Classifier, Options
from app.runtime.devices import get_runtime_versions
from app.runtime.prediction import Prediction, make_abstention_prediction
from app.runtime.progress import Progress
from app.runtime.runner import Array, Runner
from app.runtime.visibility import Visibility
from app.settings import Device
from app.vision.decode import Pixels


class FewShotClassifier(Classifier):
    """The classifier of `store`. `fit` and `head` are None while no class has an example.

    `names` is None if SigLIP has not embedded every example, and classes without examples are then left out.
    """

    origin = "taught"
    max_images_per_job = 4

    def __init__(
        self,
        store: ExampleStore,
        examples: ExampleSet,
        fit: FitResult | None,
        names: NameLogits | None,
        embedders: Embedders,
        fit_seconds: float,
    ) -> None:
        self.name = store.name
        self.visibility = Visibility(collection=store.collection)
        self.embedders = embedders
        self.backbone = fit.backbone if fit else MOBILENET
        self.head = fit.head if fit else None
        self.described = self.head.described if self.head else None
        if names and not self.head:
            self.described = fit_described_classes(examples, names)
        self.uses_names = bool(self.described or (self.head and self.head.names))
        self._review = build_review(examples, fit, "used" if self.uses_names else "not_helpful")
        self._has_tried_names = names is not None
        self._can_use_names = can_use_names(examples)
        self._store = store
        self._main_embedder = embedders["siglip" if self.uses_names else next(iter(self.backbone.weights))]
        self._card = Card(
            name=store.name,
            task="photos",
            description=f"Taught with {len(examples.ids):,} examples",
            labels=list(examples.all_classes if self.described else examples.classes),
            preprocessing=PREPROCESSING,
            embedder=self.backbone.name,
            threshold=THRESHOLD,
            calibration=Calibration(
                temperature=fit.head.calibrator.temperature if fit else 1,
                unfamiliar_distance=fit.head.calibrator.limit if fit else None,
                images=len(fit.holdout.predicted_classes) if fit else 0,
            ),
            metrics=self._review["metrics"],
            training=Provenance(
                method="taught",
                data="Examples of the user's",
                terms="The user's own.",
                images=len(examples.ids),
                seed=0,
                seconds=round(fit_seconds, 2),
                versions=get_runtime_versions(),
            ),
            checksums={},
        )

    @property
    def card(self) -> Card:
        return self._card

    @property
    def metrics_label(self) -> str:
        """The same for all few-shot models, so that the metrics do not reveal their names."""
        return "(taught)"

    @property
    def runner(self) -> Runner:
        return self._main_embedder.runner

    @property
    def device(self) -> Device | None:
        return self._main_embedder.device

    @property
    def nbytes(self) -> int:
        """An estimate of the memory that it holds: its largest arrays, plus 100 kB and an amount per class."""
        arrays = [self.head.weights, self.head.references] if self.head else []
        arrays += vars(self.head.overrides).values() if self.head and self.head.overrides else []
        class_kilobytes = 10 if self.uses_names else 1
        return sum(array.nbytes for array in arrays) + 1000 * (100 + class_kilobytes * len(self.card.labels))

    @property
    def review(self) -> Review:
        if self._has_tried_names:
            return self._review
        is_pending = self._can_use_names and self.embedders.is_expected("siglip")
        return {**self._review, "class_names": "pending" if is_pending else "unavailable"}

    def find_training_files(self, paths: Sequence[Path], progress: Progress) -> set[Path]:
        return find_example_files(self._store, self.embedders, paths, progress)

    def classify(self, inputs: Sequence[Pixels], options: Options) -> list[Prediction]:
        if not self.card.labels:
            return [make_abstention_prediction(self.name, "empty_gallery") for _ in inputs]
        return super().classify(inputs, options)

    def predict_probabilities(self, inputs: Sequence[Pixels]) -> Sequence[Array]:
        if not inputs:
            return []
        siglip_embeddings = self.embedders.embed(inputs, ["siglip"])["siglip"] if self.uses_names else None
        if self.head:
            embeddings = self.backbone.concatenate(self.embedders.embed(inputs, self.backbone.weights))
            return list(self.head(embeddings, siglip_embeddings))
        assert self.described
        assert siglip_embeddings is not None
        return list(self.described.insert_probabilities(np.ones((len(inputs), 1)), siglip_embeddings))
