"""Admission control: every decision on whether work may run now, must wait, or is rejected with a 503."""

import asyncio
import contextlib
import functools
import os
import sys
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal

import anyio
from filelock import FileLock, Timeout
from starlette.requests import ClientDisconnect

from app.errors import BatchTooLargeError, OverloadedError
from app.runtime.idle_cores import IdleCores, idle_cores
from app.runtime.placement import has_gpu
from app.runtime.process import return_free_memory
from app.server import metrics
from app.server.concurrency import ConcurrencyDetector
from app.server.sizing import (
    choose_gpu_thread_count,
    choose_lone_job_thread_count,
    choose_thread_count,
    compute_max_second_session_bytes,
)
from app.settings import MIB, Settings
from app.vision.memory import LARGE_JOB_BYTES, on_reserve

type QueueName = Literal["small", "large", "database"]

SMALL_MESSAGE_BYTES = MIB // 4
"""The size up to which a request body or a response counts as small."""

_LARGE_IMAGE_PIXELS = 2_000_000
_MAX_WAITING_JOBS = 1024
_DATABASE_THREAD_COUNT = 4
_MAX_QUERIES_PER_COLLECTION = 2
_LARGE_THREAD_NICENESS = 5
_SMALL_MESSAGE_HEADROOM = 1.25  # so that large requests cannot starve small ones


def choose_queue(pixel_count: int) -> QueueName:
    """Return the queue for a job that holds up to `pixel_count` decoded pixels at a time."""
    return "large" if pixel_count >= _LARGE_IMAGE_PIXELS else "small"


class Queue:
    """Admits `capacity` jobs at a time, in arrival order. A job may wait for `timeout` seconds.

    A continuation is never rejected. While one runs, no waiting job times out, and their timeouts restart when it ends.
    That delay is bounded, since a later continuation is admitted only after them.
    """

    def __init__(self, name: str, capacity: int, timeout: float) -> None:
        self.waiting_count = 0
        self._name = name
        self._limiter = anyio.CapacityLimiter(capacity)
        self._timeout = timeout
        self._timers: set[asyncio.Timeout] = set()
        self._running_continuation_count = 0

    @contextlib.asynccontextmanager
    async def admit(self, *, is_continuation: bool = False) -> AsyncIterator[None]:
        """Hold one unit of capacity for the duration of the block, or raise `OverloadedError`."""
        try:
            self._limiter.acquire_nowait()  # `acquire` would yield to the event loop even when the queue is idle
        except anyio.WouldBlock:
            await self._wait_for_capacity(is_continuation)
        if is_continuation:
            self._count_continuation(1)
        try:
            yield
        finally:
            if is_continuation:
                self._count_continuation(-1)
            self._limiter.release()

    async def _wait_for_capacity(self, is_continuation: bool) -> None:
        if not is_continuation and self.waiting_count >= _MAX_WAITING_JOBS:
            raise OverloadedError(f"The queue '{self._name}' is full ({_MAX_WAITING_JOBS} jobs). Retry after 1 s.")
        timer = asyncio.timeout_at(None if is_continuation else self._compute_deadline())
        self.waiting_count += 1
        try:
            async with timer:
                if not is_continuation:
                    self._timers.add(timer)
                await self._limiter.acquire()
        except TimeoutError:
            raise OverloadedError(
                f"The request waited {self._timeout:g} s (FIVESIGHT_MAX_QUEUE_SECONDS) in the queue '{self._name}'. "
                "Retry after 1 s."
            ) from None
        finally:
            self._timers.discard(timer)
            self.waiting_count -= 1

    def _count_continuation(self, change: int) -> None:
        """Add `change` to the number of running continuations, and suspend or restart the waiting jobs' timeouts."""
        self._running_continuation_count += change
        deadline = self._compute_deadline()
        for timer in self._timers:
            if not timer.expired():
                timer.reschedule(deadline)

    def _compute_deadline(self) -> float | None:
        return None if self._running_continuation_count else asyncio.get_running_loop().time() + self._timeout


class Admission:
    """The queues and budgets of one worker process. Each named queue has its own threads, so none starves another."""

    def __init__(self, settings: Settings) -> None:
        timeout = settings.max_queue_seconds
        uses_gpu = has_gpu(settings.device)
        thread_count = choose_thread_count(settings, has_gpu=uses_gpu)
        capacities: dict[QueueName, int] = {
            "small": choose_gpu_thread_count(settings) if uses_gpu else thread_count,
            "large": thread_count,
            "database": _DATABASE_THREAD_COUNT,
        }
        self._queues = {name: Queue(name, capacity, timeout) for name, capacity in capacities.items()}
        # Not anyio's threads, which are shared: a thread cannot raise its priority again.
        self._executors = {
            name: ThreadPoolExecutor(capacity, name, _lower_thread_priority if name == "large" else None)
            for name, capacity in capacities.items()
        }
        self._job_memory = JobMemory(thread_count, timeout)
        self._concurrency = ConcurrencyDetector(_get_runtime_directory())
        self._lone_job_thread_count = choose_lone_job_thread_count()
        self._max_second_session_bytes = compute_max_second_session_bytes(settings, has_gpu=uses_gpu)
        self.byte_budget = ByteBudget(max(settings.max_held_bytes, settings.max_request_bytes))
        self.collection_queues = defaultdict[str, Queue](
            lambda: Queue("collection", _MAX_QUERIES_PER_COLLECTION, timeout)
        )
        """By collection name. They keep a locked or slow collection from taking every database thread."""
        self.clustering_queues = defaultdict[str, Queue](lambda: Queue("clustering", 1, timeout))
        """By collection name. A library is clustered by one request at a time."""
        self._continuation_queues = defaultdict[tuple[str | None, QueueName], Queue](
            lambda: Queue("continuation", thread_count, timeout)
        )

    @property
    def waiting_count(self) -> int:
        """The number of jobs that wait for a thread."""
        queues = [*self._queues.values(), *self._continuation_queues.values()]
        return sum(queue.waiting_count for queue in queues)

    async def run_job[Result](
        self, queue: QueueName, job: Callable[[], Result], is_disconnected: Callable[[], Awaitable[bool]] | None = None
    ) -> Result:
        """Call `job` in a thread of `queue`, and return its result.

        Raise `OverloadedError` if it is not admitted, and `ClientDisconnect` if `is_disconnected` is true by then.
        """
        return await self._admit_and_run(queue, job, is_disconnected, is_continuation=False)

    async def run_continuation[Result](
        self,
        collection: str | None,
        queue: QueueName,
        job: Callable[[], Result],
        is_disconnected: Callable[[], Awaitable[bool]] | None = None,
    ) -> Result:
        """As `run_job`, for a further step of a request whose finished steps a 503 would waste.

        It waits with no timeout. Each `collection` has at most one such job per thread in `queue`, however many of its
        requests are in progress, so that other collections' jobs are admitted in time.
        """
        async with self._continuation_queues[collection, queue].admit(is_continuation=True):
            return await self._admit_and_run(queue, job, is_disconnected, is_continuation=True)

    async def _admit_and_run[Result](
        self,
        queue: QueueName,
        job: Callable[[], Result],
        is_disconnected: Callable[[], Awaitable[bool]] | None,
        *,
        is_continuation: bool,
    ) -> Result:
        queued_at = time.perf_counter()
        async with self._queues[queue].admit(is_continuation=is_continuation):
            if is_disconnected and await is_disconnected():
                raise ClientDisconnect
            metrics.record_stage("queue", time.perf_counter() - queued_at)
            if queue != "database":
                job = functools.partial(self._run_image_job, job, is_large=queue == "large")
            return await asyncio.get_running_loop().run_in_executor(self._executors[queue], job)

    def _run_image_job[Result](self, job: Callable[[], Result], *, is_large: bool) -> Result:
        """Call `job` within the memory budget. Its graphs may use more cores while no other job runs."""
        with self._concurrency.track_job() as is_alone:
            cores = IdleCores(self._lone_job_thread_count, self._max_second_session_bytes, is_alone)
            with idle_cores.set(cores if cores.thread_count > 1 else None):
                return self._job_memory.run_job(job, is_large=is_large)

    async def query[Result](
        self, function: Callable[[], Result], is_disconnected: Callable[[], Awaitable[bool]] | None = None
    ) -> Result:
        """Run `function` as a job of the database queue, and time it in the metrics."""
        with metrics.stage("database").time():
            return await self.run_job("database", function, is_disconnected)


def _get_runtime_directory() -> Path | None:
    """Return the directory that the workers of `fivesight serve` share, or None in any other process."""
    directory = os.environ.get("PROMETHEUS_MULTIPROC_DIR")
    return Path(directory) if directory else None


def _lower_thread_priority() -> None:
    """Let health probes and small jobs run first. Only on Linux does a thread have its own priority."""
    if sys.platform == "linux":
        os.nice(_LARGE_THREAD_NICENESS)


class JobMemory:
    """Grants what running jobs request through `app.vision.memory.reserve`. It blocks their threads to do so.

    Up to LARGE_JOB_BYTES takes one of this process's `slot_count` slots. More also takes a file lock that all workers
    share, which the kernel releases if its holder dies. Each wait ends after `timeout` seconds.
    """

    def __init__(self, slot_count: int, timeout: float) -> None:
        self._slots = threading.Semaphore(slot_count)
        self._timeout = timeout
        runtime_directory = _get_runtime_directory() or Path(tempfile.gettempdir())
        self._server_lock = FileLock(runtime_directory / "huge-image.lock")

    def run_job[Result](self, job: Callable[[], Result], *, is_large: bool) -> Result:
        """Call `job`, and release what it reserved. If `is_large`, it takes a slot before it starts."""
        has_slot = False

        def reserve_bytes(size: int) -> None:
            nonlocal has_slot
            has_slot = has_slot or self._slots.acquire(timeout=self._timeout)
            if not has_slot or (size > LARGE_JOB_BYTES and not self._acquire_server_lock()):
                raise OverloadedError(f"Other very large images hold the {size // MIB} MiB needed. Retry after 1 s.")

        token = on_reserve.set(reserve_bytes)
        try:
            if is_large:
                reserve_bytes(LARGE_JOB_BYTES)
            return job()
        finally:
            on_reserve.reset(token)
            if self._server_lock.is_locked:
                return_free_memory()  # before another process allocates as much again
                self._server_lock.release()
            if has_slot:
                self._slots.release()

    def _acquire_server_lock(self) -> bool:
        if not self._server_lock.is_locked:  # by this thread
            with contextlib.suppress(Timeout):
                self._server_lock.acquire(timeout=self._timeout, poll_interval=0.01)
                return_free_memory()  # a child process cannot reuse what this one has freed
        return self._server_lock.is_locked


class ByteBudget:
    """The bytes of request bodies and unsent responses that one process buffers."""

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.used_bytes = 0


class Reservation:
    """One request's part of a `ByteBudget`. All sizes are in bytes."""

    def __init__(self, budget: ByteBudget) -> None:
        self.size = 0
        self._budget = budget
        self._body_size = 0
        self._response_size = 0

    def reserve_body(self, size: int) -> None:
        """Raise the request body's total to `size`, or raise `OverloadedError`."""
        if size > self._body_size:
            self._grow(size + self._response_size)
            self._body_size = size

    def reserve_response(self, size: int) -> None:
        """Add `size` to the response's total. Raise a 413 error if it can never fit, or a 503 if it does not now."""
        self._response_size += size
        total_size = self._body_size + self._response_size
        if self._response_size <= SMALL_MESSAGE_BYTES:
            return
        if total_size > self._budget.max_bytes:
            raise BatchTooLargeError(
                f"The request and its response ({total_size / MIB:.0f} MiB) would exceed the limit of "
                f"{self._budget.max_bytes / MIB:g} MiB. Send fewer images at a time, or raise FIVESIGHT_MAX_HELD_BYTES."
            )
        self._grow(total_size)

    def resize(self, size: int) -> None:
        """Set the total to `size` with no check: for bytes that already exist, or 0 when the request has ended."""
        self._budget.used_bytes += size - self.size
        self.size = size

    def _grow(self, size: int) -> None:
        used_bytes = self._budget.used_bytes + size - self.size
        headroom = _SMALL_MESSAGE_HEADROOM if size <= SMALL_MESSAGE_BYTES else 1
        if used_bytes > self._budget.max_bytes * headroom:
            raise OverloadedError(
                f"Buffered bytes ({used_bytes}) would exceed FIVESIGHT_MAX_HELD_BYTES ({self._budget.max_bytes}). "
                "Retry after 1 s."
            )
        self.resize(size)
