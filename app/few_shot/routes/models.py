"""The routes for a whole few-shot model: its review, its classes, renaming, deletion and export."""

import contextlib
import tempfile
import zipfile
from collections.abc import Iterator
from typing import IO, Annotated, TypedDict

from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse

from app.few_shot import deletion
from app.few_shot.classifier import FewShotClassifier
from app.few_shot.deletion import Deletion
from app.few_shot.errors import ClassExistsError, ModelFullError, NameTakenError, NotFewShotError, UnknownClassError
from app.few_shot.examples import NEGATIVE, normalize_label
from app.few_shot.export import build_export_files
from app.few_shot.models import FewShotModels
from app.few_shot.review import Review
from app.few_shot.routes.dependencies import (
    STORE_ERRORS,
    EverywhereQuery,
    LabelQuery,
    ModelsDependency,
    NegativeQuery,
    StoreDependency,
    check_name_available,
    get_current_model,
    parse_label,
    run_deletion,
)
from app.server.context import Context
from app.server.openapi import describe_image_response, problems
from app.settings import MIB
from app.storage.collation import clean_text

router = APIRouter(prefix="/v1/models/{name}", tags=["teaching"])

_ERRORS = problems(*STORE_ERRORS)


class ClassCount(TypedDict):
    label: str
    examples: int
    description: str | None


class ClassList(TypedDict):
    classes: list[ClassCount]
    negatives: int


class Renamed(TypedDict):
    name: str


@router.get("/review", responses=_ERRORS)
async def review_model(context: Context, name: str) -> Review:
    """Returns the held-out accuracy, confusions, classes that need more examples, and suspected mislabels."""
    return (await get_current_model(context, name)).review


@router.get("/classes", responses=_ERRORS)
async def list_classes(context: Context, store: StoreDependency) -> ClassList:
    """Lists the classes, each with its number of examples and its description."""
    counts = await context.query(store.count_examples)
    descriptions = await context.query(store.get_descriptions)
    negatives = counts.pop(NEGATIVE, 0)
    classes = [
        ClassCount(label=label, examples=counts.get(label, 0), description=descriptions.get(label))
        for label in sorted(counts.keys() | descriptions.keys())
    ]
    return {"classes": classes, "negatives": negatives}


@router.put("/classes", responses=problems(*STORE_ERRORS, NotFewShotError, ModelFullError))
async def declare_class(
    context: Context,
    models: ModelsDependency,
    store: StoreDependency,
    label: Annotated[str, Query(description="The class's label.")],
    description: Annotated[
        str | None, Query(description="What its photos show, in English. By default, the label.")
    ] = None,
) -> ClassList:
    """Creates a class that has no examples yet, or sets a class's description. Creates the model if it is new."""
    await check_name_available(context, store.name)
    cleaned_description = clean_text(description, "description") if description else None
    await context.query(store.declare_class, normalize_label(label), cleaned_description)
    models.embedders.start_install("siglip")
    return await list_classes(context, store)


@router.patch("/classes", responses=problems(*STORE_ERRORS, UnknownClassError, ClassExistsError))
async def rename_class(
    context: Context,
    store: StoreDependency,
    label: Annotated[str, Query(description="The class's label.")],
    to: Annotated[str, Query(description="Its new label.")],
    merge: Annotated[bool, Query(description="If that label is taken, merge the two classes.")] = False,
) -> ClassList:
    """Renames a class, or merges it into another."""
    await context.query(store.rename_class, normalize_label(label), normalize_label(to), merge)
    return await list_classes(context, store)


@router.delete("/classes", responses=problems(*STORE_ERRORS, UnknownClassError))
async def delete_class(
    context: Context,
    store: StoreDependency,
    label: LabelQuery = None,
    negative: NegativeQuery = False,
    everywhere: EverywhereQuery = False,
) -> Deletion:
    """Erases a class's examples and description, or the negative examples. A snapshot keeps its own."""
    return await run_deletion(context, deletion.delete_class, store, parse_label(label, negative), everywhere)


@router.patch("", responses=problems(*STORE_ERRORS, NameTakenError, NotFewShotError))
async def rename_model(
    context: Context, store: StoreDependency, to: Annotated[str, Query(description="The new name.")]
) -> Renamed:
    """Renames a taught model."""
    await check_name_available(context, to)
    await context.query(store.rename_model, to)
    return {"name": to}


@router.delete("", status_code=204, response_class=Response, responses=_ERRORS)
async def delete_model(context: Context, models: ModelsDependency, store: StoreDependency) -> None:
    """Erases a taught model, with its examples and snapshots."""
    await run_deletion(context, deletion.delete_model, store)
    models.evict_model(store)


@router.get("/export", response_class=Response, responses=_ERRORS | describe_image_response("application/octet-stream"))
async def export_model(
    context: Context,
    models: ModelsDependency,
    name: str,
    shared: Annotated[bool, Query(description="Let the keys of every collection use the exported model.")] = False,
) -> Response:
    """Returns a ZIP file of a model directory, without images, which is served only to this collection's keys."""
    collection = None if shared else context.collection
    model = await get_current_model(context, name)
    archive = await context.run(_write_zip_archive, models, model, collection, queue="large")
    headers = {"Content-Disposition": f'attachment; filename="{name}.zip"', "Content-Length": str(archive.tell())}
    return StreamingResponse(_read_chunks(archive), headers=headers, media_type="application/octet-stream")


def _write_zip_archive(models: FewShotModels, model: FewShotClassifier, collection: str | None) -> IO[bytes]:
    """Return an anonymous file with the export, positioned at its end. With SigLIP it is too large to buffer."""
    with contextlib.ExitStack() as stack:
        file = stack.enter_context(tempfile.TemporaryFile())
        with models.fit_lock, zipfile.ZipFile(file, "w") as archive:
            for name, data in build_export_files(model, collection).items():
                archive.writestr(f"{model.name}/{name}", data)
        stack.pop_all()
    return file


def _read_chunks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        while chunk := file.read(MIB):
            yield chunk
