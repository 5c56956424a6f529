"""Limits that uvicorn leaves to a proxy: the connection count, the size of a request head, and client timeouts."""

import asyncio
import functools
import http
import sys
from typing import Any, ClassVar, cast

import orjson
from starlette.types import Message, Scope
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from app.errors import FivesightError, MalformedRequestError
from app.server import metrics
from app.server.problems import build_problem
from app.server.request_filter import RequestFilter
from app.server.sockets import set_min_ttl

CLIENT_TIMEOUT_SECONDS = 20
"""The time a client has to send a complete request head, or to read more of its response."""

_MAX_PIPELINED_REQUESTS = 16
_MAX_CONNECTIONS = 1024
_RESERVED_DESCRIPTORS = 128
_WINDOWS_SELECT_LIMIT = 512
_STATE_KEY = "fivesight.connection"


@functools.cache
def _get_max_connections() -> int:
    if sys.platform == "win32":
        return _WINDOWS_SELECT_LIMIT - _RESERVED_DESCRIPTORS
    import resource

    file_limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if file_limit == resource.RLIM_INFINITY:
        return _MAX_CONNECTIONS
    return min(_MAX_CONNECTIONS, max(file_limit - _RESERVED_DESCRIPTORS, file_limit // 2))


class LimitedProtocol(asyncio.Protocol):
    """A class for uvicorn's `http` option. It applies the limits, and delegates to uvicorn's own protocol."""

    _connections: ClassVar[dict[LimitedProtocol, None]] = {}
    """The open connections of this process, least recently used first."""

    def __init__(self, *, app_state: dict[str, Any], **options: Any) -> None:
        self._delegate = HttpToolsProtocol(app_state={**app_state, _STATE_KEY: self}, **options)
        self._filter = RequestFilter()
        self.response_count = 0
        self._head_timer: asyncio.TimerHandle | None = None
        self._write_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.set_write_buffer_limits(0)  # so that any unread response calls `pause_writing`
        set_min_ttl(transport.get_extra_info("socket"), 0)  # it is inherited from a draining listener
        self._delegate.connection_made(self._transport)
        self._head_timer = self._start_timer()
        self._connections[self] = None
        if len(self._connections) > _get_max_connections():
            # Rejecting the newest connection instead would let idle ones block the health probes.
            next(connection for connection in self._connections if connection._is_waiting_for_client())._abort()

    def connection_lost(self, error: Exception | None) -> None:
        self._connections.pop(self, None)
        for timer in filter(None, (self._head_timer, self._write_timer)):
            timer.cancel()
        self._delegate.connection_lost(error)
        del self._delegate  # breaks a reference cycle, which would keep its buffers until a garbage collection

    def data_received(self, data: bytes) -> None:
        self._connections[self] = self._connections.pop(self, None)
        try:
            filtered_data = self._filter.feed(data)
            if self._pending_count > _MAX_PIPELINED_REQUESTS + 1:
                raise MalformedRequestError(f"More than {_MAX_PIPELINED_REQUESTS} requests are pipelined.")
        except FivesightError as error:
            self._reject(error)
            return
        if not self._pending_count:
            self._head_timer = self._head_timer or self._start_timer()  # further bytes do not extend it
        elif self._head_timer:
            self._head_timer.cancel()
            self._head_timer = None
        if filtered_data:
            self._delegate.data_received(filtered_data)

    def eof_received(self) -> None:
        self._delegate.eof_received()

    def pause_writing(self) -> None:
        self._delegate.pause_writing()
        self._write_timer = self._start_timer()

    def resume_writing(self) -> None:
        self._delegate.resume_writing()
        if self._write_timer:
            self._write_timer.cancel()
            self._write_timer = None

    @property
    def _pending_count(self) -> int:
        """The number of requests whose response is not complete."""
        return self._filter.request_count - self.response_count

    def _is_waiting_for_client(self) -> bool:
        return not self._pending_count or self._filter.is_reading_body or self._write_timer is not None

    def _start_timer(self) -> asyncio.TimerHandle:
        return asyncio.get_running_loop().call_later(CLIENT_TIMEOUT_SECONDS, self._abort)

    def _abort(self) -> None:
        self._connections.pop(self, None)
        self._transport.abort()

    def _reject(self, error: FivesightError) -> None:
        """Send `error` as a problem document, and close the connection."""
        metrics.rejections.labels(error.code).inc()
        body = orjson.dumps(build_problem(error))
        head = (
            f"HTTP/1.1 {error.status} {http.HTTPStatus(error.status).phrase}\r\n"
            f"content-type: application/problem+json\r\ncontent-length: {len(body)}\r\nconnection: close\r\n\r\n"
        )
        self._transport.write(head.encode() + body)
        self._transport.close()


def report_sent_message(scope: Scope, message: Message) -> None:
    """Tell the request's `LimitedProtocol`, if it has one, when the ASGI `message` has completed the response."""
    connection = scope["state"].get(_STATE_KEY)
    if connection and message["type"] == "http.response.body" and not message.get("more_body"):
        connection.response_count += 1
