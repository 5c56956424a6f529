"""Runs a graph on several cores while its job is the only one in the server.

A session's thread count is fixed, and under load one thread for each job has the most throughput. So a graph gets a
second session with more threads, which exists only while such jobs use it.
"""

import logging
import math
import threading
import time
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import NamedTuple

from app.runtime.runner import Array, Runner

log = logging.getLogger("fivesight")

MIN_PARALLEL_SECONDS = 0.002
"""The duration on one thread from which a call gains more than it costs to wake other threads for each operator."""
IDLE_TIMEOUT_SECONDS = 60


class IdleCores(NamedTuple):
    """What a job may use beyond its own thread."""

    thread_count: int
    max_graph_bytes: int
    """The size of the largest graph for whose second session there is memory."""
    are_available: Callable[[], bool]


idle_cores: ContextVar[IdleCores | None] = ContextVar("idle_cores", default=None)
"""The server sets this for each job."""


class IdleCoreRunner(Runner):
    """A runner on the CPU. `reread_graph` returns `graph` again, for the second session."""

    def __init__(self, graph: bytes, reread_graph: Callable[[], bytes], samples: Sequence[Array]) -> None:
        self._graph_size = len(graph)
        self._reread_graph = reread_graph
        self._samples = samples
        self._seconds_per_element: float | None = None
        """The lowest on one thread so far, because a cold or interrupted call is slower."""
        self._parallel_runner: Runner | None = None
        self._open_lock = threading.Lock()  # held from the start of the second session's load until its release
        self._last_use_time = 0.0
        super().__init__(graph, "cpu", samples)

    def run(self, batch: Array) -> list[Array]:
        if parallel_runner := self._get_parallel_runner(batch):
            return parallel_runner.run(batch)
        start_time = time.perf_counter()
        outputs = super().run(batch)
        seconds_per_element = (time.perf_counter() - start_time) / max(1, batch.size)
        self._seconds_per_element = min(seconds_per_element, self._seconds_per_element or math.inf)
        return outputs

    def release_idle_memory(self) -> None:
        if self._parallel_runner and time.monotonic() > self._last_use_time + IDLE_TIMEOUT_SECONDS:
            self._parallel_runner = None
            self._open_lock.release()

    def _get_parallel_runner(self, batch: Array) -> Runner | None:
        """Return the second session's runner if `batch` should use it. If it is not open, start to open it."""
        cores = idle_cores.get()
        is_long_call = batch.size * (self._seconds_per_element or 0) >= MIN_PARALLEL_SECONDS
        if not (is_long_call and cores and self._graph_size <= cores.max_graph_bytes and cores.are_available()):
            return None
        self._last_use_time = time.monotonic()
        if self._open_lock.acquire(blocking=False):
            threading.Thread(target=self._open_parallel_runner, args=(cores.thread_count,)).start()
        return self._parallel_runner

    def _open_parallel_runner(self, thread_count: int) -> None:
        try:
            self._parallel_runner = Runner(self._reread_graph(), "cpu", self._samples, thread_count)
        except Exception as error:  # such as a file that has been replaced; the first session keeps serving
            log.warning("A graph stays on one thread, because its second session failed to load: %s", error)
