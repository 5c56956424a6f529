"""Backup and restore. A backup of either database is an SQLite file, so the usual migrations upgrade an old one."""

import os
import shutil
import sqlite3
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import sqlalchemy as sa

from app.errors import DatabaseNotEmptyError, DatabaseUnavailableError, InvalidOptionError
from app.storage import integrity, postgresql, sqlite
from app.storage.backup_staging import StagingDatabase, create_staging_database, translate_write_errors
from app.storage.database import Database
from app.storage.errors import CorruptBackupError, DatabaseCorruptError, UnreadableBackupError
from app.storage.keys import copy_revocations
from app.storage.schema import metadata
from app.storage.schema.base import Revision
from app.storage.schema.keys import revoked_keys
from app.storage.schema.people import collections, library_files, library_photos, library_tombstones
from app.storage.tables import copy_rows, count_rows

_MAX_LISTED_IMAGES = 5
_NO_CHECKSUM = 0
_TRANSIENT_RESULT_CODES = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)
# A collection's row outlives its people, and a restore keeps the revoked keys and the tombstones.
_TABLES_ALLOWED_IN_EMPTY_DATABASE = {collections.name, revoked_keys.name, library_tombstones.name}


class BackupSummary(NamedTuple):
    row_counts: dict[str, int]
    """By table name."""
    corrupt_images: list[str]
    """The primary key and table name of each row whose image cannot be decoded."""

    def describe_corrupt_images(self) -> str:
        """Return a phrase with the number of corrupt images and the first few of them."""
        image_count = len(self.corrupt_images)
        noun = "image" if image_count == 1 else "images"
        suffix = " and more" if image_count > _MAX_LISTED_IMAGES else ""
        return f"{image_count} corrupt {noun}: {', '.join(self.corrupt_images[:_MAX_LISTED_IMAGES])}{suffix}"


def write_backup(database: Database, file: Path) -> BackupSummary:
    """Write a consistent snapshot of `database` to the new file `file`. The service may be running."""
    if file.exists():
        raise InvalidOptionError(f"{file} exists. Choose another name.")
    if not file.parent.is_dir():
        raise InvalidOptionError(f"The directory {file.parent} does not exist.")
    with create_staging_database(file.parent) as backup:
        staging_file = backup.path
        with database.begin_transaction() as source:
            if database.file:
                staging_file.touch(0o600)
                with translate_write_errors(file.parent):  # before `database` reports them as its own
                    source.exec_driver_sql("VACUUM INTO ?", (str(staging_file),))
            else:
                source.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
                with backup.begin_transaction() as target:
                    copy_rows(source, target)
        try:
            integrity.check_structure(staging_file)
            summary = _inspect_backup(backup)
        except UnreadableBackupError:
            raise DatabaseCorruptError(
                "The database is damaged, so no backup was written. Restore an older one."
            ) from None
        integrity.store_checksum(staging_file, integrity.compute_file_checksum(staging_file))
        backup.close()
        with staging_file.open("r+b") as stream:
            os.fsync(stream.fileno())
        staging_file.rename(file)
    return summary


def restore(
    database: Database,
    file: Path,
    home: Path,
    *,
    replace: bool = False,
    force: bool = False,
    before_commit: Callable[[], None] = lambda: None,
) -> BackupSummary:
    """Load the backup `file` into `database` atomically.

    The backup is checked and migrated in a copy, which is beside the SQLite file, or in `home` for PostgreSQL.
    `replace` allows a database that is not empty. `force` accepts corrupt images and a checksum mismatch.
    `before_commit` is called at the last point at which an exception leaves `database` unchanged.
    """
    with create_staging_database(database.file.parent if database.file else home) as backup:
        staging_file = backup.path
        shutil.copyfile(file, staging_file)
        integrity.check_structure(staging_file)
        has_changed = integrity.read_stored_checksum(staging_file) not in (
            _NO_CHECKSUM,
            integrity.compute_file_checksum(staging_file),
        )
        integrity.store_checksum(staging_file, _NO_CHECKSUM)
        summary = _inspect_backup(backup)
        failed_checks = []  # `force` overrides both, so the error reports both
        if summary.corrupt_images:
            failed_checks.append(f"holds {summary.describe_corrupt_images()}")
        if has_changed:
            failed_checks.append("was damaged or changed after it was written")
        if failed_checks and not force:
            raise CorruptBackupError(f"Nothing was restored, because the backup {', and '.join(failed_checks)}.")
        _advance_revisions(backup)
        if database.file:
            _restore_sqlite(database, database.file, backup, replace, before_commit)
        else:
            _restore_postgresql(database, backup, replace, before_commit)
    return summary


def _inspect_backup(backup: Database) -> BackupSummary:
    """Migrate `backup` and read all its rows. Raise `UnreadableBackupError` if its content prevents that."""
    try:
        with backup.begin_transaction() as connection:
            return BackupSummary(count_rows(connection), list(integrity.find_corrupt_images(connection)))
    except DatabaseCorruptError, sa.exc.StatementError, TypeError, ValueError:  # caused by invalid values
        raise UnreadableBackupError from None
    except DatabaseUnavailableError as error:
        if sqlite.get_result_code(error.__context__) == sqlite3.SQLITE_ERROR:  # a table or column is missing
            raise UnreadableBackupError from None
        raise


def _advance_revisions(backup: Database) -> None:
    """Set every revision in `backup` to the current time in microseconds, which invalidates running servers' caches.

    The clock is used because the database that holds the servers' last revisions may be lost.
    """
    revision = time.time_ns() // 1000
    with backup.begin_transaction() as connection:
        for table in metadata.sorted_tables:
            if new_values := {column.name: revision for column in table.c if isinstance(column.type, Revision)}:
                connection.execute(table.update().values(new_values))


def _restore_sqlite(
    database: Database, target_file: Path, backup: StagingDatabase, replace: bool, before_commit: Callable[[], None]
) -> None:
    def overwrite_target() -> None:
        with sqlite.connect_exclusively(database.engine) as target:
            with backup.begin_transaction() as source:
                _prepare_restore(target, source, replace)
            before_commit()
            sqlite.overwrite_database(target, backup.path)

    if not replace:
        with database.begin_transaction():  # creates the tables whose rows are counted
            pass
    with database.translate_errors(), translate_write_errors(target_file.parent):
        try:
            overwrite_target()
        except (sa.exc.DatabaseError, sqlite3.Error, UnicodeDecodeError) as error:
            if not replace or sqlite.get_result_code(error) in _TRANSIENT_RESULT_CODES:
                raise
            # SQLite does not write to a file whose first pages it cannot read.
            before_commit()
            database.close()
            os.truncate(target_file, 0)
            overwrite_target()


def _restore_postgresql(database: Database, backup: Database, replace: bool, before_commit: Callable[[], None]) -> None:
    with database.begin_transaction() as target, backup.begin_transaction() as source:
        postgresql.lock_tables(target, metadata.sorted_tables)
        _prepare_restore(target, source, replace)
        for table in reversed(metadata.sorted_tables):
            target.execute(table.delete())
        copy_rows(source, target)
        before_commit()  # a rollback would not reset the sequences
        postgresql.advance_sequences(target, metadata.sorted_tables)


def _prepare_restore(current: sa.Connection, backup: sa.Connection, replace: bool) -> None:
    """Copy the rows of `current` that survive a restore into `backup`. Unless `replace`, `current` must be empty."""
    if not replace:
        populated_tables = {table_name for table_name, row_count in count_rows(current).items() if row_count}
        if populated_tables - _TABLES_ALLOWED_IN_EMPTY_DATABASE:
            raise DatabaseNotEmptyError("The database is not empty.")
    copy_revocations(current, backup)
    _copy_tombstones(current, backup)


def _copy_tombstones(current: sa.Connection, backup: sa.Connection) -> None:
    """Copy the tombstones of `current` into `backup`, so that a scan after the restore does not add erased faces.

    A file that the library in `backup` holds is restored as it was, and so gets none.
    """
    if not sa.inspect(current).has_table(library_tombstones.name):  # a database from before revision 0005
        return
    columns = library_tombstones.c
    # The casts keep a corrupt value of another type from failing the restore that replaces it.
    query = sa.select(sa.cast(columns.collection, sa.Text), sa.cast(columns.digest, columns.digest.type))
    missing_keys = set(current.execute(query)) - set(backup.execute(query))
    if missing_keys:
        missing_keys -= set(backup.execute(sa.select(*library_photos.c["collection", "digest"])))
        missing_keys -= set(backup.execute(sa.select(*library_files.c["collection", "digest"])))
    for collection, digest in missing_keys:
        backup.execute(library_tombstones.insert(), {"collection": collection, "digest": digest})
