import itertools

import torch
from torch.nn.utils import parameters_to_vector

from training.methods.quaternion_cnn import (
    PaperQuaternionCNN,
    QuaternionCNN,
    QuaternionConv2d,
    QuaternionLinear,
    QuaternionPool2d,
    compute_quaternion_error,
    compute_rotation_matrices,
)


def compute_hamilton_product(p, q):
    real_part = p[:1] * q[:1] - p[1:] @ q[1:]
    imaginary_part = p[0] * q[1:] + q[0] * p[1:] + torch.linalg.cross(p[1:], q[1:])
    return torch.cat([real_part, imaginary_part])


def rotate_vector(weight, vector):
    """Return w x w* / |w| by quaternion multiplication, as the reference for the layers."""
    pure_quaternion = torch.cat([vector.new_zeros(1), vector])
    conjugate = weight * weight.new_tensor([1, -1, -1, -1])
    return compute_hamilton_product(compute_hamilton_product(weight, pure_quaternion), conjugate)[1:] / weight.norm()


def test_rotation_matrix_matches_quaternion_product():
    for weight, vector in zip(torch.randn(20, 4).double(), torch.randn(20, 3).double(), strict=True):
        torch.testing.assert_close(compute_rotation_matrices(weight) @ vector, rotate_vector(weight, vector))


def test_convolution_sums_quaternion_products_over_flipped_kernel():
    layer = QuaternionConv2d(2, 2, size=2)
    layer.bias.data.normal_()
    inputs = torch.randn(1, 6, 2, 2)
    terms = [
        rotate_vector(layer.weight[1, channel, 1 - y, 1 - x], inputs[0, 3 * channel : 3 * channel + 3, y, x])
        for channel, y, x in itertools.product((0, 1), repeat=3)
    ]
    torch.testing.assert_close(layer(inputs)[0, 3:, 0, 0], sum(terms) + layer.bias[3:])


def test_linear_layer_sums_quaternion_products():
    layer = QuaternionLinear(3, 2)
    inputs = torch.randn(1, 3, 3)
    torch.testing.assert_close(layer(inputs)[0, 1], sum(map(rotate_vector, layer.weight[1], inputs[0], strict=True)))


def test_pooling_treats_imaginary_axes_independently():
    assert QuaternionPool2d(2)(torch.eye(4)[:3].view(1, 3, 2, 2)).flatten().tolist() == [1, 1, 1]


def test_paper_network_gradients_match_finite_differences():
    network = PaperQuaternionCNN(6, 2, widths=(1,)).double()
    images = torch.rand(2, 3, 6, 6).double()
    names = [name for name, _ in network.named_parameters()]

    def compute_loss(*weights):
        outputs = torch.func.functional_call(network, dict(zip(names, weights, strict=True)), images)
        return compute_quaternion_error(outputs, torch.tensor([0, 1]))

    assert torch.autograd.gradcheck(compute_loss, tuple(network.parameters()))


def test_conversion_to_real_convolutions_preserves_outputs():
    network = QuaternionCNN(10).eval()
    images = torch.rand(2, 3, 32, 32)
    torch.testing.assert_close(network.as_real().eval()(images), network(images))


def test_real_baseline_has_over_twice_the_parameters():
    quaternion_count = len(parameters_to_vector(QuaternionCNN(10).parameters()))
    real_count = len(parameters_to_vector(QuaternionCNN(10, real=True).parameters()))
    assert real_count > 2 * quaternion_count
