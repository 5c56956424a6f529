"""The cached key check of the classifiers' routes, while the database is slow or down."""

import asyncio
import threading
from contextlib import closing
from types import SimpleNamespace

import pytest
import sqlalchemy as sa

from app.errors import OverloadedError, UnauthorizedError
from app.server import lookup_cache
from app.server.access import KeyChecker
from app.server.admission import Admission
from app.settings import Settings
from app.storage.database import Database
from app.storage.keys import Grant, create_key, revoke_key

GRANT = Grant("shop", may_manage=False)


@pytest.fixture
def cached_key(tmp_path, monkeypatch):
    """A key whose grant is cached, and has expired."""
    monkeypatch.setattr(lookup_cache, "_MAX_AGE_SECONDS", 0)
    settings = Settings(home=tmp_path, device="cpu", database_url=None)
    with closing(Database.from_settings(settings)) as database:
        service = SimpleNamespace(settings=settings, database=database, admission=Admission(settings))
        checker = KeyChecker(service, open_to_loopback=False)
        key_id, key = create_key(database, GRANT)
        asyncio.run(checker.check(key.encode(), cached=True))
        yield SimpleNamespace(id=key_id, database=database, check=lambda: checker.check(key.encode(), cached=True))


def block_queries(database):
    """Return an event that lets the queries proceed."""
    released = threading.Event()
    sa.event.listen(database.engine, "before_cursor_execute", lambda *_: released.wait(30))
    return released


def test_revoked_key_is_rejected_by_slow_lookup(cached_key):
    revoke_key(cached_key.database, cached_key.id)
    threading.Timer(0.4, block_queries(cached_key.database).set).start()
    with pytest.raises(UnauthorizedError):
        asyncio.run(cached_key.check())


def test_lookup_past_its_deadline_still_revokes_key(cached_key, monkeypatch):
    monkeypatch.setattr(lookup_cache, "_REFRESH_TIMEOUT_SECONDS", 0)
    revoke_key(cached_key.database, cached_key.id)
    released = block_queries(cached_key.database)

    async def check_until_rejected():
        assert await cached_key.check() == GRANT
        released.set()
        async with asyncio.timeout(30):
            while await cached_key.check():
                await asyncio.sleep(0.01)

    with pytest.raises(UnauthorizedError):
        asyncio.run(check_until_rejected())


def test_known_key_is_accepted_while_database_is_down(cached_key):
    cached_key.database.file.write_bytes(b"not a database" * 100)
    assert asyncio.run(cached_key.check()) == GRANT


def test_full_database_queue_does_not_renew_revoked_key(cached_key, monkeypatch):
    async def reject_query(*_):
        raise OverloadedError("The queue 'database' is full.")

    revoke_key(cached_key.database, cached_key.id)
    monkeypatch.setattr(Admission, "query", reject_query)
    with pytest.raises(OverloadedError):
        asyncio.run(cached_key.check())
