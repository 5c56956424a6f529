import numpy as np
import onnx
import pytest

from app.runtime.face_graphs import adapt_embedder
from app.runtime.graph_writer import INPUT_NAME, GraphWriter
from app.runtime.runner import Runner

RNG = np.random.default_rng(0)
CROP = RNG.integers(256, size=(1, 112, 112, 3), dtype=np.uint8)
WEIGHTS = RNG.normal(size=(16, 3, 28, 28))


@pytest.mark.parametrize(
    ("slope_shape", "is_replaced"), [((16, 1, 1), True), ((1, 16, 1, 1), True), ((1,), False), ((4,), False)]
)
def test_adapted_embedder_equals_original_with_prelu(slope_shape, is_replaced):
    op = GraphWriter()
    slopes = np.random.default_rng(1).uniform(-0.5, 1.5, slope_shape)
    planes = op("PRelu", op("Conv", INPUT_NAME, WEIGHTS, strides=[28, 28]), slopes)
    graph = op.serialize_model([1, 3, 112, 112], op("Flatten", planes), [1, 256], np.float32)
    normalized = ((CROP.transpose(0, 3, 1, 2) - 127.5) / 128).astype(np.float32)
    expected = Runner(graph, "cpu", [normalized]).run(normalized)[0]

    adapted = adapt_embedder(graph, 127.5, 128)

    assert Runner(adapted, "cpu", [CROP]).run(CROP)[0] == pytest.approx(expected, abs=1e-3)
    assert ("PRelu" not in {node.op_type for node in onnx.load_from_string(adapted).graph.node}) == is_replaced
