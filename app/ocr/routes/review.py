"""The route that edits, checks, lays out and exports readings, so that a client needs no copy of those rules."""

import functools
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response

from app.errors import BatchTooLargeError, DatabaseUnavailableError, OverloadedError
from app.ocr.forms.definition import TemplateDefinition
from app.ocr.forms.errors import InvalidTemplateError, UnknownTemplateError
from app.ocr.reading_buffer import encode_json
from app.ocr.review.request import parse_review
from app.ocr.review.sheet import ReviewResult, describe_sheet, review_file
from app.ocr.routes import responses
from app.ocr.routes.options import CheckOptions, open_store
from app.server.access import LocalRoute
from app.server.attachments import build_attachment, describe_formats
from app.server.context import Context
from app.server.openapi import BODY_ERRORS, describe_json_body, problems
from app.server.uploads import read_body

router = APIRouter(prefix="/v1/digits", tags=["recognition"], route_class=LocalRoute)

_MAX_SMALL_JOB_BYTES = 512 * 1024
_ERRORS = (
    *BODY_ERRORS,
    BatchTooLargeError,
    UnknownTemplateError,
    InvalidTemplateError,
    DatabaseUnavailableError,
    OverloadedError,
)
_FILES_SCHEMA = {"type": "array", "items": {"$ref": "#/components/schemas/ReviewedFile"}}


class ReviewQuery(CheckOptions):
    format: Literal["json", "csv", "xlsx"] = "json"
    """`csv` and `xlsx` return the spreadsheet as a file."""


@router.post(
    "/review",
    response_model=ReviewResult,
    responses=problems(*_ERRORS) | describe_formats("csv", "xlsx"),
    openapi_extra=describe_json_body(files=_FILES_SCHEMA),
)
async def review_readings(context: Context, request: Request, query: Annotated[ReviewQuery, Query()]) -> Response:
    """Apply each file's `edit`, repeat its checks, and lay the files out as a spreadsheet. Nothing is stored.

    In place of `template`, the body may have that template's `definition` as well as `files`.
    """
    definition = None
    if query.template:
        definition = (await context.query(open_store(context).get_template, query.template)).definition
    body = await read_body(request)
    job = functools.partial(_build_response, body, definition, query)
    return await context.run(job, queue="large" if len(body) > _MAX_SMALL_JOB_BYTES else "small")


def _build_response(body: bytes, stored_definition: TemplateDefinition | None, query: ReviewQuery) -> Response:
    files, definition = parse_review(body, stored_definition)
    field_names = definition.list_value_names() if definition else None
    reviews = [review_file(file, definition, query.totals) for file in files]
    if query.format == "json":
        return Response(encode_json(describe_sheet(reviews, field_names)), media_type="application/json")
    rows = [row for review in reviews for row in review.rows]
    data = responses.SPREADSHEET_ENCODERS[query.format](rows, field_names)
    return build_attachment(data, query.format, responses.DEFAULT_FILE_STEM, query.template)
