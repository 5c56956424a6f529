import base64
import gzip
import json

import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException

INFER_ROUTE = "/v2/models/mnist-cnn/infer"


@pytest.fixture
def triton_client(server):
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as client:
        yield client


def build_inputs(*files):
    """Return Triton inputs: one BYTES tensor with an element for each encoded image in `files`."""
    return [triton.InferInput("image", [len(files)], "BYTES").set_data_from_numpy(np.array(files, object))]


def test_triton_client_reads_health_and_metadata(triton_client):
    assert triton_client.is_server_live()
    assert triton_client.is_server_ready()
    assert triton_client.is_model_ready("mnist-cnn", "1")
    assert not triton_client.is_model_ready("nope")
    assert "binary_tensor_data" in triton_client.get_server_metadata()["extensions"]
    assert triton_client.get_model_metadata("mnist-cnn")["inputs"] == [
        {"name": "image", "datatype": "BYTES", "shape": [-1]}
    ]


def test_binary_inference_matches_native_route(triton_client, client, samples):
    result = triton_client.infer(
        "mnist-cnn", build_inputs(samples["seven"], b"notes", samples["number"]), request_id="42"
    )
    expected = client.post("/v1/digits/recognize", content=samples["seven"]).json()
    assert result.get_response()["id"] == "42"
    assert result.as_numpy("label").tolist() == [b"7", b"", b""]
    assert result.as_numpy("reason").tolist() == [b"", b"not_an_image", b"multiple_digits"]
    assert result.as_numpy("confidence")[0] == pytest.approx(expected["confidence"], abs=1e-5)


def test_triton_client_reads_model_config(triton_client):
    config = triton_client.get_model_config("mnist-cnn")
    assert config["name"] == "mnist-cnn"
    assert config["max_batch_size"] == 0
    assert config["input"][0]["data_type"] == "TYPE_STRING"
    assert [output["name"] for output in config["output"]] == ["label", "confidence", "reason", "prediction"]


@pytest.mark.parametrize("algorithm", ["gzip", "deflate"])
def test_compressed_request_is_accepted(triton_client, samples, algorithm):
    compression = {"request_compression_algorithm": algorithm, "response_compression_algorithm": algorithm}
    result = triton_client.infer("mnist-cnn", build_inputs(samples["seven"]), **compression)
    assert result.as_numpy("label").tolist() == [b"7"]


def test_corrupt_or_oversized_compressed_request_is_rejected(client):
    for body, encoding, status_code, message in (
        (gzip.compress(bytes(40 << 20), 1), "gzip", 413, "decompressed"),
        (gzip.compress(b"{}")[:-4], "gzip", 400, "cut off"),
        (b"{}", "deflate", 400, "not valid deflate"),
        (b"{}", "br", 400, "gzip or deflate"),
    ):
        response = client.post(INFER_ROUTE, content=body, headers={"Content-Encoding": encoding})
        assert response.status_code == status_code
        assert message in response.json()["error"]


def test_requested_outputs_and_parameters_are_applied(triton_client, samples):
    outputs = [triton.InferRequestedOutput("prediction", binary_data=False), triton.InferRequestedOutput("confidence")]
    result = triton_client.infer("mnist-cnn", build_inputs(samples["seven"]), outputs=outputs, parameters={"top_k": 5})
    assert result.as_numpy("label") is None
    assert len(json.loads(result.as_numpy("prediction")[0])["candidates"]) == 5


def test_error_message_reaches_triton_client(triton_client):
    with pytest.raises(InferenceServerException, match="text"):
        triton_client.infer("mnist-cnn", build_inputs(b"notes"))


def test_json_inference_accepts_base64_and_rejects_invalid_tensors(client, samples):
    tensor = {"name": "image", "datatype": "BYTES", "shape": [1], "data": [base64.b64encode(samples["seven"]).decode()]}
    assert client.post(INFER_ROUTE, json={"inputs": [tensor]}).json()["outputs"][0] == {
        "name": "label",
        "datatype": "BYTES",
        "shape": [1],
        "data": ["7"],
    }
    for invalid_fields in (
        {"shape": [2]},
        {"shape": []},
        {"datatype": "FP32"},
        {"data": [1]},
        {"parameters": {"binary_data_size": 9}},
    ):
        response = client.post(INFER_ROUTE, json={"inputs": [tensor | invalid_fields]})
        assert response.status_code == 400
        assert list(response.json()) == ["error"]
