"""Where the database may be opened, and how many connections stay open."""

import contextlib
from types import SimpleNamespace

import psutil
import pytest
import sqlalchemy as sa

from app.settings import Settings
from app.storage.backups import write_backup
from app.storage.database import Database
from app.storage.errors import NetworkFileSystemError
from app.storage.file_systems import find_network_file_system
from app.storage.keys import list_keys
from tests.support.processes import wait_until


def test_postgresql_connections_are_closed_after_a_burst(new_postgres, tmp_path):
    def count_connections():
        with database.begin_transaction() as connection:
            query = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND usename IS NOT NULL"
            return connection.scalar(sa.text(query))

    with contextlib.closing(Database.from_settings(Settings(home=tmp_path, database_url=new_postgres()))) as database:
        with contextlib.ExitStack() as transactions:
            for _ in range(5):
                transactions.enter_context(database.begin_transaction())
            assert count_connections() == 6
        wait_until(lambda: count_connections() == 2, 10)


@pytest.fixture
def nfs_directory(tmp_path, monkeypatch):
    """A directory that the mount table lists as an automounted NFS share, with a local disk mounted inside it."""
    directory = tmp_path.resolve() / "share"
    directory.mkdir()
    mounts = [("/", "ext4"), (directory, "autofs"), (directory, "nfs4"), (directory / "disk", "xfs")]
    table = [SimpleNamespace(mountpoint=str(path), fstype=file_system_type) for path, file_system_type in mounts]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: table)
    return directory


def test_innermost_mount_of_resolved_path_determines_file_system(nfs_directory, tmp_path):
    (tmp_path / "link").symlink_to(nfs_directory)
    assert find_network_file_system(tmp_path / "link/home/people.db") == "nfs4"
    assert find_network_file_system(nfs_directory / "disk/people.db") is None
    assert find_network_file_system(tmp_path / "share2/people.db") is None


def test_default_database_is_not_created_on_nfs(nfs_directory):
    database = Database.from_settings(Settings(home=nfs_directory))
    with pytest.raises(NetworkFileSystemError, match=r"nfs4.*FIVESIGHT_DATABASE_URL"):
        list_keys(database)
    assert not list(nfs_directory.iterdir())


def test_explicit_database_and_backup_may_be_on_nfs(nfs_directory):
    settings = Settings(home=nfs_directory, database_url=f"sqlite:///{nfs_directory}/people.db")
    with contextlib.closing(Database.from_settings(settings)) as database:
        assert list_keys(database) == []
        write_backup(database, nfs_directory / "people.backup")
    assert (nfs_directory / "people.backup").exists()
