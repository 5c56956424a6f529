"""Builds ONNX graphs node by node, because the service has no framework to export them from."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

INPUT_NAME = "images"

_OPSET = 20
_IR_VERSION = 10


class GraphWriter:
    """A graph under construction, with one input, `INPUT_NAME`. Tensors are referred to by name."""

    def __init__(self) -> None:
        import onnx  # it takes 30 MB of memory, which a server that builds no graph does not need

        self._onnx = onnx
        self._model = onnx.helper.make_model(
            onnx.GraphProto(name="graph"), ir_version=_IR_VERSION, opset_imports=[onnx.helper.make_opsetid("", _OPSET)]
        )
        self._graph = self._model.graph  # built in place, because `make_model` copies its graph
        self.FLOAT = onnx.TensorProto.FLOAT

    def __call__(self, operator: str, *inputs: str | ArrayLike, **attributes: Any) -> str:
        """Add a node with one output, and return that output's name. See `add_node`."""
        return self.add_node(operator, *inputs, output_count=1, **attributes)[0]

    def add_node(self, operator: str, *inputs: str | ArrayLike, output_count: int, **attributes: Any) -> list[str]:
        """Add an `operator` node, and return the names of its outputs. An input that is not a name is a constant."""
        input_names = [value if isinstance(value, str) else self._add_constant(value) for value in inputs]
        output_names = [f"{operator}_{len(self._graph.node)}_{index}" for index in range(output_count)]
        self._graph.node.append(self._onnx.helper.make_node(operator, input_names, output_names, **attributes))
        return output_names

    def add_subgraph(self, serialized_model: bytes, *, without_head: bool = False) -> str:
        """Add the graph of `serialized_model`, fed by this graph's input, and return the name of its output.

        With `without_head`, the output is the input of its last Gemm, and the nodes from there on are dropped.
        """
        subgraph = self._onnx.load_from_string(serialized_model).graph
        output_name = subgraph.output[0].name
        if without_head:
            head_index = max(index for index, node in enumerate(subgraph.node) if node.op_type == "Gemm")
            output_name = subgraph.node[head_index].input[0]
            del subgraph.node[head_index:]
        prefix = f"{len(self._graph.node)}/"
        subgraph = self._onnx.compose.add_prefix_graph(subgraph, prefix)
        self._graph.node.append(self._onnx.helper.make_node("Identity", [INPUT_NAME], [subgraph.input[0].name]))
        self._graph.node.extend(subgraph.node)
        used_names = {name for node in subgraph.node for name in node.input}
        self._graph.initializer.extend(tensor for tensor in subgraph.initializer if tensor.name in used_names)
        return f"{prefix}{output_name}"

    def serialize_model(
        self,
        input_shape: Sequence[int | None],
        output_name: str,
        output_shape: Sequence[int | None],
        input_type: type[np.generic] = np.uint8,
    ) -> bytes:
        """Finish the graph with the float tensor `output_name` as its output, and return the bytes of an ONNX file."""
        helper = self._onnx.helper
        self._graph.node.append(helper.make_node("Identity", [output_name], ["output"]))
        element_type = helper.np_dtype_to_tensor_dtype(np.dtype(input_type))
        self._graph.input.append(helper.make_tensor_value_info(INPUT_NAME, element_type, input_shape))
        self._graph.output.append(helper.make_tensor_value_info("output", self.FLOAT, output_shape))
        return bytes(self._model.SerializeToString())

    def _add_constant(self, values: ArrayLike) -> str:
        name = f"constant_{len(self._graph.initializer)}"
        array = np.asarray(values)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self._graph.initializer.append(self._onnx.numpy_helper.from_array(array, name))
        return name
