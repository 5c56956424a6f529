"""GPU execution providers. WebGPU runs on a software Vulkan driver, so no GPU is required."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime.quantization import QuantType, quantize_dynamic

from app.ocr.predictor import OcrPredictor, ReadOptions
from app.runtime.card import read_card
from app.runtime.catalog import Catalog
from app.runtime.dequantization import dequantize_graph
from app.runtime.face_pack import FacePack
from app.runtime.gpu.batch_axis import add_batch_axis
from app.runtime.gpu.conversion import MAX_FLOAT16_ERROR, convert_to_float32
from app.runtime.model import Model
from app.runtime.model_directories import BUNDLED_MODELS_DIRECTORY
from app.runtime.runner import Runner
from app.settings import IMAGENET_MODEL_NAME, Settings
from app.vision.decode import open_picture
from app.vision.documents import Document
from tests.support import digit_images, page_images
from tests.support.commands import run_command
from tests.support.device_agreement import (
    compare_face_embeddings,
    compare_graph_file,
    make_sample_inputs,
    open_graph_file,
    read_graph_file,
)
from tests.support.environment import STARTUP_KEY, write_file
from tests.support.images import encode_image
from tests.support.processes import BIN, build_environment, find_free_port, start_fivesight

MODEL_NAMES = [*sorted(path.name for path in BUNDLED_MODELS_DIRECTORY.iterdir()), "dinov2", "siglip"]
# The CUDA kernel registry of onnxruntime-gpu 1.32.0, not a list of what the models use: do not add names by hand.
# It is the `op_name` of each entry of `onnxruntime.capi.onnxruntime_pybind11_state.get_all_opkernel_def()` whose
# `provider` is CUDAExecutionProvider, whose `domain` is empty and whose `version_range` includes opset 20.
CUDA_OPERATORS = set(Path(__file__).with_name("cuda_operators.txt").read_text().split())


@pytest.fixture(scope="module")
def vulkan():
    """Enable the software Vulkan driver for this module only: it would slow the startup of all other servers."""
    if not os.environ.get("FIVESIGHT_TEST_VULKAN"):
        pytest.skip("FIVESIGHT_TEST_VULKAN names no Vulkan driver's manifest")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VK_DRIVER_FILES", os.environ["FIVESIGHT_TEST_VULKAN"])
        patch.setenv("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", "1")
        yield


@pytest.fixture(scope="module")
def call_in_gpu_process(vulkan):
    """Yield a function that runs a call in a subprocess, as onnxruntime enumerates GPUs once per process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield lambda function, *arguments: pool.submit(function, *arguments).result()


@pytest.fixture(params=MODEL_NAMES)
def model_directory(request):
    return (
        request.getfixturevalue(f"{request.param}_directory")
        if request.param in ("dinov2", "siglip")
        else BUNDLED_MODELS_DIRECTORY / request.param
    )


def list_image_graphs(model_directory):
    return [model_directory / "model.onnx", *model_directory.glob("first-look.onnx")]


def find_operators_without_cuda_kernel(model):
    return {node.op_type for node in model.graph.node} - CUDA_OPERATORS - {"Constant"}  # which needs no kernel


def test_operator_without_cuda_kernel_is_detected():
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["" : 20]> det (float[2, 2] x) => (float y) { r = Relu(x) y = Det(r) }'
    )
    assert find_operators_without_cuda_kernel(model) == {"Det"}


def test_all_operators_have_cuda_kernels(model_directory):
    for graph_path in list_image_graphs(model_directory):
        model = onnx.load_from_string(dequantize_graph(add_batch_axis(read_graph_file(graph_path))))
        assert {(opset.domain, opset.version) for opset in model.opset_import} == {("", 20)}
        assert find_operators_without_cuda_kernel(model) == set()
        assert model.graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.UINT8


def test_float_graph_matches_int8_graph_within_rounding_error(model_directory):
    graph = read_graph_file(model_directory / "model.onnx")
    sample = make_sample_inputs(read_card(model_directory))[0][None]
    int8_output = Runner(graph, "cpu", [sample]).run(sample)[0]
    float_output = Runner(dequantize_graph(graph), "cpu", [sample]).run(sample)[0]
    relative_error = np.linalg.norm(int8_output - float_output) / np.linalg.norm(float_output)
    assert relative_error < 0.15  # measured maximum: 0.08 (DINOv2)


@pytest.mark.parametrize("weight_type", [QuantType.QInt8, QuantType.QUInt8])
def test_float_graph_applies_zero_point_of_quantized_weights(weight_type, tmp_path):
    weights = np.linspace(-1, 3, 12, dtype=np.float32).reshape(4, 3)
    sample = np.ones((1, 4), np.float32)
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["" : 20]> product (float[1, 4] x) => (float[1, 3] y) { y = MatMul(x, w) }'
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    graph_path = tmp_path / "model.onnx"
    quantize_dynamic(model, graph_path, weight_type=weight_type)
    output = Runner(dequantize_graph(graph_path.read_bytes()), "cpu", [sample]).run(sample)[0]
    assert output == pytest.approx(sample @ weights, abs=0.05)


def test_graph_takes_batches_on_gpu(model_directory):
    sample = make_sample_inputs(read_card(model_directory))[0][None]
    for graph_path in list_image_graphs(model_directory):
        assert convert_to_float32(read_graph_file(graph_path), sample).takes_batches


def test_webgpu_output_matches_cpu(call_in_gpu_process, model_directory):
    for graph_path in list_image_graphs(model_directory):
        comparison = call_in_gpu_process(compare_graph_file, graph_path, "webgpu")
        assert comparison.difference < 0.002


def compare_in_float16(graph_path):
    """As `compare_graph_file` on WebGPU, in float16 even for a small graph and a software driver."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("app.runtime.gpu.runner.has_native_float16", lambda device: True)
        patch.setattr("app.runtime.gpu.conversion._MIN_FLOAT16_WEIGHT_COUNT", 0)
        return compare_graph_file(graph_path, "webgpu")


def test_webgpu_float16_output_matches_cpu(call_in_gpu_process):
    comparison = call_in_gpu_process(compare_in_float16, BUNDLED_MODELS_DIRECTORY / "mnist-pso-cnn/model.onnx")
    assert comparison.uses_float16
    assert 0 < comparison.difference < MAX_FLOAT16_ERROR


def compare_webgpu_face_embeddings(pack_directory):
    return compare_face_embeddings(FacePack(pack_directory, "webgpu"), pack_directory)


def test_webgpu_face_embedding_matches_cpu(call_in_gpu_process, face_pack):
    comparison = call_in_gpu_process(compare_webgpu_face_embeddings, face_pack)
    assert comparison.difference < 1e-4


def select_auto_device(model_directory):
    return open_graph_file(model_directory / "model.onnx", "auto").device


def test_auto_device_selects_cpu_when_faster(call_in_gpu_process):
    assert call_in_gpu_process(select_auto_device, BUNDLED_MODELS_DIRECTORY / "mnist-cnn") == "cpu"


def test_cuda_padding_preserves_landmarks_and_text(face_pack, samples):
    settings = Settings(device="cpu")
    catalog = Catalog(settings)
    pack = FacePack(face_pack, "cpu")
    reader = OcrPredictor.from_catalog(catalog, lambda name: catalog.open(name, Model), ReadOptions())
    unpadded_faces = pack.find_faces(open_picture(samples["face"])).faces
    for model in (pack.detector, reader.networks.detector, reader.networks.recognizer):
        model.runner.needs_padding = True
    assert pack.detector.pad(np.zeros((1, 128, 96, 3), np.uint8)).shape == (1, 256, 256, 3)
    (padded_face,) = pack.find_faces(open_picture(samples["face"])).faces
    assert padded_face.landmarks == pytest.approx(unpadded_faces[0].landmarks, abs=2)
    assert (
        reader.read_document(Document(encode_image(page_images.render_lines("20.27", "481", width=400)), settings))[
            "text"
        ]
        == "20.27\n481"
    )


def test_server_handles_requests_on_webgpu(vulkan, tmp_path, face_pack, lfw_photos):
    truncated_index = 13

    def recognize_digit(index):
        data = encode_image(digit_images.blend_ink(digit_images.render_digit_coverage(index % 10)))
        response = client.post("/v1/digits/recognize", content=data[:200] if index == truncated_index else data)
        return response.json().get("label", response.status_code)

    with (
        start_fivesight(tmp_path, "--device", "webgpu", workers=1, api_key=STARTUP_KEY, face_pack=face_pack) as server,
        server.create_client(STARTUP_KEY) as client,
    ):
        listing = client.get("/v1/models").json()
        devices = {model["name"]: model["device"] for model in listing["models"]}
        assert devices.pop(IMAGENET_MODEL_NAME) is None  # it is loaded on first use
        assert set(devices.values()) == {"webgpu"}
        assert listing["face_pack"]["embedder_device"] == "webgpu"
        with ThreadPoolExecutor(12) as pool:
            assert list(pool.map(recognize_digit, range(40))) == [
                422 if index == truncated_index else str(index % 10) for index in range(40)
            ]
        page = encode_image(page_images.render_lines("20.27", "481", width=400))
        assert client.post("/v1/digits/read", content=page).json()["text"] == "20.27\n481"
        client.post("/v1/people/enroll?name=A", content=lfw_photos[0][0].read_bytes()).raise_for_status()
        assert (
            client.post("/v1/people/identify", content=lfw_photos[0][0].read_bytes()).json()["faces"][0]["label"] == "A"
        )


def test_onnxruntime_distribution_name_is_not_required():
    """`make install-cuda` replaces the onnxruntime distribution with onnxruntime-gpu."""
    program = """
import importlib.metadata
version = importlib.metadata.version
importlib.metadata.version = lambda name: version(name.replace("onnxruntime", "not-installed"))
import app.main, app.few_shot.classifier, training.export
print(training.export.create_provenance("", "", "", 1, 0, 0).versions["onnxruntime"])
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == onnxruntime.__version__


@pytest.mark.skipif("CUDAExecutionProvider" in onnxruntime.get_available_providers(), reason="CUDA is installed")
def test_serve_fails_when_upgrade_overwrote_cuda_build(tmp_path):
    write_file(tmp_path / "onnxruntime_gpu-1.32.0.dist-info/METADATA", b"Name: onnxruntime-gpu\nVersion: 1.32.0\n")
    environment = build_environment(tmp_path) | {"PYTHONPATH": str(tmp_path)}
    command = [BIN / "fivesight", "serve", "--port", str(find_free_port())]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert result.returncode == 1
    assert "Run `fivesight install-cuda` again" in result.stderr


@pytest.mark.skipif("CUDAExecutionProvider" in onnxruntime.get_available_providers(), reason="CUDA is installed")
def test_serve_fails_when_device_is_unavailable(tmp_path):
    result = run_command(tmp_path, "fivesight", "serve", "--device", "cuda", "--port", find_free_port(), check=False)
    assert result.returncode != 0
    assert "built without CUDA" in result.stderr
