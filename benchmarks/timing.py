"""Times function calls and commands."""

import os
import statistics
import subprocess
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from tests.support.processes import BIN, build_environment


class CommandUsage(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_rss_mb: float
    """Linux reports at least the peak of the process that started the command."""


def measure_ms[**P](function: Callable[P, object], *args: P.args, **kwargs: P.kwargs) -> float:
    """Call `function` with the other arguments, and return the elapsed milliseconds."""
    start_time = time.perf_counter()
    function(*args, **kwargs)
    return 1e3 * (time.perf_counter() - start_time)


def measure_median_ms[T](function: Callable[[T], object], arguments: Iterable[T]) -> float:
    """Call `function` on each of `arguments`, and return the median of the elapsed milliseconds."""
    return statistics.median(measure_ms(function, argument) for argument in arguments)


def measure_command(command: Sequence[object], env: Mapping[str, str] | None = None) -> CommandUsage:
    """Run `command` in `env` with its stdout discarded. Raise RuntimeError if it fails."""
    arguments = list(map(str, command))
    start_time = time.perf_counter()
    process = subprocess.Popen(arguments, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    assert process.stderr
    with process.stderr:
        error_output = process.stderr.read().decode()
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise RuntimeError(f"{arguments} exited with status {process.returncode}:\n{error_output}")
    return CommandUsage(time.perf_counter() - start_time, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e3)


def measure_cli(home: Path, *arguments: object, face_pack: Path | None = None) -> CommandUsage:
    """Run the service's command line with `arguments`, in `home` and with the pack in the directory `face_pack`."""
    return measure_command([BIN / "fivesight", *arguments], build_environment(home, face_pack=face_pack))
