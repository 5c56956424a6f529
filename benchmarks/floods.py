"""Overloads a server on loopback while monitoring its memory, its readiness probe and a small request's latency."""

import contextlib
import select
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from benchmarks import workloads
from benchmarks.results import format_counts
from benchmarks.timing import measure_ms
from benchmarks.wrk import run_wrk, sum_status_counts
from tests.support.load import API_KEY, Workload, serialize_request
from tests.support.processes import ServerProcess

_SLOW_PROBE_MS = 200
_PARTIAL_HEAD = b"GET /health/live HTTP/1.1\r\nHost: localhost\r\n"
_MAX_HEAD_BYTES = 1e9
_UNREAD_RESPONSE_COUNT = 8
_CLOSE_TIMEOUT_SECONDS = 40


@dataclass
class _HealthSamples:
    memory_mb: list[float] = field(default_factory=list)
    probe_ms: list[float] = field(default_factory=list)
    digit_ms: list[float] = field(default_factory=list)
    lost_worker_count: int = 0

    def __str__(self) -> str:
        slow_probe_count = sum(latency > _SLOW_PROBE_MS for latency in self.probe_ms)
        return (
            f"Peak memory {max(self.memory_mb):,.0f} MB; {self.lost_worker_count} workers lost. Slowest of "
            f"{len(self.probe_ms)} probes {max(self.probe_ms):.0f} ms, with {slow_probe_count} over "
            f"{_SLOW_PROBE_MS} ms; slowest digit {max(self.digit_ms):.0f} ms."
        )


@contextlib.contextmanager
def _monitor_health(server: ServerProcess) -> Iterator[_HealthSamples]:
    """Sample `server` during the block. Each request must succeed, on a new connection as an orchestrator's is."""
    samples = _HealthSamples()
    initial_workers = set(server.list_workers())
    stop_event = threading.Event()
    digit = workloads.load_digits()[0]

    def sample_periodically(values: list[float], measure: Callable[[], float], interval_seconds: float) -> None:
        while not stop_event.wait(interval_seconds):
            values.append(measure())

    def time_request(method: str, path: str, body: bytes | None = None) -> float:
        headers = {"Connection": "close"}
        return measure_ms(lambda: client.request(method, path, content=body, headers=headers).raise_for_status())

    with server.create_client(API_KEY) as client, ThreadPoolExecutor(3) as pool:
        samplers = [
            pool.submit(sample_periodically, values, measure, interval_seconds)
            for values, measure, interval_seconds in (
                (samples.memory_mb, server.measure_resident_mb, 0.01),
                (samples.probe_ms, lambda: time_request("GET", "/health/ready"), 0.1),
                (samples.digit_ms, lambda: time_request("POST", "/v1/digits/recognize", digit), 0.2),
            )
        ]
        try:
            yield samples
        finally:
            stop_event.set()
    for sampler in samplers:
        sampler.result()
    samples.lost_worker_count = len(initial_workers - set(server.list_workers()))


def run_flood(server: ServerProcess, mix: Sequence[Workload], connections: int, seconds: int) -> str:
    """Send all workloads in `mix` concurrently for `seconds`, each over `connections`. Return the outcome as text."""
    with _monitor_health(server) as samples, ThreadPoolExecutor(len(mix)) as pool:
        results = list(pool.map(lambda workload: run_wrk(server.port, workload, connections, seconds), mix))
    for workload, result in zip(mix, results, strict=True):
        print(workload.path, result.status_counts)
    error_count = sum(result.socket_error_count for result in results)
    return f"{format_counts(sum_status_counts(results))}; {error_count} broken connections. {samples}"


def run_slow_clients(server: ServerProcess, stalled_count: int, unread_workload: Workload) -> str:
    """Hold connections open in three ways, and return the outcome as text.

    `stalled_count` connections send nothing or half a request head, one sends an endless head, and a few send
    `unread_workload` and never read the response.
    """

    def connect(data: bytes) -> socket.socket:
        connection = stack.enter_context(socket.create_connection(("127.0.0.1", server.port), 30))
        connection.sendall(data)
        return connection

    poller = select.poll()  # A stalled connection becomes readable when the server closes it.
    head_bytes = 0
    with _monitor_health(server) as samples, contextlib.ExitStack() as stack:
        for index in range(stalled_count):
            poller.register(connect(_PARTIAL_HEAD if index % 2 else b""), select.POLLIN)
        start_time = time.monotonic()
        endless_connection = connect(_PARTIAL_HEAD)
        with contextlib.suppress(ConnectionError):
            while head_bytes < _MAX_HEAD_BYTES:
                head_bytes += endless_connection.send(b"ab: cd\r\n" * 1000)
        for _ in range(_UNREAD_RESPONSE_COUNT):
            connect(serialize_request(unread_workload))
        while len(poller.poll(0)) < stalled_count and time.monotonic() < start_time + _CLOSE_TIMEOUT_SECONDS:
            time.sleep(0.5)
        closed_count = len(poller.poll(0))
        seconds = time.monotonic() - start_time
    return (
        f"{closed_count:,} of the connections were closed within {seconds:.0f} s, and the head was cut off after "
        f"{head_bytes / 1e6:.1f} MB. {samples}"
    )
