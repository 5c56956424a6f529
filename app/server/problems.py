"""The exception handlers. An error becomes a problem document, or the error format of another protocol."""

import http
from collections.abc import Callable, Mapping
from typing import TypedDict

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic_core import ErrorDetails
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from app.errors import (
    FivesightError,
    Hints,
    InvalidOptionError,
    MalformedRequestError,
    MethodNotAllowedError,
    UnknownRouteError,
)
from app.server.logs import describe_error, write_log_line

ErrorFormat = Callable[[FivesightError], Response]

_CLIENT_CLOSED_REQUEST = 499  # as nginx logs it


class Problem(TypedDict):
    """An RFC 9457 problem document. `code` is stable; `detail` names the cause and the fix."""

    type: str
    title: str
    status: int
    code: str
    detail: str


def build_problem(error: FivesightError, hints: Hints | None = None) -> Problem:
    """Return the problem document for `error`. Its detail ends with the error's entry in `hints`, if any."""
    detail = error.format_with_hint(hints or {}).encode(errors="replace").decode()  # it may quote a lone surrogate
    title = http.HTTPStatus(error.status).phrase
    return {"type": "about:blank", "title": title, "status": error.status, "code": error.code, "detail": detail}


def convert_validation_error(error: ErrorDetails) -> InvalidOptionError:
    """Return the error for one of pydantic's validation failures."""
    location = ".".join(str(part) for part in error["loc"] if part not in ("query", "body", "path")) or "the body"
    return InvalidOptionError(f"`{location}` is invalid. {error['msg']}.")


def add_exception_handlers(app: FastAPI, hints: Hints, formats: Mapping[str, ErrorFormat]) -> None:
    """Register the handlers on `app`. `formats` maps a path prefix to the error format of the protocol under it."""

    @app.exception_handler(FivesightError)
    async def handle_known_error(request: Request, error: FivesightError) -> Response:
        request.state.error_code = error.code
        path = request.scope["path"].removeprefix(request.scope.get("root_path", ""))
        for prefix, respond in formats.items():
            if path.startswith(prefix):
                return respond(error)
        document = {**build_problem(error, hints), **error.members}
        return JSONResponse(document, error.status, error.headers, "application/problem+json")

    @app.exception_handler(RequestValidationError)
    async def handle_validation_error(request: Request, error: RequestValidationError) -> Response:
        return await handle_known_error(request, convert_validation_error(error.errors()[0]))

    @app.exception_handler(HTTPException)
    async def handle_http_exception(request: Request, error: HTTPException) -> Response:
        if isinstance(error.__cause__, FivesightError):  # FastAPI wraps what is raised while it reads a declared body
            return await handle_known_error(request, error.__cause__)
        converted_error = _convert_http_exception(error, request.method)
        converted_error.headers = error.headers or {}
        return await handle_known_error(request, converted_error)

    @app.exception_handler(ClientDisconnect)
    async def handle_disconnect(request: Request, error: ClientDisconnect) -> Response:
        return Response(status_code=_CLIENT_CLOSED_REQUEST)

    @app.exception_handler(Exception)
    async def handle_unexpected_error(request: Request, error: Exception) -> Response:
        request_id = request.state.request_id
        write_log_line("error", "A request failed", {"id": request_id, **describe_error(error)})
        failure = FivesightError(f"The server failed. Its log has the cause, under the id {request_id}.")
        # Starlette calls this handler outside all middleware, and uvicorn then closes the connection.
        failure.headers = {"X-Request-ID": request_id, "Connection": "close"}
        return await handle_known_error(request, failure)


def _convert_http_exception(error: HTTPException, method: str) -> FivesightError:
    status = http.HTTPStatus(error.status_code)
    if error.detail == status.phrase and status == 404:
        return UnknownRouteError("No route has this path. /docs lists the routes.")
    if status == 405:
        return MethodNotAllowedError(f"This route does not accept {method}. /docs lists the routes.")
    converted_error = FivesightError(str(error.detail))
    converted_error.status = status.value
    converted_error.code = MalformedRequestError.code if status == 400 else status.name.lower()
    return converted_error
