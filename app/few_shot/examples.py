"""An example as it is stored: a downscaled JPEG without metadata, with its thumbnail and its embeddings."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field, replace
from typing import NewType, Self

import cv2
import numpy as np

from app.evaluation.near_duplicates import make_thumbnail
from app.few_shot.embedders import PREPROCESSING, EmbedderName, Embedders, Embeddings
from app.runtime.card import compute_checksum
from app.runtime.runner import Array
from app.storage.collation import clean_text
from app.vision.decode import Picture, Pixels
from app.vision.encode import encode_jpeg

Label = NewType("Label", str)
"""A result of `normalize_label`, or `NEGATIVE`."""

NEGATIVE = Label("")
"""The label of a negative example: an image of none of the classes."""

_MAX_SHORT_EDGE = PREPROCESSING.side
_MAX_LONG_EDGE = 3 * PREPROCESSING.side


def normalize_label(label: str) -> Label:
    """Return `label` as it is stored. Raises `InvalidOptionError` if it is invalid."""
    return Label(clean_text(label, "label"))


@dataclass(frozen=True)
class NewExample:
    """An example that is ready to be stored. `file` is the JPEG, and `digest` its SHA-256."""

    file: bytes
    digest: str
    thumbnail: bytes
    embeddings: dict[EmbedderName, bytes]
    fingerprints: dict[EmbedderName, str]
    """Of the embedders that computed `embeddings`."""

    @classmethod
    def from_image(cls, image: Picture, embedders: Embedders, stored_digests: Container[str] = ()) -> Self:
        """Encode `image`, and embed it with every available embedder unless its digest is in `stored_digests`."""
        pixels = image.opaque(_MAX_SHORT_EDGE)
        model_input = PREPROCESSING(Picture.from_pixels(pixels))
        file, digest = _encode_example(pixels)
        fingerprints = {} if digest in stored_digests else embedders.get_fingerprints()
        embeddings = {name: compute_stored_embedding(model_input, embedders, name) for name in fingerprints}
        return cls(file, digest, make_thumbnail(model_input).tobytes(), embeddings, fingerprints)


@dataclass(frozen=True)
class ExampleSet:
    """A model's examples, oldest first."""

    ids: list[str]
    classes: tuple[str, ...]
    labels: Array
    """Indices into `classes`. `len(classes)` marks a negative example."""
    thumbnails: Pixels
    embeddings: Embeddings
    """Only from the embedders whose current version has embedded every example."""
    descriptions: Mapping[str, str | None] = field(default_factory=dict)
    """Of the declared classes, by label. A class that has no examples is only here, and not in `classes`."""
    confirmed_ids: frozenset[str] = frozenset()
    """The examples whose labels the user has confirmed."""

    @property
    def all_classes(self) -> tuple[str, ...]:
        """`classes`, followed by the classes that have no examples."""
        return *self.classes, *sorted(self.descriptions.keys() - self.classes)

    def select_rows(self, rows: Array) -> Self:
        """Return the examples at the indices `rows`, with the same `classes`."""
        embeddings = {name: array[rows] for name, array in self.embeddings.items()}
        ids = [self.ids[row] for row in rows]
        return replace(self, ids=ids, labels=self.labels[rows], thumbnails=self.thumbnails[rows], embeddings=embeddings)

    def get_class_name(self, label_index: int) -> str | None:
        """Return the class at `label_index`, or None for the index of negative examples."""
        return self.classes[label_index] if label_index < len(self.classes) else None


def compute_example_digest(image: Picture) -> str:
    """Return the digest that `image` would have as a stored example."""
    return _encode_example(image.opaque(_MAX_SHORT_EDGE))[1]


def compute_stored_embedding(model_input: Pixels, embedders: Embedders, name: EmbedderName) -> bytes:
    """Embed the pre-processed `model_input` as int8. Only the direction matters, so the scale is not kept."""
    embedding = embedders.embed([model_input], [name])[name]
    return bytes(np.round(embedding * (127 / np.abs(embedding).max())).astype(np.int8))


def _encode_example(pixels: Pixels) -> tuple[bytes, str]:
    """Return the downscaled JPEG of `pixels`, and its SHA-256."""
    scale = min(1, _MAX_SHORT_EDGE / min(pixels.shape[:2]))
    # The embedders resize every image to a square, so compressing a panorama's long edge loses nothing.
    size = [min(_MAX_LONG_EDGE, round(edge * scale)) for edge in pixels.shape[1::-1]]
    file = encode_jpeg(np.asarray(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA), np.uint8), _MAX_LONG_EDGE)
    return file, compute_checksum(file)
