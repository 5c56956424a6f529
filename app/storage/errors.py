"""Errors of the database and its backups."""

from app.errors import DatabaseUnavailableError, FivesightError


class DatabaseCorruptError(
    DatabaseUnavailableError, status=DatabaseUnavailableError.status, code=DatabaseUnavailableError.code
):
    """The SQLite file is corrupt."""


class DatabaseLockedError(
    DatabaseUnavailableError, status=DatabaseUnavailableError.status, code=DatabaseUnavailableError.code
):
    """Another writer has held a lock for too long."""


class NetworkFileSystemError(
    DatabaseUnavailableError, status=DatabaseUnavailableError.status, code=DatabaseUnavailableError.code
):
    """The default SQLite file would be on NFS or SMB."""


class UnreadableBackupError(FivesightError):
    """The backup's tables cannot be read."""

    def __init__(self) -> None:
        super().__init__("The backup is damaged or truncated, so nothing was restored. Try another copy of it.")


class CorruptBackupError(FivesightError):
    """The backup's tables can be read, but its checksum or a stored image is invalid."""
