"""The CNN of Tang, Liu, Zhang and Zhou, whose initial weights and connections come from two particle swarms.

Layer names are the paper's: convolutions C1 and C3, pooling layers S2 and S4, and the fully connected layer F5.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from training.methods.augment import Jitter
from training.methods.backprop import TrainingConfig, backpropagate, compute_squared_error
from training.methods.contract import Examples, Fitted, PixelInputAdapter, Run, to_float_nchw
from training.methods.swarm import Swarm

_PAPER_SWARM = Swarm()
_KERNEL_SIZE = 5
_C3_WEIGHT = "features.3.weight"
_C3_MASK = "features.3.mask"
_SWARM_BATCH_SIZE = 4  # images; the activations of all particles then fit in the CPU's cache


class ELU(nn.Module):
    """Eq. 1 with α = 1. `nn.ELU` would take half of this small network's time on a CPU."""

    def forward(self, inputs: Tensor) -> Tensor:
        positive_part = inputs.relu()
        return (inputs - positive_part).exp().sub(1).add_(positive_part)


class WiredConv2d(nn.Conv2d):
    """The layer C3: output channel o is connected to input channel i only if `mask[o, i]` is 1."""

    mask: Tensor

    def __init__(self, in_channels: int, out_channels: int, kernel_size: int) -> None:
        super().__init__(in_channels, out_channels, kernel_size)
        self.register_buffer("mask", torch.ones(out_channels, in_channels))

    def forward(self, input: Tensor) -> Tensor:
        return nn.functional.conv2d(input, self.weight * self.mask[..., None, None], self.bias)


@dataclass(frozen=True)
class SwarmCNNConfig:
    """The architecture of `SwarmCNN` and its three training stages. A swarm that is None is skipped."""

    training: TrainingConfig
    channels: tuple[int, int] = (6, 12)
    """The output channels of C1 and C3."""
    hidden_units: int = 120
    """The width of F5. 0 omits the layer."""
    activation: Callable[[], nn.Module] = ELU
    pooling: Callable[[], nn.Module] = lambda: nn.AvgPool2d(2)
    sigmoid_output: bool = False
    """Squared error penalizes a linear output for exceeding its target, which doubles the error rate."""
    weight_swarm: Swarm | None = _PAPER_SWARM
    wiring_swarm: Swarm | None = _PAPER_SWARM
    swarm_sample_size: int = 2000
    """The number of training images on which the particles are evaluated."""


class SwarmCNN(nn.Module):
    """Figure 1. Maps gray images (N, 1, side, side) in [0, 1] to class scores (N, classes)."""

    def __init__(self, side: int, classes: int, config: SwarmCNNConfig) -> None:
        super().__init__()
        c1_channels, c3_channels = config.channels
        s2_size = (side - _KERNEL_SIZE + 1) // 2
        s4_size = (s2_size - _KERNEL_SIZE + 1) // 2
        feature_count = c3_channels * s4_size**2
        self.features = nn.Sequential(
            *(nn.Conv2d(1, c1_channels, _KERNEL_SIZE), config.activation(), config.pooling()),
            *(WiredConv2d(c1_channels, c3_channels, _KERNEL_SIZE), config.activation(), config.pooling()),
            nn.Flatten(),
        )
        if config.hidden_units:
            self.features.extend([nn.Linear(feature_count, config.hidden_units), config.activation()])
        self.head = nn.Linear(config.hidden_units or feature_count, classes)
        self.output = nn.Sigmoid() if config.sigmoid_output else nn.Identity()
        if config.sigmoid_output:
            # Start each output at 1 / classes. From 0.5, the first updates would saturate all of them.
            nn.init.constant_(self.head.bias, -math.log(classes - 1))

    @property
    def mask(self) -> Tensor:
        """The connections from S2 to C3, shape (C3 channels, C1 channels)."""
        return self.get_buffer(_C3_MASK)

    def forward(self, images: Tensor) -> Tensor:
        outputs: Tensor = self.output(self.head(self.features(images)))
        return outputs


@torch.no_grad()
def evaluate_particles(network: SwarmCNN, overrides: dict[str, Tensor], images: Tensor, labels: Tensor) -> Tensor:
    """Return each particle's squared error on `images` and `labels`, shape (particles,).

    `overrides` replaces entries of `network.state_dict()` with tensors that have a leading particle axis. All
    particles run in one pass, as grouped convolutions and batched matrix products.
    """
    particle_count = len(next(iter(overrides.values())))
    state = {name: tensor.expand(particle_count, *tensor.shape) for name, tensor in network.state_dict().items()}
    state |= overrides
    state[_C3_WEIGHT] = state[_C3_WEIGHT] * state[_C3_MASK][..., None, None]
    layers = {f"features.{index}": layer for index, layer in enumerate(network.features)} | {"head": network.head}
    outputs = []
    for batch in images.split(_SWARM_BATCH_SIZE):
        values = batch.clone(memory_format=torch.channels_last)  # the fastest layout for pooling
        for name, layer in layers.items():
            if isinstance(layer, nn.Conv2d):
                weight = state[f"{name}.weight"].flatten(0, 1)
                bias = state[f"{name}.bias"].flatten()
                values = nn.functional.conv2d(values, weight, bias, groups=values.shape[1] // layer.in_channels)
            elif isinstance(layer, nn.Flatten):
                values = values.reshape(len(values), particle_count, -1).transpose(0, 1)
            elif isinstance(layer, nn.Linear):
                values = torch.baddbmm(state[f"{name}.bias"][:, None], values, state[f"{name}.weight"].mT)
            else:
                values = layer(values)
        outputs.append(values)
    return compute_squared_error(network.output(torch.cat(outputs, 1)), labels)


def search_weights(network: SwarmCNN, images: Tensor, labels: Tensor, swarm: Swarm) -> None:
    """Stage 1: set all weights of `network` to those with the lowest error on `images` (N, 1, H, W) and `labels`.

    `swarm` starts around the current weights, within each tensor's mean absolute value.
    """
    weights = {name: weight.detach() for name, weight in network.named_parameters()}

    def compute_costs(positions: Tensor) -> Tensor:
        columns = positions.split([weight.numel() for weight in weights.values()], dim=1)
        overrides = {name: part.unflatten(1, weights[name].shape) for name, part in zip(weights, columns, strict=True)}
        return evaluate_particles(network, overrides, images, labels)

    radius = parameters_to_vector(weight.abs().mean().expand_as(weight).clone() for weight in weights.values())
    best_weights = swarm.minimize_continuous(compute_costs, parameters_to_vector(weights.values()), radius)
    vector_to_parameters(best_weights.clone(), network.parameters())


def search_wiring(network: SwarmCNN, images: Tensor, labels: Tensor, swarm: Swarm) -> None:
    """Stage 2: set `network.mask` to the connections with the lowest error on `images` (N, 1, H, W) and `labels`.

    `swarm` starts around the current mask. Every channel of C3 keeps at least one input.
    """

    def compute_costs(positions: Tensor) -> Tensor:
        masks = positions.unflatten(1, network.mask.shape)
        errors = evaluate_particles(network, {_C3_MASK: masks}, images, labels)
        has_disconnected_channel = masks.sum(2).amin(1) == 0
        return errors.masked_fill(has_disconnected_channel, torch.inf)

    best_mask = swarm.minimize_binary(compute_costs, network.mask.flatten())
    network.mask.copy_(best_mask.view_as(network.mask))


def initialize_with_swarms(examples: Examples, run: Run, config: SwarmCNNConfig) -> SwarmCNN:
    """Return a new network after stages 1 and 2, which run on a random sample of `examples`."""
    torch.manual_seed(run.seed)
    network = SwarmCNN(examples.inputs.shape[1], len(examples.classes), config).to(run.device).eval()
    sample = examples[torch.randperm(len(examples))[: config.swarm_sample_size].numpy()]
    images = to_float_nchw(torch.tensor(sample.inputs, device=run.device))
    labels = torch.tensor(sample.labels, device=run.device)
    if config.weight_swarm:
        search_weights(network, images, labels, config.weight_swarm)
    if config.wiring_swarm:
        search_wiring(network, images, labels, config.wiring_swarm)
    return network


PAPER = SwarmCNNConfig(
    TrainingConfig(epochs=10, batch_size=50, learning_rate=1.0, optimizer="sgd", loss=compute_squared_error),
    sigmoid_output=True,
)
TUNED = SwarmCNNConfig(
    TrainingConfig(
        epochs=10,
        batch_size=50,
        learning_rate=4e-3,
        weight_decay=0.05,
        augment=Jitter(degrees=8, zoom=0.08, shear=0.1, shift=0.04),
        min_steps=1500,
    ),
    channels=(8, 16),
    pooling=lambda: nn.MaxPool2d(2),
)


def fit(examples: Examples, run: Run, config: SwarmCNNConfig = TUNED) -> Fitted:
    """Run both swarms and then back-propagation on `examples`, whose inputs are square gray images, uint8."""
    network = initialize_with_swarms(examples, run, config)
    network.to(memory_format=torch.channels_last)
    backpropagate(network, examples, config.training, run)
    return Fitted(PixelInputAdapter(network))
