import numpy as np
import pytest
import torch
from torch import nn

from training.methods.augment import Jitter
from training.methods.backprop import TrainingConfig, backpropagate
from training.methods.contract import Examples, Run


def test_nearest_neighbor_crops_are_contiguous_and_cover_the_image():
    pixel_indices = torch.arange(24 * 24).view(1, 1, 24, 24).expand(300, -1, -1, -1)
    jitter = Jitter(crop_fraction=1 / 3, interpolation="nearest")
    crops = (1000 * jitter(pixel_indices / 1000)).round().long()
    assert crops.shape == (300, 1, 8, 8)
    assert (crops.diff(dim=3) == 1).all()
    assert (crops.diff(dim=2) == 24).all()
    assert len(crops.unique()) > 0.95 * 24 * 24


def test_cut_mix_weights_labels_by_their_fraction_of_the_width():
    labels = np.arange(16) % 2
    uniform_images = np.tile(255 * labels[:, None, None], (1, 1, 8)).astype(np.uint8)
    network = nn.Sequential(nn.Flatten(), nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 2))
    config = TrainingConfig(epochs=600, batch_size=16, learning_rate=0.03, cut_mix=True)
    backpropagate(network, Examples(uniform_images, labels, ("black", "white")), config, Run(device="cpu"))
    mixed_images = torch.ones(9, 8).tril(-1)  # row i has i white pixels on the left
    white_probabilities = network(mixed_images).softmax(1)[:, 1]
    assert white_probabilities.tolist() == pytest.approx(np.linspace(0, 1, 9), abs=0.08)
