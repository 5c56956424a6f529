"""The detector and recognizer networks. Both are fully convolutional, so they run on every provider at any size.

The modules' attribute names are the keys of stored checkpoints and of every `weights.npz`, so they must not change.
"""

import torch
from torch import Tensor, nn

from app.ocr.alphabet import ALPHABET, LINE_IMAGE_HEIGHT
from app.vision.contrast import NEUTRAL_CONTRAST

type Size2d = int | tuple[int, int]


def _build_conv_block(
    in_channels: int,
    out_channels: int,
    kernel_size: Size2d = 3,
    stride: Size2d = 1,
    padding: Size2d = 1,
    dilation: Size2d = 1,
) -> nn.Sequential:
    convolution = nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True))


class _ResidualBlock(nn.Module):
    def __init__(self, channels: int, kernel_size: Size2d = 3, padding: Size2d = 1, dilation: Size2d = 1) -> None:
        super().__init__()
        self.layer = _build_conv_block(channels, channels, kernel_size, 1, padding, dilation)

    def forward(self, features: Tensor) -> Tensor:
        total: Tensor = features + self.layer(features)
        return total


class DetectorNetwork(nn.Module):
    """A small U-Net. Maps `compute_local_contrast` images (N, H, W), with H and W multiples of 16, to the output maps
    (N, 10, H / 4, W / 4) that `app.ocr.detector.DetectorFunction` describes."""

    def __init__(self) -> None:
        super().__init__()
        self.quarter = nn.Sequential(
            _build_conv_block(1, 16, 4, 2), _build_conv_block(16, 32, stride=2), _ResidualBlock(32)
        )
        self.eighth = nn.Sequential(_build_conv_block(32, 64, stride=2), _ResidualBlock(64), _ResidualBlock(64))
        self.sixteenth = nn.Sequential(
            _build_conv_block(64, 96, stride=2),
            _ResidualBlock(96),
            _ResidualBlock(96, padding=2, dilation=2),
            _build_conv_block(96, 64, 1, padding=0),
        )
        self.back_to_eighth = nn.Sequential(_ResidualBlock(64), _build_conv_block(64, 32, 1, padding=0))
        self.back_to_quarter = _build_conv_block(32, 32)
        self.head = nn.Conv2d(32, 10, 1)
        with torch.no_grad():
            self.head.weight *= 0.1
            assert self.head.bias is not None
            self.head.bias[0] = -4  # A low prior for the heatmap: few cells contain a character's center.

    def forward(self, images: Tensor) -> Tensor:
        features_4 = self.quarter((images[:, None].float() - NEUTRAL_CONTRAST) / 64)
        features_8 = self.eighth(features_4)
        features_16 = self.sixteenth(features_8)
        features_8 = self.back_to_eighth(features_8 + nn.functional.interpolate(features_16, scale_factor=2))
        features_4 = self.back_to_quarter(features_4 + nn.functional.interpolate(features_8, scale_factor=2))
        maps: Tensor = self.head(features_4)
        return maps


class RecognizerNetwork(nn.Module):
    """Maps `compute_ink_strength` line images (N, 40, W) to logits (N, W / 4, len(ALPHABET)).

    Dilated horizontal convolutions give each frame a receptive field of about four digits to each side.
    """

    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(
            _build_conv_block(1, 32, 6, 2, 2),
            _build_conv_block(32, 64, stride=2),
            _ResidualBlock(64),
            _ResidualBlock(64),
            _build_conv_block(64, 128, stride=(2, 1)),
            _ResidualBlock(128),
            _build_conv_block(128, 192, (LINE_IMAGE_HEIGHT // 8, 1), padding=0),
            *(_ResidualBlock(192, (1, 3), (0, dilation), (1, dilation)) for dilation in (2, 4, 8, 1)),
        )
        self.head = nn.Conv2d(192, len(ALPHABET), 1)

    def forward(self, line_images: Tensor) -> Tensor:
        logits: Tensor = self.head(self.features(line_images[:, None].float() / 128))
        return logits[:, :, 0].transpose(1, 2)
