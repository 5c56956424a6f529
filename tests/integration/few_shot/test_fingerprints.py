"""Stored embeddings are used only with the version of the embedder that computed them."""

import shutil
from contextlib import closing

import numpy as np
import onnx
import pytest

from app.few_shot import embedders
from app.few_shot.examples import NewExample
from app.few_shot.models import FewShotModels
from app.few_shot.snapshots import get_snapshot_id
from app.few_shot.store import ExampleStore
from app.runtime.card import GRAPH_FILE, Card
from app.runtime.catalog import Catalog
from app.runtime.classifier import Options
from app.runtime.staging import write_files
from app.settings import Settings
from app.storage.backups import restore
from app.storage.database import Database
from app.storage.schema.few_shot import examples, images
from app.vision.decode import Picture
from tests.support.environment import require_directory
from tests.support.few_shot import draw_pattern


@pytest.fixture
def store(new_database, tmp_path):
    """A model of three rings and three bars, embedded with the bundled MobileNet."""
    with closing(Database.from_settings(Settings(home=tmp_path, database_url=new_database()))) as database:
        bundled = open_models(database, tmp_path).embedders
        store = ExampleStore(database, "default", "mine")
        store.add_examples(
            (NewExample.from_image(Picture.from_pixels(draw_pattern(kind, seed)), bundled), kind)
            for kind in ("rings", "bars")
            for seed in range(3)
        )
        yield store


def open_models(database, home):
    return FewShotModels(database, Catalog(Settings(home=home, device="cpu")))


def predict_label(models, kind):
    return models.get_current_model("default", "mine").predict(Picture.from_pixels(draw_pattern(kind, 9)), Options())[
        "label"
    ]


def replace_bundled_mobilenet(monkeypatch, parent, tensor_name):
    """Bundle a MobileNet in which the first axis of each initializer that contains `tensor_name` is reversed."""
    directory = shutil.copytree(embedders.BUNDLED_MODELS_DIRECTORY / "corel-mobilenet", parent / "corel-mobilenet")
    model = onnx.load(directory / GRAPH_FILE)
    tensors = [tensor for tensor in model.graph.initializer if tensor_name in tensor.name]
    assert tensors
    for tensor in tensors:
        tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor)[::-1], tensor.name))
    card = Card.read(directory)
    checksums = card.checksums | write_files(directory, {GRAPH_FILE: model.SerializeToString()})
    card.model_copy(update={"checksums": checksums}).write(directory)
    monkeypatch.setattr(embedders, "BUNDLED_MODELS_DIRECTORY", parent)


def test_retrained_head_keeps_fingerprint(monkeypatch, tmp_path):
    catalog = Catalog(Settings(home=tmp_path, device="cpu"))
    expected = embedders.Embedders(catalog).get_fingerprints()
    replace_bundled_mobilenet(monkeypatch, tmp_path, "network.1.weights")
    assert embedders.Embedders(catalog).get_fingerprints() == expected


def test_changed_backbone_reembeds_examples(store, monkeypatch, tmp_path):
    old_fingerprints = open_models(store.database, tmp_path).embedders.get_fingerprints()
    replace_bundled_mobilenet(monkeypatch, tmp_path, "conv_head")  # permutes the embedding's dimensions
    models = open_models(store.database, tmp_path)
    store.add_examples(
        [(NewExample.from_image(Picture.from_pixels(draw_pattern("dots", 0)), models.embedders), "dots")]
    )
    assert store.load_examples(old_fingerprints).embeddings == {}
    assert store.load_examples(models.embedders.get_fingerprints()).embeddings == {}
    assert predict_label(models, "bars") == "bars"
    assert store.list_unembedded_ids("mobilenet", models.embedders.get_fingerprints()["mobilenet"]) == []


def test_corrupt_image_does_not_block_reembedding(store, tmp_path, caplog):
    corrupt_id = store.list_examples("rings", 0, 1)[0][0]["id"]
    with store.database.begin_transaction() as connection:
        connection.execute(examples.update().values(mobilenet_fingerprint="outdated"))
        connection.execute(images.update().where(images.c.example_id == corrupt_id).values(file=b"\xff\xd8"))
    assert predict_label(open_models(store.database, tmp_path), "rings") == "rings"
    assert corrupt_id in caplog.text


def test_outdated_dinov2_embeddings_are_unused_until_recomputed(store, tmp_path, dinov2_directory):
    shutil.copytree(dinov2_directory, tmp_path / "models" / dinov2_directory.name)
    with store.database.begin_transaction() as connection:
        connection.execute(examples.update().values(dinov2=b"\x01" * 384, dinov2_fingerprint="outdated"))
    models = open_models(store.database, tmp_path)
    assert models.get_current_model("default", "mine").card.embedder == "mobilenet"
    list(models.reembed_examples(store, "dinov2"))
    assert models.get_current_model("default", "mine").card.embedder == "dinov2-small+mobilenet"
    assert predict_label(models, "bars") == "bars"


@pytest.mark.parametrize("source", ["SQLite database", "backup in SQLite", "backup in PostgreSQL"])
def test_released_embeddings_need_no_reembedding(source, new_postgres, tmp_path, dinov2_directory):
    release = require_directory("FIVESIGHT_TEST_RELEASED") / "33facc3"
    shutil.copytree(dinov2_directory, tmp_path / "models" / dinov2_directory.name)
    database_url = new_postgres() if "PostgreSQL" in source else None
    with closing(Database.from_settings(Settings(home=tmp_path, database_url=database_url))) as database:
        if "backup" in source:
            restore(database, release / "people.backup", tmp_path)
        else:
            shutil.copyfile(release / "home/people.db", tmp_path / "people.db")
        store = ExampleStore(database, "default", "my-flowers")
        fingerprints = open_models(database, tmp_path).embedders.get_fingerprints()
        assert list(fingerprints) == ["mobilenet", "dinov2"]
        for snapshot_id, class_sizes in [(None, [5, 5, 2]), (get_snapshot_id(store, "first"), [5, 5, 5, 2])]:
            loaded = store.load_examples(fingerprints, snapshot_id)
            assert np.bincount(loaded.labels).tolist() == class_sizes
            assert list(loaded.embeddings) == ["mobilenet", "dinov2"]
