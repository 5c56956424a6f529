"""Fills a database with synthetic embeddings, to measure speed at sizes that no data set has."""

import contextlib
from pathlib import Path

import numpy as np

from app.few_shot.embedders import EMBEDDING_DIMENSIONS, EmbedderName, Embedders
from app.few_shot.examples import Label, NewExample
from app.few_shot.store import ExampleStore
from app.people.store import PeopleStore
from app.runtime.catalog import Catalog
from app.runtime.runner import Array
from app.runtime.sources import open_source
from app.settings import Settings
from app.storage.database import Database, format_current_time
from app.storage.schema.people import embeddings, faces, people

# MobileNet's classes overlap more, so that the server selects DINOv2.
_CLASS_CENTER_DEVIATIONS: dict[EmbedderName, float] = {"mobilenet": 1 / 6, "dinov2": 1 / 0.7, "siglip": 1}
_INT8_SCALE = 12
_THUMBNAIL_BYTES = 256


def normalize_rows(vectors: Array) -> Array:
    """Return `vectors`, of shape (count, dimensions), with each row scaled to unit length."""
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))


def fill_gallery(home: Path, size: int, pack_fingerprint: str, dimensions: int, crop: bytes = b"") -> PeopleStore:
    """Add `size` people to the database in `home`, with their index as their id, name and face id.

    Each has one face, with the image `crop` and a random embedding of `dimensions` for the pack `pack_fingerprint`.
    """
    vectors = normalize_rows(np.random.default_rng(0).normal(size=(size, dimensions)).astype("<f4"))
    store = PeopleStore(Database(home / "people.db"), "default")
    ids = [str(index) for index in range(size)]
    with store.begin_revision() as (connection, revision):
        connection.execute(
            people.insert().values(
                created_at=format_current_time(), collection="default", revision=revision, face_count=1
            ),
            [{"id": person_id, "name": person_id, "sort_key": person_id} for person_id in ids],
        )
        connection.execute(
            faces.insert().values(created_at=format_current_time(), crop=crop),
            [{"id": person_id, "person_id": person_id} for person_id in ids],
        )
        connection.execute(
            embeddings.insert().values(pack=pack_fingerprint),
            [{"face_id": face_id, "vector": vector.tobytes()} for face_id, vector in zip(ids, vectors, strict=True)],
        )
    return store


def fill_few_shot_model(settings: Settings, photo: Path, count: int = 100) -> None:
    """Create the few-shot model `large`, with `count` classes of `count` examples that all store the image `photo`.

    The embeddings are normally distributed around a center for each class, and cost as much to fit as real ones.
    """
    rng = np.random.default_rng(0)
    template = NewExample.from_image(open_source(photo), Embedders(Catalog(settings)))
    with contextlib.closing(Database.from_settings(settings)) as database:
        for label in range(count):
            vectors = {
                embedder: _INT8_SCALE
                * rng.normal(rng.normal(0, _CLASS_CENTER_DEVIATIONS[embedder], width), size=(count, width))
                for embedder, width in EMBEDDING_DIMENSIONS.items()
                if embedder in template.fingerprints
            }
            examples = (
                NewExample(
                    template.file,
                    f"{label}-{index}",
                    rng.bytes(_THUMBNAIL_BYTES),
                    {embedder: rows[index].astype(np.int8).tobytes() for embedder, rows in vectors.items()},
                    template.fingerprints,
                )
                for index in range(count)
            )
            ExampleStore(database, "default", "large").add_examples(
                (example, Label(str(label))) for example in examples
            )
