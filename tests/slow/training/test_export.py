import numpy as np
import onnx
import pytest
import torch

from training.export import ExportMismatchError, export_onnx


def test_export_fails_if_graph_and_model_disagree():
    class ExportDependentNetwork(torch.nn.Module):
        def forward(self, images):
            return images.float() / 255 * (0.5 if torch.onnx.is_in_onnx_export() else 1)

    with pytest.raises(ExportMismatchError):
        export_onnx(ExportDependentNetwork().eval(), np.full((3, 2), 200, np.uint8))


@pytest.mark.parametrize(("gain", "expect_int8"), [(1, True), (5000, False)])
def test_int8_is_used_only_within_tolerance(gain, expect_int8):
    class SensitiveNetwork(torch.nn.Module):
        """Has two channels whose difference is below the resolution of int8."""

        def __init__(self):
            super().__init__()
            self.convolution = torch.nn.Conv2d(1, 2, 2, bias=False)
            self.convolution.weight.data = torch.tensor([1, 1.0005]).view(2, 1, 1, 1).repeat(1, 1, 2, 2)

        def forward(self, images):
            return (gain * self.convolution(images[:, None].float() / 255).flatten(1)).softmax(1)

    samples = np.random.default_rng(0).integers(0, 256, (64, 2, 2), np.uint8)
    nodes = onnx.load_from_string(export_onnx(SensitiveNetwork().eval(), samples, int8=True)).graph.node
    assert ("QuantizeLinear" in {node.op_type for node in nodes}) == expect_int8
