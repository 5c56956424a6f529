"""The tables. A change to one needs a migration, and `REVISION` is the id of the latest migration."""

from app.storage.schema import few_shot, forms, keys, people
from app.storage.schema.base import metadata

__all__ = ["REVISION", "few_shot", "forms", "keys", "metadata", "people"]

REVISION = "0009"
