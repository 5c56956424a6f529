"""The temporary database in which a backup is written or checked."""

import contextlib
import errno
import sqlite3
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import sqlalchemy as sa

from app.errors import FivesightError
from app.storage.database import Database
from app.storage.temporary_copies import create_temporary_path

_NO_SPACE_ERROR_NUMBERS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# SQLite reports an exceeded quota or file size limit as a failed write, and on NFS a full disk as a failed sync.
_WRITE_RESULT_CODES = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE, sqlite3.SQLITE_IOERR_FSYNC)
_CLEANUP_PROGRAM = "import shutil, sys; sys.stdin.read(); shutil.rmtree(sys.argv[1], ignore_errors=True)"


class DiskWriteError(FivesightError):
    """The disk or quota of a directory is full, or a write to it failed."""


class StagingDatabase(Database):
    """An SQLite database at `path`, whose write errors name `directory`, which the user knows."""

    def __init__(self, path: Path, directory: Path) -> None:
        super().__init__(path)
        self.path = path
        self._directory = directory

    @contextlib.contextmanager
    def translate_errors(self) -> Iterator[None]:
        with super().translate_errors(), translate_write_errors(self._directory):
            yield


@contextlib.contextmanager
def create_staging_database(directory: Path) -> Iterator[StagingDatabase]:
    """Yield a database under `directory` whose file does not exist yet. It is deleted even if the process is killed."""
    with (
        translate_write_errors(directory),
        create_temporary_path(directory) as path,
        _start_cleanup_process(path.parent),
        contextlib.closing(StagingDatabase(path, directory)) as database,
    ):
        yield database


@contextlib.contextmanager
def translate_write_errors(directory: Path) -> Iterator[None]:
    """Raise `DiskWriteError` for `directory` if the block fails to write a file or an SQLite database."""
    try:
        yield
    except (OSError, sqlite3.Error, sa.exc.DBAPIError) as error:
        cause = getattr(error, "orig", error)
        if isinstance(cause, OSError) and cause.errno in _NO_SPACE_ERROR_NUMBERS:
            reason = cause.strerror
        elif isinstance(cause, sqlite3.Error) and getattr(cause, "sqlite_errorcode", None) in _WRITE_RESULT_CODES:
            reason = "No space left on device" if cause.sqlite_errorcode == sqlite3.SQLITE_FULL else str(cause)
        else:
            raise
        raise DiskWriteError(
            f"Writing to {directory.absolute()} failed ({reason}). Check that directory's free space and quota."
        ) from None


def _start_cleanup_process(directory: Path) -> subprocess.Popen[bytes]:
    """Start a process that deletes `directory` when its standard input closes, which SIGKILL of this one causes too."""
    command = [sys.executable, "-I", "-S", "-c", _CLEANUP_PROGRAM, str(directory)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
