"""Carries a user's corrections over to the new version of a photo that was rotated, cropped or saved again."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import sqlalchemy as sa

from app.people.library.assignments import FaceState
from app.people.library.boxes import match_greedily
from app.people.library.photos import NewPhoto
from app.people.store import decode_embeddings
from app.storage.schema.people import library_embeddings, library_faces, library_rejections


class Predecessor(NamedTuple):
    """A face in the previous version of a photo."""

    id: str
    state: FaceState
    person_id: str | None
    group_id: str | None
    rejected_ids: Sequence[str]


def find_predecessors(connection: sa.Connection, previous_photo_id: str, photo: NewPhoto) -> dict[int, Predecessor]:
    """Return, by index in `photo.faces`, the faces of the photo `previous_photo_id` that are nearly identical."""
    query = (
        sa.select(*library_faces.c["id", "state", "person_id", "group_id"], library_embeddings.c.vector)
        .join_from(library_faces, library_embeddings)
        .where(library_faces.c.photo_id == previous_photo_id, library_embeddings.c.pack == photo.pack)
        .where(library_embeddings.c.vector.is_not(None))
    )
    rows = connection.execute(query).all()
    embeddings = {index: face.embedding for index, face in enumerate(photo.faces) if face.embedding is not None}
    if not rows or not embeddings:
        return {}
    face_indices = list(embeddings)
    similarities = np.array(list(embeddings.values())) @ decode_embeddings([row.vector for row in rows]).T
    predecessors = {}
    for embedding_index, row_index in match_greedily(similarities, photo.same_face_threshold).items():
        face_id, state, person_id, group_id, *_ = rows[row_index]
        rejected_ids = connection.scalars(
            sa.select(library_rejections.c.target_id).where(library_rejections.c.face_id == face_id)
        ).all()
        if state == FaceState.MATCHED:  # the new embedding is matched again
            state, person_id = FaceState.NEW, None
        predecessors[face_indices[embedding_index]] = Predecessor(face_id, state, person_id, group_id, rejected_ids)
    return predecessors
