"""Benchmarks number reading through a real server against RapidOCR: accuracy, calibration, fine-tuning and latency."""

import csv
import re
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np

from app.evaluation.metrics import compute_calibration_error
from benchmarks.peer_servers import RAPIDOCR, RAPIDOCR_SPIN_SECONDS
from benchmarks.results import ResultsPage
from benchmarks.timing import measure_ms
from tests.support import exact_text
from tests.support.processes import BIN, build_environment, start_fivesight, wait_until
from tests.support.reading import (
    EvaluationSet,
    fetch_response,
    fetch_texts,
    generate_field_set,
    generate_printed_set,
    load_labelled_set,
    load_negative_sets,
)
from training.data import public
from training.ocr import fields, real_datasets
from training.ocr.label_files import extract_digits, read_labels

_CLIENT_COUNT = 8


def _fetch_peer_text(peer: httpx.Client, file: bytes, is_cropped: bool) -> str:
    """Return RapidOCR's text for `file` with words removed, so that they do not count as errors."""
    text = peer.post(RAPIDOCR.path, content=file, params={"crop": is_cropped}).raise_for_status().json()["text"]
    text = re.sub(r"(?<=-)[A-Z]{3} ?", "", text)  # a currency code after a minus
    text = re.sub(r"(?<=\d) ?[xX] ?(?=[\d(])", "×", text).replace("½", " 1/2")
    token_lines = (re.sub(r"[^\W\d]+[.:]?", " ", line).split() for line in text.splitlines())
    number_lines = (" ".join(filter(extract_digits, tokens)) for tokens in token_lines)
    return "\n".join(filter(None, number_lines))


def _measure_accuracy_and_latency(dataset: EvaluationSet, client: httpx.Client, peer: httpx.Client) -> list[object]:
    """Return the table cells for `dataset`. Requests alternate, so that drift in machine speed affects both alike."""
    texts = []
    peer_texts = []
    latencies = []
    peer_latencies = []
    for file in dataset.files:
        start_time = time.perf_counter()
        texts.append(fetch_response(client, file)["text"])
        peer_start_time = time.perf_counter()
        peer_texts.append(_fetch_peer_text(peer, file, dataset.is_cropped))
        peer_latencies.append(time.perf_counter() - peer_start_time)
        latencies.append(peer_start_time - start_time)
        time.sleep(RAPIDOCR_SPIN_SECONDS)
    mean_ms = 1e3 * statistics.mean(latencies)
    peer_mean_ms = 1e3 * statistics.mean(peer_latencies)
    counts = dataset.score(texts)
    return [
        counts.expected_count,
        counts,
        dataset.score(fetch_texts(client, dataset.files, threshold=0)),
        dataset.score(peer_texts),
        f"{mean_ms:.1f}",
        f"{peer_mean_ms:.0f}",
        f"{peer_mean_ms / mean_ms:.1f}x",
    ]


def _measure_exact_text(
    dataset: exact_text.ExactSet, is_cropped: bool, client: httpx.Client, peer: httpx.Client
) -> list[object]:
    """Return the table cells for the exact lines of `dataset`. `is_cropped` lets RapidOCR skip its detector."""
    outcomes = dataset.score(fetch_texts(client, dataset.files))
    peer_texts = [_fetch_peer_text(peer, file, is_cropped) for file in dataset.files]
    return [outcomes.expected_count, outcomes, dataset.score(list(map(_normalize_peer_notation, peer_texts)))]


def _normalize_peer_notation(text: str) -> str:
    """Rewrite RapidOCR's `text` as the labels are written, so that it loses nothing for a difference of notation."""
    text = re.sub(r"[$€£]", "", text)
    text = re.sub(r"(?<=\d) +(?=\d/\d)", "+", text)
    return re.sub(r"(?<=\d) (?=\d{3},)", "", text)


def _measure_throughput(crops: list[bytes], client: httpx.Client, peer: httpx.Client) -> list[object]:
    """Return the table cells for each server's crops per second with concurrent clients, and their ratio."""

    def measure_rate(send_request: Callable[[bytes], object]) -> float:
        with ThreadPoolExecutor(_CLIENT_COUNT) as pool:
            return 1e3 * len(crops) / measure_ms(lambda: list(pool.map(send_request, crops)))

    rate = measure_rate(lambda file: fetch_response(client, file))
    peer_rate = measure_rate(lambda file: _fetch_peer_text(peer, file, is_cropped=True))
    return [f"{rate:.0f}", f"{peer_rate:.0f}", f"{rate / peer_rate:.1f}x"]


def _measure_calibration(dataset: EvaluationSet, client: httpx.Client) -> list[object]:
    """Return the table cells for the mean confidence, accuracy and calibration error of the predicted lines."""
    normalize = extract_digits if dataset.digits_only else str
    confidences = []
    is_correct = []
    for file, expected_lines in zip(dataset.files, dataset.labels, strict=True):
        for line in fetch_response(client, file, threshold=0)["lines"]:
            confidences.append(line["confidence"])
            is_correct.append(normalize(line["text"]) in map(normalize, expected_lines))
    error = compute_calibration_error(np.array(confidences), np.array(is_correct))
    return [f"{np.mean(confidences):.1%}", f"{np.mean(is_correct):.1%}", f"{error:.3f}"]


def _measure_fine_tuning(home: Path, client: httpx.Client, test_cheques: EvaluationSet) -> list[object]:
    """Fine-tune on the tuning cheques into `home`, and return the table cells for its time and its test scores."""
    data_directory = home / "cheques"
    data_directory.mkdir()
    with (data_directory / "labels.csv").open("w", newline="") as label_file:
        for cheque in real_datasets.load_cheque_amounts(test=False):
            shutil.copy(cheque.file, data_directory)
            csv.writer(label_file).writerow([cheque.file.name, *cheque.lines])
    command = [str(BIN / "fivesight-train"), "numbers", str(data_directory), "--name", "cheques"]
    seconds = measure_ms(lambda: subprocess.run(command, env=build_environment(home), check=True)) / 1e3
    wait_until(lambda: client.get("/v1/models/cheques").is_success)
    return [
        f"{seconds:.0f}",
        test_cheques.score(fetch_texts(client, test_cheques.files, model="cheques")),
        test_cheques.score(fetch_texts(client, test_cheques.files, model="cheques", threshold=0)),
    ]


def main() -> None:
    page = ResultsPage("reading", "Reading numbers")
    pages = read_labels(public.get_handwriting_path("pages"))
    cheques = load_labelled_set(real_datasets.load_cheque_amounts(test=True), is_cropped=True)
    datasets = {
        "Phone photos and tally forms": load_labelled_set(pages),
        "Hard forms": load_labelled_set(read_labels(public.get_handwriting_path("forms"))),
        "Register cells, from other books": load_labelled_set(real_datasets.load_register_cells("test")),
        "Cheque amounts, not tuned on": cheques,
        **{f"Fields: {kind}": generate_field_set(kind, 100, test=True) for kind in fields.FIELD_KINDS},
        "Print, with units or words": generate_printed_set(200),
    }
    RAPIDOCR.install()
    with (
        tempfile.TemporaryDirectory() as home,
        start_fivesight(Path(home)) as server,
        server.create_client(Path(home, "api-key").read_text().strip()) as client,
        RAPIDOCR.serve(Path(home)) as peer_server,
        peer_server.create_client() as peer,
    ):
        _measure_accuracy_and_latency(load_labelled_set(pages[:2]), client, peer)  # warm-up
        page.add_text(
            "## Beside RapidOCR",
            "Each cell is right / wrong, in per cent of the true lines. A line is right if it has no `?` and its "
            "digits, in order, are a true line's; for the fields, its whole text. It is wrong if it has no `?` and is "
            "no true line. Times are mean milliseconds through HTTP, one request at a time, for which Fivesight uses "
            "one core and RapidOCR 3.10 all. On cheques and fields RapidOCR runs its recogniser alone. "
            "[The manual](../reading.md#how-it-was-measured) says what each set is.",
        )
        header = [
            "Images",
            "Lines",
            "Fivesight",
            "With `threshold=0`",
            "RapidOCR",
            "Fivesight, ms",
            "RapidOCR, ms",
            "As fast",
        ]
        rows = [[title, *_measure_accuracy_and_latency(dataset, client, peer)] for title, dataset in datasets.items()]
        page.add_table(header, rows)

        page.add_text(
            "## Exact text",
            "Each cell is right / wrong / missed, in per cent of the true lines, with every sign, point and space "
            "scored. The rest holds a `?`.",
        )
        exact_sets = {
            "Phone photos and tally forms": (exact_text.load_handwritten_pages(), False),
            "Printed amounts": (exact_text.generate_printed_amounts(5, test=True), False),
            "Meter displays": (exact_text.load_lcd_readings(test=True), True),
            "Half marks": (exact_text.load_half_marks(test=True), True),
        }
        rows = [[title, *_measure_exact_text(*arguments, client, peer)] for title, arguments in exact_sets.items()]
        page.add_table(["Images", "Lines", "Fivesight", "RapidOCR"], rows)

        page.add_text(
            "## Crops a second", f"The cheques from {_CLIENT_COUNT} clients at once, so that both use every core."
        )
        page.add_table(["Fivesight", "RapidOCR", "As fast"], [_measure_throughput(cheques.files, client, peer)])

        page.add_text("## Calibration", "Of each line's confidence, with `threshold=0`, over ten equal bins.")
        rows = [[title, *_measure_calibration(dataset, client)] for title, dataset in datasets.items()]
        page.add_table(["Images", "Mean confidence", "Right", "Calibration error"], rows)

        page.add_text("## Images with no number", "Some of the photos do show a number, on a sign or a shirt.")
        rows = []
        for title, files in load_negative_sets().items():
            false_positive_rate = sum(map(bool, fetch_texts(client, files))) / len(files)
            rows.append([title, len(files), f"{false_positive_rate:.1%}"])
        page.add_table(["Images", "Count", "Given any text, even with a `?`"], rows)

        page.add_text("## After adapting", "`fivesight-train numbers` on the 500 cheques, scored on the other 200.")
        rows = [_measure_fine_tuning(Path(home), client, cheques)]
        page.add_table(["Seconds", "Right / wrong", "With `threshold=0`"], rows)
    page.write()


if __name__ == "__main__":
    main()
