"""Class descriptions, SigLIP embeddings and confirmed labels. A snapshot becomes one compressed row."""

import json
import zlib

import sqlalchemy as sa
from alembic import op

from app.storage.erasure import IndexedText

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.add_column("taught_examples", sa.Column("siglip", sa.LargeBinary))
    op.add_column("taught_examples", sa.Column("siglip_fingerprint", sa.Text))
    op.add_column("taught_examples", sa.Column("is_confirmed", sa.Boolean))
    op.create_table(
        "taught_classes",
        sa.Column("model_id", sa.Text, sa.ForeignKey("taught_models.id"), primary_key=True),
        sa.Column("label", sa.Text, primary_key=True),
        sa.Column("description", sa.Text),
    )
    contents = op.create_table(
        "taught_snapshot_contents",
        sa.Column("snapshot_id", sa.Text, sa.ForeignKey("taught_snapshots.id"), primary_key=True),
        sa.Column("example_count", sa.Integer, nullable=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )
    # A snapshot's id is copied with any padding that it has. The other values are read without it.
    members = sa.table(
        "taught_snapshot_members",
        sa.column("snapshot_id"),
        sa.column("example_id", IndexedText),
        sa.column("label", IndexedText),
    )
    connection = op.get_bind()
    for snapshot_id in connection.scalars(sa.text("SELECT id FROM taught_snapshots")).all():
        query = sa.select(members.c.example_id, members.c.label).where(members.c.snapshot_id == snapshot_id)
        labels = {row.example_id: row.label for row in connection.execute(query)}
        data = zlib.compress(json.dumps({"labels": labels, "descriptions": {}}).encode())
        connection.execute(contents.insert(), {"snapshot_id": snapshot_id, "example_count": len(labels), "data": data})
    op.drop_table("taught_snapshot_members")
