"""Signals end a command and its workers, however long their calls take."""

import contextlib
import os
import signal
import subprocess
import sys

import psutil
import pytest

from tests.support.environment import PROJECT_ROOT
from tests.support.processes import build_environment, wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")

EXIT_TIMEOUT_SECONDS = 30
# A background job inherits SIG_IGN for SIGINT, and a machine with one core would start no worker.
PREAMBLE = """
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
from app.runtime import parallel
parallel.cpu_count = lambda: 2
"""
RUN_FIVESIGHT = "from app.cli import main; main()"
RUN_BLOCKED_THREADS = """
import threading, typer
from app.cli.terminal import run_command
cli = typer.Typer()

def block(_):
    open("started", "w").close()
    threading.Event().wait()

def show_progress():
    try:
        yield
    finally:
        print("unwound")

@cli.command()
def run():
    progress_bar = show_progress()
    next(progress_bar)
    list(parallel.map_ordered(block, range(9), "threads"))

run_command(cli)
"""


@contextlib.contextmanager
def start_program(directory, source, *arguments):
    command = [sys.executable, "-c", PREAMBLE + source, *map(str, arguments)]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    with subprocess.Popen(command, cwd=directory, env=build_environment(directory), **options) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@contextlib.contextmanager
def start_blocked_command(directory, *arguments):
    """Yield `fivesight` with `arguments`, once a worker is reading a named pipe to which nothing is written."""
    pipe_path = directory / "pipe.png"
    os.mkfifo(pipe_path)
    paths = [pipe_path, *[PROJECT_ROOT / "samples/seven.png"] * (32 if "predict" in arguments else 1)]
    with start_program(directory, RUN_FIVESIGHT, *arguments, *paths) as process, pipe_path.open("wb"):
        # Each of the two workers starts a thread as the last step of its initialization.
        wait_until(lambda: sum(child.num_threads() > 1 for child in psutil.Process(process.pid).children()) == 2)
        yield process


@pytest.mark.parametrize(
    ("arguments", "send_signal", "signal_number"),
    [
        (["read"], os.killpg, signal.SIGINT),
        (["predict", "mnist-cnn"], os.kill, signal.SIGTERM),
        (["predict", "mnist-cnn"], os.kill, signal.SIGKILL),
    ],
)
def test_signal_ends_command_and_workers_silently(tmp_path, arguments, send_signal, signal_number):
    with start_blocked_command(tmp_path, *arguments) as process:
        send_signal(process.pid, signal_number)
        _, stderr = process.communicate(timeout=EXIT_TIMEOUT_SECONDS)  # an orphan would keep both pipes open
    assert stderr == ""
    assert process.returncode == -signal_number


def test_killed_worker_is_reported_without_traceback(tmp_path):
    with start_blocked_command(tmp_path, "predict", "mnist-cnn") as process:
        psutil.Process(process.pid).children()[0].kill()
        _, stderr = process.communicate(timeout=EXIT_TIMEOUT_SECONDS)
    assert stderr.startswith("Error: A worker process was killed")


def test_sigterm_closes_generators_and_abandons_blocked_threads(tmp_path):
    with start_program(tmp_path, RUN_BLOCKED_THREADS) as process:
        wait_until((tmp_path / "started").exists)
        process.terminate()
        assert process.communicate(timeout=EXIT_TIMEOUT_SECONDS) == ("unwound\n", "")
    assert process.returncode == -signal.SIGTERM
