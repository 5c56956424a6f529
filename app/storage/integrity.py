"""Integrity checks for a backup file: SQLite's structures, the file's checksum, and each stored value."""

import contextlib
import io
import itertools
import sqlite3
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from PIL import Image

from app.errors import InvalidOptionError
from app.settings import MIB
from app.storage.errors import UnreadableBackupError
from app.storage.schema import metadata
from app.storage.schema.base import EncodedImage
from app.storage.tables import read_row_batches

_SQLITE_SIGNATURE = b"SQLite format 3\0"
_SQLITE_HEADER_BYTES = 100
_REQUIRED_TABLES = {"alembic_version", "people"}
_NOT_A_BACKUP_MESSAGE = "The file is not a backup made by `fivesight people backup`."


def check_structure(file: Path) -> None:
    """Raise unless `file` is a Fivesight database whose tables, indexes and foreign keys are consistent.

    A changed value is not detected; the checksum covers that.
    """
    with file.open("rb") as stream:
        if stream.read(len(_SQLITE_SIGNATURE)) != _SQLITE_SIGNATURE:
            raise InvalidOptionError(_NOT_A_BACKUP_MESSAGE)
    try:
        with contextlib.closing(sqlite3.connect(file)) as connection:
            (integrity_result,) = connection.execute("PRAGMA integrity_check(1)").fetchone()
            foreign_key_violation = connection.execute("PRAGMA foreign_key_check").fetchone()
            table_names = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
    except sqlite3.Error, UnicodeDecodeError:  # SQLite's message may quote the corrupt bytes
        raise UnreadableBackupError from None
    if integrity_result != "ok" or foreign_key_violation:
        raise UnreadableBackupError
    if not table_names >= _REQUIRED_TABLES:
        raise InvalidOptionError(_NOT_A_BACKUP_MESSAGE)


def store_checksum(file: Path, checksum: int) -> None:
    """Write `checksum` to the `user_version` field of the header of `file`, which the checksum does not cover."""
    with contextlib.closing(sqlite3.connect(file)) as connection:
        connection.execute(f"PRAGMA user_version = {checksum}")


def read_stored_checksum(file: Path) -> int:
    """Return the checksum in the header of `file`, or 0 if it has none, as in a backup of release 0.1."""
    with contextlib.closing(sqlite3.connect(file)) as connection:
        return int(connection.execute("PRAGMA user_version").fetchone()[0])


def compute_file_checksum(file: Path) -> int:
    """Return the CRC-32 of `file` after its header, offset into the signed 32-bit range of `user_version`."""
    checksum = 0
    with file.open("rb") as stream:
        stream.seek(_SQLITE_HEADER_BYTES)
        while block := stream.read(MIB):
            checksum = zlib.crc32(block, checksum)
    return checksum - 2**31


def find_corrupt_images(connection: sa.Connection) -> Iterator[str]:
    """Yield the primary key and table name of each row that holds a corrupt image.

    Raise `UnreadableBackupError` for a value of the wrong type, which another database would reject.
    """
    for table in metadata.sorted_tables:
        image_columns = [column for column in table.c if isinstance(column.type, EncodedImage)]
        for row in itertools.chain.from_iterable(read_row_batches(connection, table)):
            if not all(_is_valid_value(column, row[column]) for column in table.c):
                raise UnreadableBackupError
            if not all(row[column] is None or _is_valid_image(row[column]) for column in image_columns):
                primary_key = " ".join(str(row[column]) for column in table.primary_key)
                yield f"{primary_key} in `{table.name}`"


def _is_valid_value(column: sa.Column[Any], value: object) -> bool:
    if isinstance(value, str) and "\0" in value:  # PostgreSQL's text cannot hold NUL
        return False
    return value is None or isinstance(column.type, sa.JSON) or isinstance(value, column.type.python_type)


def _is_valid_image(data: bytes) -> bool:
    try:
        image = Image.open(io.BytesIO(data), formats=("PNG", "JPEG", "WEBP"))
        if image.format == "PNG":
            image.verify()  # checks the chunks' CRCs, which decoding ignores
        else:
            image.load()
    except Exception:  # the codecs' exception types share no base class
        return False
    return True
