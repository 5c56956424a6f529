"""Named snapshots of a few-shot model. A snapshot records each example's label, and keeps its image from erasure."""

import itertools
import re
from typing import TypedDict

import sqlalchemy as sa

from app.few_shot.deletion import begin_erasing_write
from app.few_shot.errors import ModelFullError, NameTakenError, UnknownSnapshotError
from app.few_shot.snapshot_contents import (
    SnapshotContents,
    delete_snapshots,
    get_snapshot_ids,
    read_contents,
    write_contents,
)
from app.few_shot.store import ExampleStore, generate_id, is_active, read_descriptions, write_descriptions
from app.storage.database import format_current_time
from app.storage.schema.few_shot import examples, snapshot_contents, snapshots

MAX_SNAPSHOTS = 20
BEFORE_ROLLBACK = "before-rollback"
_AUTOMATIC_NAME = re.compile(rf"{BEFORE_ROLLBACK}(-\d+)?")


class Snapshot(TypedDict):
    name: str
    created_at: str
    examples: int


def list_snapshots(store: ExampleStore) -> list[Snapshot]:
    """Return the snapshots of `store`, newest first."""
    columns = snapshots.c.name, snapshots.c.created_at, snapshot_contents.c.example_count
    with store.begin_read() as (connection, model_id):
        query = sa.select(*columns).join(snapshot_contents).where(snapshots.c.model_id == model_id)
        rows = connection.execute(query.order_by(snapshots.c.created_at.desc()))
        return [{"name": name, "created_at": created_at, "examples": count} for name, created_at, count in rows]


def get_snapshot_id(store: ExampleStore, name: str) -> str:
    with store.begin_read() as (connection, model_id):
        return _require_snapshot_id(connection, model_id, name)


def take_snapshot(store: ExampleStore, name: str) -> Snapshot:
    """Record the current examples and their labels as the snapshot `name`."""
    with store.begin_write(renew_version=False) as (connection, model_id):
        existing_names = list(get_snapshot_ids(connection, model_id))
        _check_snapshot_limit(existing_names, name)
        if name in (*existing_names, BEFORE_ROLLBACK):
            raise NameTakenError(f"The snapshot name '{name}' is taken. Choose another.")
        return _insert_snapshot(connection, model_id, name)


def delete_snapshot(store: ExampleStore, name: str) -> None:
    """Delete the snapshot `name`, and erase the examples that only it referenced."""
    with begin_erasing_write(store, renew_version=False) as (connection, model_id):
        delete_snapshots(connection, snapshots.c.id == _require_snapshot_id(connection, model_id, name))


def restore_snapshot(store: ExampleStore, name: str) -> Snapshot:
    """Restore the snapshot `name`, and return a new snapshot of the state that it replaces. Nothing is erased."""
    with store.begin_write() as (connection, model_id):
        restored_id = _require_snapshot_id(connection, model_id, name)
        outdated_id = get_snapshot_ids(connection, model_id).get(BEFORE_ROLLBACK)
        undo_snapshot = _insert_snapshot(connection, model_id, BEFORE_ROLLBACK)
        restored = read_contents(connection, restored_id)
        stored_rows = connection.execute(
            sa.select(examples.c.id, examples.c.label).where(examples.c.model_id == model_id)
        )
        changes = [
            {"example_id": row.id, "new_label": restored.labels.get(row.id)}
            for row in stored_rows
            if row.label != restored.labels.get(row.id)
        ]
        if changes:
            update = examples.update().where(examples.c.id == sa.bindparam("example_id"))
            connection.execute(update.values(label=sa.bindparam("new_label"), is_confirmed=None), changes)
        write_descriptions(connection, model_id, restored.descriptions)
        if outdated_id:
            _rotate_rollback_snapshot(connection, model_id, outdated_id, restored_id=restored_id)
    return undo_snapshot


def _rotate_rollback_snapshot(connection: sa.Connection, model_id: str, outdated_id: str, *, restored_id: str) -> None:
    """Rename the previous `before-rollback` snapshot, `outdated_id`, to `before-rollback-N`.

    Delete it instead if it is redundant: the model was just restored from it, or another snapshot is identical.
    """
    query = sa.select(snapshots.c.id).where(snapshots.c.model_id == model_id, snapshots.c.id != outdated_id)
    other_ids = connection.scalars(query).all()
    outdated = read_contents(connection, outdated_id)
    if outdated_id == restored_id or any(read_contents(connection, other_id) == outdated for other_id in other_ids):
        delete_snapshots(connection, snapshots.c.id == outdated_id)
        return
    existing_names = get_snapshot_ids(connection, model_id)
    candidate_names = (f"{BEFORE_ROLLBACK}-{suffix}" for suffix in itertools.count(2))
    free_name = next(name for name in candidate_names if name not in existing_names)
    connection.execute(snapshots.update().where(snapshots.c.id == outdated_id).values(name=free_name))


def _check_snapshot_limit(existing_names: list[str], new_name: str) -> None:
    """Raise `ModelFullError` if a user may not add the snapshot `new_name`.

    Automatic snapshots do not count, unless `new_name` has their form, which would otherwise bypass the limit.
    """
    if _AUTOMATIC_NAME.fullmatch(new_name):
        counted_names = [name for name in existing_names if name != BEFORE_ROLLBACK]
    else:
        counted_names = [name for name in existing_names if not _AUTOMATIC_NAME.fullmatch(name)]
    if len(counted_names) >= MAX_SNAPSHOTS:
        raise ModelFullError(f"A model holds at most {MAX_SNAPSHOTS} snapshots. Delete one first.")


def _insert_snapshot(connection: sa.Connection, model_id: str, name: str) -> Snapshot:
    row = {"id": generate_id(), "model_id": model_id, "name": name, "created_at": format_current_time()}
    connection.execute(snapshots.insert(), row)
    example_rows = connection.execute(sa.select(examples.c.id, examples.c.label).where(is_active(model_id)))
    labels = {example.id: example.label for example in example_rows}
    write_contents(connection, row["id"], SnapshotContents(labels, read_descriptions(connection, model_id)))
    return {"name": name, "created_at": row["created_at"], "examples": len(labels)}


def _require_snapshot_id(connection: sa.Connection, model_id: str, name: str) -> str:
    ids = get_snapshot_ids(connection, model_id)
    if name not in ids:
        raise UnknownSnapshotError("The model has no snapshot with that name.")
    return ids[name]
