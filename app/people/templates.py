"""An in-memory copy of a collection's templates. A template is the normalized mean of one person's embeddings."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import sqlalchemy as sa

from app.people.matching import Thresholds, get_issue_severity
from app.people.quality import QUALITY_ISSUE_MESSAGES, normalize_embedding
from app.people.store import decode_embedding
from app.runtime.face_pack import FacePack
from app.runtime.runner import Array
from app.storage.schema.people import UNASSESSED, embeddings, faces, people

_QUERY_BATCH_SIZE = 500
_CHECKSUM_MODULUS = 1_000_003  # keeps a sum of revisions within 64 bits
_ATTRIBUTE_DTYPE = np.dtype([(name, np.float32) for name in ("discount", "offset", "severity", "cohort_score")])


class TemplateTable:
    """Has one row for each person with a usable embedding for `pack`. It is not thread-safe.

    `on_unassessed` is called on loading a face whose quality was never assessed, such as one from an old backup.
    """

    def __init__(self, collection: str, pack: FacePack, on_unassessed: Callable[[], None]) -> None:
        self._in_collection = people.c.collection == collection
        self._pack = pack
        self._thresholds = Thresholds(pack.manifest)
        self._on_unassessed = on_unassessed
        self.revisions: dict[str, int] = {}
        """By person id, including people who have no row."""
        self._checksum = 0
        self.pending_ids: set[str] = set()
        """The people who have a face that is not yet embedded for `pack`."""
        self.row_indices: dict[str, int] = {}
        self.ids_and_names: list[tuple[str, str]] = []
        # These three have spare capacity after the last row.
        self._templates = np.empty((0, pack.dimensions), np.float32)
        self._samples = np.empty((0, pack.dimensions), np.float16)
        self._attributes = np.empty(0, _ATTRIBUTE_DTYPE)

    @property
    def templates(self) -> Array:
        """A view of shape (people, dimensions)."""
        return self._templates[: len(self.ids_and_names)]

    @property
    def samples(self) -> Array:
        """A view of shape (people, dimensions), with one of the embeddings behind each template, as float16."""
        return self._samples[: len(self.ids_and_names)]

    @property
    def attributes(self) -> Array:
        """A writable view with a record for each row.

        Its fields are the face count `discount`, the calibration `offset`, the issue `severity`, and a `cohort_score`
        that is NaN until the caller sets it.
        """
        return self._attributes[: len(self.ids_and_names)]

    def load_changes(self, connection: sa.Connection, since_revision: int) -> None:
        """Update the table, which was last current at the collection's revision `since_revision`."""
        self._load_people(connection, self._in_collection & (people.c.revision > since_revision))
        # That query misses deletions, and rows that a restore has reverted. The count and the checksum detect both.
        checksum = sa.func.coalesce(sa.func.sum(people.c.revision % _CHECKSUM_MODULUS), 0)
        summary = connection.execute(sa.select(sa.func.count(), checksum).where(self._in_collection)).one()
        if tuple(summary) == (len(self.revisions), self._checksum):
            return
        rows = connection.execute(sa.select(*people.c["id", "revision"]).where(self._in_collection))
        stored_revisions = {row.id: row.revision for row in rows}
        for person_id in self.revisions.keys() - stored_revisions.keys():
            self._remove_person(person_id)
        changed_ids = [
            person_id for person_id, revision in stored_revisions.items() if self.revisions.get(person_id) != revision
        ]
        for batch in itertools.batched(changed_ids, _QUERY_BATCH_SIZE, strict=False):
            self._load_people(connection, people.c.id.in_(batch))

    def _load_people(self, connection: sa.Connection, condition: sa.ColumnElement[bool]) -> None:
        is_for_pack = (embeddings.c.face_id == faces.c.id) & (embeddings.c.pack == self._pack.fingerprint)
        query = (
            sa.select(*people.c["id", "name", "revision", "offset", "face_count"], faces.c.flaw)
            .add_columns(embeddings.c.face_id, embeddings.c.vector)
            .select_from(people.outerjoin(faces).outerjoin(embeddings, is_for_pack))
            .where(condition)
            .order_by(people.c.revision, people.c.id)
        )
        for person_id, face_rows in itertools.groupby(connection.execute(query), lambda row: row.id):
            self._remove_person(person_id)
            self._add_person(list(face_rows))

    def _add_person(self, face_rows: Sequence[sa.Row[Any]]) -> None:
        """Add the person of `face_rows`. Their template uses only the faces of their lowest quality issue severity."""
        person = face_rows[0]
        self.revisions[person.id] = person.revision
        self._checksum += person.revision % _CHECKSUM_MODULUS
        if person.face_count and any(row.face_id is None for row in face_rows):
            self.pending_ids.add(person.id)
        if any(row.flaw == UNASSESSED for row in face_rows):
            self._on_unassessed()
        usable = [
            (get_issue_severity(row.flaw) if row.flaw in QUALITY_ISSUE_MESSAGES else 0, row.vector)
            for row in face_rows
            if row.vector
        ]
        if not usable:
            return
        min_severity = min(face_severity for face_severity, _ in usable)
        best_embeddings = [decode_embedding(data) for face_severity, data in usable if face_severity == min_severity]
        index = self.row_indices[person.id] = len(self.ids_and_names)
        self.ids_and_names.append((person.id, person.name))
        if index == len(self._templates):
            self._templates = np.pad(self._templates, ((0, 16 + index // 2), (0, 0)))
            self._samples = np.resize(self._samples, self._templates.shape)
            self._attributes = np.resize(self._attributes, len(self._templates))
        self._templates[index] = normalize_embedding(np.add.reduce(best_embeddings))
        self._samples[index] = min(best_embeddings, key=np.ndarray.tobytes)  # any order on which all workers agree
        discount = self._thresholds.compute_face_count_discount(len(best_embeddings))
        self._attributes[index] = discount, person.offset, min_severity, np.nan

    def _remove_person(self, person_id: str) -> None:
        """Remove `person_id` if present, by moving the last row into theirs."""
        self._checksum -= self.revisions.pop(person_id, 0) % _CHECKSUM_MODULUS
        self.pending_ids.discard(person_id)
        index = self.row_indices.pop(person_id, None)
        if index is None:
            return
        last_id, last_name = self.ids_and_names.pop()
        last_index = len(self.ids_and_names)
        if index != last_index:
            self.ids_and_names[index] = last_id, last_name
            self.row_indices[last_id] = index
            self._templates[index] = self._templates[last_index]
            self._samples[index] = self._samples[last_index]
            self._attributes[index] = self._attributes[last_index]
