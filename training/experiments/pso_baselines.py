"""The baselines that Tang et al. compare their network with, and their pre-processing of CIFAR-10."""

import itertools
import math

import numpy as np
import torch
from torch import Tensor, nn

from training.methods.boltzmann import RBM
from training.methods.contract import Examples

_RBM_BATCH_SIZE = 50
_MIN_POOLING_WEIGHT = 0.01  # with less, the gradient explodes in a window without positive values
_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)
_CONTRAST_REGULARIZER = 10  # gray levels, added to each image's standard deviation
_ZCA_REGULARIZER = 0.1  # added to each eigenvalue


def build_lenet_mask(out_channels: int, in_channels: int) -> Tensor:
    """Return LeNet-5's connection mask, shape (out_channels, in_channels).

    The first `in_channels` outputs each read three adjacent inputs, and the next ones four.
    """
    outputs = torch.arange(out_channels)[:, None]
    offsets = (torch.arange(in_channels) - outputs) % in_channels
    return (offsets < 3 + outputs // in_channels).float()


def build_random_mask(out_channels: int, in_channels: int) -> Tensor:
    """Return `build_lenet_mask` with each row shuffled, so that each output keeps its number of inputs."""
    return build_lenet_mask(out_channels, in_channels).gather(1, torch.rand(out_channels, in_channels).argsort(1))


def build_mlp(examples: Examples, *hidden_sizes: int) -> nn.Sequential:
    """Return an untrained sigmoid multi-layer perceptron for the image size and the classes of `examples`."""
    network = nn.Sequential(nn.Flatten())
    for in_features, out_features in itertools.pairwise(
        [examples.inputs[0].size, *hidden_sizes, len(examples.classes)]
    ):
        network.extend([nn.Linear(in_features, out_features), nn.Sigmoid()])
    return network


def build_deep_belief_network(examples: Examples, seed: int) -> nn.Sequential:
    """Return a perceptron whose two hidden layers are pre-trained as RBMs, each for one epoch on `examples`."""
    network = build_mlp(examples, 200, 100)
    rng = np.random.default_rng(seed)
    visible = examples.inputs.reshape(len(examples), -1) / np.float32(255)
    hidden_layers = [layer for layer in network if isinstance(layer, nn.Linear)][:-1]
    for layer in hidden_layers:
        rbm = RBM(layer.in_features, layer.out_features, rng)
        rbm.train_contrastive_divergence(np.array_split(visible, len(visible) // _RBM_BATCH_SIZE), learning_rate=0.1)
        layer.load_state_dict({"weight": torch.tensor(rbm.weights.T), "bias": torch.tensor(rbm.hidden_bias)})
        visible = rbm.compute_hidden_mean(visible)
    return network


class ReluSoftplus(nn.Module):
    """The activation x for x > 0, and softplus(x) − ln 2 otherwise."""

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.where(inputs > 0, inputs, nn.functional.softplus(inputs) - math.log(2))


class ProbabilityPool(nn.Module):
    """Averages each 2 x 2 window, with weights proportional to the values' positive parts.

    With `stochastic`, training instead samples one value, with probability proportional to its weight.
    """

    def __init__(self, stochastic: bool) -> None:
        super().__init__()
        self.stochastic = stochastic

    def forward(self, maps: Tensor) -> Tensor:
        weights = maps.relu() + _MIN_POOLING_WEIGHT
        if self.stochastic and self.training:
            # The argmax of weight / exponential noise is a sample with probabilities proportional to the weights.
            exponential_noise = -torch.rand_like(maps).log()
            _, indices = nn.functional.max_pool2d(weights.detach() / exponential_noise, 2, return_indices=True)
            samples: Tensor = maps.flatten(2).gather(2, indices.flatten(2)).view(indices.shape)
            return samples
        return nn.functional.avg_pool2d(weights * maps, 2) / nn.functional.avg_pool2d(weights, 2)


def whiten_examples(train: Examples, test: Examples) -> tuple[Examples, Examples]:
    """Convert RGB images to gray, standardize each, and apply ZCA whitening with the statistics of `train`."""
    train_rows = _standardize_gray_images(train)
    eigenvalues, eigenvectors = np.linalg.eigh(np.cov(train_rows.T))
    whitening_matrix = (eigenvectors / np.sqrt(eigenvalues + _ZCA_REGULARIZER) @ eigenvectors.T).astype(np.float32)

    def apply_whitening(examples: Examples) -> Examples:
        rows = (_standardize_gray_images(examples) - train_rows.mean(axis=0)) @ whitening_matrix
        images = 255 * rows.reshape(examples.inputs.shape[:3])  # the networks divide their input by 255
        return Examples(images, examples.labels, examples.classes)

    return apply_whitening(train), apply_whitening(test)


def _standardize_gray_images(examples: Examples) -> np.ndarray:
    gray = (examples.inputs @ _LUMA_WEIGHTS).reshape(len(examples), -1)
    centered = gray - gray.mean(axis=1, keepdims=True)
    return np.asarray(centered / (gray.std(axis=1, keepdims=True) + _CONTRAST_REGULARIZER))
