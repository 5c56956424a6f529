"""Runs the stress trials: floods, a soak test, model swaps, shutdown, replica failover and fuzzing.

It needs FIVESIGHT_FACE_PACK, DINOv2 (from `fivesight pull`), wrk, nginx, and an empty PostgreSQL database on loopback
in FIVESIGHT_TEST_POSTGRES.
"""

import contextlib
import os
import re
import resource
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, Any

import typer

from app.server.sizing import get_available_memory
from app.settings import Settings
from benchmarks import mixes, workloads
from benchmarks.floods import run_flood, run_slow_clients
from benchmarks.mixes import DIGITS_PATH, PHOTOS_PATH
from benchmarks.results import RESULTS_DIRECTORY, ResultsPage, format_counts
from benchmarks.servers import create_home, serve
from benchmarks.workloads import make_workload, send_request
from benchmarks.wrk import run_wrk, sum_status_counts
from tests.support import costly_files, fuzzing
from tests.support.disruptions import enrol_until_disconnected, swap_model, terminate_under_load
from tests.support.load import API_KEY, run_clients
from tests.support.processes import ServerProcess, find_free_port, start_server

_HEADER = ["Name", "Trial", "Cap", "Outcome"]
_NGINX_TEMPLATE = Path(__file__).parents[1] / "deploy/nginx.conf"
_REPLICA_CLIENT_COUNT = 4


def _run_soak(server: ServerProcess, minutes: int) -> str:
    def sample_memory_mb() -> float:
        time.sleep(0.98)
        return server.measure_resident_mb()

    mix = mixes.make_typical_mix()
    with server.create_client() as client:  # the few-shot model must exist before the load starts
        for workload in mix:
            if workload.path.startswith(mixes.EXAMPLES_PATH):
                send_request(client, workload, workload.bodies[0])
    with ThreadPoolExecutor(len(mix)) as pool:
        runs = [pool.submit(run_wrk, server.port, workload, connections=1, seconds=60 * minutes) for workload in mix]
        medians_mb = [statistics.median(sample_memory_mb() for _ in range(30)) for _ in range(2 * minutes)]
    status_counts = sum_status_counts(run.result() for run in runs)
    return (
        f"{format_counts(status_counts)} (bad files are part of the mix). Median memory in each half minute: "
        f"{', '.join(f'{median:.0f}' for median in medians_mb)} MB."
    )


def _start_nginx(directory: Path, upstream_ports: list[int]) -> contextlib.AbstractContextManager[ServerProcess]:
    """Return a context manager that runs nginx in `directory` with Compose's configuration, for `upstream_ports`."""
    port = find_free_port()
    upstreams = " ".join(f"server 127.0.0.1:{upstream_port};" for upstream_port in upstream_ports)
    site = "\n".join(line for line in _NGINX_TEMPLATE.read_text().splitlines() if "resolver" not in line)
    site = site.replace("server replica:8000 resolve;", upstreams).replace("listen 8080", f"listen 127.0.0.1:{port}")
    modules = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    temp_paths = " ".join(f"{module}_temp_path {directory};" for module in modules)
    config_path = directory / "nginx.conf"
    config_path.write_text(f"daemon off; pid {directory}/pid; events {{}} http {{ {temp_paths} {site} }}")
    command = ["nginx", "-c", config_path, "-e", "stderr"]
    return start_server(command, port, directory / "nginx.log", dict(os.environ), "/health/ready")


def _run_failover(directory: Path) -> str:
    """Kill and restart one of two replicas behind nginx, while clients enrol faces and classify digits."""
    settings: dict[str, Any] = {
        "workers": 1,
        "face_pack": Settings().face_pack,
        "database_url": os.environ["FIVESIGHT_TEST_POSTGRES"],
    }
    digits = make_workload(DIGITS_PATH, workloads.load_digits()[:100])
    photos = workloads.list_lfw_impostors()[:30]
    face_urls: list[str] = []
    with (
        serve(directory / "first", **settings) as (first_replica, _),
        serve(directory / "second", **settings) as (second_replica, _),
        _start_nginx(directory, [first_replica.port, second_replica.port]) as proxy,
        proxy.create_client(API_KEY) as client,
        ThreadPoolExecutor(_REPLICA_CLIENT_COUNT) as pool,
        run_clients(proxy.port, digits, _REPLICA_CLIENT_COUNT) as outcomes,
    ):
        senders = [
            pool.submit(enrol_until_disconnected, client, photos, face_urls, max_seconds=20)
            for _ in range(_REPLICA_CLIENT_COUNT)
        ]
        time.sleep(4)
        first_replica.kill()
        count_at_kill = len(face_urls)
        time.sleep(4)
        outage_count = len(face_urls) - count_at_kill
        with serve(directory / "first", port=first_replica.port, **settings) as (_, restarted_client):
            for sender in senders:
                sender.result()
            lost_count = sum(restarted_client.get(url).status_code != 200 for url in face_urls)
    return (
        f"{len(face_urls)} enrolments acknowledged, {outage_count} of them while one replica was down; "
        f"{lost_count} lost. Digits: {format_counts(outcomes)}."
    )


def _run_fuzzing(server: ServerProcess, image_count: int) -> str:
    initial_workers = set(server.list_workers())
    routes = (*fuzzing.ROUTES, "/v1/people/identify", "/v1/images/preview")
    with server.create_client(API_KEY) as client:
        image_statuses = fuzzing.post_mutated_images(client, image_count, routes)
        body_statuses = fuzzing.post_mutated_bodies(client, image_count // 4)
    return (
        f"Images: {format_counts(image_statuses)}. Multipart and v2 bodies: {format_counts(body_statuses)}. "
        f"{len(initial_workers - set(server.list_workers()))} workers lost."
    )


def _run_schema_fuzzing(server: ServerProcess, example_count: int) -> str:
    process = fuzzing.run_schemathesis(server, API_KEY, example_count)
    return "Found nothing." if process.returncode == 0 else f"FAILED.\n{process.stdout}"


def _count_oom_kills(cgroup: Path | None) -> int:
    """Return how many processes the kernel has killed in `cgroup`. The file's name differs in cgroup v1 and v2."""
    paths = [cgroup / name for name in ("memory.events", "memory.oom_control")] if cgroup else []
    return sum(
        int(count) for path in paths if path.exists() for count in re.findall(r"oom_kill (\d+)", path.read_text())
    )


@contextlib.contextmanager
def _start_trial_server(max_open_files: int | None, cgroup: Path | None) -> Iterator[ServerProcess]:
    """The server inherits this process's limit on open files, which is `max_open_files` only while it starts."""
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max_open_files or hard_limit, hard_limit))
    with (
        create_home(with_dinov2=True) as home,
        serve(home, cgroup=cgroup, workers=2, face_pack=Settings().face_pack) as (server, _),
    ):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
        yield server


def _read_page_rows() -> dict[str, list[str]]:
    rows = [line.strip("| ").split(" | ") for line in (RESULTS_DIRECTORY / "trials.md").read_text().splitlines()]
    return {row[0].strip("`"): row for row in rows if len(row) == len(_HEADER)}


def _write_page(rows: list[list[str]]) -> None:
    page = ResultsPage("trials", "Trials")
    page.add_text(
        "Each trial has a new server of two workers, with default settings, a face pack and DINOv2, and its clients "
        "share the same cores. Memory is what all its processes hold, child processes included and shared libraries "
        "counted once. It is sampled every 10 ms. The cap is the memory limit of the control group that `--cgroup` "
        "names, with the number of processes that the kernel killed for passing it."
    )
    page.add_table(_HEADER, rows)
    page.write()


def main(
    only: Annotated[list[str] | None, typer.Argument()] = None,
    soak_minutes: int = 10,
    fuzzed_images: int = 20_000,
    schema_examples: int = 50,
    cgroup: Annotated[Path | None, typer.Option(help="A control group with a memory limit, for the server.")] = None,
) -> None:
    """Run the trials that ONLY names, or all of them, and rewrite their rows of the page."""
    digits = make_workload(DIGITS_PATH, workloads.load_digits()[:200])
    photos = make_workload(PHOTOS_PATH, workloads.make_large_photos())
    trials: dict[str, tuple[str, Callable[[ServerProcess], str]]] = {
        "flood": ("512 connections of 12 MP photos for 30 s", lambda server: run_flood(server, [photos], 512, 30)),
        "huge": (
            "32 connections for 20 s, with the costliest file of each format that is accepted",
            lambda server: run_flood(
                server, [make_workload(DIGITS_PATH, list(costly_files.make_files_at_memory_limit().values()))], 32, 20
            ),
        ),
        "costliest": (
            "Ten routes at once for 45 s, each over 3 connections, with what it finds hardest: those files, PDFs and "
            "50-page TIFFs, 32 MB of base64, small faces, teaching, the library, and answers of 48 MB",
            lambda server: run_flood(server, mixes.make_worst_case_mix(), 3, 45),
        ),
        "large": (
            "The same without the three routes whose files keep the others waiting",
            lambda server: run_flood(server, mixes.make_concurrent_mix(), 3, 45),
        ),
        "new": (
            "Only teaching, batches of pages and the library, with those files, since a full queue may keep them out "
            "of the trials above",
            lambda server: run_flood(server, mixes.make_storage_and_ocr_mix(), 2, 45),
        ),
        "rude": (
            "With 1,024 files a process: 2,000 silent or half-sent connections, a head without end, and 8 answers of "
            "48 MB that nobody reads",
            lambda server: run_slow_clients(server, 2000, mixes.make_large_response_workload()),
        ),
        "soak": (
            f"{soak_minutes} minutes of digits, photos, pages, PDFs, teaching, the library and photos of 1 to 50 faces",
            lambda server: _run_soak(server, soak_minutes),
        ),
        "swap": (
            "Six model swaps under load",
            lambda server: format_counts(swap_model(server, server.log_path.parent, digits, swaps=6)[0]) + ".",
        ),
        "sigterm": (
            "SIGTERM under load. Each of 8 clients goes on until it is refused",
            lambda server: format_counts(terminate_under_load(server, photos)) + ".",
        ),
        "replicas": (
            "Two replicas behind nginx on one PostgreSQL, one killed and restarted",
            lambda server: _run_failover(server.log_path.parent),
        ),
        "fuzz": ("Damaged images and bodies", lambda server: _run_fuzzing(server, fuzzed_images)),
        "schema": (
            f"schemathesis, with {schema_examples} examples a route",
            lambda server: _run_schema_fuzzing(server, schema_examples),
        ),
    }
    for name in only or trials:
        title, run_trial = trials[name]
        with _start_trial_server(1024 if name == "rude" else None, cgroup) as server:
            limit_bytes = get_available_memory(Path(f"/proc/{server.process.pid}"))
            initial_kill_count = _count_oom_kills(cgroup)
            outcome = run_trial(server)
        kill_count = _count_oom_kills(cgroup) - initial_kill_count
        cap = f"{limit_bytes / 1e6:,.0f} MB; {kill_count} killed" if cgroup and name != "replicas" else "None"
        rows = _read_page_rows() | {name: [f"`{name}`", title, cap, outcome]}
        _write_page([rows[trial_name] for trial_name in trials if trial_name in rows])


if __name__ == "__main__":
    typer.run(main)
