"""Searches a collection's templates, which are refreshed before every search. A search never writes or embeds."""

import functools
import heapq
import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import sqlalchemy as sa

from app.people.errors import ReembeddingInProgressError
from app.people.matching import COHORT_NEIGHBOR_COUNT, Thresholds, compute_cohort_penalties
from app.people.store import PeopleStore
from app.people.templates import TemplateTable
from app.runtime.face_pack import FacePack
from app.runtime.runner import Array
from app.storage.database import Database
from app.storage.schema.people import collections

_MAX_COHORT_SIZE = 256
_MAX_SIMILARITIES_PER_BATCH = 4_000_000


class Match(NamedTuple):
    person_id: str
    name: str
    margin: float
    """The cosine similarity minus the threshold for this person and this probe. It is a match from 0 up."""


class Gallery:
    """The people of `store`, embedded by `pack`. Its methods are thread-safe, and raise while embeddings are missing.

    `on_unassessed` is called on loading a face whose quality was never assessed, such as one from an old backup.
    """

    def __init__(self, store: PeopleStore, pack: FacePack, on_unassessed: Callable[[], None] = lambda: None) -> None:
        self.store = store
        self.pack = pack
        self.thresholds = Thresholds(pack.manifest)
        self._table = TemplateTable(store.collection, pack, on_unassessed)
        self._lock = threading.Lock()
        self._state_query = sa.select(*collections.c["revision", "offset", "offset_pack"]).where(
            collections.c.name == store.collection
        )
        self._revision = 0
        self._cohort: list[tuple[str, int]] = []
        self._person_thresholds = self._calibration_offsets = np.empty(0, np.float32)

    def get_version(self) -> str:
        """Return a string that changes whenever a search might give a different result."""
        with self._lock:
            self._refresh()
            manifest = self.pack.manifest
            return f"{self.pack.fingerprint} {manifest.verify_threshold} {manifest.identify_threshold} {self._revision}"

    def search(self, probes: Sequence[Array] | Array, severities: Sequence[float], count: int) -> list[list[Match]]:
        """Return the `count` people with the highest margins, the highest first, for each embedding in `probes`.

        `severities` has the quality issue severity of each probe.
        """
        with self._lock:
            self._refresh()
            people = self._table.ids_and_names
            if not people:
                return [[] for _ in probes]
            count = min(count, len(people))
            batch_size = _MAX_SIMILARITIES_PER_BATCH // len(people) + 1
            matches = []
            for start in range(0, len(probes), batch_size):
                batch = slice(start, start + batch_size)
                margins = self._compute_margins(probes[batch], severities[batch]) - self._calibration_offsets
                top_indices = np.argpartition(margins, -count)[:, -count:]
                top_margins = np.take_along_axis(margins, top_indices, 1)
                for probe_margins, indices in zip(top_margins.tolist(), top_indices.tolist(), strict=True):
                    ranked = sorted(zip(probe_margins, indices, strict=True), reverse=True)
                    matches.append([Match(people[index][0], people[index][1], margin) for margin, index in ranked])
            return matches

    def compute_uncalibrated_margins(self, probes: Array, severities: Sequence[float]) -> tuple[list[str], Array]:
        """Return the person ids, and the margins without calibration offsets, of shape (probes, people)."""
        with self._lock:
            self._refresh()
            return [person_id for person_id, _ in self._table.ids_and_names], self._compute_margins(probes, severities)

    def _compute_margins(self, probes: Sequence[Array] | Array, severities: Sequence[float]) -> Array:
        similarities = np.reshape(probes, (-1, self.pack.dimensions)) @ self._table.templates.T
        margins: Array = similarities - self._person_thresholds
        enrolled_severities = self._table.attributes["severity"]
        for index in np.flatnonzero(severities).tolist():
            included_penalties = self.thresholds.compute_quality_penalty(enrolled_severities, 0)
            margins[index] -= (
                self.thresholds.compute_quality_penalty(enrolled_severities, severities[index]) - included_penalties
            )
        return margins

    def _refresh(self) -> None:
        """Load any changes to the collection. Raise if some faces are not yet embedded for the pack."""
        with self.store.database.begin_transaction() as connection:
            revision, offset, offset_pack = connection.execute(self._state_query).first() or (0, 0, None)
            if revision != self._revision:
                self._table.load_changes(connection, self._revision)
                self._update_thresholds(offset if offset_pack == self.pack.fingerprint else None)
                self._revision = revision
        if self._table.pending_ids:
            raise ReembeddingInProgressError(
                f"The faces of {len(self._table.pending_ids)} of {len(self._table.revisions)} people are still being "
                "embedded for this face pack. Try again soon."
            )

    def _update_thresholds(self, offset: float | None) -> None:
        """Compute each person's threshold for a high-quality probe. `offset` is None for an uncalibrated pack."""
        attributes = self._table.attributes
        base_thresholds = self.thresholds.compute_identify_threshold(len(attributes)) - attributes["discount"]
        quality_penalties = self.thresholds.compute_quality_penalty(attributes["severity"], 0)
        # The cohort is the people with the lowest ids: a random sample on which all workers agree.
        cohort_ids = heapq.nsmallest(_MAX_COHORT_SIZE, self._table.row_indices)
        cohort_penalties = self._compute_cohort_penalties(cohort_ids) + self._compute_homogeneity_penalty(cohort_ids)
        self._person_thresholds = base_thresholds + quality_penalties + cohort_penalties
        self._calibration_offsets = np.zeros_like(base_thresholds) if offset is None else attributes["offset"] + offset

    def _compute_homogeneity_penalty(self, cohort_ids: Sequence[str]) -> float:
        """Return the penalty for the people `cohort_ids`, except those whose low quality has its own penalty."""
        table = self._table
        indices = np.array([table.row_indices[person_id] for person_id in cohort_ids], int)
        indices = indices[table.attributes["severity"][indices] == 0]
        return self.thresholds.compute_homogeneity_penalty(table.samples[indices].astype(np.float32))

    def _compute_cohort_penalties(self, cohort_ids: Sequence[str]) -> Array | float:
        """Return each person's cohort penalty, with the people `cohort_ids` as impostors. Scores are cached per row."""
        table = self._table
        if len(cohort_ids) <= COHORT_NEIGHBOR_COUNT:
            return 0.0
        scores = table.attributes["cohort_score"]
        cohort = [(person_id, table.revisions[person_id]) for person_id in cohort_ids]
        if cohort != self._cohort:
            self._cohort = cohort
            scores[:] = np.nan
        cohort_indices = [table.row_indices[person_id] for person_id in cohort_ids]
        stale_indices = np.flatnonzero(np.isnan(scores))
        batch_count = len(stale_indices) * len(cohort) // _MAX_SIMILARITIES_PER_BATCH + 1
        for indices in np.array_split(stale_indices, batch_count):
            similarities = table.templates[indices] @ table.templates[cohort_indices].T
            similarities[indices[:, None] == cohort_indices] = -1  # excludes each person's similarity to themselves
            scores[indices] = self.thresholds.compute_cohort_scores(similarities)
        adjusted_scores = scores + table.attributes["discount"]
        return compute_cohort_penalties(adjusted_scores, float(np.median(adjusted_scores[cohort_indices])), len(cohort))


class Galleries:
    """A server process's gallery for each collection."""

    def __init__(self, database: Database, request_rebuild: Callable[[str], None]) -> None:
        """`request_rebuild` is called with a collection whose faces need re-embedding or a quality assessment."""
        self._database = database
        self.request_rebuild = request_rebuild
        self._galleries: dict[str, Gallery] = {}

    def get(self, collection: str, pack: FacePack) -> Gallery:
        """Return the cached gallery of `collection`, or a new one if that was not built with `pack`."""
        gallery = self._galleries.get(collection)
        if gallery is None or gallery.pack is not pack:
            on_unassessed = functools.partial(self.request_rebuild, collection)
            gallery = self._galleries[collection] = Gallery(
                PeopleStore(self._database, collection), pack, on_unassessed
            )
        return gallery
