"""The OpenAPI details that FastAPI cannot derive from a signature: problem documents, upload forms and security."""

import itertools
from typing import Any

from fastapi import FastAPI
from fastapi.routing import iter_route_contexts
from pydantic import TypeAdapter

from app import errors
from app.errors import FivesightError
from app.server.access import PublicRoute
from app.server.problems import Problem, build_problem

Schema = dict[str, Any]
Responses = dict[int | str, Schema]

BODY_ERRORS = (
    errors.EmptyRequestError,
    errors.MalformedRequestError,
    errors.UploadStalledError,
    errors.RequestTooLargeError,
    errors.HeadTooLargeError,
)
IMAGE_ERRORS = (
    *BODY_ERRORS,
    errors.ImageTooLargeError,
    errors.NotAnImageError,
    errors.CorruptImageError,
    errors.OverloadedError,
)

_FILE = {"type": "string", "format": "binary"}
_BASE64 = {"type": "string", "description": "Base64, or a data URL."}
_EXAMPLE_IMAGE = (  # a 7
    "iVBORw0KGgoAAAANSUhEUgAAABQAAAAUAQAAAACl8iCgAAAAQUlEQVR42i3MMQ2EUBAFwNkXCsqTgBMs"
    "IREpSFiSKyggn4YRMDWcQaBtWtd4/lHiFhGXmESLWRziJ3axMNau73kB2y4RIV3kSdkAAAAASUVORK5CYII="
)


def problems(*error_classes: type[FivesightError]) -> Responses:
    """Return a route's `responses=` for `error_classes`, and for the 401 and 422 that any route can give."""
    unique_classes: set[type[FivesightError]] = {*error_classes, errors.UnauthorizedError, errors.InvalidOptionError}
    sorted_classes = sorted(unique_classes, key=lambda error: (error.status, error.code))
    responses: Responses = {}
    for status, group in itertools.groupby(sorted_classes, key=lambda error: error.status):
        status_classes = list(group)
        examples = {error.code: {"value": build_problem(error(error.__doc__ or ""))} for error in status_classes}
        content = {"schema": {"$ref": "#/components/schemas/Problem"}, "examples": examples}
        description = "\n\n".join(f"`{error.code}`: {error.__doc__}" for error in status_classes)
        responses[status] = {"description": description, "content": {"application/problem+json": content}}
    return responses


def describe_image_response(media_type: str) -> Responses:
    """Return a route's `responses=` for an image of `media_type`."""
    return {200: {"content": {media_type: {"schema": _FILE}}}}


def one_picture_body(**fields: Schema) -> Schema:
    """Return `openapi_extra=` for one image in any upload form, with the optional text `fields`."""
    image = _BASE64 | {"examples": [_EXAMPLE_IMAGE]}
    return _build_request_body(
        _build_object_schema({"file": _FILE}, fields), _FILE, _build_object_schema({"image": image}, fields)
    )


def describe_batch_body() -> Schema:
    """Return `openapi_extra=` for several images in any upload form."""
    files = {"type": "array", "items": _FILE}
    images = {"type": "array", "items": _BASE64}
    return _build_request_body(_build_object_schema({"file": files}), _FILE, _build_object_schema({"images": images}))


def describe_image_pair_body() -> Schema:
    """Return `openapi_extra=` for two images, as multipart or JSON."""
    return _build_request_body(
        _build_object_schema({"file": _FILE, "other": _FILE}),
        None,
        _build_object_schema({"image": _BASE64, "other": _BASE64}),
    )


def describe_json_body(**fields: Schema) -> Schema:
    """Return `openapi_extra=` for a JSON object with the required `fields`."""
    return _build_request_body(None, None, _build_object_schema(fields))


def _build_request_body(multipart: Schema | None, raw: Schema | None, json: Schema) -> Schema:
    # Multipart comes first, so that Swagger UI opens on its file chooser.
    forms = {"multipart/form-data": multipart, "application/octet-stream": raw, "application/json": json}
    content = {media_type: {"schema": schema} for media_type, schema in forms.items() if schema}
    return {"requestBody": {"required": True, "content": content}}


def _build_object_schema(required: Schema, optional: Schema | None = None) -> Schema:
    return {"type": "object", "required": list(required), "properties": required | (optional or {})}


def extend_openapi(app: FastAPI) -> None:
    """Make the schema of `app` include the problem document and each operation's security."""
    generate_schema = app.openapi

    def generate_extended_schema() -> Schema:
        document = generate_schema()
        document["components"]["schemas"]["Problem"] = TypeAdapter(Problem).json_schema()
        document["components"]["securitySchemes"] = {
            "Bearer": {"type": "http", "scheme": "bearer"},
            "X-API-Key": {"type": "apiKey", "in": "header", "name": "X-API-Key"},
        }
        public_paths = {
            route.path for route in iter_route_contexts(app.routes) if isinstance(route.original_route, PublicRoute)
        }
        for path, operations in document["paths"].items():
            for operation in operations.values():
                operation["security"] = [] if path in public_paths else [{"Bearer": []}, {"X-API-Key": []}]
        return document

    app.openapi = generate_extended_schema  # type: ignore[method-assign]
