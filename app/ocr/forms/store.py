"""The templates of each collection in the database."""

import re
import secrets
from typing import NamedTuple

import sqlalchemy as sa

from app.errors import InvalidOptionError
from app.ocr.forms.definition import TemplateDefinition
from app.ocr.forms.errors import TooManyTemplatesError, UnknownTemplateError
from app.storage import postgresql
from app.storage.database import Database, format_current_time
from app.storage.schema.forms import templates

MAX_TEMPLATE_COUNT = 100
"""In one collection."""

_NAME = re.compile(r"\w[\w .-]{0,63}")


class ReferenceImage(NamedTuple):
    jpeg: bytes
    """Upright and gray. It may be downscaled from `size`."""
    size: tuple[int, int]
    """The (width, height) to which the definition's boxes refer."""


class StoredTemplate(NamedTuple):
    name: str
    version: str
    """A new random value after each change."""
    updated_at: str
    size: tuple[int, int]
    definition: TemplateDefinition


def check_template_name(name: str) -> None:
    """Raise unless a template may be named `name`."""
    if not _NAME.fullmatch(name):
        raise InvalidOptionError(
            "A template's name needs 1 to 64 letters, digits, spaces or `_.-`, and starts with a letter or a digit."
        )


class TemplateStore:
    """The templates of `collection`. A method that takes a `name` raises `UnknownTemplateError` if there is none."""

    def __init__(self, database: Database, collection: str) -> None:
        self._database = database
        self._collection = collection
        self._in_collection = templates.c.collection == collection
        self._select = sa.select(*templates.c["name", "version", "updated_at", "width", "height", "definition"])

    def save_template(self, name: str, definition: TemplateDefinition, image: ReferenceImage) -> StoredTemplate:
        """Create or replace the template `name`."""
        check_template_name(name)
        template = StoredTemplate(name, secrets.token_hex(16), format_current_time(), image.size, definition)
        values = {
            "version": template.version,
            "updated_at": template.updated_at,
            "width": image.size[0],
            "height": image.size[1],
            "definition": definition.model_dump_json(exclude_none=True),
            "image": image.jpeg,
        }
        insert = self._database.build_insert(templates).values(collection=self._collection, name=name, **values)
        count_others = sa.select(sa.func.count()).where(self._in_collection, templates.c.name != name)
        with self._database.begin_write(f"templates of {self._collection}") as connection:
            if not self._database.file:
                postgresql.lock_tables(connection, [templates])  # Otherwise concurrent inserts could exceed the limit.
            if connection.execute(count_others).scalar_one() >= MAX_TEMPLATE_COUNT:
                raise TooManyTemplatesError(f"The collection has {MAX_TEMPLATE_COUNT} templates. Delete one first.")
            connection.execute(insert.on_conflict_do_update(index_elements=["collection", "name"], set_=values))
        return template

    def list_templates(self) -> list[StoredTemplate]:
        """Return all templates, sorted by name."""
        with self._database.begin_transaction() as connection:
            rows = connection.execute(self._select.where(self._in_collection)).mappings().all()
        return sorted(map(_build_template, rows), key=lambda template: template.name)

    def get_template(self, name: str) -> StoredTemplate:
        return _build_template(self._get_row(name, with_image=False))

    def get_template_with_image(self, name: str) -> tuple[StoredTemplate, ReferenceImage]:
        row = self._get_row(name, with_image=True)
        template = _build_template(row)
        return template, ReferenceImage(row["image"], template.size)

    def delete_template(self, name: str) -> None:
        with self._database.begin_write(f"templates of {self._collection}") as connection:
            if not connection.execute(templates.delete().where(self._match_name(name))).rowcount:
                raise self._build_unknown_error(name)

    def _get_row(self, name: str, *, with_image: bool) -> sa.RowMapping:
        query = self._select.add_columns(templates.c.image) if with_image else self._select
        with self._database.begin_transaction() as connection:
            row = connection.execute(query.where(self._match_name(name))).mappings().one_or_none()
        if row is None:
            raise self._build_unknown_error(name)
        return row

    def _match_name(self, name: str) -> sa.ColumnElement[bool]:
        # PostgreSQL rejects some invalid names, such as one with a NUL.
        return sa.and_(self._in_collection, templates.c.name == name) if _NAME.fullmatch(name) else sa.false()

    def _build_unknown_error(self, name: str) -> UnknownTemplateError:
        return UnknownTemplateError(f"The template {name[:100]!r} was not found in collection {self._collection!r}.")


def _build_template(row: sa.RowMapping) -> StoredTemplate:
    definition = TemplateDefinition.model_validate_json(row["definition"])
    return StoredTemplate(row["name"], row["version"], row["updated_at"], (row["width"], row["height"]), definition)
