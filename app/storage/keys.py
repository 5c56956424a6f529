"""API keys for collections. Only their SHA-256 is stored, which suffices because they are long and random."""

import hashlib
import secrets
from typing import Any, NamedTuple

import sqlalchemy as sa

from app.errors import InvalidOptionError
from app.storage.database import Database, format_current_time
from app.storage.schema.keys import keys, revoked_keys

KEY_PREFIX = "fsk_"

_KEY_BYTES = 32
_KEY_ID_BYTES = 4


class Grant(NamedTuple):
    """The collection that a key gives access to. Without `may_manage`, the key cannot list, enrol or delete."""

    collection: str
    may_manage: bool


def hash_key(key: str) -> str:
    """Return the SHA-256 of `key` in hexadecimal."""
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()


def create_key(database: Database, grant: Grant) -> tuple[str, str]:
    """Create a key with the permissions `grant`. Return its id and the key, which cannot be retrieved later."""
    key_id = secrets.token_hex(_KEY_ID_BYTES)
    key = KEY_PREFIX + secrets.token_urlsafe(_KEY_BYTES)
    with database.begin_transaction() as connection:
        connection.execute(
            keys.insert(),
            {"id": key_id, "digest": hash_key(key), "created_at": format_current_time(), **grant._asdict()},
        )
    return key_id, key


def find_grant(database: Database, key: str) -> Grant | None:
    """Return the permissions of `key`, or None if it is unknown or revoked."""
    query = sa.select(keys.c.collection, keys.c.may_manage).where(keys.c.digest == hash_key(key))
    with database.begin_transaction() as connection:
        row = connection.execute(query).first()
    return Grant(*row) if row else None


def list_keys(database: Database) -> list[sa.Row[Any]]:
    """Return the rows of the table `keys`, oldest first."""
    with database.begin_transaction() as connection:
        return list(connection.execute(keys.select().order_by(keys.c.created_at)))


def revoke_key(database: Database, key_id: str) -> None:
    """Delete the key `key_id`, and record its digest so that a restore does not reinstate it."""
    with database.begin_transaction() as connection:
        key_digest = connection.scalar(keys.delete().where(keys.c.id == key_id).returning(keys.c.digest))
        if key_digest is None:
            raise InvalidOptionError(f"No key has the id '{key_id}'. `fivesight keys list` shows them.")
        connection.execute(revoked_keys.insert(), {"digest": key_digest})


def copy_revocations(source: sa.Connection, target: sa.Connection) -> None:
    """Revoke in `target` each key that is revoked in `source`."""
    if sa.inspect(source).has_table(revoked_keys.name):  # it was added in revision 0004
        query = sa.select(revoked_keys.c.digest)
        for key_digest in set(source.scalars(query)) - set(target.scalars(query)):
            target.execute(keys.delete().where(keys.c.digest == key_digest))
            target.execute(revoked_keys.insert(), {"digest": key_digest})
