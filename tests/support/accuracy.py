"""Measures a classifier's accuracy and abstention through a server's HTTP API.

In every function, `client` is a client of that server and `model` is the name of a model on it.
"""

import itertools
from collections.abc import Iterable
from pathlib import Path

import httpx
import numpy as np

from app.evaluation.metrics import Evaluation
from app.runtime.card import Metrics
from app.runtime.prediction import Prediction
from app.runtime.sources import open_source
from tests.support.images import compose_digit_line, encode_image, read_files
from training.data import public
from training.data.image_set import ImageSet
from training.recipes import get_recipe

_BATCH_SIZE = 100
_DIGITS_PER_LINE = 5


def evaluate_model(client: httpx.Client, model: str, images: ImageSet) -> Evaluation:
    """Compare the predictions for `images` with their labels."""
    return Evaluation.from_predictions(images, _fetch_predictions(client, model, read_files(images)))


def evaluate_test_split(client: httpx.Client, model: str) -> Metrics:
    """Return the metrics on the test split of the model's recipe."""
    return evaluate_model(client, model, get_recipe(model).data.test()).compute_metrics("")


def evaluate_pen_scans(client: httpx.Client, model: str = "mnist-cnn") -> Metrics:
    """Return the metrics on the test split of the scanned handwritten digits."""
    return evaluate_model(client, model, public.load_digit_scans(test=True)).compute_metrics("")


def evaluate_other_photos(client: httpx.Client, model: str) -> tuple[float, float, float]:
    """Return three fractions of the photos from sources other than Corel.

    They are: in-distribution photos with a correct label and with a wrong one, and out-of-distribution ones with none.
    """
    evaluation = evaluate_model(client, model, public.load_other_photos(test=True))
    metrics = evaluation.compute_metrics("")
    return (
        metrics.labelled_rightly,
        metrics.labelled_wrongly,
        1 - evaluation.has_label[~evaluation.is_in_distribution].mean(),
    )


def measure_corel_recalls(client: httpx.Client, model: str) -> tuple[float, float]:
    """Return the fractions of Corel's test split that get the correct label: of `africa`, and of the other classes."""
    images = public.load_corel(test=True)
    evaluation = evaluate_model(client, model, images)
    is_correct = evaluation.is_correct & evaluation.has_label
    is_africa = images.labels == images.classes.index("africa")
    return float(is_correct[is_africa].mean()), float(is_correct[~is_africa].mean())


def measure_labelled_fraction(client: httpx.Client, model: str, images: ImageSet) -> float:
    """Return the fraction of `images` that get any label."""
    return _measure_labelled_files(client, model, read_files(images))


def measure_labelled_paths(client: httpx.Client, model: str, paths: Iterable[Path]) -> float:
    """Return the fraction of the images at `paths` that get any label."""
    return _measure_labelled_files(client, model, (path.read_bytes() for path in paths))


def measure_labelled_noise(client: httpx.Client, model: str = "mnist-cnn", count: int = 100) -> float:
    """Return the fraction of noise images that get any label, with `count` images of each of nine distributions."""
    rng = np.random.default_rng(0)
    batches: list[np.ndarray] = [rng.uniform(0, 256, (count, size, size)) for size in (20, 28, 64)]
    batches += [rng.normal(mean, 80, (count, 28, 28)) for mean in (0, 128, 255)]
    batches += [255 * (rng.random((count, 28, 28)) < density) for density in (0.2, 0.5, 0.8)]
    files = (encode_image(image.clip(0, 255).astype(np.uint8)) for batch in batches for image in batch)
    return _measure_labelled_files(client, model, files)


def measure_exact_match_rate(client: httpx.Client, count: int, model: str = "mnist-cnn") -> float:
    """Return the fraction of `count` five-digit numbers, composed of scanned digits, that are read exactly."""
    scans = public.load_digit_scans(test=True)
    rng = np.random.default_rng(0)
    correct_count = 0
    for indices in rng.integers(len(scans), size=(count, _DIGITS_PER_LINE)).tolist():
        line = compose_digit_line([open_source(scans.sources[index]).opaque(200) for index in indices], rng)
        text = client.post("/v1/digits/read", params={"model": model}, content=encode_image(line)).json()["text"]
        correct_count += text == "".join(map(str, scans.labels[indices]))
    return correct_count / count


def _fetch_predictions(client: httpx.Client, model: str, files: Iterable[bytes]) -> list[Prediction]:
    batches = itertools.batched((("file", file) for file in files), _BATCH_SIZE, strict=False)
    responses = (client.post(f"/v1/models/{model}/batch", files=batch).raise_for_status() for batch in batches)
    return [result["prediction"] for response in responses for result in response.json()["results"]]


def _measure_labelled_files(client: httpx.Client, model: str, files: Iterable[bytes]) -> float:
    return float(np.mean([prediction["label"] is not None for prediction in _fetch_predictions(client, model, files)]))
