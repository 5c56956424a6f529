"""A bag of visual words: each SIFT descriptor is assigned to the nearest word of a k-means vocabulary."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.cluster import MiniBatchKMeans
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from app.vision.sift import COLOR_BIN_COUNT, DESCRIPTOR_LENGTH
from training.methods.contract import constant

_MAX_TRAINING_DESCRIPTORS = 60_000


class VisualWords(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Transforms results of `app.vision.sift.extract_sift_and_color` to word counts followed by 72 color fractions.

    Parameters
    ----------
    words : the size of the vocabulary.
    """

    def __init__(self, words: int = 1000, random_state: int | None = None) -> None:
        self.words = words
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster a random sample of the descriptors in `X`, which has one row for each image."""
        rng = check_random_state(self.random_state)
        descriptors = rng.permutation(_extract_descriptors(_unflatten_features(X)))[:_MAX_TRAINING_DESCRIPTORS]
        if len(descriptors) == 0:
            descriptors = np.zeros((1, DESCRIPTOR_LENGTH))
        kmeans = MiniBatchKMeans(
            min(self.words, len(descriptors)),
            init="random",
            n_init=1,
            batch_size=4096,
            max_iter=8,
            random_state=self.random_state,
        )
        kmeans.fit(descriptors.astype(np.float32))
        # With integer coordinates every distance is exact in float32, so all runtimes select the same word.
        self.vocabulary_ = kmeans.cluster_centers_.round().astype(np.uint8)
        return self

    def transform(self, X: Any) -> NDArray[np.float32]:
        """Return the two histograms of each row of `X`, shape (N, words + 72)."""
        check_is_fitted(self)
        vocabulary = self.vocabulary_.astype(np.float32)
        half_squared_norms = (vocabulary**2).sum(axis=1) / 2
        histograms = []
        for features in _unflatten_features(X):
            nearest_words = (_extract_descriptors(features) @ vocabulary.T - half_squared_norms).argmax(axis=1)
            word_counts = np.bincount(nearest_words, minlength=len(vocabulary))
            color_fractions = (features[0, :COLOR_BIN_COUNT] / 255) ** 2
            histograms.append(np.append(word_counts, color_fractions))
        return np.array(histograms, np.float32)


class VisualWordsGraph(nn.Module):
    """A fitted `VisualWords` in torch, for export. It returns word counts (N, words) and color fractions (N, 72)."""

    def __init__(self, words: VisualWords) -> None:
        super().__init__()
        self.vocabulary = constant(words.vocabulary_.T)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        rows = features.float()
        descriptors = rows[:, 1:]
        color_roots = rows[:, 0, :COLOR_BIN_COUNT] / 255
        nearest_words = (descriptors @ self.vocabulary - (self.vocabulary * self.vocabulary).sum(0) / 2).argmax(2)
        is_descriptor = descriptors.sum(2).clamp(max=1)  # 0 for the padding rows
        counts = rows.new_zeros(rows.shape[0], self.vocabulary.shape[1]).scatter_add(1, nearest_words, is_descriptor)
        return counts, color_roots * color_roots


def _unflatten_features(X: Any) -> NDArray[np.uint8]:
    return np.asarray(X, np.uint8).reshape(len(X), -1, DESCRIPTOR_LENGTH)


def _extract_descriptors(features: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Return the rows of `features` (..., rows, 128) other than color histograms and padding, shape (M, 128)."""
    rows = features[..., 1:, :]
    return np.asarray(rows[rows.any(axis=-1)])
