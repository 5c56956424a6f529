import shutil
import stat

import pytest

from app.classify import batch_routes, comparison_routes, model_routes, open_inference
from app.classify import routes as classify
from app.ocr import routes as reading
from app.people import compreface
from app.people import routes as people
from app.runtime.model_directories import BUNDLED_MODELS_DIRECTORY
from app.server import operations
from tests.support.api import assert_problem, list_routes
from tests.support.commands import run_command
from tests.support.environment import STARTUP_KEY
from tests.support.processes import BIN, build_environment, find_free_port, start_fivesight, start_server

PUBLIC_PATHS = ["/", "/docs", "/openapi.json", "/health/live", "/health/ready", "/v2/health/ready", "/static/main.js"]


def test_first_start_creates_private_key_file_and_logs_only_its_path(server):
    key_path = server.log_path.parent / "api-key"
    assert stat.S_IMODE(key_path.stat().st_mode) == 0o600
    assert str(key_path) in server.log_path.read_text()
    assert key_path.read_text().strip() not in server.log_path.read_text()
    assert run_command(key_path.parent, "fivesight", "keys", "show").stdout == key_path.read_text()


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "example.com"},
        {"Host": "localhost.example.com"},
        {"X-Forwarded-For": "127.0.0.1"},
        {"Forwarded": "for=x"},
        {"Origin": "https://example.com"},
        {"Origin": "http://localhost:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"X-API-Key": "wrong"},
        {"Authorization": "Bearer é".encode()},
    ],
)
def test_loopback_server_rejects_external_request_or_invalid_key(client, headers):
    assert_problem(client.get("/v1/models", headers=headers), 401, "unauthorized")


def test_loopback_server_accepts_same_origin_request_or_valid_key(server, client):
    key = (server.log_path.parent / "api-key").read_text().strip()
    for headers in (
        {"Origin": server.url},
        {"Origin": "null", "Sec-Fetch-Site": "same-origin"},
        {"Sec-Fetch-Site": "none"},
        {"Sec-Fetch-Site": "cross-site", "X-API-Key": key},
    ):
        assert client.get("/v1/models", headers=headers).is_success


def test_people_and_example_routes_require_key_on_loopback(client):
    for method, path in [
        *list_routes(people, compreface),
        ("GET", "/v1/models/orl-erbf/examples"),
        ("GET", "/v1/models/orl-erbf/examples/0"),
    ]:
        assert client.request(method, path).status_code == 401, path


def test_configured_key_is_required_on_all_non_public_routes(tmp_path):
    with start_fivesight(tmp_path, workers=1, api_key=STARTUP_KEY) as server, server.create_client() as client:
        classifier_modules = classify, batch_routes, comparison_routes, model_routes, open_inference
        for method, path in list_routes(*classifier_modules, reading, people, operations, compreface):
            for headers in ({}, {"X-API-Key": "wrong"}, {"X-API-Key": "fsk_wrong"}):
                assert client.request(method, path, headers=headers).status_code == 401, path
        assert [client.get(path).status_code for path in PUBLIC_PATHS] == [200] * len(PUBLIC_PATHS)
        for headers in ({"X-API-Key": STARTUP_KEY}, {"Authorization": f"Bearer {STARTUP_KEY}"}):
            assert client.get("/v1/models", headers=headers).status_code == 200
    assert STARTUP_KEY not in server.log_path.read_text()


def test_plain_uvicorn_requires_key_on_loopback(tmp_path):
    port = find_free_port()
    command = [BIN / "uvicorn", "app.main:app", "--port", port]
    with start_server(command, port, tmp_path / "log", build_environment(tmp_path), "/health/ready") as server:
        with server.create_client() as client:
            assert client.get("/v1/models").status_code == 401
        with server.create_client((tmp_path / "api-key").read_text().strip()) as client:
            assert len(client.get("/v1/models").json()["models"]) == 10


def test_user_face_model_requires_key_and_its_examples_require_admin_key(tmp_path, samples):
    for name in ("staff", "orl-erbf"):
        shutil.copytree(BUNDLED_MODELS_DIRECTORY / "orl-erbf", tmp_path / "models" / name)
        (tmp_path / "models" / name / "examples/s12").mkdir(parents=True)
        (tmp_path / "models" / name / "examples/s12/0.jpg").write_bytes(samples["beach"])
    with (
        start_fivesight(tmp_path, workers=1) as server,
        server.create_client() as keyless,
        server.create_client((tmp_path / "api-key").read_text().strip()) as admin,
    ):
        assert "staff" not in keyless.get("/v1/models").text + keyless.get("/v1/models/nope").text
        for method, path in [
            ("GET", "/v1/models/staff"),
            ("POST", "/v1/models/staff/batch"),
            ("POST", "/v1/faces/identify?model=staff"),
            ("POST", "/v2/models/staff/infer"),
        ]:
            assert keyless.request(method, path, content=samples["face"]).status_code == 401
        (example_url,) = admin.post("/v1/faces/identify?model=staff", content=samples["face"]).json()["examples"]
        assert "staff" in admin.get("/metrics").text
        assert "staff" not in keyless.get("/metrics").text
        keyless.post("/v1/digits/recognize", content=samples["seven"]).raise_for_status()
        assert 'model="mnist-cnn"' in keyless.get("/metrics").text
        assert admin.get(example_url).content == samples["beach"]
        assert keyless.get(example_url).status_code == 401
        for flags, may_predict in {("--collection", "other"): False, ("--identify-only",): True}.items():
            with server.create_client(
                run_command(tmp_path, "fivesight", "keys", "create", *flags).stdout.strip()
            ) as restricted:
                assert restricted.get(example_url).status_code == 403
                assert restricted.get("/v1/models/staff").status_code == 403
                response = restricted.post("/v1/models/staff/predict", content=samples["face"])
                assert response.is_success == may_predict
                assert "examples" not in response.json()
                labels = [candidate["label"] for candidate in response.json().get("candidates", [])]
                assert labels == (["s12"] if may_predict else [])
        assert_problem(admin.get("/v1/models/staff/examples/1"), 404, "no_example")
