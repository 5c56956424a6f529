import json
import shutil

import pytest

from app.errors import ModelLoadError, NoFacePackError, UnknownModelError
from app.runtime.catalog import Catalog
from app.runtime.model_directories import BUNDLED_MODELS_DIRECTORY
from app.settings import Settings
from tests.support import load
from tests.support.api import assert_problem
from tests.support.commands import run_command
from tests.support.disruptions import swap_model
from tests.support.environment import STARTUP_KEY
from tests.support.processes import start_fivesight


def copy_bundled_model(home, name, source="mnist-pso-cnn", **card_overrides):
    """Copy bundled model `source` to `home`/models/`name`, apply `card_overrides` and return the directory."""
    directory = shutil.copytree(BUNDLED_MODELS_DIRECTORY / source, home / "models" / name, dirs_exist_ok=True)
    (directory / "card.json").write_text(json.dumps(json.loads((directory / "card.json").read_text()) | card_overrides))
    return directory


def test_invalid_models_are_rejected_and_valid_models_are_served(tmp_path, samples):
    (copy_bundled_model(tmp_path, "corrupt") / "model.onnx").write_bytes(b"wrong checksum")
    (copy_bundled_model(tmp_path, "garbled") / "card.json").write_text("{")
    copy_bundled_model(tmp_path, "future", format=2, preprocessing="unheard of")
    copy_bundled_model(tmp_path, "miscounted", labels=["a", "b"])
    copy_bundled_model(tmp_path, "custom")
    expected_errors = {"corrupt": "checksum", "garbled": "card.json", "future": "Upgrade", "miscounted": "labels"}
    with (
        start_fivesight(tmp_path, workers=1, digits_model="custom", api_key=STARTUP_KEY) as server,
        server.create_client(STARTUP_KEY) as client,
    ):
        assert {model["name"] for model in client.get("/v1/models").json()["refused"]} == set(expected_errors)
        # "garbled" and "future" have unparsable cards and could be private, so other collections do not see them.
        other_key = run_command(tmp_path, "fivesight", "keys", "create", "--collection", "other").stdout.strip()
        listing = client.get("/v1/models", headers={"X-API-Key": other_key}).json()
        assert {model["name"] for model in listing["refused"]} == {"corrupt", "miscounted"}
        for name, expected_error in expected_errors.items():
            response = client.post(f"/v1/models/{name}/predict", content=samples["seven"])
            assert_problem(response, 503, "model_refused", name, expected_error)
            assert f"'{name}' was refused" in server.log_path.read_text()
        prediction = client.post("/v1/digits/recognize", content=samples["seven"]).json()
        assert prediction["model"] == "custom"
        assert prediction["label"] == "7"


def test_model_stays_loaded_until_valid_replacement_or_two_refreshes_after_deletion(tmp_path):
    catalog = Catalog(Settings(home=tmp_path, device="cpu"))
    directory = copy_bundled_model(tmp_path, "custom", description="first")
    catalog.refresh()
    (directory / "model.onnx").write_bytes(b"truncated")
    catalog.refresh()
    assert catalog.get("custom").card.description == "first"
    assert "checksum" in catalog.list_load_errors(lambda _: True)["custom"]
    copy_bundled_model(tmp_path, "custom", description="second")
    catalog.refresh()
    assert catalog.get("custom").card.description == "second"
    assert catalog.list_load_errors(lambda _: True) == {}
    shutil.rmtree(directory)
    catalog.refresh()
    assert catalog.get("custom")
    catalog.refresh()
    with pytest.raises(UnknownModelError):
        catalog.get("custom")


def test_invalid_override_does_not_fall_back_to_bundled_model(tmp_path):
    copy_bundled_model(tmp_path, "mnist-cnn", format=9)
    catalog = Catalog(Settings(home=tmp_path, device="cpu"))
    catalog.refresh()
    with pytest.raises(ModelLoadError, match="mnist-cnn"):
        catalog.get("mnist-cnn")


def test_face_pack_is_reloaded_unless_checksum_fails(tmp_path, face_pack):
    catalog = Catalog(Settings(home=tmp_path, device="cpu", face_pack=None))
    directory = tmp_path / "face-pack"
    with pytest.raises(NoFacePackError, match="fivesight pull"):
        catalog.get_face_pack()
    shutil.copytree(face_pack, directory, copy_function=shutil.copyfile)
    catalog.refresh()
    initial_pack = catalog.get_face_pack()
    assert initial_pack.detector.card.kind == "detector"
    assert initial_pack.embedder.card.kind == "embedder"
    (directory / "embedder.onnx").write_bytes(b"truncated")
    catalog.refresh()
    assert catalog.get_face_pack() is initial_pack
    shutil.copyfile(face_pack / "embedder.onnx", directory / "embedder.onnx")
    (directory / "pack.json").write_text(json.dumps(initial_pack.manifest.model_dump() | {"pixel_std": 2}))
    catalog.refresh()
    assert catalog.get_face_pack().fingerprint != initial_pack.fingerprint


def test_hot_swap_reaches_all_workers_without_failed_requests(tmp_path, samples):
    with start_fivesight(tmp_path, workers=2, api_key=STARTUP_KEY) as server:
        outcomes, descriptions = swap_model(
            server,
            tmp_path,
            load.Workload("/v1/digits/recognize", [samples["seven"]], {"X-API-Key": STARTUP_KEY}),
            swaps=2,
        )
    assert set(outcomes) == {200}
    assert descriptions == {"version 2"}
