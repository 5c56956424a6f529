import random
import shutil
import sqlite3
from contextlib import closing

import pytest
import sqlalchemy as sa

from app.errors import DatabaseNotEmptyError, FivesightError, InvalidOptionError
from app.settings import Settings
from app.storage.backups import restore, write_backup
from app.storage.database import Database
from app.storage.errors import CorruptBackupError, DatabaseCorruptError
from app.storage.keys import Grant, create_key, find_grant, revoke_key
from app.storage.schema import metadata
from app.storage.schema.base import EncodedImage, Revision
from tests.support.api import assert_problem, enrol, identify
from tests.support.commands import run_command
from tests.support.database_rows import RowGenerator
from tests.support.environment import STARTUP_KEY, require_directory
from tests.support.processes import start_fivesight

SEED_COUNT = 40
SECTOR_BYTES = 512
IMAGE_COLUMNS = [
    column for table in metadata.sorted_tables for column in table.c if isinstance(column.type, EncodedImage)
]


def dump_tables(database):
    """Return all rows by table name, without what a restore changes: revisions, revoked keys and tombstones."""
    rows_by_table = {}
    with database.begin_transaction() as connection:
        for table in metadata.sorted_tables:
            if table.name not in ("revoked_keys", "library_tombstones"):
                columns = [column for column in table.c if not isinstance(column.type, Revision)]
                rows_by_table[table.name] = sorted(connection.execute(sa.select(*columns)), key=repr)
    return rows_by_table


def corrupt_bytes(original, seed):
    """Return `original` with a flipped bit, a sector of zeros, a sector of noise, or a truncated end."""
    generator = random.Random(seed)
    data = bytearray(original)
    offset = generator.randrange(generator.choice([100, 4096, len(data), len(data)]))
    match seed % 4:
        case 0:
            data[offset] ^= 1 << generator.randrange(8)
        case 1:
            data[offset : offset + SECTOR_BYTES] = bytes(SECTOR_BYTES)
        case 2:
            data[offset : offset + SECTOR_BYTES] = generator.randbytes(SECTOR_BYTES)
        case 3:
            del data[offset:]
    return data


def run_people(home, *arguments, **options):
    return run_command(home, "fivesight", "people", *arguments, **options)


@pytest.fixture
def database(tmp_path):
    """An SQLite database with four rows in every table."""
    with closing(Database(tmp_path / "people.db")) as database:
        with database.begin_transaction() as connection:
            RowGenerator().fill_tables(connection, 4)
        yield database


@pytest.fixture
def backup_file(database, tmp_path):
    write_backup(database, tmp_path / "backup")
    return tmp_path / "backup"


def test_every_table_round_trips_through_postgresql(database, backup_file, new_postgres, tmp_path):
    with (
        closing(Database.from_settings(Settings(database_url=new_postgres()))) as postgresql_database,
        closing(Database(tmp_path / "restored.db")) as sqlite_database,
    ):
        assert restore(postgresql_database, backup_file, tmp_path).row_counts == dict.fromkeys(metadata.tables, 4)
        write_backup(postgresql_database, tmp_path / "second")
        restore(sqlite_database, tmp_path / "second", tmp_path)
        for target in (sqlite_database, postgresql_database):
            assert dump_tables(target) == dump_tables(database)
            with pytest.raises(DatabaseNotEmptyError):
                restore(target, backup_file, tmp_path)
            with target.begin_transaction() as connection:
                RowGenerator(seed=1).fill_tables(connection, 2)  # sequences continue after the restored ids
            restore(target, backup_file, tmp_path, replace=True)
            assert dump_tables(target) == dump_tables(database)
    assert backup_file.stat().st_mode & 0o077 == 0
    assert (tmp_path / "second").stat().st_mode & 0o077 == 0
    assert not list(tmp_path.glob(".*"))


def test_revoked_key_stays_revoked_after_restore(new_database, tmp_path):
    with closing(Database.from_settings(Settings(home=tmp_path, database_url=new_database()))) as database:
        write_backup(database, tmp_path / "without-keys")
        revoked_key_id, revoked_key = create_key(database, Grant("door", True))
        _, valid_key = create_key(database, Grant("door", True))
        write_backup(database, tmp_path / "with keys")
        revoke_key(database, revoked_key_id)
        restore(database, tmp_path / "without-keys", tmp_path, replace=True)
        restore(database, tmp_path / "with keys", tmp_path)
        assert find_grant(database, revoked_key) is None
        assert find_grant(database, valid_key)


def test_corrupt_backup_is_rejected_or_restores_original_rows(database, backup_file, tmp_path):
    expected_rows = dump_tables(database)
    original = backup_file.read_bytes()
    messages = []
    for seed in range(SEED_COUNT):
        backup_file.write_bytes(corrupt_bytes(original, seed))
        try:
            restore(database, backup_file, tmp_path, replace=True)
        except FivesightError as error:
            messages.append(str(error))
        assert dump_tables(database) == expected_rows, seed
    assert [message for message in messages if "backup" not in message] == []
    assert len(messages) > 0.8 * SEED_COUNT


def test_corrupt_backup_without_checksum_is_rejected_or_restored(database, tmp_path):
    original = (require_directory("FIVESIGHT_TEST_RELEASED") / "a5ed7ff/people.backup").read_bytes()
    messages = []
    for seed in range(SEED_COUNT):
        (tmp_path / "old").write_bytes(corrupt_bytes(original, seed))
        try:
            assert restore(database, tmp_path / "old", tmp_path, replace=True).row_counts["people"] == 3
        except FivesightError as error:
            messages.append(str(error))
    assert [message for message in messages if "backup" not in message] == []
    assert len(messages) > SEED_COUNT / 2


def test_restore_replaces_corrupt_database(database, backup_file, tmp_path):
    expected_rows = dump_tables(database)
    original = database.file.read_bytes()
    for seed in range(SEED_COUNT):
        database.file.write_bytes(corrupt_bytes(original, seed))
        with closing(Database(database.file)) as target:
            restore(target, backup_file, tmp_path, replace=True)
        assert dump_tables(database) == expected_rows, seed


@pytest.mark.parametrize("column", IMAGE_COLUMNS, ids=str)
def test_corrupt_image_is_reported(database, column, tmp_path):
    key_column, *_ = column.table.primary_key
    with database.begin_transaction() as connection:
        row_id, image = connection.execute(sa.select(key_column, column)).first()
        corrupt_image = image[:-20] + bytes([image[-20] ^ 1]) + image[-19:]
        connection.execute(column.table.update().where(column == image).values({column: corrupt_image}))
    (description,) = write_backup(database, tmp_path / "backup").corrupt_images
    assert str(row_id) in description
    with pytest.raises(CorruptBackupError, match=f"1 corrupt image: {description}"):
        restore(database, tmp_path / "backup", tmp_path, replace=True)
    assert restore(database, tmp_path / "backup", tmp_path, replace=True, force=True).corrupt_images == [description]


def test_restore_error_reports_every_check_that_force_overrides(database, backup_file, tmp_path):
    with closing(sqlite3.connect(backup_file)) as connection, connection:
        connection.execute("UPDATE faces SET crop = x'00'")
    with pytest.raises(CorruptBackupError, match=r"4 corrupt images.*changed after it was written"):
        restore(database, backup_file, tmp_path, replace=True)


def test_backup_of_corrupt_database_writes_no_file(database, tmp_path):
    with database.file.open("r+b") as file:
        file.truncate(database.file.stat().st_size // 2)
    with pytest.raises(DatabaseCorruptError):
        write_backup(Database(database.file), tmp_path / "backup")
    assert [path.name for path in tmp_path.iterdir()] == ["people.db"]


def test_unrelated_sqlite_file_is_rejected(database, tmp_path):
    with closing(sqlite3.connect(tmp_path / "other.db")) as connection:
        connection.execute("CREATE TABLE people (name)")
    with pytest.raises(InvalidOptionError, match="not a backup"):
        restore(database, tmp_path / "other.db", tmp_path, replace=True)


def test_system_temporary_directory_is_not_used(database, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "missing"))
    write_backup(database, tmp_path / "backup")
    assert restore(database, tmp_path / "backup", tmp_path, replace=True).row_counts["people"] == 4
    with database.begin_transaction() as connection:
        assert connection.exec_driver_sql("PRAGMA temp_store").scalar() == 2  # MEMORY


def test_running_server_recovers_after_corrupt_or_missing_file_is_restored(tmp_path):
    def list_names():
        return [person["name"] for person in client.get("/v1/people").raise_for_status().json()["people"]]

    with (
        start_fivesight(tmp_path, workers=1, api_key=STARTUP_KEY) as server,
        server.create_client(STARTUP_KEY) as client,
    ):
        client.post("/api/v1/recognition/subjects", json={"subject": "A"}).raise_for_status()
        run_people(tmp_path, "backup", tmp_path / "backup")
        (tmp_path / "people.db").write_bytes(b"noise" * 9000)
        assert_problem(client.get("/v1/people"), 503, "database_unavailable", "damaged")
        assert "--replace" in run_people(tmp_path, "restore", tmp_path / "backup", check=False).stderr
        run_people(tmp_path, "restore", tmp_path / "backup", "--replace")
        client.post("/api/v1/recognition/subjects", json={"subject": "B"}).raise_for_status()
        assert list_names() == ["A", "B"]
        (tmp_path / "people.db").unlink()
        run_people(tmp_path, "restore", tmp_path / "backup")
        assert list_names() == ["A"]


def test_commands_restore_sqlite_backup_into_running_postgresql_server(tmp_path, face_pack, lfw_photos, new_postgres):
    photo_directory = tmp_path / "photos"
    source_home = tmp_path / "source"
    backup_file = tmp_path / "sqlite.backup"
    for index in range(3):
        shutil.copytree(lfw_photos[index][0].parent, photo_directory / f"Zoë {index}", copy_function=shutil.copyfile)
    (photo_directory / "Solo.jpg").write_bytes(lfw_photos[3][0].read_bytes())
    (photo_directory / "Zoë 0/truncated.jpg").write_bytes(lfw_photos[0][0].read_bytes()[:900])
    import_process = run_people(source_home, "import", photo_directory, face_pack=face_pack)
    assert "of 4 people" in import_process.stdout
    assert "truncated.jpg" in import_process.stderr
    run_command(source_home, "fivesight", "keys", "create")
    run_people(source_home, "backup", backup_file)

    url = new_postgres()
    with (
        start_fivesight(
            tmp_path / "server", workers=1, api_key=STARTUP_KEY, face_pack=face_pack, database_url=url
        ) as server,
        server.create_client(STARTUP_KEY) as client,
    ):
        enrol(client, "Replaced", lfw_photos[3][0])
        assert identify(client, lfw_photos[3][0])[0]["label"] == "Replaced"
        assert "--replace" in run_people(tmp_path, "restore", backup_file, database_url=url, check=False).stderr
        assert "not a backup" in run_people(tmp_path, "restore", lfw_photos[0][0], check=False).stderr
        run_people(tmp_path, "restore", backup_file, "--replace", database_url=url)
        assert identify(client, lfw_photos[3][0])[0]["label"] == "Solo"
    with (
        closing(Database(source_home / "people.db")) as source_database,
        closing(Database.from_settings(Settings(database_url=url))) as postgresql_database,
        closing(Database(tmp_path / "restored.db")) as restored_database,
    ):
        write_backup(postgresql_database, tmp_path / "postgresql.backup")
        restore(restored_database, tmp_path / "postgresql.backup", tmp_path)
        assert dump_tables(restored_database) == dump_tables(source_database)
