"""A frozen MobileNetV3, pretrained on ImageNet, with the ridge regression head that few-shot models use."""

import numpy as np
import timm
import torch
from timm.data.constants import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn

from app.evaluation.ridge import Ridge
from training.methods.contract import Examples, Fitted, Run, constant, to_float_nchw

LARGE_WEIGHTS = "mobilenetv3_large_100.ra_in1k"
SMALL_WEIGHTS = "mobilenetv3_small_100.lamb_in1k"


class Backbone(nn.Module):
    """Maps uint8 images (N, H, W, 3) to L2-normalized features (N, D).

    `weights` names a timm model. If `input_size` is set, images are first resized to that many pixels square.
    """

    def __init__(self, weights: str = LARGE_WEIGHTS, input_size: int | None = None) -> None:
        super().__init__()
        self.input_size = input_size
        self.network = timm.create_model(weights, pretrained=True, num_classes=0)
        self.mean = constant(np.reshape(IMAGENET_DEFAULT_MEAN, (3, 1, 1)))
        self.deviation = constant(np.reshape(IMAGENET_DEFAULT_STD, (3, 1, 1)))
        self.eval()

    def forward(self, images: Tensor) -> Tensor:
        planes = to_float_nchw(images)
        if self.input_size:
            planes = nn.functional.interpolate(planes, self.input_size, mode="bilinear")
        features = self.network((planes - self.mean) / self.deviation)
        # Square roots keep a few large features from dominating the distance between two images.
        return nn.functional.normalize(features.relu().sqrt())


class _LinearHead(nn.Module):
    def __init__(self, weights: np.ndarray) -> None:
        super().__init__()
        self.weights = constant(weights)
        self.bias = constant(np.zeros(weights.shape[1]))

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        # This becomes the graph's last Gemm, where few-shot models cut the graph to get its features.
        return torch.addmm(self.bias, features, self.weights), features


def fit(examples: Examples, run: Run) -> Fitted:
    """Fit the head on `examples`, whose inputs are `Backbone` features."""
    return Fitted(_LinearHead(Ridge(examples.inputs, examples.labels, len(examples.classes)).weights))
