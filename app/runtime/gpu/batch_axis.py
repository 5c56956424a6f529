"""Rewrites a graph that was exported for one image so that it takes a batch.

Files on disk are left as they are, so the fingerprints of stored embeddings do not change. The rewrite assumes that a
leading 1 in a constant shape is the batch size, so its caller must check that a batch gives the single results.
"""

from typing import TYPE_CHECKING, Any

import numpy as np

from app.runtime.runner import Array

if TYPE_CHECKING:
    from onnx import GraphProto, NodeProto

_BATCH_SIZE_NAME = "batch_axis/size"
_SHAPE_INPUT_INDICES = {"Reshape": 1, "Resize": 3}


def add_batch_axis(graph: bytes) -> bytes:
    """Return the serialized `graph` with a free first axis, if that is fixed at 1. One image gives the same result."""
    import onnx  # slow to import

    model = onnx.load_from_string(graph)
    dimensions = model.graph.input[0].type.tensor_type.shape.dim
    if not dimensions or dimensions[0].dim_value != 1:
        return graph
    _BatchAxisWriter(model.graph).rewrite_nodes()
    for value in (model.graph.input[0], *model.graph.output):
        for dimension in value.type.tensor_type.shape.dim[:1]:
            dimension.dim_param = "batch"
    del model.graph.value_info[:]
    return bytes(model.SerializeToString())


class _BatchAxisWriter:
    def __init__(self, graph: GraphProto) -> None:
        self._graph = graph
        self._nodes: list[NodeProto] = []
        self._constants = {tensor.name: tensor for tensor in graph.initializer}
        self._constants |= {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}

    def rewrite_nodes(self) -> None:
        """Put the input's batch size into constant shapes, and repeat concatenated constants for each row."""
        input_shape = self._add_node("Shape", [self._graph.input[0].name], "batch_axis/input_shape")
        self._add_node("Gather", [input_shape, self._add_integers([0], "batch_axis/index")], _BATCH_SIZE_NAME)
        for node in self._graph.node:
            for index, name in enumerate(node.input):
                if name in self._constants:
                    node.input[index] = self._rewrite_constant(node, index)
            self._nodes.append(node)
        del self._graph.node[:]
        self._graph.node.extend(self._nodes)

    def _rewrite_constant(self, node: NodeProto, index: int) -> str:
        """Return the name of the tensor that replaces the constant input `index` of `node`."""
        from onnx import numpy_helper

        name: str = node.input[index]
        new_name = f"batch_axis/{node.output[0]}/{index}"
        constant = self._constants[name]
        is_shape = _SHAPE_INPUT_INDICES.get(node.op_type) == index
        if is_shape and constant.dims and node.input[0] not in self._constants:
            shape = numpy_helper.to_array(constant)
            if shape[:1].tolist() == [1]:
                return self._add_batch_shape(shape[1:], new_name)
        if node.op_type == "Concat" and node.attribute[0].i != 0 and len(constant.dims) > 1 and constant.dims[0] == 1:
            batch_shape = self._add_batch_shape(list(constant.dims[1:]), f"{new_name}/shape")
            return self._add_node("Expand", [name, batch_shape], new_name)  # such as a class token
        return name

    def _add_batch_shape(self, row_shape: Array | list[int], name: str) -> str:
        return self._add_node("Concat", [_BATCH_SIZE_NAME, self._add_integers(row_shape, f"{name}/row")], name, axis=0)

    def _add_integers(self, values: Array | list[int], name: str) -> str:
        from onnx import numpy_helper

        return self._add_node("Constant", [], name, value=numpy_helper.from_array(np.array(values, np.int64)))

    def _add_node(self, operator: str, input_names: list[str], output_name: str, **attributes: Any) -> str:
        from onnx import helper

        self._nodes.append(helper.make_node(operator, input_names, [output_name], **attributes))
        return output_name
