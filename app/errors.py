"""Errors that a user can act on. Each class carries its HTTP status and its stable code.

A message names no route, query parameter or flag. Each interface adds those from its own `Hints`.
"""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any


class FivesightError(Exception):
    """The message names the cause, and what to do about it."""

    status = 500
    code = "internal_error"
    headers: Mapping[str, str] = MappingProxyType({})

    def __init_subclass__(cls, status: int = status, code: str = code) -> None:
        cls.status, cls.code = status, code

    def __init__(self, detail: str, **members: Any) -> None:
        super().__init__(detail)
        self.members = members
        """Extension members of the problem document."""

    def to_item_error(self) -> FivesightError:
        """Return a copy to keep as the result of one item of a batch, since the traceback references its pixels.

        A server error (status 500 and above) is raised instead, because it would affect every item.
        """
        if self.status >= 500:
            raise self
        return type(self)(str(self), **self.members)

    def format_with_hint(self, hints: Hints) -> str:
        """Return the message, followed by the hint for this error class if `hints` has one."""
        return f"{self} {hints[type(self)]}" if type(self) in hints else str(self)


Hints = Mapping[type[FivesightError], str]


class EmptyRequestError(FivesightError, status=400, code="empty_request"):
    """The request holds no image."""


class MalformedRequestError(FivesightError, status=400, code="malformed_request"):
    """The JSON, base64 or multipart encoding cannot be parsed."""


class UnauthorizedError(FivesightError, status=401, code="unauthorized"):
    """The key is missing or wrong."""

    headers = MappingProxyType({"WWW-Authenticate": "Bearer"})


class ForbiddenError(FivesightError, status=403, code="forbidden"):
    """The key may only identify, or is for another collection."""


class UnknownModelError(FivesightError, status=404, code="unknown_model"):
    """No model has that name."""


class UnknownRouteError(FivesightError, status=404, code="not_found"):
    """No route has that path."""


class MethodNotAllowedError(FivesightError, status=405, code="method_not_allowed"):
    """The route does not accept that method."""


class ExampleNotFoundError(FivesightError, status=404, code="no_example"):
    """The model's directory has no such training image."""


class UnknownPersonError(FivesightError, status=404, code="unknown_person"):
    """The key's collection holds no such person."""


class UnknownFaceError(FivesightError, status=404, code="unknown_face"):
    """The person has no such face."""


class UploadStalledError(FivesightError, status=408, code="upload_stalled"):
    """The body stopped arriving."""

    headers = MappingProxyType({"Connection": "close"})


class FaceMismatchError(FivesightError, status=409, code="face_mismatch"):
    """The face does not match the person who has this name."""


class NameTakenError(FivesightError, status=409, code="name_taken"):
    """Another person has that name."""


class RequestTooLargeError(FivesightError, status=413, code="request_too_large"):
    """The body exceeds the byte limit."""


class ImageTooLargeError(FivesightError, status=413, code="image_too_large"):
    """The image has more pixels than the limit, or would take too much memory or time to decode."""


class TooManyPagesError(FivesightError, status=413, code="too_many_pages"):
    """The PDF or TIFF has more pages than the limit."""


class BatchTooLargeError(FivesightError, status=413, code="batch_too_large"):
    """The batch holds more images than the limit, or its response would be too large."""


class NotAnImageError(FivesightError, status=415, code="not_an_image"):
    """The bytes are in no supported image format."""


class CorruptImageError(FivesightError, status=422, code="damaged_image"):
    """The image is truncated or corrupt."""


class InvalidOptionError(FivesightError, status=422, code="bad_option"):
    """A parameter is unknown, out of range or of the wrong type."""


class WrongTaskError(FivesightError, status=422, code="wrong_task"):
    """The model is for another task, or of another kind."""


class NoFaceError(FivesightError, status=422, code="no_face"):
    """The image shows no face that is large and sharp enough."""


class MultipleFacesError(FivesightError, status=422, code="several_faces"):
    """The image shows several faces of similar size; `boxes` lists them."""


class HeadTooLargeError(FivesightError, status=431, code="head_too_large"):
    """The request line and headers exceed their limit."""


class NoFacePackError(FivesightError, status=503, code="no_face_pack"):
    """The face detector and embedder are not installed."""


class DatabaseUnavailableError(FivesightError, status=503, code="database_unavailable"):
    """The people database cannot be reached."""

    headers = MappingProxyType({"Retry-After": "2"})


class OverloadedError(FivesightError, status=503, code="overloaded"):
    """A queue or a memory limit is full."""

    headers = MappingProxyType({"Retry-After": "1"})


class ModelLoadError(FivesightError, status=503, code="model_refused"):
    """The model's directory is corrupt, or was written by a newer release."""


class ModelDownloadingError(FivesightError, status=503, code="model_downloading"):
    """The model is being downloaded; `progress` is the fraction done."""

    headers = MappingProxyType({"Retry-After": "5"})


class ModelNotInstalledError(FivesightError, status=503, code="model_not_installed"):
    """The model is missing, and its download is disabled or has failed."""

    headers = MappingProxyType({"Retry-After": "600"})


class UnreadableFileError(FivesightError, status=422, code="unreadable_file"):
    """The file cannot be opened."""


class UnusableImageError(FivesightError, status=422, code="unusable_picture"):
    """A training image is blank, or too small."""


class DatabaseNotEmptyError(FivesightError, status=409, code="database_not_empty"):
    """A restore would overwrite people or keys."""


class StartupError(FivesightError):
    """A setting requires something that is not available on this machine."""
