import base64
import io
import zipfile

import numpy as np
import pytest
from PIL import ExifTags, Image

from app.runtime.classifier import Options
from app.vision.decode import open_picture
from tests.support.api import assert_problem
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
from tests.support.images import encode_image
from tests.support.loaders import open_classifier


def get_labels(client, name="mine"):
    return client.get(f"/v1/models/{name}").raise_for_status().json()["labels"]


def test_new_example_is_used_by_every_worker(deployment):
    key = deployment.create_key()
    for kind in ("rings", "bars", "dots"):
        with deployment.server.create_client(key) as client:
            add_pattern_examples(client, kind, count=3)
        for _ in range(6):  # a new connection may reach either worker
            with deployment.server.create_client(key) as client:
                assert classify_image(client, encode_pattern(kind, 50))["label"] == kind


def test_few_shot_model_is_served_on_every_classifier_route(api, samples):
    add_pattern_examples(api, "rings", "bars")
    card = api.get(MODEL_URL).json()
    image = encode_pattern("bars", 9)
    assert card["labels"] == ["bars", "rings"]
    assert card["embedder"] == "mobilenet"
    assert card["metrics"]["accuracy"] == 1
    assert card["metrics"]["interval"][0] < 0.7
    assert api.post(f"{MODEL_URL}/predict", content=image).json()["label"] == "bars"
    results = api.post(f"{MODEL_URL}/batch", files=[("file", image), ("file", samples["beach"])]).json()["results"]
    assert [(result["prediction"]["label"], result["prediction"]["reason"]) for result in results] == [
        ("bars", None),
        (None, "unfamiliar"),
    ]
    tensor = {"name": "image", "datatype": "BYTES", "shape": [1], "data": [base64.b64encode(image).decode()]}
    assert api.post("/v2/models/mine/infer", json={"inputs": [tensor]}).json()["outputs"][0]["data"] == ["bars"]
    assert_problem(api.post("/v1/digits/recognize?model=mine", content=image), 422, "wrong_task")
    origins = {model["name"]: model["origin"] for model in api.get("/v1/models").json()["models"]}
    assert origins["mine"] == "taught"
    assert origins["mnist-cnn"] == "shipped"
    compared = api.post("/v1/models/compare?model=mine&model=nope&model=corel-qcnn", content=image).json()["results"]
    assert compared[0]["prediction"]["label"] == "bars"
    assert compared[1]["error"]["code"] == "unknown_model"
    assert compared[2]["prediction"]["model"] == "corel-qcnn"


def test_examples_accept_all_upload_forms_and_invalid_file_fails_alone(api):
    url = f"{MODEL_URL}/examples"
    blank = encode_image(np.zeros((50, 50, 3), np.uint8))
    assert_problem(api.post(url, params={"label": "a"}, content=b"notes"), 415, "not_an_image")
    assert_problem(api.post(url, params={"label": "a"}, content=blank), 422, "unusable_picture")
    assert_problem(api.get(MODEL_URL), 404, "unknown_model")
    assert api.post(url, params={"label": "a"}, content=encode_pattern("rings", 0)).status_code == 201
    images = [base64.b64encode(encode_pattern("rings", seed)).decode() for seed in (0, 1)]
    results = api.post(url, json={"label": "a", "images": images}).json()["results"]
    assert [result["outcome"] for result in results] == ["already_there", "added"]
    added = api.post(url, data={"label": "b"}, files=[("file", b"notes"), ("file", encode_pattern("rings", 1))]).json()
    assert added["stored"] == 1
    assert added["results"][0]["error"]["code"] == "not_an_image"
    assert added["results"][1]["outcome"] == "relabelled"
    for params in ({}, {"label": " "}, {"label": "a\0"}, {"label": "a" * 201}, {"label": "a", "negative": True}):
        assert_problem(api.post(url, params=params, content=encode_pattern("rings", 0)), 422, "bad_option")
    assert_problem(
        api.post("/v1/models/mnist-cnn/examples?label=a", content=encode_pattern("rings", 0)), 409, "not_taught"
    )
    assert_problem(api.post("/v1/models/a b/examples?label=a", content=encode_pattern("rings", 0)), 422, "bad_option")


def test_stored_image_is_downscaled_upright_and_without_metadata(api):
    file = io.BytesIO()
    exif = Image.Exif()
    exif.update({ExifTags.Base.Orientation: 6, ExifTags.Base.Make: "A secret camera"})
    Image.fromarray(draw_pattern("rings", 0)).resize((1400, 1200)).save(
        file, "JPEG", exif=exif, comment="A secret place"
    )
    add_examples(api, "rings", [file.getvalue()])
    (url,) = api.get(f"{MODEL_URL}/examples").json()["examples"]
    response = api.get(url)
    assert Image.open(io.BytesIO(response.content)).size == (224, 261)
    assert response.headers["cache-control"] == "no-store"
    assert b"secret" not in response.content


def test_model_is_isolated_to_its_collection(deployment):
    with (
        deployment.server.create_client(deployment.create_key("ours")) as owner_client,
        deployment.server.create_client(deployment.create_key()) as other_client,
    ):
        (example,) = add_examples(owner_client, "rings", [encode_pattern("rings", 0)], "hush")
        add_examples(other_client, "bars", [encode_pattern("bars", 0)])
        with deployment.server.create_client(deployment.create_key("ours", may_manage=False)) as read_only_client:
            assert classify_image(read_only_client, encode_pattern("rings", 0), "hush")["label"] == "rings"
            for path in ("examples", f"examples/{example}", "review", "export"):
                assert_problem(read_only_client.get(f"/v1/models/hush/{path}"), 403, "forbidden")
        with (
            deployment.server.create_client() as keyless_client,
            deployment.server.create_client(STARTUP_KEY) as admin_client,
        ):
            assert_problem(keyless_client.get("/v1/models/hush/examples"), 401, "unauthorized")
            for client in (other_client, admin_client):
                assert_problem(client.get("/v1/models/hush"), 404, "unknown_model")
                for path in ("/v1/models", "/metrics", "/v1/models/nope"):
                    assert "hush" not in client.get(path).text
        assert "hush" in owner_client.get("/v1/models/nope").json()["detail"]
        for method, query in (("GET", ""), ("PATCH", "?label=a"), ("DELETE", "")):
            assert_problem(other_client.request(method, f"{MODEL_URL}/examples/{example}{query}"), 404, "no_example")


def test_examples_classes_and_models_can_be_renamed_and_deleted(api):
    ids = add_pattern_examples(api, "rings", "bars", count=3)
    page = api.get(f"{MODEL_URL}/examples", params={"label": "rings", "limit": 2}).json()
    assert [example["id"] for example in page["details"]] == ids["rings"][:0:-1]
    assert page["total"] == 3
    assert (
        api.patch(f"{MODEL_URL}/examples/{ids['rings'][0]}", params={"label": "Jose\u0301/x"}).json()["label"]
        == "José/x"
    )
    assert get_labels(api) == ["José/x", "bars", "rings"]
    rename_params = {"label": "José/x", "to": "rings"}
    assert_problem(api.patch(f"{MODEL_URL}/classes", params=rename_params), 409, "class_exists", "merge=true")
    assert api.patch(f"{MODEL_URL}/classes", params=rename_params | {"merge": True}).json()["classes"] == [
        {"label": "bars", "examples": 3, "description": None},
        {"label": "rings", "examples": 3, "description": None},
    ]
    assert api.delete(f"{MODEL_URL}/examples/{ids['bars'][0]}").json() == {"deleted": 1, "kept_by": []}
    for missing_id in (ids["bars"][0], "%00"):
        assert_problem(api.get(f"{MODEL_URL}/examples/{missing_id}"), 404, "no_example")
    assert api.delete(f"{MODEL_URL}/classes?label=bars").json()["deleted"] == 2
    assert_problem(api.delete(f"{MODEL_URL}/classes?label=bars"), 404, "unknown_class")
    add_examples(api, "dots", [encode_pattern("dots", 0)], "other")
    assert_problem(api.patch(f"{MODEL_URL}?to=other"), 409, "name_taken")
    assert api.patch(f"{MODEL_URL}?to=renamed").json() == {"name": "renamed"}
    assert api.get(MODEL_URL).status_code == 404
    assert get_labels(api, "renamed") == ["rings"]
    assert api.delete("/v1/models/renamed").status_code == 204
    add_examples(api, "bars", [encode_pattern("bars", 0)], "renamed")
    assert get_labels(api, "renamed") == ["bars"]


def test_negative_examples_cause_abstention(api):
    def encode_recolored_rings(seed):
        return encode_image(draw_pattern("rings", seed)[..., [0, 0, 2]])

    add_examples(api, None, [encode_pattern("dots", 0)])
    assert get_labels(api) == []
    assert classify_image(api, encode_recolored_rings(9))["reason"] == "empty_gallery"
    add_pattern_examples(api, "rings", "bars")
    assert classify_image(api, encode_recolored_rings(9))["label"] == "rings"
    add_examples(api, None, map(encode_recolored_rings, range(10, 14)))
    assert classify_image(api, encode_recolored_rings(9))["reason"] == "unfamiliar"
    assert classify_image(api, encode_pattern("rings", 9))["label"] == "rings"
    assert api.get(f"{MODEL_URL}/examples?negative=true").json()["total"] == 5
    assert api.get(f"{MODEL_URL}/classes").json()["negatives"] == 5


def test_correction_overrides_head_and_is_listed_as_suspect(api):
    add_pattern_examples(api, "rings", "bars", count=8)
    add_pattern_examples(api, "dots", count=2)
    (corrected_id,) = add_examples(api, "bars", [encode_pattern("rings", 20)])
    assert [classify_image(api, encode_pattern("rings", seed))["label"] for seed in (20, 21)] == ["bars", "rings"]
    review = api.get(f"{MODEL_URL}/review").json()
    assert [(suspect["id"], suspect["looks_like"]) for suspect in review["suspects"]] == [(corrected_id, "rings")]
    assert review["confusions"] == [{"label": "bars", "taken_for": "rings", "count": 1}]
    assert [row["needs_more"] for row in review["classes"]] == [None, "few_examples", None]
    assert review["metrics"]["accuracy"] == pytest.approx(1 - 1 / review["metrics"]["images"], abs=1e-3)


def test_confirmed_example_is_no_suspect_until_its_label_changes(api):
    def list_suspect_ids():
        return [suspect["id"] for suspect in api.get(f"{MODEL_URL}/review").json()["suspects"]]

    add_pattern_examples(api, "rings", "bars", count=6)
    (example_id,) = add_examples(api, "bars", [encode_pattern("rings", 20)])
    url = f"{MODEL_URL}/examples/{example_id}"

    def relabel_twice():
        for label in ("rings", "bars"):
            api.patch(f"{url}?label={label}")

    for undo_confirmation in (lambda: api.delete(f"{url}/confirmation"), relabel_twice):
        assert api.post(f"{url}/confirmation").status_code == 204
        assert list_suspect_ids() == []
        undo_confirmation()
        assert list_suspect_ids() == [example_id]
    assert_problem(api.post(f"{MODEL_URL}/examples/nope/confirmation"), 404, "no_example")


def test_class_with_one_example_is_reported_as_untested(api):
    add_pattern_examples(api, "rings")
    add_pattern_examples(api, "dots", count=1)
    review = api.get(f"{MODEL_URL}/review").json()
    assert review["untested"] == ["dots"]
    assert review["metrics"] is None
    add_pattern_examples(api, "bars")
    assert "1 untested" in api.get(MODEL_URL).json()["metrics"]["measured_on"]


def test_snapshot_comparison_rollback_and_undo(api):
    ids = add_pattern_examples(api, "rings", "bars")
    assert api.post(f"{MODEL_URL}/snapshots/good").json()["examples"] == 8
    assert_problem(api.post(f"{MODEL_URL}/snapshots/good"), 409, "name_taken")
    before = classify_image(api, encode_pattern("bars", 9))
    add_pattern_examples(api, "dots", count=3)
    api.patch(f"{MODEL_URL}/examples/{ids['rings'][0]}?label=dots")
    assert api.delete(f"{MODEL_URL}/classes?label=bars").json() == {"deleted": 4, "kept_by": ["good"]}
    compared = api.get(f"{MODEL_URL}/snapshots/good/comparison").json()
    assert [compared[field] for field in ("added", "removed", "relabelled", "shared")] == [3, 4, 1, 3]
    assert compared["new_classes"] == ["dots"]
    assert compared["lost_classes"] == ["bars"]
    assert compared["before"]["metrics"]["accuracy"] > compared["after"]["metrics"]["accuracy"]
    undo = api.post(f"{MODEL_URL}/snapshots/good/rollback").json()["undo"]["name"]
    assert classify_image(api, encode_pattern("bars", 9)) == before
    api.post(f"{MODEL_URL}/snapshots/{undo}/rollback")
    assert get_labels(api) == ["dots", "rings"]
    assert list_snapshot_names(api) == [undo, "good"]
    assert api.delete(f"{MODEL_URL}/snapshots/good").status_code == 204
    assert_problem(api.post(f"{MODEL_URL}/snapshots/good/rollback"), 404, "unknown_snapshot")


def test_rollback_keeps_images_but_delete_everywhere_erases_them(api):
    add_pattern_examples(api, "rings", count=1)
    api.post(f"{MODEL_URL}/snapshots/monday")
    add_pattern_examples(api, "bars", count=2)
    for _ in range(3):
        api.post(f"{MODEL_URL}/snapshots/monday/rollback").raise_for_status()
    assert list_snapshot_names(api) == ["before-rollback", "before-rollback-2", "monday"]
    api.post(f"{MODEL_URL}/snapshots/before-rollback-2/rollback")
    assert get_labels(api) == ["bars", "rings"]
    assert api.delete(f"{MODEL_URL}/classes?label=bars").json() == {"deleted": 2, "kept_by": ["before-rollback-2"]}
    assert api.delete(f"{MODEL_URL}/classes?label=bars&everywhere=true").json() == {"deleted": 2, "kept_by": []}
    api.post(f"{MODEL_URL}/snapshots/before-rollback-2/rollback")
    assert get_labels(api) == ["rings"]


def test_export_matches_served_model_and_has_no_images(api, tmp_path, samples):
    add_pattern_examples(api, "rings", "bars", count=6)
    add_examples(api, None, [encode_pattern("dots", 0), encode_pattern("dots", 1)])
    add_examples(api, "bars", [encode_pattern("rings", 20)])
    archive = zipfile.ZipFile(io.BytesIO(api.get(f"{MODEL_URL}/export").content))
    assert sorted(archive.namelist()) == ["mine/card.json", "mine/model.onnx"]
    archive.extractall(tmp_path)
    exported = open_classifier(tmp_path / "mine")
    for image in (encode_pattern("rings", 9), encode_pattern("rings", 20), encode_pattern("dots", 9), samples["beach"]):
        expected = classify_image(api, image)
        actual = exported.predict(open_picture(image), Options())
        assert actual["label"] == expected["label"]
        assert actual["reason"] == expected["reason"]
        assert actual["confidence"] == pytest.approx(expected["confidence"], abs=1e-3)
