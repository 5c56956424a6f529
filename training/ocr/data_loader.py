"""Endless streams of training batches. One core renders samples more slowly than a GPU consumes them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset

from app.runtime.process import configure_process
from app.vision.decode import Pixels
from training.data.rng import Rng
from training.ocr import detector_loss, recognizer_loss
from training.ocr.glyphs import GlyphLibrary
from training.ocr.real_cells import AlignedCell, sample_cell_line, sample_cell_page
from training.ocr.real_displays import Meter, sample_meter_line, sample_meter_page
from training.ocr.real_samples import AlignedLine, sample_real_line, sample_real_page
from training.ocr.synthetic_lines import LineSample, synthesize_line
from training.ocr.synthetic_pages import PageSample, synthesize_page
from training.ocr.texts import choose_weighted

PAGE_BATCH_SIZE = 16
LINE_BATCH_SIZE = 48
_PAGE_SOURCE_WEIGHTS = {"synthetic": 82, "registers": 4, "sheets": 11, "meters": 3}
_LINE_SOURCE_WEIGHTS = {"synthetic": 76, "registers": 10, "sheets": 12, "meters": 2}


@dataclass(frozen=True)
class SampleMixture:
    """Synthetic samples from `glyphs` and `photos`, mixed with samples of the real sources that are not empty."""

    glyphs: GlyphLibrary
    photos: list[Pixels]
    registers: list[AlignedLine] = field(default_factory=list)
    sheets: list[list[AlignedCell]] = field(default_factory=list)
    meters: list[Meter] = field(default_factory=list)

    def sample_page(self, rng: Rng) -> PageSample:
        match choose_weighted(_PAGE_SOURCE_WEIGHTS, rng):
            case "registers" if self.registers:
                return sample_real_page(rng.choice(self.registers), rng)
            case "sheets" if self.sheets:
                return sample_cell_page(rng.choice(self.sheets), rng)
            case "meters" if self.meters:
                return sample_meter_page(rng.choice(self.meters), rng)
        return synthesize_page(self.glyphs, self.photos, rng)

    def sample_line(self, rng: Rng) -> LineSample:
        match choose_weighted(_LINE_SOURCE_WEIGHTS, rng):
            case "registers" if self.registers:
                return sample_real_line(rng.choice(self.registers), rng)
            case "sheets" if self.sheets:
                return sample_cell_line(rng.choice(rng.choice(self.sheets)), rng)
            case "meters" if self.meters:
                return sample_meter_line(rng.choice(self.meters), rng)
        return synthesize_line(self.glyphs, self.photos, rng)

    def generate_page_batches(self, rng: Rng) -> Iterator[tuple[Tensor, Tensor]]:
        return detector_loss.generate_page_batches(lambda: self.sample_page(rng), PAGE_BATCH_SIZE, rng)

    def generate_line_batches(self, rng: Rng) -> Iterator[tuple[LineSample, ...]]:
        return recognizer_loss.generate_line_batches(lambda: self.sample_line(rng), LINE_BATCH_SIZE, rng)


class _GeneratorDataset[Batch](IterableDataset[Batch]):
    def __init__(self, generate_batches: Callable[[Rng], Iterator[Batch]]) -> None:
        self._generate_batches = generate_batches

    def __iter__(self) -> Iterator[Batch]:
        return self._generate_batches(Rng(int(torch.randint(2**62, ()))))  # torch seeds each worker differently.


def stream_batches[Batch](
    generate_batches: Callable[[Rng], Iterator[Batch]], worker_count: int, prefetch_count: int = 2
) -> Iterator[Batch]:
    """Run `generate_batches` with distinct seeds in `worker_count` processes, or in this process if that is 0.

    Each worker keeps `prefetch_count` batches ready.
    """
    loader = DataLoader(
        _GeneratorDataset(generate_batches),
        batch_size=None,
        num_workers=worker_count,
        collate_fn=_collate_identity,
        worker_init_fn=_initialize_worker,
        prefetch_factor=prefetch_count if worker_count else None,
    )
    return iter(loader)


def _initialize_worker(worker_id: int) -> None:
    configure_process()


def _collate_identity[Batch](batch: Batch) -> Batch:
    """Return `batch` unchanged. The default collate function would convert every array to a tensor."""
    return batch
