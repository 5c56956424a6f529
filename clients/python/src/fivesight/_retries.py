"""Decides whether a failed request is sent again, and when."""

import contextlib
import email.utils
import random
import time
from http import HTTPStatus

import httpx

from fivesight.errors import ApiError

PROXY_ERROR_CODE = "http_error"

_INITIAL_DELAY_SECONDS = 0.25
_MAX_DELAY_SECONDS = 4.0
_MAX_JITTER_FACTOR = 1.25
# With these the server has not executed the request. With a gateway's error or a lost connection, it may have.
_REJECTED_STATUSES = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.SERVICE_UNAVAILABLE)
_GATEWAY_STATUSES = (HTTPStatus.BAD_GATEWAY, HTTPStatus.GATEWAY_TIMEOUT)
_CONNECT_ERRORS = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)
_LOST_CONNECTION_ERRORS = (httpx.NetworkError, httpx.RemoteProtocolError)


class RetrySchedule:
    """The exponential backoff of one request. It ends `timeout_seconds` after the first failure."""

    def __init__(self, timeout_seconds: float, *, is_idempotent: bool) -> None:
        self._timeout_seconds = timeout_seconds
        self._is_idempotent = is_idempotent
        self._backoff_seconds = _INITIAL_DELAY_SECONDS
        self._deadline: float | None = None
        self._download_progress: object = None

    def schedule_after_response(self, error: ApiError, retry_after: str | None) -> float | None:
        """Return the seconds to wait after `error`, which came with the header `retry_after`, or None to give up."""
        if error.status not in _REJECTED_STATUSES and not (self._is_idempotent and error.status in _GATEWAY_STATUSES):
            return None
        if error.status == HTTPStatus.SERVICE_UNAVAILABLE and error.code != PROXY_ERROR_CODE and retry_after is None:
            return None  # an operator must act, as for `no_face_pack`
        if error.problem.get("progress") != self._download_progress:
            self._download_progress = error.problem.get("progress")
            self._deadline = None  # a model's download may take longer, as long as it advances
        return self._schedule(parse_retry_after(retry_after))

    def schedule_after_transport_error(self, error: httpx.RequestError) -> float | None:
        """Return the seconds to wait after `error`, or None to give up."""
        if isinstance(error, _CONNECT_ERRORS) or (self._is_idempotent and isinstance(error, _LOST_CONNECTION_ERRORS)):
            return self._schedule(0)
        return None

    def _schedule(self, min_delay_seconds: float) -> float | None:
        now = time.monotonic()
        if self._deadline is None:
            self._deadline = now + self._timeout_seconds
        remaining_seconds = self._deadline - now
        if remaining_seconds <= min_delay_seconds:
            return None
        delay_seconds = max(min_delay_seconds, self._backoff_seconds) * random.uniform(1, _MAX_JITTER_FACTOR)
        self._backoff_seconds = min(2 * self._backoff_seconds, _MAX_DELAY_SECONDS)
        return min(delay_seconds, remaining_seconds)


def parse_retry_after(header: str | None) -> float:
    """Return the seconds that a `Retry-After` `header` asks for, as a number or a date. Return 0 if it is invalid."""
    with contextlib.suppress(ValueError):
        return max(0, int(header or 0))
    with contextlib.suppress(ValueError, OverflowError):
        return max(0, email.utils.parsedate_to_datetime(header or "").timestamp() - time.time())
    return 0
