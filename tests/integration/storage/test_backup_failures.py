"""Backups and restores that are interrupted, killed or short of disk space."""

import contextlib
import resource
import signal
import subprocess
import sys

import pytest
import sqlalchemy as sa

from app.settings import Settings
from app.storage.backup_staging import DiskWriteError, create_staging_database
from app.storage.backups import restore, write_backup
from app.storage.database import Database
from app.storage.keys import Grant, create_key, find_grant
from app.storage.schema.people import library_tombstones
from tests.support.processes import build_environment, wait_until

# Sends a signal to itself after the first call of a function, such as the one that commits.
RUN_WITH_SIGNAL = """
import pkgutil, signal, sys
from app.cli import main

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits SIG_IGN
module_name, function_name = sys.argv.pop(1).split(":")
signal_number = int(sys.argv.pop(1))
module = pkgutil.resolve_name(module_name)
function = getattr(module, function_name)

def call_and_signal(*arguments):
    result = function(*arguments)
    signal.raise_signal(signal_number)
    return result

setattr(module, function_name, call_and_signal)
main()
"""


@pytest.fixture
def database_url(new_database):
    return new_database()


@pytest.fixture
def database(database_url, tmp_path):
    """An empty database, whose backup is the file `backup` in `tmp_path`."""
    with contextlib.closing(Database.from_settings(Settings(home=tmp_path, database_url=database_url))) as database:
        write_backup(database, tmp_path / "backup")
        yield database


def run_with_signal(home, function_path, signal_number, *arguments, database_url=None):
    command = [sys.executable, "-c", RUN_WITH_SIGNAL, function_path, str(signal_number), "people", *arguments]
    env = build_environment(home, database_url=database_url)
    return subprocess.run(command, env=env, capture_output=True, text=True)


@contextlib.contextmanager
def limit_file_size(max_bytes):
    previous_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, previous_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous_limits)


def test_restore_interrupted_before_commit_changes_nothing(database, database_url, tmp_path):
    _, key = create_key(database, Grant("door", True))
    function_path = "app.storage.backups:" + ("copy_rows" if database_url else "copy_revocations")
    arguments = ["restore", tmp_path / "backup", "--replace"]
    result = run_with_signal(tmp_path, function_path, signal.SIGTERM, *arguments, database_url=database_url)
    assert result.returncode == -signal.SIGTERM
    assert result.stderr == "Interrupted. The database was not changed.\n"
    assert find_grant(database, key)


def test_restore_interrupted_during_commit_succeeds(database, database_url, tmp_path):
    _, key = create_key(database, Grant("door", True))
    function_path = "app.storage." + ("postgresql:advance_sequences" if database_url else "sqlite:overwrite_database")
    arguments = ["restore", tmp_path / "backup", "--replace"]
    result = run_with_signal(tmp_path, function_path, signal.SIGINT, *arguments, database_url=database_url)
    assert result.returncode == 0
    assert "Restored" in result.stdout
    assert find_grant(database, key) is None


def test_killed_backup_leaves_no_partial_copy(tmp_path):
    output_directory = tmp_path / "backups"
    output_directory.mkdir()
    function_path = "app.storage.integrity:check_structure"
    result = run_with_signal(tmp_path, function_path, signal.SIGKILL, "backup", output_directory / "backup")
    assert result.returncode == -signal.SIGKILL
    wait_until(lambda: not any(output_directory.iterdir()), 10)


@pytest.mark.parametrize("size_fraction", [0.1, 0.9])
def test_backup_without_space_names_output_directory(database, tmp_path, caplog, size_fraction):
    output_directory = tmp_path / "backups"
    output_directory.mkdir()
    max_bytes = int(size_fraction * (tmp_path / "backup").stat().st_size)
    with pytest.raises(DiskWriteError, match=f"Writing to {output_directory} failed"), limit_file_size(max_bytes):
        write_backup(database, output_directory / "backup")
    assert list(output_directory.iterdir()) == []
    assert "The database failed" not in caplog.text


def test_sqlite_full_is_reported_as_full_disk(tmp_path):
    def exceed_page_limit():
        with create_staging_database(tmp_path) as database, database.begin_transaction() as connection:
            connection.exec_driver_sql("PRAGMA max_page_count = 1")  # gives the result code of ENOSPC
            connection.exec_driver_sql("CREATE TABLE filler AS SELECT zeroblob(1000000)")

    with pytest.raises(DiskWriteError, match="No space left on device"):
        exceed_page_limit()


def test_restore_without_space_changes_nothing(database, tmp_path):
    _, key = create_key(database, Grant("door", True))
    with pytest.raises(DiskWriteError, match=f"Writing to {tmp_path} failed"), limit_file_size(1000):
        restore(database, tmp_path / "backup", tmp_path, replace=True)
    assert find_grant(database, key)


def test_restore_merges_tombstones_of_database_and_backup(database, tmp_path):
    def replace_tombstones(*keys):
        with database.begin_transaction() as connection:
            connection.execute(library_tombstones.delete())
            connection.execute(
                library_tombstones.insert(), [{"collection": name, "digest": digest} for name, digest in keys]
            )

    replace_tombstones(("home", "backup only"), ("home", "both"))
    write_backup(database, tmp_path / "with-tombstones")
    replace_tombstones(("home", "both"), ("office", "both"))
    restore(database, tmp_path / "with-tombstones", tmp_path)  # tombstones alone need no `replace`
    with database.begin_transaction() as connection:
        keys = sorted(map(tuple, connection.execute(sa.select(*library_tombstones.c["collection", "digest"]))))
    assert keys == [("home", "backup only"), ("home", "both"), ("office", "both")]
