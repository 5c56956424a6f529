"""Joins a model that holds only a head to the bundled MobileNet that it shares, so the weights are stored once."""

from pathlib import Path

from app.runtime.card import Card, build_load_error
from app.runtime.model_directories import BUNDLED_MODELS_DIRECTORY

FEATURES_NAME = "features"
"""The head's first input: the backbone's pooled features, (N, D), before its last ReLU."""
WEIGHTS_NAME = "weights"
"""The head's second input: the weights of the backbone's last Gemm, (D, columns)."""


def read_complete_graph(card: Card, directory: Path) -> bytes:
    """Return the serialized graph of the classifier in `directory`, with its `backbone` in front if it has one."""
    graph = card.read_verified_graph(directory)
    if card.backbone is None:
        return graph
    backbone_directory = BUNDLED_MODELS_DIRECTORY / card.backbone
    try:
        return _attach_head(Card.read(backbone_directory).read_verified_graph(backbone_directory), graph)
    except Exception as error:  # the errors of onnx and protobuf share no base class
        raise build_load_error(card.name, f"its graph does not fit {card.backbone} ({error})") from error


def _attach_head(backbone_graph: bytes, head_graph: bytes) -> bytes:
    import onnx  # slow to import

    model = onnx.load_from_string(backbone_graph)
    head = onnx.load_from_string(head_graph).graph
    nodes = model.graph.node
    relu_index, gemm_index = (
        max(index for index, node in enumerate(nodes) if node.op_type == operator) for operator in ("Relu", "Gemm")
    )
    connections = {FEATURES_NAME: nodes[relu_index].input[0], WEIGHTS_NAME: nodes[gemm_index].input[1]}
    del nodes[relu_index:], model.graph.output[:]
    nodes.extend(onnx.helper.make_node("Identity", [source], [target]) for target, source in connections.items())
    nodes.extend(head.node)
    model.graph.initializer.extend(head.initializer)
    model.graph.output.extend(head.output)
    return bytes(model.SerializeToString())
