"""Which keys may use and list each model, on a loopback server that serves bundled models without a key."""

import io
import json
import shutil
import zipfile
from contextlib import closing

import pytest

from app.runtime.model_directories import BUNDLED_MODELS_DIRECTORY
from app.settings import Settings
from app.storage.database import Database
from tests.support.api import assert_problem
from tests.support.commands import run_command
from tests.support.deployment import Deployment
from tests.support.few_shot import add_examples, add_pattern_examples, classify_image, encode_pattern
from tests.support.model_directories import write_model
from tests.support.processes import start_fivesight, wait_until

# Every name and label that a user chose contains "secret".
USER_DIRECTORIES = {"secret-digits": "mnist-cnn", "secret-reader": "number-reader", "orl-erbf": "orl-erbf"}
USER_MODEL_REQUESTS = [
    ("GET", "/v1/models/secret-digits"),
    ("GET", "/v1/models/secret-few-shot"),
    ("GET", "/v1/models/secret-corrupt"),
    ("GET", "/v2/models/secret-digits/ready"),
    ("GET", "/v2/models/secret-few-shot/config"),
    ("POST", "/v1/models/secret-digits/predict"),
    ("POST", "/v1/models/secret-few-shot/batch"),
    ("POST", "/v2/models/secret-few-shot/infer"),
    ("POST", "/v1/digits/read?model=secret-digits"),
    ("POST", "/v1/photos/classify?model=secret-digits"),
    pytest.param("POST", "/v1/photos/classify", id="default few-shot model"),
    pytest.param("POST", "/v1/digits/read", id="default reader"),
    pytest.param("POST", "/v1/digits/recognize", id="default model that does not exist"),
    pytest.param("POST", "/v1/faces/identify", id="replaced bundled model"),
]


@pytest.fixture(scope="module")
def deployment(tmp_path_factory, samples):
    home = tmp_path_factory.mktemp("model-access")
    for name, source in USER_DIRECTORIES.items():
        shutil.copytree(BUNDLED_MODELS_DIRECTORY / source, home / "models" / name)
    (write_model(home, "secret-corrupt", "detector") / "model.onnx").write_bytes(b"corrupt")
    write_model(home, "dinov2-small", "embedder", preload=False).joinpath("model.onnx").unlink()  # listed, never used
    settings = {"photos_model": "secret-few-shot", "reader_model": "secret-reader", "digits_model": "secret-missing"}
    with (
        closing(Database.from_settings(Settings(home=home))) as database,
        start_fivesight(home, workers=1, **settings) as server,
    ):
        deployment = Deployment(server, home, settings, database)
        with server.create_client(deployment.create_key("default")) as admin:
            add_examples(admin, "secret-label", [encode_pattern("rings", 0)], "secret-few-shot")
            for path in ("/v1/photos/classify", "/v1/digits/read", "/v1/models/secret-digits/predict"):
                admin.post(path, content=samples["seven"]).raise_for_status()
        yield deployment


@pytest.fixture
def keyless(deployment):
    with deployment.server.create_client() as client:
        yield client


def list_origins(client, name):
    return [model["origin"] for model in client.get("/v1/models").json()["models"] if model["name"] == name]


@pytest.mark.parametrize(("method", "path"), USER_MODEL_REQUESTS)
def test_user_model_requires_key(keyless, samples, method, path):
    response = keyless.request(method, path, content=samples["seven"])
    assert response.status_code == 401
    assert "secret" not in response.text


def test_comparison_requires_key_for_each_user_model(keyless, samples):
    response = keyless.post("/v1/models/compare?model=secret-few-shot&model=mnist-cnn", content=samples["seven"])
    user_result, bundled_result = response.json()["results"]
    assert user_result["error"]["code"] == "unauthorized"
    assert bundled_result["prediction"]["label"] == "7"


@pytest.mark.parametrize(
    ("method", "path", "expected_status"),
    [
        ("GET", "/v1/models", 200),
        ("GET", "/metrics", 200),
        ("GET", "/v1/models/unknown", 404),
        ("GET", "/v2/models/unknown", 404),
        ("POST", "/v1/digits/read?model=unknown", 404),
        ("POST", "/v1/digits/recognize?model=corel-qcnn", 422),
    ],
)
def test_keyless_response_names_no_user_model(keyless, samples, method, path, expected_status):
    response = keyless.request(method, path, content=samples["seven"])
    assert response.status_code == expected_status
    assert "secret" not in response.text


@pytest.mark.parametrize("name", ["mnist-cnn", "dinov2-small"])
def test_bundled_and_hub_models_require_no_key(keyless, name):
    assert keyless.get(f"/v1/models/{name}").status_code == 200


@pytest.mark.parametrize("name", USER_DIRECTORIES)
def test_key_of_any_collection_may_use_model_directory(deployment, name):
    with deployment.server.create_client(deployment.create_key(may_manage=False)) as client:
        assert client.get(f"/v1/models/{name}").status_code == 200
        assert list_origins(client, name) == ["folder"]


def test_key_sees_metrics_of_model_directories(api):
    assert 'model="secret-digits"' in api.get("/metrics").text


def test_export_is_restricted_to_its_collection_and_shadows_no_model(deployment, keyless, api):
    with (
        deployment.server.create_client(deployment.create_key("shop")) as shop,
        deployment.server.create_client(deployment.create_key()) as other_client,
    ):
        add_examples(shop, "shop-label", [encode_pattern("rings", 0)], "toys")
        add_pattern_examples(api, "rings", count=1, name="toys")
        run_command(
            deployment.home, "fivesight", "export", "toys", deployment.home / "models/toys", "--collection", "shop"
        )
        with deployment.server.create_client(deployment.create_key("default")) as admin:
            wait_until(lambda: list_origins(admin, "toys") == ["folder"])

        assert classify_image(api, encode_pattern("rings", 0), "toys")["label"] == "rings"
        assert api.get("/v1/models/toys/examples").json()["total"] == 1
        assert keyless.get("/v1/models/toys").status_code == 401
        assert_problem(other_client.get("/v1/models/toys"), 404, "unknown_model")
        assert list_origins(other_client, "toys") == []
        add_pattern_examples(other_client, "dots", count=1, name="toys")

        add_pattern_examples(shop, "bars", count=1, name="toys")
        assert shop.get("/v1/models/toys").json()["labels"] == ["bars", "shop-label"]
        assert list_origins(shop, "toys") == ["taught"]
        image_path = deployment.home / "bars.png"
        image_path.write_bytes(encode_pattern("bars", 0))
        output = run_command(
            deployment.home, "fivesight", "predict", "toys", image_path, "--json", "--collection", "shop"
        ).stdout
        assert json.loads(output)["label"] == "bars"

        shop.delete("/v1/models/toys").raise_for_status()
        assert shop.get("/v1/models/toys").json()["labels"] == ["shop-label"]


def test_shared_export_serves_collections_without_a_model_of_that_name(deployment, api):
    with (
        deployment.server.create_client(deployment.create_key()) as exporter,
        deployment.server.create_client(deployment.create_key()) as other_client,
    ):
        add_pattern_examples(exporter, "rings", count=1, name="shapes")
        add_pattern_examples(api, "bars", count=1, name="shapes")
        archive = zipfile.ZipFile(io.BytesIO(exporter.get("/v1/models/shapes/export?shared=true").content))
        archive.extractall(deployment.home / "models")
        wait_until(lambda: other_client.get("/v1/models/shapes").is_success)

        assert other_client.get("/v1/models/shapes").json()["labels"] == ["rings"]
        assert api.get("/v1/models/shapes").json()["labels"] == ["bars"]
        assert api.get("/v1/models/shapes/examples").json()["total"] == 1
