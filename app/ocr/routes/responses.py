"""The HTTP responses of the reading routes, in each output format."""

import contextlib
import functools
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any

from fastapi import Response
from fastapi.responses import StreamingResponse
from starlette.requests import ClientDisconnect

from app.errors import FivesightError
from app.ocr.reading_buffer import CompressedBytes, encode_json
from app.ocr.routes.jobs import PageJobs
from app.ocr.spreadsheet.csv_file import encode_csv
from app.ocr.spreadsheet.layout import Row
from app.ocr.spreadsheet.xlsx_file import encode_xlsx
from app.server import metrics
from app.server.admission import SMALL_MESSAGE_BYTES
from app.server.attachments import MEDIA_TYPES, build_attachment
from app.server.problems import build_problem

SPREADSHEET_ENCODERS = {"csv": encode_csv, "xlsx": encode_xlsx}
DEFAULT_FILE_STEM = "numbers"

_MAX_SMALL_JOB_CELLS = 5000


def encode_batch(results: Sequence[dict[str, Any]]) -> CompressedBytes:
    """Return the JSON of a `ReadBatch`. Each `reading` in `results` is a `CompressedBytes` of JSON."""
    body = CompressedBytes(b'{"results":[')
    for index, result in enumerate(results):
        separator = b"," if index else b""
        if "error" in result:
            body.append(separator + encode_json(result))
        else:
            body.append(separator + b'{"filename":' + encode_json(result["filename"]) + b',"reading":')
            body.extend(result["reading"])
            body.append(b"}")
    body.append(b"]}")
    return body


def build_json_response(body: CompressedBytes) -> Response:
    """Return a response with `body`. A large one is decompressed only as fast as the client reads it."""
    if body.size <= SMALL_MESSAGE_BYTES:
        return Response(b"".join(body), media_type="application/json")

    async def iterate_chunks() -> AsyncIterator[bytes]:
        for chunk in body:
            yield chunk

    headers = {"Content-Length": str(body.size)}
    return StreamingResponse(iterate_chunks(), headers=headers, media_type="application/json")


async def build_spreadsheet_response(jobs: PageJobs, rows: list[Row], filename: str | None) -> Response:
    """Return `rows` as an attachment in the format of `jobs`, named after the uploaded `filename`."""
    encode = functools.partial(SPREADSHEET_ENCODERS[jobs.output_format], rows, jobs.field_names)
    is_large = sum(len(row.cells) for row in rows) > _MAX_SMALL_JOB_CELLS
    data = await jobs.run(encode, "large" if is_large else "small")
    return build_attachment(data, jobs.output_format, DEFAULT_FILE_STEM, filename)


async def stream_lines(lines: AsyncIterator[bytes]) -> Response:
    """Return a stream of `lines`. An error before the first line is raised; a later one becomes the last line."""
    first_line = await anext(lines)

    async def iterate_lines() -> AsyncIterator[bytes]:
        yield first_line
        with contextlib.suppress(ClientDisconnect):
            try:
                async for line in lines:
                    yield line
            except FivesightError as error:
                metrics.rejections.labels(error.code).inc()
                yield encode_error_line(error, {})

    headers = {"X-Accel-Buffering": "no"}  # nginx would hold lines back until its buffer is full
    return StreamingResponse(iterate_lines(), headers=headers, media_type=MEDIA_TYPES["jsonl"])


def encode_error_line(error: FivesightError, fields: Mapping[str, object]) -> bytes:
    """Return a line of JSON with `fields`, and the problem document for `error` as `error`."""
    return encode_json({**fields, "error": build_problem(error)}) + b"\n"
