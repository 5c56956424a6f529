import numpy as np
import pytest
import torch

from training.methods.backprop import TrainingConfig, backpropagate
from training.methods.contract import Examples, Run
from training.methods.matrix_network import MatrixLayer, MatrixNetwork


@pytest.mark.parametrize("input_count", [1, 3])
def test_matrix_layer_computes_u_x_v_plus_b(input_count):
    layer = MatrixLayer(node_count=3, height=5, width=4, output_size=2)
    layer.bias.data.normal_()
    matrices = torch.randn(6, input_count, 5, 4)
    torch.testing.assert_close(layer(matrices), layer.left @ matrices @ layer.right + layer.bias)


@pytest.mark.parametrize("bsizes", [(), (3,), (3, 2)])
def test_gradients_match_finite_differences_at_any_depth(bsizes):
    network = MatrixNetwork((5, 4), 2, nodes=2, bsizes=bsizes).double()
    images = torch.rand(2, 1, 5, 4).double()
    names = [name for name, _ in network.named_parameters()]
    assert len(names) == 3 * (len(bsizes) + 1) + 2
    assert torch.autograd.gradcheck(
        lambda *weights: torch.func.functional_call(network, dict(zip(names, weights, strict=True)), images),
        tuple(network.parameters()),
    )


def test_channel_axis_is_optional():
    network = MatrixNetwork((8, 8), 10)
    images = torch.rand(3, 8, 8)
    torch.testing.assert_close(network(images), network(images[:, None]))


def test_shape_error_names_expected_and_actual_shapes():
    with pytest.raises(ValueError, match=r"\(8, 8\), not \(3, 64\)"):
        MatrixNetwork((8, 8), 10)(torch.rand(3, 64))


def test_sgd_momentum_update_matches_the_paper():
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(1, 1, bias=False))
    network[1].weight.data.fill_(1)
    config = TrainingConfig(
        epochs=3,
        batch_size=1,
        learning_rate=0.5,
        optimizer="sgd",
        momentum=0.9,
        loss=lambda outputs, _: outputs.square().sum() / 2,
    )
    backpropagate(network, Examples(np.full((1, 1, 1), 255), np.zeros(1, int), ("a",)), config, Run(device="cpu"))
    expected_weight = 1.0
    update = 0.0
    for _ in range(3):
        update = 0.9 * update - (1 - 0.9) * 0.5 * expected_weight
        expected_weight += update
    assert network[1].weight.item() == pytest.approx(expected_weight)
