"""The ordered parallel map that commands and training use."""

import multiprocessing
import operator
import os
import signal
import sys
import threading
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor, ThreadPoolExecutor
from typing import Any, Literal

from loky import cpu_count

from app.errors import FivesightError
from app.runtime.gpu.host import has_gpu_host

type Backend = Literal["serial", "threads", "fork"]

_BUFFERED_RESULTS_PER_WORKER = 32

_forked_function: Callable[[Any], Any]  # global, so that forked workers inherit its models without pickling them


def map_ordered[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], backend: Backend
) -> Generator[Result]:
    """Return a generator of `function(item)` for each of `items`, in order.

    Closing it cancels the pending calls, and does not wait for the running ones. No worker outlives the process.

    The `threads` and `fork` backends use one worker per core, and no more than there are items. `fork` is safe only
    while the process has started no thread. It is the same as `threads` in a process that owns a GPU, and as `serial`
    outside Linux.
    """
    global _forked_function
    if backend == "fork" and has_gpu_host():
        backend = "threads"
    is_parallel = backend == "threads" or (backend == "fork" and sys.platform == "linux")
    worker_count = min(cpu_count(), operator.length_hint(items, sys.maxsize)) if is_parallel else 1
    if worker_count <= 1:
        return (function(item) for item in items)
    executor: Executor
    if backend == "threads":
        executor = ThreadPoolExecutor(worker_count)
    else:
        _forked_function = function
        function = _call_forked_function
        executor = ProcessPoolExecutor(worker_count, multiprocessing.get_context("fork"), _initialize_worker)
    # This call forks. It is outside the generator so that it runs before a progress bar starts its thread.
    results = executor.map(function, items, buffersize=_BUFFERED_RESULTS_PER_WORKER * worker_count)
    return _iterate_and_shut_down(results, executor)


def _iterate_and_shut_down[Result](results: Iterable[Result], executor: Executor) -> Generator[Result]:
    try:
        yield from results
        executor.shutdown()  # joins its threads, so that the process can fork again
    except BrokenExecutor:
        raise FivesightError("A worker process was killed or crashed. Check whether memory ran out.") from None
    finally:
        executor.shutdown(wait=False, cancel_futures=True)


def _initialize_worker() -> None:
    """Leave Ctrl-C to the parent, drop its SIGTERM handler, and exit when it does."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _call_forked_function(item: Any) -> Any:
    return _forked_function(item)
