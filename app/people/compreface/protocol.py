"""What all CompreFace routes share: the path prefix, the error format and the CORS policy."""

from typing import Any

from fastapi import Response
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from app import errors
from app.errors import FivesightError
from app.server.problems import build_problem

PATH_PREFIX = "/api/v1"

JsonObject = dict[str, Any]

_STATUS_AND_CODE: dict[type[FivesightError], tuple[int, int]] = {
    errors.UnauthorizedError: (401, 10),
    errors.NoFaceError: (400, 28),
    errors.MultipleFacesError: (400, 31),
    errors.UnknownPersonError: (404, 42),
    errors.NameTakenError: (400, 43),
    errors.UnknownFaceError: (404, 44),
}
_STATUSES_REPORTED_AS_400 = (409, 415, 422)


class CrossOriginMiddleware:
    """Allows any origin to call the CompreFace routes, as CompreFace does for its JavaScript SDK.

    This is safe because each route requires an API key, which a browser never sends automatically.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._cors_app = CORSMiddleware(app, ["*"], allow_methods=["*"], allow_headers=["*"])

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("path", "").removeprefix(scope.get("root_path", ""))
        await (self._cors_app if path.startswith(f"{PATH_PREFIX}/") else self._app)(scope, receive, send)


def make_error_response(error: FivesightError) -> Response:
    """Return `error` with CompreFace's HTTP status and numeric code. The code is 0 if CompreFace has none for it."""
    default_status = 400 if error.status in _STATUSES_REPORTED_AS_400 else error.status
    status, code = _STATUS_AND_CODE.get(type(error), (default_status, 0))
    return JSONResponse({"message": build_problem(error)["detail"], "code": code}, status, error.headers)
