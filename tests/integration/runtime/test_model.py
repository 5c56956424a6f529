"""Non-classifier model kinds, tested with an ONNX graph that casts its uint8 input to float."""

import json

import numpy as np
import pytest

from app.errors import ModelLoadError
from app.runtime.card import Card
from app.runtime.catalog import Catalog
from app.runtime.model_directories import BUNDLED_MODELS_DIRECTORY
from app.settings import Settings
from tests.support.api import assert_problem
from tests.support.commands import run_command
from tests.support.environment import STARTUP_KEY
from tests.support.model_directories import write_model
from tests.support.processes import start_fivesight, wait_until


def load_catalog(home):
    catalog = Catalog(Settings(home=home, device="cpu"))
    catalog.refresh()
    return catalog


def test_card_kind_defaults_to_classifier(tmp_path):
    card = json.loads((BUNDLED_MODELS_DIRECTORY / "orl-erbf/card.json").read_text())
    del card["kind"]
    (tmp_path / "card.json").write_text(json.dumps(card))
    assert Card.read(tmp_path).kind == "classifier"
    with pytest.raises(ModelLoadError, match="its kind is 'reader'"):
        Card.read(BUNDLED_MODELS_DIRECTORY / "number-reader")


def test_server_lists_validates_and_reloads_non_classifier_models(tmp_path, samples):
    kinds = ("embedder", "detector")
    for kind in kinds:
        write_model(tmp_path, kind, kind)
    (write_model(tmp_path, "corrupt", "detector") / "model.onnx").write_bytes(b"wrong checksum")
    write_model(tmp_path, "misshapen", "detector", input_shapes=[(1, 8)])
    (write_model(tmp_path, "odd", "detector") / "card.json").write_text('{"kind": "painter"}')
    with (
        start_fivesight(tmp_path, workers=1, api_key=STARTUP_KEY) as server,
        server.create_client(STARTUP_KEY) as client,
    ):
        listing = client.get("/v1/models").json()
        served = {(model["name"], model["kind"], model["device"]) for model in listing["models"]}
        assert {(kind, kind, "cpu") for kind in kinds} < served
        rejections = {model["name"]: model["detail"] for model in listing["refused"]}
        assert "checksum" in rejections["corrupt"]
        assert "does not run" in rejections["misshapen"]
        assert "invalid at kind" in rejections["odd"]
        response = client.post("/v1/digits/recognize?model=number-reader", content=samples["seven"])
        assert_problem(response, 422, "wrong_task", "reader", "mnist-cnn")
        write_model(tmp_path, "embedder", "embedder", description="second")
        wait_until(lambda: client.get("/v1/models/embedder").json()["description"] == "second")
    assert "detector" in run_command(tmp_path, "fivesight", "models").stdout


def test_model_without_preload_is_loaded_on_first_run(tmp_path):
    write_model(tmp_path, "lazy", "embedder", preload=False)
    (write_model(tmp_path, "corrupt", "embedder", preload=False) / "model.onnx").write_bytes(b"wrong checksum")
    catalog = load_catalog(tmp_path)
    pixels = np.full((1, 3, 5), 7, np.uint8)
    assert catalog.get("lazy").device is None
    assert np.array_equal(catalog.get("lazy").run(pixels)[0], pixels)
    assert catalog.get("lazy").device == "cpu"
    with pytest.raises(ModelLoadError, match="checksum"):
        catalog.get("corrupt").run(pixels)


@pytest.mark.parametrize(
    ("shape", "padded_shape"), [((3, 5), (8, 16)), ((9, 5), (32, 32)), ((8, 16), (8, 16)), ((9, 40),) * 2]
)
def test_input_is_padded_to_warmed_shape_only_when_runner_pads(tmp_path, shape, padded_shape):
    write_model(tmp_path, "detector", "detector")
    model = load_catalog(tmp_path).get("detector")
    pixels = np.full((1, *shape), 7, np.uint8)
    assert model.run(pixels, fill=255)[0].shape == pixels.shape
    model.runner.needs_padding = True
    ((output,),) = model.run(pixels, fill=255)
    assert output.shape == padded_shape
    assert (output[: shape[0], : shape[1]] == 7).all()
    assert (output == 255).sum() == output.size - pixels.size


def test_only_large_classifiers_always_run_in_thread_pool(tmp_path):
    pooled_model_names = {
        model.name for model in load_catalog(tmp_path).models if not getattr(model, "max_inline_pixels", 1)
    }
    assert pooled_model_names == {"corel-mobilenet", "corel-dbm-svm", "corel-qcnn", "imagenet-mobilenet"}
