"""PostgreSQL's engine, transactions and locks.

No state outlives a transaction, so a pooler such as PgBouncer may run each one on a different server connection.
"""

import contextlib
from collections.abc import Iterator, Sequence

import sqlalchemy as sa

LOCK_TIMEOUT_SECONDS = 2
MAX_IDLE_CONNECTIONS = 2
"""For each process. A burst opens more, and closes them after use: PostgreSQL allows 100 in all by default."""

# The SQLSTATE codes `lock_not_available` and `query_canceled`.
LOCK_TIMEOUT_SQLSTATE = "55P03"
STATEMENT_TIMEOUT_SQLSTATE = "57014"

_MIGRATION_LOCK_ID = 0x5167
_MIGRATION_LOCK_TIMEOUT_SECONDS = 8
_IDLE_TIMEOUT_SECONDS = 60
_CONNECT_OPTIONS = {"connect_timeout": 3, "tcp_user_timeout": 10_000, "prepare_threshold": None}  # s, ms, disabled


def create_engine(url: sa.URL) -> sa.Engine:
    """Return a psycopg engine for `url` that prepares no statements and checks each connection before use."""
    url = url.set(drivername="postgresql+psycopg")
    return sa.create_engine(
        url, hide_parameters=True, pool_size=MAX_IDLE_CONNECTIONS, pool_pre_ping=True, connect_args=_CONNECT_OPTIONS
    )


@contextlib.contextmanager
def begin_transaction(engine: sa.Engine, lock_timeout_seconds: float = LOCK_TIMEOUT_SECONDS) -> Iterator[sa.Connection]:
    """Yield a connection in a transaction whose statements wait at most `lock_timeout_seconds` for a lock.

    The server aborts the transaction if it stays idle, so that a frozen client does not keep its locks.
    """
    with engine.begin() as connection:
        connection.exec_driver_sql(
            f"SET LOCAL lock_timeout = '{lock_timeout_seconds}s'; "
            f"SET LOCAL idle_in_transaction_session_timeout = '{_IDLE_TIMEOUT_SECONDS}s'"
        )
        yield connection


@contextlib.contextmanager
def begin_migration(engine: sa.Engine) -> Iterator[sa.Connection]:
    """Yield a connection in a transaction that holds the advisory lock for migrations."""
    with begin_transaction(engine, _MIGRATION_LOCK_TIMEOUT_SECONDS) as connection:
        connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK_ID})")
        yield connection


def get_sqlstate(error: BaseException) -> str | None:
    """Return the SQLSTATE of `error`, or of the driver's error that it wraps. Return None if it has none."""
    return getattr(getattr(error, "orig", error), "sqlstate", None)


def lock_tables(connection: sa.Connection, tables: Sequence[sa.Table]) -> None:
    """Block other writers of `tables` until the transaction of `connection` ends. Readers continue."""
    table_names = ", ".join(map(connection.dialect.identifier_preparer.format_table, tables))
    connection.exec_driver_sql(f"LOCK TABLE {table_names} IN EXCLUSIVE MODE")


def advance_sequences(connection: sa.Connection, tables: Sequence[sa.Table]) -> None:
    """Set the sequence of each of `tables` to its highest id. Inserting a row with an explicit id does not do that."""
    for table in tables:
        if (column := table.autoincrement_column) is not None:
            sequence = sa.func.pg_get_serial_sequence(table.name, column.name)
            connection.execute(sa.select(sa.func.setval(sequence, sa.func.max(column))))
