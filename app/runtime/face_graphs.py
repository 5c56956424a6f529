"""Edits a face pack's ONNX graphs as they load. `onnx` is slow to import, so it is imported only when needed."""

from typing import TYPE_CHECKING

import numpy as np

from app.vision.faces import FACE_CROP_SIZE

if TYPE_CHECKING:
    from onnx import GraphProto

_MIN_CONSTANT_WEIGHTS_IR_VERSION = 4  # earlier versions require every initializer to be an input
_PLANES_NAME = "rgb_planes"


def adapt_embedder(graph: bytes, pixel_mean: float, pixel_std: float) -> bytes:
    """Return the serialized `graph`, with its normalized float NCHW input as uint8 RGB NHWC, and one output row.

    SFace's file also lists its weights as inputs, which prevents onnxruntime from folding and fusing their layers.
    """
    import onnx
    from onnx import helper, numpy_helper

    model = onnx.load_from_string(graph)
    model.ir_version = max(model.ir_version, _MIN_CONSTANT_WEIGHTS_IR_VERSION)
    for name, value in (("rgb_mean", pixel_mean), ("rgb_std", pixel_std)):
        model.graph.initializer.append(numpy_helper.from_array(np.array(value, np.float32), name))
    _expand_prelu_nodes(model.graph)
    original_input = _replace_input(model.graph, FACE_CROP_SIZE, FACE_CROP_SIZE)
    model.graph.node.insert(2, helper.make_node("Sub", [_PLANES_NAME, "rgb_mean"], ["rgb_centered"]))
    model.graph.node.insert(3, helper.make_node("Div", ["rgb_centered", "rgb_std"], [original_input]))
    model.graph.initializer.append(numpy_helper.from_array(np.array([1, -1], np.int64), "embedding_row_shape"))
    reshape_inputs = [model.graph.output[0].name, "embedding_row_shape"]
    model.graph.node.append(helper.make_node("Reshape", reshape_inputs, ["embedding_row"]))
    del model.graph.output[:]
    model.graph.output.append(helper.make_tensor_value_info("embedding_row", onnx.TensorProto.FLOAT, [1, None]))
    return bytes(model.SerializeToString())


def adapt_detector(graph: bytes) -> bytes:
    """Return the serialized YuNet `graph`, with its 640 x 640 float BGR NCHW input as uint8 RGB NHWC of any size."""
    import onnx
    from onnx import helper

    model = onnx.load_from_string(graph)
    model.ir_version = max(model.ir_version, _MIN_CONSTANT_WEIGHTS_IR_VERSION)
    model.graph.initializer.append(helper.make_tensor("bgr_order", onnx.TensorProto.INT64, [3], [2, 1, 0]))
    original_input = _replace_input(model.graph, "height", "width")
    model.graph.node.insert(2, helper.make_node("Gather", [_PLANES_NAME, "bgr_order"], [original_input], axis=1))
    del model.graph.value_info[:]
    for output in model.graph.output:
        output.type.tensor_type.shape.dim[1].dim_param = f"{output.name}_cells"
    return bytes(model.SerializeToString())


def _expand_prelu_nodes(graph: GraphProto) -> None:
    """Replace each PReLU that has a constant slope a for each channel with x + (1 - a) * relu(-x).

    onnxruntime's PRelu is slow on the CPU, and needs its input converted from the convolutions' blocked layout and
    back. As depthwise convolutions, the two products stay in that layout and fuse with the Relu and the Add.
    """
    from onnx import helper, numpy_helper

    initializers = {initializer.name: initializer for initializer in graph.initializer}
    for index, node in reversed(list(enumerate(graph.node))):
        if node.op_type != "PRelu" or node.input[1] not in initializers:
            continue
        slopes = numpy_helper.to_array(initializers[node.input[1]])
        channel_count = slopes.size
        if channel_count == 1 or slopes.shape[-3:] != (channel_count, 1, 1):
            continue
        source = node.input[0]
        output = node.output[0]
        gains = 1 - slopes.reshape(channel_count, 1, 1, 1)
        graph.initializer.append(numpy_helper.from_array(-np.ones_like(gains), f"{output}/signs"))
        graph.initializer.append(numpy_helper.from_array(gains, f"{output}/gains"))
        replacements = [
            helper.make_node("Conv", [source, f"{output}/signs"], [f"{output}/negated"], group=channel_count),
            helper.make_node("Relu", [f"{output}/negated"], [f"{output}/rectified"]),
            helper.make_node(
                "Conv", [f"{output}/rectified", f"{output}/gains"], [f"{output}/scaled"], group=channel_count
            ),
            helper.make_node("Add", [f"{output}/scaled", source], [output]),
        ]
        del graph.node[index]
        for replacement in reversed(replacements):
            graph.node.insert(index, replacement)


def _replace_input(graph: GraphProto, height: int | str, width: int | str) -> str:
    """Give `graph` one uint8 RGB NHWC input, whose float planes the first two nodes put in `_PLANES_NAME`.

    Return the name of the original input, which the caller must compute.
    """
    from onnx import TensorProto, helper

    initializer_names = {initializer.name for initializer in graph.initializer}
    (original_input,) = (value.name for value in graph.input if value.name not in initializer_names)
    del graph.input[:]
    graph.input.append(helper.make_tensor_value_info("rgb_pixels", TensorProto.UINT8, [1, height, width, 3]))
    graph.node.insert(0, helper.make_node("Cast", ["rgb_pixels"], ["rgb_float"], to=TensorProto.FLOAT))
    graph.node.insert(1, helper.make_node("Transpose", ["rgb_float"], [_PLANES_NAME], perm=[0, 3, 1, 2]))
    return str(original_input)
