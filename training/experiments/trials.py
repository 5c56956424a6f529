"""Runs trials in parallel and stores each result, so that an interrupted run resumes. Also the trials' data loading."""

import functools
import json
from collections.abc import Callable, Iterable
from concurrent.futures import as_completed
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from loky import get_reusable_executor

from app.runtime.card import compute_checksum
from app.runtime.process import configure_process
from app.runtime.progress import Progress
from app.runtime.sources import open_source
from app.vision.preprocessors import Preprocessor
from training.data.image_set import ImageSet, split_holdout
from training.methods.backprop import TrainingConfig
from training.methods.contract import Examples, compute_outputs

TrialResult = dict[str, Any]
ResultsByCase = dict[Any, list[TrialResult]]
"""The results of each case, one for each seed."""

_SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_WORKER_IDLE_TIMEOUT_SECONDS = 60
# loky would take the data sets that a worker caches for a leak, and restart it.
_NO_RESTART_ENVIRONMENT = {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e12"}
_QUICK_IMAGE_COUNT = 160


@dataclass(frozen=True)
class Budget:
    """How much training each trial gets. Its `repr` is part of the key of a stored result."""

    quick: bool = False
    """A smoke test: one repeat, a small sample of the data and one epoch."""
    epochs: float = 1.0
    """The factor for every experiment's number of epochs."""

    def scale_count(self, full_count: int) -> int:
        """Return the number of epochs or steps to run instead of `full_count`. It is at least 1."""
        return 1 if self.quick else max(1, round(full_count * self.epochs))

    def scale_config(self, config: TrainingConfig) -> TrainingConfig:
        """Return `config` with its epochs and minimum steps scaled."""
        return replace(config, epochs=self.scale_count(config.epochs), min_steps=self.scale_count(config.min_steps))


Trial = Callable[[Budget, int, Any], TrialResult]
"""A module-level function of (budget, seed, case) that returns JSON-serializable measurements."""


@dataclass(frozen=True)
class TrialRunner:
    """Runs trials in one single-threaded process for each core, and stores the results in `output_directory`."""

    output_directory: Path
    budget: Budget
    repeat_count_override: int | None
    progress: Progress

    def run_experiment(self, name: str, trial: Trial, cases: Iterable[Any], repeat_count: int) -> ResultsByCase:
        """Return the results of `trial` for each of `cases` and each of `repeat_count` seeds.

        A trial runs only if no result is stored for its module, `name`, budget, case and seed.
        """
        cases = list(cases)
        seeds = range(self.repeat_count_override or (1 if self.budget.quick else repeat_count))
        paper = trial.__module__.rpartition(".")[2]
        paths = {(case, seed): self._get_result_path(paper, name, case, seed) for seed in seeds for case in cases}
        executor = get_reusable_executor(
            env=_SINGLE_THREAD_ENVIRONMENT | _NO_RESTART_ENVIRONMENT, timeout=_WORKER_IDLE_TIMEOUT_SECONDS
        )
        futures = [
            executor.submit(_run_and_store_trial, path, trial, self.budget, seed, case)
            for (case, seed), path in paths.items()
            if not path.exists()
        ]
        try:
            for future in self.progress(as_completed(futures), len(futures), f"{paper} {name}"):
                future.result()
        except BaseException:
            executor.shutdown(kill_workers=True)
            raise
        return {case: [json.loads(paths[case, seed].read_text()) for seed in seeds] for case in cases}

    def _get_result_path(self, paper: str, name: str, case: Any, seed: int) -> Path:
        key = compute_checksum(repr((name, self.budget, case, seed)).encode())[:16]
        return self.output_directory / ".trials" / paper / f"{key}.json"


def _run_and_store_trial(path: Path, trial: Trial, budget: Budget, seed: int, case: Any) -> None:
    configure_process()
    torch.manual_seed(seed)
    result = trial(budget, seed, case)
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_suffix(".part")
    temporary_path.write_text(json.dumps(result))
    temporary_path.replace(path)


@functools.cache
def load_examples(
    budget: Budget, loader: Callable[..., ImageSet], preprocessor: Preprocessor | None = None, **loader_options: bool
) -> Examples:
    """Return the images of `loader(**loader_options)`, after `preprocessor` or else as the published arrays."""
    images = loader(**loader_options)
    if budget.quick:
        _, sample_indices = split_holdout(images.labels, min(1, _QUICK_IMAGE_COUNT / len(images)), 0)
        images = images.select(sample_indices)
    inputs = [preprocessor(open_source(source)) for source in images.sources] if preprocessor else images.sources
    return Examples(np.array(inputs), images.labels, images.classes)


def split_examples(examples: Examples, test_fraction: float, seed: int) -> tuple[Examples, Examples]:
    """Return a stratified random (train, test) split."""
    train_indices, test_indices = split_holdout(examples.labels, test_fraction, seed)
    return examples[train_indices], examples[test_indices]


def sample_per_class(labels: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Return `count` random indices for each class. For one `seed`, a larger sample contains every smaller one."""
    order = np.random.default_rng(seed).permutation(len(labels))
    return np.concatenate([order[labels[order] == label][:count] for label in np.unique(labels)])


def compute_accuracy(predictions: np.ndarray, labels: np.ndarray) -> float:
    """Return the percentage of `predictions` that equal `labels`."""
    return 100 * float((predictions == labels).mean())


def evaluate_network(network: torch.nn.Module, inputs: np.ndarray, labels: np.ndarray) -> float:
    """Return the accuracy in percent of `network`, which has the interface of `Fitted.network`."""
    logits, _ = compute_outputs(network, inputs)
    return compute_accuracy(logits.argmax(1).numpy(), labels)
