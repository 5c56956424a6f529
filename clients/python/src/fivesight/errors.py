"""The client's exceptions. A bulk call yields one in place of the result of a file that failed."""

from collections.abc import Mapping
from typing import Any


class FivesightError(Exception):
    """The base class. In a bulk call, `file` is the path of the file that failed, or None if it was given as bytes."""

    code = "client_error"
    """A stable identifier of the cause."""
    detail: str
    """The message, without `file`."""
    file: str | None = None

    def __init__(self, detail: str) -> None:
        super().__init__(detail)
        self.detail = detail

    def __str__(self) -> str:
        return self.detail if self.file is None else f"{self.file}: {self.detail}"


class ApiError(FivesightError):
    """The server, or a proxy in front of it, rejected the request or one file of a batch.

    Attributes:
        status: The HTTP status.
        code: The server's error code, such as `not_an_image`. For a proxy's response it is `http_error`.
        problem: The whole problem document, with members such as `boxes` or `person`.
        request_id: The request's id in the server's log, if the response had one.
    """

    def __init__(self, problem: Mapping[str, Any], request_id: str | None = None) -> None:
        super().__init__(problem["detail"])
        self.args = (problem, request_id)  # `pickle` and `copy` pass these to the constructor
        self.problem = problem
        self.status: int = problem["status"]
        self.code: str = problem["code"]
        self.request_id = request_id

    def __str__(self) -> str:
        return f"{super().__str__()} ({self.status} {self.code})"


class ConnectionFailedError(FivesightError):
    """The server could not be reached, or the connection was lost before the response arrived."""

    code = "connection_failed"


class RequestTimeoutError(ConnectionFailedError):
    """The server accepted the connection, but sent no response within the client's `timeout`."""

    code = "timeout"


class InvalidResponseError(FivesightError):
    """The response is not what a Fivesight server sends."""

    code = "invalid_response"


class UnreadableFileError(FivesightError):
    """A local file of a bulk call cannot be opened. `__cause__` is the `OSError`."""

    code = "unreadable_file"


class CheckpointError(FivesightError):
    """The checkpoint file cannot be read or written."""

    code = "checkpoint_failed"
