"""The routes that list, take, compare, restore and delete a few-shot model's snapshots."""

from typing import Annotated, TypedDict

from fastapi import APIRouter, Query, Response

from app.few_shot import snapshots
from app.few_shot.errors import ModelFullError, NameTakenError, UnknownSnapshotError
from app.few_shot.review import Comparison
from app.few_shot.routes.dependencies import STORE_ERRORS, ModelsDependency, StoreDependency, run_deletion
from app.few_shot.snapshots import Snapshot
from app.runtime.staging import check_name
from app.server.context import Context
from app.server.openapi import problems

router = APIRouter(prefix="/v1/models/{name}/snapshots", tags=["teaching"])

_ERRORS = problems(*STORE_ERRORS, UnknownSnapshotError)


class SnapshotList(TypedDict):
    snapshots: list[Snapshot]


class RolledBack(TypedDict):
    """A rollback to the snapshot `undo` reverts this rollback."""

    undo: Snapshot


@router.get("", responses=problems(*STORE_ERRORS))
async def list_snapshots(context: Context, store: StoreDependency) -> SnapshotList:
    """Lists the snapshots, newest first."""
    return {"snapshots": await context.query(snapshots.list_snapshots, store)}


@router.post("/{snapshot}", status_code=201, responses=problems(*STORE_ERRORS, NameTakenError, ModelFullError))
async def take_snapshot(context: Context, store: StoreDependency, snapshot: str) -> Snapshot:
    """Records the current examples and their labels as a snapshot."""
    return await context.query(snapshots.take_snapshot, store, check_name(snapshot, "snapshot"))


@router.get("/{snapshot}/comparison", responses=_ERRORS)
async def compare_snapshot(
    context: Context,
    models: ModelsDependency,
    store: StoreDependency,
    snapshot: str,
    to: Annotated[str | None, Query(description="Another snapshot. By default, the current model.")] = None,
) -> Comparison:
    """Returns the changes since the snapshot, and the held-out accuracy before and after."""
    return await context.run(models.compare_snapshots, store, snapshot, to, queue="large")


@router.post("/{snapshot}/rollback", responses=_ERRORS)
async def roll_back(context: Context, store: StoreDependency, snapshot: str) -> RolledBack:
    """Restores the snapshot. The current state is first saved as the snapshot `before-rollback`."""
    return {"undo": await context.query(snapshots.restore_snapshot, store, snapshot)}


@router.delete("/{snapshot}", status_code=204, response_class=Response, responses=_ERRORS)
async def delete_snapshot(context: Context, store: StoreDependency, snapshot: str) -> None:
    """Deletes the snapshot, and erases the images that only it referenced."""
    await run_deletion(context, snapshots.delete_snapshot, store, snapshot)
