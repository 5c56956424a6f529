"""The tables of collections, people and their faces, and of each collection's photo library."""

import re
from typing import Any

import sqlalchemy as sa

from app.storage.schema.base import EncodedImage, IndexedText, Revision, metadata

_HEX_ID_PATTERN = re.compile("[0-9a-f]{16}")
_SIGN_OFFSET = 2**63  # maps an unsigned 64-bit id to a signed integer, in the same order

UNASSESSED = "unjudged"
"""The `flaw` of a face that was enrolled before the quality checks existed."""


class HexId(sa.TypeDecorator[str]):
    """An id of 16 hexadecimal digits, stored as a 64-bit integer. Other text is bound as NULL, and matches no row.

    A library has millions of index entries, and an integer's entries need no padding for erasure.
    """

    impl = sa.BigInteger
    cache_ok = True
    python_type = str

    def load_dialect_impl(self, dialect: sa.Dialect) -> sa.types.TypeEngine[Any]:
        return sa.Integer() if dialect.name == "sqlite" else sa.BigInteger()  # an INTEGER key is SQLite's rowid

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> int | None:
        return int(value, 16) - _SIGN_OFFSET if value and _HEX_ID_PATTERN.fullmatch(value) else None

    def process_result_value(self, value: int | None, dialect: sa.Dialect) -> str | None:
        return None if value is None else f"{value + _SIGN_OFFSET:016x}"


def _define_embeddings_table(face_table: sa.Table, name: str) -> sa.Table:
    """Define the table `name`, with an embedding for each row of `face_table` and each face pack.

    The pack is in the key so that servers with different packs do not overwrite each other's embeddings.
    """
    return sa.Table(
        name,
        metadata,
        sa.Column(
            "face_id", face_table.c.id.type, sa.ForeignKey(face_table.c.id, ondelete="CASCADE"), primary_key=True
        ),
        sa.Column("pack", HexId, primary_key=True),
        sa.Column("vector", sa.LargeBinary),  # null if the crop is corrupt
    )


collections = sa.Table(
    "collections",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    # Increases with every change to people, so that one query tells a worker whether its gallery is current.
    sa.Column("revision", Revision, nullable=False, default=0),
    # The threshold offset from `people calibrate`, and the fingerprint of the pack that it was measured with.
    sa.Column("offset", sa.Double, nullable=False, default=0),
    sa.Column("offset_pack", sa.Text),
    # Increases with every change to the library except an insertion. Labelling uses it as an optimistic lock.
    sa.Column("library_revision", Revision, nullable=False, server_default="0"),
    # The version of the gallery that the library's faces were last matched with.
    sa.Column("library_gallery", sa.Text),
)

people = sa.Table(
    "people",
    metadata,
    sa.Column("id", IndexedText, primary_key=True),
    sa.Column("collection", sa.Text, sa.ForeignKey("collections.name"), nullable=False),
    sa.Column("name", IndexedText, nullable=False),
    sa.Column("created_at", sa.Text, nullable=False),
    sa.Column("revision", Revision, nullable=False),
    sa.Column("face_count", sa.Integer, nullable=False, default=0),
    sa.Column("sort_key", IndexedText, nullable=False, server_default=""),
    # This person's additional threshold offset from `people calibrate`.
    sa.Column("offset", sa.Double, nullable=False, server_default="0"),
    sa.Index("people_by_name", "collection", "name", unique=True),
    sa.Index("people_by_revision", "collection", "revision"),
    sa.Index("people_in_order", "collection", "sort_key", "id"),
)

faces = sa.Table(
    "faces",
    metadata,
    sa.Column("id", IndexedText, primary_key=True),
    sa.Column("person_id", IndexedText, sa.ForeignKey("people.id"), nullable=False),
    sa.Column("created_at", sa.Text, nullable=False),
    sa.Column("crop", EncodedImage, nullable=False),
    sa.Column("flaw", sa.Text),
    sa.Index("faces_by_person", "person_id"),
)
embeddings = _define_embeddings_table(faces, "embeddings")

library_photos = sa.Table(
    "library_photos",
    metadata,
    sa.Column("id", HexId, primary_key=True, autoincrement=False),
    sa.Column("collection", sa.Text, sa.ForeignKey("collections.name"), nullable=False),
    # The SHA-256 of the upright pixels. While `width` is null, the photo predates revision 0008 and this is its file's.
    sa.Column("digest", IndexedText, nullable=False),
    # True if the image has more faces than `MAX_FACE_COUNT`, so that some are not stored.
    sa.Column("truncated", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("width", sa.Integer),
    sa.Column("height", sa.Integer),
    sa.Index("library_photos_by_digest", "collection", "digest"),
)

# Each photo has one or more files, which differ in their references and possibly in their metadata.
library_files = sa.Table(
    "library_files",
    metadata,
    sa.Column("id", HexId, primary_key=True, autoincrement=False),
    sa.Column("collection", sa.Text, nullable=False),
    sa.Column("photo_id", HexId, sa.ForeignKey("library_photos.id", ondelete="CASCADE"), nullable=False),
    sa.Column("reference", IndexedText, nullable=False),
    sa.Column("digest", IndexedText, nullable=False),
    # A scanned file's size and modification time. A scan does not read the file while they are unchanged.
    sa.Column("stamp", sa.Text),
    sa.Index("library_files_by_reference", "collection", "reference", unique=True),
    sa.Index("library_files_by_digest", "collection", "digest"),
    sa.Index("library_files_by_photo", "photo_id", "id"),
)

# The photos that may show one person several times.
library_collages = sa.Table(
    "library_collages",
    metadata,
    sa.Column("photo_id", HexId, sa.ForeignKey("library_photos.id", ondelete="CASCADE"), primary_key=True),
)

library_faces = sa.Table(
    "library_faces",
    metadata,
    sa.Column("id", HexId, primary_key=True, autoincrement=False),
    sa.Column("collection", sa.Text, nullable=False),
    sa.Column("photo_id", HexId, sa.ForeignKey("library_photos.id", ondelete="CASCADE"), nullable=False),
    *(sa.Column(name, sa.Integer, nullable=False) for name in ("x", "y", "width", "height")),
    sa.Column("flaw", sa.Text),
    sa.Column("quality", sa.Double, nullable=False),
    # See `FaceState` in app/people/library/assignments.py. A group is the faces that share a `group_id`.
    sa.Column("state", sa.SmallInteger, nullable=False),
    sa.Column("person_id", IndexedText, sa.ForeignKey("people.id")),
    sa.Column("group_id", HexId),
    sa.Index("library_faces_by_state", "collection", "state", "group_id"),
    sa.Index("library_faces_by_photo", "photo_id"),
    sa.Index("library_faces_by_person", "person_id", "id"),
    sa.Index("library_faces_by_group", "group_id", "quality"),
)
library_embeddings = _define_embeddings_table(library_faces, "library_embeddings")

# Separate from `library_faces`, whose rows are rewritten whenever they are labelled or clustered.
library_crops = sa.Table(
    "library_crops",
    metadata,
    sa.Column("id", HexId, sa.ForeignKey("library_faces.id", ondelete="CASCADE"), primary_key=True),
    sa.Column("crop", EncodedImage, nullable=False),
)

library_rejections = sa.Table(
    "library_rejections",
    metadata,
    sa.Column("face_id", HexId, sa.ForeignKey("library_faces.id", ondelete="CASCADE"), nullable=False),
    # The id of the person or group to which the face must not be assigned.
    sa.Column("target_id", IndexedText, nullable=False),
    sa.Index("library_rejections_by_face", "face_id"),
    sa.Index("library_rejections_by_target", "target_id"),
)

# The digests of each photo from which a face was erased, and of its files, so that adding one does not restore it.
library_tombstones = sa.Table(
    "library_tombstones",
    metadata,
    sa.Column("collection", sa.Text, primary_key=True),
    sa.Column("digest", IndexedText, primary_key=True),
)
