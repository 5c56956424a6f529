import numpy as np
import onnx
import pytest

from app.runtime.graph_fingerprint import compute_graph_fingerprint
from app.runtime.graph_writer import INPUT_NAME, GraphWriter

WEIGHTS = np.random.default_rng(0).standard_normal((40, 30), np.float32)


def build_graph(weights=WEIGHTS, activation="Relu", axis=1, *, with_unused_node=False):
    op = GraphWriter()
    if with_unused_node:
        op("Neg", np.ones(3))
    features = op(activation, op("MatMul", op("Cast", INPUT_NAME, to=op.FLOAT), weights))
    return op.serialize_model([1, 40], op("Softmax", features, axis=axis), [1, 30])


def add_metadata(graph):
    model = onnx.load_from_string(graph)
    model.producer_version = "99.0"
    model.graph.node[0].doc_string = "A stack trace"
    return model.SerializeToString()


@pytest.mark.parametrize(
    "graph",
    [build_graph(with_unused_node=True), add_metadata(build_graph()), build_graph(np.nextafter(WEIGHTS, np.inf))],
    ids=["unused node and other names", "metadata", "last bit of every weight"],
)
def test_equivalent_graph_has_same_fingerprint(graph):
    assert graph != build_graph()
    assert compute_graph_fingerprint(graph) == compute_graph_fingerprint(build_graph())


@pytest.mark.parametrize(
    "change",
    [
        {"weights": WEIGHTS * 1.01},
        {"weights": -WEIGHTS},
        {"weights": WEIGHTS[::-1]},
        {"activation": "Tanh"},
        {"axis": 0},
    ],
    ids=["scaled weights", "negated weights", "reordered weights", "operator", "attribute"],
)
def test_different_computation_has_different_fingerprint(change):
    assert compute_graph_fingerprint(build_graph(**change)) != compute_graph_fingerprint(build_graph())
