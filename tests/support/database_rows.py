"""Random rows for every table in the schema, so that the storage tests cover a new table without a change."""

import contextlib
import io
import random
import re

import sqlalchemy as sa
from PIL import Image, PngImagePlugin

from app.storage.schema import metadata
from app.storage.schema.base import EncodedImage
from app.storage.schema.people import HexId

MARKER_PATTERN = rb"<[0-9a-f]{12}>"
"""Each text or binary value repeats a unique marker, for which a test can search the database's files."""

INSERT_PROBABILITY = 0.55
UPDATE_PROBABILITY = 0.25


def is_indexed(column):
    unique_constraints = (
        constraint
        for constraint in column.table.constraints
        if isinstance(constraint, sa.PrimaryKeyConstraint | sa.UniqueConstraint)
    )
    indexes = (*column.table.indexes, *unique_constraints)
    return any(column.name in index.columns for index in indexes) or bool(column.foreign_keys)


def read_markers(connection):
    """Return the markers of all values that are stored now."""
    values = (value for table in metadata.sorted_tables for row in connection.execute(table.select()) for value in row)
    encoded_values = (value.encode() if isinstance(value, str) else value for value in values)
    matches = (re.search(MARKER_PATTERN, value) for value in encoded_values if isinstance(value, bytes))
    return {match[0] for match in matches if match}


class RowGenerator:
    def __init__(self, seed=0):
        self.columns_by_marker = {}
        self._random = random.Random(seed)
        self._rows = {table: [] for table in metadata.sorted_tables}

    def fill_tables(self, connection, row_count):
        for table in metadata.sorted_tables:
            for _ in range(row_count):
                self._insert_row(connection, table, parent_index=len(self._rows[table]))

    def apply_random_changes(self, connection, change_count):
        for _ in range(change_count):
            table = self._random.choice(metadata.sorted_tables)
            draw = self._random.random()
            if draw < INSERT_PROBABILITY or not self._rows[table]:
                self._insert_row(connection, table, parent_index=self._random.getrandbits(32))
            elif draw < INSERT_PROBABILITY + UPDATE_PROBABILITY:
                self._update_row(connection, table, self._random.choice(self._rows[table]))
            else:
                self._delete_row(connection, table, self._random.choice(self._rows[table]))

    def _insert_row(self, connection, table, parent_index):
        row = {}
        for constraint in table.foreign_key_constraints:
            parent_rows = self._rows[constraint.referred_table]
            if not parent_rows:
                return
            parent_row = parent_rows[parent_index % len(parent_rows)]
            row |= {key.parent.name: parent_row[key.column.name] for key in constraint.elements}
        for column in table.c:
            if column.name not in row and column is not table.autoincrement_column:
                row[column.name] = self._generate_value(column)
        with contextlib.suppress(sa.exc.IntegrityError):  # a table may allow only one row for each parent
            self._rows[table].append(connection.execute(table.insert().returning(table), row).mappings().one())

    def _update_row(self, connection, table, row):
        referenced_columns = {key.column for child_table in metadata.sorted_tables for key in child_table.foreign_keys}
        data_columns = [
            column
            for column in table.c
            if not (column.primary_key or column.foreign_keys or column in referenced_columns)
        ]
        if data_columns:
            column = self._random.choice(data_columns)
            new_values = {column: self._generate_value(column)}
            connection.execute(table.update().where(*_build_row_conditions(table, row)).values(new_values))

    def _delete_row(self, connection, table, row):
        for child_table in metadata.sorted_tables:
            for constraint in child_table.foreign_key_constraints:
                if constraint.referred_table is table:
                    for child_row in list(self._rows[child_table]):
                        if all(child_row[key.parent.name] == row[key.column.name] for key in constraint.elements):
                            self._delete_row(connection, child_table, child_row)
        connection.execute(table.delete().where(*_build_row_conditions(table, row)))
        self._rows[table] = [stored_row for stored_row in self._rows[table] if stored_row is not row]

    def _generate_value(self, column):
        if isinstance(column.type, HexId):
            return self._random.randbytes(8).hex()
        python_type = column.type.python_type
        if python_type not in (str, bytes):
            return {bool: True, int: self._random.getrandbits(15), float: self._random.random()}.get(python_type, [])
        marker = f"<{self._random.getrandbits(48):012x}>"
        self.columns_by_marker[marker.encode()] = column
        if python_type is str:
            return marker * self._random.randint(1, 4)
        text = marker * self._random.choice([1, 36, 700])
        return _encode_png_with_comment(text) if isinstance(column.type, EncodedImage) else text.encode()


def _build_row_conditions(table, row):
    key_columns = table.primary_key or (key.parent for key in table.foreign_keys)
    return (column == row[column.name] for column in key_columns)


def _encode_png_with_comment(comment):
    png_info = PngImagePlugin.PngInfo()
    png_info.add_text("Comment", comment)
    file = io.BytesIO()
    Image.new("L", (8, 8)).save(file, "PNG", pnginfo=png_info)
    return file.getvalue()
