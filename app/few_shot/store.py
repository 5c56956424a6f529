"""One few-shot model's examples in the database."""

import contextlib
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypedDict

import numpy as np
import sqlalchemy as sa

from app.errors import ExampleNotFoundError, UnknownModelError
from app.few_shot.embedders import EMBEDDING_DIMENSIONS, EmbedderName
from app.few_shot.errors import ClassExistsError, ModelFullError, NameTakenError, UnknownClassError
from app.few_shot.examples import NEGATIVE, ExampleSet, Label, NewExample
from app.few_shot.snapshot_contents import SnapshotContents, read_contents
from app.runtime.card import MODEL_NAME_PATTERN
from app.runtime.zero_shot import MAX_LABELS
from app.storage.database import Database, format_current_time
from app.storage.schema.few_shot import classes, examples, images, models

MAX_EXAMPLES = 20_000
MAX_CLASSES = 1000
_THUMBNAIL_BYTES = 256

Outcome = Literal["added", "relabelled", "already_there", "label_conflict"]


class AddResult(NamedTuple):
    """`label` is the example's label after the call. It differs from the requested one on a `label_conflict`."""

    example_id: str
    outcome: Outcome
    label: Label


class StoredExample(TypedDict):
    """`label` is null for a negative example."""

    id: str
    label: str | None
    created_at: str


def has_few_shot_model(database: Database, name: str) -> bool:
    """Return whether any collection has a few-shot model named `name`."""
    with database.begin_transaction() as connection:
        return connection.scalar(sa.select(models.c.id).where(models.c.name == name).limit(1)) is not None


def generate_id() -> str:
    return uuid.uuid4().hex


@dataclass(frozen=True)
class ExampleStore:
    """The model `name` of `collection`. Each query is confined to it, and raises `UnknownModelError` if absent."""

    database: Database
    collection: str
    name: str

    def get_version(self) -> str:
        """Return a token that differs after every change that affects predictions."""
        with self.database.begin_transaction() as connection:
            return self._require_scalar(connection, sa.select(models.c.version).where(self._is_this_model))

    def count_examples(self) -> dict[str, int]:
        """Return the number of examples with each label, `NEGATIVE` included."""
        with self.begin_read() as (connection, model_id):
            return _count_examples(connection, model_id)

    def list_examples(self, label: Label | None, offset: int, limit: int) -> tuple[list[StoredExample], int]:
        """Return a page of the examples with `label` (of all if it is None), newest first, and their total count."""
        with self.begin_read() as (connection, model_id):
            condition = is_active(model_id) if label is None else is_active(model_id) & (examples.c.label == label)
            query = sa.select(examples.c.id, examples.c.label, examples.c.created_at).where(condition)
            rows = connection.execute(
                query.order_by(examples.c.created_at.desc(), examples.c.id).offset(offset).limit(limit)
            )
            page = [StoredExample(id=row.id, label=row.label or None, created_at=row.created_at) for row in rows]
            return page, connection.execute(sa.select(sa.func.count()).where(condition)).scalar_one()

    def read_image(self, example_id: str) -> bytes:
        """Return the stored JPEG of the example `example_id`."""
        with self.begin_read() as (connection, model_id):
            query = sa.select(images.c.file).join(examples).where(is_active(model_id), has_id(example_id))
            if (file := connection.scalar(query)) is None:
                raise self.make_no_example_error()
            return bytes(file)

    def get_labels_by_digest(self) -> dict[str, Label | None]:
        """Return each stored image's label, which is None if only snapshots reference it. Empty for a new model."""
        with contextlib.suppress(UnknownModelError), self.begin_read() as (connection, model_id):
            query = sa.select(examples.c.digest, examples.c.label).where(examples.c.model_id == model_id)
            return {row.digest: row.label for row in connection.execute(query)}
        return {}

    def load_examples(self, fingerprints: Mapping[EmbedderName, str], snapshot_id: str | None = None) -> ExampleSet:
        """Return the current examples, or those of the snapshot `snapshot_id`.

        An embedder's embeddings are included only if every example has one with its fingerprint in `fingerprints`.
        """
        embedding_columns = [
            sa.case((_has_fingerprint(name, value), examples.c[name])).label(name)
            for name, value in fingerprints.items()
        ]
        query = sa.select(*examples.c["created_at", "id", "label", "thumbnail", "is_confirmed"], *embedding_columns)
        with self.begin_read() as (connection, model_id):
            if snapshot_id is None:
                rows = list(connection.execute(query.where(is_active(model_id))))
                contents = SnapshotContents(
                    {row.id: row.label for row in rows}, read_descriptions(connection, model_id)
                )
            else:
                contents = read_contents(connection, snapshot_id)
                all_rows = connection.execute(query.where(examples.c.model_id == model_id))
                rows = [row for row in all_rows if row.id in contents.labels]
        rows.sort(key=lambda row: (row.created_at, row.id))
        class_labels = tuple(sorted(set(contents.labels.values()) - {NEGATIVE}))
        label_indices = {label: index for index, label in enumerate((*class_labels, NEGATIVE))}
        stored_embeddings = {name: [getattr(row, name) for row in rows] for name in fingerprints}
        return ExampleSet(
            [row.id for row in rows],
            class_labels,
            labels=np.array([label_indices[contents.labels[row.id]] for row in rows], int),
            thumbnails=np.frombuffer(b"".join(row.thumbnail for row in rows), np.uint8).reshape(-1, _THUMBNAIL_BYTES),
            embeddings={
                name: np.frombuffer(b"".join(column), np.int8).reshape(-1, EMBEDDING_DIMENSIONS[name])
                for name, column in stored_embeddings.items()
                if all(column)
            },
            descriptions=contents.descriptions,
            confirmed_ids=frozenset(row.id for row in rows if row.is_confirmed),
        )

    def list_unembedded_ids(self, embedder: EmbedderName, fingerprint: str) -> list[str]:
        """Return the examples without an embedding of `fingerprint`, shuffled so that processes share the work."""
        with self.begin_read() as (connection, model_id):
            query = sa.select(examples.c.id).where(
                examples.c.model_id == model_id, ~_has_fingerprint(embedder, fingerprint)
            )
            return list(connection.scalars(query.order_by(sa.func.random())))

    def read_unembedded_images(self, embedder: EmbedderName, fingerprint: str, ids: Sequence[str]) -> dict[str, bytes]:
        """Return the JPEG, by id, of each of `ids` that still exists and has no embedding of `fingerprint`."""
        query = images.select().join(examples).where(examples.c.id.in_(ids), ~_has_fingerprint(embedder, fingerprint))
        with self.begin_read() as (connection, _):
            return {row.example_id: row.file for row in connection.execute(query)}

    def set_embeddings(self, embedder: EmbedderName, fingerprint: str, embeddings: dict[str, bytes]) -> None:
        """Store `embeddings`, by example id. The model's version is unchanged until `renew_version`."""
        with self.begin_write(renew_version=False) as (connection, _):
            for example_id, embedding in embeddings.items():
                values = {embedder: embedding, f"{embedder}_fingerprint": fingerprint}
                connection.execute(examples.update().where(examples.c.id == example_id).values(values))

    def renew_version(self) -> None:
        """Make every process refit the model on its next use."""
        with self.begin_write():
            pass

    def add_examples(self, labelled: Iterable[tuple[NewExample, Label]], *, relabel: bool = True) -> list[AddResult]:
        """Store each image once, and create the model if it is new.

        An image that is stored under another label takes the new label if `relabel`, and otherwise keeps its own.
        """
        with self.begin_write(create=True) as (connection, model_id):
            results = [_add_example(connection, model_id, example, label, relabel) for example, label in labelled]
            _check_limits(connection, model_id)
        return results

    def relabel_example(self, example_id: str, label: Label) -> StoredExample:
        with self.begin_write() as (connection, model_id):
            update = examples.update().where(is_active(model_id), has_id(example_id))
            update = update.values(label=label, is_confirmed=None)
            if (created_at := connection.scalar(update.returning(examples.c.created_at))) is None:
                raise self.make_no_example_error()
            _check_limits(connection, model_id)
        return {"id": example_id, "label": label or None, "created_at": created_at}

    def set_confirmation(self, example_id: str, is_confirmed: bool) -> None:
        """Record whether the user has confirmed the current label of the example `example_id`."""
        with self.begin_write() as (connection, model_id):
            update = examples.update().where(is_active(model_id), has_id(example_id))
            if not connection.execute(update.values(is_confirmed=is_confirmed)).rowcount:
                raise self.make_no_example_error()

    def get_descriptions(self) -> dict[str, str | None]:
        """Return the description of each declared class, by its label."""
        with self.begin_read() as (connection, model_id):
            return read_descriptions(connection, model_id)

    def declare_class(self, label: Label, description: str | None) -> None:
        """Make `label` a class, even without examples, and set its `description`. Create the model if it is new."""
        with self.begin_write(create=True) as (connection, model_id):
            write_descriptions(connection, model_id, read_descriptions(connection, model_id) | {label: description})
            _check_limits(connection, model_id)

    def rename_class(self, label: Label, new_label: Label, merge: bool) -> None:
        """Give the examples of `label` the label `new_label`, which may be an existing class only if `merge`."""
        with self.begin_write() as (connection, model_id):
            descriptions = read_descriptions(connection, model_id)
            labels = _count_examples(connection, model_id).keys() | descriptions.keys()
            if label not in labels:
                raise self.make_unknown_class_error()
            if new_label != label and new_label in labels and not merge:
                raise ClassExistsError(f"The model '{self.name}' already has a class '{new_label}'.")
            connection.execute(
                examples.update().where(is_active(model_id), examples.c.label == label).values(label=new_label)
            )
            if label in descriptions:
                description = descriptions.pop(label)
                descriptions[new_label] = descriptions.get(new_label) or description
                write_descriptions(connection, model_id, descriptions)

    def rename_model(self, new_name: str) -> None:
        try:
            with self.begin_write() as (connection, model_id):
                connection.execute(models.update().where(models.c.id == model_id).values(name=new_name))
        except sa.exc.IntegrityError:
            raise NameTakenError(f"Another model is named '{new_name}'.") from None

    @contextlib.contextmanager
    def begin_read(self) -> Iterator[tuple[sa.Connection, str]]:
        """Yield a transaction's connection, and the model's id."""
        with self.database.begin_transaction() as connection:
            yield connection, self._require_scalar(connection, sa.select(models.c.id).where(self._is_this_model))

    @contextlib.contextmanager
    def begin_write(self, *, create: bool = False, renew_version: bool = True) -> Iterator[tuple[sa.Connection, str]]:
        """Like `begin_read`, but update the model's row first, which serializes its writers. `create` inserts it."""
        version = {"version": generate_id() if renew_version else models.c.version}
        statement: Any = models.update().where(self._is_this_model).values(version)
        if create:
            insert = self.database.build_insert(models)
            insert = insert.values(id=generate_id(), collection=self.collection, name=self.name, **version)
            statement = insert.on_conflict_do_update(index_elements=["collection", "name"], set_=version)
        with self.database.begin_write(f"{self.collection}/{self.name}") as connection:
            yield connection, self._require_scalar(connection, statement.returning(models.c.id))

    @property
    def _is_this_model(self) -> sa.ColumnElement[bool]:
        return (models.c.collection == self.collection) & (models.c.name == self.name)

    def _require_scalar(self, connection: sa.Connection, query: sa.Executable) -> str:
        """Return the value that `query` selects from the model's row, or raise `UnknownModelError`."""
        if not MODEL_NAME_PATTERN.fullmatch(self.name) or (value := connection.scalar(query)) is None:
            raise UnknownModelError(f"There is no taught model named '{self.name}'.")
        return str(value)

    def make_no_example_error(self) -> ExampleNotFoundError:
        return ExampleNotFoundError(f"The model '{self.name}' has no example with that id.")

    def make_unknown_class_error(self) -> UnknownClassError:
        return UnknownClassError(f"The model '{self.name}' has no class with that label.")


def is_active(model_id: str) -> sa.ColumnElement[bool]:
    """Return the condition that an example is in the model `model_id` itself, and not only in its snapshots."""
    return (examples.c.model_id == model_id) & examples.c.label.is_not(None)


def read_descriptions(connection: sa.Connection, model_id: str) -> dict[str, str | None]:
    """Return the description of each declared class of the model `model_id`, by its label."""
    query = sa.select(classes.c.label, classes.c.description).where(classes.c.model_id == model_id)
    return {row.label: row.description for row in connection.execute(query)}


def write_descriptions(connection: sa.Connection, model_id: str, descriptions: Mapping[str, str | None]) -> None:
    """Replace the declared classes of the model. Rows are deleted and not updated, so that PostgreSQL erases them."""
    connection.execute(classes.delete().where(classes.c.model_id == model_id))
    for label, description in descriptions.items():
        connection.execute(classes.insert(), {"model_id": model_id, "label": label, "description": description})


def _add_example(
    connection: sa.Connection, model_id: str, example: NewExample, label: Label, relabel: bool
) -> AddResult:
    is_same_image = (examples.c.model_id == model_id) & (examples.c.digest == example.digest)
    if stored := connection.execute(sa.select(examples.c.id, examples.c.label).where(is_same_image)).first():
        if stored.label == label:
            return AddResult(stored.id, "already_there", label)
        if stored.label is not None and not relabel:
            return AddResult(stored.id, "label_conflict", stored.label)
        values = {"label": label, "created_at": format_current_time(), "is_confirmed": None}
        connection.execute(examples.update().where(is_same_image).values(values))
        return AddResult(stored.id, "added" if stored.label is None else "relabelled", label)
    example_id = generate_id()
    row = {
        "id": example_id,
        "model_id": model_id,
        "label": label,
        "created_at": format_current_time(),
        "digest": example.digest,
    }
    fingerprints = {f"{name}_fingerprint": fingerprint for name, fingerprint in example.fingerprints.items()}
    embeddings: dict[str, bytes] = {str(name): embedding for name, embedding in example.embeddings.items()}
    connection.execute(examples.insert(), {**row, "thumbnail": example.thumbnail, **embeddings, **fingerprints})
    connection.execute(images.insert(), {"example_id": example_id, "file": example.file})
    return AddResult(example_id, "added", label)


def _count_examples(connection: sa.Connection, model_id: str) -> dict[str, int]:
    query = sa.select(examples.c.label, sa.func.count()).where(is_active(model_id)).group_by(examples.c.label)
    return {str(label): count for label, count in sorted(connection.execute(query))}


def _check_limits(connection: sa.Connection, model_id: str) -> None:
    counts = _count_examples(connection, model_id)
    if sum(counts.values()) > MAX_EXAMPLES or len(counts.keys() - {NEGATIVE}) > MAX_CLASSES:
        raise ModelFullError(
            f"A model holds at most {MAX_EXAMPLES:,} examples and {MAX_CLASSES:,} classes. Delete some first."
        )
    declared_labels = read_descriptions(connection, model_id).keys()
    if declared_labels and len((counts.keys() | declared_labels) - {NEGATIVE}) > MAX_LABELS:
        raise ModelFullError(f"A model with described classes holds at most {MAX_LABELS} classes. Delete some first.")


def _has_fingerprint(embedder: EmbedderName, fingerprint: str) -> sa.ColumnElement[bool]:
    return examples.c[f"{embedder}_fingerprint"].is_not_distinct_from(fingerprint)


def has_id(example_id: str) -> sa.ColumnElement[bool]:
    """Return the condition that an example has `example_id`. PostgreSQL rejects a NUL in text, and no id has one."""
    return examples.c.id == example_id if example_id.isprintable() else sa.false()
