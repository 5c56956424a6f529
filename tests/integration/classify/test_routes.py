import pytest

from app.runtime.model_directories import BUNDLED_MODELS_DIRECTORY
from tests.support.api import assert_problem

# Task -> (route, sample name, model names with the default first).
TASKS = {
    "digits": ("/v1/digits/recognize", "seven", ["mnist-cnn", "mnist-pso-cnn"]),
    "photos": ("/v1/photos/classify", "beach", ["corel-mobilenet", "corel-dbm-svm", "corel-qcnn"]),
    "faces": ("/v1/faces/identify", "face", ["orl-erbf", "orl-matrix-net"]),
}


def test_model_list_reports_task_default_and_device_of_classifiers(client):
    classifiers = {
        model["name"]: (model["task"], model["default"], model["device"])
        for model in client.get("/v1/models").json()["models"]
        if model["kind"] == "classifier" and model["name"] != "imagenet-mobilenet"  # which loads on first use
    }
    assert classifiers == {
        name: (task, name == model_names[0], "cpu")
        for task, (_, _, model_names) in TASKS.items()
        for name in model_names
    }


@pytest.mark.parametrize(("task", "label"), [("digits", "7"), ("photos", "beach"), ("faces", "s12")])
def test_default_model_labels_its_sample(client, samples, task, label):
    route, sample, model_names = TASKS[task]
    prediction = client.post(route, content=samples[sample]).json()
    assert prediction["model"] == model_names[0]
    assert prediction["label"] == label
    assert prediction["reason"] is None


@pytest.mark.parametrize(("task", "name"), [(task, name) for task in TASKS for name in TASKS[task][2]])
def test_task_route_and_model_route_return_same_prediction(client, samples, task, name):
    route, sample, _ = TASKS[task]
    prediction = client.post(route, params={"model": name, "top_k": 100}, content=samples[sample]).json()
    assert prediction == client.post(f"/v1/models/{name}/predict?top_k=100", content=samples[sample]).json()
    scores = [candidate["score"] for candidate in prediction["candidates"]]
    labels = sorted(candidate["label"] for candidate in prediction["candidates"])
    assert labels == client.get(f"/v1/models/{name}").json()["labels"]
    assert scores == sorted(scores, reverse=True)
    assert prediction["confidence"] == scores[0]
    assert 0 < sum(scores) < 1.001


@pytest.mark.parametrize("task", TASKS)
def test_task_batch_route_returns_predictions_of_single_route(client, samples, task):
    route, sample, model_names = TASKS[task]
    parameters = {"model": model_names[1], "top_k": 2}
    files = [("file", samples[sample]), ("file", b"text")]
    results = client.post(f"{route}/batch", params=parameters, files=files).json()["results"]
    assert results[0]["prediction"] == client.post(route, params=parameters, content=samples[sample]).json()
    assert results[1]["error"]["code"] == "not_an_image"


def test_task_batch_route_rejects_model_of_another_task(client, samples):
    response = client.post("/v1/digits/recognize/batch?model=orl-erbf", files=[("file", samples["seven"])])
    assert_problem(response, 422, "wrong_task")


def test_imagenet_model_labels_sample(client, samples):
    prediction = client.post("/v1/photos/classify?model=imagenet-mobilenet", content=samples["beach"]).json()
    assert prediction["label"] == "seashore"


def test_imagenet_model_has_1000_distinct_labels(client):
    assert len({label.lower() for label in client.get("/v1/models/imagenet-mobilenet").json()["labels"]}) == 1000


def test_corel_abstention_hints_at_other_ways_to_label_a_photo(client, samples):
    hint = client.post("/v1/photos/classify", content=samples["table"]).json()["hint"]
    assert all(text in hint for text in ("?model=imagenet-mobilenet", "?labels=", "/examples"))


def test_threshold_parameter_overrides_model_threshold(client, samples):
    abstention = client.post("/v1/faces/identify", content=samples["beach"]).json()
    assert abstention["label"] is None
    assert abstention["reason"] == "unfamiliar"
    assert len(abstention["candidates"]) == 3
    assert "/v1/people/enroll" in abstention["hint"]
    assert client.post("/v1/faces/identify?threshold=0", content=samples["beach"]).json()["label"].startswith("s")
    assert client.post("/v1/digits/recognize?threshold=1", content=samples["seven"]).json()["label"] is None


def test_invalid_requests_return_problem_details(client, samples):
    def post_digit(query):
        return client.post(f"/v1/digits/recognize?{query}", content=samples["seven"])

    assert_problem(post_digit("model=nope"), 404, "unknown_model", "nope", "mnist-cnn")
    assert_problem(post_digit("model=orl-erbf"), 422, "wrong_task", "faces", "mnist-cnn")
    assert_problem(post_digit("top_k=0"), 422, "bad_option", "top_k")
    assert_problem(post_digit("threshold=nan"), 422, "bad_option", "threshold")
    assert_problem(client.get("/v1/models/nope"), 404, "unknown_model")
    assert_problem(client.get("/v1/digits/recognize"), 405, "method_not_allowed")
    assert_problem(client.get("/nope"), 404, "not_found")


def test_bundled_models_are_small_and_contain_no_images_or_build_paths():
    files = [path for path in BUNDLED_MODELS_DIRECTORY.rglob("*") if path.is_file()]
    assert {path.name for path in files} == {"card.json", "model.onnx", "first-look.onnx", "model.pkl", "weights.npz"}
    assert sum(path.stat().st_size for path in files) < 25e6
    assert not [path for path in files if b"site-packages" in path.read_bytes()]
