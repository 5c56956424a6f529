"""The routes that classify several images in one request, and the one that writes results as a spreadsheet."""

from collections.abc import AsyncIterator, Sequence
from typing import Any, Literal, NotRequired, TypedDict

import orjson
from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse

from app import errors
from app.classify import spreadsheet
from app.classify.batching import predict_batch
from app.classify.selection import ModelQuery, PhotoQuery, TaskQuery, select_classifier, select_task_classifier
from app.classify.serving import LABEL_ERRORS, MODEL_ERRORS, finish_prediction
from app.errors import FivesightError
from app.runtime.classifier import Classifier, Options
from app.runtime.prediction import Prediction
from app.server.access import LocalRoute
from app.server.attachments import build_attachment, describe_formats
from app.server.batches import format_results
from app.server.context import Context, RequestContext
from app.server.openapi import BODY_ERRORS, IMAGE_ERRORS, describe_batch_body, describe_json_body, problems
from app.server.problems import Problem
from app.server.uploads import read_body, read_files

router = APIRouter(prefix="/v1", route_class=LocalRoute)


class BatchResult(TypedDict):
    filename: str | None
    prediction: NotRequired[Prediction]
    error: NotRequired[Problem]


class Batch(TypedDict):
    results: list[BatchResult]


_ROUTE_OPTIONS: dict[str, Any] = {
    "response_model": Batch,
    "responses": problems(*IMAGE_ERRORS, *MODEL_ERRORS, *LABEL_ERRORS, errors.BatchTooLargeError),
    "openapi_extra": describe_batch_body(),
}
_SPREADSHEET_ENCODERS = {"csv": spreadsheet.encode_csv, "xlsx": spreadsheet.encode_xlsx}
_CLASSIFIED_FILE_SCHEMA = {
    "type": "object",
    "required": ["file"],
    "properties": {
        "file": {"type": "string"},
        "prediction": {"$ref": "#/components/schemas/Prediction"},
        "correction": {"type": ["string", "null"], "description": "The user's label. Null is none of the classes."},
        "note": {"type": "string", "description": "Why the file has no prediction."},
    },
}


@router.post("/digits/recognize/batch", tags=["recognition"], **_ROUTE_OPTIONS)
async def recognize_digits(context: Context, options: TaskQuery) -> Batch | StreamingResponse:
    """Several images of one digit each. Results are in request order, and an invalid image fails alone."""
    return await _classify_files(context, await select_task_classifier(context, "digits", options), options)


@router.post("/photos/classify/batch", tags=["recognition"], **_ROUTE_OPTIONS)
async def classify_photos(context: Context, options: PhotoQuery) -> Batch | StreamingResponse:
    """Several photos. Results are in request order, and an invalid image fails alone."""
    return await _classify_files(context, await select_task_classifier(context, "photos", options), options)


@router.post("/faces/identify/batch", tags=["recognition"], **_ROUTE_OPTIONS)
async def identify_faces(context: Context, options: TaskQuery) -> Batch | StreamingResponse:
    """Several images of one face each. Results are in request order, and an invalid image fails alone."""
    return await _classify_files(context, await select_task_classifier(context, "faces", options), options)


@router.post("/models/{name}/batch", name="batch", tags=["models"], **_ROUTE_OPTIONS)
async def classify_batch(context: Context, name: str, options: ModelQuery) -> Batch | StreamingResponse:
    """Classify several images. Results are in request order, and an invalid image fails alone."""
    return await _classify_files(context, await select_classifier(context, name, options.labels), options)


@router.post(
    "/photos/spreadsheet",
    tags=["recognition"],
    response_class=Response,
    responses=problems(*BODY_ERRORS, errors.BatchTooLargeError, errors.OverloadedError)
    | describe_formats("csv", "xlsx"),
    openapi_extra=describe_json_body(files={"type": "array", "items": _CLASSIFIED_FILE_SCHEMA}),
)
async def export_predictions(context: Context, request: Request, format: Literal["csv", "xlsx"] = "csv") -> Response:
    """Write predictions, and a user's corrections of them, as a spreadsheet. Nothing is stored."""
    body = await read_body(request)
    data = await context.run(lambda: _SPREADSHEET_ENCODERS[format](spreadsheet.parse_rows(body)), queue="large")
    return build_attachment(data, format, "photos")


async def _classify_files(context: RequestContext, model: Classifier, options: Options) -> Batch | StreamingResponse:
    files = await read_files(context.request)  # read last, so that an invalid model or option costs no upload
    outcomes = await predict_files(context, model, [file.data for file in files], options)
    results: list[BatchResult] = format_results(files, outcomes, "prediction")
    if options.seen:
        return StreamingResponse(_stream_results(results), media_type="application/json")
    return {"results": results}


async def _stream_results(results: list[BatchResult]) -> AsyncIterator[bytes]:
    """Yield the JSON response by result. With images it can be 50 MB, and serializing it whole needs three copies."""
    for index, result in enumerate(results):
        yield (b"," if index else b'{"results":[') + orjson.dumps(result)
    yield b"]}"


async def predict_files(
    context: RequestContext, model: Classifier, files: Sequence[bytes], options: Options
) -> list[Prediction | FivesightError]:
    """Return the finished prediction, or the input error, for each of the encoded images `files`."""
    results = await predict_batch(context, model, files, options)
    return [
        result if isinstance(result, FivesightError) else finish_prediction(context, model, result)
        for result in results
    ]
