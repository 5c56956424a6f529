"""`fivesight-train numbers`: fine-tunes a recognizer on a user's labelled images."""

import functools
import hashlib
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from app.errors import FivesightError, InvalidOptionError
from app.evaluation.metrics import compute_calibration_error, compute_wilson_interval
from app.ocr.networks import OcrNetworks
from app.ocr.page import analyze_page
from app.ocr.predictor import OcrPredictor, ReadOptions
from app.ocr.pyramid import Pyramid
from app.ocr.response import Reading
from app.runtime.card import Metrics
from app.runtime.catalog import Catalog
from app.runtime.model import Model
from app.runtime.model_directories import list_model_directories
from app.runtime.progress import Progress
from app.runtime.sources import catch_input_error
from app.runtime.staging import stage_directory
from app.settings import Settings
from app.vision.documents import Document
from training import export
from training.data.rng import Rng
from training.methods.contract import Run
from training.ocr import assets, model_files
from training.ocr.calibration import collect_observations, fit_calibration
from training.ocr.label_files import LabelledImage, LineCounts, read_labels, score_lines
from training.ocr.real_samples import AlignedLine, align_labels, sample_real_line
from training.ocr.recognizer_loss import compute_recognizer_loss, generate_line_batches
from training.ocr.synthetic_lines import LineSample, synthesize_line
from training.ocr.training_loop import Schedule, train_network

_MIN_IMAGE_COUNT = 10
_HOLDOUT_FRACTION = 0.15
_MIN_HOLDOUT_COUNT = 3
_MAX_HOLDOUT_COUNT = 300

_BATCH_SIZE = 32
_EPOCH_COUNT = 110
_MIN_STEP_COUNT = 60
_LEARNING_RATE = 6e-4
_DECAY_FRACTION = 0.7
_REAL_FRACTION = 0.65  # The rest is synthetic, so that the recognizer retains the signs that the images lack.
_QUANTIZATION_SAMPLE_COUNT = 128
_CALIBRATION_REGULARIZATION = 8

# Fractions of the time limit.
_TRAINING_DEADLINE = 0.8
_MIN_TRAINING_TIME = 0.3


@dataclass(frozen=True)
class HoldoutScores:
    """A model's scores on the holdout images."""

    unthresholded: LineCounts
    """At threshold 0."""
    thresholded: LineCounts
    """At the model's own threshold."""
    calibration_error: float


@dataclass(frozen=True)
class FineTuningResult:
    before: HoldoutScores
    after: HoldoutScores
    training_line_count: int
    """The number of real text lines in the training set."""
    digits_only: bool
    """Whether the labels contain only digits, so that signs were ignored in training and scoring."""
    warnings: list[str]
    """A warning for each skipped file or number."""


def fine_tune_recognizer(
    data_directory: Path, base_model: str, output_directory: Path, run: Run, max_seconds: float
) -> FineTuningResult:
    """Fine-tune `base_model`, a name or a path, on the labelled images in `data_directory`.

    Writes the model to `output_directory`, calibrated on a holdout split. `run` has the seed and the device. The
    schedule is shortened if necessary to finish in about `max_seconds`.
    """
    start_time = time.monotonic()
    settings = Settings(device="cpu")
    catalog = Catalog(settings)
    rng = Rng(run.seed)
    torch.manual_seed(run.seed)
    base_predictor = _load_predictor(catalog, base_model)
    if base_predictor.classifier:
        raise InvalidOptionError(
            f"The base model '{base_model}' is a classifier. Only a reader model can be fine-tuned."
        )
    base_card = base_predictor.networks.recognizer.card
    base_directory = list_model_directories(settings).get(base_model, Path(base_model))
    network = model_files.load_recognizer(base_directory, base_card).to(run.device)

    images, warnings = _filter_usable_images(read_labels(data_directory), settings, run.progress)
    train_images, holdout_images = _split_holdout(images, rng)
    digits_only = all(line.isdigit() for image in images for line in image.lines)
    scores_before = _evaluate_model(catalog, base_model, holdout_images, digits_only)
    real_lines, alignment_warnings = _align_images(
        train_images, base_predictor.networks, settings, digits_only, run.progress
    )
    glyphs = assets.load_builtin_glyphs()

    def sample_line() -> LineSample:
        if rng.sample_bernoulli(_REAL_FRACTION):
            return sample_real_line(rng.choice(real_lines), rng)
        return synthesize_line(glyphs, [], rng)

    step_count = max(_MIN_STEP_COUNT, round(_EPOCH_COUNT * len(real_lines) / (_REAL_FRACTION * _BATCH_SIZE)))
    remaining_seconds = _TRAINING_DEADLINE * max_seconds - (time.monotonic() - start_time)
    training_seconds = max(remaining_seconds, _MIN_TRAINING_TIME * max_seconds)
    schedule = Schedule(step_count, _LEARNING_RATE, _DECAY_FRACTION, training_seconds)
    train_network(
        network, generate_line_batches(sample_line, _BATCH_SIZE, rng), compute_recognizer_loss, schedule, log=run.log
    )

    with stage_directory(output_directory) as staging_directory:
        data = f"User-provided images, fine-tuned from {base_card.name}"
        terms = base_card.training.terms if base_card.training else ""
        provenance = export.create_provenance(
            "ctc", data, terms, len(real_lines), run.seed, time.monotonic() - start_time
        )
        line_images = [sample_line().image for _ in range(_QUANTIZATION_SAMPLE_COUNT)]
        card = model_files.export_recognizer(staging_directory, network, line_images, base_card.finder, provenance)
        # Each step below loads the model from the staging directory, so the card is written after each update.
        card = card.model_copy(update={"writing": base_card.writing, "description": "An adapted number reader"})
        card.write(staging_directory)

        networks = _load_predictor(catalog, str(staging_directory)).networks
        observations = []
        for image in holdout_images:
            rows = analyze_page(_load_single_page(image.file, settings), networks).rows
            observations += collect_observations(rows, image.lines, digits_only=digits_only)
        calibration = fit_calibration(observations, base_card.calibration, _CALIBRATION_REGULARIZATION)
        card = card.model_copy(update={"calibration": calibration})
        card.write(staging_directory)

        scores_after = _evaluate_model(catalog, str(staging_directory), holdout_images, digits_only)
        card.model_copy(update={"metrics": _build_metrics(scores_after, len(holdout_images))}).write(staging_directory)
    return FineTuningResult(scores_before, scores_after, len(real_lines), digits_only, warnings + alignment_warnings)


def _load_predictor(catalog: Catalog, model: str, threshold: float | None = None) -> OcrPredictor:
    options = ReadOptions(model=model, threshold=threshold)
    return OcrPredictor.from_catalog(catalog, lambda name: catalog.open(name, Model), options)


def _filter_usable_images(
    images: list[LabelledImage], settings: Settings, progress: Progress
) -> tuple[list[LabelledImage], list[str]]:
    """Drop undecodable, unlabelled and duplicate `images`. Returns the rest, and a warning per dropped file."""
    images_by_digest: dict[bytes, LabelledImage] = {}
    warnings = []
    for image in progress(images, len(images), "Decoding images"):
        page = catch_input_error(functools.partial(_load_single_page, image.file, settings))
        if isinstance(page, FivesightError):
            warnings.append(f"Skipped {image.file}: {page}")
        elif not image.lines:
            warnings.append(f"Skipped {image.file}: its label contains no number.")
        else:
            original = images_by_digest.setdefault(hashlib.sha256(page.resize(1).tobytes()).digest(), image)
            if original is not image:
                warnings.append(f"Skipped {image.file}: it is a duplicate of {original.file}.")
    if len(images_by_digest) < _MIN_IMAGE_COUNT:
        message = f"Fine-tuning requires at least {_MIN_IMAGE_COUNT} usable images, but found {len(images_by_digest)}."
        raise InvalidOptionError(" ".join([message, *warnings[:3]]))
    return list(images_by_digest.values()), warnings


def _load_single_page(file: Path, settings: Settings) -> Pyramid:
    document = Document(file.read_bytes(), settings)
    first_page = document.decode_next_page()
    if document.has_more_pages:
        raise InvalidOptionError("The file has more than one page. Save each page as a separate image.")
    return Pyramid(first_page.gray)


def _split_holdout(images: list[LabelledImage], rng: Rng) -> tuple[list[LabelledImage], list[LabelledImage]]:
    """Split `images` randomly into (training, holdout)."""
    shuffled = rng.sample(images, len(images))
    holdout_count = min(max(round(_HOLDOUT_FRACTION * len(images)), _MIN_HOLDOUT_COUNT), _MAX_HOLDOUT_COUNT)
    return shuffled[holdout_count:], shuffled[:holdout_count]


def _align_images(
    images: list[LabelledImage], networks: OcrNetworks, settings: Settings, digits_only: bool, progress: Progress
) -> tuple[list[AlignedLine], list[str]]:
    """Return the text lines of `images` that match their labels, and a warning per number that matches none."""
    aligned_lines = []
    warnings = []
    for image in progress(images, len(images), "Locating the numbers"):
        page = _load_single_page(image.file, settings)
        matches = align_labels(page, image.lines, networks.run_detector, networks.run_recognizer, digits_only)
        aligned_lines += [match.crop_page() for match in matches]
        missing_numbers = Counter(" ".join(image.lines).split())
        missing_numbers -= Counter(" ".join(match.text for match in matches).split())
        warnings += [f"Skipped '{number}' in {image.file}: no text line matches it." for number in missing_numbers]
    if len(aligned_lines) < len(images) / 2:
        raise InvalidOptionError(
            f"Only {len(aligned_lines)} labels were located in {len(images)} training images. "
            "Check that each row names the correct file."
        )
    return aligned_lines, warnings


def _evaluate_model(catalog: Catalog, model: str, images: Sequence[LabelledImage], digits_only: bool) -> HoldoutScores:
    """Score `model`, a name or a path, on `images`: at threshold 0 and at its own threshold."""

    def read_images(threshold: float | None) -> list[Reading]:
        predictor = _load_predictor(catalog, model, threshold)
        return [predictor.read_document(Document(image.file.read_bytes(), catalog.settings)) for image in images]

    labels = [image.lines for image in images]
    responses = read_images(threshold=0)
    unthresholded_texts = [response["text"] for response in responses]
    thresholded_texts = [response["text"] for response in read_images(threshold=None)]
    is_correct = [
        score_lines([lines], [text], digits_only=digits_only).correct_count == len(lines)
        for lines, text in zip(labels, unthresholded_texts, strict=True)
    ]
    return HoldoutScores(
        score_lines(labels, unthresholded_texts, digits_only=digits_only),
        score_lines(labels, thresholded_texts, digits_only=digits_only),
        compute_calibration_error(np.array([response["confidence"] for response in responses]), np.array(is_correct)),
    )


def _build_metrics(scores: HoldoutScores, image_count: int) -> Metrics:
    line_count = scores.unthresholded.expected_count
    return Metrics(
        measured_on="the lines of the holdout images, on which its confidence was also calibrated",
        images=image_count,
        accuracy=round(scores.unthresholded.correct_count / line_count, 4),
        interval=compute_wilson_interval(scores.unthresholded.correct_count, line_count),
        labelled_rightly=round(scores.thresholded.correct_count / line_count, 4),
        labelled_wrongly=round(scores.thresholded.wrong_count / line_count, 4),
        calibration_error=round(scores.calibration_error, 4),
    )
