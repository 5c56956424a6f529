"""The Open Inference Protocol v2 over REST, with Triton's binary extension, for KServe and Triton clients.

Every model takes one BYTES tensor of image files, and gives a label, a confidence and a reason for each.
"""

import importlib.metadata
import struct
import zlib
from collections.abc import Iterator
from typing import Annotated, Any

import orjson
from fastapi import APIRouter, Depends, Header, Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ValidationError

from app.classify.batch_routes import predict_files
from app.classify.batching import reserve_predictions
from app.errors import (
    FivesightError,
    InvalidOptionError,
    MalformedRequestError,
    RequestTooLargeError,
    UnknownModelError,
)
from app.runtime.classifier import Classifier, Options
from app.server.access import LocalRoute
from app.server.admission import choose_queue
from app.server.context import Context
from app.server.problems import build_problem, convert_validation_error
from app.server.uploads import build_batch_too_large_error, decode_base64, parse_json, read_body
from app.settings import MIB
from app.vision.memory import reserve

router = APIRouter(prefix="/v2", include_in_schema=False, route_class=LocalRoute)

_OUTPUTS = {"label": "BYTES", "confidence": "FP32", "reason": "BYTES", "prediction": "BYTES"}
_HEADER_LENGTH = "Inference-Header-Content-Length"
_BODY_BYTES_PER_PIXEL = 6  # parsing takes about three times the body, so one of over 12 MB goes to the large queue
_LENGTH = struct.Struct("<I")


class _Parameters(Options):
    binary_data: bool | None = None
    binary_data_output: bool = False
    binary_data_size: int | None = None


class _Output(BaseModel):
    name: str
    parameters: _Parameters = _Parameters()


class _Input(_Output):
    datatype: str
    shape: list[int]
    data: list[Any] = []


class _Inference(BaseModel):
    id: str | None = None
    parameters: _Parameters = _Parameters()
    inputs: tuple[_Input]
    outputs: list[_Output] = []


def build_error_response(error: FivesightError) -> Response:
    """Return `error` in the protocol's format."""
    return JSONResponse({"error": build_problem(error)["detail"]}, error.status, error.headers)


async def _resolve_classifier(request: Request, context: Context, name: str) -> Classifier:
    if request.path_params.get("version", "1") != "1":
        raise UnknownModelError("Every model has one version, 1.")
    return await context.get_classifier(name)


NamedModel = Annotated[Classifier, Depends(_resolve_classifier)]


@router.get("")
async def get_server_metadata() -> dict[str, Any]:
    version = importlib.metadata.version("fivesight")
    return {"name": "fivesight", "version": version, "extensions": ["binary_tensor_data", "model_configuration"]}


@router.get("/models/{name}")
@router.get("/models/{name}/versions/{version}")
async def get_model_metadata(model: NamedModel) -> dict[str, Any]:
    return {
        "name": model.name,
        "versions": ["1"],
        "platform": "onnxruntime_onnx",
        "inputs": [{"name": "image", "datatype": "BYTES", "shape": [-1]}],
        "outputs": [{"name": name, "datatype": datatype, "shape": [-1]} for name, datatype in _OUTPUTS.items()],
    }


@router.get("/models/{name}/config")
@router.get("/models/{name}/versions/{version}/config")
async def get_model_config(model: NamedModel) -> dict[str, Any]:
    """Return Triton's model configuration. `max_batch_size` is 0, because the images are the tensor's only axis."""
    types = {"BYTES": "TYPE_STRING", "FP32": "TYPE_FP32"}
    return {
        "name": model.name,
        "platform": "onnxruntime_onnx",
        "backend": "onnxruntime",
        "max_batch_size": 0,
        "input": [{"name": "image", "data_type": "TYPE_STRING", "format": "FORMAT_NONE", "dims": [-1]}],
        "output": [{"name": name, "data_type": types[datatype], "dims": [-1]} for name, datatype in _OUTPUTS.items()],
    }


@router.get("/models/{name}/ready")
@router.get("/models/{name}/versions/{version}/ready")
async def check_model_readiness(model: NamedModel) -> dict[str, Any]:
    return {"name": model.name, "ready": True}


@router.post("/models/{name}/infer")
@router.post("/models/{name}/versions/{version}/infer")
async def infer(
    context: Context,
    model: NamedModel,
    body: Annotated[bytes, Depends(read_body)],
    header_length: Annotated[str | None, Header(alias=_HEADER_LENGTH)] = None,
    content_encoding: Annotated[str, Header()] = "identity",
) -> Response:
    encoding = content_encoding.strip().lower()
    if encoding != "identity":
        limit = context.service.settings.max_request_bytes
        body = await context.run(_decompress_body, body, encoding, limit, queue="large")
    max_batch = context.service.settings.max_batch
    queue = choose_queue(len(body) // _BODY_BYTES_PER_PIXEL)
    inference, files = await context.run(_parse_request, body, header_length, max_batch, queue=queue)
    reserve_predictions(context, model, inference.parameters, len(files))  # for their serialized copies
    rows: list[tuple[str, float, str, str]] = []
    for index, result in enumerate(await predict_files(context, model, files, inference.parameters)):
        if not isinstance(result, FivesightError):
            text = orjson.dumps(result).decode()
            rows.append((result["label"] or "", result["confidence"], result["reason"] or "", text))
        elif len(files) == 1:
            raise result
        else:  # the protocol has no error for one element, and an invalid image must fail alone
            rows.append(("", 0.0, result.code, orjson.dumps({"error": str(result), "index": index}).decode()))
    columns = zip(*rows, strict=True)
    return _build_response(model, inference, dict(zip(_OUTPUTS, columns, strict=True)))


def _decompress_body(body: bytes, encoding: str, limit: int) -> bytes:
    """Decompress `body` with `encoding`. Raise if the result would exceed `limit` bytes."""
    if encoding not in ("gzip", "deflate"):
        raise MalformedRequestError("The Content-Encoding must be gzip or deflate.")
    reserve(2 * limit)
    inflater = zlib.decompressobj(zlib.MAX_WBITS + (16 if encoding == "gzip" else 0))
    try:
        inflated = inflater.decompress(body, limit + 1)
    except zlib.error as error:
        raise MalformedRequestError(f"The body is not valid {encoding} ({error}).") from None
    if len(inflated) > limit:
        raise RequestTooLargeError(
            f"The decompressed request exceeds the limit of {limit / MIB:g} MiB. Send fewer or smaller files, or raise "
            "FIVESIGHT_MAX_REQUEST_BYTES."
        )
    if not inflater.eof:
        raise MalformedRequestError(f"The {encoding} body is cut off.")
    return inflated


def _parse_request(body: bytes, header_length: str | None, max_batch: int) -> tuple[_Inference, list[bytes]]:
    """Return the JSON header, which is the first `header_length` bytes of `body`, and the encoded images."""
    if header_length and not (header_length.isascii() and header_length.isdigit() and len(header_length) < 12):
        raise MalformedRequestError(f"{_HEADER_LENGTH} must be a number.")
    boundary = int(header_length or len(body))
    try:
        inference = _Inference.model_validate(parse_json(body[:boundary], dict))
    except ValidationError as error:
        raise MalformedRequestError(str(convert_validation_error(error.errors()[0]))) from None
    (tensor,) = inference.inputs
    if tensor.datatype != "BYTES" or tensor.shape[1:] not in ([], [1]) or not tensor.shape or tensor.shape[0] < 1:
        raise MalformedRequestError("The input must be a BYTES tensor of shape [n], each element an image file.")
    if tensor.shape[0] > max_batch:
        raise build_batch_too_large_error(max_batch)
    if unknown := [output.name for output in inference.outputs if output.name not in _OUTPUTS]:
        raise InvalidOptionError(f"There is no output '{unknown[0]}'. Choose among {', '.join(_OUTPUTS)}.")
    if tensor.parameters.binary_data_size is None:
        texts = [text for row in tensor.data[: max_batch + 1] for text in (row[:2] if isinstance(row, list) else [row])]
        files = [decode_base64(text, "data") for text in texts]
    elif tensor.parameters.binary_data_size == len(body) - boundary:
        files = list(_split_binary_tensor(body, boundary, tensor.shape[0] + 1))
    else:
        raise MalformedRequestError("binary_data_size differs from the number of bytes after the JSON header.")
    if len(files) != tensor.shape[0]:
        raise MalformedRequestError(
            f"The input's shape declares {tensor.shape[0]} images, which does not match its data."
        )
    return inference, files


def _split_binary_tensor(body: bytes, start: int, limit: int) -> Iterator[bytes]:
    """Yield up to `limit` files from offset `start` of `body`. Each is prefixed by its little-endian uint32 length."""
    for _ in range(limit):
        if start == len(body):
            return
        end = start + _LENGTH.size + int.from_bytes(body[start : start + _LENGTH.size], "little")
        if end > len(body):
            raise MalformedRequestError("An element of the binary tensor runs past the end of the body.")
        yield body[start + _LENGTH.size : end]
        start = end


def _build_response(model: Classifier, inference: _Inference, columns: dict[str, tuple[Any, ...]]) -> Response:
    outputs = []
    blobs = []
    requested_outputs = inference.outputs or [_Output(name=name) for name in _OUTPUTS]
    for requested in {output.name: output for output in requested_outputs}.values():
        values = columns[requested.name]
        datatype = _OUTPUTS[requested.name]
        output: dict[str, Any] = {"name": requested.name, "datatype": datatype, "shape": [len(values)]}
        is_binary = requested.parameters.binary_data
        if inference.parameters.binary_data_output if is_binary is None else is_binary:
            blobs.append(_pack_tensor(values, datatype))
            outputs.append(output | {"parameters": {"binary_data_size": len(blobs[-1])}})
        else:
            outputs.append(output | {"data": values})
    header = {"model_name": model.name, "model_version": "1", "outputs": outputs}
    if inference.id:
        header["id"] = inference.id
    if not blobs:
        return JSONResponse(header)
    text = orjson.dumps(header)
    return Response(b"".join([text, *blobs]), 200, {_HEADER_LENGTH: str(len(text))}, "application/octet-stream")


def _pack_tensor(values: tuple[Any, ...], datatype: str) -> bytes:
    if datatype == "FP32":
        return struct.pack(f"<{len(values)}f", *values)
    return b"".join(_LENGTH.pack(len(data)) + data for data in map(str.encode, values))
