"""Revoked keys, so that a restore does not reinstate them."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table("revoked_keys", sa.Column("digest", sa.Text, primary_key=True))
