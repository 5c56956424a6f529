"""Identifies what an ONNX graph computes, whichever library versions wrote its file."""

import numpy as np

from app.runtime.card import compute_checksum
from app.runtime.runner import Array


def compute_graph_fingerprint(serialized_model: bytes) -> str:
    """Return a hash of the operators, attributes and constants on which the first output of the model depends.

    Tensor names, node order, metadata, unused nodes and the last bits of floating-point constants do not affect it.
    """
    import onnx  # slow to import, and rarely needed

    graph = onnx.load_from_string(serialized_model).graph
    digests = {tensor.name: _describe_constant(onnx.numpy_helper.to_array(tensor)) for tensor in graph.initializer}
    for node in graph.node:  # in topological order
        attributes = sorted((item.name, onnx.helper.get_attribute_value(item)) for item in node.attribute)
        inputs = [digests.get(name, "input" if name else "omitted") for name in node.input]
        for index, name in enumerate(node.output):
            digests[name] = compute_checksum(repr((node.op_type, attributes, inputs, index)).encode())
    return digests[graph.output[0].name]


def _describe_constant(array: Array) -> str:
    """Return the type, shape and a digest of `array`.

    Floats that were computed as the graph was built differ in their last bits between libraries and CPUs. So they
    are summarized by position-weighted sums of their positive and negative values, to four significant digits.
    """
    if array.dtype.kind != "f":
        return f"{array.dtype} {array.shape} {compute_checksum(array.tobytes())}"
    weighted = array.ravel() * np.linspace(1, 2, array.size)
    return f"{array.dtype} {array.shape} {weighted[weighted > 0].sum():.3e} {weighted[weighted < 0].sum():.3e}"
