"""Reads, copies and counts the rows of every table in the schema."""

from collections.abc import Iterator, Sequence

import sqlalchemy as sa

from app.storage.schema import metadata

_ROW_BATCH_SIZE = 200


def read_row_batches(connection: sa.Connection, table: sa.Table) -> Iterator[Sequence[sa.RowMapping]]:
    """Yield all rows of `table` in batches, of which only one is in memory at a time."""
    with connection.execute(table.select().execution_options(yield_per=_ROW_BATCH_SIZE)) as result:
        yield from result.mappings().partitions()


def copy_rows(source: sa.Connection, target: sa.Connection) -> None:
    """Insert the rows of every table of `source` into `target`, parent tables first."""
    for table in metadata.sorted_tables:
        for rows in read_row_batches(source, table):
            target.execute(table.insert(), [dict(row) for row in rows])


def count_rows(connection: sa.Connection) -> dict[str, int]:
    """Return the row count of each table, by table name."""
    query = sa.select(sa.func.count())
    return {table.name: connection.execute(query.select_from(table)).scalar_one() for table in metadata.sorted_tables}
