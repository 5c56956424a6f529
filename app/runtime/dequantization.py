"""Turns an int8 graph back into floats, for a GPU.

The GPU providers have no integer convolutions. They would compute in floats anyway, and leave the rounding between
layers to the CPU, with a copy each way. `onnx` is slow to import, so it is imported only when needed.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from app.runtime.runner import Array

if TYPE_CHECKING:
    from onnx import GraphProto, TensorProto


@dataclass(eq=False, repr=False)
class _Tensor:
    """A tensor with the operator and inputs of the node that computes it, for structural pattern matching."""

    operator: str
    inputs: list[_Tensor]
    name: str
    initializer: TensorProto | None = None

    def read_floats(self) -> Array:
        from onnx import numpy_helper

        assert self.initializer
        return numpy_helper.to_array(self.initializer).astype(np.float32)


def dequantize_graph(graph: bytes) -> bytes:
    """Return the serialized `graph` with activations in float32. Its outputs differ only by the removed rounding."""
    if b"QuantizeLinear" not in graph:
        return graph
    import onnx

    model = onnx.load_from_string(graph)
    if b"MatMulInteger" in graph:
        _replace_linear_layers(model.graph)
        _remove_unused_nodes(model.graph)
    _replace_quantizers(model.graph)
    del model.graph.value_info[:]
    return bytes(model.SerializeToString())


def _replace_linear_layers(graph: GraphProto) -> None:
    """Replace the last node of each quantized linear layer with a MatMul of the layer's input and its real weights.

    A product of the integer levels would overflow in float16.
    """
    from onnx import helper, numpy_helper

    tensors = {tensor.name: _Tensor("constant", [], tensor.name, tensor) for tensor in graph.initializer}
    for node in graph.node:
        inputs = [tensors.get(name) or _Tensor("input", [], name) for name in node.input if name]
        tensors |= {name: _Tensor(node.op_type, inputs, name) for name in node.output}
        output_name = node.output[0]
        if layer := _match_linear_layer(tensors[output_name]):
            input_name, weights = layer
            weights_name = f"{output_name}.weights"
            graph.initializer.append(numpy_helper.from_array(weights, weights_name))
            node.CopyFrom(helper.make_node("MatMul", [input_name, weights_name], [output_name]))


def _match_linear_layer(output: _Tensor) -> tuple[str, Array] | None:
    """Return the name of the input, and the float weights, of the quantized linear layer that computes `output`."""
    match output:
        # One scale for the whole input, as in DINOv2 and in the output of onnxruntime's `quantize_dynamic`.
        case _Tensor("Mul", [_Tensor("Cast", [sums]), _Tensor("Mul", [_Tensor("DynamicQuantizeLinear"), scales])]):
            match sums, scales:
                case _Tensor("MatMulInteger", [_Tensor("DynamicQuantizeLinear", [tokens]), *_]), _Tensor("constant"):
                    return _read_linear_layer(tokens, sums, scales.read_floats())
        # One scale for each token, as in SigLIP.
        case _Tensor("Mul", [_Tensor("Mul", [_Tensor("Cast", [sums]), _Tensor("constant") as scales]), token_scales]):
            match sums:
                case _Tensor(
                    "MatMulInteger", [_Tensor("QuantizeLinear", [_Tensor("Div", [tokens, divisors]), step, _]), *_]
                ) if divisors is token_scales:
                    return _read_linear_layer(tokens, sums, scales.read_floats() / step.read_floats())
    return None


def _read_linear_layer(tokens: _Tensor, sums: _Tensor, weight_scales: Array) -> tuple[str, Array]:
    """Return the name of `tokens`, and the float weights of the MatMulInteger that computes `sums`."""
    levels = sums.inputs[1].read_floats()
    for zero_point in sums.inputs[3:]:
        levels -= zero_point.read_floats()
    return tokens.name, levels * weight_scales


def _remove_unused_nodes(graph: GraphProto) -> None:
    """Delete the nodes and initializers on which no output of `graph` depends."""
    used_names = {output.name for output in graph.output}
    for index, node in reversed(list(enumerate(graph.node))):
        if used_names.isdisjoint(node.output):
            del graph.node[index]
        else:
            used_names.update(node.input)
    for index, tensor in reversed(list(enumerate(graph.initializer))):
        if tensor.name not in used_names:
            del graph.initializer[index]


def _replace_quantizers(graph: GraphProto) -> None:
    """Replace each pair of QuantizeLinear and DequantizeLinear with a Clip, since it may stand for a ReLU.

    Convolutions' weights stay in eight bits here, and are unpacked once as the graph loads.
    """
    from onnx import helper, numpy_helper

    constants = {tensor.name: tensor for tensor in graph.initializer}
    clipped_names = set()
    for node in graph.node:
        output_name = node.output[0]
        if node.op_type == "QuantizeLinear":
            scale, zero_point = (numpy_helper.to_array(constants[name]) for name in node.input[1:])
            integer_range = np.iinfo(zero_point.dtype)
            levels = {f"{output_name}.low": integer_range.min, f"{output_name}.high": integer_range.max}
            for name, level in levels.items():
                bound = np.array(float(scale) * (level - int(zero_point)), np.float32)
                graph.initializer.append(numpy_helper.from_array(bound, name))
            node.CopyFrom(helper.make_node("Clip", [node.input[0], *levels], [output_name]))
            clipped_names.add(output_name)
        elif node.op_type == "DequantizeLinear" and node.input[0] in clipped_names:
            node.CopyFrom(helper.make_node("Identity", [node.input[0]], [output_name]))
