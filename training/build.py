"""Builds a model directory, from a bundled recipe's public data or from a user's data set directory."""

import time
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from app.evaluation.dataset_directory import scan_dataset_directory
from app.evaluation.metrics import OUT_OF_DISTRIBUTION, Evaluation
from app.evaluation.near_duplicates import group_near_duplicates, make_thumbnail, sample_evenly
from app.evaluation.report import EvaluationReport
from app.evaluation.scoring import evaluate_classifier
from app.few_shot.embedders import PREPROCESSING, Embedders
from app.runtime.card import FIRST_STAGE_FILE, Card
from app.runtime.catalog import Catalog
from app.runtime.classifier import Classifier
from app.runtime.face_manifest import is_pack_installed
from app.runtime.staging import stage_directory, write_files
from app.settings import Settings, Task
from app.vision.decode import Picture, Pixels
from training import export
from training.data.cleaning import clean_dataset, list_images
from training.data.image_set import ImageSet
from training.methods.contract import Run
from training.prepare import PreparedSet
from training.recipes import REJECT_RATES, FirstStage, Recipe
from training.report import write_report
from training.train import TrainedModel, Trainer

_SAMPLE_COUNT = 32
_INT8_SAMPLE_COUNT = 512
# A tight face crop has at most this longer edge in pixels, and a face of at least this fraction of its shorter edge.
_MAX_CROP_EDGE = 160
_MIN_CROP_FACE_FRACTION = 0.6


@dataclass
class ModelBuilder:
    """Trains, exports and evaluates one model, and replaces `output_directory` once the model is complete."""

    recipe: Recipe
    task: Task
    output_directory: Path
    run: Run
    with_examples: bool
    """Whether to store thumbnails of training images with the model."""
    finds_face: bool = False
    """Whether pre-processing first detects and aligns the main face."""
    start_time: float = field(default_factory=time.monotonic)
    catalog: Catalog = field(default_factory=lambda: Catalog(Settings(device="cpu")))

    def build_from_public_data(self) -> EvaluationReport:
        """Train on the training split of the recipe's data set, and return the report on its test split."""
        dataset = self.recipe.data
        train_images = dataset.train()
        test_images = dataset.test()
        trainer = self._create_trainer()
        prepared = trainer.prepare(train_images)
        portraits = dataset.validation_portraits() if dataset.validation_portraits else None
        with stage_directory(self.output_directory) as directory:
            trained = trainer.train(prepared, portraits=portraits)
            card = self._write_model(directory, trained, prepared.images, dataset.name, dataset.terms)
            if self.recipe.first_stage:
                card = self._add_first_stage(directory, card, self.recipe.first_stage, train_images)
            report = EvaluationReport(self.evaluate(directory, test_images), dataset.test_name, [])
            card.model_copy(update={"metrics": report.metrics}).write(directory)
        return report

    def build_from_directory(self, data_directory: Path) -> EvaluationReport:
        """Train on `data_directory`, and return the report on its validation split or else on holdout images."""
        listing = scan_dataset_directory(data_directory)
        images = list_images(listing)
        self.finds_face = self.task == "faces" and self._needs_face_detection(images)
        trainer = self._create_trainer()
        prepared = trainer.prepare(images)
        dataset = clean_dataset(prepared, self.find_duplicate_groups(prepared), listing)
        with stage_directory(self.output_directory) as directory:
            trained = trainer.train(dataset.train, dataset.groups)
            card = self._write_model(
                directory, trained, dataset.train.images, "User-provided images", "The user's own."
            )
            if len(dataset.test):
                evaluation = self.evaluate(directory, dataset.test)
                measured_on = "the directory's own validation images"
            else:
                evaluation = Evaluation.from_scores(trained.holdout_images, trained.holdout_scores, trained.threshold)
                measured_on = "images held out of training"
            report = EvaluationReport(evaluation, measured_on, dataset.notes)
            write_report(directory / "report.html", card.name, report, with_thumbnails=False)
            card.model_copy(update={"metrics": report.metrics}).write(directory)
        return report

    def evaluate(self, model_directory: Path, images: ImageSet) -> Evaluation:
        """Evaluate the exported model in `model_directory` on `images`, as the service runs it."""
        labels = [None if label == OUT_OF_DISTRIBUTION else images.classes[label] for label in images.labels]
        return evaluate_classifier(
            self.catalog.open(model_directory, Classifier), images.sources, labels, self.run.progress
        )[0]

    def find_duplicate_groups(self, data: PreparedSet) -> np.ndarray:
        """Return the near-duplicate group of each image in `data`.

        Crops are matched by MobileNet's features, except for digits, which those features describe poorly.
        """
        if self.task == "digits" or self.recipe.backbone or not len(data.images):
            return group_near_duplicates(
                data.images.labels, data.thumbnails, data.inputs if self.recipe.backbone else None
            )
        embedders = Embedders(self.catalog)

        def compute_descriptors(image: Picture) -> tuple[Pixels, np.ndarray]:
            pixels = PREPROCESSING.resize_image(image)
            return make_thumbnail(pixels), embedders.embed([pixels], ["mobilenet"])["mobilenet"]

        results = data.images.map_images(compute_descriptors, self.run.progress, "Finding near-duplicates")
        thumbnails, features = zip(*dict(results).values(), strict=True)
        return group_near_duplicates(data.images.labels, np.stack(thumbnails), np.vstack(features))

    def _preprocess(self, image: Picture) -> Pixels:
        return self.recipe.preprocessing(self.catalog.find_face(image) if self.finds_face else image)

    def _create_trainer(self) -> Trainer:
        backbone = self.recipe.backbone() if self.recipe.backbone else None
        return Trainer(self.recipe, self._preprocess, REJECT_RATES[self.task], self.run, backbone)

    def _needs_face_detection(self, images: ImageSet) -> bool:
        """Return whether `images` have so much background around the faces that a model would learn it."""
        sample = _sample_images(images, _SAMPLE_COUNT)
        if not is_pack_installed(self.catalog.pack_directory):
            sizes = sample.map_images(lambda image: image.size, self.run.progress, "Measuring images")
            max_edges = [max(size) for _, size in sizes]
            if max_edges and np.median(max_edges) > _MAX_CROP_EDGE:
                self.catalog.get_face_pack()  # raises the missing-pack error, which has the installation hint
            return False

        def measure_face_fraction(image: Picture) -> float:
            detections = self.catalog.get_face_pack().find_faces(image)
            return detections.faces[0].size / min(detections.size) if detections.faces else 1

        fractions = [value for _, value in sample.map_images(measure_face_fraction, self.run.progress, "Finding faces")]
        needs_detection = bool(fractions and np.median(fractions) < _MIN_CROP_FACE_FRACTION)
        if needs_detection:
            self.run.log("The images are not tight face crops, so the main face in each is detected and aligned.")
        return needs_detection

    def _write_model(
        self, directory: Path, trained: TrainedModel, images: ImageSet, data_name: str, terms: str
    ) -> Card:
        """Write the graph, estimator, examples and card to `directory`. `images` are the training images."""
        checksums = export.write_weights(directory, self._export_graph(trained, images), trained.estimator)
        if self.with_examples:
            export.write_examples(directory, images)
        card = Card(
            name=self.output_directory.name,
            task=self.task,
            description=self.recipe.description,
            labels=list(images.classes),
            preprocessing=self.recipe.preprocessing,
            finds_face=self.finds_face,
            threshold=trained.threshold,
            calibration=trained.calibration,
            training=export.create_provenance(
                self.recipe.method, data_name, terms, len(images), self.run.seed, time.monotonic() - self.start_time
            ),
            checksums=checksums,
        )
        card.write(directory)
        return card

    def _add_first_stage(self, directory: Path, card: Card, first_stage: FirstStage, images: ImageSet) -> Card:
        """Train the cascade's `first_stage` on `images`, write it to `directory`, and return the updated `card`."""
        recipe = replace(
            self.recipe,
            preprocessing=first_stage.preprocessing or self.recipe.preprocessing,
            backbone=first_stage.backbone,
            fit=first_stage.fit,
            synthesize=lambda images, seed: None,
        )
        builder = replace(self, recipe=recipe)
        trainer = builder._create_trainer()
        prepared = trainer.prepare(first_stage.render(images, self.run.seed))
        graph = builder._export_graph(trainer.train(prepared), prepared.images, int8_weights=True)
        fields = {
            "first_look": first_stage.confidence,
            "first_look_rejection": first_stage.rejection_confidence,
            "first_look_preprocessing": first_stage.preprocessing,
            "checksums": card.checksums | write_files(directory, {FIRST_STAGE_FILE: graph}),
        }
        card = card.model_copy(update=fields)
        card.write(directory)
        return card

    def _export_graph(self, trained: TrainedModel, images: ImageSet, *, int8_weights: bool = False) -> bytes:
        """Return the ONNX graph of `trained`, verified on a sample of `images`."""
        self.run.log("Exporting")
        sample = _sample_images(images, _INT8_SAMPLE_COUNT if self.recipe.int8 else _SAMPLE_COUNT)
        inputs = np.stack([pixels for _, pixels in sample.map_images(self._preprocess, self.run.progress, "Checking")])
        return export.export_onnx(trained.graph, inputs, int8=self.recipe.int8, int8_weights=int8_weights)


def _sample_images(images: ImageSet, max_count: int) -> ImageSet:
    """Return up to `max_count` evenly spaced `images`."""
    return images.select(sample_evenly(np.arange(len(images)), max_count))
