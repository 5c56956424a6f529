"""What is stored and for how long: erasure, snapshots, backups, a late DINOv2, and the model cache."""

import shutil
import threading

import pytest
import sqlalchemy as sa

from app.few_shot import dinov2, models, store
from app.few_shot.errors import ModelFullError
from app.few_shot.examples import NewExample
from app.few_shot.snapshots import MAX_SNAPSHOTS
from app.runtime.catalog import Catalog
from app.settings import Settings
from app.storage.database import Database
from app.storage.schema import few_shot
from app.vision.decode import Picture
from tests.support.commands import run_command
from tests.support.environment import STARTUP_KEY
from tests.support.few_shot import (
    MODEL_URL,
    add_examples,
    add_pattern_examples,
    classify_image,
    draw_pattern,
    encode_pattern,
    list_snapshot_names,
)
from tests.support.processes import BIN, build_environment, find_free_port, start_fivesight, start_server, wait_until
from tests.support.siglip import serve_hub


@pytest.fixture
def few_shot_models(tmp_path):
    settings = Settings(home=tmp_path, device="cpu")
    database = Database.from_settings(settings)
    yield models.FewShotModels(database, Catalog(settings))
    database.close()


def test_deleted_image_is_erased_once_no_snapshot_references_it(deployment, api):
    ids = add_examples(api, "a secret label", [encode_pattern("dots", seed) for seed in range(900, 905)])
    files = [api.get(f"{MODEL_URL}/examples/{example_id}").content for example_id in ids]

    def check_images_stored():
        if deployment.database.file:
            stored = deployment.database.file.read_bytes()
            return [
                any(file[offset : offset + 32] in stored for offset in range(700, len(file) - 32, 200))
                for file in files
            ]
        with deployment.database.begin_transaction() as connection:
            stored = set(connection.scalars(sa.select(few_shot.images.c.file)))
        return [file in stored for file in files]

    def is_label_stored():
        if deployment.database.file:
            return b"a secret label" in deployment.database.file.read_bytes()
        with deployment.database.begin_transaction() as connection:
            return "a secret label" in connection.scalars(sa.select(few_shot.examples.c.label)).all()

    api.delete(f"{MODEL_URL}/examples/{ids[0]}")
    api.post(f"{MODEL_URL}/snapshots/one")
    assert api.delete(f"{MODEL_URL}/examples/{ids[1]}").json()["kept_by"] == ["one"]
    assert api.delete(f"{MODEL_URL}/examples/{ids[2]}?everywhere=true").json()["kept_by"] == []
    assert check_images_stored() == [False, True, False, True, True]
    api.delete(f"{MODEL_URL}/snapshots/one")
    assert check_images_stored() == [False, False, False, True, True]
    api.post(f"{MODEL_URL}/snapshots/two")
    assert is_label_stored()
    api.delete(MODEL_URL)
    assert not any(check_images_stored())
    assert not is_label_stored()


def list_example_labels(api):
    return [example["label"] for example in api.get(f"{MODEL_URL}/examples").json()["details"]]


def test_second_rollback_keeps_snapshot_that_differs_only_in_labels(api):
    add_examples(api, "original", [encode_pattern("rings", 0)])
    api.post(f"{MODEL_URL}/snapshots/monday")
    api.patch(f"{MODEL_URL}/classes?label=original&to=corrected")
    for _ in range(3):
        api.post(f"{MODEL_URL}/snapshots/monday/rollback").raise_for_status()
    assert list_snapshot_names(api) == ["before-rollback", "before-rollback-2", "monday"]
    api.post(f"{MODEL_URL}/snapshots/before-rollback-2/rollback").raise_for_status()
    assert list_example_labels(api) == ["corrected"]


def test_automatic_snapshots_block_neither_rollback_nor_named_snapshots(api):
    add_examples(api, "rings", [encode_pattern("rings", 0)])
    api.post(f"{MODEL_URL}/snapshots/monday")
    for seed in range(MAX_SNAPSHOTS + 2):
        add_examples(api, "bars", [encode_pattern("bars", seed)])
        api.post(f"{MODEL_URL}/snapshots/monday/rollback").raise_for_status()
    assert len(list_snapshot_names(api)) == 1 + MAX_SNAPSHOTS + 2
    assert api.post(f"{MODEL_URL}/snapshots/tuesday").status_code == 201


@pytest.mark.parametrize("name", ["tuesday", "before-rollback-99"])
def test_snapshot_limit_rejects_named_snapshot_but_not_rollback(api, name):
    add_examples(api, "rings", [encode_pattern("rings", 0)])
    for index in range(MAX_SNAPSHOTS):
        api.post(f"{MODEL_URL}/snapshots/version-{index}").raise_for_status()
    assert api.post(f"{MODEL_URL}/snapshots/{name}").json()["code"] == "model_full"
    for label in ("first", "second"):
        api.patch(f"{MODEL_URL}/classes?label=rings&to={label}").raise_for_status()
        assert api.post(f"{MODEL_URL}/snapshots/version-0/rollback").status_code == 200


@pytest.mark.parametrize("stored_label", ["rings", None])
def test_upload_with_relabel_false_keeps_stored_label(api, stored_label):
    add_examples(api, stored_label, [encode_pattern("rings", 0)])
    files = [("file", encode_pattern("rings", 0)), ("file", encode_pattern("bars", 0))]
    response = api.post(f"{MODEL_URL}/examples?label=bars&relabel=false", files=files).json()
    assert [result["outcome"] for result in response["results"]] == ["label_conflict", "added"]
    assert response["results"][0]["stored_label"] == stored_label
    assert response["stored"] == 1
    assert list_example_labels(api) == ["bars", stored_label]


def test_upload_with_relabel_false_restores_deleted_example(api):
    example_ids = add_examples(api, "rings", [encode_pattern("rings", 0)])
    api.post(f"{MODEL_URL}/snapshots/monday")
    api.delete(f"{MODEL_URL}/examples/{example_ids[0]}")
    api.post(f"{MODEL_URL}/examples?label=bars&relabel=false", content=encode_pattern("rings", 0))
    assert list_example_labels(api) == ["bars"]


def test_running_server_serves_backup_restored_into_new_database(new_database, tmp_path):
    settings = {"database_url": new_database(), "api_key": STARTUP_KEY}
    with start_fivesight(tmp_path, workers=1, **settings) as server, server.create_client(STARTUP_KEY) as client:
        ids = add_pattern_examples(client, "rings", "bars", count=2)
        client.post(f"{MODEL_URL}/snapshots/one")
        before = classify_image(client, encode_pattern("rings", 9))
        image = client.get(f"{MODEL_URL}/examples/{ids['bars'][0]}").content
        run_command(tmp_path, "fivesight", "people", "backup", tmp_path / "backup.db", **settings)
        client.patch(f"{MODEL_URL}/classes?label=rings&to=hoops")
        assert classify_image(client, encode_pattern("rings", 9))["label"] == "hoops"
        if settings["database_url"]:
            database = Database.from_settings(Settings(**settings))
            with database.begin_transaction() as connection:
                connection.exec_driver_sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
            database.close()
        else:
            (tmp_path / "people.db").unlink()
        run_command(tmp_path, "fivesight", "people", "restore", tmp_path / "backup.db", **settings)
        assert classify_image(client, encode_pattern("rings", 9)) == before
        assert client.get(f"{MODEL_URL}/examples/{ids['bars'][0]}").content == image
        assert [snapshot["examples"] for snapshot in client.get(f"{MODEL_URL}/snapshots").json()["snapshots"]] == [4]


def test_mobilenet_serves_until_dinov2_is_installed(tmp_path, dinov2_directory):
    port = find_free_port()
    env = build_environment(tmp_path, api_key=STARTUP_KEY, workers=1, face_pack=tmp_path)
    command = [BIN / "fivesight", "serve", "--port", port]
    with (
        serve_hub(tmp_path, threading.Event()) as hub_url,  # it has none of the files
        start_server(
            command, port, tmp_path / "log", env | {"HF_HUB_OFFLINE": "0", "HF_ENDPOINT": hub_url}, "/health/ready"
        ) as server,
        server.create_client(STARTUP_KEY) as client,
    ):
        add_pattern_examples(client, "rings", "bars", count=3)
        assert client.get(MODEL_URL).json()["embedder"] == "mobilenet"
        assert classify_image(client, encode_pattern("bars", 9))["label"] == "bars"
        wait_until(lambda: "Could not fetch" in server.log_path.read_text())
        shutil.move(shutil.copytree(dinov2_directory, tmp_path / "staging"), tmp_path / "models" / dinov2.NAME)
        wait_until(lambda: client.get(MODEL_URL).json()["embedder"] == "dinov2-small+mobilenet")
        assert classify_image(client, encode_pattern("bars", 9))["label"] == "bars"


def test_cache_evicts_least_recently_used_model(few_shot_models, monkeypatch):
    example = NewExample.from_image(Picture.from_pixels(draw_pattern("rings", 0)), few_shot_models.embedders)
    for name in "abc":
        store.ExampleStore(few_shot_models.database, "default", name).add_examples([(example, "rings")])
    monkeypatch.setattr(models, "CACHE_BYTES", 2.5 * few_shot_models.get_current_model("default", "a").nbytes)
    small_cache = models.FewShotModels(few_shot_models.database, Catalog(Settings(device="cpu")))
    for name in "abac":
        small_cache.get_current_model("default", name)
    assert [small_cache.get_cached_model("default", name) is not None for name in "abc"] == [True, False, True]


def test_full_model_rejects_whole_request(few_shot_models, monkeypatch):
    monkeypatch.setattr(store, "MAX_EXAMPLES", 2)
    first, *excess = (
        (NewExample.from_image(Picture.from_pixels(draw_pattern("rings", seed)), few_shot_models.embedders), "a")
        for seed in range(3)
    )
    model_store = store.ExampleStore(few_shot_models.database, "default", "mine")
    model_store.add_examples([first])
    with pytest.raises(ModelFullError):
        model_store.add_examples(excess)
    assert model_store.count_examples() == {"a": 1}
