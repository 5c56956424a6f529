"""Exports a trained model as an ONNX graph, verifies that the two agree, and writes the model directory's files."""

import copy
import functools
import importlib.metadata
import logging
import pickle
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import nn

from app.runtime.card import ESTIMATOR_FILE, EXAMPLES_DIRECTORY, GRAPH_FILE, Provenance
from app.runtime.devices import get_runtime_versions
from app.runtime.runner import Runner
from app.runtime.sources import open_source
from app.runtime.staging import write_files
from app.vision.decode import Pixels
from app.vision.encode import encode_jpeg
from training.data.image_set import ImageSet
from training.quantization import quantize_graph

type _PackedWeights = tuple[np.ndarray, np.ndarray | None]
"""The values to store, and the scales to multiply them by, if any."""

_OPSET = 20
# The maximum difference between an exported and a trained probability.
_FLOAT_TOLERANCE = 0.02
_INT8_TOLERANCE = 0.08
_MIN_FLOAT16_GRAPH_BYTES = 1_000_000  # a smaller graph is not worth the rounding error
_MIN_FLOAT16_TENSOR_SIZE = 20_000
_MIN_REMAINDER_TENSOR_SIZE = 2000  # beside int8 weights, whose scales are smaller tensors and must stay float32
_MAX_FLOAT16_VALUE = 6e4
_MIN_INT8_TENSOR_SIZE = 3000
_MIN_INT8_MATRIX_SIZE = 400_000
_EXAMPLES_PER_CLASS = 10
_THUMBNAIL_MAX_EDGE = 128


class ExportMismatchError(RuntimeError):
    """The exported graph's outputs differ from the trained model's."""


def export_onnx(graph: nn.Module, samples: Pixels, *, int8: bool = False, int8_weights: bool = False) -> bytes:
    """Serialize `graph` in the first format whose outputs on the batch `samples` are within tolerance.

    The order is int8 convolutions if `int8`, int8 storage of the weights if `int8_weights`, float16 storage with
    the largest matrices in int8, float16 storage alone, float32.
    """
    with torch.no_grad():
        expected = graph(torch.tensor(samples)).numpy()
    model = trace_graph(graph, samples[:1].repeat(2, axis=0), {0: "batch"})
    candidates = [(quantize_graph(model, [samples]), _INT8_TOLERANCE)] if int8 else []
    int8_matrix_model = _pack_weights(model, _encode_int8_matrix)
    if int8_weights:
        int8_weight_model = _pack_weights(int8_matrix_model, _encode_int8_convolution)
        encode_remainder = functools.partial(_encode_float16, min_size=_MIN_REMAINDER_TENSOR_SIZE)
        candidates.append((_pack_weights(int8_weight_model, encode_remainder), _INT8_TOLERANCE))
    if model.ByteSize() > _MIN_FLOAT16_GRAPH_BYTES:
        candidates.append((_pack_weights(int8_matrix_model, _encode_float16), _FLOAT_TOLERANCE))
        candidates.append((_pack_weights(model, _encode_float16), _FLOAT_TOLERANCE))
    candidates.append((model, _FLOAT_TOLERANCE))
    # An encoding that applies to no tensor gives the same bytes as another, which are verified once.
    tolerances: dict[bytes, float] = {}
    for candidate, tolerance in candidates:
        tolerances.setdefault(candidate.SerializeToString(), tolerance)
    for serialized, tolerance in tolerances.items():
        runner = Runner(serialized, "cpu", [samples[:1]])
        max_error = np.abs(np.array(runner.run_unbatched(list(samples))) - expected).max()
        if max_error <= tolerance:
            return serialized
    raise ExportMismatchError(f"The ONNX graph's probabilities differ from the trained model's by {max_error:.3g}.")


def write_weights(directory: Path, graph: bytes, estimator: Any) -> dict[str, str]:
    """Write `graph` to `directory`, and a pickle of `estimator` unless it is None. Returns checksums by file name."""
    return write_files(
        directory, {GRAPH_FILE: graph} | ({} if estimator is None else {ESTIMATOR_FILE: pickle.dumps(estimator)})
    )


def create_provenance(method: str, data: str, terms: str, image_count: int, seed: int, seconds: float) -> Provenance:
    """Return a card's training record, with the installed library versions.

    `data` describes the training set, `terms` is its license, and `seconds` is the training time.
    """
    versions = get_runtime_versions() | {name: importlib.metadata.version(name) for name in ("torch", "scikit-learn")}
    return Provenance(
        method=method, data=data, terms=terms, images=image_count, seed=seed, seconds=round(seconds), versions=versions
    )


def write_examples(directory: Path, images: ImageSet) -> None:
    """Write thumbnails of the first `images` of each class into the model `directory`."""
    for label, class_name in enumerate(images.classes):
        class_directory = directory / EXAMPLES_DIRECTORY / class_name
        class_directory.mkdir(parents=True)
        for file_index, index in enumerate(np.flatnonzero(images.labels == label)[:_EXAMPLES_PER_CLASS].tolist()):
            pixels = open_source(images.sources[index]).opaque(_THUMBNAIL_MAX_EDGE)
            (class_directory / f"{file_index}.jpg").write_bytes(encode_jpeg(pixels, _THUMBNAIL_MAX_EDGE))


def trace_graph(graph: nn.Module, example: Pixels, dynamic_axes: Mapping[int, object]) -> onnx.ModelProto:
    """Trace `graph` on the batch `example`. `dynamic_axes` maps each variable input axis to a name or a `Dim`."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # torch warns about its own internals
        program = torch.onnx.export(
            graph,
            (torch.tensor(example),),
            input_names=["images"],
            output_names=["scores"],
            dynamic_shapes=[dict(dynamic_axes)],
            opset_version=_OPSET,
            verbose=False,
        )
    assert program is not None
    model: onnx.ModelProto = program.model_proto
    # The metadata holds stack traces, which contain paths of the training machine.
    for proto in (model.graph, *model.graph.node, *model.graph.input, *model.graph.output):
        del proto.metadata_props[:]
    del model.graph.value_info[:]
    return model


def _pack_weights(model: onnx.ModelProto, encode: Callable[[np.ndarray], _PackedWeights | None]) -> onnx.ModelProto:
    """Return a copy of `model` that stores each float32 initializer as `encode` returns it, unless that is None.

    onnxruntime folds the added decoding nodes as it loads the graph, so inference still runs in float32.
    """
    packed_model = copy.deepcopy(model)
    graph = packed_model.graph
    for tensor in list(graph.initializer):
        values = numpy_helper.to_array(tensor)
        packed = encode(values) if values.dtype == np.float32 else None
        if packed is None:
            continue
        stored_values, scales = packed
        cast_output = tensor.name
        if scales is not None:
            cast_output = f"{tensor.name}.levels"
            graph.initializer.append(numpy_helper.from_array(scales, f"{tensor.name}.steps"))
            graph.node.insert(0, helper.make_node("Mul", [cast_output, f"{tensor.name}.steps"], [tensor.name]))
        tensor.CopyFrom(numpy_helper.from_array(stored_values, f"{tensor.name}.{8 * stored_values.itemsize}"))
        graph.node.insert(0, helper.make_node("Cast", [tensor.name], [cast_output], to=onnx.TensorProto.FLOAT))
    return packed_model


def _encode_int8_convolution(weights: np.ndarray) -> _PackedWeights | None:
    """Quantize a large pointwise convolution, with a scale for each output channel. Those are most of a MobileNet."""
    if weights.shape[2:] != (1, 1) or weights.size < _MIN_INT8_TENSOR_SIZE:
        return None
    return _quantize_weights(weights, axis=1)


def _encode_int8_matrix(weights: np.ndarray) -> _PackedWeights | None:
    """Quantize a very large matrix, such as an ImageNet classifier, with a scale for each column."""
    return _quantize_weights(weights, axis=0) if weights.ndim == 2 and weights.size >= _MIN_INT8_MATRIX_SIZE else None


def _quantize_weights(weights: np.ndarray, axis: int) -> _PackedWeights:
    scales = np.abs(weights).max(axis=axis, keepdims=True).clip(min=1e-12) / np.float32(127)
    return np.round(weights / scales).astype(np.int8), scales


def _encode_float16(weights: np.ndarray, min_size: int = _MIN_FLOAT16_TENSOR_SIZE) -> _PackedWeights | None:
    """Round a tensor of at least `min_size` values to float16, unless that would overflow."""
    is_eligible = weights.size >= min_size and np.abs(weights).max() < _MAX_FLOAT16_VALUE
    return (weights.astype(np.float16), None) if is_eligible else None
