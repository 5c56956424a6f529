"""Erases deleted rows from PostgreSQL's data files, shortly after the transaction that deleted them.

`VACUUM` only marks a deleted row's bytes as free. `CLUSTER` copies the live rows into new files for the table, its
TOAST table and its indexes, and truncates the old files. It locks the table meanwhile, so the lock's wait and duration
are bounded. Unlike `VACUUM FULL` it runs in a transaction, which keeps those timeouts correct behind a pooler.
"""

import logging
import threading
import time
from collections.abc import Callable
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import REGCLASS

from app.storage import postgresql
from app.storage.schema import metadata

log = logging.getLogger("fivesight")

MAX_TABLE_BYTES = 128 * 2**20

# A query that waits behind a rewrite must not reach its own lock timeout, `postgresql.LOCK_TIMEOUT_SECONDS`.
_LOCK_TIMEOUT_SECONDS = 0.1
_REWRITE_TIMEOUT_SECONDS = 1.5
_BATCH_DELAY_SECONDS = 0.2  # so that consecutive deletions share one rewrite
_RETRY_INTERVAL_SECONDS = 0.2
_RETRY_TIMEOUT_SECONDS = 10
# The next erasure waits this many times as long as the last one held its locks.
_PAUSE_FACTOR = 10

_DELETED_TABLES_KEY = "tables_with_deleted_rows"

_OLDER_SNAPSHOT_QUERY = sa.text(
    "SELECT EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() "
    "AND age(backend_xmin) >= age(CAST(:transaction_id AS xid)))"
)
_INDEX_NAME_QUERY = sa.text(
    "SELECT relname FROM pg_index JOIN pg_class ON pg_class.oid = indexrelid "
    "WHERE indrelid = CAST(:table_name AS regclass) ORDER BY indisprimary DESC LIMIT 1"
)


class TableEraser:
    """Watches `engine` for committed deletions, and rewrites the affected tables in a background thread."""

    def __init__(self, engine: sa.Engine) -> None:
        self._engine = engine
        self._pending_tables: set[sa.Table] = set()
        self._thread: threading.Thread | None = None
        self._paused_until = 0.0  # on the monotonic clock
        self._skip_pause = threading.Event()
        self._lock = threading.Lock()
        sa.event.listen(engine, "after_execute", _record_deletion, named=True)
        sa.event.listen(engine, "commit", self._schedule_erasure)

    def flush(self) -> None:
        """End any pause, and block until the deletions so far are erased or their erasure has failed."""
        with self._lock:
            thread = self._thread
        if thread:
            self._skip_pause.set()
            thread.join()
            self._skip_pause.clear()

    def _schedule_erasure(self, connection: sa.Connection) -> None:
        """Handle the `commit` event: queue the tables from which `connection` deleted rows."""
        tables = connection.info.pop(_DELETED_TABLES_KEY, None)
        if not tables:
            return
        with self._lock:
            self._pending_tables |= tables
            if self._thread is None:
                # Not a daemon, so that a command exits only after the erasure.
                self._thread = threading.Thread(target=self._erase_pending_tables, name="erasure", daemon=False)
                self._thread.start()

    def _erase_pending_tables(self) -> None:
        """Erase the queued tables until no deletion has queued more. This is the thread's main function."""
        failed_tables: set[sa.Table] = set()
        while True:
            with self._lock:
                if not self._pending_tables:
                    self._pending_tables = failed_tables  # the next deletion retries them
                    self._thread = None
                    return
            self._skip_pause.wait(max(self._paused_until - time.monotonic(), _BATCH_DELAY_SECONDS))
            with self._lock:
                remaining_tables = self._pending_tables | failed_tables
                self._pending_tables = set()
            try:
                self._erase_tables(remaining_tables)
            except (sa.exc.SQLAlchemyError, TimeoutError) as error:
                _log_failure(remaining_tables, str(getattr(error, "orig", error)))
                self._paused_until = time.monotonic() + _PAUSE_FACTOR * _REWRITE_TIMEOUT_SECONDS
            failed_tables = remaining_tables

    def _erase_tables(self, remaining_tables: set[sa.Table]) -> None:
        """Erase the deleted rows of `remaining_tables`, and remove each table from that set when it is done."""
        deadline = time.monotonic() + _RETRY_TIMEOUT_SECONDS
        _erase_statistics(self._engine, remaining_tables, deadline)
        locked_seconds = 0.0
        for table in list(remaining_tables):
            table_bytes = _measure_table_bytes(self._engine, table)
            try:
                if table_bytes > MAX_TABLE_BYTES:
                    _log_failure({table}, f"the table's size ({table_bytes} bytes) exceeds {MAX_TABLE_BYTES}")
                else:
                    locked_seconds += _retry_while_locked(_rewrite_table, self._engine, table, deadline)
                remaining_tables.remove(table)
            except sa.exc.OperationalError as error:
                if postgresql.get_sqlstate(error) != postgresql.STATEMENT_TIMEOUT_SQLSTATE:
                    raise
                _log_failure({table}, f"the rewrite took over {_REWRITE_TIMEOUT_SECONDS} s")
                locked_seconds += _REWRITE_TIMEOUT_SECONDS
            self._paused_until = time.monotonic() + _PAUSE_FACTOR * locked_seconds


def _record_deletion(conn: sa.Connection, clauseelement: object, result: sa.CursorResult[Any], **_: object) -> None:
    """Handle SQLAlchemy's `after_execute` event, which names the parameters."""
    if isinstance(clauseelement, sa.Delete) and isinstance(clauseelement.table, sa.Table) and result.rowcount:
        conn.info.setdefault(_DELETED_TABLES_KEY, set()).update(_find_cascade_tables(clauseelement.table))


def _find_cascade_tables(table: sa.Table) -> set[sa.Table]:
    """Return `table` and the tables to which a deletion from it cascades."""
    tables = {table}
    for child in metadata.sorted_tables:  # parents come first
        if any(key.ondelete == "CASCADE" and key.column.table in tables for key in child.foreign_keys):
            tables.add(child)
    return tables


def _erase_statistics(engine: sa.Engine, tables: set[sa.Table], deadline: float) -> None:
    """Erase the sample values of deleted rows from `pg_statistic`. On return, no transaction can see those rows."""
    # The `commit` event precedes the commit, and ANALYZE samples rows whose deletion is not committed yet.
    _wait_for_older_snapshots(engine, deadline)
    for table in tables:
        _retry_while_locked(_replace_statistics, engine, table, deadline)
    _wait_for_older_snapshots(engine, deadline)
    with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        connection.exec_driver_sql("VACUUM FULL pg_catalog.pg_statistic")


def _retry_while_locked(
    step: Callable[[sa.Connection, sa.Table], None], engine: sa.Engine, table: sa.Table, deadline: float
) -> float:
    """Run `step` in a transaction, retrying lock timeouts until `deadline`. Return the last attempt's seconds."""
    while True:
        started_at = time.monotonic()
        try:
            with postgresql.begin_transaction(engine, _LOCK_TIMEOUT_SECONDS) as connection:
                step(connection, table)
        except sa.exc.OperationalError as error:
            if postgresql.get_sqlstate(error) != postgresql.LOCK_TIMEOUT_SQLSTATE or time.monotonic() > deadline:
                raise
            time.sleep(_RETRY_INTERVAL_SECONDS)
        else:
            return time.monotonic() - started_at


def _replace_statistics(connection: sa.Connection, table: sa.Table) -> None:
    """Recompute or drop the statistics of `table`, which hold sample values such as names and embeddings."""
    quote = connection.dialect.identifier_preparer.quote
    if connection.scalar(sa.select(sa.exists().select_from(table))):
        connection.exec_driver_sql(f"ANALYZE {quote(table.name)}")
        return
    # ANALYZE keeps the statistics of an empty table. Setting a column's type, even to the same one, drops them.
    for column in table.columns:
        if not column.foreign_keys and not column.primary_key:  # changing a key would lock other tables
            column_type = column.type.compile(connection.dialect)
            connection.exec_driver_sql(f"ALTER TABLE {quote(table.name)} ALTER {quote(column.name)} TYPE {column_type}")


def _wait_for_older_snapshots(engine: sa.Engine, deadline: float) -> None:
    """Block until every transaction that is open now has ended, or raise `TimeoutError` at `deadline`.

    A rewrite would copy the deleted rows that such a transaction can still see. An idle writer has no snapshot, but
    holds back the `backend_xmin` of the query that checks.
    """
    with postgresql.begin_transaction(engine) as connection:
        transaction_id = connection.scalar(sa.text("SELECT CAST(CAST(pg_current_xact_id() AS xid) AS text)"))
    while True:
        with postgresql.begin_transaction(engine) as connection:
            if not connection.scalar(_OLDER_SNAPSHOT_QUERY, {"transaction_id": transaction_id}):
                return
        if time.monotonic() > deadline:
            raise TimeoutError(f"an older transaction was still open after {_RETRY_TIMEOUT_SECONDS} s")
        time.sleep(_RETRY_INTERVAL_SECONDS)


def _measure_table_bytes(engine: sa.Engine, table: sa.Table) -> int:
    """Return the size of `table` with its TOAST table and indexes."""
    query = sa.select(sa.func.pg_total_relation_size(sa.cast(table.name, REGCLASS)))
    with postgresql.begin_transaction(engine) as connection:
        return int(connection.execute(query).scalar_one())


def _rewrite_table(connection: sa.Connection, table: sa.Table) -> None:
    quote = connection.dialect.identifier_preparer.quote
    index_name = connection.execute(_INDEX_NAME_QUERY, {"table_name": table.name}).scalar_one()
    connection.exec_driver_sql(f"SET LOCAL statement_timeout = '{_REWRITE_TIMEOUT_SECONDS}s'")
    connection.exec_driver_sql(f"CLUSTER {quote(table.name)} USING {quote(index_name)}")


def _log_failure(tables: set[sa.Table], cause: str) -> None:
    names = ", ".join(sorted(table.name for table in tables))
    log.warning("Deleted rows remain in PostgreSQL's files: %s. `VACUUM FULL %s` erases them.", cause, names)
