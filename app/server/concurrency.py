"""Detects whether a job is the only one in all of the server's workers."""

import contextlib
import mmap
import time
from collections.abc import Callable, Iterator
from pathlib import Path

QUIET_SECONDS = 1.0
"""How long after two jobs overlapped the server counts as busy."""

_LAST_START, _LAST_OVERLAP = range(2)
_SHARED_BYTES = 16


class ConcurrencyDetector:
    """The workers share two times: when the newest job started, and when a job last saw that it was not the newest.

    Unlike a count of running jobs, these need no lock, and stay right when a worker dies. With no `runtime_directory`,
    they are private to this process.
    """

    def __init__(self, runtime_directory: Path | None) -> None:
        if runtime_directory is None:
            memory = mmap.mmap(-1, _SHARED_BYTES)
        else:
            with (runtime_directory / "job-times").open("a+b", buffering=0) as file:
                file.write(bytes(_SHARED_BYTES))  # appending cannot erase what another worker has written
                memory = mmap.mmap(file.fileno(), _SHARED_BYTES)
        self._times = memoryview(memory).cast("d")

    @contextlib.contextmanager
    def track_job(self) -> Iterator[Callable[[], bool]]:
        """Register a job for the duration of the block. Yield a function that returns whether it runs alone."""
        start_time = time.monotonic()
        self._times[_LAST_START] = start_time

        def is_alone() -> bool:
            now = time.monotonic()
            if self._times[_LAST_START] != start_time:
                self._times[_LAST_OVERLAP] = now
            return now - self._times[_LAST_OVERLAP] > QUIET_SECONDS

        try:
            yield is_alone
        finally:
            is_alone()  # records an overlap, also for a job that runs no graph
