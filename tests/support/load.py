"""Describes HTTP workloads, and sends them from threads to a server on loopback."""

import collections
import contextlib
import http.client
import itertools
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import httpx

API_KEY = "benchmark"
CLIENT_COUNT = 8

_MAX_LOAD_SECONDS = 120

OutcomeCounts = collections.Counter[int | str]
"""Request counts by HTTP status, by the name of a connection error, or under "refused"."""


@dataclass(frozen=True)
class Workload:
    """Requests to one path that cycle through `bodies`."""

    path: str
    bodies: Sequence[bytes]
    headers: Mapping[str, str] = field(default_factory=dict)
    expected: Sequence[str] = ()
    """If not empty, every successful response must contain one of these substrings."""
    method: str = "POST"

    def as_multipart(self, per_request: int = 1) -> Workload:
        """Return a copy whose bodies are multipart forms, with `per_request` of these bodies in each as files."""
        headers = {**self.headers, "Content-Type": "multipart/form-data; boundary=fivesight-benchmark"}
        # The photo library identifies photos by file name, so the names are unique.
        parts = (("file", (str(index), body)) for index, body in enumerate(self.bodies))
        bodies = [
            httpx.Request("POST", "/", headers=headers, files=batch).read()
            for batch in itertools.batched(parts, per_request, strict=False)
        ]
        return replace(self, bodies=bodies, headers=headers)


def serialize_request(workload: Workload) -> bytes:
    """Return the first request of `workload` in HTTP/1.1's wire format."""
    headers = {"Host": "localhost", "Content-Length": len(workload.bodies[0]), **workload.headers}
    header_lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"{workload.method} {workload.path} HTTP/1.1\r\n{header_lines}\r\n".encode() + workload.bodies[0]


@contextlib.contextmanager
def run_clients(port: int, workload: Workload, client_count: int = CLIENT_COUNT) -> Iterator[OutcomeCounts]:
    """Send `workload` to `port` from `client_count` threads, and yield the live outcome counts.

    A client stops when the block exits, when its connection is refused, or after `_MAX_LOAD_SECONDS`. This is slower
    than wrk, but runs concurrently with the caller and distinguishes a refused connection from a broken request.
    """
    outcomes = OutcomeCounts()
    outcomes_lock = threading.Lock()
    stop_event = threading.Event()
    deadline = time.monotonic() + _MAX_LOAD_SECONDS

    def send_requests() -> None:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
            for body in itertools.cycle(workload.bodies):
                if stop_event.is_set() or time.monotonic() > deadline:
                    return
                outcome = _send_request(connection, workload, body)
                with outcomes_lock:
                    outcomes[outcome] += 1
                if outcome == "refused":
                    return

    threads = [threading.Thread(target=send_requests) for _ in range(client_count)]
    for thread in threads:
        thread.start()
    try:
        yield outcomes
    finally:
        stop_event.set()
        for thread in threads:
            thread.join()


def _send_request(connection: http.client.HTTPConnection, workload: Workload, body: bytes) -> int | str:
    try:
        connection.request(workload.method, workload.path, body, dict(workload.headers))
        response = connection.getresponse()
        response.read()
    except ConnectionRefusedError:
        return "refused"
    except (OSError, http.client.HTTPException) as error:
        connection.close()
        return type(error).__name__
    return response.status
