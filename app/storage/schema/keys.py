"""The tables of API keys."""

import sqlalchemy as sa

from app.storage.schema.base import IndexedText, metadata

keys = sa.Table(
    "keys",
    metadata,
    sa.Column("id", IndexedText, primary_key=True),
    sa.Column("digest", IndexedText, nullable=False, unique=True),
    sa.Column("collection", sa.Text, nullable=False),
    sa.Column("may_manage", sa.Boolean, nullable=False),
    sa.Column("created_at", sa.Text, nullable=False),
)

revoked_keys = sa.Table("revoked_keys", metadata, sa.Column("digest", IndexedText, primary_key=True))
