"""The fingerprint of the embedder that computed each embedding of a few-shot example."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

# Every earlier release had these two embedders.
_FINGERPRINTS = {"mobilenet": "0bceaabce427432f", "dinov2": "845ea54c797d124f"}


def upgrade() -> None:
    for embedder, fingerprint in _FINGERPRINTS.items():
        column = f"{embedder}_fingerprint"
        op.add_column("taught_examples", sa.Column(column, sa.Text))
        examples = sa.table("taught_examples", sa.column(embedder), sa.column(column))
        op.execute(examples.update().where(examples.c[embedder].is_not(None)).values({column: fingerprint}))
