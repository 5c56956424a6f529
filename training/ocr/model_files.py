"""Exports the detector and the recognizer as model directories, and loads their weights for further training."""

import functools
import io
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from torch import Tensor, nn

from app.errors import InvalidOptionError
from app.ocr.alphabet import ALPHABET, FRAME_WIDTH, LINE_IMAGE_HEIGHT
from app.ocr.line_batches import stack_line_images
from app.runtime.card import GRAPH_FILE, GraphCard, Provenance, ReaderCard, compute_checksum
from app.runtime.runner import Array, Runner
from app.runtime.staging import write_files
from app.vision.decode import Pixels
from training import export
from training.ocr.calibration import DEFAULT_CORRECTNESS_CALIBRATION, DEFAULT_WRITING_CALIBRATION
from training.ocr.networks import DetectorNetwork, RecognizerNetwork
from training.quantization import quantize_graph

_WEIGHTS_FILE = "weights.npz"
"""The recognizer's state dict before quantization, from which fine-tuning starts."""
_CONFIDENCE_THRESHOLD = 0.75
"""About the lowest at which under 4% of the hard validation numbers are wrong without a `?`."""

_DETECTOR_INPUT_SHAPES = [(1, 64, 256), *((1, size, size) for size in (128, 256, 640, 1280, 2048))]
# The batch sizes and widths that CUDA pads to, from small to large. They also limit the size of a batch on any device.
_RECOGNIZER_BATCHES = ((1, 256), (8, 256), (8, 1024), (64, 256), (512, 128), (256, 256), (64, 1024), (24, 2560))
_RECOGNIZER_INPUT_SHAPES = [(line_count, LINE_IMAGE_HEIGHT, width) for line_count, width in _RECOGNIZER_BATCHES]
_SAMPLE_WIDTH = 192
_NEW_CLASS_BIAS = -5
_KERNEL_RMS = 0.1  # typical after training; with the learning rate, it sets the relative size of an update
_QUANTIZED_OPERATORS = ("Conv", "Relu", "Add", "Resize")
_MIN_COMPARED_PROBABILITY = 0.01
_MAX_QUANTIZATION_ERROR = 0.03  # the mean absolute change of the compared probabilities


def export_detector(
    directory: Path, network: DetectorNetwork, images: Sequence[Pixels], provenance: Provenance
) -> None:
    """Write the quantized `network` and a card with `provenance` to `directory`.

    `images` are sample inputs of equal shape, which determine the quantization ranges.
    """
    axes = {1: 16 * torch.export.Dim("rows", min=2), 2: 16 * torch.export.Dim("columns", min=2)}
    graph = _export_quantized_graph(network, np.array(images), axes, lambda maps: maps[:, 0].sigmoid())
    GraphCard(
        kind="detector",
        name=directory.name,
        task="digits",
        description="Finds the characters on a page",
        input_shapes=_DETECTOR_INPUT_SHAPES,
        training=provenance,
        checksums=write_files(directory, {GRAPH_FILE: graph}),
    ).write(directory)


def export_recognizer(
    directory: Path,
    network: RecognizerNetwork,
    line_images: Sequence[Pixels],
    detector_name: str,
    provenance: Provenance,
) -> ReaderCard:
    """Write the quantized `network`, its unquantized weights and an uncalibrated card to `directory`.

    `line_images` are sample inputs of any width, which determine the quantization ranges. The card, which is
    returned, records `detector_name` and `provenance`.
    """
    samples = stack_line_images(line_images, _SAMPLE_WIDTH)
    axes = {0: torch.export.Dim("lines"), 2: FRAME_WIDTH * torch.export.Dim("frames", min=2)}
    softmax_network = nn.Sequential(network, nn.Softmax(-1)).eval()
    graph = _export_quantized_graph(softmax_network, samples, axes, lambda frames: frames[..., 1:])
    # The convolution kernels are stored as float16.
    arrays = {
        name: (tensor.half() if tensor.ndim == 4 else tensor).numpy() for name, tensor in network.state_dict().items()
    }
    weights = io.BytesIO()
    np.savez_compressed(weights, allow_pickle=False, **arrays)
    card = ReaderCard(
        name=directory.name,
        task="digits",
        description="Reads lines of numbers",
        input_shapes=_RECOGNIZER_INPUT_SHAPES,
        alphabet=ALPHABET,
        finder=detector_name,
        threshold=_CONFIDENCE_THRESHOLD,
        calibration=DEFAULT_CORRECTNESS_CALIBRATION,
        writing=DEFAULT_WRITING_CALIBRATION,
        training=provenance,
        checksums=write_files(directory, {GRAPH_FILE: graph, _WEIGHTS_FILE: weights.getvalue()}),
    )
    card.write(directory)
    return card


def load_recognizer(directory: Path, card: ReaderCard) -> RecognizerNetwork:
    """Load the unquantized weights in `directory`. Raise unless they match the checksum in `card`."""
    file = directory / _WEIGHTS_FILE
    if not file.exists() or compute_checksum(file.read_bytes()) != card.checksums.get(_WEIGHTS_FILE):
        raise InvalidOptionError(f"Model '{card.name}' cannot be fine-tuned: {file} is missing or fails its checksum.")
    network = RecognizerNetwork()
    with np.load(file) as arrays:
        state = {name: torch.tensor(array) for name, array in arrays.items()}
    # The classes that the stored model lacks start out improbable.
    missing_count = len(ALPHABET) - len(card.alphabet)
    state["head.weight"] = nn.functional.pad(state["head.weight"], (0, 0, 0, 0, 0, 0, 0, missing_count))
    state["head.bias"] = nn.functional.pad(state["head.bias"], (0, missing_count), value=_NEW_CLASS_BIAS)
    network.load_state_dict(state)
    return network


@torch.no_grad()
def load_detector(directory: Path, sample_images: Tensor) -> DetectorNetwork:
    """Rebuild a trainable detector from the quantized graph in `directory`.

    The export folds each batch normalization into its convolution. It is restored from the statistics of that
    convolution's output on `sample_images` (N, H, W), so that the network computes the same function.
    """
    network = DetectorNetwork().eval()
    convolutions = [module for module in network.modules() if isinstance(module, nn.Conv2d)]
    normalizations = [module for module in network.modules() if isinstance(module, nn.BatchNorm2d)]
    *hidden_layers, (head_weight, head_bias) = _read_convolutions(onnx.load(directory / GRAPH_FILE).graph)
    network.head.load_state_dict({"weight": head_weight, "bias": head_bias})
    for convolution, normalization, (weight, bias) in zip(
        convolutions[:-1], normalizations, hidden_layers, strict=True
    ):
        scale = weight.flatten(1).square().mean(1).sqrt().clamp(min=1e-6) / _KERNEL_RMS
        convolution.weight.copy_(weight / scale[:, None, None, None])
        normalization.register_forward_pre_hook(functools.partial(_restore_normalization, scale=scale, bias=bias))
    network(sample_images)
    restored = DetectorNetwork()  # without the hooks
    restored.load_state_dict(network.state_dict())
    return restored


def _restore_normalization(normalization: nn.Module, inputs: tuple[Tensor], *, scale: Tensor, bias: Tensor) -> None:
    """Set `normalization` to the statistics of `inputs`, such that it computes `scale` * input + `bias`."""
    variance, mean = torch.var_mean(inputs[0], dim=(0, 2, 3))
    weight = scale * (variance + 1e-5).sqrt()
    state = {"running_mean": mean, "running_var": variance, "weight": weight, "bias": bias + scale * mean}
    normalization.load_state_dict(state, strict=False)


def _read_convolutions(graph: onnx.GraphProto) -> list[tuple[Tensor, Tensor]]:
    """Return the dequantized weight and bias of each convolution of `graph`, in execution order."""
    tensors = {tensor.name: torch.tensor(numpy_helper.to_array(tensor).astype("f")) for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "DequantizeLinear" and node.input[0] in tensors:
            values, scale = tensors[node.input[0]], tensors[node.input[1]]  # Weights have a zero point of 0.
            tensors[node.output[0]] = values * scale.reshape(-1, *[1] * (values.ndim - 1))
    return [(tensors[node.input[1]], tensors[node.input[2]]) for node in graph.node if node.op_type == "Conv"]


def run_torch_network(network: nn.Module, image: Pixels) -> Array:
    """Return the output of `network` for one `image` (H, W), without a batch axis."""
    with torch.no_grad():
        batch = torch.tensor(image[None], device=next(network.parameters()).device)
        return np.asarray(network(batch)[0].cpu())


def _export_quantized_graph(
    network: nn.Module, samples: Pixels, dynamic_axes: dict[int, Any], get_probabilities: Callable[[Tensor], Tensor]
) -> bytes:
    """Return `network` as a serialized 8-bit ONNX graph, checked against `network` on `samples` (N, H, W).

    `get_probabilities` selects the values to compare from a batch of outputs.
    """
    model = export.trace_graph(network.cpu(), samples[: 2 if 0 in dynamic_axes else 1], dynamic_axes)
    # The last layer stays in floating point: its outputs differ too much in range to share one scale.
    last_layer = [node.name for node in model.graph.node if node.op_type == "Conv"][-1]
    batches = [sample[None] for sample in samples]
    graph: bytes = quantize_graph(model, batches, _QUANTIZED_OPERATORS, [last_layer]).SerializeToString()
    runner = Runner(graph, "cpu", [samples[:1]])
    expected = get_probabilities(torch.tensor(np.array([run_torch_network(network, sample) for sample in samples])))
    actual = get_probabilities(torch.tensor(np.array([runner.run(batch)[0][0] for batch in batches])))
    error = float((expected - actual).abs()[expected > _MIN_COMPARED_PROBABILITY].mean())
    if error > _MAX_QUANTIZATION_ERROR:
        raise export.ExportMismatchError(
            f"The ONNX graph's probabilities differ from the trained model's by {error:.3g} on average; "
            f"the limit is {_MAX_QUANTIZATION_ERROR}."
        )
    return graph
