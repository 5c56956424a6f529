"""Sends requests to one server, retries them, and converts failures to the client's exceptions."""

import contextlib
import functools
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

import httpx

from fivesight._io import Io
from fivesight._parsing import JsonObject
from fivesight._retries import PROXY_ERROR_CODE, RetrySchedule
from fivesight._sources import Source, read_source
from fivesight.errors import ApiError, ConnectionFailedError, InvalidResponseError, RequestTimeoutError

type Query = Mapping[str, str | float | Sequence[str] | None]
"""Query parameters. Those that are None are omitted, so that the server's defaults apply."""

log = logging.getLogger("fivesight.client")

_CONNECT_TIMEOUT_SECONDS = 10
_UPLOAD_NAME = "upload"  # results are matched by position, and a real name may not be valid UTF-8


@dataclass(frozen=True)
class Request:
    """One API call. `files` are multipart fields and their contents, and `fields` are multipart text fields."""

    method: str
    path: str
    query: Query = field(default_factory=dict)
    files: Sequence[tuple[str, Source]] = ()
    fields: Mapping[str, str] | None = None
    json_body: bytes | None = None
    is_idempotent: bool = True
    """False if repeating the request after it succeeded would fail, or change the state again."""


class Session:
    """The connection settings that all methods of one client share. See `Client` for the parameters."""

    def __init__(
        self, io: Io, base_url: str, api_key: str | None, *, timeout: float, retry_timeout: float, concurrency: int
    ) -> None:
        if not base_url.lower().startswith(("http://", "https://")):
            raise ValueError(f"base_url must start with http:// or https://, but is {base_url!r}.")
        if concurrency < 1:
            raise ValueError(f"concurrency must be at least 1, but is {concurrency}.")
        self.io = io
        self.api_key = (api_key or "").strip()  # a key from a file or a command ends in a newline
        if not (self.api_key.isascii() and self.api_key.isprintable()):
            raise ValueError("api_key must consist of printable ASCII characters.")
        self.concurrency = concurrency
        self._base_url = base_url.rstrip("/")
        self._display_url = httpx.URL(self._base_url).copy_with(userinfo=b"")
        self._timeout = httpx.Timeout(timeout, connect=_CONNECT_TIMEOUT_SECONDS)
        self._retry_timeout = retry_timeout
        self._has_reached_server = False

    async def fetch_json(self, request: Request) -> JsonObject:
        """Send `request`, and return the JSON object in its response."""
        return self.decode_json(await self.send(request))

    async def send(self, request: Request, *, startup_timeout: float | None = None) -> httpx.Response:
        """Send `request` until it succeeds or may not be retried, and return the successful response.

        A server that has never responded probably has another address, so a connection error is raised at once. With
        `startup_timeout`, it is retried for that many seconds.
        """
        http_request = await self._build_http_request(request)
        retry_timeout = self._retry_timeout if startup_timeout is None else startup_timeout
        schedule = RetrySchedule(retry_timeout, is_idempotent=request.is_idempotent)
        log_level = logging.WARNING if startup_timeout is None else logging.INFO
        while True:
            error: ApiError | ConnectionFailedError
            try:
                response = await self.io.send(http_request)
            except httpx.RequestError as transport_error:
                error = self._convert_transport_error(transport_error)
                may_retry = self._has_reached_server or startup_timeout is not None
                delay_seconds = schedule.schedule_after_transport_error(transport_error) if may_retry else None
            else:
                self._has_reached_server = True
                if response.is_success:
                    return response
                error = self._convert_error_response(response)
                delay_seconds = schedule.schedule_after_response(error, response.headers.get("Retry-After"))
            if delay_seconds is None:
                raise error
            log.log(log_level, "Retrying %s %s in %.1f s: %s", request.method, request.path, delay_seconds, error)
            log_level = logging.INFO
            await self.io.sleep(delay_seconds)

    def decode_json(self, response: httpx.Response) -> JsonObject:
        """Return the JSON object in `response`, or raise `InvalidResponseError`."""
        document = _try_decode_object(response)
        if document is None:
            content_type = response.headers.get("Content-Type")
            raise InvalidResponseError(
                f"{self._display_url} responded with {content_type} instead of a JSON object. Check base_url."
            )
        return document

    async def _build_http_request(self, request: Request) -> httpx.Request:
        files = []
        for field_name, source in request.files:
            is_loaded = isinstance(source, bytes)
            data = source if is_loaded else await self.io.call_blocking(functools.partial(read_source, source))
            files.append((field_name, (_UPLOAD_NAME, data, "application/octet-stream")))
        headers = {"X-API-Key": self.api_key} if self.api_key else {}
        if request.json_body is not None:
            headers["Content-Type"] = "application/json"
        return self.io.build_request(
            request.method,
            self._base_url + request.path,
            params={name: value for name, value in request.query.items() if value is not None},
            files=files,
            data=request.fields,
            content=request.json_body,
            headers=headers,
            timeout=self._timeout,
        )

    def _convert_transport_error(self, cause: httpx.RequestError) -> ConnectionFailedError:
        error: ConnectionFailedError
        if isinstance(cause, httpx.ReadTimeout | httpx.WriteTimeout):
            error = RequestTimeoutError(f"{self._display_url} sent no response within timeout={self._timeout.read} s.")
        else:
            reason = str(cause).rstrip(".") or type(cause).__name__
            hint = "" if self._has_reached_server else " Check base_url, and that the server is running."
            error = ConnectionFailedError(f"The connection to {self._display_url} failed ({reason}).{hint}")
        error.__cause__ = cause
        return error

    def _convert_error_response(self, response: httpx.Response) -> ApiError:
        problem = _try_decode_object(response) or {}
        if not problem.keys() >= {"code", "detail"}:
            redirect = f", which redirects to {response.headers['Location']}" if response.has_redirect_location else ""
            detail = f"{self._display_url} responded with {response.reason_phrase or 'an error'}{redirect}."
            problem = {"code": PROXY_ERROR_CODE, "detail": detail}
        elif problem["code"] == "unauthorized" and not self.api_key:
            problem["detail"] = "This needs a key. Pass api_key to the client; `fivesight keys show` prints it."
        return ApiError({**problem, "status": response.status_code}, response.headers.get("X-Request-ID"))


def build_path(*segments: str) -> str:
    """Return the path of `segments` under `/v1`. Raise for a segment that would select another route."""
    for segment in segments:
        if segment in ("", ".", "..") or "/" in segment:
            raise ValueError(f"{segment!r} is not a valid name or id.")
    return "/v1/" + "/".join(quote(segment, safe="") for segment in segments)


def list_strings(values: Sequence[str], parameter_name: str) -> list[str]:
    """Return `values` as a list. Raise for a single string, which would be split into characters."""
    if isinstance(values, str):
        raise TypeError(f"{parameter_name} must be a list of strings, such as [{values!r}].")
    return list(values)


def _try_decode_object(response: httpx.Response) -> dict[str, Any] | None:
    with contextlib.suppress(ValueError):
        document = response.json()
        return document if isinstance(document, dict) else None
    return None
