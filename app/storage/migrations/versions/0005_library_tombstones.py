"""Tombstones for files from which a face was erased, and a flag for photos whose faces were truncated."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "library_tombstones",
        sa.Column("collection", sa.Text, primary_key=True),
        sa.Column("digest", sa.Text, primary_key=True),
    )
    op.add_column("library_photos", sa.Column("truncated", sa.Boolean, nullable=False, server_default=sa.false()))
    # Revision 0004 did not record truncation, so a photo at the cap of 200 faces is assumed to have exceeded it.
    op.execute(
        "UPDATE library_photos SET truncated = TRUE "
        "WHERE id IN (SELECT photo_id FROM library_faces GROUP BY photo_id HAVING count(*) >= 200)"
    )
