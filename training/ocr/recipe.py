"""The recipe for `number-finder` (the detector) and `number-reader` (the recognizer).

They are trained together, because both are needed to locate the labels in the real training images.
"""

import functools
import itertools
import pickle
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from loky import cpu_count
from torch import nn

from app.ocr.detector import DetectorFunction
from app.ocr.frames import RecognizerFunction
from app.ocr.networks import OcrNetworks
from app.ocr.predictor import OcrPredictor, ReadOptions
from app.ocr.pyramid import Pyramid
from app.runtime.catalog import Catalog
from app.runtime.model import Model
from app.runtime.model_directories import BUNDLED_MODELS_DIRECTORY
from app.runtime.sources import open_source
from app.runtime.staging import stage_directory
from app.settings import BUNDLED_READER_NAME, Settings
from app.vision.documents import decode_opaque_gray
from training import export
from training.data.rng import Rng
from training.methods.contract import Run
from training.ocr import assets, model_files, real_datasets
from training.ocr.card_calibration import calibrate_card
from training.ocr.data_loader import LINE_BATCH_SIZE, PAGE_BATCH_SIZE, SampleMixture, stream_batches
from training.ocr.detector_loss import compute_detector_loss
from training.ocr.networks import DetectorNetwork, RecognizerNetwork
from training.ocr.real_cells import align_sheet
from training.ocr.real_displays import load_meters
from training.ocr.real_samples import align_labels
from training.ocr.recognizer_loss import BATCHES_PER_POOL, compute_recognizer_loss
from training.ocr.training_loop import Schedule, train_network

_DETECTOR_NAME = "number-finder"
# The schedules of the detector and of the recognizer.
_COLD_START_SCHEDULES = (Schedule(30_000, 2e-3, decay_fraction=0.3), Schedule(44_000, 2e-3, decay_fraction=0.4))
_WARM_START_SCHEDULES = (Schedule(2400, 6e-4, decay_fraction=0.9), Schedule(8000, 8e-4, decay_fraction=0.9))
_SYNTHETIC_ONLY_FRACTION = 0.15  # After this fraction of a cold start, the networks can locate the real labels.
_MAX_ALIGNMENT_LOSS = 6
_SAMPLE_PAGE_BATCH_COUNT = 8
_SAMPLE_LINE_COUNT = 256
_DATA = (
    "Synthetic pages, from MNIST, four more sets of pen strokes and open fonts; cells of Danish parish registers and "
    "of British rainfall sheets; and digits of meters"
)
_TERMS = "MNIST is usually given as CC BY-SA 3.0. The manual's page on models has the terms of the others."


def train_detector_and_recognizer(parent_directory: Path, run: Run, *, warm_start: bool = False) -> None:
    """Train, export and calibrate both models, and write their directories into `parent_directory`.

    `run` has the seed and the device. With `warm_start`, training starts from the bundled weights and is shorter. An
    interrupted run resumes from its checkpoints.
    """
    torch.manual_seed(run.seed)
    checkpoint_directory = parent_directory / (".number-warm-checkpoints" if warm_start else ".number-checkpoints")
    checkpoint_directory.mkdir(parents=True, exist_ok=True)
    mixture_file = checkpoint_directory / "mixture.pkl"
    if mixture_file.exists():
        mixture = pickle.loads(mixture_file.read_bytes())
    else:
        run.log("Tracing glyphs")
        mixture = SampleMixture(assets.load_all_glyphs(), assets.load_negative_photos(), meters=load_meters())

    if warm_start:
        bundled = _open_networks(*(BUNDLED_MODELS_DIRECTORY / name for name in (_DETECTOR_NAME, BUNDLED_READER_NAME)))
        sample_pages = _sample_page_images(mixture, Rng(run.seed))
        detector = model_files.load_detector(BUNDLED_MODELS_DIRECTORY / _DETECTOR_NAME, sample_pages)
        recognizer = model_files.load_recognizer(
            BUNDLED_MODELS_DIRECTORY / BUNDLED_READER_NAME, bundled.recognizer.card
        )
        trainer = _Trainer(detector, recognizer, *_WARM_START_SCHEDULES, checkpoint_directory, run)
        functions: tuple[DetectorFunction, RecognizerFunction] = bundled.run_detector, bundled.run_recognizer
    else:
        trainer = _Trainer(DetectorNetwork(), RecognizerNetwork(), *_COLD_START_SCHEDULES, checkpoint_directory, run)
        trainer.train(mixture, _SYNTHETIC_ONLY_FRACTION)
        softmax_recognizer = nn.Sequential(trainer.recognizer, nn.Softmax(-1))
        functions = (
            functools.partial(model_files.run_torch_network, trainer.detector),
            lambda images: [model_files.run_torch_network(softmax_recognizer, image) for image in images],
        )
    if not mixture.sheets:
        run.log("Locating the numbers in real cells")
        mixture = _add_real_cells(mixture, *functions)
        mixture_file.with_suffix(".part").write_bytes(pickle.dumps(mixture))
        mixture_file.with_suffix(".part").replace(mixture_file)
    trainer.train(mixture, 1)

    with (
        stage_directory(parent_directory / _DETECTOR_NAME) as detector_directory,
        stage_directory(parent_directory / BUNDLED_READER_NAME) as recognizer_directory,
    ):
        run.log("Exporting")
        data = f"{_DATA}. Warm-started from the previous weights" if warm_start else _DATA
        trainer.export(mixture, data, detector_directory, recognizer_directory)
        run.log("Calibrating")
        calibrate_card(_open_networks(detector_directory, recognizer_directory)).write(recognizer_directory)
    shutil.rmtree(checkpoint_directory)


@dataclass
class _Trainer:
    """Both networks, with their schedules and the seconds that each has been trained for."""

    detector: DetectorNetwork
    recognizer: RecognizerNetwork
    detector_schedule: Schedule
    recognizer_schedule: Schedule
    checkpoint_directory: Path
    run: Run
    detector_seconds: float = 0
    recognizer_seconds: float = 0

    def train(self, mixture: SampleMixture, max_progress: float) -> None:
        """Train both networks on `mixture` until the fraction `max_progress` of their schedules is complete."""
        worker_count = 0 if self.run.device == "cpu" else int(cpu_count()) - 1
        self.detector_seconds = train_network(
            self.detector.to(self.run.device),
            stream_batches(mixture.generate_page_batches, worker_count),
            compute_detector_loss,
            self.detector_schedule,
            self.checkpoint_directory / "finder.pt",
            max_progress,
            self.run.log,
        )
        self.recognizer_seconds = train_network(
            self.recognizer.to(self.run.device),
            stream_batches(mixture.generate_line_batches, worker_count, prefetch_count=BATCHES_PER_POOL),
            compute_recognizer_loss,
            self.recognizer_schedule,
            self.checkpoint_directory / "reader.pt",
            max_progress,
            self.run.log,
        )

    def export(self, mixture: SampleMixture, data: str, detector_directory: Path, recognizer_directory: Path) -> None:
        """Write both models, quantized on samples of `mixture`. `data` describes the training data for the cards."""
        build_provenance = functools.partial(export.create_provenance, data=data, terms=_TERMS, seed=self.run.seed)
        rng = Rng(self.run.seed)
        page_images = list(_sample_page_images(mixture, rng).numpy())
        image_count = self.detector_schedule.step_count * PAGE_BATCH_SIZE
        provenance = build_provenance("u-net", image_count=image_count, seconds=self.detector_seconds)
        model_files.export_detector(detector_directory, self.detector, page_images, provenance)

        line_images = [mixture.sample_line(rng).image for _ in range(_SAMPLE_LINE_COUNT)]
        image_count = self.recognizer_schedule.step_count * LINE_BATCH_SIZE
        provenance = build_provenance("ctc", image_count=image_count, seconds=self.recognizer_seconds)
        model_files.export_recognizer(recognizer_directory, self.recognizer, line_images, _DETECTOR_NAME, provenance)


def _sample_page_images(mixture: SampleMixture, rng: Rng) -> torch.Tensor:
    """Return detector inputs from `mixture`, of shape (N, PAGE_SIZE, PAGE_SIZE)."""
    batches = itertools.islice(mixture.generate_page_batches(rng), _SAMPLE_PAGE_BATCH_COUNT)
    return torch.cat([images for images, _ in batches])


def _open_networks(detector_directory: Path, recognizer_directory: Path) -> OcrNetworks:
    catalog = Catalog(Settings(device="cpu"))
    directories = {_DETECTOR_NAME: detector_directory, BUNDLED_READER_NAME: recognizer_directory}
    options = ReadOptions(model=BUNDLED_READER_NAME)
    return OcrPredictor.from_catalog(catalog, lambda name: catalog.open(directories[name], Model), options).networks


def _add_real_cells(
    mixture: SampleMixture, detector: DetectorFunction, recognizer: RecognizerFunction
) -> SampleMixture:
    """Return `mixture` with the training splits of the register and rainfall cells, whose labels are located."""
    registers = []
    for cell in real_datasets.load_register_cells("train"):
        page = Pyramid(decode_opaque_gray(open_source(cell.file)))
        lines = align_labels(page, cell.lines, detector, recognizer, digits_only=True)
        registers += [line for line in lines if line.loss < _MAX_ALIGNMENT_LOSS]
    sheets = (align_sheet(cells, detector, recognizer) for cells in real_datasets.load_rainfall_sheets("train"))
    return replace(mixture, registers=registers, sheets=list(filter(None, sheets)))
