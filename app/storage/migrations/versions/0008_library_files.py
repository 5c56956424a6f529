"""Library photos are identified by content: each has any number of files, and copies become one photo."""

import itertools
import uuid
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from alembic import op

from app.storage.erasure import IndexedText
from app.storage.schema.people import HexId

revision = "0008"
down_revision = "0007"

_ID_TYPE = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_NEW, _MATCHED, _NAMED, _GROUPED, _IGNORED = range(5)
_STATES_BY_PRECEDENCE = (_NAMED, _IGNORED, _GROUPED, _MATCHED)
_MIN_IOU = 0.5

_photos = sa.table("library_photos", sa.column("id"), sa.column("collection"), sa.column("digest"))
_files = sa.table("library_files", sa.column("photo_id"))
_faces = sa.table(
    "library_faces",
    sa.column("id", HexId),
    sa.column("person_id", IndexedText),
    sa.column("group_id", HexId),
    *map(sa.column, ("photo_id", "x", "y", "width", "height", "state")),
)
_rejections = sa.table("library_rejections", sa.column("face_id", HexId), sa.column("target_id", IndexedText))
_enrolled_faces = sa.table("faces", sa.column("id", IndexedText))


def upgrade() -> None:
    op.create_table(
        "library_files",
        sa.Column("id", _ID_TYPE, primary_key=True, autoincrement=False),
        sa.Column("collection", sa.Text, nullable=False),
        sa.Column("photo_id", _ID_TYPE, sa.ForeignKey("library_photos.id", ondelete="CASCADE"), nullable=False),
        sa.Column("reference", sa.Text, nullable=False),
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("stamp", sa.Text),
    )
    op.create_table(
        "library_collages",
        sa.Column("photo_id", _ID_TYPE, sa.ForeignKey("library_photos.id", ondelete="CASCADE"), primary_key=True),
    )
    index_padding = sa.literal("", IndexedText)  # every indexed text starts with it
    op.execute(_photos.update().values(digest=index_padding.concat(_photos.c.digest)))
    op.execute(
        "INSERT INTO library_files (id, collection, photo_id, reference, digest, stamp) "
        "SELECT id, collection, id, reference, digest, stamp FROM library_photos"
    )
    op.create_index("library_files_by_reference", "library_files", ["collection", "reference"], unique=True)
    op.create_index("library_files_by_digest", "library_files", ["collection", "digest"])
    op.create_index("library_files_by_photo", "library_files", ["photo_id", "id"])
    op.drop_index("library_photos_by_reference")
    op.drop_column("library_photos", "reference")
    op.drop_column("library_photos", "stamp")
    op.add_column("library_photos", sa.Column("width", sa.Integer))
    op.add_column("library_photos", sa.Column("height", sa.Integer))
    op.create_index("library_photos_by_digest", "library_photos", ["collection", "digest"])
    _merge_copies(op.get_bind())
    _reset_same_photo_groups()


def _merge_copies(connection: sa.Connection) -> None:
    """Merge the photos that have the same digest into the oldest of them."""
    rows = connection.execute(sa.select(_photos).order_by(*_photos.c["collection", "digest", "id"])).all()
    for _, copies in itertools.groupby(rows, lambda row: (row.collection, row.digest)):
        photo_id, *copy_ids = (row.id for row in copies)
        if copy_ids:
            for table in (_files, _faces):
                connection.execute(table.update().where(table.c.photo_id.in_(copy_ids)).values(photo_id=photo_id))
            connection.execute(_photos.delete().where(_photos.c.id.in_(copy_ids)))
            faces = connection.execute(sa.select(_faces).where(_faces.c.photo_id == photo_id).order_by(_faces.c.id))
            for detections in _group_detections(faces.all()):
                _merge_detections(connection, detections)


def _group_detections(faces: Sequence[sa.Row[Any]]) -> list[list[sa.Row[Any]]]:
    """Return a list of rows for each distinct face in `faces`, which come from copies of one photo."""
    groups: list[list[sa.Row[Any]]] = []
    for face in faces:
        matching_group = next((group for group in groups if _compute_iou(group[0], face) >= _MIN_IOU), None)
        if matching_group:
            matching_group.append(face)
        else:
            groups.append([face])
    return groups


def _merge_detections(connection: sa.Connection, detections: list[sa.Row[Any]]) -> None:
    """Keep one of `detections`, with the rejections of all, and the strongest assignment that none contradicts."""
    face_ids = [face.id for face in detections]
    is_rejection_of_face = _rejections.c.face_id.in_(face_ids)
    rejected_ids = set(connection.scalars(sa.select(_rejections.c.target_id).where(is_rejection_of_face)))
    allowed_faces = [face for face in detections if (face.person_id or face.group_id) not in rejected_ids]
    assigned_faces = [face for state in _STATES_BY_PRECEDENCE for face in allowed_faces if face.state == state]
    # An enrolled face's id derives from its library face's, so that a rejection can delete the enrolment.
    enrolled_faces = [face for face in assigned_faces if _is_enrolled(connection, face.id)]
    kept_face = [*enrolled_faces, *assigned_faces, *allowed_faces, *detections][0]
    connection.execute(_rejections.update().where(is_rejection_of_face).values(face_id=kept_face.id))
    connection.execute(_faces.delete().where(_faces.c.id.in_(face_ids), _faces.c.id != kept_face.id))


def _is_enrolled(connection: sa.Connection, face_id: str) -> bool:
    enrolled_id = str(uuid.uuid5(uuid.NAMESPACE_OID, face_id))
    return bool(connection.scalar(sa.select(sa.exists().where(_enrolled_faces.c.id == enrolled_id))))


def _reset_same_photo_groups() -> None:
    """Have the faces of one photo that share a visible group clustered again, and every face matched again."""
    sibling = _faces.alias("sibling")
    shares_group = sa.and_(
        sibling.c.photo_id == _faces.c.photo_id, sibling.c.group_id == _faces.c.group_id, sibling.c.id != _faces.c.id
    )
    query = sa.select(_faces.c.id).join(sibling, shares_group).where(_faces.c.state == _GROUPED).correlate(None)
    op.execute(_faces.update().where(_faces.c.id.in_(query)).values(state=_NEW, group_id=None))
    op.execute("UPDATE collections SET library_gallery = NULL")


def _compute_iou(first: sa.Row[Any], second: sa.Row[Any]) -> float:
    width = max(0, min(first.x + first.width, second.x + second.width) - max(first.x, second.x))
    height = max(0, min(first.y + first.height, second.y + second.height) - max(first.y, second.y))
    union = first.width * first.height + second.width * second.height - width * height
    return float(width * height / max(union, 1))
