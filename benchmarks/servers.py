"""Temporary home directories and servers for the benchmarks."""

import contextlib
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httpx

from app.few_shot import dinov2
from app.runtime.siglip import create_siglip_installer
from app.settings import Settings
from tests.support.load import API_KEY
from tests.support.processes import ServerProcess, start_fivesight, wait_until

_IDLE_SAMPLE_SECONDS = 0.15
_MAX_IDLE_CPU_SECONDS = 0.05


@contextlib.contextmanager
def create_home(*, with_dinov2: bool = False, with_siglip: bool = False) -> Iterator[Path]:
    """Yield a temporary home directory. A hub model is downloaded once into the user's own home, and copied."""
    installers = [dinov2.create_dinov2_installer(Settings())] if with_dinov2 else []
    installers += [create_siglip_installer(Settings())] if with_siglip else []
    with tempfile.TemporaryDirectory() as home:
        for installer in installers:
            installer.install()
            shutil.copytree(installer.directory, Path(home, "models", installer.directory.name))
        yield Path(home)


@contextlib.contextmanager
def serve(home: Path, **settings: Any) -> Iterator[tuple[ServerProcess, httpx.Client]]:
    """Run a server in `home` with `settings` and `API_KEY`. Yield it and a client once all its workers listen."""
    with start_fivesight(home, api_key=API_KEY, **settings) as server, server.create_client(API_KEY) as client:
        wait_for_workers(server)
        yield server, client


def wait_for_workers(server: ServerProcess) -> None:
    """Wait until every worker of `server` holds a listening socket."""
    wait_until(lambda: len(server.list_listening_workers()) == len(server.list_workers()), timeout_seconds=300)


def wait_until_idle(server: ServerProcess) -> None:
    """Wait until `server` stops using the CPU. wrk exits with requests in flight, which would slow the next run."""

    def get_cpu_seconds() -> float:
        return sum(process.cpu_times().user for process in server.list_processes())

    def is_idle() -> bool:
        initial_seconds = get_cpu_seconds()
        time.sleep(_IDLE_SAMPLE_SECONDS)
        return get_cpu_seconds() - initial_seconds < _MAX_IDLE_CPU_SECONDS

    wait_until(is_idle)
