"""A model that scores an image against texts, and so needs no training to classify it."""

import functools
from pathlib import Path

from app.runtime.card import ZeroShotCard
from app.runtime.model import Model
from app.runtime.runner import Array, Runner
from app.runtime.text_encoder import GRAPH_LOAD_BYTES, TextEncoder
from app.settings import Device
from app.vision.memory import reserve

MAX_LABELS = 100
"""How many labels one classifier may have. Each new one takes about as long to embed as an image."""
MIN_MATCH_LOGIT = -9.0
"""The logit from which a label more likely fits an image than not."""

_PROMPT = "a photo of {}"


class ZeroShotModel(Model[ZeroShotCard]):
    """Its `runner` embeds images. The dot product of an image's embedding and a label's is their cosine."""

    def __init__(self, card: ZeroShotCard, directory: Path, device: Device) -> None:
        super().__init__(card, functools.partial(card.read_verified_graph, directory), device)
        self.text_encoder = TextEncoder(card, directory)
        self._directory = directory

    def verify_files(self) -> None:
        """Raise unless every file matches its checksum. This loads nothing."""
        for file_name in self.card.checksums:
            self.card.verify_file(self._directory, file_name)

    def embed_label(self, label: str) -> Array:
        """Return the embedding of `label`, a class's name or description. Blocks unless it is cached."""
        return self.text_encoder.embed_text(_PROMPT.format(label))

    def get_cached_label_embedding(self, label: str) -> Array | None:
        """Return what `embed_label(label)` would, or None if that would block."""
        return self.text_encoder.get_cached_embedding(_PROMPT.format(label))

    def release_idle_memory(self) -> None:
        super().release_idle_memory()
        self.text_encoder.unload_if_idle()

    def _load_runner(self) -> Runner:
        reserve(GRAPH_LOAD_BYTES)  # before the load's lock, for which a job that holds memory may be waiting
        return super()._load_runner()
