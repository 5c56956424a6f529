"""Deleting many examples, and the space that snapshots take."""

import contextlib

import pytest
import sqlalchemy as sa

from app.few_shot import deletion, snapshots
from app.few_shot.examples import NewExample
from app.few_shot.models import FewShotModels
from app.few_shot.store import ExampleStore
from app.runtime.catalog import Catalog
from app.runtime.reembedding import Reembedder
from app.settings import Settings
from app.storage.database import Database
from app.storage.schema.few_shot import examples
from app.storage.tables import count_rows

EXAMPLE_COUNT = 250


@pytest.fixture
def store(new_database, tmp_path):
    with contextlib.closing(Database.from_settings(Settings(home=tmp_path, database_url=new_database()))) as database:
        store = ExampleStore(database, "default", "mine")
        store.add_examples(
            (NewExample(bytes(2000), str(index), bytes(256), {}, {}), "a") for index in range(EXAMPLE_COUNT)
        )
        yield store


def count_few_shot_rows(database):
    with database.begin_transaction() as connection:
        return sum(count for name, count in count_rows(connection).items() if name.startswith("taught"))


def delete_class_then_snapshot(store):
    snapshots.take_snapshot(store, "monday")
    deletion.delete_class(store, "a", everywhere=False)
    snapshots.delete_snapshot(store, "monday")


@pytest.mark.parametrize(
    "delete",
    [deletion.delete_model, lambda store: deletion.delete_class(store, "a", False), delete_class_then_snapshot],
)
def test_each_transaction_erases_at_most_one_batch(store, delete):
    erased_counts = []

    @sa.event.listens_for(store.database.engine, "begin")
    def start_count(connection):
        erased_counts.append(0)

    @sa.event.listens_for(store.database.engine, "after_execute", named=True)
    def count_erased(clauseelement, result, **_):
        if isinstance(clauseelement, sa.Delete) and clauseelement.table is examples:
            erased_counts.append(erased_counts.pop() + result.rowcount)

    delete(store)
    assert [count for count in erased_counts if count] == [100, 100, 50]


def test_interrupted_deletion_frees_the_name_and_is_resumed(store, monkeypatch, tmp_path):
    snapshots.take_snapshot(store, "monday")
    store.declare_class("b", "text")
    with monkeypatch.context() as patch:
        patch.setattr(deletion, "erase_deleted_model", lambda *_: iter(()))
        deletion.delete_model(store)
    assert count_few_shot_rows(store.database) > 0
    reembedder = Reembedder()
    monkeypatch.setattr(reembedder, "submit", lambda function, *arguments: list(function(*arguments)))
    assert FewShotModels(store.database, Catalog(Settings(home=tmp_path)), reembedder).list_names("default") == []
    assert count_few_shot_rows(store.database) == 0


def test_snapshots_take_little_space(store):
    if store.database.file is None:
        pytest.skip("Only SQLite has one file to measure")
    model_bytes = store.database.file.stat().st_size
    for index in range(snapshots.MAX_SNAPSHOTS):
        snapshots.take_snapshot(store, f"version-{index}")
    assert store.database.file.stat().st_size < 1.2 * model_bytes
