"""The table of form templates."""

import sqlalchemy as sa

from app.storage.schema.base import EncodedImage, IndexedText, metadata

templates = sa.Table(
    "form_templates",
    metadata,
    sa.Column("collection", IndexedText, primary_key=True),
    sa.Column("name", IndexedText, primary_key=True),
    # A new random value after each change. Unlike a counter, it never repeats, even in a new database.
    sa.Column("version", sa.Text, nullable=False),
    sa.Column("updated_at", sa.Text, nullable=False),
    # The size to which the definition's boxes refer. The stored image may be smaller.
    sa.Column("width", sa.Integer, nullable=False),
    sa.Column("height", sa.Integer, nullable=False),
    sa.Column("definition", sa.Text, nullable=False),
    sa.Column("image", EncodedImage, nullable=False),
)
