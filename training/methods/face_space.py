"""The Karhunen-Loève transform (PCA) of gray face images, and its reconstruction error for detecting impostors."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.decomposition import PCA
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer
from torch import Tensor, nn

from training.methods.augment import Jitter, append_augmented_copies
from training.methods.contract import Examples, constant

AUGMENTED_COPY_COUNT = 15

_JITTER = Jitter(degrees=6, zoom=0.06, shift=0.03, padding_mode="border")
_MAX_AUGMENTED_SAMPLES = 10_000
_COMPONENT_COUNT = 80
_LOG_OFFSET = 25  # gray levels; keeps the logarithm from amplifying the noise in shadows


def logarithm(pixels: NDArray[Any]) -> NDArray[Any]:
    """Return the logarithm of `pixels` (0 to 255), which turns a change of lighting into an offset.

    Stored pickles refer to this function by name.
    """
    return np.asarray(np.log(np.add(pixels, _LOG_OFFSET, dtype=np.float32)))


def build_face_space(seed: int) -> Pipeline:
    """Return an unfitted pipeline from flattened gray images to the principal components of their logarithm."""
    return make_pipeline(FunctionTransformer(logarithm), PCA(_COMPONENT_COUNT, random_state=seed))


def fit_with_augmentation(pipeline: Pipeline, examples: Examples, copy_count: int, seed: int) -> None:
    """Fit `pipeline`, which has a "pca" step, on `examples` and `copy_count` augmented copies of each.

    A large data set gets fewer copies, and a small one fewer components.
    """
    copy_count = min(copy_count, _MAX_AUGMENTED_SAMPLES // len(examples))
    augmented = append_augmented_copies(examples, _JITTER, copy_count, seed)
    pixels = augmented.inputs.reshape(len(augmented), -1).astype(np.float32)
    pca = pipeline["pca"]
    pca.set_params(n_components=min(pca.n_components, len(pixels) - 1))
    pipeline.fit(pixels, np.array(augmented.classes)[augmented.labels])


class FaceSpaceGraph(nn.Module):
    """A fitted `build_face_space` pipeline in torch, for export.

    It maps uint8 images (N, H, W) to (N, components + 1). The last column is the reconstruction error.
    """

    def __init__(self, pca: PCA) -> None:
        super().__init__()
        self.mean = constant(pca.mean_)
        self.basis = constant(pca.components_.T)

    def forward(self, images: Tensor) -> Tensor:
        centered = (images.float().flatten(1) + _LOG_OFFSET).log() - self.mean
        features = centered @ self.basis
        squared_error = (centered * centered).sum(1, keepdim=True) - (features * features).sum(1, keepdim=True)
        return torch.cat([features, squared_error.relu().sqrt()], 1)
