"""Compares Fivesight's throughput and latency with general model servers', in alternating runs of wrk."""

import collections
import itertools
import statistics
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import typer
from matplotlib.figure import Figure

from app.runtime.card import Card
from app.runtime.model_directories import BUNDLED_MODELS_DIRECTORY
from benchmarks import workloads
from benchmarks.peer_servers import HANDLER_FILE_NAME, PEERS
from benchmarks.results import RESULTS_DIRECTORY, ResultsPage
from benchmarks.servers import create_home, wait_for_workers
from benchmarks.specialists import PeerComparison, Speed, compare_specialists
from benchmarks.workloads import send_request
from benchmarks.wrk import WrkResult, run_wrk
from tests.support.images import read_files
from tests.support.load import Workload
from tests.support.processes import ServerProcess, start_fivesight
from training.data import public

_FIVESIGHT = "Fivesight"
_PEN_SCAN = "Pen scan"
_OTHER_PHOTO = "Other photo"
_PEER_NAMES = [peer.name for peer in PEERS]
_HANDLER_DESCRIPTIONS = {"tutorial": "the handler that tutorials teach", "fivesight": "our pre-processing"}
_HANDLER_RELOAD_SECONDS = 0.25
_CHECKED_FILE_COUNT = 10
_MIN_LABEL_AGREEMENT = 0.8
_LOAD_CONNECTIONS = 32
_LARGE_BODY_BYTES = 1_000_000
# A slow server needs two seconds for 32 large photos, and wrk counts only finished requests.
_LARGE_BODY_DURATION_FACTOR = 3


class _SpeedCase(NamedTuple):
    title: str
    model: str
    path: str
    files: Sequence[bytes]

    def make_workload(self, path: str) -> Workload:
        return Workload(
            path,
            self.files,
            expected=[f'"{label}"' for label in Card.read(BUNDLED_MODELS_DIRECTORY / self.model).labels],
        )


_Runs = dict[tuple[str, str, str, int], dict[str, list[WrkResult]]]
"""Results by server name, handler, case title and connection count; then by the server's configuration."""


def _measure_server(
    server: ServerProcess, workload: Workload, seconds: int, expected_labels: list[str]
) -> Iterator[tuple[int, WrkResult]]:
    """Check the first responses against `expected_labels`, which also warms up; then yield a run a connection count."""
    with server.create_client() as client:
        texts = [send_request(client, workload, body).text for body in workload.bodies[: len(expected_labels)]]
        match_count = sum(f'"{label}"' in text for label, text in zip(expected_labels, texts, strict=True))
        if match_count < _MIN_LABEL_AGREEMENT * len(expected_labels):
            raise RuntimeError(f"{server.log_path.name} did not return the labels {expected_labels}: {texts}")
        for connections in (1, _LOAD_CONNECTIONS):
            is_slow = connections > 1 and len(workload.bodies[0]) > _LARGE_BODY_BYTES
            duration = seconds * (_LARGE_BODY_DURATION_FACTOR if is_slow else 1)
            result = run_wrk(server.port, workload, connections, duration)
            if result.has_failures:
                raise RuntimeError(f"{server.log_path.name} failed under load: {result}")
            yield connections, result
        client.post(workload.path, content=workload.bodies[0], headers=workload.headers)  # drains the queue


def _run_fivesight(cases: Sequence[_SpeedCase], seconds: int, home: Path, runs: _Runs) -> dict[str, list[str]]:
    """Add Fivesight's results to `runs`. Return its top labels for the first files, by case title."""
    labels = {}
    with start_fivesight(home) as server, server.create_client() as client:
        wait_for_workers(server)
        for case in cases:
            labels[case.title] = [
                client.post(case.path, content=file).json()["candidates"][0]["label"]
                for file in case.files[:_CHECKED_FILE_COUNT]
            ]
            workload = case.make_workload(case.path)
            for connections, result in _measure_server(server, workload, seconds, labels[case.title]):
                runs[_FIVESIGHT, "", case.title, connections][""].append(result)
    return labels


def _run_round(cases: Sequence[_SpeedCase], seconds: int, home: Path, runs: _Runs) -> None:
    """Add every server's results to `runs`. A shared machine's speed drifts, so Fivesight runs before each peer."""
    for peer in PEERS:
        labels = _run_fivesight(cases, seconds, home, runs)
        for configuration in peer.configurations:
            print(f"{peer.name}, {configuration}", flush=True)
            with peer.serve(home, configuration) as server:
                for case, handler in itertools.product(cases, _HANDLER_DESCRIPTIONS):
                    (home / HANDLER_FILE_NAME).write_text(f"{case.model} {handler}")
                    time.sleep(_HANDLER_RELOAD_SECONDS)
                    workload = peer.encode_workload(case.make_workload(peer.path))
                    # The tutorial handler only resizes, so it misreads most scans and differs on some other photos.
                    is_unchecked = handler == "tutorial" and case.title in (_PEN_SCAN, _OTHER_PHOTO)
                    expected_labels = [] if is_unchecked else labels[case.title]
                    for connections, result in _measure_server(server, workload, seconds, expected_labels):
                        runs[peer.name, handler, case.title, connections][configuration].append(result)


def _get_speed(runs: _Runs, case: _SpeedCase, server_name: str = _FIVESIGHT, handler: str = "") -> Speed:
    """Return the median rate and latency over the rounds, each in the server's best configuration."""
    loaded_runs = runs[server_name, handler, case.title, _LOAD_CONNECTIONS].values()
    serial_runs = runs[server_name, handler, case.title, 1].values()
    return Speed(
        max(statistics.median(result.rate for result in results) for results in loaded_runs),
        min(statistics.median(result.median_ms for result in results) for results in serial_runs),
    )


def _compare_with_best_peer(runs: _Runs, case: _SpeedCase) -> PeerComparison:
    peer_speeds = {name: _get_speed(runs, case, name, "tutorial") for name in _PEER_NAMES}
    best_name = max(peer_speeds, key=lambda name: peer_speeds[name].rate)
    return PeerComparison(case.title, case.model, best_name, _get_speed(runs, case), peer_speeds[best_name])


def _format_speed(speed: Speed) -> str:
    decimals = 1 if speed.rate < 20 else 0
    return f"{speed.rate:,.{decimals}f} ({speed.latency_ms:,.1f})"


def _report_summary(page: ResultsPage, comparisons: Sequence[PeerComparison]) -> None:
    page.add_text(
        "## Beside the best peer",
        "Requests a second, and in brackets the milliseconds at one connection. The general servers have the handler "
        "that tutorials teach. Pages are 22 phone photos and tally forms, and faces are LFW's among 100 enrolled "
        "people; both have 8 connections, and their milliseconds are means. "
        "The face embedder has the default one's layers, with random weights.",
    )
    rows = []
    for title, model, peer_name, speed, peer_speed in comparisons:
        ratios = f"{speed.rate / peer_speed.rate:.1f} ({peer_speed.latency_ms / speed.latency_ms:.1f})"
        rows.append([title, f"`{model}`", _format_speed(speed), peer_name, _format_speed(peer_speed), ratios])
    page.add_table(["Input", "Model", "Fivesight", "Peer", "Its speed", "Times as fast"], rows)


def _report_handler(page: ResultsPage, runs: _Runs, cases: Sequence[_SpeedCase], handler: str) -> None:
    page.add_text(
        f"### With {_HANDLER_DESCRIPTIONS[handler]}",
        "Requests a second at 32 connections, and the median milliseconds at one. In brackets, how many times as "
        "fast Fivesight is.",
    )
    header = ["Server"]
    fivesight_row = [f"**{_FIVESIGHT}**"]
    peer_rows = {name: [name] for name in _PEER_NAMES}
    for case in cases:
        speed = _get_speed(runs, case)
        header += [f"{case.title}, /s", "ms"]
        fivesight_row += [f"**{speed.rate:,.0f}**", f"**{speed.latency_ms:.2f}**"]
        for name, row in peer_rows.items():
            rate, latency_ms = _get_speed(runs, case, name, handler)
            row += [f"{rate:,.0f} ({speed.rate / rate:.1f})", f"{latency_ms:.2f} ({latency_ms / speed.latency_ms:.1f})"]
    page.add_table(header, [fivesight_row, *peer_rows.values()])


def _plot_rates(runs: _Runs, cases: Sequence[_SpeedCase]) -> None:
    figure = Figure(figsize=(11, 3.3), layout="constrained")
    for axes, case in zip(figure.subplots(1, len(cases), sharey=True), cases, strict=True):
        axes.barh([0], [_get_speed(runs, case).rate], 0.6, color="#3358d4")
        for handler, offset, color in (("tutorial", -0.2, "#6b7280"), ("fivesight", 0.2, "#c3c8d2")):
            rates = [_get_speed(runs, case, name, handler).rate for name in _PEER_NAMES]
            positions = [index + offset for index in range(1, len(PEERS) + 1)]
            axes.barh(positions, rates, 0.4, color=color, label=f"Peer with {_HANDLER_DESCRIPTIONS[handler]}")
        for bars in axes.containers:
            axes.bar_label(bars, fmt="{:,.0f}", padding=2, fontsize=8)
        axes.margins(x=0.15)
        axes.set(title=case.title, xlabel="Requests a second", ylim=(len(PEERS) + 0.6, -0.6))
        axes.set_yticks(range(len(PEERS) + 1), [_FIVESIGHT, *_PEER_NAMES])
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(RESULTS_DIRECTORY / "speed.png", dpi=100)


def main(rounds: int = 2, seconds: int = 2) -> None:
    photo_route = ("corel-mobilenet", "/v1/photos/classify")
    cases = [
        _SpeedCase(_PEN_SCAN, "mnist-cnn", "/v1/digits/recognize", workloads.shuffle(workloads.load_pen_scans())),
        _SpeedCase("Corel photo", *photo_route, workloads.shuffle(workloads.load_test_photos())),
        _SpeedCase(_OTHER_PHOTO, *photo_route, workloads.shuffle(read_files(public.load_other_photos(test=True)))),
        _SpeedCase("12 MP photo", *photo_route, workloads.shuffle(workloads.make_large_photos())),
    ]
    for peer in PEERS:
        peer.install()
    runs: _Runs = collections.defaultdict(lambda: collections.defaultdict(list))
    with create_home() as home:
        page_comparison, face_comparison = compare_specialists(home)
        for _ in range(rounds):
            _run_round(cases, seconds, home, runs)

    page = ResultsPage("speed", "Speed beside the peers", f"python -m benchmarks.speed --rounds {rounds}")
    scan_comparison, *photo_comparisons = (_compare_with_best_peer(runs, case) for case in cases)
    _report_summary(page, [scan_comparison, page_comparison, *photo_comparisons, face_comparison])
    page.add_text(
        "## The general servers",
        f"wrk shares the cores. A peer's cell is the median of its rounds, each a run of {seconds} s "
        f"({_LARGE_BODY_DURATION_FACTOR * seconds} s for 32 connections of large photos), at the better of "
        "its two settings. Fivesight runs before each peer, and its cells are the medians of all those runs. "
        "Gaps under 10% are ties. The models are the defaults, `mnist-cnn` and `corel-mobilenet`. The peers run the "
        "full graph of each, and only Fivesight has [the cascades](../models.md#cascades). No model learned "
        "from these files; the other photos are from other sources, and two in five are of no Corel class. "
        "Fivesight runs as `fivesight serve`, with its checks, metrics and request log on. "
        f"The peers are {', '.join(peer.packages[0] for peer in PEERS)}.",
        "![Requests a second](speed.png)",
    )
    for handler in _HANDLER_DESCRIPTIONS:
        _report_handler(page, runs, cases, handler)
    _plot_rates(runs, cases)
    page.write()


if __name__ == "__main__":
    typer.run(main)
