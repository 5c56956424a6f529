"""Receives a request body within the limits on its size and its speed."""

import asyncio
import contextlib
import time
from typing import ClassVar

from starlette.requests import Request
from starlette.types import Message, Receive, Scope

from app.errors import RequestTooLargeError, UploadStalledError
from app.server import metrics
from app.server.admission import SMALL_MESSAGE_BYTES, Reservation
from app.settings import MIB, Settings

_MIN_BYTES_PER_SECOND = 16_000
_DISCARD_TIMEOUT_SECONDS = 20
_DISCARDED_BYTES_PER_SECOND = 100_000_000


class RequestBody:
    """Wraps an ASGI `receive`. The limits apply when a route reads the body, so an invalid key reserves nothing."""

    _next_discard_time: ClassVar[float] = 0

    def __init__(self, scope: Scope, receive: Receive, reservation: Reservation, settings: Settings) -> None:
        headers = dict(scope["headers"])
        is_chunked = b"transfer-encoding" in headers
        self.reservation = reservation
        self._receive = receive
        self._settings = settings
        self._declared_size = int(headers.get(b"content-length", 0))
        self._is_empty = not is_chunked and self._declared_size == 0
        self._is_discardable = (is_chunked or self._declared_size > SMALL_MESSAGE_BYTES) and b"expect" not in headers
        self._is_complete = False
        self._received_size = 0
        self._started_at = 0.0

    @property
    def needs_discarding(self) -> bool:
        """Whether the client is still sending a large body. Closing the connection would hide the response from it."""
        return self._is_discardable and not self._is_complete

    async def receive(self) -> Message:
        """Return the next ASGI message. Raise `RequestTooLargeError`, `UploadStalledError` or `OverloadedError`."""
        if self._is_complete:
            return await self._receive()
        if self._is_empty:  # `is_disconnected` may have consumed the server's own empty message
            self._is_complete = True
            return {"type": "http.request", "body": b""}
        is_first_message = not self._started_at
        if is_first_message:
            self._started_at = time.monotonic()
            self._reserve(self._declared_size)  # all of it now, so that an admitted upload can finish
        message = await self._receive_with_timeout()
        self._received_size += len(message.get("body", b""))
        self._is_complete = not message.get("more_body")
        self._reserve(self._received_size)
        if self._is_complete and not is_first_message:
            metrics.record_stage("upload", time.monotonic() - self._started_at)
        return message

    async def is_disconnected(self) -> bool:
        """Return whether the client has disconnected. False while the body is unread, since asking would consume it."""
        if not (self._is_complete or self._is_empty):
            return False
        return await Request({"type": "http"}, self._receive).is_disconnected()

    async def discard(self) -> None:
        """Drop the rest of the body. All requests share one rate limit: hundreds at full speed would starve probes."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_DISCARD_TIMEOUT_SECONDS):
                while (message := await self._receive()).get("more_body"):
                    duration = len(message.pop("body", b"")) / _DISCARDED_BYTES_PER_SECOND
                    now = time.monotonic()
                    RequestBody._next_discard_time = max(now, self._next_discard_time) + duration
                    await asyncio.sleep(self._next_discard_time - now)

    async def _receive_with_timeout(self) -> Message:
        stall_seconds = self._settings.upload_stall_seconds
        elapsed_seconds = time.monotonic() - self._started_at
        lag_seconds = max(0, elapsed_seconds - self._received_size / _MIN_BYTES_PER_SECOND)
        try:
            async with asyncio.timeout(stall_seconds - lag_seconds):
                return await self._receive()
        except TimeoutError:
            self._is_discardable = False
            raise UploadStalledError(
                f"The upload paused or was too slow for {stall_seconds:g} s. Send it again."
            ) from None

    def _reserve(self, size: int) -> None:
        if size > self._settings.max_request_bytes:
            raise RequestTooLargeError(
                f"The request body exceeds the limit of {self._settings.max_request_bytes / MIB:g} MiB. Send a smaller "
                "file, or raise FIVESIGHT_MAX_REQUEST_BYTES."
            )
        self.reservation.reserve_body(size)
