"""What a snapshot records. It is stored as one compressed value, of about 20 bytes for each example."""

import zlib
from dataclasses import dataclass

import orjson
import sqlalchemy as sa

from app.storage.schema.few_shot import snapshot_contents, snapshots


@dataclass(frozen=True)
class SnapshotContents:
    labels: dict[str, str]
    """The label of each example, by its id."""
    descriptions: dict[str, str | None]
    """The description of each declared class, by its label."""


def read_contents(connection: sa.Connection, snapshot_id: str) -> SnapshotContents:
    """Return the contents of the snapshot `snapshot_id`, which are empty if it was deleted meanwhile."""
    data = connection.scalar(sa.select(snapshot_contents.c.data).where(snapshot_contents.c.snapshot_id == snapshot_id))
    return SnapshotContents(**orjson.loads(zlib.decompress(data))) if data else SnapshotContents({}, {})


def write_contents(connection: sa.Connection, snapshot_id: str, contents: SnapshotContents) -> None:
    """Store `contents` for `snapshot_id`. An earlier row is deleted and not updated, so that PostgreSQL erases it."""
    connection.execute(snapshot_contents.delete().where(snapshot_contents.c.snapshot_id == snapshot_id))
    data = zlib.compress(orjson.dumps(contents))
    row = {"snapshot_id": snapshot_id, "example_count": len(contents.labels), "data": data}
    connection.execute(snapshot_contents.insert(), row)


def get_snapshot_ids(connection: sa.Connection, model_id: str) -> dict[str, str]:
    """Return the id of each snapshot of the model `model_id`, by its name."""
    query = sa.select(snapshots.c.name, snapshots.c.id).where(snapshots.c.model_id == model_id)
    return {row.name: row.id for row in connection.execute(query)}


def delete_snapshots(connection: sa.Connection, condition: sa.ColumnElement[bool]) -> None:
    """Delete the snapshots that match `condition`, but none of their examples."""
    snapshot_ids = sa.select(snapshots.c.id).where(condition)
    connection.execute(snapshot_contents.delete().where(snapshot_contents.c.snapshot_id.in_(snapshot_ids)))
    connection.execute(snapshots.delete().where(condition))
