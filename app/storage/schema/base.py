"""The metadata that all tables share, and the column types that backups and erasure treat specially."""

import sqlalchemy as sa

from app.storage.erasure import IndexedText

__all__ = ["EncodedImage", "IndexedText", "Revision", "metadata"]

metadata = sa.MetaData()


class EncodedImage(sa.LargeBinary):
    """The bytes of an image file. A backup and a restore check that each one can be decoded."""


class Revision(sa.BigInteger):
    """A counter that invalidates caches. A restore sets it above every earlier value."""
