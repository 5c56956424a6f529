"""Collections, people, faces and keys."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "collections",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("revision", sa.BigInteger, nullable=False),
        sa.Column("last_removal", sa.BigInteger, nullable=False),
        sa.Column("offset", sa.Double, nullable=False),
        sa.Column("offset_pack", sa.Text),
    )
    op.create_table(
        "people",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("collection", sa.Text, sa.ForeignKey("collections.name"), nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("created_at", sa.Text, nullable=False),
        sa.Column("revision", sa.BigInteger, nullable=False),
        sa.Column("face_count", sa.Integer, nullable=False),
        sa.Column("template", sa.LargeBinary),
        sa.Column("pack", sa.Text, nullable=False),
    )
    op.create_index("people_by_name", "people", ["collection", "name"], unique=True)
    op.create_index("people_by_revision", "people", ["collection", "revision"])
    op.create_table(
        "faces",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("person_id", sa.Text, sa.ForeignKey("people.id"), nullable=False),
        sa.Column("created_at", sa.Text, nullable=False),
        sa.Column("pack", sa.Text, nullable=False),
        sa.Column("embedding", sa.LargeBinary, nullable=False),
        sa.Column("crop", sa.LargeBinary, nullable=False),
    )
    op.create_index("faces_by_person", "faces", ["person_id"])
    op.create_table(
        "keys",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("digest", sa.Text, nullable=False, unique=True),
        sa.Column("collection", sa.Text, nullable=False),
        sa.Column("may_manage", sa.Boolean, nullable=False),
        sa.Column("created_at", sa.Text, nullable=False),
    )
