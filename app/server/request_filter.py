"""Validates request heads before uvicorn parses them."""

import httptools

from app.errors import HeadTooLargeError, MalformedRequestError

_MAX_HEAD_BYTES = 64 * 1024
_MAX_HEADER_COUNT = 128


class RequestFilter:
    """Checks the request heads in a byte stream, and removes their `Upgrade` headers.

    Java's client offers an upgrade to HTTP/2 with each request, and uvicorn would then skip the body. The `on_*`
    methods are httptools' parser callbacks.
    """

    def __init__(self) -> None:
        self.request_count = 0
        self.is_reading_body = False
        self._parser = self._create_parser()
        self._url = b""
        self._headers: list[tuple[bytes, bytes]] = []
        self._is_chunked = False
        self._head_size = 0  # in bytes; a chunked body's trailers count too
        self._output: list[bytes] = []

    def feed(self, data: bytes) -> bytes:
        """Return the complete heads and the body bytes in `data`. Raise if a head is too large or malformed."""
        self._head_size += len(data)
        try:
            self._parse(data)
        except httptools.HttpParserError:
            self._check_head_size()
            raise MalformedRequestError("The request is not valid HTTP/1.1.") from None
        self._check_head_size()
        output = b"".join(self._output)
        self._output.clear()
        return output

    def on_message_begin(self) -> None:
        self._url = b""
        self._headers = []

    def on_url(self, fragment: bytes) -> None:
        self._url += fragment

    def on_header(self, name: bytes, value: bytes) -> None:
        name = name.lower()
        if name != b"upgrade":
            self._headers.append((name, value))

    def on_headers_complete(self) -> None:
        head = self._serialize_head()
        self._head_size = len(head)  # the running count may include body bytes
        self._check_head_size()
        self._head_size = 0
        if self._parser.get_method() == b"CONNECT":
            raise ValueError  # an exception in a callback makes the parser raise HttpParserError
        self._is_chunked = False
        if not self._parser.should_upgrade():
            self._is_chunked = b"\r\ntransfer-encoding:" in head
            self._output.append(head)
            self.request_count += 1
            self.is_reading_body = True

    def on_body(self, body: bytes) -> None:
        self._head_size = 0
        self._output.append(b"%x\r\n%b\r\n" % (len(body), body) if self._is_chunked else body)

    def on_message_complete(self) -> None:
        self.is_reading_body = False
        if self._is_chunked:
            self._output.append(b"0\r\n\r\n")

    def _create_parser(self) -> httptools.HttpRequestParser:
        parser = httptools.HttpRequestParser(self)
        parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn does
        return parser

    def _parse(self, data: bytes) -> None:
        while True:
            try:
                return self._parser.feed_data(data)
            except httptools.HttpParserUpgrade as upgrade:  # parse the request again without the header
                body_offset = upgrade.args[0]
                data = self._serialize_head() + data[body_offset:]
                self._parser = self._create_parser()

    def _serialize_head(self) -> bytes:
        version = self._parser.get_http_version().encode()
        request_line = b"%b %b HTTP/%b" % (self._parser.get_method(), self._url, version)
        return b"\r\n".join([request_line, *map(b":".join, self._headers), b"\r\n"])

    def _check_head_size(self) -> None:
        if self._head_size > _MAX_HEAD_BYTES or len(self._headers) > _MAX_HEADER_COUNT:
            raise HeadTooLargeError(
                f"The request's URL and headers exceed the limit of {_MAX_HEAD_BYTES // 1024} KiB or "
                f"{_MAX_HEADER_COUNT} headers. Send the image as the body."
            )
