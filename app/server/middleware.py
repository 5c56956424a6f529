"""Middleware that gives each request an id, and records it in the metrics and the log."""

import itertools
import re
import secrets
import time

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.server import metrics
from app.server.connections import report_sent_message
from app.server.logs import write_log_line
from app.server.service import Service

_VALID_ID = re.compile(rb"[\w.-]{1,64}")


class RequestLogMiddleware:
    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app = app
        self._service = service
        self._id_prefix = secrets.token_hex(6)
        self._counter = itertools.count(1)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        start_time = time.perf_counter()
        status = 500
        state = scope.setdefault("state", {})
        client_id = dict(scope["headers"]).get(b"x-request-id", b"")
        is_valid = _VALID_ID.fullmatch(client_id)
        request_id = client_id.decode() if is_valid else f"{self._id_prefix}-{next(self._counter):x}"
        state["request_id"] = request_id

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message.get("headers", ()), (b"x-request-id", request_id.encode())]
            await send(message)
            report_sent_message(scope, message)

        try:
            await self._app(scope, receive, send_with_id)
        finally:
            code = state.get("error_code", "internal_error" if status == 500 else None)
            self._record(scope, status, time.perf_counter() - start_time, request_id, code)

    def _record(self, scope: Scope, status: int, seconds: float, request_id: str, code: str | None) -> None:
        route = getattr(scope.get("route"), "path", "") or "other"  # the pattern: the URL may hold a name or a key
        metrics.record_request(route, status, seconds)
        fields = {"route": route, "status": status, "ms": round(1000 * seconds, 2), "id": request_id}
        if code:
            metrics.rejections.labels(code).inc()
            fields["code"] = code
        if self._service.settings.log_requests and "/health/" not in route:
            write_log_line("info", scope["method"], fields)
