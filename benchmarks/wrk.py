"""Runs the wrk load generator against a server on loopback, for a fixed duration."""

import collections
import json
import subprocess
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from benchmarks.workloads import write_files
from tests.support.load import Workload

_SCRIPT = Path(__file__).with_suffix(".lua")


@dataclass(frozen=True)
class WrkResult:
    """The summary that wrk.lua prints. Requests still in flight at the end are not counted."""

    seconds: float
    median_ms: float
    p99_ms: float
    mismatch_count: int
    """Successful responses that contain none of the workload's expected substrings."""
    socket_error_count: int
    """Connections that failed or timed out."""
    status_counts: dict[str, int]

    @property
    def rate(self) -> float:
        """Successful requests per second."""
        return self.status_counts.get("200", 0) / self.seconds

    @property
    def has_failures(self) -> bool:
        return bool(self.mismatch_count or self.socket_error_count or set(self.status_counts) != {"200"})


def run_wrk(port: int, workload: Workload, connections: int, seconds: int) -> WrkResult:
    """Send `workload` to `port` over `connections` connections for `seconds`."""
    command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=60s", f"-s{_SCRIPT}"]
    command += [f"-H{name}: {value}" for name, value in workload.headers.items()]
    with tempfile.TemporaryDirectory() as body_directory:
        write_files(Path(body_directory), workload.bodies)
        script_arguments = [workload.method, body_directory, str(len(workload.bodies)), *workload.expected]
        output = subprocess.check_output([*command, f"http://127.0.0.1:{port}{workload.path}", "--", *script_arguments])
    return WrkResult(**json.loads(output.splitlines()[-1]))


def sum_status_counts(results: Iterable[WrkResult]) -> collections.Counter[str]:
    """Return the number of responses in all `results`, by HTTP status."""
    return sum((collections.Counter(result.status_counts) for result in results), collections.Counter())
