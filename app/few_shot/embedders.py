"""The networks that embed images for few-shot models. Each is loaded on first use."""

import logging
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from app.errors import FivesightError
from app.few_shot import dinov2
from app.runtime.card import Card, GraphCard, build_load_error, compute_checksum
from app.runtime.catalog import Catalog
from app.runtime.downloads import Installer, is_hub_offline
from app.runtime.graph_fingerprint import compute_graph_fingerprint
from app.runtime.graph_writer import GraphWriter
from app.runtime.model import Model
from app.runtime.model_directories import BUNDLED_MODELS_DIRECTORY, list_model_directories
from app.runtime.runner import Array
from app.runtime.zero_shot import ZeroShotModel
from app.vision.decode import Pixels
from app.vision.preprocessors import Photo

log = logging.getLogger("fivesight")

EmbedderName = Literal["mobilenet", "dinov2", "siglip"]
Embeddings = Mapping[EmbedderName, Array]
"""For each embedder, an array of shape (image count, its dimensions)."""

PREPROCESSING = Photo(side=dinov2.INPUT_SHAPE[1])
EMBEDDING_DIMENSIONS: dict[EmbedderName, int] = {"mobilenet": 1280, "dinov2": 384, "siglip": 768}
"""The dimensions of each embedder's embeddings."""

_EMBEDDING_VERSION = 1  # increment this when pre-processing or the stored format changes, so that all are re-embedded
_REOPEN_SECONDS = 60
_CARD_KINDS = {"dinov2": "embedder", "siglip": "zero-shot"}
_MOBILENET_CARD = GraphCard(
    kind="embedder",
    name="mobilenet",
    task="photos",
    description="",
    preload=False,
    input_shapes=[dinov2.INPUT_SHAPE],
    checksums={},
)


def build_mobilenet_graph() -> bytes:
    """Return the serialized graph of the bundled `corel-mobilenet`, without its head."""
    directory = BUNDLED_MODELS_DIRECTORY / "corel-mobilenet"
    writer = GraphWriter()
    features = writer.add_subgraph(Card.read(directory).read_verified_graph(directory), without_head=True)
    return writer.serialize_model(dinov2.INPUT_SHAPE, features, [1, None])


def _compute_fingerprint(graph: bytes) -> str:
    return _add_embedding_version(compute_graph_fingerprint(graph))


def _add_embedding_version(graph_fingerprint: str) -> str:
    return compute_checksum(f"{graph_fingerprint} {_EMBEDDING_VERSION}".encode())[:16]


class Embedders:
    """A process's embedders: MobileNet always, and the others once they are installed."""

    def __init__(self, catalog: Catalog) -> None:
        self.installers: dict[EmbedderName, Installer] = {"dinov2": dinov2.create_dinov2_installer(catalog.settings)}
        """Of each embedder from the hub that the settings enable."""
        if catalog.settings.use_class_names:
            self.installers["siglip"] = catalog.siglip_installer
        self._catalog = catalog
        self._models: dict[EmbedderName, Model[Any]] = {
            "mobilenet": Model(_MOBILENET_CARD, build_mobilenet_graph, catalog.settings.device)
        }
        self._fingerprints: dict[EmbedderName, str] = {}
        self._lock = threading.Lock()
        self._next_open_times: dict[EmbedderName, float] = {}

    def __getitem__(self, name: EmbedderName) -> Model[Any]:
        return self._models[name]

    def start_install(self, name: EmbedderName) -> None:
        """Download the embedder `name` in the background, if it is enabled and missing."""
        if name in self.installers:
            self.installers[name].start_install()

    def is_expected(self, name: EmbedderName) -> bool:
        """Return whether the embedder `name` is enabled, and is installed or can probably be downloaded."""
        installer = self.installers.get(name)
        if installer is None:
            return False
        return installer.is_installed() or not (is_hub_offline() or installer.failure)

    def get_fingerprints(self) -> dict[EmbedderName, str]:
        """Return the fingerprint of each usable embedder. Embeddings are comparable only if theirs are equal.

        This blocks while it reads the graph of an embedder for the first time.
        """
        with self._lock:
            if "mobilenet" not in self._fingerprints:
                self._fingerprints["mobilenet"] = _compute_fingerprint(build_mobilenet_graph())
            for name, installer in self.installers.items():
                may_open = time.monotonic() > self._next_open_times.get(name, 0)
                if name not in self._models and may_open and installer.is_installed():
                    self._open_embedder(name)
            return self._fingerprints.copy()

    def embed(self, inputs: Sequence[Pixels], names: Iterable[EmbedderName]) -> Embeddings:
        """Embed `inputs`, each (224, 224, 3), with each embedder of `names`."""
        return {name: np.array(self[name].runner.run_unbatched(inputs)) for name in names}

    def read_graph(self, name: EmbedderName) -> bytes:
        """Return the serialized graph of the embedder `name`."""
        return build_mobilenet_graph() if name == "mobilenet" else self._read_installed_graph(self[name])

    def _read_installed_graph(self, model: Model[Any]) -> bytes:
        return bytes(model.card.read_verified_graph(list_model_directories(self._catalog.settings)[model.name]))

    def _open_embedder(self, name: EmbedderName) -> None:
        """Verify and register the installed embedder `name`. If it is invalid, try again after `_REOPEN_SECONDS`."""
        installer = self.installers[name]
        try:
            model: Model[Any] | None = self._catalog.open_shared(installer.directory.name, Model)
            if model is None:
                return
            if model.card.kind != _CARD_KINDS[name]:
                raise build_load_error(model.name, f"its kind is '{model.card.kind}', not '{_CARD_KINDS[name]}'")
            if isinstance(model, ZeroShotModel):
                model.verify_files()
                self._fingerprints[name] = _add_embedding_version(model.card.fingerprint)
            else:
                self._fingerprints[name] = _compute_fingerprint(self._read_installed_graph(model))
            self._models[name] = model
        except FivesightError as error:
            self._next_open_times[name] = time.monotonic() + _REOPEN_SECONDS
            log.warning("Taught models are less accurate until `%s` is run. %s", installer.pull_command, error)
