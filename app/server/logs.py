"""One JSON object per line, or plain text in a terminal. No image, key or person's name is ever logged."""

import contextlib
import logging
import os
import select
import sys
import time
import traceback
from collections.abc import Mapping
from typing import Any

import orjson

_STDERR_DESCRIPTOR = 2
_IS_TERMINAL = os.isatty(_STDERR_DESCRIPTOR)
_WRITE_TIMEOUT_SECONDS = 0.1

_is_stderr_blocked = False


def write_log_line(level: str, message: str, fields: Mapping[str, Any]) -> None:
    """Write one line to standard error, or drop it if the disk is full or the pipe is closed or blocked."""
    global _is_stderr_blocked
    if _IS_TERMINAL:
        text = " ".join([f"{level:7}", message, *(f"{name}={value}" for name, value in fields.items())])
        line = text.encode(errors="backslashreplace")
    else:
        line = orjson.dumps({"time": time.time(), "level": level, "message": message, **fields})
    with contextlib.suppress(OSError):
        if sys.platform != "win32":  # where `select` accepts only sockets
            timeout = 0 if _is_stderr_blocked else _WRITE_TIMEOUT_SECONDS
            _, writable, _ = select.select([], [_STDERR_DESCRIPTOR], [], timeout)
            _is_stderr_blocked = not writable
        if not _is_stderr_blocked:
            os.write(_STDERR_DESCRIPTOR, line + b"\n")  # one write, because several processes share the stream


def describe_error(error: BaseException) -> dict[str, Any]:
    """Return the type and stack of `error` as log fields. Its message is omitted, because it may quote user input."""
    frames = traceback.extract_tb(error.__traceback__)
    stack = [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in frames]
    return {"error": type(error).__name__, "stack": stack}


class _LineHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info and record.exc_info[1]
        write_log_line(record.levelname.lower(), record.getMessage().strip(), describe_error(error) if error else {})


def configure_logging() -> None:
    """Send this process's log records and warnings to `write_log_line`."""
    logging.basicConfig(level=logging.WARNING, handlers=[_LineHandler()], force=True)
    logging.getLogger("fivesight").setLevel(logging.INFO)
    logging.captureWarnings(True)
    # Run by itself, uvicorn installs a handler that would print exceptions with their messages.
    uvicorn_logger = logging.getLogger("uvicorn")
    uvicorn_logger.handlers = []
    uvicorn_logger.propagate = True
