"""Measures labels in words, and few-shot models that use their class names, over HTTP with default settings.

The comparison with transformers needs wrk, and TRANSFORMERS_PYTHON: a Python that has transformers, torch,
sentencepiece, protobuf, Pillow, FastAPI and uvicorn. Without that variable the page omits it.
"""

import contextlib
import functools
import itertools
import os
import random
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import httpx
import numpy as np
from loky import cpu_count

from app.settings import Settings
from benchmarks.few_shot import FilesByClass, sample_examples, upload_examples
from benchmarks.results import ResultsPage, format_percentages
from benchmarks.servers import create_home, serve, wait_until_idle
from benchmarks.steps import Steps, run_steps
from benchmarks.workloads import list_files_by_directory, make_workload
from benchmarks.wrk import run_wrk
from tests.support.load import API_KEY
from tests.support.processes import BIN, ServerProcess, build_environment, find_free_port, start_server

_ROUTE = "/v1/photos/classify"
_BATCH_SIZE = 20
_TIMEOUT_SECONDS = 600  # so that accuracy can be measured on a busy machine
_SEEDS = range(5)
_LABEL_SETS = ("flowers", "objects", "scenes")
_COVERED_SUBJECTS = {"objects": "chair"}  # by the label `windsor_chair`
_EXAMPLE_COUNTS = {"flowers": 3, "scenes": 3, "waste": 10}
_COREL_EXAMPLE_COUNT = 10
_COREL_POOL_SIZE = 20  # the examples are drawn from this many photos of each class
_SPEED_LABEL_COUNT = 10
_CONNECTION_COUNT = 8
_LOAD_SECONDS = int(os.environ.get("LOAD_SECONDS", "60"))


@contextlib.contextmanager
def _serve_with_cache(**settings: Any) -> Iterator[httpx.Client]:
    """Yield a client of a server that has both hub models, and remembers each photo's embeddings."""
    port = find_free_port()
    command = [BIN / "uvicorn", "benchmarks.embedding_cache:create_caching_app", "--factory", "--port", port]
    with create_home(with_dinov2=True, with_siglip=True) as home:
        env = build_environment(home, api_key=API_KEY, max_queue_seconds=_TIMEOUT_SECONDS, **settings)
        with (
            start_server(command, port, home / "log", env, "/health/ready") as server,
            server.create_client(API_KEY) as client,
        ):
            client.timeout = httpx.Timeout(_TIMEOUT_SECONDS)
            yield client


def _classify_photos(client: httpx.Client, photos: Iterable[Path], **parameters: Any) -> list[Any]:
    predictions = []
    for batch in itertools.batched(photos, _BATCH_SIZE, strict=False):
        files = [("file", photo.read_bytes()) for photo in batch]
        response = client.post(f"{_ROUTE}/batch", params=parameters, files=files).raise_for_status()
        predictions += [result["prediction"] for result in response.json()["results"]]
    return predictions


def _label_photos(classes: FilesByClass) -> dict[Path, str]:
    return {photo: label for label, photos in classes.items() for photo in photos}


def _list_outside_photos(dataset: str) -> list[Path]:
    subjects = _label_photos(list_files_by_directory("other-photos/outside"))
    return [photo for photo, subject in subjects.items() if subject != _COVERED_SUBJECTS.get(dataset)]


def _score_photos(
    client: httpx.Client, labels_by_photo: Mapping[Path, str], outside_photos: Sequence[Path], **parameters: Any
) -> list[float]:
    """Return the fractions with the right first candidate, the right label and a wrong one, then of `outside_photos`
    with any label."""
    predictions = _classify_photos(client, labels_by_photo, **parameters)
    top_labels = np.array([prediction["candidates"][0]["label"] for prediction in predictions])
    is_correct = top_labels == list(labels_by_photo.values())
    is_labelled = np.array([prediction["label"] is not None for prediction in predictions])
    outside_predictions = _classify_photos(client, outside_photos, **parameters)
    return [
        *(float(mask.mean()) for mask in (is_correct, is_correct & is_labelled, ~is_correct & is_labelled)),
        statistics.fmean(prediction["label"] is not None for prediction in outside_predictions),
    ]


def _measure_labels() -> dict[str, list[float]]:
    """Return the result of `_score_photos` for each set, whose directories' names are the labels."""
    rows = {}
    with _serve_with_cache() as client:
        for dataset in _LABEL_SETS:
            classes = list_files_by_directory(f"teaching/{dataset}")
            rows[dataset] = _score_photos(
                client, _label_photos(classes), _list_outside_photos(dataset), labels=list(classes)
            )
    return rows


def _measure_near_misses() -> float:
    """Return the fraction of the everyday photos that get one of ten labels, which name other everyday photos."""
    photos = sorted((Settings().datasets / "everyday-photos").glob("*.jpg"))
    fractions = []
    with _serve_with_cache() as client:
        for seed in _SEEDS:
            named_photos = random.Random(seed).sample(photos, _SPEED_LABEL_COUNT)
            other_photos = [photo for photo in photos[seed :: len(_SEEDS)] if photo not in named_photos]
            predictions = _classify_photos(client, other_photos, labels=[photo.stem for photo in named_photos])
            fractions.append(statistics.fmean(prediction["label"] is not None for prediction in predictions))
    return statistics.fmean(fractions)


def _draw_examples(dataset: str, seed: int) -> tuple[FilesByClass, dict[Path, str]]:
    """Return the examples of one draw, and the label of each photo to ask about."""
    if dataset != "corel":
        return sample_examples(list_files_by_directory(f"teaching/{dataset}"), _EXAMPLE_COUNTS[dataset], seed)
    pools = {label: photos[:_COREL_POOL_SIZE] for label, photos in list_files_by_directory("corel1000").items()}
    examples, _ = sample_examples(pools, _COREL_EXAMPLE_COUNT, seed)
    return examples, _label_photos(list_files_by_directory("other-photos/in-class"))


def _measure_teaching(*, use_class_names: bool) -> dict[str, list[float]]:
    """Return, for each set, the means of `_score_photos` over the draws, then the fraction that used the names."""
    rows = {}
    with _serve_with_cache(use_class_names=use_class_names) as client:
        for dataset in ("corel", *_EXAMPLE_COUNTS):
            draws = []
            for seed in _SEEDS:
                model = f"{dataset}-{seed}"
                examples, labels_by_photo = _draw_examples(dataset, seed)
                upload_examples(client, model, examples)
                uses_names = client.get(f"/v1/models/{model}/review").json()["class_names"] == "used"
                scores = _score_photos(client, labels_by_photo, _list_outside_photos(dataset), model=model)
                draws.append([*scores, uses_names])
            rows[dataset] = np.mean(draws, axis=0).tolist()
    return rows


@contextlib.contextmanager
def _serve_peer(worker_count: int, thread_count: int) -> Iterator[ServerProcess]:
    port = find_free_port()
    command = [os.environ["TRANSFORMERS_PYTHON"], "-m", "uvicorn", "benchmarks.peers.with_siglip:app", "--port", port]
    command += ["--workers", worker_count, "--no-access-log", "--timeout-worker-healthcheck", 120]
    env = os.environ | {"OMP_NUM_THREADS": str(thread_count)}
    with create_home() as home, start_server(command, port, home / "log", env, "/docs") as server:
        yield server


def _measure_peer_accuracy() -> dict[str, float]:
    """Return the fraction of each set for which the peer's first candidate is right."""
    accuracies = {}
    with _serve_peer(1, cpu_count()) as server, server.create_client() as client:
        for dataset in _LABEL_SETS:
            classes = list_files_by_directory(f"teaching/{dataset}")
            accuracies[dataset] = statistics.fmean(
                client.post("/cached", params={"labels": list(classes)}, content=photo.read_bytes()).json()["label"]
                == label
                for photo, label in _label_photos(classes).items()
            )
    return accuracies


def _measure_rate(server: ServerProcess, route: str) -> float:
    """Return the requests per second of `route`, with ten labels and their photos."""
    classes = dict(itertools.islice(list_files_by_directory("teaching/objects").items(), _SPEED_LABEL_COUNT))
    query = urlencode({"labels": list(classes)}, doseq=True)
    workload = make_workload(f"{route}?{query}", [photo.read_bytes() for photo in _label_photos(classes)])
    for _ in range(_CONNECTION_COUNT):  # each connection may reach another worker, which then embeds the labels
        with server.create_client(API_KEY) as client:
            client.post(workload.path, content=workload.bodies[0], timeout=_TIMEOUT_SECONDS).raise_for_status()
    rate = run_wrk(server.port, workload, connections=_CONNECTION_COUNT, seconds=_LOAD_SECONDS).rate
    wait_until_idle(server)
    return rate


def _measure_own_speed() -> list[float]:
    """Return the requests per second, and the server's memory in MB before and after the load."""
    with create_home(with_siglip=True) as home, serve(home) as (server, _):
        idle_mb = server.measure_pss_mb()
        return [_measure_rate(server, _ROUTE), idle_mb, server.measure_pss_mb()]


def _measure_peer_speed() -> dict[str, float]:
    """Return the requests per second of each of the peer's routes, in the better of two configurations."""
    rates = {"/cached": 0.0, "/pipeline": 0.0}
    for worker_count, thread_count in ((cpu_count(), 1), (1, cpu_count())):
        with _serve_peer(worker_count, thread_count) as server:
            for route in rates:
                rates[route] = max(rates[route], _measure_rate(server, route))
    return rates


def _add_comparison(page: ResultsPage, results: Mapping[str, Any]) -> None:
    rate, idle_mb, loaded_mb = results["speed"]
    peer_rates = results["peer-speed"]
    page.add_text(
        "The peer is the same model in transformers, in float32 at 224 pixels, behind FastAPI, with the better of one "
        "worker for each core and one thread for each core. Requests have ten labels."
    )
    page.add_table(
        ["Server", "Requests a second", "Fivesight's lead"],
        [
            ["Fivesight", f"{rate:.2f}", ""],
            *(
                [title, f"{peer_rates[route]:.2f}", f"{rate / peer_rates[route]:.1f}x"]
                for route, title in {"/pipeline": "The pipeline", "/cached": "With cached text embeddings"}.items()
            ),
        ],
    )
    page.add_text(f"Fivesight's processes took {idle_mb:,.0f} MB before the load, and {loaded_mb:,.0f} MB after it.")
    page.add_table(
        ["First candidate right", "Fivesight", "transformers"],
        [
            [name.title(), *format_percentages([results["labels"][name][0], results["peer-accuracy"][name]])]
            for name in _LABEL_SETS
        ],
    )


def _write_page(results: Mapping[str, Any]) -> None:
    header = ["First candidate right", "Labelled rightly", "Labelled wrongly", "Outside photos labelled"]
    page = ResultsPage("labels", "Labels in words")
    page.add_text(
        "Through HTTP with default settings. The server remembers embeddings here, which changes no answer. The "
        "outside photos are 60 of aeroplanes, chairs, laptops and watches. The chairs are left out for the objects, "
        "one of which is a Windsor chair.",
        "## No examples",
        "The labels are the directories' names: 5 kinds of flower (300 photos), 30 of object (450) and 6 of scene "
        '(240). The limit for "none of these" was checked on the everyday photos, under their own names and under '
        "general ones. A first version of it, and the prompt, came from samples of the sets below. Its rise above ten "
        "labels was fitted on the everyday photos, after a fixed limit had labelled 8.9% of the outside photos for the "
        "objects. It did not lower that figure.",
    )
    page.add_table(
        ["Set", *header], [[name.title(), *format_percentages(row)] for name, row in results["labels"].items()]
    )
    page.add_text(
        "Closer subjects are harder to reject. With the names of ten of 599 everyday photos as labels, "
        f"{results['near-misses']:.1%} of the other photos got a label.",
        "## Taught, with the classes' names",
        "The mean of five draws. A model of Corel's ten classes is asked about 88 photos from other sources, and each "
        "other model about the rest of its set. The constants for names were chosen on CIFAR-10 and the everyday "
        "photos.",
    )
    example_counts = {"corel": _COREL_EXAMPLE_COUNT, **_EXAMPLE_COUNTS}
    page.add_table(
        ["Set", "Examples a class", "Names", *header],
        [
            [
                name.title(),
                count,
                f"Used by {round(row[-1] * len(_SEEDS))} of {len(_SEEDS)}" if step == "taught" else "Off",
                *format_percentages(row[:-1]),
            ]
            for name, count in example_counts.items()
            for step in ("taught", "taught-without-names")
            for row in [results[step][name]]
        ],
    )
    page.add_text("## Beside transformers")
    if "speed" in results:
        _add_comparison(page, results)
    else:
        page.add_text("Not measured: TRANSFORMERS_PYTHON was not set.")
    page.write()


def main() -> None:
    steps: Steps = {
        "labels": _measure_labels,
        "near-misses": _measure_near_misses,
        "taught": functools.partial(_measure_teaching, use_class_names=True),
        "taught-without-names": functools.partial(_measure_teaching, use_class_names=False),
    }
    if "TRANSFORMERS_PYTHON" in os.environ:
        steps |= {
            "speed": _measure_own_speed,
            "peer-speed": _measure_peer_speed,
            "peer-accuracy": _measure_peer_accuracy,
        }
    if results := run_steps(steps):
        _write_page(results)


if __name__ == "__main__":
    main()
