"""Data augmentation: random geometric and brightness transforms of a batch of images."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from training.methods.contract import Examples, to_float_nchw

_ELASTIC_GRID_SIZE = 4


@dataclass(frozen=True)
class Jitter:
    """A random transform for each image. Each amount is drawn uniformly between minus and plus its field's value."""

    degrees: float = 0
    zoom: float = 0
    """The logarithm of the scale factor."""
    stretch: float = 0
    """The logarithm of a factor that multiplies the width and divides the height."""
    shear: float = 0
    shift: float = 0
    """Translation, as a fraction of the image size."""
    elastic: float = 0
    """Smooth local displacement, as a fraction of the image size."""
    crop_fraction: float = 1
    """The output size as a fraction of the input size. The crop's position is random."""
    horizontal_flip: bool = False
    brightness: float = 0
    brightness_gradient: float = 0
    """Relative change of brightness from the center to the left or right edge."""
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros"
    interpolation: Literal["bilinear", "nearest"] = "bilinear"
    skip_fraction: float = 0
    """The fraction of each batch that is not transformed. Resampling blurs, and the network also needs sharp images."""

    def __call__(self, images: Tensor) -> Tensor:
        """Return the transformed `images`, which are float (N, C, H, W) in [0, 1]."""
        skip_count = int(self.skip_fraction * len(images))
        transformed = self._transform_images(images[skip_count:])
        return torch.cat([images[:skip_count], transformed]) if skip_count else transformed

    def _transform_images(self, images: Tensor) -> Tensor:
        def sample_uniform(limit: float, *shape: int) -> Tensor:
            return limit * (2 * torch.rand(len(images), *shape, device=images.device) - 1)

        angle = sample_uniform(math.radians(self.degrees))
        zoom = sample_uniform(self.zoom)
        stretch = sample_uniform(self.stretch)
        x_scale = self.crop_fraction * (zoom + stretch).exp()
        y_scale = self.crop_fraction * (zoom - stretch).exp()
        if self.horizontal_flip:
            x_scale = x_scale * sample_uniform(1).sign()
        shear = sample_uniform(self.shear)
        max_offset = 2 * self.shift + (1 - self.crop_fraction)  # grid coordinates run from -1 to 1
        x_row = [x_scale * angle.cos(), shear - y_scale * angle.sin(), sample_uniform(max_offset)]
        y_row = [x_scale * angle.sin(), y_scale * angle.cos(), sample_uniform(max_offset)]
        matrices = torch.stack(x_row + y_row, 1).view(-1, 2, 3)

        output_size = [round(self.crop_fraction * size) for size in images.shape[2:]]
        grid = nn.functional.affine_grid(matrices, [*images.shape[:2], *output_size], align_corners=False)
        if self.elastic:
            displacements = sample_uniform(2 * self.elastic, 2, _ELASTIC_GRID_SIZE, _ELASTIC_GRID_SIZE)
            grid += nn.functional.interpolate(displacements, output_size, mode="bilinear").permute(0, 2, 3, 1)
        warped = nn.functional.grid_sample(images, grid, self.interpolation, self.padding_mode, align_corners=False)

        gain = 1 + sample_uniform(self.brightness, 1, 1) + sample_uniform(self.brightness_gradient, 1, 1) * grid[..., 0]
        return (warped * gain[:, None]).clamp(0, 1)


def append_augmented_copies(examples: Examples, jitter: Jitter, copy_count: int, seed: int) -> Examples:
    """Return `examples`, uint8 (N, H, W), followed by `copy_count` copies that `jitter` has transformed."""
    torch.manual_seed(seed)
    images = to_float_nchw(torch.tensor(examples.inputs))
    copies = [(255 * jitter(images)[:, 0]).round().byte().numpy() for _ in range(copy_count)]
    inputs = np.concatenate([examples.inputs, *copies])
    return Examples(inputs, np.tile(examples.labels, 1 + copy_count), examples.classes)
