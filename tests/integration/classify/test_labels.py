"""Labels in words, with random weights. `benchmarks/labels.py` measures the real model's accuracy."""

import contextlib
import json
import shutil
import threading

import numpy as np
import pytest
from safetensors.numpy import load_file

from app.errors import ModelLoadError
from app.runtime import siglip, text_encoder
from app.runtime.card import TEXT_GRAPH_FILE
from app.runtime.catalog import Catalog
from app.runtime.dequantization import dequantize_graph
from app.runtime.runner import Runner
from app.runtime.zero_shot import MAX_LABELS, ZeroShotModel
from app.settings import Settings
from tests.support.api import assert_problem
from tests.support.commands import run_command
from tests.support.device_agreement import make_sample_inputs
from tests.support.environment import STARTUP_KEY
from tests.support.images import SAMPLES
from tests.support.processes import BIN, build_environment, find_free_port, start_fivesight, start_server, wait_until
from tests.support.siglip import serve_hub, write_hub_files

ROUTE = "/v1/photos/classify"
LABELS = ["a beach", "Zebra", "wooden_box"]


@pytest.fixture(scope="module")
def home(siglip_directory, tmp_path_factory):
    home = tmp_path_factory.mktemp("labels")
    shutil.copytree(siglip_directory, home / "models/siglip-base")
    return home


@pytest.fixture(scope="module")
def local_client(home):
    with start_fivesight(home, workers=1) as server, server.create_client() as client:
        yield client


@pytest.fixture
def model(home):
    return Catalog(Settings(home=home, device="cpu")).open("siglip-base", ZeroShotModel)


@pytest.fixture(scope="module")
def hub_files(tmp_path_factory):
    directory = tmp_path_factory.mktemp("hub")
    write_hub_files(directory)
    return directory


@contextlib.contextmanager
def start_online_server(home, hub_url, application, *flags, **variables):
    """Yield a client of the uvicorn `application`, whose hub is at `hub_url`."""
    port = find_free_port()
    env = build_environment(home, api_key=STARTUP_KEY) | {"HF_HUB_OFFLINE": "0", "HF_ENDPOINT": hub_url, **variables}
    env["HF_HOME"] = str(home / "hub-cache")  # the user's cache may hold the real files
    command = [BIN / "uvicorn", application, *flags, "--port", port]
    with (
        start_server(command, port, home / "log", env, "/health/ready", cwd=SAMPLES.parent) as server,
        server.create_client(STARTUP_KEY) as client,
    ):
        yield client


def classify_beach(client, labels=LABELS, **parameters):
    return client.post(ROUTE, params={"labels": labels, **parameters}, content=(SAMPLES / "beach.jpg").read_bytes())


def test_first_request_downloads_model_and_reports_progress(hub_files, tmp_path):
    may_finish = threading.Event()
    application = "tests.support.siglip:create_app_with_test_checksums"
    with (
        serve_hub(hub_files, may_finish) as hub_url,
        start_online_server(tmp_path, hub_url, application, "--factory", HUB_FILES=str(hub_files)) as client,
    ):
        response = classify_beach(client)
        assert_problem(response, 503, "model_downloading", "SigLIP")
        assert response.headers["Retry-After"] == "5"
        wait_until(lambda: classify_beach(client).json()["progress"] > 0)
        may_finish.set()
        wait_until(lambda: classify_beach(client).status_code == 200)
    installed_names = {path.name for path in (tmp_path / "models/siglip-base").iterdir()}
    assert installed_names == {"card.json", "model.onnx", "text.onnx", "spiece.model"}


def test_download_with_wrong_checksum_is_reported_and_not_installed(hub_files, tmp_path):
    with (
        serve_hub(hub_files, threading.Event()) as hub_url,
        start_online_server(tmp_path, hub_url, "app.main:app") as client,
    ):
        wait_until(lambda: classify_beach(client).json()["code"] != "model_downloading")
        assert_problem(classify_beach(client), 503, "model_not_installed", "checksum")
    assert not list((tmp_path / "models").iterdir())


def test_offline_server_names_the_command_that_installs_the_model(client):
    assert_problem(classify_beach(client), 503, "model_not_installed", "fivesight pull labels")


def test_candidates_are_ordered_by_cosine(local_client, model):
    prediction = classify_beach(local_client).json()
    image = make_sample_inputs(model.card)[0]
    cosines = np.array([model.embed_label(label) for label in LABELS]) @ model.run(image[None])[0][0]
    assert prediction["model"] == "siglip-base"
    assert [candidate["label"] for candidate in prediction["candidates"]] == [LABELS[i] for i in np.argsort(-cosines)]


def test_batch_and_model_routes_and_command_agree_with_task_route(local_client, home, samples):
    expected = classify_beach(local_client).json()
    files = [("file", samples["beach"]), ("file", b"text")]
    for route in (f"{ROUTE}/batch", "/v1/models/siglip-base/batch"):
        results = local_client.post(route, params={"labels": LABELS}, files=files).json()["results"]
        assert results[0]["prediction"] == expected
        assert results[1]["error"]["code"] == "not_an_image"
    route = "/v1/models/siglip-base/predict"
    assert local_client.post(route, params={"labels": LABELS}, content=samples["beach"]).json() == expected
    flags = [f"--label={label}" for label in LABELS]
    output = run_command(home, "fivesight", "predict", "siglip-base", SAMPLES / "beach.jpg", "--json", *flags).stdout
    assert json.loads(output)["candidates"] == expected["candidates"]


def test_image_that_fits_no_label_is_unfamiliar(home, tmp_path):
    directory = shutil.copytree(home / "models/siglip-base", tmp_path / "models/siglip-base")
    card = json.loads((directory / "card.json").read_text())
    (directory / "card.json").write_text(json.dumps(card | {"logit_bias": -200}))
    command = ["fivesight", "predict", "siglip-base", SAMPLES / "beach.jpg", "--json", "--label", "zebra"]
    assert json.loads(run_command(tmp_path, *command).stdout)["reason"] == "unfamiliar"


def test_labels_with_the_same_words_count_once(local_client):
    candidates = classify_beach(local_client, ["wooden box", "Wooden_Box!", "zebra"]).json()["candidates"]
    assert {candidate["label"] for candidate in candidates} == {"wooden box", "zebra"}


@pytest.mark.parametrize(
    ("labels", "parameters", "expected"),
    [
        ([""], {}, "1 to 200"),
        (["x" * 201], {}, "1 to 200"),
        (["a\0b"], {}, "control"),
        (["?!"], {}, "no word"),
        ([f"label {index}" for index in range(MAX_LABELS + 1)], {}, "limit of 100"),
        (LABELS, {"model": "corel-mobilenet"}, "siglip-base"),
        ([], {"model": "siglip-base"}, "?labels="),
    ],
)
def test_invalid_labels_are_rejected(local_client, labels, parameters, expected):
    assert_problem(classify_beach(local_client, labels, **parameters), 422, "bad_option", expected)


def test_label_with_more_tokens_than_the_encoder_takes_is_truncated(local_client):
    assert classify_beach(local_client, ["x" * 200]).status_code == 200


def test_cached_label_needs_no_text_graph(home, tmp_path, monkeypatch):
    directory = shutil.copytree(home / "models/siglip-base", tmp_path / "siglip-base")
    model = Catalog(Settings(home=tmp_path, device="cpu")).open(directory, ZeroShotModel)
    expected = model.embed_label("zebra")
    (directory / TEXT_GRAPH_FILE).unlink()
    model.release_idle_memory()
    model.embed_label("loaded graph")
    monkeypatch.setattr(text_encoder, "_IDLE_TIMEOUT_SECONDS", -1)
    model.release_idle_memory()
    assert model.embed_label("Zebra") is expected
    with pytest.raises(ModelLoadError, match="cannot be read"):
        model.embed_label("unloaded graph")


def test_image_graph_is_not_loaded_before_use(model):
    model.embed_label("zebra")
    assert model.device is None


def test_image_embedding_does_not_depend_on_its_batch(model):
    images = np.array(make_sample_inputs(model.card))
    single_embeddings = np.array(model.runner.run_unbatched(list(images)))
    assert model.run(images)[0] == pytest.approx(single_embeddings, abs=1e-4)


def test_text_graph_matches_a_float_reference(home, hub_files):
    weights = load_file(hub_files / siglip.WEIGHTS_FILE)

    def apply_linear(rows, layer):
        return rows @ weights[f"text_model.{layer}.weight"].T + weights[f"text_model.{layer}.bias"]

    def apply_layer_norm(rows, layer):
        normalized = (rows - rows.mean(axis=1, keepdims=True)) / rows.std(axis=1, keepdims=True)
        return normalized * weights[f"text_model.{layer}.weight"] + weights[f"text_model.{layer}.bias"]

    token_ids = np.arange(64, dtype=np.int32) % 30
    tokens = weights["text_model.embeddings.token_embedding.weight"][token_ids]
    tokens += weights["text_model.embeddings.position_embedding.weight"]
    layer = "encoder.layers.0"
    normalized = apply_layer_norm(tokens, f"{layer}.layer_norm1")
    queries, keys, values = (
        apply_linear(normalized, f"{layer}.self_attn.{name}_proj").reshape(64, 12, 64) for name in "qkv"
    )
    attention = np.exp(np.einsum("qhd,khd->hqk", queries, keys) / 8)
    attended = np.einsum("hqk,khd->qhd", attention / attention.sum(axis=2, keepdims=True), values).reshape(64, -1)
    tokens += apply_linear(attended, f"{layer}.self_attn.out_proj")
    hidden = apply_linear(apply_layer_norm(tokens, f"{layer}.layer_norm2"), f"{layer}.mlp.fc1")
    tokens += apply_linear(hidden / (1 + np.exp(-1.702 * hidden)), f"{layer}.mlp.fc2")
    expected = apply_linear(apply_layer_norm(tokens, "final_layer_norm"), "head")[-1]
    graph = (home / "models/siglip-base" / TEXT_GRAPH_FILE).read_bytes()
    for variant in (graph, dequantize_graph(graph)):
        actual = Runner(variant, "cpu", [token_ids[None]]).run(token_ids[None])[0][0]
        assert actual @ expected / np.linalg.norm(expected) > 0.998
