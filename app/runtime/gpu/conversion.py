"""Converts a graph to the forms that a GPU runs, and checks them against float32 on the CPU."""

import importlib.resources
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from app.runtime.dequantization import dequantize_graph
from app.runtime.gpu.batch_axis import add_batch_axis
from app.runtime.runner import Array, Runner

MAX_FLOAT16_ERROR = 0.01
"""Relative to the L2 norm of each output. For an embedding, that is a cosine of 0.99995."""

_MAX_BATCH_ERROR = 1e-3
_MIN_FLOAT16_WEIGHT_COUNT = 2_000_000  # a smaller graph's time goes to launching its kernels
_SAMPLE_IMAGE = importlib.resources.files("app.runtime") / "sample_face.png"


class FloatGraph(NamedTuple):
    """A serialized graph in float32, with two different inputs and its outputs for each on the CPU."""

    graph: bytes
    takes_batches: bool
    test_inputs: list[Array]
    expected_outputs: list[list[Array]]

    def measure_error(self, runner: Runner) -> float:
        """Return the largest relative error of `runner` on `test_inputs`."""
        return _compute_max_error([runner.run(test_input) for test_input in self.test_inputs], self.expected_outputs)


def convert_to_float32(graph: bytes, sample: Array) -> FloatGraph:
    """Return `graph` without quantization, and with a batch axis if it allows one. `sample` is a valid input."""
    float_graph = dequantize_graph(add_batch_axis(graph))
    runner = Runner(float_graph, "cpu", [sample])
    test_inputs = _make_test_inputs(sample)
    expected_outputs = [runner.run(test_input) for test_input in test_inputs]
    takes_batches = _has_independent_rows(runner, test_inputs, expected_outputs)
    return FloatGraph(float_graph, takes_batches, test_inputs, expected_outputs)


def convert_to_float16(graph: bytes) -> bytes | None:
    """Return the serialized float32 `graph` in float16, with its input and output types, or None if it is small."""
    import onnx  # slow to import
    from onnxruntime.transformers.float16 import convert_float_to_float16

    model = onnx.load_from_string(graph)
    if sum(math.prod(tensor.dims) for tensor in model.graph.initializer) < _MIN_FLOAT16_WEIGHT_COUNT:
        return None
    for index, node in enumerate(model.graph.node):
        node.name = f"node_{index}"  # the converter names new tensors after nodes
    return bytes(convert_float_to_float16(model, keep_io_types=True).SerializeToString())


def _make_test_inputs(sample: Array) -> list[Array]:
    """Return a photo and its rotation, with the shape and type of `sample`."""
    is_rgb = sample.ndim == 4 and sample.shape[-1] == 3
    height, width = sample.shape[1:3] if is_rgb else np.atleast_2d(sample).shape[-2:]
    with _SAMPLE_IMAGE.open("rb") as file:
        image = Image.open(file).convert("RGB" if is_rgb else "L").resize((width, height))
    return [np.resize(np.asarray(view, sample.dtype), sample.shape) for view in (image, image.rotate(180))]


def _has_independent_rows(runner: Runner, inputs: list[Array], expected_outputs: list[list[Array]]) -> bool:
    """Return whether one batch of `inputs` gives the `expected_outputs` of each."""
    try:
        batch_outputs = runner.run(np.concatenate(inputs))
        parts_by_output = [np.split(output, len(inputs)) for output in batch_outputs]
        has_batch_axis = all(len(output) == sum(map(len, inputs)) for output in batch_outputs)
        error = _compute_max_error(list(zip(*parts_by_output, strict=True)), expected_outputs)
    except Exception:  # onnxruntime's errors share no base class
        return False
    return has_batch_axis and error <= _MAX_BATCH_ERROR


def _compute_max_error(actual: Sequence[Sequence[Array]], expected: Sequence[Sequence[Array]]) -> float:
    """Return the largest L2 error of an output, relative to its norm. Both arguments are by input, then by output."""
    errors = []
    for actual_outputs, expected_outputs in zip(actual, expected, strict=True):
        for actual_output, expected_output in zip(actual_outputs, expected_outputs, strict=True):
            if actual_output.shape != expected_output.shape or not np.isfinite(actual_output).all():
                return math.inf
            norm = max(float(np.linalg.norm(expected_output)), np.finfo(np.float32).tiny)
            errors.append(float(np.linalg.norm(actual_output - expected_output) / norm))
    return max(errors)
