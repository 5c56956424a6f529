"""Re-embeds stored crops for a new face pack, because the embeddings of two packs are not comparable."""

import itertools
import logging
import math
import random
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from app.errors import FivesightError
from app.people.library.assignments import FaceState
from app.people.quality import assess_crop, average_with_flipped
from app.people.store import PeopleStore, encode_embedding
from app.runtime.face_pack import FacePack
from app.runtime.progress import Progress
from app.runtime.runner import Array
from app.runtime.sources import catch_input_error
from app.storage.schema.people import (
    UNASSESSED,
    embeddings,
    faces,
    library_crops,
    library_embeddings,
    library_faces,
    people,
)
from app.vision.decode import Pixels, open_picture
from app.vision.faces import FACE_CROP_SIZE

log = logging.getLogger("fivesight")

_BATCH_SIZE = 16


class _EmbeddingResult(NamedTuple):
    embedding: Array | None
    """None if the crop is corrupt."""
    quality_issue: str | None


def decode_stored_crop(data: bytes) -> Pixels | None:
    """Decode the stored crop `data` to 112 x 112 RGB pixels. Return None if it is corrupt."""
    pixels = catch_input_error(lambda: open_picture(data).opaque(FACE_CROP_SIZE))
    return (
        None if isinstance(pixels, FivesightError) or pixels.shape[:2] != (FACE_CROP_SIZE, FACE_CROP_SIZE) else pixels
    )


class FaceReembedding:
    """Embeds the enrolled and library faces of `store` that have no embedding for `pack`, or no quality assessment.

    Each iteration processes one batch and yields the number of faces done so far, out of `total`. The order is random,
    so that processes that run the same job share the work.
    """

    def __init__(self, store: PeopleStore, pack: FacePack) -> None:
        self._store = store
        self._pack = pack
        is_pending = self._is_missing_embedding(faces, embeddings) | (faces.c.flaw == UNASSESSED)
        self._enrolled_query = (
            sa.select(faces.c.id).join(people).where(people.c.collection == store.collection, is_pending)
        )
        self._library_query = sa.select(library_faces.c.id).where(
            library_faces.c.collection == store.collection,
            library_faces.c.state != FaceState.UNUSABLE,
            self._is_missing_embedding(library_faces, library_embeddings),
        )
        with store.database.begin_transaction() as connection:
            self._id_lists = [list(connection.scalars(query)) for query in (self._enrolled_query, self._library_query)]
        self.face_count = sum(map(len, self._id_lists))

    def __iter__(self) -> Iterator[int]:
        done_count = 0
        embed_functions = (self._embed_enrolled_faces, self._embed_library_faces)
        for face_ids, embed_batch in zip(self._id_lists, embed_functions, strict=True):
            random.shuffle(face_ids)
            for batch in itertools.batched(face_ids, _BATCH_SIZE, strict=False):
                embed_batch(batch)
                done_count += len(batch)
                yield done_count

    def run(self, progress: Progress) -> None:
        """Process every batch, reporting to `progress`."""
        if self.face_count:
            batch_count = sum(math.ceil(len(face_ids) / _BATCH_SIZE) for face_ids in self._id_lists)
            deque(progress(self, batch_count, "Embedding stored faces"), maxlen=0)

    def _is_missing_embedding(self, face_table: sa.Table, embedding_table: sa.Table) -> sa.ColumnElement[bool]:
        columns = embedding_table.c
        return ~sa.exists().where(columns.face_id == face_table.c.id, columns.pack == self._pack.fingerprint)

    def _embed_enrolled_faces(self, face_ids: Sequence[str]) -> None:
        pending_query = self._enrolled_query.where(faces.c.id.in_(face_ids))
        if results := self._embed_rows(pending_query.add_columns(faces.c.crop, faces.c.flaw), is_enrolled=True):
            with self._store.begin_revision() as (connection, revision):
                for face_id in self._save_embeddings(connection, embeddings, pending_query, results):
                    connection.execute(
                        faces.update().where(faces.c.id == face_id), {"flaw": results[face_id].quality_issue}
                    )
                person_ids = sa.select(faces.c.person_id).where(faces.c.id.in_(face_ids))
                connection.execute(people.update().where(people.c.id.in_(person_ids)).values(revision=revision))

    def _embed_library_faces(self, face_ids: Sequence[str]) -> None:
        pending_query = self._library_query.where(library_faces.c.id.in_(face_ids))
        crop_query = pending_query.join(library_crops).add_columns(library_crops.c.crop, library_faces.c.flaw)
        if results := self._embed_rows(crop_query, is_enrolled=False):
            with self._store.lock_collection() as (connection, _):
                self._save_embeddings(connection, library_embeddings, pending_query, results)

    def _embed_rows(self, query: sa.Select[Any], *, is_enrolled: bool) -> dict[str, _EmbeddingResult]:
        """Embed the rows of `query`, which selects `id`, `crop` and `flaw`, outside a transaction. Key them by id."""
        with self._store.database.begin_transaction() as connection:
            rows = connection.execute(query).all()
        return {row.id: self._embed_row(row, is_enrolled) for row in rows}

    def _embed_row(self, row: sa.Row[Any], is_enrolled: bool) -> _EmbeddingResult:
        crop = decode_stored_crop(row.crop)
        if crop is None:
            log.warning("The crop of face %s is corrupt, so it is excluded from matching. Delete it.", row.id)
            return _EmbeddingResult(None, "damaged")
        embedding, quality_issue = None, row.flaw
        if quality_issue == UNASSESSED:
            assessed = assess_crop(self._pack, crop, thorough=True)
            crop, embedding, quality_issue = assessed.crop, assessed.embedding, assessed.quality_issue
        if embedding is None:
            embedding = self._pack.embed_crop(crop)
        return _EmbeddingResult(
            average_with_flipped(self._pack, crop, embedding) if is_enrolled else embedding, quality_issue
        )

    def _save_embeddings(
        self,
        connection: sa.Connection,
        table: sa.Table,
        pending_query: sa.Select[str],
        results: dict[str, _EmbeddingResult],
    ) -> list[str]:
        """Upsert into `table` the `results` that `pending_query` still selects, and return their face ids.

        The others have meanwhile been deleted, or embedded by another process.
        """
        insert = self._store.database.build_insert(table)
        upsert = insert.on_conflict_do_update(index_elements=table.primary_key, set_={"vector": insert.excluded.vector})
        face_ids = [face_id for face_id in connection.scalars(pending_query) if face_id in results]
        for face_id in face_ids:
            embedding = results[face_id].embedding
            vector = None if embedding is None else encode_embedding(embedding)
            connection.execute(upsert, {"face_id": face_id, "pack": self._pack.fingerprint, "vector": vector})
        return face_ids
