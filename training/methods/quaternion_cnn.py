"""The quaternion CNN of Bao, Mao, Chen, Fang and Qiu. Section and equation numbers refer to the paper.

A pixel is the pure quaternion Ri + Gj + Bk. C quaternion channels are stored as 3C real channels, with each
quaternion's i, j and k adjacent, so an RGB image is one quaternion channel.
"""

import copy
import itertools
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from training.methods.augment import Jitter
from training.methods.backprop import TrainingConfig, backpropagate, compute_squared_error
from training.methods.contract import Examples, Fitted, PixelInputAdapter, Run

_DEFAULT_WIDTHS = (8, 12, 24, 32)
_PAPER_KERNEL_SIZE = 5


def compute_rotation_matrices(weights: Tensor) -> Tensor:
    """Return the matrix of x ↦ w x w* / |w| (eq. 15) for each w = (a, v) in `weights`, from (..., 4) to (..., 3, 3).

    M = [(a² − v·v) I + 2 v vᵀ + 2a [v]×] / |w|, which is a rotation scaled by |w|.
    """
    a, i, j, k = weights.unbind(-1)
    entries = [
        *(a * a + i * i - j * j - k * k, 2 * (i * j - a * k), 2 * (i * k + a * j)),
        *(2 * (i * j + a * k), a * a - i * i + j * j - k * k, 2 * (j * k - a * i)),
        *(2 * (i * k - a * j), 2 * (j * k + a * i), a * a - i * i - j * j + k * k),
    ]
    norms: Tensor = weights.norm(dim=-1, keepdim=True).clamp(min=1e-12)
    return (torch.stack(entries, -1) / norms).reshape(*weights.shape[:-1], 3, 3)


class QuaternionConv2d(nn.Module):
    """Computes s = Σ w x w* / |w| + b over a flipped `size` x `size` kernel (eq. 17).

    `inputs` and `outputs` count quaternion channels: it maps (N, 3 * inputs, H, W) to (N, 3 * outputs, H', W').
    """

    def __init__(self, inputs: int, outputs: int, size: int, stride: int = 1, padding: int = 0) -> None:
        super().__init__()
        self.stride = stride
        self.padding = padding
        self.weight = nn.Parameter(torch.randn(outputs, inputs, size, size, 4) / (2 * size * inputs**0.5))
        self.bias = nn.Parameter(torch.zeros(3 * outputs))

    def forward(self, feature_maps: Tensor) -> Tensor:
        return nn.functional.conv2d(feature_maps, self._build_real_kernel(), self.bias, self.stride, self.padding)

    def as_real(self) -> nn.Conv2d:
        """Return the `nn.Conv2d` that computes the same function."""
        kernel = self._build_real_kernel().detach()
        out_channels, in_channels, size, _ = kernel.shape
        convolution = nn.Conv2d(in_channels, out_channels, size, self.stride, self.padding).to(kernel)
        convolution.load_state_dict({"weight": kernel, "bias": self.bias})
        return convolution

    def _build_real_kernel(self) -> Tensor:
        outputs, inputs, size, _, _ = self.weight.shape
        blocks = compute_rotation_matrices(self.weight.flip(2, 3))
        return blocks.permute(0, 4, 1, 5, 2, 3).reshape(3 * outputs, 3 * inputs, size, size)


class QuaternionPool2d(nn.MaxPool2d):
    """Section 2.6: pools each imaginary axis separately, which in this channel layout is ordinary max pooling."""


class QuaternionLinear(nn.Module):
    """The fully connected layer (eq. 20), from (N, inputs, 3) to (N, outputs, 3)."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(outputs, inputs, 4) / (2 * inputs**0.5))
        self.bias = nn.Parameter(torch.zeros(outputs, 3))

    def forward(self, quaternions: Tensor) -> Tensor:
        return torch.einsum("oiab,nib->noa", compute_rotation_matrices(self.weight), quaternions) + self.bias


class PaperQuaternionCNN(nn.Module):
    """Figure 1: unpadded convolutions with sigmoids and pooling, then a quaternion output layer.

    It maps RGB images (N, 3, side, side) to (N, classes, 3). `widths` has each convolution's quaternion channels.
    """

    def __init__(self, side: int, classes: int, widths: tuple[int, ...] = (6, 12)) -> None:
        super().__init__()
        self.maps = nn.Sequential()
        map_size = side
        for inputs, outputs in itertools.pairwise((1, *widths)):
            self.maps.extend([QuaternionConv2d(inputs, outputs, _PAPER_KERNEL_SIZE), nn.Sigmoid(), QuaternionPool2d(2)])
            map_size = (map_size - _PAPER_KERNEL_SIZE + 1) // 2
        self.output = QuaternionLinear(widths[-1] * map_size**2, classes)

    def forward(self, images: Tensor) -> Tensor:
        feature_maps = self.maps(images).unflatten(1, (-1, 3))
        quaternions = feature_maps.permute(0, 1, 3, 4, 2).flatten(1, 3)
        return torch.sigmoid(self.output(quaternions))


def compute_quaternion_error(outputs: Tensor, labels: Tensor) -> Tensor:
    """Eq. 21: return the squared error of `outputs` (N, K, 3). The target is (1, 1, 1) for the label, and else 0."""
    return compute_squared_error(outputs.permute(2, 0, 1), labels).sum()


class _Centre(nn.Module):
    """Shifts pixel values from [0, 1] to [-0.5, 0.5]."""

    def forward(self, images: Tensor) -> Tensor:
        return images - 0.5


class QuaternionCNN(nn.Module):
    """The tuned network: quaternion convolutions with batch normalization and ReLU, then one real linear layer.

    It maps RGB images (N, 3, H, W) in [0, 1] to logits (N, classes). `widths` has each convolution's quaternion
    channels. With `real=True`, it is the baseline of the same shape with real convolutions.
    """

    def __init__(self, classes: int, widths: tuple[int, ...] = _DEFAULT_WIDTHS, real: bool = False) -> None:
        super().__init__()
        self.features = nn.Sequential(_Centre())
        for index, (inputs, outputs) in enumerate(itertools.pairwise((1, *widths))):
            kernel_size = 4 if index == 0 else 3
            stride = 2 if index == 0 else 1
            if real:
                self.features.append(nn.Conv2d(3 * inputs, 3 * outputs, kernel_size, stride, padding=1))
            else:
                self.features.append(QuaternionConv2d(inputs, outputs, kernel_size, stride, padding=1))
            if index < len(widths) - 1:
                self.features.append(QuaternionPool2d(2))  # the next two layers then process a quarter of the pixels
            self.features.extend([nn.BatchNorm2d(3 * outputs), nn.ReLU(inplace=True)])
        self.features.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten()])
        self.head = nn.Linear(3 * widths[-1], classes)

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.head(self.features(images.contiguous(memory_format=torch.channels_last)))
        return logits

    def as_real(self) -> QuaternionCNN:
        """Return an equivalent copy with real convolutions, so that inference computes no rotation matrices."""
        network = copy.deepcopy(self)
        network.features = nn.Sequential(
            *(layer.as_real() if isinstance(layer, QuaternionConv2d) else layer for layer in network.features)
        )
        return network


@dataclass(frozen=True)
class QuaternionCNNConfig:
    """The training hyperparameters, and the arguments of `QuaternionCNN`."""

    training: TrainingConfig
    widths: tuple[int, ...] = _DEFAULT_WIDTHS
    real: bool = False


PAPER_TRAINING = TrainingConfig(
    epochs=60, batch_size=16, learning_rate=0.1, optimizer="sgd", loss=compute_quaternion_error
)
# Small crops are cheap to train on, and emphasize texture, which bilinear interpolation would blur.
_CROP_JITTER = Jitter(
    zoom=0.15, shift=0.1, crop_fraction=5 / 12, horizontal_flip=True, padding_mode="reflection", interpolation="nearest"
)
TUNED = QuaternionCNNConfig(
    TrainingConfig(
        epochs=240,
        batch_size=32,
        learning_rate=6e-3,
        weight_decay=0.1,
        augment=_CROP_JITTER,
        cut_mix=True,
        min_steps=600,
        bfloat16=True,
    )
)
UNCROPPED_TRAINING = replace(TUNED.training, augment=replace(_CROP_JITTER, crop_fraction=1), cut_mix=False)
# A crop can miss the one detail that distinguishes two classes, so the default for users' images has no crops.
_DEFAULT_CONFIG = QuaternionCNNConfig(replace(UNCROPPED_TRAINING, epochs=100, learning_rate=1.2e-2))


def fit(examples: Examples, run: Run, config: QuaternionCNNConfig = _DEFAULT_CONFIG) -> Fitted:
    """Train a `QuaternionCNN` on `examples`, whose inputs are RGB images, uint8 (N, H, W, 3)."""
    torch.manual_seed(run.seed)
    network = QuaternionCNN(len(examples.classes), config.widths, config.real)
    backpropagate(network, examples, config.training, run)
    return Fitted(PixelInputAdapter(network.as_real()))
