"""Finds the groups that a few new faces could join, so that a large library need not be loaded to cluster them."""

import itertools

import numpy as np
import sqlalchemy as sa

from app.people.library.assignments import FaceState
from app.people.store import decode_embeddings
from app.storage.schema.people import library_embeddings, library_faces

MAX_NEW_FACE_COUNT = 500

_MAX_GROUP_COUNT = 5000
_NEW_FACE_BATCH_SIZE = 32
# The stored integer, because formatting each id as text would take longer than reading it.
_RAW_GROUP_ID = sa.type_coerce(library_faces.c.group_id, sa.BigInteger)


def build_candidate_filter(
    connection: sa.Connection, embedded_faces: sa.Join, in_collection: sa.ColumnElement[bool], threshold: float
) -> sa.ColumnElement[bool]:
    """Return a condition that selects the new faces, and the groups whose mean cosine to one exceeds `threshold`.

    `embedded_faces` is `library_faces` joined with one pack's embeddings. The condition selects every face if it would
    exclude few, or if an embedding is missing.
    """
    is_new = library_faces.c.state == FaceState.NEW
    is_grouped = library_faces.c.state.in_([FaceState.GROUPED, FaceState.IGNORED])
    query = sa.select(library_embeddings.c.vector).select_from(embedded_faces).where(in_collection)
    new_vectors = connection.scalars(query.where(is_new).limit(MAX_NEW_FACE_COUNT + 1)).all()
    if not 0 < len(new_vectors) <= MAX_NEW_FACE_COUNT or not all(new_vectors):
        return sa.true()
    rows = connection.execute(query.add_columns(_RAW_GROUP_ID).where(is_grouped)).all()
    grouped_vectors = [vector for vector, _ in rows]
    if not rows or not all(grouped_vectors):
        return sa.true()
    group_ids, group_indices, group_sizes = np.unique(
        [group_id for _, group_id in rows], return_inverse=True, return_counts=True
    )
    grouped_embeddings = decode_embeddings(grouped_vectors)
    is_candidate = np.zeros(len(group_ids), bool)
    for batch in itertools.batched(new_vectors, _NEW_FACE_BATCH_SIZE, strict=False):
        for cosines in decode_embeddings(batch) @ grouped_embeddings.T:
            is_candidate |= np.bincount(group_indices, cosines) > threshold * group_sizes
    if is_candidate.sum() > _MAX_GROUP_COUNT:
        return sa.true()
    return is_new | _RAW_GROUP_ID.in_(group_ids[is_candidate].tolist())
