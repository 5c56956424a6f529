"""Responses that a client saves as a file."""

from pathlib import PurePosixPath
from urllib.parse import quote

from fastapi import Response

from app.server.openapi import Responses

MEDIA_TYPES = {
    "jsonl": "application/jsonl",
    "csv": "text/csv",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}

_MAX_STEM_LENGTH = 60


def describe_formats(*formats: str) -> Responses:
    """Return a route's `responses=` for its `formats` other than JSON."""
    content = {MEDIA_TYPES[name]: {"schema": {"type": "string", "format": "binary"}} for name in formats}
    disposition = {"description": "The file name of a spreadsheet.", "schema": {"type": "string"}}
    return {200: {"content": content, "headers": {"Content-Disposition": disposition}}}


def build_attachment(data: bytes, output_format: str, default_stem: str, filename: str | None = None) -> Response:
    """Return the file `data` in `output_format`. Its name has the stem of `filename`, or else `default_stem`."""
    stem = PurePosixPath((filename or "").replace("\\", "/")).stem[:_MAX_STEM_LENGTH] or default_stem
    name = f"{stem}.{output_format}"
    quoted_name = quote(name)
    disposition = f'attachment; filename="{quoted_name}"'
    if quoted_name != name:
        disposition += f"; filename*=UTF-8''{quoted_name}"
    return Response(data, headers={"Content-Disposition": disposition}, media_type=MEDIA_TYPES[output_format])
