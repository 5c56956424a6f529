"""Detects network file systems, on which SQLite's locks are unreliable, so that two writers can corrupt a database."""

from pathlib import Path

import psutil

from app.storage.errors import NetworkFileSystemError

_NETWORK_TYPES = frozenset({"nfs", "nfs4", "cifs", "smb3", "smbfs", "afpfs", "webdav", "fuse.sshfs", "fuse.rclone"})


def find_network_file_system(path: Path) -> str | None:
    """Return the type of the network file system that holds `path`, or None if it is local. `path` need not exist."""
    path = path.resolve()  # on Windows, this turns a mapped drive into a UNC path
    if path.drive.startswith("\\\\"):
        return "smb"
    # Of several mounts on one path, such as autofs and then NFS, the last is the visible one.
    types_by_mount_point = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    for ancestor in (path, *path.parents):
        if ancestor in types_by_mount_point:
            file_system_type = types_by_mount_point[ancestor]
            return file_system_type if file_system_type in _NETWORK_TYPES else None
    return None


def require_local_file_system(database_file: Path) -> None:
    """Raise `NetworkFileSystemError` if `database_file` is on a network file system."""
    if file_system_type := find_network_file_system(database_file):
        raise NetworkFileSystemError(
            f"FIVESIGHT_HOME is on a network file system ({file_system_type}), where SQLite's locks are unreliable. "
            "Set FIVESIGHT_DATABASE_URL to a PostgreSQL database, or to sqlite:////path/on/a/local/disk/people.db."
        )
