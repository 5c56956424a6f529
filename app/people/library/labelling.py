"""Updates a library's labels: matches its faces against the gallery, and clusters those that match nobody."""

import heapq
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sqlalchemy as sa

from app.errors import OverloadedError
from app.people.errors import ReembeddingInProgressError
from app.people.gallery import Gallery, Match
from app.people.library import assignments
from app.people.library.assignments import FaceState
from app.people.library.candidates import MAX_NEW_FACE_COUNT, build_candidate_filter
from app.people.library.clustering import cluster_embeddings
from app.people.library.ids import generate_ids
from app.people.matching import Thresholds, get_issue_severity
from app.people.recognition import is_tie
from app.people.store import decode_embeddings
from app.runtime.runner import Array
from app.storage.schema.people import (
    collections,
    library_collages,
    library_embeddings,
    library_faces,
    library_rejections,
)
from app.vision.memory import reserve

_MAX_NEW_FACES_PER_PASS = 10_000  # bounds how long one write holds the lock
MAX_BACKLOG_FACE_COUNT = _MAX_NEW_FACES_PER_PASS // 2
"""Code that adds photos updates the labels at this many new faces, so that no later request waits long for that."""

_LABELLED_STATES = (FaceState.MATCHED, FaceState.NAMED)
_MAX_CONFLICT_COUNT = 5
_SEARCH_BATCH_SIZE = 1000  # each search holds the gallery's lock, for which `identify` waits
# The estimate of a pass's memory: each face's Python objects, and five float32 copies of its embedding.
_OVERHEAD_BYTES_PER_FACE = 1500
_BYTES_PER_DIMENSION = 5 * 4
_IS_IN_COLLAGE = library_faces.c.photo_id.in_(sa.select(library_collages.c.photo_id))
# The stored integer, because formatting each id as text would take longer than reading it.
_CONSTRAINING_PHOTO_ID = sa.type_coerce(sa.case((~_IS_IN_COLLAGE, library_faces.c.photo_id)), sa.BigInteger)


@dataclass(slots=True)
class _FaceRow:
    id: str
    photo_id: int | None
    """None in a collage, whose faces do not constrain each other."""
    state: int
    person_id: str | None
    group_id: str | None
    quality_issue: Any
    vector: bytes

    def get_assignment(self) -> tuple[int, str | None, str | None]:
        return self.state, self.person_id, self.group_id

    def assign(self, state: FaceState, *, person_id: str | None = None, group_id: str | None = None) -> None:
        self.state = state
        self.person_id = person_id
        self.group_id = group_id


def needs_label_update(gallery: Gallery) -> bool:
    """Return whether the library has new faces, or `gallery` has changed since the labels were updated."""
    return _LabellingPass(gallery).is_needed


def update_labels(gallery: Gallery) -> None:
    """Update the labels and groups of the library in the collection of `gallery`.

    Each pass computes without a lock, and is repeated if the library changed meanwhile. Raise `OverloadedError` if that
    keeps happening, and `ReembeddingInProgressError` if a face has no embedding for the gallery's face pack yet.
    """
    conflict_count = 0
    while (labelling_pass := _LabellingPass(gallery)).is_needed:
        labelling_pass.load_faces()
        labelling_pass.match_faces()
        labelling_pass.cluster_faces()
        if not labelling_pass.save_changes():
            conflict_count += 1
        elif labelling_pass.has_all_new_faces:
            return
        if conflict_count == _MAX_CONFLICT_COUNT:
            raise OverloadedError(
                "The library is changing faster than its labels can be updated. Try again in a moment."
            )


def _select_match(matches: Sequence[Match], thresholds: Thresholds) -> Match | None:
    """Return the match that `identify` would accept among `matches`, which are ordered best first."""
    return matches[0] if matches and matches[0].margin >= 0 and not is_tie(matches, thresholds) else None


def _pair_faces_by_photo(faces: Sequence[_FaceRow]) -> Iterator[Array]:
    """Yield the indices of all pairs of `faces` that share a photo, in arrays of shape (pair count, 2)."""
    indices_by_photo = defaultdict(list)
    for index, face in enumerate(faces):
        if face.photo_id is not None:
            indices_by_photo[face.photo_id].append(index)
    photos_by_face_count = defaultdict(list)
    for indices in indices_by_photo.values():
        photos_by_face_count[len(indices)].append(indices)
    for face_count, photos in photos_by_face_count.items():
        yield np.array(photos)[:, np.transpose(np.triu_indices(face_count, 1))].reshape(-1, 2)


class _LabellingPass:
    """One optimistic transaction. Call `load_faces`, `match_faces`, `cluster_faces` and `save_changes` in order."""

    def __init__(self, gallery: Gallery) -> None:
        self._gallery = gallery
        self._store = gallery.store
        self._in_collection = library_faces.c.collection == self._store.collection
        self._is_collection_row = collections.c.name == self._store.collection
        query = sa.select(*collections.c["library_revision", "library_gallery"]).where(self._is_collection_row)
        face_exists = sa.exists().where(self._in_collection)
        with self._store.database.begin_transaction() as connection:
            row = connection.execute(query).first()
            has_faces = connection.scalar(sa.select(face_exists))
            has_new_faces = connection.scalar(sa.select(face_exists.where(library_faces.c.state == FaceState.NEW)))
        self._library_revision: int = row.library_revision if row else 0
        previous_gallery_version: str | None = row.library_gallery if row else None
        self._gallery_version = gallery.get_version() if has_faces else previous_gallery_version
        self._has_gallery_changed = self._gallery_version != previous_gallery_version
        self.is_needed = bool(has_new_faces) or self._has_gallery_changed
        self._rejected_ids: defaultdict[str, set[str]] = defaultdict(set)  # by face id
        self._person_ids_by_photo: defaultdict[int | None, set[str]] = defaultdict(set)
        self._new_rejections: list[dict[str, str]] = []
        self._merged_group_ids: dict[str, str] = {}  # from each merged group to the group that absorbed it

    def load_faces(self) -> None:
        """Load the faces whose assignment may change, with their embeddings and rejections."""
        states = [
            FaceState.NEW,
            FaceState.GROUPED,
            FaceState.IGNORED,
            *([FaceState.MATCHED] if self._has_gallery_changed else []),
        ]
        condition = self._in_collection & library_faces.c.state.in_(states)
        is_current_pack = library_embeddings.c.pack == self._gallery.pack.fingerprint
        embedded_faces = library_faces.outerjoin(
            library_embeddings, (library_embeddings.c.face_id == library_faces.c.id) & is_current_pack
        )
        query = sa.select(
            library_faces.c.id,
            _CONSTRAINING_PHOTO_ID,
            *library_faces.c["state", "person_id", "group_id", "flaw"],
            *library_embeddings.c["vector", "pack"],
        ).select_from(embedded_faces)
        with self._store.database.begin_transaction() as connection:
            face_count = connection.execute(sa.select(sa.func.count()).where(condition)).scalar_one()
        reserve(face_count * (_OVERHEAD_BYTES_PER_FACE + _BYTES_PER_DIMENSION * self._gallery.pack.dimensions))
        with self._store.database.begin_transaction() as connection:
            if not self._has_gallery_changed:
                # A lower bound on the threshold, because new faces that match a person are not clustered.
                min_threshold = self._gallery.thresholds.compute_cluster_threshold(face_count - MAX_NEW_FACE_COUNT)
                condition &= build_candidate_filter(connection, embedded_faces, self._in_collection, min_threshold)
            rows = connection.execute(query.where(condition)).all()
            rejections = connection.execute(
                sa.select(library_rejections).join(library_faces).where(self._in_collection)
            )
            for face_id, target_id in rejections:
                self._rejected_ids[face_id].add(target_id)
            self._load_fixed_labels(connection)
        if unembedded_count := sum(row[-1] is None for row in rows):  # the last column is `pack`
            raise ReembeddingInProgressError(
                f"{unembedded_count} of the library's faces are still being embedded. Try again soon."
            )
        self._omitted_face_count = face_count - len(rows)
        faces = sorted((_FaceRow(*row[:-1]) for row in rows), key=lambda face: face.id)
        new_faces = [face for face in faces if face.state == FaceState.NEW]
        self.has_all_new_faces = len(new_faces) <= _MAX_NEW_FACES_PER_PASS
        self._faces = [face for face in faces if face.state != FaceState.NEW] + new_faces[:_MAX_NEW_FACES_PER_PASS]
        self._stored_assignments = [face.get_assignment() for face in self._faces]
        for face in self._faces:
            if face.vector is None:  # its crop is corrupt
                face.assign(FaceState.UNUSABLE)

    def _load_fixed_labels(self, connection: sa.Connection) -> None:
        """Load the people who are in each photo through a label that this pass does not change."""
        query = sa.select(_CONSTRAINING_PHOTO_ID, library_faces.c.person_id).where(~_IS_IN_COLLAGE)
        if self._has_gallery_changed:
            query = query.where(self._in_collection, library_faces.c.state == FaceState.NAMED)
        else:
            is_new = self._in_collection & (library_faces.c.state == FaceState.NEW)
            photo_ids = sa.select(library_faces.c.photo_id).where(is_new).correlate(None)
            query = query.where(library_faces.c.photo_id.in_(photo_ids), library_faces.c.state.in_(_LABELLED_STATES))
        for photo_id, person_id in connection.execute(query):
            self._person_ids_by_photo[photo_id].add(person_id)

    def match_faces(self) -> None:
        """Label the new faces that match an enrolled person. If the gallery has changed, match all loaded faces."""
        probes = [
            face for face in self._faces if face.vector and (self._has_gallery_changed or face.state == FaceState.NEW)
        ]
        # Faces with rejections come last: a face rejected from a group is also rejected from the group's person.
        probes.sort(key=lambda face: face.id in self._rejected_ids)
        # Enough that a best match and a runner-up remain without the rejected people, and two who are in the photo.
        match_count = 4 + 2 * max(map(len, self._rejected_ids.values()), default=0)
        search_results: list[list[Match]] = []
        for batch in itertools.batched(probes, _SEARCH_BATCH_SIZE, strict=False):
            embeddings = decode_embeddings([face.vector for face in batch])
            search_results += self._gallery.search(
                embeddings, [get_issue_severity(face.quality_issue) for face in batch], match_count
            )
        person_counts_by_group: defaultdict[str | None, Counter[str]] = defaultdict(Counter)
        allowed_results = []
        for face, matches in zip(probes, search_results, strict=True):
            rejected_ids = self._rejected_ids.get(face.id, set())
            for group_id in person_counts_by_group.keys() & rejected_ids:
                person_id = person_counts_by_group[group_id].most_common(1)[0][0]
                if person_id not in rejected_ids:
                    rejected_ids.add(person_id)
                    self._new_rejections.append({"face_id": face.id, "target_id": person_id})
            allowed_matches = [match for match in matches if match.person_id not in rejected_ids]
            if best_match := _select_match(allowed_matches, self._gallery.thresholds):
                person_counts_by_group[face.group_id][best_match.person_id] += 1
            allowed_results.append(allowed_matches)
        self._assign_matches(probes, allowed_results)

    def _assign_matches(self, probes: list[_FaceRow], search_results: list[list[Match]]) -> None:
        """Label `probes`, the highest margin first, so that in each photo a person gets only their closest face."""
        for face in probes:
            if face.group_id is None:
                face.assign(FaceState.NEW)
        queue = [
            (-matches[0].margin, index)
            for index, matches in enumerate(search_results)
            if matches and matches[0].margin >= 0
        ]
        heapq.heapify(queue)
        while queue:
            negative_margin, index = heapq.heappop(queue)
            face = probes[index]
            taken_ids = set() if face.photo_id is None else self._person_ids_by_photo[face.photo_id]
            matches = [match for match in search_results[index] if match.person_id not in taken_ids]
            if matches and matches[0].margin < -negative_margin:
                heapq.heappush(queue, (-matches[0].margin, index))
            elif best_match := _select_match(matches, self._gallery.thresholds):
                taken_ids.add(best_match.person_id)
                face.assign(FaceState.MATCHED, person_id=best_match.person_id)

    def cluster_faces(self) -> None:
        """Assign each unmatched new face to a group.

        When groups merge, the largest keeps its id, and the result is ignored if one of them was.
        """
        faces = [face for face in self._faces if face.group_id or face.state == FaceState.NEW]
        if all(face.group_id for face in faces):
            return
        group_sizes = Counter(face.group_id for face in faces if face.group_id)
        initial_labels: dict[str | None, int] = {group_id: label for label, group_id in enumerate(group_sizes)}
        member_indices = {face.group_id: index for index, face in enumerate(faces)}  # one face of each group
        rejected_pairs = [
            (index, member_indices[target_id])
            for index, face in enumerate(faces)
            for target_id in self._rejected_ids.get(face.id, ())
            if target_id in member_indices
        ]
        labels = cluster_embeddings(
            decode_embeddings([face.vector for face in faces]),
            np.array([get_issue_severity(face.quality_issue) for face in faces], np.float32),
            np.array([initial_labels.get(face.group_id, -1) for face in faces]),
            np.concatenate([np.array(rejected_pairs, int).reshape(-1, 2), *_pair_faces_by_photo(faces)]),
            self._gallery.thresholds,
            self._omitted_face_count,
        ).tolist()
        group_ids_by_label: defaultdict[int, str] = defaultdict(generate_ids().__next__)
        for group_id, _ in group_sizes.most_common():
            surviving_id = group_ids_by_label.setdefault(labels[member_indices[group_id]], group_id)
            if surviving_id != group_id:
                self._merged_group_ids[group_id] = surviving_id
        ignored_labels = {label for face, label in zip(faces, labels, strict=True) if face.state == FaceState.IGNORED}
        for face, label in zip(faces, labels, strict=True):
            face.assign(
                FaceState.IGNORED if label in ignored_labels else FaceState.GROUPED, group_id=group_ids_by_label[label]
            )

    def save_changes(self) -> bool:
        """Write the changed assignments. Return False, and write nothing, if the library changed during this pass."""
        changes = [
            {"face": face.id, "state": face.state, "person_id": face.person_id, "group_id": face.group_id}
            for face, stored_assignment in zip(self._faces, self._stored_assignments, strict=True)
            if face.get_assignment() != stored_assignment
        ]
        with self._store.lock_collection() as (connection, collection_row):
            if collection_row.library_revision != self._library_revision:
                return False
            if changes:
                connection.execute(library_faces.update().where(library_faces.c.id == sa.bindparam("face")), changes)
            if self._new_rejections:
                connection.execute(library_rejections.insert(), self._new_rejections)
            for group_id in self._merged_group_ids.keys() & set().union(*self._rejected_ids.values()):
                assignments.move_rejections(connection, group_id, self._merged_group_ids[group_id])
            update = collections.update().where(self._is_collection_row)
            connection.execute(update.values(library_gallery=self._gallery_version))
            assignments.mark_changed(connection, self._store.collection)
        return True
