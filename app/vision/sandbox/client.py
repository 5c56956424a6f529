"""Starts, reuses and stops sandbox processes.

Each process keeps one idle sandbox. A call that finds it busy starts another, so a slow file never delays other files.
The standard executors do not fit: they unpickle their workers' results, re-import `__main__` or start a resource
tracker, and run threads that make `fork` unsafe.
"""

import atexit
import contextlib
import os
import sys
import time
from collections.abc import Callable
from subprocess import PIPE, Popen
from typing import Any

import psutil

from app.errors import CorruptImageError, ImageTooLargeError
from app.settings import MIB
from app.vision.memory import LARGE_JOB_BYTES, get_decode_memory_limit, reserve
from app.vision.sandbox.protocol import Message, read_message, write_message

TIMEOUT_SECONDS = 20
MAX_IDLE_RSS_BYTES = 44 * MIB
_INTERPRETER_BYTES = 24_000_000
# The buffers and stacks of these libraries' threads would count towards the memory limit.
_SINGLE_THREAD_VARIABLES = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
_CLIENT_ERRORS = {error_class.code: error_class for error_class in (CorruptImageError, ImageTooLargeError)}

_idle_processes: list[Popen[bytes]] = []  # no lock, which a forked child could inherit while it is held


class SandboxLimitError(Exception):
    """The sandbox exceeded its timeout or its memory limit, or crashed."""


def choose_memory_limits(estimated_bytes: int, max_pixels: int) -> tuple[int, int]:
    """Return the `memory_limits` for a decode that needs at least `estimated_bytes`.

    Few files need the whole decode memory limit, which the whole server queues for, so the first attempt gets less.
    """
    max_bytes = get_decode_memory_limit(max_pixels)
    fits_large_job = _INTERPRETER_BYTES + estimated_bytes < LARGE_JOB_BYTES
    return LARGE_JOB_BYTES if fits_large_job else max_bytes, max_bytes


def run_in_sandbox(
    function: Callable[..., Message], data: bytes, memory_limits: tuple[int, int], **arguments: Any
) -> Message:
    """Return `function(data, **arguments)`, computed in a sandbox process.

    A decoder that is short of memory may report a corrupt file, so a failure is retried once in a new process. A
    timeout is final, and so is a `CorruptImageError` or `ImageTooLargeError` that `function` raises.

    Args:
        function: A module-level function.
        data: The encoded file.
        memory_limits: Bytes to reserve for the first attempt and for the retry. Only Linux enforces them.
        arguments: JSON values.

    Raises:
        SandboxLimitError: The call exceeded `TIMEOUT_SECONDS` or the last memory limit, or crashed.
        ValueError: `function` raised another exception, with this message.
    """
    call = {"function": f"{function.__module__}:{function.__name__}", "arguments": arguments}
    response = None
    for get_process, max_bytes in zip((_acquire_process, _start_process), memory_limits, strict=True):
        reserve(max_bytes)
        request = Message(call | {"max_bytes": max_bytes, "timeout": TIMEOUT_SECONDS}, (data,))
        deadline = time.monotonic() + TIMEOUT_SECONDS
        response = _send_request(get_process(), request)
        if response and "error" not in response.fields:
            return response
        if response and response.fields["code"] in _CLIENT_ERRORS:
            raise _CLIENT_ERRORS[response.fields["code"]](response.fields["error"])
        if time.monotonic() >= deadline:
            break
    raise ValueError(response.fields["error"]) if response else SandboxLimitError


def stop_idle_sandbox() -> None:
    """Stop this process's idle sandbox, if there is one."""
    while _idle_processes:
        _stop_process(_idle_processes.pop())


def _send_request(process: Popen[bytes], request: Message) -> Message | None:
    """Return the response, or None if `process` exits first. Keep it for reuse only if it succeeded and is small."""
    assert process.stdin
    assert process.stdout
    is_reusable = False
    try:
        write_message(process.stdin, request)
        response = read_message(process.stdout)
        rss_bytes = psutil.Process(process.pid).memory_info().rss
        is_reusable = "error" not in response.fields and rss_bytes <= MAX_IDLE_RSS_BYTES
        return response
    except EOFError, OSError, psutil.NoSuchProcess:
        return None
    finally:
        if is_reusable and not _idle_processes:
            _idle_processes.append(process)
        else:
            _stop_process(process)


def _acquire_process() -> Popen[bytes]:
    try:
        return _idle_processes.pop()
    except IndexError:
        return _start_process()


def _start_process() -> Popen[bytes]:
    command = [sys.executable, "-P", "-m", "app.vision.sandbox.worker"]
    environment = os.environ | _SINGLE_THREAD_VARIABLES | {"PYTHONPATH": os.pathsep.join(sys.path)}
    return Popen(command, stdin=PIPE, stdout=PIPE, stderr=PIPE, env=environment)


def _stop_process(process: Popen[bytes]) -> None:
    """Kill and reap `process`. In a forked child `Popen` sends no signal, so this only closes the inherited pipes."""
    with contextlib.suppress(OSError), process:  # closing flushes what a dead process did not read
        process.kill()


atexit.register(stop_idle_sandbox)
if sys.platform != "win32":
    os.register_at_fork(after_in_child=stop_idle_sandbox)
