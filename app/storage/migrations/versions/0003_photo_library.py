"""The photo library, one embedding per face and pack, faces' quality issues, and a sort key for names."""

from typing import Any

import sqlalchemy as sa
from alembic import op

from app.storage.collation import make_sort_key

revision = "0003"
down_revision = "0002"

_ID_TYPE = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.drop_column("collections", "last_removal")
    op.add_column("collections", sa.Column("library_revision", sa.BigInteger, nullable=False, server_default="0"))
    op.add_column("collections", sa.Column("library_gallery", sa.Text))

    _create_embeddings("embeddings", "faces")
    _move_embeddings()
    op.drop_column("faces", "pack")
    op.drop_column("faces", "embedding")
    op.add_column("faces", sa.Column("flaw", sa.Text))
    op.execute("UPDATE faces SET flaw = 'unjudged'")

    op.drop_column("people", "template")
    op.drop_column("people", "pack")
    op.add_column("people", sa.Column("sort_key", sa.Text, nullable=False, server_default=""))
    op.add_column("people", sa.Column("offset", sa.Double, nullable=False, server_default="0"))
    _fill_sort_keys()
    op.create_index("people_in_order", "people", ["collection", "sort_key", "id"])
    _create_library()


def _move_embeddings() -> None:
    connection = op.get_bind()
    copy_statement = sa.text(
        "INSERT INTO embeddings (face_id, pack, vector) SELECT id, :number, embedding FROM faces WHERE pack = :pack"
    )
    for pack in connection.scalars(sa.text("SELECT DISTINCT pack FROM faces")).all():
        connection.execute(copy_statement, {"pack": pack, "number": int(pack, 16) - 2**63})


def _fill_sort_keys() -> None:
    connection = op.get_bind()
    people = sa.table("people", sa.column("id"), sa.column("name"), sa.column("sort_key"))
    rows = connection.execute(sa.select(people.c.id, people.c.name))
    if updates := [{"person": row.id, "sort_key": make_sort_key(row.name)} for row in rows]:
        connection.execute(people.update().where(people.c.id == sa.bindparam("person")), updates)


def _create_library() -> None:
    op.create_table(
        "library_photos",
        sa.Column("id", _ID_TYPE, primary_key=True, autoincrement=False),
        sa.Column("collection", sa.Text, sa.ForeignKey("collections.name"), nullable=False),
        sa.Column("reference", sa.Text, nullable=False),
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("stamp", sa.Text),
    )
    op.create_index("library_photos_by_reference", "library_photos", ["collection", "reference"], unique=True)
    op.create_table(
        "library_faces",
        sa.Column("id", _ID_TYPE, primary_key=True, autoincrement=False),
        sa.Column("collection", sa.Text, nullable=False),
        _make_cascade_column("library_photos", "photo_id", nullable=False),
        *(sa.Column(name, sa.Integer, nullable=False) for name in ("x", "y", "width", "height")),
        sa.Column("flaw", sa.Text),
        sa.Column("quality", sa.Double, nullable=False),
        sa.Column("state", sa.SmallInteger, nullable=False),
        sa.Column("person_id", sa.Text, sa.ForeignKey("people.id")),
        sa.Column("group_id", _ID_TYPE),
    )
    op.create_index("library_faces_by_state", "library_faces", ["collection", "state", "group_id"])
    op.create_index("library_faces_by_photo", "library_faces", ["photo_id"])
    op.create_index("library_faces_by_person", "library_faces", ["person_id", "id"])
    op.create_index("library_faces_by_group", "library_faces", ["group_id", "quality"])
    _create_embeddings("library_embeddings", "library_faces")
    op.create_table(
        "library_crops",
        _make_cascade_column("library_faces", "id", primary_key=True),
        sa.Column("crop", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "library_rejections",
        _make_cascade_column("library_faces", "face_id", nullable=False),
        sa.Column("target_id", sa.Text, nullable=False),
    )
    op.create_index("library_rejections_by_face", "library_rejections", ["face_id"])
    op.create_index("library_rejections_by_target", "library_rejections", ["target_id"])


def _create_embeddings(name: str, face_table: str) -> None:
    op.create_table(
        name,
        _make_cascade_column(face_table, "face_id", primary_key=True),
        sa.Column("pack", _ID_TYPE, primary_key=True),
        sa.Column("vector", sa.LargeBinary),
    )


def _make_cascade_column(table: str, column: str, **options: Any) -> sa.Column[Any]:
    """Return the foreign key `column` to `table`, through which a deletion from `table` cascades."""
    return sa.Column(
        column, sa.Text if table == "faces" else _ID_TYPE, sa.ForeignKey(f"{table}.id", ondelete="CASCADE"), **options
    )
