"""Compares the throughput of this checkout with that of another installation's command, route by route.

`python -m benchmarks.releases OTHER/.venv/bin/fivesight`. It needs FIVESIGHT_FACE_PACK, and writes no page. Both
servers run for the entire benchmark and take turns under load, so that drift in machine speed affects both alike.
"""

import contextlib
import itertools
import re
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, NamedTuple

import httpx
import typer

from app.settings import Settings
from benchmarks import workloads
from benchmarks.few_shot import sample_examples, upload_examples
from benchmarks.results import format_counts, format_table
from benchmarks.servers import create_home, serve, wait_until_idle
from benchmarks.workloads import make_workload, send_request, shuffle
from benchmarks.wrk import WrkResult, run_wrk, sum_status_counts
from tests.support.load import Workload
from tests.support.processes import BIN, ServerProcess

_CONNECTION_COUNTS = (1, 32)
_CHECKED_BODY_COUNT = 8
_SCHEDULING_SECONDS = 320  # No pair of runs starts later, so that the benchmark ends within six minutes.
_PREDICTION_PATTERN = re.compile(r'"(?:label|text)":(?:null|"[^"]*")|"data":\["[^"]*"|"box"')


class _RouteCase(NamedTuple):
    path: str
    load_files: Callable[[], Sequence[bytes]]
    expected: str
    """A substring of every correct response."""
    load_seconds: int = 1
    """The duration at 32 connections. wrk omits requests in flight, so slow routes need longer."""
    per_request: int = 0

    def make_workload(self) -> Workload:
        if self.path.startswith("/health"):
            return Workload(self.path, self.load_files(), expected=[self.expected], method="GET")
        workload = make_workload(self.path, shuffle(self.load_files()), self.per_request, [self.expected])
        return workloads.to_open_inference(workload) if self.path.startswith("/v2") else workload


_CASES = {
    "digit": _RouteCase("/v1/digits/recognize", lambda: workloads.load_digits()[:1024], '"label"'),
    "digit-batch": _RouteCase("/v1/models/mnist-cnn/batch", lambda: workloads.load_digits()[:1024], '"label"', 2, 64),
    "pen-scan": _RouteCase("/v1/digits/recognize", workloads.load_pen_scans, '"label"'),
    "crop": _RouteCase("/v1/digits/read", workloads.make_number_crops, '"text"'),
    "page": _RouteCase("/v1/digits/read", workloads.load_pages, '"text"', 3),
    "photo": _RouteCase("/v1/photos/classify", workloads.load_test_photos, '"label"'),
    "large-photo": _RouteCase("/v1/photos/classify", workloads.make_large_photos, '"label"', 2),
    "few-shot": _RouteCase("/v1/photos/classify?model=few", workloads.load_test_photos, '"label"', 2),
    "identify": _RouteCase("/v1/people/identify", lambda: workloads.load_portraits(9), '"faces"', 2),
    "detect": _RouteCase("/v1/people/detect", workloads.load_portraits, '"faces"'),
    "open-inference": _RouteCase("/v2/models/corel-mobilenet/infer", workloads.load_test_photos, '"outputs"'),
    "health": _RouteCase("/health/ready", lambda: [b""], '"ok"'),
}


@dataclass
class _Release:
    """A running server, and its results by case name and connection count."""

    server: ServerProcess
    client: httpx.Client
    results: dict[tuple[str, int], list[WrkResult]] = field(default_factory=dict)


@contextlib.contextmanager
def _start_release(executable: Path, case_names: Sequence[str]) -> Iterator[_Release]:
    """Run `executable serve` in a new home, with the examples and people that the cases `case_names` need."""
    with (
        create_home(with_dinov2="few-shot" in case_names) as home,
        serve(home, executable=executable, face_pack=Settings().face_pack) as (server, client),
    ):
        if "few-shot" in case_names:
            upload_examples(client, "few", sample_examples(workloads.list_files_by_directory("corel1000"), 5, 0)[0])
        if "identify" in case_names:
            workloads.enrol_lfw_people(client)
        yield _Release(server, client)


def _fetch_predictions(release: _Release, workload: Workload) -> list[list[str]]:
    """Return the labels, texts and detections in the first responses to `workload`.

    Each request has a new connection, so that together they also warm up the workers.
    """
    release.client.headers["Connection"] = "close"
    bodies = itertools.islice(itertools.cycle(workload.bodies), _CHECKED_BODY_COUNT)
    return [_PREDICTION_PATTERN.findall(send_request(release.client, workload, body).text) for body in bodies]


def _run_rounds(
    releases: Sequence[_Release], workload_by_name: dict[str, Workload], rounds: int, deadline: float
) -> None:
    """Measure every workload on each of `releases` `rounds` times, or until the monotonic time `deadline`."""
    for round_index, name, connections in itertools.product(range(rounds), workload_by_name, _CONNECTION_COUNTS):
        if time.monotonic() > deadline:
            print(f"The time limit ended round {round_index + 1} at {name}.", file=sys.stderr)
            return
        seconds = _CASES[name].load_seconds if connections > 1 else 1
        for release in releases[::-1] if round_index % 2 else releases:
            result = run_wrk(release.server.port, workload_by_name[name], connections, seconds)
            release.results.setdefault((name, connections), []).append(result)
            wait_until_idle(release.server)


def _format_failures(results: Sequence[WrkResult]) -> str:
    counts = sum_status_counts(results)
    del counts["200"]
    counts["unexpected body"] = sum(result.mismatch_count for result in results)
    counts["socket error"] = sum(result.socket_error_count for result in results)
    return format_counts(+counts)


def _format_row(baseline_results: Sequence[WrkResult], results: Sequence[WrkResult]) -> list[str]:
    """Return the cells for both median rates, their ratio, each round's ratio, and both servers' failures."""

    def format_ratio(rate: float, baseline_rate: float) -> str:
        return f"{rate / baseline_rate:.2f}" if baseline_rate else "n/a"

    baseline_rate = statistics.median(result.rate for result in baseline_results)
    rate = statistics.median(result.rate for result in results)
    pairs = zip(results, baseline_results, strict=True)
    return [
        f"{baseline_rate:,.1f}",
        f"{rate:,.1f}",
        format_ratio(rate, baseline_rate),
        " ".join(format_ratio(result.rate, baseline_result.rate) for result, baseline_result in pairs),
        _format_failures(baseline_results),
        _format_failures(results),
    ]


def main(
    baseline_executable: Annotated[Path, typer.Argument(exists=True, dir_okay=False)],
    only: Annotated[list[str] | None, typer.Option(help=f"Run only these: {', '.join(_CASES)}.")] = None,
    rounds: int = 3,
) -> None:
    """Print the median requests per second of BASELINE_EXECUTABLE and of this checkout, and their ratio."""
    deadline = time.monotonic() + _SCHEDULING_SECONDS
    names = only or list(_CASES)
    if not _CASES.keys() >= set(names):
        raise typer.BadParameter(f"--only must be one of {', '.join(_CASES)}, not {names}.")
    workload_by_name = {name: _CASES[name].make_workload() for name in names}
    match_counts = {}
    with (
        _start_release(baseline_executable.absolute(), names) as baseline,
        _start_release(BIN / "fivesight", names) as current,
    ):
        for name, workload in workload_by_name.items():
            pairs = zip(_fetch_predictions(baseline, workload), _fetch_predictions(current, workload), strict=True)
            match_counts[name] = sum(expected == actual for expected, actual in pairs)
        _run_rounds([baseline, current], workload_by_name, rounds, deadline)
    header = ["Route", "Connections", "Baseline, /s", "This checkout, /s", "Ratio", "Ratio by round"]
    header += ["Baseline's failures", "This checkout's failures", f"Same predictions, of {_CHECKED_BODY_COUNT}"]
    rows = [
        [name, connections, *_format_row(baseline.results[name, connections], results), match_counts[name]]
        for (name, connections), results in current.results.items()
    ]
    print(format_table(header, rows))


if __name__ == "__main__":
    typer.run(main)
