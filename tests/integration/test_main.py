"""FastAPI's documented extension points (handlers, dependency overrides, routers) work on the application."""

import gc
import weakref

import pytest
from fastapi import APIRouter, HTTPException
from fastapi.responses import JSONResponse
from fastapi.testclient import TestClient
from pydantic import BaseModel

from app.errors import NotAnImageError
from app.main import create_app
from app.server.access import AnyKeyRoute, LocalRoute, PublicRoute, authorize
from app.server.context import Context
from app.server.uploads import OnePicture, read_uploaded_image
from app.settings import Settings
from app.storage.keys import Grant, create_key
from app.vision.decode import open_picture
from tests.support import digit_images
from tests.support.api import assert_problem
from tests.support.environment import STARTUP_KEY
from tests.support.images import encode_image

DIGITS_ROUTE = "/v1/digits/recognize"
KEY_HEADERS = {"X-API-Key": STARTUP_KEY}


@pytest.fixture
def app(tmp_path):
    settings = Settings(home=tmp_path, api_key=STARTUP_KEY, device="cpu", face_pack=tmp_path, max_request_bytes=100_000)
    return create_app(settings, open_to_loopback=True)


@pytest.fixture
def local_client(app):
    """A loopback client. The lifespan starts on `with`, so a test can extend `app` first."""
    return TestClient(app, base_url="http://localhost", raise_server_exceptions=False)


def test_custom_exception_handler_is_called(app, local_client):
    @app.exception_handler(NotAnImageError)
    async def handle_not_an_image(request, error):
        return JSONResponse({"path": request.url.path}, 418)

    with local_client:
        response = local_client.post(DIGITS_ROUTE, content=b"notes")
    assert response.status_code == 418
    assert response.json() == {"path": DIGITS_ROUTE}
    assert response.headers["x-request-id"]


def test_dependencies_can_be_overridden(app, local_client, samples):
    @app.post("/size")
    async def get_size(image: OnePicture) -> tuple[int, int]:
        return image.size

    with local_client:
        assert local_client.post("/size", headers=KEY_HEADERS).status_code == 400
        assert local_client.get("/v1/people").status_code == 401
        app.dependency_overrides[read_uploaded_image] = lambda: open_picture(samples["seven"])
        app.dependency_overrides[authorize] = lambda: Grant("tests", may_manage=True)
        assert local_client.post("/size").json() == list(open_picture(samples["seven"]).size)
        assert local_client.get("/v1/people").json() == {"people": [], "total": 0, "next": None}


def test_added_routes_work_and_require_key_on_loopback(app, local_client, samples):
    router = APIRouter(prefix="/new")

    @router.post("/size")
    async def get_size(context: Context, image: OnePicture, max_edge: int = 10_000) -> list[int]:
        return list((await context.run(lambda source: source.opaque(max_edge), image)).shape)

    @app.get("/plain")
    async def get_secret() -> str:
        return "secret"

    app.include_router(router)
    with local_client:
        assert local_client.get("/v1/models").status_code == 200
        assert_problem(local_client.post("/new/size", content=samples["beach"]), 401, "unauthorized")
        assert_problem(local_client.get("/plain"), 401, "unauthorized")
        width, height = open_picture(samples["beach"]).size
        response = local_client.post("/new/size", files={"file": samples["beach"]}, headers=KEY_HEADERS)
        assert response.json() == [height, width, 3]
        response = local_client.post("/new/size?max_edge=x", content=samples["beach"], headers=KEY_HEADERS)
        assert_problem(response, 422, "bad_option")
        assert local_client.get("/openapi.json").json()["paths"]["/new/size"]["post"]["security"]


def test_route_class_sets_access_level(app, local_client):
    routers = {
        "public": APIRouter(route_class=PublicRoute),
        "local": APIRouter(route_class=LocalRoute),
        "any-key": APIRouter(route_class=AnyKeyRoute),
        "default": APIRouter(),
    }
    for name, router in routers.items():
        router.add_api_route(f"/{name}", lambda: None)
        app.include_router(router)

    def get_statuses(headers):
        return [local_client.get(f"/{name}", headers=headers).status_code for name in routers]

    with local_client:
        _, identify_only_key = create_key(app.state.service.database, Grant("door", may_manage=False))
        assert get_statuses({"Host": "example.com"}) == [200, 401, 401, 401]
        assert get_statuses({}) == [200, 200, 401, 401]
        assert get_statuses({"X-API-Key": identify_only_key}) == [200, 200, 200, 403]
        assert get_statuses(KEY_HEADERS) == [200, 200, 200, 200]


def test_pydantic_body_is_size_limited_and_http_exception_keeps_its_status(app, local_client):
    class Note(BaseModel):
        text: str

    @app.post("/notes")
    async def add_note(note: Note) -> None:
        raise HTTPException(409, f"{note.text} exists.", {"X-Reason": "twice"})

    with local_client:
        response = local_client.post("/notes", json={"text": "x" * 100_000}, headers=KEY_HEADERS)
        assert_problem(response, 413, "request_too_large")
        response = local_client.post("/notes", json={"text": "A"}, headers=KEY_HEADERS)
    assert_problem(response, 409, "conflict", "A exists")
    assert response.headers["x-reason"] == "twice"
    assert app.state.service.admission.byte_budget.used_bytes == 0


def test_unhandled_exception_is_logged_without_its_message(app, local_client, capfd):
    @app.get("/broken")
    async def raise_key_error(name: str) -> None:
        raise KeyError(name)

    with local_client:
        response = local_client.get("/broken?name=Zoe", headers=KEY_HEADERS)
    assert_problem(response, 500, "internal_error", response.headers["x-request-id"])
    log = capfd.readouterr().err
    assert "KeyError" in log
    assert "internal_error" in log
    assert "Zoe" not in log + response.text


@pytest.mark.parametrize("route", [DIGITS_ROUTE, "/v1/photos/classify"], ids=["event loop", "worker thread"])
def test_failed_upload_is_freed_without_garbage_collection(local_client, route, monkeypatch):
    image_references = []

    async def read_tracked_image(request):
        image = open_picture(
            encode_image(digit_images.blend_ink(digit_images.render_digit_coverage(7, size=60)), "JPEG")[:-100]
        )
        image_references.append(weakref.ref(image))
        return image

    monkeypatch.setattr("app.classify.routes.read_uploaded_image", read_tracked_image)
    gc.disable()
    try:
        with local_client:
            assert_problem(local_client.post(route), 422, "damaged_image")
            assert local_client.get("/health/live").is_success
            assert image_references[0]() is None
    finally:
        gc.enable()
