"""Searches the data files of a PostgreSQL database, read through the server, for deleted values."""

import re
import threading
import time
from contextlib import closing

import numpy as np
import pytest
import sqlalchemy as sa

from app.people.store import NewFace, PeopleStore
from app.settings import Settings
from app.storage import postgresql_erasure
from app.storage.database import Database
from app.storage.schema import metadata
from tests.support.commands import run_command
from tests.support.database_rows import MARKER_PATTERN, RowGenerator
from tests.support.environment import STARTUP_KEY
from tests.support.processes import start_fivesight, wait_until

DATA_FILES_QUERY = sa.text(
    "SELECT pg_read_binary_file(directory || '/' || file, 0, size, true) "
    "FROM (SELECT 'base/' || oid AS directory FROM pg_database WHERE datname = current_database()) AS database, "
    "pg_ls_dir(directory) AS file, pg_stat_file(directory || '/' || file, true)"
)


@pytest.fixture
def database(new_postgres):
    with closing(Database.from_settings(Settings(database_url=new_postgres()))) as database:
        yield database


def read_data_files(database):
    """Return the bytes of all tables, TOAST tables, indexes and catalogs of `database`."""
    with database.begin_transaction() as connection:
        connection.exec_driver_sql("CHECKPOINT")
        return b"".join(content for content in connection.scalars(DATA_FILES_QUERY) if content)


def analyze_tables(database):
    with database.begin_transaction() as connection:
        connection.exec_driver_sql(f"ANALYZE {', '.join(metadata.tables)}")


def enroll_people(database, count):
    """Return the name and the byte strings to search for, for each of `count` people, by person_id."""
    random = np.random.default_rng(0)
    traces = {}
    for _ in range(count):
        name = random.bytes(20).hex()
        face = NewFace(random.bytes(9000), random.normal(size=128).astype("<f4"), "0" * 16, 1, -1)
        person_id = PeopleStore(database, "default").add_face(name, face)["person_id"]
        traces[person_id] = [name.encode(), face.crop[:32], face.crop[-32:], face.embedding.tobytes()[:32]]
    analyze_tables(database)
    return traces


def find_traces(database, traces):
    content = read_data_files(database)
    return [trace for trace in traces if trace in content]


@pytest.mark.parametrize("person_count", [1, 5])
def test_delete_command_erases_person(database, tmp_path, person_count):
    traces = next(iter(enroll_people(database, person_count).values()))
    assert find_traces(database, traces) == traces
    database_url = database.engine.url.render_as_string(hide_password=False)
    run_command(tmp_path, "fivesight", "people", "delete", traces[0].decode(), database_url=database_url)
    assert find_traces(database, traces) == []


def test_deletion_from_any_table_is_erased(database):
    generator = RowGenerator()
    with database.begin_transaction() as connection:
        generator.fill_tables(connection, 6)
    analyze_tables(database)
    with database.begin_transaction() as connection:
        for table in reversed(metadata.sorted_tables):
            connection.execute(table.delete())
    database.close()
    remaining_markers = set(re.findall(MARKER_PATTERN, read_data_files(database))) & generator.columns_by_marker.keys()
    remaining_columns = {generator.columns_by_marker[marker] for marker in remaining_markers}
    # The statistics of an emptied table keep its keys, which are random ids.
    assert {str(column) for column in remaining_columns if not (column.primary_key or column.foreign_keys)} == set()


def test_erasure_waits_for_older_transaction_without_blocking_others(database):
    person_id, traces = enroll_people(database, 2).popitem()
    with database.engine.connect().execution_options(isolation_level="REPEATABLE READ") as reader:
        reader.exec_driver_sql("SELECT 1")
        PeopleStore(database, "default").delete_people(person_id)
        time.sleep(1)  # an erasure that did not wait would copy the deleted rows by now
        assert PeopleStore(database, "other").add_person("A")["name"] == "A"
    database.close()
    assert find_traces(database, traces) == []


def test_large_table_is_reported_and_other_tables_are_erased(database, monkeypatch, caplog):
    monkeypatch.setattr(postgresql_erasure, "MAX_TABLE_BYTES", 300_000)
    monkeypatch.setattr(postgresql_erasure.log, "handlers", [caplog.handler])
    person_id, traces = enroll_people(database, 40).popitem()
    PeopleStore(database, "default").delete_people(person_id)
    wait_until(lambda: "VACUUM FULL faces`" in caplog.text)
    assert find_traces(database, traces) == traces[1:3]
    with database.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        connection.exec_driver_sql("VACUUM FULL faces")
    assert find_traces(database, traces) == []


def test_erasure_waits_for_slow_commit(database):
    person_id, traces = enroll_people(database, 5).popitem()
    sa.event.listen(database.engine, "commit", lambda _connection: time.sleep(1), once=True)
    PeopleStore(database, "default").delete_people(person_id)
    database.close()
    assert find_traces(database, traces) == []


def test_rewrite_timeout_does_not_block_other_tables(database, monkeypatch):
    rewrite_table = postgresql_erasure._rewrite_table

    def time_out_on_people(connection, table):
        if table.name == "people":
            connection.exec_driver_sql("SET LOCAL statement_timeout = 10")
            connection.exec_driver_sql("SELECT pg_sleep(10)")
        rewrite_table(connection, table)

    monkeypatch.setattr(postgresql_erasure, "_rewrite_table", time_out_on_people)
    person_id, traces = enroll_people(database, 5).popitem()
    PeopleStore(database, "default").delete_people(person_id)
    database.close()
    assert find_traces(database, traces) == traces[:1]


def test_close_ends_pause_between_erasures(database, monkeypatch):
    monkeypatch.setattr(postgresql_erasure, "_PAUSE_FACTOR", 10**5)
    (first_id, _), (second_id, traces), _ = enroll_people(database, 3).items()
    PeopleStore(database, "default").delete_people(first_id)
    wait_until(lambda: "erasure" not in [thread.name for thread in threading.enumerate()])
    PeopleStore(database, "default").delete_people(second_id)
    time.sleep(1.5)  # an erasure that did not pause would finish by now
    assert find_traces(database, traces) == traces
    database.close()
    assert find_traces(database, traces) == []


def test_stopping_server_finishes_erasure(database, tmp_path):
    person_id, traces = enroll_people(database, 2).popitem()
    database_url = database.engine.url.render_as_string(hide_password=False)
    with (
        start_fivesight(tmp_path, workers=1, api_key=STARTUP_KEY, database_url=database_url) as server,
        server.create_client(STARTUP_KEY) as client,
    ):
        with database.engine.connect().execution_options(isolation_level="REPEATABLE READ") as reader:
            reader.exec_driver_sql("SELECT 1")  # delays the erasure
            client.delete(f"/v1/people/{person_id}").raise_for_status()
            server.process.terminate()
            time.sleep(2)  # a worker that did not wait would exit by now
        server.process.wait(60)
    assert find_traces(database, traces) == []
