"""Keeps the workers' metric files usable, although they are in a temporary directory that the system may clean."""

import asyncio
import contextlib
import logging
import os
import sys
import threading
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

from prometheus_client import values

if sys.platform != "win32":
    import fcntl

log = logging.getLogger("fivesight")

DIRECTORY_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"

_CHECK_INTERVAL_SECONDS = 1


class _ProcessIdentifier:
    """Formats as the PID, and equals no other instance. prometheus_client reopens its files when it gets a new one."""

    def __str__(self) -> str:
        return str(os.getpid())


class MetricFiles:
    """This process's files in the directory that all workers share. Create it before the first metric."""

    def __init__(self) -> None:
        self._identifier = _ProcessIdentifier()
        self._known_files: set[Path] = set()
        self._lock = threading.Lock()
        self._create_directory()  # a replacement worker may start after it was deleted
        values.ValueClass = values.MultiProcessValue(lambda: self._identifier)
        if sys.platform != "win32":
            os.register_at_fork(after_in_child=self._reopen_files)

    @property
    def directory(self) -> Path:
        """prometheus_client also reads the variable each time that it opens a file."""
        return Path(os.environ[DIRECTORY_VARIABLE])

    def restore(self) -> None:
        """If one of this process's files was deleted, have each metric create it again, with a value of 0."""
        with self._lock:
            files = set(self.directory.glob(f"*_{os.getpid()}.db"))
            if self._known_files - files or not self.directory.exists():
                log.warning("Metric files in %s were deleted. Their counters restart from 0.", self.directory)
                self._create_directory()
                self._reopen_files()
            self._known_files = files

    @contextlib.asynccontextmanager
    async def protect_directory(self) -> AsyncIterator[None]:
        """Keep systemd-tmpfiles out of the directory, and repair what any other cleaner deletes, until exit."""
        with _lock_directory(self.directory):
            self.restore()
            task = asyncio.create_task(self._restore_periodically())
            try:
                yield
            finally:
                task.cancel()

    async def _restore_periodically(self) -> None:
        while True:
            await asyncio.sleep(_CHECK_INTERVAL_SECONDS)
            with contextlib.suppress(OSError):  # a scrape then raises the same error
                self.restore()

    def _reopen_files(self) -> None:
        self._identifier = _ProcessIdentifier()

    def _create_directory(self) -> None:
        self.directory.mkdir(0o700, parents=True, exist_ok=True)
        # Once the directory is deleted, any user can create one of that name, with links in it.
        if sys.platform != "win32" and self.directory.lstat().st_uid not in (0, os.getuid()):
            raise PermissionError(f"The metrics directory {self.directory} belongs to another user.")


@contextlib.contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    """Hold a BSD lock on `directory`. As tmpfiles.d(5) documents, systemd then deletes nothing in it."""
    with contextlib.ExitStack() as stack:
        if sys.platform != "win32":
            descriptor = os.open(directory, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_SH)
        yield
