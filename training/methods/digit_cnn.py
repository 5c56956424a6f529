"""A compact modern CNN for 28 x 28 digits."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from training.methods.augment import Jitter
from training.methods.backprop import TrainingConfig, backpropagate
from training.methods.contract import Examples, Fitted, PixelInputAdapter, Run

_TRAINING = TrainingConfig(
    epochs=26,
    batch_size=128,
    learning_rate=5e-3,
    weight_decay=0.05,
    augment=Jitter(degrees=10, zoom=0.08, stretch=0.08, shear=0.12, shift=0.04, elastic=0.045, skip_fraction=0.3),
    min_steps=600,
    bfloat16=True,
)
_SCAN_EPOCHS = 14


def _build_block(
    in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1, padding: int = 1
) -> nn.Sequential:
    convolution = nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True))


class DigitCNN(nn.Module):
    """Maps images (N, 1, 28, 28) in [0, 1] to logits (N, class_count).

    Channel counts are multiples of 16, which onnxruntime's blocked CPU kernels need to run at full speed.
    """

    def __init__(self, class_count: int) -> None:
        super().__init__()
        self.features = nn.Sequential(
            _build_block(1, 32, kernel_size=6, stride=2, padding=2),
            _build_block(32, 32),
            _build_block(32, 64, stride=2),
            _build_block(64, 64),
            _build_block(64, 96, stride=2),
            _build_block(96, 128, kernel_size=4, padding=0),
            nn.Flatten(),
        )
        self.head = nn.Sequential(nn.Dropout(0.1), nn.Linear(128, class_count))

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.head(self.features(images))
        return logits


class ScanCNN(nn.Module):
    """As `DigitCNN`, at a fifth of its cost. It is the first stage for scans of plain paper."""

    def __init__(self, class_count: int) -> None:
        super().__init__()
        self.features = nn.Sequential(
            _build_block(1, 16, kernel_size=6, stride=2, padding=2),
            _build_block(16, 32, stride=2),
            _build_block(32, 32),
            _build_block(32, 64, stride=2),
            _build_block(64, 64, kernel_size=4, padding=0),
            nn.Flatten(),
        )
        self.head = nn.Linear(64, class_count)

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.head(self.features(images))
        return logits


def fit_scan_stage(examples: Examples, run: Run) -> Fitted:
    """Train a `ScanCNN` on `examples`, whose inputs are uint8 (N, 28, 28)."""
    return fit(examples, run, replace(_TRAINING, epochs=_SCAN_EPOCHS), ScanCNN)


def fit(
    examples: Examples, run: Run, config: TrainingConfig = _TRAINING, network_class: type[DigitCNN | ScanCNN] = DigitCNN
) -> Fitted:
    """Train a `network_class` on `examples`, whose inputs are uint8 (N, 28, 28)."""
    torch.manual_seed(run.seed)
    network = network_class(len(examples.classes))
    network.to(memory_format=torch.channels_last)
    backpropagate(network, examples, config, run)
    return Fitted(PixelInputAdapter(network))
