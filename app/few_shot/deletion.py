"""Deletes examples, classes and models.

One short transaction removes them from view. Their images are then erased in batches, because SQLite has one lock for
all collections. A deletion of up to one batch is a single transaction.
"""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TypedDict

import sqlalchemy as sa

from app.few_shot.examples import Label
from app.few_shot.snapshot_contents import (
    SnapshotContents,
    delete_snapshots,
    get_snapshot_ids,
    read_contents,
    write_contents,
)
from app.few_shot.store import ExampleStore, has_id, is_active, read_descriptions, write_descriptions
from app.storage.database import Database
from app.storage.schema.few_shot import examples, images, models, snapshots

DELETED_MODEL_PREFIX = "."
"""A deleted model is named this and its id until it is erased. No valid name starts with it."""

_ERASE_BATCH_SIZE = 100
_PAUSE_SECONDS = 0.12  # a connection that waits for SQLite's lock polls it every 0.1 s


class Deletion(TypedDict):
    """`kept_by` names the snapshots that still reference some of the images. The other images are erased."""

    deleted: int
    kept_by: list[str]


def delete_example(store: ExampleStore, example_id: str, everywhere: bool) -> Deletion:
    """Delete one example from the model, and with `everywhere` from its snapshots too."""
    with begin_erasing_write(store) as (connection, model_id):
        ids = _deactivate_examples(connection, (examples.c.model_id == model_id) & has_id(example_id))
        if not ids:
            raise store.make_no_example_error()
        if everywhere:
            _remove_from_snapshots(connection, model_id, ids)
        return {"deleted": len(ids), "kept_by": _list_referencing_snapshots(connection, model_id, ids)}


def delete_class(store: ExampleStore, label: Label, everywhere: bool) -> Deletion:
    """Delete the examples and description of `label`. `everywhere` also covers snapshots, and what only they have."""
    with begin_erasing_write(store) as (connection, model_id):
        ids = _deactivate_examples(connection, is_active(model_id) & (examples.c.label == label))
        descriptions = read_descriptions(connection, model_id)
        was_declared = label in descriptions
        if was_declared:
            del descriptions[label]
            write_descriptions(connection, model_id, descriptions)
        if everywhere:
            inactive_ids = _list_inactive_ids(connection, model_id)
            for snapshot_id in get_snapshot_ids(connection, model_id).values():
                contents = read_contents(connection, snapshot_id)
                ids |= {key for key in inactive_ids if contents.labels.get(key) == label}
                was_declared |= label in contents.descriptions
            _remove_from_snapshots(connection, model_id, ids, label)
        if not (ids or was_declared):
            raise store.make_unknown_class_error()
        return {"deleted": len(ids), "kept_by": _list_referencing_snapshots(connection, model_id, ids)}


def delete_model(store: ExampleStore) -> None:
    """Erase the model, with its examples and snapshots. Its name is free after the first transaction."""
    with store.begin_write() as (connection, model_id):
        delete_snapshots(connection, snapshots.c.model_id == model_id)
        write_descriptions(connection, model_id, {})
        connection.execute(models.update().where(models.c.id == model_id).values(name=DELETED_MODEL_PREFIX + model_id))
        is_erased = _erase_model_batch(connection, model_id)
    if not is_erased:
        list(erase_deleted_model(store.database, model_id))


def erase_deleted_model(database: Database, model_id: str) -> Iterator[None]:
    """Erase what remains of the deleted model `model_id`, also after a crash. Yields after each batch."""
    return _run_batches(database, model_id, _erase_model_batch)


@contextlib.contextmanager
def begin_erasing_write(store: ExampleStore, *, renew_version: bool = True) -> Iterator[tuple[sa.Connection, str]]:
    """Like `store.begin_write`, then erase the examples that are neither in the model nor in any of its snapshots."""
    with store.begin_write(renew_version=renew_version) as (connection, model_id):
        yield connection, model_id
        is_erased = _erase_unreferenced_batch(connection, model_id)
    if not is_erased:
        list(_run_batches(store.database, model_id, _erase_unreferenced_batch))


def _run_batches(
    database: Database, model_id: str, erase_batch: Callable[[sa.Connection, str], bool]
) -> Iterator[None]:
    """Call `erase_batch` until it returns True, each time in a transaction that locks the model. Yields after each."""
    is_erased = False
    while not is_erased:
        time.sleep(_PAUSE_SECONDS)
        with database.begin_write(model_id) as connection:
            connection.execute(sa.select(models.c.id).where(models.c.id == model_id).with_for_update())
            is_erased = erase_batch(connection, model_id)
        yield


def _erase_model_batch(connection: sa.Connection, model_id: str) -> bool:
    """Erase a batch of the model's examples, and the model's row after the last. Return whether it was the last."""
    ids = connection.scalars(sa.select(examples.c.id).where(examples.c.model_id == model_id).limit(_ERASE_BATCH_SIZE))
    is_last = _erase_examples(connection, ids.all()) < _ERASE_BATCH_SIZE
    if is_last:
        connection.execute(models.delete().where(models.c.id == model_id))
    return is_last


def _erase_unreferenced_batch(connection: sa.Connection, model_id: str) -> bool:
    """Erase a batch of the examples that nothing references. Return whether none remains."""
    ids = _list_inactive_ids(connection, model_id)
    for snapshot_id in get_snapshot_ids(connection, model_id).values():
        ids.difference_update(read_contents(connection, snapshot_id).labels)
    return _erase_examples(connection, sorted(ids)[:_ERASE_BATCH_SIZE]) == len(ids)


def _erase_examples(connection: sa.Connection, ids: Sequence[str]) -> int:
    connection.execute(images.delete().where(images.c.example_id.in_(ids)))
    connection.execute(examples.delete().where(examples.c.id.in_(ids)))
    return len(ids)


def _deactivate_examples(connection: sa.Connection, condition: sa.ColumnElement[bool]) -> set[str]:
    """Take the examples that match `condition` out of their model, and return their ids."""
    update = examples.update().where(condition).values(label=None, is_confirmed=None)
    return set(connection.scalars(update.returning(examples.c.id)))


def _list_inactive_ids(connection: sa.Connection, model_id: str) -> set[str]:
    query = sa.select(examples.c.id).where(examples.c.model_id == model_id, examples.c.label.is_(None))
    return set(connection.scalars(query))


def _list_referencing_snapshots(connection: sa.Connection, model_id: str, ids: set[str]) -> list[str]:
    return sorted(
        name
        for name, snapshot_id in get_snapshot_ids(connection, model_id).items()
        if not ids.isdisjoint(read_contents(connection, snapshot_id).labels)
    )


def _remove_from_snapshots(connection: sa.Connection, model_id: str, ids: set[str], label: str | None = None) -> None:
    """Remove the examples `ids`, and the description of `label`, from every snapshot of the model."""
    for snapshot_id in get_snapshot_ids(connection, model_id).values():
        contents = read_contents(connection, snapshot_id)
        remaining = SnapshotContents(
            {key: value for key, value in contents.labels.items() if key not in ids},
            {key: value for key, value in contents.descriptions.items() if key != label},
        )
        if remaining != contents:
            write_contents(connection, snapshot_id, remaining)
