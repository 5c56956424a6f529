"""Measures few-shot models over HTTP: accuracy against DINOv2 in torch, abstention, speed and crash safety."""

import contextlib
import functools
import itertools
import os
import random
import statistics
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import httpx
import numpy as np
from loky import cpu_count

from app.evaluation.metrics import compute_calibration_error
from app.evaluation.ridge import Ridge
from app.runtime.sources import open_source
from app.settings import Settings
from benchmarks.few_shot import sample_examples, upload_examples
from benchmarks.results import ResultsPage, format_percentages
from benchmarks.servers import create_home, serve
from benchmarks.steps import Steps, run_steps
from benchmarks.synthetic_data import fill_few_shot_model
from benchmarks.timing import measure_command
from benchmarks.workloads import copy_by_class, list_files_by_directory, make_workload
from benchmarks.wrk import run_wrk
from tests.support.images import encode_image
from tests.support.load import API_KEY, Workload
from tests.support.processes import BIN, ServerProcess, build_environment, find_free_port, start_server
from training.data import public

_EXAMPLES_PER_CLASS = {"flowers": 10, "objects": 5, "scenes": 10}
_MIN_EXAMPLES_PER_CLASS = 3
_SEEDS = range(5)
_KILL_COUNT = 20
_DATABASE_KINDS = ("SQLite", "PostgreSQL")
_WORKER_START_SECONDS = 5


def _classify(client: httpx.Client, model: str, photo: Path) -> Any:
    return client.post(f"/v1/photos/classify?model={model}", content=photo.read_bytes()).raise_for_status().json()


def _make_classify_workload(model: str, photos: Sequence[Path]) -> Workload:
    return make_workload(f"/v1/photos/classify?model={model}", [photo.read_bytes() for photo in photos])


def _score_draw(client: httpx.Client, dataset: str, example_count: int, seed: int) -> list[float]:
    """Teach a model from a draw of `dataset`. Return the accuracy table's figures, then whether it uses MobileNet."""
    examples, query_labels = sample_examples(list_files_by_directory(f"teaching/{dataset}"), example_count, seed)
    model = f"draw-{example_count}-{seed}"
    upload_examples(client, model, examples)
    predictions = [_classify(client, model, photo) for photo in query_labels]
    card = client.get(f"/v1/models/{model}").json()
    top_labels = np.array([prediction["candidates"][0]["label"] for prediction in predictions])
    is_correct = top_labels == list(query_labels.values())
    is_labelled = np.array([prediction["label"] is not None for prediction in predictions])
    outliers = itertools.chain(*list_files_by_directory("other-photos/outside").values())
    is_outlier_labelled = {photo: _classify(client, model, photo)["label"] is not None for photo in outliers}
    test_photos = set(public.load_other_photos(test=True).sources)
    return [
        *(mask.mean() for mask in (is_correct, is_correct & is_labelled, ~is_correct & is_labelled)),
        statistics.mean(is_outlier_labelled.values()),
        statistics.mean(is_outlier_labelled[photo] for photo in is_outlier_labelled if photo in test_photos),
        card["metrics"]["accuracy"],
        compute_calibration_error(np.array([prediction["confidence"] for prediction in predictions]), is_correct),
        card["embedder"] == "mobilenet",
    ]


def _measure_accuracy(dataset: str, *, with_dinov2: bool) -> dict[str, list[float]]:
    """Return the means of `_score_draw` over the seeds, by the number of examples a class."""
    port = find_free_port()
    example_counts = [_EXAMPLES_PER_CLASS[dataset], *([_MIN_EXAMPLES_PER_CLASS] if with_dinov2 else [])]
    command = [BIN / "uvicorn", "benchmarks.embedding_cache:create_caching_app", "--factory", "--port", port]
    with (
        create_home(with_dinov2=with_dinov2) as home,
        start_server(command, port, home / "log", build_environment(home, api_key=API_KEY), "/health/ready") as server,
        server.create_client(API_KEY) as client,
    ):
        return {
            str(count): np.mean([_score_draw(client, dataset, count, seed) for seed in _SEEDS], axis=0).tolist()
            for count in example_counts
        }


def _measure_peer_accuracy(dataset: str) -> float:
    """Return the top-1 accuracy on `dataset` of torch's embeddings with Fivesight's head, on the same draws."""
    from benchmarks.peers.with_dinov2 import embed_image

    classes = list_files_by_directory(f"teaching/{dataset}")
    class_names = list(classes)
    example_count = _EXAMPLES_PER_CLASS[dataset]
    embeddings = {photo: embed_image(photo.read_bytes()).numpy() for photo in itertools.chain(*classes.values())}
    is_correct = []  # Every draw has as many queries, so the overall mean equals the mean of the draws.
    for seed in _SEEDS:
        examples, query_labels = sample_examples(classes, example_count, seed)
        features = np.array([embeddings[photo] for photo in itertools.chain(*examples.values())])
        weights = Ridge(features, np.arange(len(features)) // example_count, len(classes)).weights
        for photo, label in query_labels.items():
            is_correct.append(class_names[np.argmax(embeddings[photo] @ weights)] == label)
    return float(np.mean(is_correct))


def _measure_teaching_seconds() -> dict[str, float]:
    """Return the seconds to teach 120 photos in six classes, by interface."""
    corel_classes = itertools.islice(list_files_by_directory("corel1000").items(), 6)
    classes = {label: paths[:20] for label, paths in corel_classes}
    with create_home(with_dinov2=True) as home:
        photos = list(itertools.chain(*classes.values()))
        directory = copy_by_class(photos, home / "photos")
        with serve(home) as (_, client):
            time.sleep(_WORKER_START_SECONDS)
            start_time = time.perf_counter()
            upload_examples(client, "over-http", classes)
            _classify(client, "over-http", photos[-20])
            http_seconds = time.perf_counter() - start_time
        env = build_environment(home, use_class_names=False) | {"HF_HUB_OFFLINE": "0"}
        teach_command = [BIN / "fivesight", "teach", "taught", directory]
        train_command = [BIN / "fivesight-train", "folder", directory, "--name", "it", "--task", "photos"]
        return {
            "HTTP, a request for each class, until the first answer": http_seconds,
            "`fivesight teach`": measure_command(teach_command, env).seconds,
            "`fivesight-train folder`, with torch": measure_command(train_command, env).seconds,
        }


@contextlib.contextmanager
def _create_database(kind: str) -> Iterator[str | None]:
    """Yield None for SQLite, or the URL of a temporary database on the server that FIVESIGHT_TEST_POSTGRES names."""
    if kind == "SQLite":
        yield None
        return
    import psycopg

    server_url = os.environ["FIVESIGHT_TEST_POSTGRES"]
    name = f"teaching_benchmark_{os.getpid()}"
    with psycopg.connect(server_url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
        try:
            yield f"{server_url.rpartition('/')[0]}/{name}"
        finally:
            connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


def _measure_adding(database_kind: str) -> list[float]:
    """Add single examples to a large model.

    Return the median and maximum milliseconds until it is refitted, the median until a prediction, and the PSS in MB.
    """
    first_photo, *photos = [paths[0] for paths in list_files_by_directory("teaching/objects").values()][:12]

    def add_and_classify(server: ServerProcess, photo: Path) -> tuple[float, float]:
        with server.create_client(API_KEY) as client:  # a new connection, which can reach any worker
            start_time = time.perf_counter()
            upload_examples(client, "large", {"7": [photo]})
            assert client.get("/v1/models/large").json()["embedder"] != "mobilenet"
            refit_time = time.perf_counter()
            assert _classify(client, "large", photo)["label"] == "7"
            return 1e3 * (refit_time - start_time), 1e3 * (time.perf_counter() - start_time)

    with create_home(with_dinov2=True) as home, _create_database(database_kind) as url:
        fill_few_shot_model(Settings(home=home, database_url=url), first_photo)
        with serve(home, database_url=url) as (server, _):
            time.sleep(_WORKER_START_SECONDS)
            # Loads the embedders in every worker.
            run_wrk(server.port, _make_classify_workload("large", [first_photo]), connections=8, seconds=4)
            time.sleep(2)
            refit_ms, total_ms = zip(*(add_and_classify(server, photo) for photo in photos), strict=True)
            return [statistics.median(refit_ms), max(refit_ms), statistics.median(total_ms), server.measure_pss_mb()]


def _measure_rate(server: ServerProcess, workload: Workload) -> float:
    time.sleep(_WORKER_START_SECONDS)
    run_wrk(server.port, workload, connections=16, seconds=3)  # warm-up
    time.sleep(4)
    return run_wrk(server.port, workload, connections=16, seconds=20).rate


def _measure_rates() -> dict[str, float]:
    """Return the requests per second of Fivesight and of two configurations of torch, by server title."""
    examples, query_labels = sample_examples(list_files_by_directory("teaching/flowers"), 10, seed=0)
    workload = _make_classify_workload("flowers", list(query_labels))
    with create_home(with_dinov2=True) as home:
        with serve(home) as (server, client):
            upload_examples(client, "flowers", examples)
            embedder = client.get("/v1/models/flowers").json()["embedder"]
            rates = {f"Fivesight, with `{embedder}`": _measure_rate(server, workload)}
        for worker_count, thread_count in ((cpu_count(), 1), (1, cpu_count())):
            port = find_free_port()
            command = [sys.executable, "-m", "uvicorn", "benchmarks.peers.with_dinov2:app", "--port", port]
            command += ["--workers", worker_count, "--no-access-log"]
            env = os.environ | {"OMP_NUM_THREADS": str(thread_count)}
            with start_server(command, port, home / "log", env, "/docs") as server:
                title = f"torch, {worker_count} x {thread_count} workers and threads"
                rates[title] = _measure_rate(server, Workload("/predict", workload.bodies))
    return rates


def _measure_crash_losses(database_kind: str) -> list[int]:
    """Kill a server repeatedly during uploads. Return the numbers of acknowledged examples and of lost ones."""
    classes = list_files_by_directory("corel1000")
    rng = random.Random(0)
    acknowledged_labels: dict[str, str] = {}
    pending_examples = ((label, paths[index]) for index in range(100) for label, paths in classes.items())
    with create_home() as home, _create_database(database_kind) as url:
        for _ in range(_KILL_COUNT):
            with serve(home, database_url=url, workers=1) as (server, client):
                kill_timer = threading.Timer(rng.uniform(0.05, 0.4), server.kill)
                with contextlib.suppress(httpx.TransportError):
                    for index, (label, photo) in enumerate(pending_examples):
                        response = client.post(f"/v1/models/it/examples?label={label}", content=photo.read_bytes())
                        acknowledged_labels[response.raise_for_status().json()["results"][0]["image"]] = label
                        if index == 0:
                            kill_timer.start()
                kill_timer.join()
        with serve(home, database_url=url, workers=1) as (_, client):
            examples = client.get("/v1/models/it/examples").json()["details"]
            assert client.get("/v1/models/it/review").json()["examples"] == len(examples)
            readable_labels = {
                example["image"]: example["label"]
                for example in examples
                if encode_image(open_source(client.get(example["image"]).content).opaque(224))
            }
    return [len(acknowledged_labels), len(acknowledged_labels.items() - readable_labels.items())]


def _report_accuracy(page: ResultsPage, results: Mapping[str, Any]) -> None:
    def format_rows(step: str, example_count: int | None = None) -> Iterator[list[str]]:
        for dataset, default_count in _EXAMPLES_PER_CLASS.items():
            count_text = str(example_count or default_count)
            *fractions, error, _ = results[f"{step}-{dataset}"][count_text]
            yield [dataset.title(), count_text, *format_percentages(fractions), f"{error:.3f}"]

    header = ["Set", "Examples a class", "First candidate right", "Labelled rightly", "Labelled wrongly"]
    header += ["Foreign photos labelled", "Of their unseen half", "The card's accuracy", "Calibration error"]
    mobilenet_count = sum(
        round(len(_SEEDS) * means[-1])
        for dataset in _EXAMPLES_PER_CLASS
        for means in results[f"accuracy-{dataset}"].values()
    )
    page.add_text(
        "## Accuracy",
        "Through HTTP with default settings and no negative examples; the mean of five draws. Each model is asked all "
        "photos of its set that it was not taught: 5 kinds of flower, 30 of object and 6 of scene. The foreign photos "
        "are 60 of aeroplanes, chairs, laptops and watches; one of the 30 objects is a Windsor chair. The server "
        f"remembers embeddings here, which changes no answer. It chose MobileNet for {mobilenet_count} of these "
        "models.",
        "The input size, the head's penalty and the limits were chosen on Corel, CIFAR-10 and other draws of these "
        "three sets, which share their photos with the draws below. With one limit for all classes, 20% of the foreign "
        "photos got an object's label. The tighter limit for narrow classes was then chosen on half of them.",
    )
    page.add_table(header, [*format_rows("accuracy"), *format_rows("accuracy", _MIN_EXAMPLES_PER_CLASS)])
    page.add_text("With MobileNet alone, as where the hub cannot be reached:")
    page.add_table(header, format_rows("offline"))
    page.add_text(
        "## Beside torch",
        "The peer is DINOv2-small in float32 at 224 pixels, in timm, with the pre-processing of its model card and our "
        "head, behind FastAPI. The first candidate is right, on the same draws:",
    )
    rows = [
        [name.title(), f"{results[f'accuracy-{name}'][str(count)][0]:.1%}", f"{results[f'peer-{name}']:.1%}"]
        for name, count in _EXAMPLES_PER_CLASS.items()
    ]
    page.add_table(["Set", "Fivesight", "torch"], rows)


def _report_speed_and_crashes(page: ResultsPage, results: Mapping[str, Any]) -> None:
    page.add_text("With flower photos from 16 connections:")
    page.add_table(["Server", "Requests a second"], ([name, f"{rate:.1f}"] for name, rate in results["rates"].items()))
    page.add_text("## Time", "Teaching 120 of Corel's photos in six classes, with the weights already fetched:")
    page.add_table(["Through", "Seconds"], ([name, f"{seconds:.1f}"] for name, seconds in results["teaching"].items()))
    page.add_text(
        "Adding a photo to a model of 100 classes and 10,000 examples, 11 times, in milliseconds. It is in use once "
        "the refitted model has given its card. Classifying the photo comes after that. The stored embeddings are "
        "synthetic."
    )
    page.add_table(
        ["Database", "Until in use, median", "Most", "Until its label, median", "The server's memory afterwards, MB"],
        ([kind, *(f"{value:.0f}" for value in results[f"adding-{kind}"])] for kind in _DATABASE_KINDS),
    )
    page.add_text(
        "## Crashes", f"The server is killed with SIGKILL {_KILL_COUNT} times while it is being taught, with MobileNet."
    )
    page.add_table(
        ["Database", "Examples acknowledged", "Lost"], ([kind, *results[f"crashes-{kind}"]] for kind in _DATABASE_KINDS)
    )


def main() -> None:
    datasets = list(_EXAMPLES_PER_CLASS)
    steps: Steps = {
        **{f"accuracy-{name}": functools.partial(_measure_accuracy, name, with_dinov2=True) for name in datasets},
        **{f"offline-{name}": functools.partial(_measure_accuracy, name, with_dinov2=False) for name in datasets},
        **{f"peer-{name}": functools.partial(_measure_peer_accuracy, name) for name in datasets},
        **{f"adding-{kind}": functools.partial(_measure_adding, kind) for kind in _DATABASE_KINDS},
        **{f"crashes-{kind}": functools.partial(_measure_crash_losses, kind) for kind in _DATABASE_KINDS},
        "teaching": _measure_teaching_seconds,
        "rates": _measure_rates,
    }
    results = run_steps(steps)
    if results is None:
        return
    page = ResultsPage("teaching", "Teaching")
    _report_accuracy(page, results)
    _report_speed_and_crashes(page, results)
    page.write()


if __name__ == "__main__":
    main()
