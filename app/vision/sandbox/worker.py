"""The sandbox process. It reads calls from standard input until that closes, and responds on standard output."""

import faulthandler
import os
import pkgutil
import sys
import threading

from PIL import Image

from app.errors import FivesightError
from app.vision.sandbox.protocol import Message, read_message, write_message

if sys.platform == "linux":
    import fcntl
    import resource

_WATCHDOG_STACK_BYTES = 256 * 1024  # thread stacks count towards the memory limit


def main() -> None:
    Image.MAX_IMAGE_PIXELS = None  # the client checks the header, and the memory limit bounds the rest
    threading.stack_size(_WATCHDOG_STACK_BYTES)
    if sys.platform == "linux":
        # The standard error pipe carries no data. When the parent dies it closes, and the kernel sends SIGIO, which
        # also terminates native code that holds the GIL.
        parent_pipe = os.dup(sys.stderr.fileno())
        fcntl.fcntl(parent_pipe, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(parent_pipe, fcntl.F_SETFL, os.O_ASYNC)
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
    while True:
        write_message(sys.stdout.buffer, _handle_request(read_message(sys.stdin.buffer)))


def _handle_request(request: Message) -> Message:
    """Return the call's result or error. Running out of time or memory terminates the process instead."""
    function = pkgutil.resolve_name(request.fields["function"])
    faulthandler.dump_traceback_later(request.fields["timeout"], exit=True)  # its watchdog thread needs no GIL
    _set_memory_limit(request.fields["max_bytes"])
    try:
        response: Message = function(*request.buffers, **request.fields["arguments"])
    except FivesightError as error:
        response = Message({"error": str(error), "code": error.code})
    except Exception as error:
        if "memory" in repr(error).lower():  # each codec has its own exception type for a failed allocation
            raise
        response = Message({"error": str(error), "code": None})
    _set_memory_limit(None)
    faulthandler.cancel_dump_traceback_later()
    return response


def _set_memory_limit(max_bytes: int | None) -> None:
    if sys.platform == "linux":
        _, hard_limit = resource.getrlimit(resource.RLIMIT_DATA)
        resource.setrlimit(resource.RLIMIT_DATA, (max_bytes or hard_limit, hard_limit))


if __name__ == "__main__":
    main()
