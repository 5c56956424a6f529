"""Selects and uploads examples for few-shot models."""

import random
from collections.abc import Mapping, Sequence
from pathlib import Path

import httpx

FilesByClass = Mapping[str, Sequence[Path]]


def sample_examples(classes: FilesByClass, count: int, seed: int) -> tuple[FilesByClass, dict[Path, str]]:
    """Return `count` random examples of each of `classes`, and the class of every remaining file."""
    rng = random.Random(seed)
    examples = {label: rng.sample(paths, count) for label, paths in classes.items()}
    return examples, {path: label for label, paths in classes.items() for path in paths if path not in examples[label]}


def upload_examples(client: httpx.Client, model: str, examples: FilesByClass) -> None:
    """Add `examples` to the few-shot model named `model`, in one request a class."""
    for label, paths in examples.items():
        parts = [("file", path.read_bytes()) for path in paths]
        client.post(f"/v1/models/{model}/examples", params={"label": label}, files=parts).raise_for_status()
