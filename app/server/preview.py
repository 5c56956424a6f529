"""The route that shows an upload as the server sees it, for the formats that browsers cannot show."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from app.errors import TooManyPagesError
from app.server.access import LocalRoute
from app.server.admission import choose_queue
from app.server.context import Context
from app.server.openapi import IMAGE_ERRORS, describe_image_response, one_picture_body, problems
from app.server.uploads import OneDocument
from app.vision.documents import Document
from app.vision.encode import encode_jpeg

router = APIRouter(prefix="/v1/images", tags=["images"], route_class=LocalRoute)

_HEADERS = {
    "X-Image-Width": "The page's upright, full-size width, which boxes refer to.",
    "X-Image-Height": "Its height.",
    "X-Page-Count": "How many pages the file has.",
}
_RESPONSES = problems(*IMAGE_ERRORS, TooManyPagesError) | describe_image_response("image/jpeg")
_RESPONSES[200]["headers"] = {
    name: {"description": description, "schema": {"type": "integer"}} for name, description in _HEADERS.items()
}


@router.post(
    "/preview", name="preview", response_class=Response, responses=_RESPONSES, openapi_extra=one_picture_body()
)
async def preview_image(
    context: Context,
    document: OneDocument,
    page: Annotated[int, Query(ge=1, description="Which page of a PDF or TIFF, from 1.")] = 1,
    max_edge: Annotated[
        int, Query(alias="side", ge=16, le=2048, description="The max length of the longer edge, in pixels.")
    ] = 1280,
) -> Response:
    """An upright JPEG of any file that the server can read. Nothing is stored."""
    return await context.run(_render_preview, document, page, max_edge, queue=choose_queue(document.peak_pixels))


def _render_preview(document: Document, page: int, max_edge: int) -> Response:
    rgb, (width, height) = document.decode_page_rgb(page, max_edge)
    headers = dict(zip(_HEADERS, map(str, (width, height, document.page_count)), strict=True))
    return Response(
        encode_jpeg(rgb, max_edge), media_type="image/jpeg", headers=headers | {"Cache-Control": "no-store"}
    )
