"""Searches SQLite's files for deleted and overwritten values."""

import re
import shlex
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest

from app.people.store import NewFace, PeopleStore
from app.storage import erasure
from app.storage.database import Database
from app.storage.schema import metadata
from app.storage.schema.base import IndexedText
from app.storage.schema.people import HexId
from app.storage.temporary_copies import create_temporary_path
from tests.support.database_rows import MARKER_PATTERN, RowGenerator, is_indexed, read_markers
from tests.support.environment import require_directory
from tests.support.processes import BIN, build_environment


@pytest.fixture
def database(tmp_path):
    with closing(Database(tmp_path / "people.db")) as database:
        yield database


@pytest.fixture
def store(database):
    return PeopleStore(database, "default")


def make_face(crop, embedding=(1,) * 128):
    return NewFace(crop, np.asarray(embedding, "<f4"), "0" * 16, 1, -1)


def read_all_files(directory):
    return b"".join(path.read_bytes() for path in directory.iterdir())


def is_collection_name(column):
    """Collection names are never deleted, so they need no erasure."""
    return column.name == "collection" or str(column) == "collections.name"


def find_leaking_columns(database):
    """Apply 12,000 random changes, and return the columns whose deleted or overwritten values remain in a file."""
    # Leaks are rare. If a schema change stops the unpadded control from leaking, choose a seed with which it does.
    generator = RowGenerator(seed=1)
    for _ in range(40):
        with database.begin_transaction() as connection:
            generator.apply_random_changes(connection, 300)
    with database.begin_transaction() as connection:
        live_markers = read_markers(connection)
    database.close()
    deleted_markers = generator.columns_by_marker.keys() - live_markers
    markers_in_files = set(re.findall(MARKER_PATTERN, read_all_files(database.file.parent)))
    assert len(deleted_markers) > 3000
    assert len(markers_in_files & live_markers) > 0.9 * len(live_markers)  # a few span a page boundary
    columns = {generator.columns_by_marker[marker] for marker in markers_in_files & deleted_markers}
    return {str(column) for column in columns if not is_collection_name(column)}


def test_deleted_and_overwritten_values_are_erased_in_every_table(database):
    assert find_leaking_columns(database) == set()


def test_secure_delete_without_padding_leaks_values(database, monkeypatch):
    monkeypatch.setattr("app.storage.sqlite.PAGE_SIZE", 4096)
    monkeypatch.setattr("app.storage.database.PAGE_SIZE", 4096)
    monkeypatch.setattr(erasure, "_ROW_PADDING_BYTES", 0)
    monkeypatch.setattr(erasure, "_INDEX_PADDING", "")
    assert find_leaking_columns(database)


def test_released_database_is_converted_to_erasing_layout(database, store, tmp_path):
    shutil.copyfile(require_directory("FIVESIGHT_TEST_RELEASED") / "a5ed7ff/home/people.db", database.file)
    with closing(sqlite3.connect(database.file)) as older_connection:
        assert older_connection.execute("PRAGMA page_size").fetchone() == (4096,)
        store.delete_people(store.get_person_by_name("Person A")["person_id"])
        assert older_connection.execute("SELECT count(*) FROM people").fetchone() == (2,)
    assert b"Person A" not in read_all_files(tmp_path)
    assert find_leaking_columns(database) == set()


def test_indexed_text_columns_are_padded():
    column_types = {
        type(column.type)
        for table in metadata.tables.values()
        for column in table.c
        if is_indexed(column) and column.type.python_type in (str, bytes) and not is_collection_name(column)
    }
    assert column_types == {IndexedText, HexId}  # a HexId is stored as an integer


def test_deleted_person_is_erased(store, tmp_path):
    random = np.random.default_rng(0)
    traces_by_person = {}
    for _ in range(250):
        name = random.bytes(20).hex()
        face = make_face(random.bytes(9000), random.normal(size=128))
        person_id = store.add_face(name, face)["person_id"]
        face_traces = [face.crop[:32], face.crop[-32:], face.embedding.tobytes()[:32]]
        traces_by_person[person_id] = [name.encode(), person_id.encode(), *face_traces]
    for person_id, traces in list(traces_by_person.items())[::4]:
        assert traces[0] in read_all_files(tmp_path)
        store.delete_people(person_id)
        content = read_all_files(tmp_path)
        assert [trace for trace in traces if trace in content] == []


def test_deletion_from_large_file_writes_few_pages(database, store):
    def read_pages():
        return np.fromfile(database.file, np.uint8).reshape(-1, erasure.PAGE_SIZE)

    with database.begin_transaction() as connection:
        RowGenerator().fill_tables(connection, 1000)
    crop = bytes(range(250)) * 100
    person_id = store.add_face("A", make_face(crop))["person_id"]
    store.add_face("B", make_face(crop))
    original_pages = read_pages()
    store.delete_people(person_id)
    changed_page_count = (original_pages != read_pages()).any(axis=1).sum()
    assert len(original_pages) > 10_000
    assert 49 < changed_page_count < 100


def test_deletion_is_rolled_back_if_write_fails(store, tmp_path):
    person_id = store.add_face("A", make_face(b"crop" * 9000))["person_id"]
    command = f"ulimit -f 8; exec {shlex.quote(str(BIN / 'fivesight'))} people delete A"  # simulates a full disk
    process = subprocess.run(["sh", "-c", command], env=build_environment(tmp_path), capture_output=True, text=True)
    assert process.returncode == 1
    assert process.stdout == ""
    assert "database cannot be used" in process.stderr
    assert store.get_person(person_id)["face_count"] == 1


def test_only_abandoned_temporary_copies_are_removed(store, tmp_path):
    crashing_script = (
        "import os, sys; from pathlib import Path\n"
        f"from {create_temporary_path.__module__} import {create_temporary_path.__name__}\n"
        f"with {create_temporary_path.__name__}(Path(sys.argv[1])) as copy: copy.write_text('abandoned'); os._exit(0)"
    )
    with create_temporary_path(tmp_path) as copy_file:
        copy_file.write_text("in use")
        subprocess.run([sys.executable, "-c", crashing_script, tmp_path], check=True)
        assert len(list(tmp_path.glob("*/copy.db"))) == 2
        store.list_people()
        assert [path.read_text() for path in tmp_path.glob("*/copy.db")] == ["in use"]
