from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn.utils import parameters_to_vector

from training.data.handwriting import generate_digits
from training.methods.backprop import backpropagate, compute_squared_error
from training.methods.contract import Examples, Run, to_float_nchw
from training.methods.pso_cnn import ELU, PAPER, SwarmCNN, evaluate_particles, initialize_with_swarms, search_wiring
from training.methods.swarm import Swarm

CPU_RUN = Run(device="cpu")
WITHOUT_SWARMS = replace(PAPER, weight_swarm=None, wiring_swarm=None)


@pytest.fixture(scope="module")
def digit_examples():
    digits = generate_digits(100, 0)
    return Examples(np.array(digits.sources)[:, 9:63:2, 9:63:2], digits.labels, digits.classes)


@pytest.mark.parametrize(
    "cost",
    [
        lambda x: (x - 1).square().sum(1),
        lambda x: 100 * (x[:, 1] - x[:, 0] ** 2) ** 2 + (1 - x[:, 0]) ** 2,
        lambda x: ((x - 1) ** 2 + 10 - 10 * torch.cos(2 * torch.pi * (x - 1))).sum(1),
    ],
    ids=["sphere", "Rosenbrock", "Rastrigin"],
)
def test_continuous_swarm_finds_global_minimum(cost):
    best = Swarm(particles=60, iterations=200).minimize_continuous(cost, start=torch.tensor([-1.5, 2.5]), radius=3)
    assert best.tolist() == pytest.approx([1, 1], abs=0.05)


def test_binary_swarm_minimizes_hamming_distance():
    target = (torch.arange(16) % 3 > 0).float()
    best = Swarm(particles=40, iterations=60).minimize_binary(lambda bits: (bits - target).abs().sum(1), torch.ones(16))
    assert best.tolist() == target.tolist()


def test_inertia_decreases_quadratically():
    assert [Swarm().compute_inertia(iteration) for iteration in (0, 10, 20)] == pytest.approx([0.9, 0.725, 0.2])


def test_elu_matches_torch_and_has_correct_gradient():
    inputs = torch.linspace(-5, 5, 40, dtype=torch.double, requires_grad=True)
    torch.testing.assert_close(ELU()(inputs), torch.nn.functional.elu(inputs))
    assert torch.autograd.gradcheck(ELU(), inputs)


def test_batched_particle_errors_match_separate_networks():
    networks = [SwarmCNN(28, 10, PAPER) for _ in range(3)]
    images = torch.rand(9, 1, 28, 28)
    labels = torch.arange(9)
    for network in networks:
        network.mask.bernoulli_(0.6)
    states = [network.state_dict() for network in networks]
    stacked_state = {name: torch.stack([state[name] for state in states]) for name in states[0]}
    expected = torch.stack([compute_squared_error(network(images), labels) for network in networks])
    torch.testing.assert_close(evaluate_particles(networks[0], stacked_state, images, labels), expected)


def test_wiring_search_removes_connection_that_increases_error():
    network = SwarmCNN(28, 10, replace(PAPER, channels=(3, 2), sigmoid_output=False))
    images = torch.rand(20, 1, 28, 28)
    labels = torch.arange(20) % 10
    network.features[3].weight.data[1, 2] = 5
    network.features[0].bias.data[2] = 2
    initial_error = compute_squared_error(network(images), labels)
    search_wiring(network, images, labels, Swarm())
    assert network.mask[1, 2] == 0
    assert compute_squared_error(network(images), labels) < 0.1 * initial_error


def test_weight_search_lowers_error_and_wiring_search_does_not_raise_it(digit_examples):
    initial = initialize_with_swarms(digit_examples, CPU_RUN, WITHOUT_SWARMS)
    after_weights = initialize_with_swarms(digit_examples, CPU_RUN, replace(PAPER, wiring_swarm=None))
    after_wiring = initialize_with_swarms(digit_examples, CPU_RUN, PAPER)

    def compute_error(network):
        outputs = network(to_float_nchw(torch.tensor(digit_examples.inputs)))
        return compute_squared_error(outputs, torch.tensor(digit_examples.labels)).item()

    assert compute_error(after_weights) < compute_error(initial)
    assert compute_error(after_wiring) <= compute_error(after_weights)
    is_changed = parameters_to_vector(initial.parameters()) != parameters_to_vector(after_weights.parameters())
    assert is_changed.float().mean() > 0.99


def test_backpropagation_updates_only_connected_kernels(digit_examples):
    network = initialize_with_swarms(digit_examples, CPU_RUN, WITHOUT_SWARMS)
    network.mask[::2, ::2] = 0
    initial_kernels = network.features[3].weight.detach().clone()
    backpropagate(network, digit_examples, replace(PAPER.training, epochs=1), CPU_RUN)
    is_updated = (network.features[3].weight != initial_kernels).flatten(2).any(2)
    assert is_updated.tolist() == network.mask.bool().tolist()
