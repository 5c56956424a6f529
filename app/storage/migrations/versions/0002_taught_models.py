"""Few-shot models, their examples and their snapshots."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "taught_models",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("collection", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("version", sa.Text, nullable=False),
    )
    op.create_index("taught_models_by_name", "taught_models", ["collection", "name"], unique=True)
    op.create_table(
        "taught_examples",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("model_id", sa.Text, sa.ForeignKey("taught_models.id"), nullable=False),
        sa.Column("label", sa.Text),
        sa.Column("created_at", sa.Text, nullable=False),
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("thumbnail", sa.LargeBinary, nullable=False),
        sa.Column("mobilenet", sa.LargeBinary),
        sa.Column("dinov2", sa.LargeBinary),
    )
    op.create_index("taught_examples_by_label", "taught_examples", ["model_id", "label"])
    op.create_index("taught_examples_by_digest", "taught_examples", ["model_id", "digest"], unique=True)
    op.create_table(
        "taught_pictures",
        sa.Column("example_id", sa.Text, sa.ForeignKey("taught_examples.id"), primary_key=True),
        sa.Column("file", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "taught_snapshots",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("model_id", sa.Text, sa.ForeignKey("taught_models.id"), nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("created_at", sa.Text, nullable=False),
    )
    op.create_index("taught_snapshots_by_model", "taught_snapshots", ["model_id"])
    op.create_table(
        "taught_snapshot_members",
        sa.Column("snapshot_id", sa.Text, sa.ForeignKey("taught_snapshots.id"), primary_key=True),
        sa.Column("example_id", sa.Text, sa.ForeignKey("taught_examples.id"), primary_key=True),
        sa.Column("label", sa.Text, nullable=False),
    )
    op.create_index("taught_members_by_example", "taught_snapshot_members", ["example_id"])
