"""Dependencies that read an upload in any of its three forms: the body itself, multipart, or base64 in JSON."""

import binascii
import contextlib
import itertools
from collections.abc import Awaitable, Callable, Iterator
from typing import Annotated, Any, NamedTuple

import orjson
import pybase64
from fastapi import Depends, Request
from fastapi.dependencies.utils import get_flat_params
from fastapi.routing import APIRoute
from multipart import MultipartError, MultipartSegment, PushMultipartParser, parse_options_header
from starlette.requests import ClientDisconnect

from app.errors import BatchTooLargeError, EmptyRequestError, InvalidOptionError, MalformedRequestError
from app.server.service import Service
from app.settings import Settings
from app.vision.decode import Picture, open_picture
from app.vision.documents import Document
from app.vision.memory import SMALL_JOB_BYTES, reserve

_MAX_BYTES_PARSED_ON_LOOP = 128 * 1024  # a larger body is parsed in a thread
_PARSING_MEMORY_FACTOR = 4  # of base64, at worst
_UVICORN_BUFFER_BYTES = 64 * 1024
_MAX_TEXT_FIELDS = 16
_MAX_JSON_VALUES = 10_000
_IMAGE_FIELDS = {"file", "image", "images"}
_URL_SAFE = bytes.maketrans(b"-_", b"+/")


class Part(NamedTuple):
    field: str
    filename: str | None
    data: bytes


class Upload:
    """A parsed body. Its bytes decide the form; the Content-Type only gives a multipart body's boundary."""

    def __init__(self, body: bytes, content_type: str, settings: Settings) -> None:
        self._body = body
        self.settings = settings
        self._json: dict[str, Any] | None = None
        self._parts: list[Part] | None = None
        start = body[:64].lstrip(b"\xef\xbb\xbf \t\r\n")
        if not body:
            raise EmptyRequestError(
                "The request is empty. Send an image as the body, as the multipart field `file`, or in JSON."
            )
        if start.startswith((b"{", b"[")) and (start[0] == ord("{") or "json" in content_type):
            self._json = parse_json(body, dict)
        elif content_type[:10].lower() == "multipart/" and (start.startswith(b"--") or b"\r\n--" in body[:256]):
            self._parts = _parse_multipart(body, content_type, settings.max_batch)
        self.unread = set(self._json or (part.field for part in self._parts or ()))
        """The names of the fields that have not been read as text."""

    def read_image(self, field: str = "file", json_field: str = "image") -> Picture:
        """Open the one image in the multipart `field`, the JSON `json_field` or the raw body."""
        return open_picture(self.read_file(field, json_field), self.settings.max_pixels)

    def read_document(self) -> Document:
        """Return the one uploaded image or PDF as a document of pages."""
        return Document(self.read_file(), self.settings)

    def read_file(self, field: str = "file", json_field: str = "image") -> bytes:
        """Return the bytes of the one file in the multipart `field`, the JSON `json_field` or the raw body."""
        if self._json is not None:
            return decode_base64(self._json.get(json_field, self._json.get(field)), json_field)
        files = self.read_parts(field)
        if len(files) > 1:
            raise MalformedRequestError(
                f"This route takes one `{field}`. For several, use POST /v1/models/{{name}}/batch or "
                "/v1/digits/read/batch."
            )
        return files[0].data

    def read_parts(self, field: str = "file") -> list[Part]:
        """Return the multipart files named `field`, the JSON body's `images` or `image`, or else the raw body."""
        if self._json is not None:
            images = self._json.get("images", [self._json.get("image")])
            if not (isinstance(images, list) and images):
                raise MalformedRequestError(
                    "`images` must be a list of one or more images, each in base64 or a data URL."
                )
            if len(images) > self.settings.max_batch:
                raise build_batch_too_large_error(self.settings.max_batch)
            json_field = "images" if "images" in self._json else "image"
            return [Part(field, None, decode_base64(image, json_field)) for image in images]
        if self._parts is None and field == "file":
            return [Part(field, None, self._body)]
        if files := [part for part in self._parts or () if part.field == field]:
            return files
        raise MalformedRequestError(
            f"The request has no multipart field named `{field}`. With curl, add -F {field}=@image.jpg."
        )

    def read_text(self, field: str) -> str | None:
        """Return the multipart or JSON text `field`, or None if it is absent."""
        self.unread.discard(field)
        if self._json is not None:
            value = self._json.get(field)
            if not isinstance(value, str | None):
                raise InvalidOptionError(f"`{field}` must be a string.")
            return value
        try:
            return next((part.data.decode() for part in self._parts or () if part.field == field), None)
        except UnicodeDecodeError:
            raise MalformedRequestError(f"The field `{field}` is not UTF-8 text.") from None

    def read_json_text(self, field: str) -> str | None:
        """As `read_text`, for a `field` that holds JSON. In a JSON body, it may be an object instead of a string."""
        if self._json is not None and isinstance(self._json.get(field), dict):
            self.unread.discard(field)
            return orjson.dumps(self._json[field]).decode()
        return self.read_text(field)


async def read_body(request: Request) -> bytes:
    """Return the body. Unlike `request.body()`, this does not cache it, so the bytes are freed once parsed."""
    body = b"".join([chunk async for chunk in request.stream() if chunk])
    # After this much, uvicorn stops reading the socket until the next receive, and would miss a later disconnect.
    if len(body) > _UVICORN_BUFFER_BYTES and await request.is_disconnected():
        raise ClientDisconnect
    return body


async def parse_in_thread[Result](service: Service, parse: Callable[[], Result], body: bytes) -> Result:
    """Call `parse` in a thread, with memory reserved for its copies of `body`."""
    size = _PARSING_MEMORY_FACTOR * len(body)

    def reserve_and_parse() -> Result:
        reserve(size)
        return parse()

    return await service.admission.run_job("large" if size > SMALL_JOB_BYTES else "small", reserve_and_parse)


def upload_reader[Result](extract: Callable[[Upload], Result]) -> Callable[[Request], Awaitable[Result]]:
    """Return a dependency that parses the body and returns `extract(upload)`."""

    async def read_upload(request: Request) -> Result:
        service: Service = request.app.state.service
        body = await read_body(request)
        content_type = request.headers.get("content-type", "")

        def parse() -> Result:
            upload = Upload(body, content_type, service.settings)
            result = extract(upload)
            if upload.unread - _IMAGE_FIELDS:
                _reject_misplaced_parameters(upload.unread - request.path_params.keys(), request.scope["route"])
            return result

        return parse() if len(body) <= _MAX_BYTES_PARSED_ON_LOOP else await parse_in_thread(service, parse, body)

    return read_upload


read_uploaded_image = upload_reader(Upload.read_image)
read_files = upload_reader(Upload.read_parts)
OnePicture = Annotated[Picture, Depends(read_uploaded_image)]
OneDocument = Annotated[Document, Depends(upload_reader(Upload.read_document))]
Files = Annotated[list[Part], Depends(read_files)]


def _reject_misplaced_parameters(fields: set[str], route: APIRoute) -> None:
    """Raise if one of the body's `fields` is a query parameter of `route`, since ignoring it would change the result.

    Routes outside the schema implement other products' protocols, whose clients may send such fields.
    """
    for parameter in get_flat_params(route.dependant) if route.include_in_schema else ():
        name = parameter.alias
        if name in fields:
            raise InvalidOptionError(f"`{name}` is a query parameter, not a field. Add ?{name}=... to the URL.")


def build_batch_too_large_error(limit: int) -> BatchTooLargeError:
    """Return the error for a batch of more than `limit` images."""
    return BatchTooLargeError(f"The request holds more than {limit} images. Split it, or raise FIVESIGHT_MAX_BATCH.")


def parse_json[Result](body: bytes, kind: type[Result]) -> Result:
    """Parse `body` as JSON. Raise unless the value is a `kind`, which is `dict` or `list`."""
    # Parsed, a long list takes tens of times its size, and no request needs one.
    if next(itertools.islice(_iterate_value_delimiters(body), _MAX_JSON_VALUES, None), False):
        raise MalformedRequestError(
            "The JSON body holds too many values. Send each image as one base64 string, not as pixels."
        )
    try:
        value = orjson.loads(body.removeprefix(b"\xef\xbb\xbf"))
    except orjson.JSONDecodeError as error:
        raise MalformedRequestError(
            f"The body is not valid JSON ({error.msg}). Line breaks in base64 must be written \\n."
        ) from None
    if not isinstance(value, kind):
        raise MalformedRequestError(f"The JSON body must be {'an object' if kind is dict else 'a list'}.")
    return value


def _iterate_value_delimiters(body: bytes) -> Iterator[bool]:
    """Yield True for each comma or opening bracket in `body`. On base64, `find` is much faster than `count`."""
    for delimiter in b",[{":
        offset = -1
        while (offset := body.find(delimiter, offset + 1)) >= 0:
            yield True


def decode_base64(text: object, field: str) -> bytes:
    """Decode `text`, which is standard or URL-safe base64, or a data URL. `field` names it in errors."""
    if not isinstance(text, str):
        raise MalformedRequestError(f"The JSON body needs a string `{field}`: the image in base64, or a data URL.")
    if text.startswith(("http://", "https://", "file:")):
        raise MalformedRequestError(
            f"`{field}` is an address, and the server fetches nothing. Send the image itself, in base64."
        )
    text = text.partition(",")[2] if text.startswith("data:") else text
    with contextlib.suppress(ValueError):
        return pybase64.b64decode(text, validate=True)  # standard base64 needs none of the copies below
    encoded = text.encode().translate(_URL_SAFE, b" \t\r\n=")
    try:
        return pybase64.b64decode(encoded + b"=" * (-len(encoded) % 4), validate=True)
    except binascii.Error:
        raise MalformedRequestError(
            f"`{field}` is not valid base64. Send the image's bytes in base64, or a data URL."
        ) from None


def _parse_multipart(body: bytes, content_type: str, max_files: int) -> list[Part]:
    """Return the parts of `body`, in memory. Starlette's parser spools to disk, and is several times slower."""
    boundary = parse_options_header(content_type)[1].get("boundary")
    if not boundary:
        raise MalformedRequestError(
            "The multipart Content-Type names no boundary. Let your HTTP client set that header itself."
        )
    parts: list[tuple[MultipartSegment, list[bytes]]] = []
    file_count = 0
    try:
        with PushMultipartParser(boundary) as parser:
            for event in parser.parse(body):
                if isinstance(event, MultipartSegment):
                    parts.append((event, []))
                    file_count += event.name == "file"
                    if file_count > max_files or len(parts) > max_files + _MAX_TEXT_FIELDS:
                        raise build_batch_too_large_error(max_files)
                elif event:
                    parts[-1][1].append(event)
    except (MultipartError, UnicodeError) as error:
        raise MalformedRequestError(f"The multipart body is malformed or cut off ({error}).") from None
    return [Part(segment.name or "", segment.filename, b"".join(chunks)) for segment, chunks in parts]
