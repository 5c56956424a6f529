"""Middleware that holds each request's reservation in the byte budget until its client has read the response."""

from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.server.admission import SMALL_MESSAGE_BYTES, ByteBudget, Reservation
from app.server.request_body import RequestBody
from app.settings import Settings

_SCOPE_KEY = "fivesight.body"


class BodyLimitMiddleware:
    def __init__(self, app: ASGIApp, budget: ByteBudget, settings: Settings) -> None:
        self._app = app
        self._budget = budget
        self._settings = settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        reservation = Reservation(self._budget)
        request_body = scope[_SCOPE_KEY] = RequestBody(scope, receive, reservation, self._settings)

        async def send_response(message: Message) -> None:
            if len(message.get("body", b"")) > SMALL_MESSAGE_BYTES:
                reservation.resize(max(reservation.size, len(message["body"])))
                await _send_in_chunks(send, message["body"])
                message = {**message, "body": b""}
            is_last_message = message["type"] == "http.response.body" and not message.get("more_body")
            if is_last_message and request_body.needs_discarding:
                await send({**message, "more_body": True})  # the client now has the whole response
                await request_body.discard()
                message = {"type": "http.response.body"}
            await send(message)

        try:
            await self._app(scope, request_body.receive, send_response)
        finally:
            reservation.resize(0)
            del scope[_SCOPE_KEY]  # breaks a reference cycle through the server's `receive`


async def _send_in_chunks(send: Send, body: bytes) -> None:
    """The server accepts a chunk only when the client has read the previous one, so it buffers no copy of `body`."""
    for offset in range(0, len(body), SMALL_MESSAGE_BYTES):
        chunk = body[offset : offset + SMALL_MESSAGE_BYTES]
        await send({"type": "http.response.body", "body": chunk, "more_body": True})


def get_request_body(request: Request) -> RequestBody:
    """Return the object through which `BodyLimitMiddleware` receives the body of `request`."""
    request_body: RequestBody = request.scope[_SCOPE_KEY]
    return request_body
