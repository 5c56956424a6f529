"""Writes minimal model directories."""

from onnx import TensorProto, helper

from app.runtime.card import GraphCard, compute_checksum


def write_model(home, name, kind, **fields):
    """Write a cast-only model to `home`/models/`name` and return the directory. `fields` override its card."""
    pixels = helper.make_tensor_value_info("pixels", TensorProto.UINT8, [1, "height", "width"])
    floats = helper.make_tensor_value_info("floats", TensorProto.FLOAT, [1, "height", "width"])
    graph = helper.make_graph([helper.make_node("Cast", ["pixels"], ["floats"], to=1)], name, [pixels], [floats])
    data = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10).SerializeToString()
    directory = home / "models" / name
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "model.onnx").write_bytes(data)
    fields = {"task": "digits", "description": "first", "input_shapes": [(1, 8, 16), (1, 32, 32)]} | fields
    GraphCard(kind=kind, name=name, checksums={"model.onnx": compute_checksum(data)}, **fields).write(directory)
    return directory
