"""Class names and descriptions. The fit gets synthetic embeddings, and the server a SigLIP with random weights."""

import io
import shutil
import zipfile
from dataclasses import replace

import numpy as np
import pytest

from app.evaluation.near_duplicates import normalize_l2
from app.few_shot.examples import ExampleSet
from app.few_shot.export import _add_head
from app.few_shot.fit import fit_model
from app.few_shot.name_head import NameLogits
from app.runtime.classifier import Options
from app.runtime.graph_writer import INPUT_NAME, GraphWriter
from app.runtime.runner import Runner
from app.vision.decode import open_picture
from tests.support.api import assert_problem
from tests.support.environment import STARTUP_KEY
from tests.support.few_shot import MODEL_URL, add_pattern_examples, classify_image, encode_pattern
from tests.support.loaders import open_classifier
from tests.support.processes import start_fivesight, wait_until

SUBJECT_COUNT = 5
MOBILENET_CENTERS = np.random.default_rng(0).standard_normal((SUBJECT_COUNT, 1280), np.float32)
TEXTS = np.eye(768, dtype=np.float32)[:SUBJECT_COUNT]


def make_embeddings(subjects, seed, spread=1.0):
    """Return embeddings of photos of `subjects`. A large `spread` makes MobileNet's like those of another source."""
    rng = np.random.default_rng(seed)
    return {
        "mobilenet": normalize_l2(
            MOBILENET_CENTERS[subjects] + spread * rng.standard_normal((len(subjects), 1280), np.float32)
        ),
        "siglip": normalize_l2(3 * TEXTS[subjects] + rng.standard_normal((len(subjects), 768), np.float32) / 2),
    }


def make_examples():
    """Return six examples each of the subjects 0, 1 and 2."""
    labels = np.arange(18) % 3
    thumbnails = np.random.default_rng(1).integers(0, 256, (18, 256), np.uint8)
    return ExampleSet([*map(str, range(18))], ("a", "b", "c"), labels, thumbnails, make_embeddings(labels, 1))


def name_subjects(*subjects):
    """Return names that give about 0 to a photo of their subject, and -16 to any other."""
    return NameLogits(75 * TEXTS[list(subjects)].T, np.full(len(subjects), -16, np.float32))


def predict_columns(head, subjects, spread=1.0):
    embeddings = make_embeddings(subjects, 2, spread)
    return head(embeddings["mobilenet"], embeddings["siglip"]).argmax(axis=1).tolist()


def test_names_label_photos_that_are_far_from_the_examples():
    examples = make_examples()
    assert predict_columns(fit_model(examples).head, [0, 1, 2], spread=30) == [3, 3, 3]
    assert predict_columns(fit_model(examples, name_subjects(0, 1, 2)).head, [0, 1, 2], spread=30) == [0, 1, 2]


def test_names_do_not_label_other_subjects():
    assert predict_columns(fit_model(make_examples(), name_subjects(0, 1, 2)).head, [3, 4]) == [3, 3]


def test_names_that_do_not_fit_the_examples_are_unused():
    assert fit_model(make_examples(), name_subjects(1, 2, 0)).head.names is None


def test_one_misleading_name_does_not_label_its_literal_subject():
    head = fit_model(make_examples(), name_subjects(0, 1, 4)).head
    assert predict_columns(head, [2, 4]) == [2, 3]


def test_described_class_takes_its_subject_and_no_other():
    examples = replace(make_examples(), descriptions={"d": None})
    assert predict_columns(fit_model(examples, name_subjects(0, 1, 2, 3)).head, [0, 3, 4]) == [0, 3, 4]


def test_description_that_fits_another_class_leaves_its_examples_alone():
    examples = replace(make_examples(), descriptions={"d": None})
    assert fit_model(examples, name_subjects(4, 1, 2, 0)).holdout.predicted_classes.tolist().count(3) <= 1


def test_exported_head_matches_head_with_names_negatives_and_described_class():
    examples = replace(make_examples(), classes=("a", "b"), descriptions={"d": None})
    head = fit_model(examples, name_subjects(0, 1, 3)).head
    op = GraphWriter()
    mobilenet, siglip = op.add_node("Split", INPUT_NAME, [1280, 768], output_count=2, axis=1)
    graph = op.serialize_model([1, 2048], _add_head(op, mobilenet, siglip, head), [1, 4], np.float32)
    for spread in (1, 30):
        embeddings = make_embeddings(np.arange(SUBJECT_COUNT), 3, spread)
        rows = np.hstack(list(embeddings.values()))[:, None]
        runner = Runner(graph, "cpu", [rows[0]])
        actual = np.vstack([runner.run(row)[0] for row in rows])
        assert actual == pytest.approx(head(*embeddings.values()), abs=1e-3)


def test_description_follows_its_class_through_rename_snapshot_and_deletion(api):
    def list_classes():
        return [tuple(row.values()) for row in api.get(f"{MODEL_URL}/classes").json()["classes"]]

    api.put(f"{MODEL_URL}/classes?label=hoops&description=red circles").raise_for_status()
    api.put(f"{MODEL_URL}/classes?label=dots").raise_for_status()
    add_pattern_examples(api, "rings", count=2)
    api.post(f"{MODEL_URL}/snapshots/monday")
    api.patch(f"{MODEL_URL}/classes?label=hoops&to=rings&merge=true").raise_for_status()
    assert api.delete(f"{MODEL_URL}/classes?label=dots").json() == {"deleted": 0, "kept_by": []}
    assert list_classes() == [("rings", 2, "red circles")]
    api.delete(f"{MODEL_URL}/classes?label=dots&everywhere=true").raise_for_status()
    api.post(f"{MODEL_URL}/snapshots/monday/rollback")
    assert list_classes() == [("hoops", 0, "red circles"), ("rings", 2, None)]
    assert api.get(f"{MODEL_URL}/review").json()["class_names"] == "unavailable"
    assert api.get(MODEL_URL).json()["labels"] == ["rings"]


def test_invalid_class_declaration_is_rejected(api):
    assert_problem(api.put(f"{MODEL_URL}/classes", params={"label": "a", "description": "x" * 201}), 422, "bad_option")
    for name in ("mnist-cnn", "siglip-base"):
        assert_problem(api.put(f"/v1/models/{name}/classes?label=a"), 409, "not_taught")


def test_described_classes_are_served_and_exported_once_siglip_is_installed(siglip_directory, tmp_path):
    def assert_export_matches(name, directory):
        zipfile.ZipFile(io.BytesIO(client.get(f"/v1/models/{name}/export").content)).extractall(directory)
        image = encode_pattern("dots", 9)
        actual = open_classifier(directory / name).predict(open_picture(image), Options())["candidates"]
        expected = classify_image(client, image, name)["candidates"]
        assert {row["label"]: row["score"] for row in actual} == pytest.approx(
            {row["label"]: row["score"] for row in expected}, abs=1e-3
        )

    home = tmp_path / "home"
    with start_fivesight(home, workers=1, api_key=STARTUP_KEY) as server, server.create_client(STARTUP_KEY) as client:
        add_pattern_examples(client, "rings", "bars", count=2)
        for name in ("mine", "words"):
            client.put(f"/v1/models/{name}/classes?label=dots&description=green dots").raise_for_status()
        assert classify_image(client, encode_pattern("dots", 9), "words")["reason"] == "empty_gallery"
        (home / "models").mkdir(exist_ok=True)
        shutil.move(shutil.copytree(siglip_directory, tmp_path / "staging"), home / "models/siglip-base")
        for name, labels in {"mine": ["bars", "rings", "dots"], "words": ["dots"]}.items():
            wait_until(lambda name=name: client.get(f"/v1/models/{name}/review").json()["class_names"] == "used")
            assert client.get(f"/v1/models/{name}").json()["labels"] == labels
            assert_export_matches(name, tmp_path)
