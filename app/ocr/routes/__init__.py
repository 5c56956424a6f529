"""The routes that read numbers. `jobs` schedules the pages, and `responses` has the output formats."""

import contextlib
import functools
from collections.abc import AsyncIterator
from typing import Annotated, NamedTuple, NotRequired, TypedDict

from fastapi import APIRouter, Depends, Query, Response

from app import errors
from app.errors import FivesightError
from app.ocr.forms.errors import UnknownTemplateError
from app.ocr.forms.readers import wrap_predictor
from app.ocr.forms.response import CheckedReading
from app.ocr.predictor import OcrPredictor, ReadOptions
from app.ocr.reading_buffer import CompressedBytes
from app.ocr.routes import responses
from app.ocr.routes.jobs import OutputFormat, PageJobs
from app.ocr.routes.options import CheckOptions, load_reference
from app.ocr.spreadsheet.layout import Row, build_error_row
from app.runtime.model import Model
from app.server.access import LocalRoute
from app.server.admission import QueueName
from app.server.attachments import describe_formats
from app.server.batches import format_results, map_batch
from app.server.context import Context
from app.server.openapi import IMAGE_ERRORS, describe_batch_body, one_picture_body, problems
from app.server.problems import Problem
from app.server.uploads import Files, Part, Upload, upload_reader
from app.vision.documents import Document

router = APIRouter(prefix="/v1/digits", tags=["recognition"], route_class=LocalRoute)

_ERRORS = (
    *IMAGE_ERRORS,
    errors.TooManyPagesError,
    errors.BatchTooLargeError,
    errors.UnknownModelError,
    errors.WrongTaskError,
    errors.ModelLoadError,
    errors.DatabaseUnavailableError,
    UnknownTemplateError,
)
_RESPONSES = problems(*_ERRORS) | describe_formats("jsonl", "csv", "xlsx")


class ReadResult(TypedDict):
    filename: str | None
    reading: NotRequired[CheckedReading]
    error: NotRequired[Problem]


class ReadBatch(TypedDict):
    results: list[ReadResult]


class ReadQuery(CheckOptions, ReadOptions):
    format: OutputFormat = "json"
    """`csv` and `xlsx` return a spreadsheet. `jsonl` streams a line for each page as soon as it is read."""


class _NamedDocument(NamedTuple):
    filename: str | None
    document: Document


async def create_page_jobs(context: Context, query: Annotated[ReadQuery, Query()]) -> PageJobs:
    predictor = OcrPredictor.from_catalog(context.service.catalog, lambda name: context.model(name, Model), query)
    reference = await load_reference(context, query.template) if query.template else None
    field_names = reference.definition.list_value_names() if reference else None
    return PageJobs(context, wrap_predictor(predictor, reference, query.totals), query.format, field_names)


def _open_named_document(upload: Upload) -> _NamedDocument:
    document = upload.read_document()
    if "file" in upload.unread:
        with contextlib.suppress(errors.MalformedRequestError):  # the field is in JSON, where a file has no name
            return _NamedDocument(upload.read_parts()[0].filename, document)
    return _NamedDocument(None, document)


Jobs = Annotated[PageJobs, Depends(create_page_jobs)]
NamedDocument = Annotated[_NamedDocument, Depends(upload_reader(_open_named_document))]


@router.post("/read", response_model=CheckedReading, responses=_RESPONSES, openapi_extra=one_picture_body())
async def read_digits(jobs: Jobs, upload: NamedDocument) -> Response:
    """The numbers in a crop, a scan or a photo, or on every page of a PDF or TIFF, each with a box and a confidence."""
    if jobs.output_format == "json":
        return responses.build_json_response(await jobs.read_json(upload.document))
    if jobs.output_format == "jsonl":
        return await responses.stream_lines(jobs.read_lines(upload.document, {}))
    rows = await jobs.read_rows(upload.document, _get_row_name(upload.filename, 0))
    return await responses.build_spreadsheet_response(jobs, rows, upload.filename)


@router.post("/read/batch", response_model=ReadBatch, responses=_RESPONSES, openapi_extra=describe_batch_body())
async def read_batch(jobs: Jobs, files: Files) -> Response:
    """Read several files. Results are in request order, and an invalid file fails alone."""
    if jobs.output_format == "json":
        outcomes = await map_batch(functools.partial(_read_batch_json, jobs), files)
        return responses.build_json_response(responses.encode_batch(format_results(files, outcomes, "reading")))
    if jobs.output_format == "jsonl":
        return await responses.stream_lines(_read_batch_lines(jobs, files))
    return await responses.build_spreadsheet_response(jobs, await _read_batch_rows(jobs, files), None)


async def _read_batch_json(jobs: PageJobs, file: Part, _: QueueName) -> CompressedBytes:
    return await jobs.read_json(await jobs.open_document(file.data))


async def _read_batch_rows(jobs: PageJobs, files: list[Part]) -> list[Row]:
    names = [_get_row_name(file.filename, index) for index, file in enumerate(files)]

    async def read_file(index: int, _: QueueName) -> list[Row]:
        return await jobs.read_rows(await jobs.open_document(files[index].data), names[index])

    rows = []
    for name, outcome in zip(names, await map_batch(read_file, range(len(files))), strict=True):
        rows += [build_error_row(name, outcome)] if isinstance(outcome, FivesightError) else outcome
    return rows


async def _read_batch_lines(jobs: PageJobs, files: list[Part]) -> AsyncIterator[bytes]:
    for index, file in enumerate(files):
        fields = {"filename": file.filename, "file_index": index}
        try:
            async for line in jobs.read_lines(await jobs.open_document(file.data), fields):
                yield line
        except FivesightError as error:
            if error.status >= 500:
                raise
            yield responses.encode_error_line(error, fields)


def _get_row_name(filename: str | None, index: int) -> str:
    """Return the `file` cell for the upload at the zero-based `index`. Only a multipart upload has a `filename`."""
    return filename or f"file {index + 1}"
