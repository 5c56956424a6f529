"""The methods' interface and graph helpers. Each method has a `fit(examples, run)` that returns a `Fitted`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from app.runtime.progress import Progress

_INFERENCE_BATCH_SIZE = 128


@dataclass(frozen=True)
class Examples:
    """N training inputs, and their labels as indices into `classes`."""

    inputs: NDArray[Any]
    """The stacked outputs of the recipe's pre-processor, or its backbone's features if it has one."""
    labels: NDArray[np.int64]
    classes: tuple[str, ...]

    def __getitem__(self, selection: NDArray[Any]) -> Examples:
        return Examples(self.inputs[selection], self.labels[selection], self.classes)

    def __len__(self) -> int:
        return len(self.labels)


@dataclass(frozen=True)
class Run:
    """The seed, torch device and progress callbacks of a training run. By default it reports nothing."""

    seed: int = 0
    device: str = field(default_factory=lambda: "cuda" if torch.cuda.is_available() else "cpu")
    progress: Progress = lambda items, item_count, title: items
    log: Callable[[str], None] = lambda message: None
    """Called with a line of text at each stage of the run."""

    def track_steps(self, count: int, title: str) -> Iterable[int]:
        """Iterate over `range(count)`, and report to `progress` under `title`."""
        return self.progress(range(count), count, title)


@dataclass(frozen=True)
class Fitted:
    network: nn.Module
    """Maps a batch of inputs to (logits, features). Features far from the training set's are out-of-distribution."""
    estimator: Any = None
    """The scikit-learn estimator that is equivalent to `network`, if any. It takes flattened inputs."""


type Fit = Callable[[Examples, Run], Fitted]


class ImageNetwork(Protocol):
    @property
    def features(self) -> nn.Module: ...
    @property
    def head(self) -> nn.Module: ...


def to_float_nchw(images: Tensor) -> Tensor:
    """Convert uint8 `images`, (N, H, W) or (N, H, W, C), to float (N, C, H, W) in [0, 1]."""
    scaled = images.float() / 255
    return scaled[:, None] if images.ndim == 3 else scaled.permute(0, 3, 1, 2)


class PixelInputAdapter(nn.Module):
    """Adapts `network` to the interface of `Fitted.network`: uint8 images to (logits, L2-normalized features)."""

    def __init__(self, network: ImageNetwork) -> None:
        super().__init__()
        self.features = network.features
        self.head = network.head
        self.cpu().eval()

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        features = self.features(to_float_nchw(images))
        return self.head(features), nn.functional.normalize(features)


def constant(values: Any) -> nn.Parameter:
    """Return the array `values` as a frozen float32 parameter, which is exported with the graph."""
    return nn.Parameter(torch.tensor(np.ascontiguousarray(values), dtype=torch.float32), requires_grad=False)


def squared_distances(points: Tensor, centers: Tensor) -> Tensor:
    """Return the squared Euclidean distances (..., N, M) from `points` (..., N, D) to `centers` (M, D).

    It uses only operators that every ONNX execution provider has.
    """
    squared_norms = (points * points).sum(-1, keepdim=True) + (centers * centers).sum(-1)
    return (squared_norms - 2 * points @ centers.T).relu()


def compute_outputs(network: nn.Module, inputs: NDArray[Any]) -> tuple[Tensor, Tensor]:
    """Run `network`, a `Fitted.network`, on `inputs` in batches, and return all logits and features."""
    with torch.no_grad():
        batch_outputs = [
            network(torch.tensor(inputs[start : start + _INFERENCE_BATCH_SIZE]))
            for start in range(0, len(inputs), _INFERENCE_BATCH_SIZE)
        ]
    logits, features = zip(*batch_outputs, strict=True)
    return torch.cat(logits), torch.cat(features)
