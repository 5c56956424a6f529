"""The combinations of embedders on which a head can be fitted."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from app.evaluation.near_duplicates import normalize_l2
from app.few_shot.embedders import EmbedderName, Embeddings
from app.runtime.runner import Array


@dataclass(frozen=True)
class Backbone:
    name: str
    weights: Mapping[EmbedderName, float]
    """Each embedder's weight in the cosine similarity, largest first. They sum to 1."""
    limit_range: tuple[float, float]
    """The minimum and maximum of the distance beyond which an image is out-of-distribution."""
    limit_step: float
    """How much that maximum decreases with each doubling of the class count."""

    def concatenate(self, embeddings: Embeddings) -> Array:
        """Return L2-normalized float32 rows, whose cosine is the weighted mean of the embedders' cosines."""
        return np.hstack(
            [normalize_l2(embeddings[name].astype(np.float32)) * weight**0.5 for name, weight in self.weights.items()]
        )


MOBILENET = Backbone("mobilenet", {"mobilenet": 1}, limit_range=(0.45, 0.64), limit_step=0.012)
DINOV2 = Backbone(
    "dinov2-small+mobilenet", {"dinov2": 2 / 3, "mobilenet": 1 / 3}, limit_range=(0.55, 0.72), limit_step=0.045
)
SIGLIP = Backbone("siglip-base", {"siglip": 1}, limit_range=(0, 0), limit_step=0)
"""Only for the second ridge regression of a head that uses class names, which measures no distance."""
