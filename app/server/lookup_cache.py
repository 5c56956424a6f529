"""A cache of database lookups, for routes that must keep serving while the database is down."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from app.errors import DatabaseUnavailableError

_MAX_AGE_SECONDS = 1
_REFRESH_TIMEOUT_SECONDS = 2


@dataclass
class _Entry[Value]:
    value: Value | None
    expires_at: float = 0
    refresh_task: asyncio.Task[None] | None = None
    refresh_deadline: float = 0


class LookupCache[Value]:
    """Requests for an expired value share one lookup and wait for it. If the database is down, or for as long as the
    lookup runs past its deadline, they get the previous value. Any other error is raised, and renews nothing. A lookup
    is never cancelled, so even a late result takes effect."""

    def __init__(self) -> None:
        self._entries: dict[str, _Entry[Value]] = {}

    def __contains__(self, key: str) -> bool:
        return key in self._entries

    def put(self, key: str, value: Value | None) -> None:
        """Store `value` under `key`. None evicts the key."""
        if value is None:
            self._entries.pop(key, None)
        else:
            self._entries[key] = _Entry(value, expires_at=time.monotonic() + _MAX_AGE_SECONDS)

    async def get(self, key: str, look_up: Callable[[], Awaitable[Value | None]]) -> Value | None:
        """Return the value of `key`, refreshed by `look_up` if it has expired, or None if there is none."""
        entry = self._entries.setdefault(key, _Entry(None))
        now = time.monotonic()
        if entry.refresh_task is None and now >= entry.expires_at:
            entry.refresh_deadline = now + _REFRESH_TIMEOUT_SECONDS
            entry.refresh_task = asyncio.create_task(self._refresh(key, entry, look_up))
        if entry.refresh_task and now < entry.refresh_deadline:
            finished_tasks, _ = await asyncio.wait([entry.refresh_task], timeout=entry.refresh_deadline - now)
            for task in finished_tasks:
                task.result()
        return entry.value

    async def _refresh(self, key: str, entry: _Entry[Value], look_up: Callable[[], Awaitable[Value | None]]) -> None:
        try:
            with contextlib.suppress(DatabaseUnavailableError):
                entry.value = await look_up()
                if entry.value is None:
                    self._entries.pop(key, None)
            entry.expires_at = time.monotonic() + _MAX_AGE_SECONDS
        finally:
            entry.refresh_task = None
