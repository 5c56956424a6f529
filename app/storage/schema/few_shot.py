"""The tables of few-shot models, their examples and their snapshots."""

import sqlalchemy as sa

from app.storage.schema.base import EncodedImage, IndexedText, metadata

models = sa.Table(
    "taught_models",
    metadata,
    sa.Column("id", IndexedText, primary_key=True),
    sa.Column("collection", sa.Text, nullable=False),
    sa.Column("name", IndexedText, nullable=False),
    # A new random value after each change. Unlike a counter, it never repeats, even in a new database.
    sa.Column("version", sa.Text, nullable=False),
    sa.Index("taught_models_by_name", "collection", "name", unique=True),
)

examples = sa.Table(
    "taught_examples",
    metadata,
    sa.Column("id", IndexedText, primary_key=True),
    sa.Column("model_id", IndexedText, sa.ForeignKey("taught_models.id"), nullable=False),
    # Empty for a negative example. Null for an example that only snapshots reference.
    sa.Column("label", IndexedText),
    sa.Column("created_at", sa.Text, nullable=False),
    sa.Column("digest", IndexedText, nullable=False),
    # The thumbnail and the embeddings are computed from the image.
    sa.Column("thumbnail", sa.LargeBinary, nullable=False),
    sa.Column("mobilenet", sa.LargeBinary),
    sa.Column("dinov2", sa.LargeBinary),
    # Of the embedder that computed each embedding. One with another fingerprint is recomputed before it is used.
    sa.Column("mobilenet_fingerprint", sa.Text),
    sa.Column("dinov2_fingerprint", sa.Text),
    sa.Column("siglip", sa.LargeBinary),
    sa.Column("siglip_fingerprint", sa.Text),
    # True if the user has confirmed the current label, so that the review does not suspect it.
    sa.Column("is_confirmed", sa.Boolean),
    sa.Index("taught_examples_by_label", "model_id", "label"),
    sa.Index("taught_examples_by_digest", "model_id", "digest", unique=True),
)

# Separate from `examples`, so that reading or relabelling an example does not read or rewrite its image.
images = sa.Table(
    "taught_pictures",
    metadata,
    sa.Column("example_id", IndexedText, sa.ForeignKey("taught_examples.id"), primary_key=True),
    sa.Column("file", EncodedImage, nullable=False),
)

snapshots = sa.Table(
    "taught_snapshots",
    metadata,
    sa.Column("id", IndexedText, primary_key=True),
    sa.Column("model_id", IndexedText, sa.ForeignKey("taught_models.id"), nullable=False),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("created_at", sa.Text, nullable=False),
    sa.Index("taught_snapshots_by_model", "model_id"),
)

snapshot_contents = sa.Table(
    "taught_snapshot_contents",
    metadata,
    sa.Column("snapshot_id", IndexedText, sa.ForeignKey("taught_snapshots.id"), primary_key=True),
    sa.Column("example_count", sa.Integer, nullable=False),
    sa.Column("data", sa.LargeBinary, nullable=False),  # zlib-compressed JSON
)

# The classes that were declared, with or without a description. Any other class exists only through its examples.
classes = sa.Table(
    "taught_classes",
    metadata,
    sa.Column("model_id", IndexedText, sa.ForeignKey("taught_models.id"), primary_key=True),
    sa.Column("label", IndexedText, primary_key=True),
    sa.Column("description", sa.Text),
)
