"""A process's few-shot models. The database holds only their examples: a head is fitted on the first use after a
change, and the most recently used are cached."""

import contextlib
import itertools
import logging
import threading
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import sqlalchemy as sa
from cachetools import LRUCache

from app.errors import FivesightError, OverloadedError, UnknownModelError
from app.few_shot.classifier import FewShotClassifier
from app.few_shot.deletion import DELETED_MODEL_PREFIX, erase_deleted_model
from app.few_shot.embedders import EMBEDDING_DIMENSIONS, PREPROCESSING, EmbedderName, Embedders
from app.few_shot.examples import ExampleSet, compute_stored_embedding
from app.few_shot.fit import FitResult, fit_model
from app.few_shot.name_fitting import can_use_names, embed_class_names
from app.few_shot.name_head import NameLogits
from app.few_shot.review import Comparison, compare_fits
from app.few_shot.snapshots import get_snapshot_id
from app.few_shot.store import ExampleStore
from app.runtime.catalog import Catalog
from app.runtime.reembedding import Reembedder
from app.runtime.zero_shot import ZeroShotModel
from app.settings import MIB
from app.storage.database import Database
from app.storage.schema.few_shot import models
from app.vision.decode import open_picture

log = logging.getLogger("fivesight")

CACHE_BYTES = 48 * MIB

_REEMBED_BATCH_SIZE = 32


class _CacheEntry(NamedTuple):
    version: str
    model: FewShotClassifier
    missing_embedders: list[EmbedderName]


class FewShotModels:
    """Fits and caches the few-shot models in `database`. A server passes `reembedder` for its background work."""

    def __init__(self, database: Database, catalog: Catalog, reembedder: Reembedder | None = None) -> None:
        self.database = database
        self.embedders = Embedders(catalog)
        self._catalog = catalog
        self.fit_lock = threading.RLock()
        """Held by work whose memory grows with a model, so that a process runs one such job at a time."""
        self._reembedder = reembedder or Reembedder()  # a command never runs it
        self._cache = LRUCache[ExampleStore, _CacheEntry](CACHE_BYTES, lambda entry: entry.model.nbytes)
        self._cache_lock = threading.Lock()

    def list_names(self, collection: str) -> list[str]:
        """Return the sorted names of the models of `collection`, and resume any erasure that a crash interrupted."""
        if self.database.file and not self.database.file.exists():  # a read-only home directory cannot create it
            return []
        with self.database.begin_transaction() as connection:
            rows = connection.execute(sa.select(models.c.name, models.c.id).where(models.c.collection == collection))
            ids_by_name = {row.name: row.id for row in rows}
        names = []
        for name, model_id in sorted(ids_by_name.items()):
            if name.startswith(DELETED_MODEL_PREFIX):
                self._reembedder.submit(erase_deleted_model, self.database, model_id)
            else:
                names.append(name)
        return names

    def get_cached_model(self, collection: str, name: str) -> FewShotClassifier | None:
        """Return the cached model, or None if it must be fitted. This takes one small query."""
        store = ExampleStore(self.database, collection, name)
        try:
            version = store.get_version()
        except UnknownModelError:
            self.evict_model(store)
            raise
        with self._cache_lock:
            entry = self._cache.get(store)
        if entry is None or entry.version != version:
            return None
        self._submit_upgrades(store, entry.missing_embedders)
        return entry.model

    def get_current_model(self, collection: str, name: str) -> FewShotClassifier:
        """Return the model with its current examples, and fit it if it is not cached."""
        with self.fit_lock:
            if model := self.get_cached_model(collection, name):
                return model
            start_time = time.monotonic()
            store = ExampleStore(self.database, collection, name)
            version = store.get_version()
            examples, fit, names = self._load_and_fit(store)
            model = FewShotClassifier(store, examples, fit, names, self.embedders, time.monotonic() - start_time)
            missing_embedders = self._list_missing_embedders(examples)
            if store.get_version() == version:  # otherwise the examples may be of either version
                with self._cache_lock:
                    self._cache[store] = _CacheEntry(version, model, missing_embedders)
            self._submit_upgrades(store, missing_embedders)
            return model

    def compare_snapshots(self, store: ExampleStore, before: str, after: str | None) -> Comparison:
        """Compare the snapshot named `before` with the one named `after`, or with the current model if that is None."""
        with self.fit_lock:
            return compare_fits(self._load_and_fit(store, before)[:2], self._load_and_fit(store, after)[:2])

    def evict_model(self, store: ExampleStore) -> None:
        with self._cache_lock:
            self._cache.pop(store, None)

    def reembed_examples(self, store: ExampleStore, embedder: EmbedderName) -> Iterator[None]:
        """Embed the stored images that have no embedding from this version of `embedder`. Yields after each batch."""
        fingerprint = self.embedders.get_fingerprints()[embedder]
        for ids in itertools.batched(
            store.list_unembedded_ids(embedder, fingerprint), _REEMBED_BATCH_SIZE, strict=False
        ):
            files = store.read_unembedded_images(embedder, fingerprint, ids)
            embeddings = {key: self._embed_stored_image(key, file, embedder) for key, file in files.items()}
            store.set_embeddings(embedder, fingerprint, embeddings)
            yield
        store.renew_version()

    def _embed_stored_image(self, example_id: str, file: bytes, embedder: EmbedderName) -> bytes:
        """Return the embedding of `file`. A corrupt file gets a zero vector, which matches no image."""
        try:
            model_input = PREPROCESSING.resize_image(open_picture(file))
        except FivesightError as error:
            log.warning("The image of example %s is corrupt, so it is ignored. Delete it. %s", example_id, error)
            return bytes(EMBEDDING_DIMENSIONS[embedder])
        return compute_stored_embedding(model_input, self.embedders, embedder)

    def _submit_upgrades(self, store: ExampleStore, embedders: Iterable[EmbedderName]) -> None:
        for embedder in embedders:
            self._reembedder.submit(self._upgrade_to_embedder, store, embedder)

    def _upgrade_to_embedder(self, store: ExampleStore, embedder: EmbedderName) -> Iterator[None]:
        """The background job that installs `embedder` and embeds the examples with it. The others serve until then."""
        self.embedders.start_install(embedder)
        if embedder in self.embedders.get_fingerprints():
            with contextlib.suppress(UnknownModelError):  # deleted or renamed meanwhile
                yield from self.reembed_examples(store, embedder)

    def _list_missing_embedders(self, examples: ExampleSet) -> list[EmbedderName]:
        """Return the embedders that the model could use, but that have not embedded all of its `examples`."""
        return [
            name
            for name in self.embedders.installers
            if name not in examples.embeddings and (name != "siglip" or can_use_names(examples))
        ]

    def _load_and_fit(
        self, store: ExampleStore, snapshot_name: str | None = None
    ) -> tuple[ExampleSet, FitResult | None, NameLogits | None]:
        """Return the examples of the model or of a snapshot, their fit, and their classes' names if those can be used.

        The fit is None if no class has an example.
        """
        snapshot_id = None if snapshot_name is None else get_snapshot_id(store, snapshot_name)
        fingerprints = self.embedders.get_fingerprints()
        examples = store.load_examples(fingerprints, snapshot_id)
        if "mobilenet" not in examples.embeddings:
            list(self.reembed_examples(store, "mobilenet"))
            examples = store.load_examples(fingerprints, snapshot_id)
        if "mobilenet" not in examples.embeddings:
            raise OverloadedError(
                f"A process with another version of MobileNet is also embedding '{store.name}'. Try again."
            )
        names = None
        if "siglip" in examples.embeddings and can_use_names(examples):
            names = embed_class_names(examples, self._catalog.require(self.embedders["siglip"], ZeroShotModel))
        return examples, fit_model(examples, names) if examples.classes else None, names
