"""Reads the documents of one request in one job per page, so that other requests run in between."""

import functools
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Literal

from app.errors import BatchTooLargeError
from app.ocr.document_reader import DocumentReader
from app.ocr.reading_buffer import CompressedBytes, ReadingBuffer, encode_json
from app.ocr.response import Reading
from app.ocr.spreadsheet.layout import FieldNames, Row
from app.server import metrics
from app.server.admission import QueueName, choose_queue
from app.server.body_limits import get_request_body
from app.server.context import RequestContext
from app.vision.documents import Document

OutputFormat = Literal["json", "jsonl", "csv", "xlsx"]  # a `type` statement would become a schema in /openapi.json

_CELL_BYTES = 200  # a `Cell` with its text and its value


class PageJobs:
    """The jobs of the request `context`. Each `read_` method reads all pages of a document with `predictor`."""

    def __init__(
        self, context: RequestContext, predictor: DocumentReader, output_format: OutputFormat, field_names: FieldNames
    ) -> None:
        self.field_names = field_names
        self.output_format = output_format
        self._context = context
        self._predictor = predictor
        self._page_count = 0

    async def open_document(self, data: bytes) -> Document:
        """Open the next file `data` of a batch, unless the files before it have reached the limit on pages."""
        settings = self._context.service.settings
        if self._page_count >= settings.max_batch:
            raise BatchTooLargeError(
                f"The files before this one hold {self._page_count} pages. Send it in another batch."
            )
        return await self.run(functools.partial(Document, data, settings), "small")

    async def read_json(self, document: Document) -> CompressedBytes:
        """Return the `Reading` of `document` as JSON."""
        buffer = ReadingBuffer(self._predictor, keep_digits=True)
        return await self._read_into_buffer(document, buffer, buffer.encode_json)

    async def read_rows(self, document: Document, file: str) -> list[Row]:
        """Return the spreadsheet rows of `document`, under the name `file`."""
        buffer = ReadingBuffer(self._predictor, keep_digits=False)
        rows = await self._read_into_buffer(document, buffer, functools.partial(buffer.build_rows, file))
        self._context.reserve_response(_CELL_BYTES * sum(len(row.cells) for row in rows))
        return rows

    async def read_lines(self, document: Document, fields: Mapping[str, object]) -> AsyncIterator[bytes]:
        """Yield a line of JSON for each page of `document`: `fields`, the page's number and its own `Reading`."""

        def encode_line(page: Reading) -> bytes:
            position = {"page": page["pages"][0]["page"], "page_count": document.page_count}
            return encode_json({**fields, **position, **page}) + b"\n"

        while document.has_more_pages:
            yield await self._read_next_page(document, encode_line)

    async def run[Result](self, job: Callable[[], Result], queue: QueueName) -> Result:
        """Call `job` in `queue`, unless the client has disconnected. After the first page, it is a continuation."""
        admission = self._context.service.admission
        is_disconnected = get_request_body(self._context.request).is_disconnected
        if not self._page_count:
            return await admission.run_job(queue, job, is_disconnected)
        collection = self._context.grant.collection if self._context.grant else None
        return await admission.run_continuation(collection, queue, job, is_disconnected)

    async def _read_into_buffer[Result](
        self, document: Document, buffer: ReadingBuffer, finish: Callable[[], Result]
    ) -> Result:
        """Add each page of `document` to `buffer`, and return the result of `finish`, called in the last page's job."""

        def add_page(page: Reading) -> Result | None:
            buffer.add_page(page)
            return None if document.has_more_pages else finish()

        result = None
        while result is None:
            previous_size = buffer.compressed_size
            result = await self._read_next_page(document, add_page)
            self._context.reserve_response(buffer.compressed_size - previous_size)
        return result

    async def _read_next_page[Result](self, document: Document, process_page: Callable[[Reading], Result]) -> Result:
        def read_page() -> Result:
            with metrics.stage("read").time():
                page = self._predictor.read_next_page(document)
            metrics.count_predictions(page["digits"])
            return process_page(page)

        result = await self.run(read_page, choose_queue(document.peak_pixels))
        self._page_count += 1
        return result
