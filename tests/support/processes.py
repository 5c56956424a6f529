"""Starts, inspects and stops real server processes on loopback."""

import contextlib
import mmap
import os
import signal
import socket
import ssl
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil

from tests.support.fork_server import ForkedCommand

BIN = Path(sys.executable).parent

use_fork_server = False
"""Whether `start_fivesight` starts a `ForkedCommand` by default. The tests set it, and the benchmarks do not."""

_PROBE = "/health/ready"
_SSL_CONTEXT = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # by default, each client parses a bundle of CA certificates
_START_TIMEOUT_SECONDS = 300
_STOP_TIMEOUT_SECONDS = 10
_FORKED_MEMORY_MESSAGE = "A forked server shares the fork server's memory. Pass `executable` to `start_fivesight`."
_STACK_ADDRESS_INDEX = 25  # `startstack` in /proc/PID/stat, counted from the field after the command name


def find_free_port() -> int:
    """Return a TCP port that is currently unused on loopback."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def wait_until(condition: Callable[[], object], timeout_seconds: float = 60) -> None:
    """Poll `condition` until it is truthy. Raise TimeoutError after `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    while True:
        with contextlib.suppress(psutil.NoSuchProcess):  # a process can exit while `condition` inspects it
            if condition():
                return
        if time.monotonic() > deadline:
            raise TimeoutError(f"The condition was still false after {timeout_seconds} s.")
        time.sleep(0.05)


def build_environment(home: Path, **settings: object) -> dict[str, str]:
    """Return environment variables for a subprocess that uses `home` and `settings`, with downloads disabled.

    The user's own FIVESIGHT_ variables are removed, except for the data sets, because they could point at real state.
    Settings that are None are omitted.
    """
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("FIVESIGHT_") or name == "FIVESIGHT_DATASETS"
    }
    overrides = {f"FIVESIGHT_{name.upper()}": str(value) for name, value in settings.items() if value is not None}
    return inherited | {"FIVESIGHT_HOME": str(home), "HF_HUB_OFFLINE": "1"} | overrides


@dataclass
class ServerProcess:
    """A server subprocess, which leads its own process group."""

    process: subprocess.Popen[bytes] | ForkedCommand
    port: int
    log_path: Path
    startup_seconds: float = 0

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def create_client(self, key: str | None = None) -> httpx.Client:
        """Return an HTTP client for this server that sends the API key `key`, if any."""
        headers = {"X-API-Key": key} if key else {}
        return httpx.Client(base_url=self.url, headers=headers, timeout=60, verify=_SSL_CONTEXT, trust_env=False)

    def list_processes(self) -> list[psutil.Process]:
        """Return the server's main process and all its descendants."""
        parent = psutil.Process(self.process.pid)
        return [parent, *parent.children(recursive=True)]

    def list_workers(self) -> list[psutil.Process]:
        """Return the HTTP worker processes."""
        if isinstance(self.process, ForkedCommand):
            return psutil.Process(self.process.pid).children()
        return [
            process
            for process in self.list_processes()
            if "--multiprocessing-fork" in (process.as_dict(["cmdline"])["cmdline"] or ())
        ]

    def list_listening_workers(self) -> list[psutil.Process]:
        """Return the workers that hold a listening socket."""
        return [
            worker
            for worker in self.list_workers()
            if any(connection.status == psutil.CONN_LISTEN for connection in worker.net_connections())
        ]

    def measure_pss_mb(self) -> float:
        """Return the proportional set size of all processes in MB, which counts a shared library once."""
        assert not isinstance(self.process, ForkedCommand), _FORKED_MEMORY_MESSAGE
        total_bytes = 0
        for process in self.list_processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                total_bytes += process.memory_full_info().pss
        return total_bytes / 1e6

    def measure_resident_mb(self) -> float:
        """Return what a memory limit counts, in MB: every process's anonymous pages, plus the shared libraries once.

        It reads /proc directly, which is fast enough to sample a short peak.
        """
        assert not isinstance(self.process, ForkedCommand), _FORKED_MEMORY_MESSAGE
        # Between fork and exec, a child shares its parent's memory, and so has the same stack address.
        anonymous_pages_by_stack: dict[str, int] = {}
        max_file_pages = 0
        pids = [str(self.process.pid)]
        for pid in pids:
            with contextlib.suppress(OSError):  # the process has exited
                stack_address = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[_STACK_ADDRESS_INDEX]
                _, resident_pages, file_pages, *_ = map(int, Path(f"/proc/{pid}/statm").read_text().split())
                anonymous_pages_by_stack.setdefault(stack_address, resident_pages - file_pages)
                max_file_pages = max(max_file_pages, file_pages)
                for thread_directory in Path(f"/proc/{pid}/task").iterdir():
                    pids += (thread_directory / "children").read_text().split()
        return (sum(anonymous_pages_by_stack.values()) + max_file_pages) * mmap.PAGESIZE / 1e6

    def kill(self) -> None:
        """Send SIGKILL to the entire process group, and wait for the main process to exit."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


def start_server(
    command: Sequence[object], port: int, log: Path, env: dict[str, str], probe: str, cwd: Path | None = None
) -> contextlib.AbstractContextManager[ServerProcess]:
    """Return a context manager that runs `command`, and is entered once a GET of `probe` on `port` returns 200.

    The process's stdout and stderr are appended to the file `log`.
    """

    def start_process() -> subprocess.Popen[bytes]:
        with log.open("ab") as log_file:
            return subprocess.Popen(
                list(map(str, command)), env=env, cwd=cwd, stdout=log_file, stderr=log_file, start_new_session=True
            )

    return _run_server(start_process, port, log, probe)


def start_fivesight(
    home: Path,
    *flags: object,
    port: int | None = None,
    cgroup: Path | None = None,
    executable: Path | None = None,
    **settings: object,
) -> contextlib.AbstractContextManager[ServerProcess]:
    """Return a context manager that runs `executable serve` with `flags` and `settings` in the directory `home`.

    `port` defaults to a free one. `cgroup` is the directory of a control group for the server to join. `executable`
    defaults to the one in `BIN`, or to a `ForkedCommand` if `use_fork_server` is set.
    """
    port = port or find_free_port()
    home.mkdir(parents=True, exist_ok=True)
    arguments = ["serve", "--port", port, *flags]
    log_path = home / f"{port}.log"
    environment = build_environment(home, **settings)
    if use_fork_server and not executable and not cgroup:
        return _run_server(lambda: ForkedCommand(arguments, environment, log_path, log_path), port, log_path, _PROBE)
    command = [executable or BIN / "fivesight", *arguments]
    if cgroup:
        command = ["sh", "-c", 'echo $$ >"$0" && exec "$@"', cgroup / "cgroup.procs", *command]
    return start_server(command, port, log_path, environment, _PROBE)


@contextlib.contextmanager
def _run_server(
    start_process: Callable[[], subprocess.Popen[bytes] | ForkedCommand], port: int, log_path: Path, probe: str
) -> Iterator[ServerProcess]:
    with httpx.Client(verify=_SSL_CONTEXT, trust_env=False) as client:
        start_time = time.perf_counter()
        process = start_process()
        server = ServerProcess(process, port, log_path)
        try:
            while not _is_ready(client, server.url + probe):
                if process.poll() is not None or time.perf_counter() > start_time + _START_TIMEOUT_SECONDS:
                    raise RuntimeError(f"{process.args!r} did not start:\n{log_path.read_text()[-3000:]}")
                time.sleep(0.02)
            server.startup_seconds = time.perf_counter() - start_time
            yield server
        finally:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_STOP_TIMEOUT_SECONDS)
            server.kill()


def _is_ready(client: httpx.Client, url: str) -> bool:
    try:
        return client.get(url).status_code == 200
    except httpx.TransportError:
        return False
