"""Ends a command promptly on SIGINT (Ctrl-C) or SIGTERM, after its `finally` blocks have run."""

import contextlib
import gc
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import NoReturn

_SIGNAL_STATUS_OFFSET = 128
_SIGNALS_BY_EXIT_STATUS: dict[object, signal.Signals] = {
    _SIGNAL_STATUS_OFFSET + number: number for number in (signal.SIGINT, signal.SIGTERM)
}
_THREAD_TIMEOUT_SECONDS = 2


def run_interruptibly(command: Callable[[], object]) -> None:
    """Call `command`. SIGTERM unwinds the stack as SIGINT does, and either then terminates the process.

    Typer converts `KeyboardInterrupt` to exit status 130, so both signals arrive here as `SystemExit`.
    """
    previous_handler = signal.signal(signal.SIGTERM, _raise_system_exit)
    try:
        command()
        return
    except SystemExit as system_exit:
        if system_exit.code not in _SIGNALS_BY_EXIT_STATUS:
            raise
        number = _SIGNALS_BY_EXIT_STATUS[system_exit.code]
    finally:
        if signal.getsignal(signal.SIGTERM) is _raise_system_exit:
            signal.signal(signal.SIGTERM, previous_handler)
    _terminate_process(number)  # outside `except`, whose traceback keeps suspended generators alive


def ignore_interrupts() -> None:
    """Ignore SIGINT and SIGTERM until the process exits. Call it just before a step that cannot be undone."""
    for number in _SIGNALS_BY_EXIT_STATUS.values():
        signal.signal(number, signal.SIG_IGN)


def _raise_system_exit(number: int, _: FrameType | None) -> NoReturn:
    sys.exit(_SIGNAL_STATUS_OFFSET + number)


def _terminate_process(number: signal.Signals) -> NoReturn:
    """Kill the worker processes, and end this one by the signal `number`, which also stops a shell's loop.

    A normal interpreter shutdown would wait for every call that was submitted to an executor.
    """
    import multiprocessing  # commands start sooner without it

    for handled_number in _SIGNALS_BY_EXIT_STATUS.values():
        signal.signal(handled_number, signal.SIG_DFL)  # a second signal skips the remaining steps
    gc.collect()  # closes the suspended generators, such as a progress bar that has hidden the cursor
    for worker in multiprocessing.active_children():
        worker.kill()
    with contextlib.suppress(OSError, ValueError):  # the pipe or the stream is closed
        sys.stdout.flush()
    _join_threads()
    if sys.platform != "win32":
        signal.raise_signal(number)
    os._exit(_SIGNAL_STATUS_OFFSET + number)  # a container's PID 1 also survives its own signal


def _join_threads() -> None:
    """Wait up to `_THREAD_TIMEOUT_SECONDS` for non-daemon threads, such as the one that erases deleted rows."""
    deadline = time.monotonic() + _THREAD_TIMEOUT_SECONDS
    for thread in threading.enumerate():
        if thread.is_alive() and not thread.daemon and thread is not threading.current_thread():
            thread.join(max(0, deadline - time.monotonic()))
