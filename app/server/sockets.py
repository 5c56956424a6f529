"""The listening sockets that uvicorn's workers are given."""

import contextlib
import socket
import sys
from collections.abc import Callable
from typing import Any

from app.errors import StartupError
from app.settings import Settings

HAS_BALANCED_REUSEPORT = sys.platform == "linux"
"""Whether the kernel balances connections over the SO_REUSEPORT sockets of one port."""

# uvloop accepts one connection per descriptor per loop iteration. Under load the iterations are long, and with one
# descriptor a health probe would wait a second behind a burst of other connections.
_EXTRA_DESCRIPTOR_COUNT = 31 if sys.platform == "linux" else 0
# IP_MINTTL and IPV6_MINHOPCOUNT as (level, option). The socket module has no names for them.
_MIN_TTL_OPTIONS = ((0, 21), (41, 73)) if sys.platform == "linux" else ()
_MAX_TTL = 255

_worker_sockets: list[socket.socket] = []


def bind_socket(settings: Settings, *, reuse_port: bool) -> socket.socket:
    """Return a socket bound to `settings.host` and `settings.port`, or raise `StartupError`. It is not listening."""
    try:
        family, *_, address = socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM)[0]
        listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
        if reuse_port:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        if sys.platform != "win32":  # where it would let a second server bind the port
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except OSError as error:
        raise StartupError(
            f"Cannot listen on {settings.host}:{settings.port}: {error.strerror}. Choose another with --host or --port."
        ) from None
    return listener


class WorkerSockets(list[socket.socket]):
    """The `sockets` argument of uvicorn's supervisor, which pickles it for each worker that it spawns.

    On Linux it unpickles as a new SO_REUSEPORT socket, because with one shared socket a single worker often accepts
    every connection. On other platforms the workers share `listener`.
    """

    def __init__(self, settings: Settings, listener: socket.socket) -> None:
        self._settings = settings
        self._shared_listener = None if HAS_BALANCED_REUSEPORT else listener
        if HAS_BALANCED_REUSEPORT:
            listener.close()
        else:
            listener.listen()  # on Windows, concurrent calls from the workers fail

    def __reduce__(self) -> tuple[Callable[..., list[socket.socket]], tuple[Any, ...]]:
        return _open_worker_sockets, (self._settings, self._shared_listener)


def _open_worker_sockets(settings: Settings, shared_listener: socket.socket | None) -> list[socket.socket]:
    listener = shared_listener or bind_socket(settings, reuse_port=True)
    listener.setblocking(False)  # `dup` would otherwise make it blocking for every worker that shares it
    _worker_sockets.append(listener)
    return [listener, *(listener.dup() for _ in range(_EXTRA_DESCRIPTOR_COUNT))]


def stop_new_connections() -> None:
    """Make this worker's socket drop SYN packets, on Linux, so that its backlog is empty when uvicorn closes it.

    Closing a socket resets the connections in its backlog, whose clients have already sent requests. A client whose
    SYN is dropped retransmits it and is refused. A socket filter would need privileges; a minimum TTL does not.
    """
    for listener in _worker_sockets:
        set_min_ttl(listener, _MAX_TTL)


def set_min_ttl(sock: socket.socket, min_ttl: int) -> None:
    """Make `sock` drop packets whose TTL is below `min_ttl`. Does nothing outside Linux."""
    for level, option in _MIN_TTL_OPTIONS:
        with contextlib.suppress(OSError):  # an IPv4 socket has only the first option, and a sandbox may have neither
            sock.setsockopt(level, option, min_ttl)
