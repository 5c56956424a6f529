"""Measures the speed of each model, route and command, and start-up time and memory. Needs FIVESIGHT_FACE_PACK."""

import statistics
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from app.runtime.catalog import Catalog
from app.runtime.sources import open_source
from app.settings import Settings
from benchmarks import workloads
from benchmarks.results import ResultsPage
from benchmarks.servers import create_home, serve
from benchmarks.timing import measure_cli, measure_ms
from benchmarks.workloads import encode_large_jpeg, make_workload, send_request
from benchmarks.wrk import run_wrk
from tests.support.images import encode_image, read_files, upscale_with_noise
from tests.support.load import Workload
from tests.support.processes import ServerProcess, start_fivesight
from training.data import public

_RUN_SECONDS = 3


class _RouteCase(NamedTuple):
    title: str
    path: str
    files: Sequence[bytes]
    per_request: int = 0
    """The number of files in each multipart request, or 0 for raw bodies."""


def _generate_cases() -> Iterator[_RouteCase]:
    digits = workloads.load_digits()[:1024]
    photos = workloads.load_test_photos()
    large_photos = workloads.make_large_photos()
    scans = workloads.load_pen_scans()
    large_scans = [
        encode_large_jpeg(np.pad(open_source(source).opaque(200), ((0, 0), (16, 16), (0, 0)), "edge"))
        for source in public.load_digit_scans(test=True).sources[::70]
    ]
    portraits = workloads.load_portraits()
    large_portraits = [
        encode_large_jpeg(open_source(paths[0]).opaque(workloads.LFW_SIZE)[workloads.LFW_LANDSCAPE_ROWS])
        for paths in workloads.list_lfw_people()[:3]
    ]
    large_pixels = upscale_with_noise(open_source(public.load_corel().sources[0]).opaque(256), 0)
    heic = encode_image(large_pixels, "HEIF", quality=45, thumbnails=[320], enc_params={"preset": "ultrafast"})
    for model, description, files in (
        *((name, "28 px PNG", digits) for name in ("mnist-cnn", "mnist-pso-cnn")),
        ("mnist-cnn", "a pen scan", scans),
        ("mnist-cnn", "12 MP JPEG", large_scans),
        *((name, "ORL", read_files(public.load_orl(test=True))) for name in ("orl-erbf", "orl-matrix-net")),
        *((name, "Corel", photos) for name in ("corel-qcnn", "corel-mobilenet", "corel-dbm-svm")),
        ("corel-mobilenet", "photos from other sources", read_files(public.load_other_photos(test=True))),
        ("corel-mobilenet", "12 MP JPEG", large_photos),
        ("corel-mobilenet", "12 MP HEIC with a thumbnail, as from a phone", [heic]),
    ):
        yield _RouteCase(f"`{model}`, {description}", f"/v1/models/{model}/predict", files)
    for description, files in (("Corel", photos), ("12 MP JPEG", large_photos)):
        yield _RouteCase(f"`corel-mobilenet`, {description}, multipart", "/v1/photos/classify", files, per_request=1)
    for model, files, batch_size in (("mnist-cnn", digits, 256), ("corel-mobilenet", photos, 25)):
        yield _RouteCase(f"`{model}`, batches of {batch_size}", f"/v1/models/{model}/batch", files, batch_size)
    for path, description, files in (
        ("/v1/digits/read", "five digits", workloads.make_number_crops()),
        ("/v1/digits/read", "phone photos and tally forms", workloads.load_pages()),
        ("/v1/people/detect", "250 px", portraits),
        ("/v1/people/detect", "12 MP JPEG", large_portraits),
        ("/v1/people/identify", "250 px", portraits),
        ("/v1/people/identify", "12 MP JPEG", large_portraits),
    ):
        yield _RouteCase(f"`{path}`, {description}", path, files)


def _measure_route(server: ServerProcess, case: _RouteCase) -> list[str]:
    """Return a row with the median latency at one connection, and the images per second under load."""
    workload = make_workload(case.path, case.files, case.per_request)
    is_batch = case.per_request > 1
    is_large = "12 MP" in case.title
    latency_ms = run_wrk(server.port, workload, connections=1, seconds=1).median_ms
    seconds = _RUN_SECONDS * (2 if is_batch or is_large else 1)
    request_rate = run_wrk(server.port, workload, 8 if is_batch else 32, seconds).rate
    time.sleep(1 if is_large else 0.2)  # requests still in flight must not slow the next case
    return [case.title, f"{latency_ms:.2f}", f"{request_rate * max(1, case.per_request):,.0f}"]


def _measure_predict_command(home: Path, model: str, files: Sequence[bytes]) -> list[str]:
    """Return a row with the command's start-up time, and its images per second after start-up."""

    def measure_seconds(path: Path) -> float:
        return statistics.median(measure_cli(home, "predict", model, path, "--json").seconds for _ in range(3))

    directory = workloads.write_files(home / f"for-{model}", files)
    startup_seconds = measure_seconds(directory / "0")
    rate = len(files) / (measure_seconds(directory) - startup_seconds)
    return [f"`fivesight predict {model}`, {len(files):,} files", f"{1e3 * startup_seconds:.0f}", f"{rate:,.0f}"]


def _measure_startup(home: Path, title: str, **settings: Any) -> list[str]:
    """Return a row with the start-up time, first latencies and idle memory of a server with `settings`."""
    workload = Workload("/v1/photos/classify", workloads.load_photos()[:12])
    with start_fivesight(home, **settings) as server, server.create_client() as client:
        latencies_ms = [measure_ms(send_request, client, workload, body) for body in workload.bodies]
        time.sleep(1)
        return [
            title,
            f"{server.startup_seconds + latencies_ms[0] / 1e3:.2f}",
            f"{latencies_ms[0]:.1f}",
            f"{statistics.median(latencies_ms):.1f}",
            f"{server.list_workers()[0].memory_info().rss / 1e6:.0f}",
            f"{server.measure_pss_mb():.0f}",
        ]


def main() -> None:
    page = ResultsPage("routes", "The speed of every route")
    face_pack = Settings().face_pack
    page.add_text(
        f"One run of {_RUN_SECONDS} s for each figure, or twice that for batches and 12 MP files, with wrk on the same "
        "cores; gaps under 10% are ties. Rates are at 32 connections, or 8 for "
        "batches. A command's first column is its start-up, which its rate leaves out. The face pack is "
        f"`{Catalog(Settings()).get_face_pack().manifest.name}`."
    )
    with create_home() as home:
        with serve(home, face_pack=face_pack) as (server, _), ThreadPoolExecutor() as pool:
            rows = [_measure_route(server, case) for case in _generate_cases()]
            large_photos = make_workload("/v1/photos/classify", workloads.make_large_photos())
            photo_run = pool.submit(run_wrk, server.port, large_photos, connections=32, seconds=8)
            time.sleep(1)
            digits = make_workload("/v1/digits/recognize", workloads.load_digits()[:500])
            digit_result = run_wrk(server.port, digits, connections=4, seconds=6)
        rows += [
            _measure_predict_command(home, "mnist-cnn", workloads.load_digits()),
            _measure_predict_command(home, "corel-mobilenet", 3 * workloads.load_test_photos()),
        ]
        page.add_table(["Work", "One connection, ms", "Images a second"], rows)
        page.add_text(
            "## Digits beside large photos",
            f"While 32 connections of 12 MP photos saturate the server ({photo_run.result().rate:.0f} a second), four "
            f"connections of digits get a median of {digit_result.median_ms:.1f} ms and a 99th percentile of "
            f"{digit_result.p99_ms:.1f} ms.",
            "## Start-up and idle memory",
            "With all shipped models loaded. Requests are Corel photos, timed from Python.",
        )
        page.add_table(
            [
                "Server",
                "Start to first answer, s",
                "First request, ms",
                "Later ones, ms",
                "One worker's RSS, MB",
                "All processes' PSS, MB",
            ],
            [
                _measure_startup(home, "Default"),
                _measure_startup(home, "`--workers 1`", workers=1),
                _measure_startup(home, "Default, with a face pack", face_pack=face_pack),
            ],
        )
    page.write()


if __name__ == "__main__":
    main()
