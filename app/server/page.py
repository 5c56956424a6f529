"""The page at `/` and the API's reference at `/docs`. Neither loads anything from another host."""

import mimetypes
from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.types import Scope

from app.server.access import PublicRoute

_WEB_DIRECTORY = Path(__file__).parents[1] / "web"
_REVALIDATE = {"Cache-Control": "no-cache"}
_HEADERS = {
    **_REVALIDATE,
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src 'self' blob: data:; media-src blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}

# On Windows these come from the registry, where other programs often leave wrong ones. Browsers then refuse the files.
mimetypes.add_type("text/html", ".html")
mimetypes.add_type("text/javascript", ".js")
mimetypes.add_type("text/css", ".css")
mimetypes.add_type("image/svg+xml", ".svg")


class _RevalidatedFiles(StaticFiles):
    """Otherwise a browser may mix an old release's modules with new ones."""

    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers.update(_REVALIDATE)
        return response


router = APIRouter(include_in_schema=False, route_class=PublicRoute)
router.mount("/static/docs", StaticFiles(packages=[("fastapi_offline", "static")]))
router.mount("/static", _RevalidatedFiles(directory=_WEB_DIRECTORY))


@router.get("/")
async def get_page() -> FileResponse:
    return FileResponse(_WEB_DIRECTORY / "index.html", headers=_HEADERS)


@router.get("/docs")
async def get_api_reference() -> FileResponse:
    return FileResponse(_WEB_DIRECTORY / "reference.html", headers=_REVALIDATE)


@router.get("/openapi.json")
async def get_openapi_schema(request: Request) -> JSONResponse:
    return JSONResponse(request.app.openapi())
