"""Transactions on SQLite or PostgreSQL. The first one connects and migrates the schema."""

import contextlib
import logging
import sqlite3
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import Insert as PostgresqlInsert
from sqlalchemy.dialects.sqlite import Insert as SqliteInsert

from app.errors import DatabaseUnavailableError, StartupError
from app.settings import Settings
from app.storage import postgresql, sqlite
from app.storage.erasure import PAGE_SIZE
from app.storage.errors import DatabaseCorruptError, DatabaseLockedError
from app.storage.postgresql_erasure import TableEraser
from app.storage.schema import REVISION
from app.storage.tables import copy_rows
from app.storage.temporary_copies import create_temporary_path, remove_abandoned_copies

log = logging.getLogger("fivesight")

_FAIL_FAST_TIMEOUT_SECONDS = 0.01


def format_current_time() -> str:
    """Return the current UTC time in ISO 8601, as `created_at` columns store it."""
    return datetime.now(UTC).isoformat(timespec="microseconds")


class Database:
    """The SQLite file or PostgreSQL database at `address`. The attribute `file` is None for PostgreSQL.

    With `requires_local_disk`, each use of a file on a network file system raises `NetworkFileSystemError`.
    """

    def __init__(self, address: Path | sa.URL, *, requires_local_disk: bool = False) -> None:
        self.file = address if isinstance(address, Path) else None
        if isinstance(address, Path):
            self.engine = sqlite.create_engine(address, requires_local_disk=requires_local_disk)
        else:
            self.engine = postgresql.create_engine(address)
        self._eraser = None if self.file else TableEraser(self.engine)
        self._is_migrated = False
        self._blocked_lock_names: set[str] = set()

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        """Return the database at `settings.database_url`, or `people.db` in `settings.home` if that is not set."""
        if settings.database_url is None:
            with contextlib.suppress(OSError):  # the classifiers work without a database
                settings.ensure_home()
            return cls(settings.home / "people.db", requires_local_disk=True)
        with contextlib.suppress(sa.exc.ArgumentError, ValueError):
            url = sa.make_url(settings.database_url.get_secret_value())
            if url.get_backend_name() in ("postgres", "postgresql"):
                return cls(url)
            if url.get_backend_name() == "sqlite" and url.database:
                return cls(Path(url.database))
        raise StartupError("FIVESIGHT_DATABASE_URL must look like postgresql://user:password@host/name.")

    @contextlib.contextmanager
    def begin_transaction(self) -> Iterator[sa.Connection]:
        """Yield a connection, and commit durably on exit. In SQLite the commit erases deleted and overwritten data."""
        with self.translate_errors():
            self._migrate_once()
            with self.engine.begin() if self.file else postgresql.begin_transaction(self.engine) as connection:
                yield connection

    @contextlib.contextmanager
    def begin_write(self, lock_name: str) -> Iterator[sa.Connection]:
        """Yield a transaction for a write that locks the rows identified by `lock_name`, such as a collection's.

        After a lock timeout, writes with the same `lock_name` fail fast until one succeeds, so that they do not
        occupy every thread.
        """
        begin_write = sqlite.begin_write if self.file else postgresql.begin_transaction
        timeout_seconds: float = sqlite.LOCK_TIMEOUT_SECONDS if self.file else postgresql.LOCK_TIMEOUT_SECONDS
        if lock_name in self._blocked_lock_names:
            timeout_seconds = _FAIL_FAST_TIMEOUT_SECONDS
        try:
            with self.translate_errors():
                self._migrate_once()
                with begin_write(self.engine, timeout_seconds) as connection:
                    yield connection
        except DatabaseLockedError:
            self._blocked_lock_names.add(lock_name)
            raise
        self._blocked_lock_names.discard(lock_name)

    @contextlib.contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Log a driver's error, and raise `DatabaseUnavailableError` or one of its subclasses instead."""
        try:
            yield
        except sa.exc.IntegrityError, sa.exc.DataError:
            raise  # caused by the statement's values
        except (sa.exc.DBAPIError, sa.exc.TimeoutError, sqlite3.Error) as error:
            sqlite_code = sqlite.get_result_code(error)
            if sqlite_code == sqlite3.SQLITE_BUSY or postgresql.get_sqlstate(error) == postgresql.LOCK_TIMEOUT_SQLSTATE:
                log.warning("The database is locked by another writer.")
                raise DatabaseLockedError("Another writer has locked this part of the database. Try again.") from None
            log.error("The database failed: %s", getattr(error, "orig", error))
            self._is_migrated = False  # the database may be recreated without its tables
            if sqlite_code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                raise DatabaseCorruptError("The database's file is damaged. Restore a backup over it.") from None
            raise DatabaseUnavailableError("The database cannot be used. Try again; the log has the cause.") from None

    def build_insert(self, table: sa.Table) -> SqliteInsert | PostgresqlInsert:
        """Return an INSERT into `table` in this database's dialect, which supports `ON CONFLICT`."""
        return SqliteInsert(table) if self.file else PostgresqlInsert(table)

    def close(self) -> None:
        """Finish any pending erasure, and close the idle connections. A later transaction reconnects."""
        if self._eraser:
            self._eraser.flush()
        self.engine.dispose()

    def _migrate_once(self) -> None:
        """Upgrade the schema if it is outdated. Several workers may call this concurrently, so it takes a lock."""
        if self._is_migrated:
            return
        if self.file:
            remove_abandoned_copies(self.file.parent)
        with self.engine.begin() as connection:
            is_current = _read_revision(connection) == REVISION and (not self.file or _has_erasing_layout(connection))
        if not is_current and self.file:
            with sqlite.connect_exclusively(self.engine) as connection:
                if _has_erasing_layout(connection):
                    connection.exec_driver_sql("BEGIN")
                    _run_migrations(connection)
                    connection.commit()
                else:
                    _convert_to_erasing_layout(connection, self.file.parent)
        elif not is_current:
            with postgresql.begin_migration(self.engine) as connection:
                _run_migrations(connection)
        self._is_migrated = True


def _read_revision(connection: sa.Connection) -> str | None:
    has_tables = sa.inspect(connection).has_table("alembic_version")
    return connection.scalar(sa.text("SELECT version_num FROM alembic_version")) if has_tables else None


def _run_migrations(connection: sa.Connection) -> None:
    from alembic import command, config, util  # slow to import, and rarely needed

    alembic_config = config.Config(attributes={"connection": connection})
    alembic_config.set_main_option("script_location", "app.storage:migrations")
    try:
        command.upgrade(alembic_config, "head")
    except util.CommandError:
        raise DatabaseUnavailableError("The database was written by a newer release. Upgrade Fivesight.") from None


def _has_erasing_layout(connection: sa.Connection) -> bool:
    """Return whether the SQLite file has the layout of `erasure.py`. Older files have the default page size."""
    return bool(connection.exec_driver_sql("PRAGMA page_size").scalar() == PAGE_SIZE)


def _convert_to_erasing_layout(connection: sa.Connection, directory: Path) -> None:
    """Migrate a copy of the database, load its rows into a new file in `directory`, then overwrite the original."""
    log.info("Upgrading the database, once. That takes about a second for each thousand faces.")
    with create_temporary_path(directory) as converted_file:
        with create_temporary_path(directory) as copy_file, contextlib.closing(Database(copy_file)) as copy:
            connection.exec_driver_sql("VACUUM INTO ?", (str(copy_file),))
            with copy.engine.connect() as source, contextlib.closing(Database(converted_file)) as converted:
                source.exec_driver_sql("PRAGMA journal_mode = OFF")  # or each altered table would be held in memory
                _run_migrations(source)
                with converted.begin_transaction() as target:
                    copy_rows(source, target)
        sqlite.overwrite_database(connection, converted_file)
