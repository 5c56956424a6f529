"""The multi-layer matrix-input network of Huang and Cao, which never flattens the image.

Shapes: N images of H x W pixels, and L nodes in each layer. The paper calls the size of a hidden matrix `bsize`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from training.methods.augment import Jitter
from training.methods.backprop import TrainingConfig, backpropagate, compute_squared_error
from training.methods.contract import Examples, Fitted, PixelInputAdapter, Run
from training.methods.face_space import AUGMENTED_COPY_COUNT, FaceSpaceGraph, build_face_space, fit_with_augmentation

# The scale of the initial weights, without and with batch normalization.
_INITIAL_GAIN = 1.5
_NORMALIZED_INITIAL_GAIN = 0.3
_LOG_OFFSET = 0.1  # keeps the logarithm from amplifying the noise in shadows


class MatrixLayer(nn.Module):
    """Computes Uⱼ Xⱼ Vⱼ + Bⱼ for each node j, from (N, L, height, width) to (N, L, output_size, output_size).

    An input of shape (N, 1, height, width) is shared by all nodes.
    """

    def __init__(self, node_count: int, height: int, width: int, output_size: int, gain: float = 1) -> None:
        super().__init__()
        self.left = nn.Parameter(torch.randn(node_count, output_size, height) * gain / height**0.5)
        self.right = nn.Parameter(torch.randn(node_count, width, output_size) * gain / width**0.5)
        self.bias = nn.Parameter(torch.zeros(node_count, output_size, output_size))

    def forward(self, matrices: Tensor) -> Tensor:
        node_count, output_size, _ = self.left.shape
        batch_size, input_count, height, width = matrices.shape
        # Concatenating the batch into one wide matrix for each node makes the products few and large.
        concatenated = matrices.permute(1, 2, 0, 3).reshape(-1, height, batch_size * width)
        left_product = self.left.flatten(0, 1) @ concatenated[0] if input_count == 1 else self.left @ concatenated
        product = left_product.reshape(node_count, output_size * batch_size, width) @ self.right
        return product.reshape(node_count, output_size, batch_size, output_size).permute(2, 0, 1, 3) + self.bias


class Standardise(nn.Module):
    """Scales the logarithm of each image (N, 1, H, W) to mean 0 and variance 1, which cancels most of the lighting."""

    def forward(self, images: Tensor) -> Tensor:
        log_images = (images + _LOG_OFFSET).log()
        centered = log_images - log_images.mean((2, 3), keepdim=True)
        variance = (centered * centered).mean((2, 3), keepdim=True)
        return centered / (variance + 1e-4).sqrt()


class MatrixNetwork(nn.Module):
    """Maps gray images in [0, 1], (N, H, W) or (N, 1, H, W), to class scores (N, classes).

    Parameters
    ----------
    shape : the images' (H, W).
    classes, nodes : the number of classes, and of nodes in each layer.
    bsizes : the size of each layer's square hidden matrix. If empty, this is Dai's network: hⱼ = σ(uⱼᵀ X vⱼ + bⱼ).
    activation : creates the activation module.
    normalised : standardize the input, and add batch normalization to each layer.
    """

    def __init__(
        self,
        shape: tuple[int, int],
        classes: int,
        nodes: int = 100,
        bsizes: Sequence[int] = (8,),
        activation: Callable[[], nn.Module] = nn.Sigmoid,
        normalised: bool = False,
    ) -> None:
        super().__init__()
        self.shape = tuple(shape)
        self.features = nn.Sequential(Standardise()) if normalised else nn.Sequential()
        gain = _NORMALIZED_INITIAL_GAIN if normalised else _INITIAL_GAIN
        height, width = shape
        for output_size in (*bsizes, 1):
            self.features.append(MatrixLayer(nodes, height, width, output_size, gain))
            if normalised:
                self.features.append(nn.BatchNorm2d(nodes))
            self.features.append(activation())
            height = width = output_size
        self.features.append(nn.Flatten())
        self.head = nn.Linear(nodes, classes)

    def forward(self, images: Tensor) -> Tensor:
        if images.shape[1:] not in (self.shape, (1, *self.shape)):
            raise ValueError(f"Expected a batch of gray images of shape {self.shape}, not {tuple(images.shape)}.")
        outputs: Tensor = self.head(self.features(images.reshape(-1, 1, *self.shape)))
        return outputs


@dataclass(frozen=True)
class MatrixNetworkConfig:
    """The training hyperparameters, and the arguments of `MatrixNetwork`."""

    training: TrainingConfig
    nodes: int = 100
    bsizes: tuple[int, ...] = (8,)
    activation: Callable[[], nn.Module] = nn.Sigmoid
    normalised: bool = False


PAPER = MatrixNetworkConfig(
    TrainingConfig(
        epochs=150, batch_size=16, learning_rate=1.0, optimizer="sgd", momentum=0.9, loss=compute_squared_error
    )
)
_JITTER = Jitter(
    degrees=6,
    zoom=0.06,
    shift=0.04,
    horizontal_flip=True,
    brightness=0.2,
    brightness_gradient=0.5,
    padding_mode="border",
)
TUNED = MatrixNetworkConfig(
    TrainingConfig(epochs=100, batch_size=32, learning_rate=1e-2, weight_decay=0.1, augment=_JITTER, min_steps=900),
    activation=nn.ReLU,
    normalised=True,
)


class _ExportGraph(nn.Module):
    """Returns the network's logits with face-space features, because its own features do not separate impostors."""

    def __init__(self, network: MatrixNetwork, face_space: FaceSpaceGraph) -> None:
        super().__init__()
        self.network = PixelInputAdapter(network)
        self.face_space = face_space

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        logits, _ = self.network(images)
        return logits, self.face_space(images)


def train_matrix_network(examples: Examples, run: Run, config: MatrixNetworkConfig) -> MatrixNetwork:
    """Return a network trained on `examples`, whose inputs are gray images, uint8 (N, H, W)."""
    torch.manual_seed(run.seed)
    _, height, width = examples.inputs.shape
    network = MatrixNetwork(
        (height, width), len(examples.classes), config.nodes, config.bsizes, config.activation, config.normalised
    )
    backpropagate(network, examples, config.training, run)
    return network


def fit(examples: Examples, run: Run, config: MatrixNetworkConfig = TUNED) -> Fitted:
    """Train the network on `examples`, and fit the face space that detects out-of-distribution faces."""
    network = train_matrix_network(examples, run, config)
    face_space = build_face_space(run.seed)
    fit_with_augmentation(face_space, examples, AUGMENTED_COPY_COUNT, run.seed)
    return Fitted(_ExportGraph(network, FaceSpaceGraph(face_space["pca"])))
