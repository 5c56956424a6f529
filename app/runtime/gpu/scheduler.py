"""The queue of a GPU, which merges waiting calls into batches."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np

from app.runtime.runner import Array

type RunBatch = Callable[[Array], list[Array]]


@dataclass(eq=False)
class _Call:
    run_batch: RunBatch
    rows: Array
    max_batch_size: int
    outputs: Future[list[Array]] = field(default_factory=Future)

    def can_join(self, first_call: _Call) -> bool:
        """Return whether this call has the graph, the row shape and the type of `first_call`."""
        return (
            self.run_batch == first_call.run_batch
            and self.rows.shape[1:] == first_call.rows.shape[1:]
            and self.rows.dtype == first_call.rows.dtype
        )


class Scheduler:
    """Does all work on the device in one thread, oldest first. It never waits for a batch to fill."""

    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(1, "gpu")
        self._waiting_calls: list[_Call] = []
        self._lock = threading.Lock()
        self._task_start_time: float | None = None

    @property
    def waiting_count(self) -> int:
        return len(self._waiting_calls)

    @property
    def busy_seconds(self) -> float:
        """How long the current task has run, or 0 if the device is idle."""
        start_time = self._task_start_time
        return 0 if start_time is None else time.monotonic() - start_time

    def run_alone[Result](self, task: Callable[[], Result]) -> Result:
        """Return `task()`, called in the device's thread."""
        return self._executor.submit(self._run_task, task).result()

    def run_batched(self, run_batch: RunBatch, batch: Array, max_batch_size: int) -> list[Array]:
        """Return `run_batch(batch)`, computed in batches of up to `max_batch_size` rows that other calls may share."""
        starts = range(0, len(batch), max_batch_size)
        calls = [_Call(run_batch, batch[start : start + max_batch_size], max_batch_size) for start in starts]
        with self._lock:
            self._waiting_calls += calls
        for _ in calls:
            self._executor.submit(self._run_task, self._run_next_batch)
        outputs_by_call = [call.outputs.result() for call in calls]
        return [np.concatenate(parts) for parts in zip(*outputs_by_call, strict=True)]

    def _run_task[Result](self, task: Callable[[], Result]) -> Result:
        self._task_start_time = time.monotonic()
        try:
            return task()
        finally:
            self._task_start_time = None

    def _run_next_batch(self) -> None:
        """Run the oldest waiting call, with the others that fit its batch. Earlier batches may have left none."""
        calls: list[_Call] = []
        row_count = 0
        with self._lock:
            for call in self._waiting_calls:
                if not calls or (call.can_join(calls[0]) and row_count + len(call.rows) <= call.max_batch_size):
                    calls.append(call)
                    row_count += len(call.rows)
            self._waiting_calls = [call for call in self._waiting_calls if call not in calls]
        if calls:
            _run_calls(calls)


def _run_calls(calls: list[_Call]) -> None:
    """Run `calls` as one batch and set their outputs. If that fails, run each alone, so that only invalid ones fail."""
    try:
        outputs = calls[0].run_batch(np.concatenate([call.rows for call in calls]))
    except Exception as error:  # providers raise their own types
        if len(calls) == 1:
            calls[0].outputs.set_exception(error)
        else:
            for call in calls:
                _run_calls([call])
        return
    start = 0
    for call in calls:
        stop = start + len(call.rows)
        call.outputs.set_result([output[start:stop] for output in outputs])
        start = stop
