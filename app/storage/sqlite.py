"""SQLite's engine and locks, and operations on the whole database file."""

import contextlib
import secrets
import sqlite3
from collections.abc import Iterator
from pathlib import Path

import sqlalchemy as sa
from sqlalchemy.pool import ConnectionPoolEntry

from app.storage.erasure import PAGE_SIZE
from app.storage.file_systems import require_local_file_system

LOCK_TIMEOUT_SECONDS = 8

_PRIMARY_CODE_MASK = 0xFF  # the higher bits hold the extended result code


def create_engine(file: Path, *, requires_local_disk: bool = False) -> sa.Engine:
    """Return an engine that creates `file` with mode 600 if it is missing, and reconnects if it is replaced.

    With `requires_local_disk`, connecting raises `NetworkFileSystemError` if `file` is on a network file system.
    """
    url = sa.URL.create("sqlite", database=str(file))
    engine = sa.create_engine(url, hide_parameters=True, connect_args={"timeout": LOCK_TIMEOUT_SECONDS})

    @sa.event.listens_for(engine, "do_connect")
    def create_file(*_: object) -> None:
        if requires_local_disk:
            require_local_file_system(file)
        if not file.exists():
            with contextlib.suppress(OSError):  # connecting then fails with a database error
                file.touch(0o600)

    @sa.event.listens_for(engine, "connect")
    def configure_connection(connection: sqlite3.Connection, entry: ConnectionPoolEntry) -> None:
        entry.info["inode"] = _read_inode(file)
        # The journal mode stays at its default, because a write-ahead log would keep deleted rows in a second file.
        # So would temporary files, whose directory may also be too small.
        connection.executescript(
            f"PRAGMA page_size = {PAGE_SIZE}; PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY; "
            "PRAGMA foreign_keys = ON; PRAGMA synchronous = EXTRA"
        )

    @sa.event.listens_for(engine, "checkout")
    def check_inode(_connection: object, entry: ConnectionPoolEntry, _proxy: object) -> None:
        if entry.info["inode"] != _read_inode(file):
            raise sa.exc.DisconnectionError(f"{file} was moved, deleted or replaced.")

    return engine


def _read_inode(file: Path) -> int | None:
    with contextlib.suppress(OSError):
        return file.stat().st_ino
    return None


@contextlib.contextmanager
def begin_write(engine: sa.Engine, lock_timeout_seconds: float) -> Iterator[sa.Connection]:
    """Yield a connection in a transaction that holds the write lock. Wait at most `lock_timeout_seconds` for it."""
    with engine.begin() as connection:
        connection.exec_driver_sql(f"PRAGMA busy_timeout = {lock_timeout_seconds * 1000:.0f}")
        try:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        finally:
            connection.exec_driver_sql(f"PRAGMA busy_timeout = {LOCK_TIMEOUT_SECONDS * 1000}")
        yield connection


def get_result_code(error: BaseException | None) -> int:
    """Return SQLite's primary result code for `error` or the driver's error that it wraps, or 0 if it has none."""
    return getattr(getattr(error, "orig", error), "sqlite_errorcode", 0) & _PRIMARY_CODE_MASK


@contextlib.contextmanager
def connect_exclusively(engine: sa.Engine) -> Iterator[sa.Connection]:
    """Yield a connection that blocks all other readers and writers, also between its transactions."""
    with engine.connect() as connection:
        try:
            # In the other order, two processes could each retain a shared lock, and deadlock.
            connection.exec_driver_sql("BEGIN EXCLUSIVE")
            connection.exec_driver_sql("PRAGMA locking_mode = EXCLUSIVE")
            connection.commit()
            yield connection
        finally:
            connection.invalidate()


def overwrite_database(target: sa.Connection, source_file: Path) -> None:
    """Replace the database of `target` with `source_file` in one transaction.

    The file is written in place, so that the connections of other processes see the new content.
    """
    target.commit()
    driver_connection = target.connection.driver_connection
    assert driver_connection is not None
    driver_connection.execute("PRAGMA journal_mode = DELETE")
    # A truncated file counts schema versions from 1 again. A connection that saw that version would keep its schema.
    driver_connection.execute(f"PRAGMA schema_version = {secrets.randbits(30)}")
    with contextlib.closing(sqlite3.connect(source_file)) as source:
        source.backup(driver_connection)
