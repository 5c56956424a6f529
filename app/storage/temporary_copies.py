"""Temporary copies of a database. They are created beside it, because the system's temporary directory may be small."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock

_DIRECTORY_PREFIX = ".fivesight-copy-"
_COPY_NAME = "copy.db"
_LOCK_NAME = "lock"


@contextlib.contextmanager
def create_temporary_path(parent: Path) -> Iterator[Path]:
    """Yield an unused path in a new private directory under `parent`. The directory is locked, and deleted on exit."""
    remove_abandoned_copies(parent)
    with (
        tempfile.TemporaryDirectory(prefix=_DIRECTORY_PREFIX, dir=parent) as directory,
        FileLock(Path(directory, _LOCK_NAME)),
    ):
        yield Path(directory, _COPY_NAME).absolute()


def remove_abandoned_copies(parent: Path) -> None:
    """Delete the unlocked copies under `parent`. A killed process leaves one, which may hold deleted people."""
    for copy in parent.glob(f"{_DIRECTORY_PREFIX}*/{_COPY_NAME}"):
        with contextlib.suppress(OSError):  # includes the timeout for a lock that is held
            with FileLock(copy.with_name(_LOCK_NAME), timeout=0):
                copy.unlink()
            shutil.rmtree(copy.parent)
