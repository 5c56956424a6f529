"""A layout for SQLite's file in which a commit erases what it deletes or overwrites, at no further cost.

`secure_delete` zeroes a deleted row, but not the stale copies that SQLite leaves behind when it moves rows between
the pages of a B-tree. Only the first bytes of a record are on such a page. The rest is on overflow pages, which never
move, and are zeroed when they are freed. So each record begins with as much padding as a B-tree page can hold of it.
The sizes are from "B-tree Pages" in SQLite's description of its file format.
"""

from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import DDLCompiler

PAGE_SIZE = 512
"""In bytes. It is SQLite's minimum, because the padding grows with the page size."""
PADDING_COLUMN = "padding"

# The maximum payload of a cell on a table's leaf page, and on an index page.
_ROW_PADDING_BYTES = PAGE_SIZE - 35
_INDEX_PADDING = " " * ((PAGE_SIZE - 12) * 64 // 255 - 23)


@compiles(sa.schema.CreateTable, "sqlite")
def _create_padded_table(create: sa.schema.CreateTable, compiler: DDLCompiler, **options: Any) -> str:
    """Compile CREATE TABLE with a padding column first. Its default fills it, so queries can ignore it."""
    statement: str = compiler.visit_create_table(create, **options)  # type: ignore[no-untyped-call]
    if PADDING_COLUMN in create.element.c or create.element.name == "alembic_version":
        return statement
    return statement.replace("(", f"(\n\t{PADDING_COLUMN} BLOB DEFAULT (zeroblob({_ROW_PADDING_BYTES})),", 1)


class IndexedText(sa.TypeDecorator[str]):
    """The type of every text column in an index or a key, because an index entry lacks the row's padding column.

    In SQLite each value is prefixed with spaces. It compares, sorts and matches a prefix as usual, but SQL's string
    functions and comparisons with plain text columns see the spaces.
    """

    impl = sa.Text
    cache_ok = True
    python_type = str

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> str | None:
        return _INDEX_PADDING + value if value is not None and dialect.name == "sqlite" else value

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> str | None:
        return value.removeprefix(_INDEX_PADDING) if value is not None and dialect.name == "sqlite" else value
