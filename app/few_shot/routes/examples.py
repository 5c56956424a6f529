"""The routes that add, list, show, relabel and delete a model's examples."""

import asyncio
import functools
import time
from collections.abc import Sequence
from typing import Annotated, NotRequired, TypedDict

from fastapi import APIRouter, Depends, Query, Response

from app import errors
from app.errors import FivesightError
from app.few_shot import deletion
from app.few_shot.deletion import Deletion
from app.few_shot.embedders import Embedders
from app.few_shot.errors import ModelFullError, NotFewShotError
from app.few_shot.examples import NewExample
from app.few_shot.routes.dependencies import (
    STORE_ERRORS,
    EverywhereQuery,
    LabelQuery,
    ModelsDependency,
    NegativeQuery,
    StoreDependency,
    check_name_available,
    parse_label,
)
from app.few_shot.store import AddResult, Outcome, StoredExample
from app.runtime.classifier import Classifier
from app.runtime.downloads import Installer
from app.runtime.sources import catch_input_error
from app.server.access import require_admin
from app.server.admission import QueueName
from app.server.batches import format_results, map_batch, merge_results
from app.server.context import Context, RequestContext
from app.server.openapi import IMAGE_ERRORS, describe_batch_body, describe_image_response, problems
from app.server.problems import Problem
from app.server.uploads import Part, upload_reader
from app.vision.decode import open_picture

router = APIRouter(prefix="/v1/models/{name}/examples", tags=["teaching"])

_DOWNLOAD_TIMEOUT_SECONDS = 30
_ADD_ERRORS = problems(
    *STORE_ERRORS, *IMAGE_ERRORS, errors.BatchTooLargeError, errors.UnusableImageError, NotFewShotError, ModelFullError
)
_EXAMPLE_ERRORS = problems(*STORE_ERRORS, errors.ExampleNotFoundError)

_EXAMPLE_BYTES = 64 * 1024  # the downscaled image, thumbnail and embeddings, held until they are stored

FilesAndLabel = Annotated[
    tuple[list[Part], str | None],
    Depends(upload_reader(lambda upload: (upload.read_parts(), upload.read_text("label")))),
]

RelabelQuery = Annotated[
    bool, Query(description="If false, an image that is stored under another label keeps it: `label_conflict`.")
]


class AddedExample(TypedDict):
    """`stored_label` is present on a `label_conflict`, and is null for a negative example."""

    filename: str | None
    id: NotRequired[str]
    image: NotRequired[str]
    outcome: NotRequired[Outcome]
    stored_label: NotRequired[str | None]
    error: NotRequired[Problem]


class Added(TypedDict):
    """`stored` counts the uploaded images that the model now has under this label."""

    model: str
    label: str | None
    stored: int
    results: list[AddedExample]


class LinkedExample(StoredExample):
    image: str


class ExampleList(TypedDict):
    """`examples` has the images' URLs. `details` is empty for a model directory."""

    examples: list[str]
    details: list[LinkedExample]
    total: int


@router.post("", status_code=201, responses=_ADD_ERRORS, openapi_extra=describe_batch_body())
async def add_examples(
    context: Context,
    models: ModelsDependency,
    store: StoreDependency,
    upload: FilesAndLabel,
    label: LabelQuery = None,
    negative: NegativeQuery = False,
    relabel: RelabelQuery = True,
) -> Added:
    """Stores one or more images, which the next request uses, and creates the model if it is new. A stored image
    takes this label, unless `relabel` is false. An invalid image fails alone, unless all are invalid."""
    files, label_field = upload
    requested_label = parse_label(label if label_field is None else label_field, negative)
    await check_name_available(context, store.name)
    models.embedders.start_install("siglip")
    await _wait_for_install(models.embedders.installers["dinov2"])
    examples = await _create_examples(context, models.embedders, files)
    labelled = [(example, requested_label) for example in examples if isinstance(example, NewExample)]
    if not labelled:
        raise next(error for error in examples if isinstance(error, FivesightError))
    add_results = await context.query(functools.partial(store.add_examples, relabel=relabel), labelled)
    descriptions = [_describe_result(store.name, result) for result in add_results]
    results = format_results(files, merge_results(examples, descriptions))
    stored_count = sum(result.label == requested_label for result in add_results)
    return {"model": store.name, "label": requested_label or None, "stored": stored_count, "results": results}


@router.get("", responses=problems(*STORE_ERRORS, errors.WrongTaskError, errors.ModelLoadError))
async def list_examples(
    context: Context,
    store: StoreDependency,
    label: LabelQuery = None,
    negative: NegativeQuery = False,
    offset: Annotated[int, Query(ge=0, le=10**9)] = 0,
    limit: Annotated[int, Query(ge=1, le=20_000)] = 1000,
) -> ExampleList:
    """Lists a page of examples, newest first. For a model directory, lists all thumbnails that training kept."""
    if await context.resolves_to_directory(store.name):
        paths = enumerate(_get_directory_model(context, store.name).examples)
        urls = [_format_image_url(store.name, str(index)) for index, path in paths if label in (None, path.parent.name)]
        return {"examples": urls, "details": [], "total": len(urls)}
    label_filter = parse_label(label, negative) if negative or label is not None else None
    page, total = await context.query(store.list_examples, label_filter, offset, limit)
    details = [_add_image_url(store.name, example) for example in page]
    return {"examples": [example["image"] for example in details], "details": details, "total": total}


@router.get("/{example_id}", response_class=Response, responses=_EXAMPLE_ERRORS | describe_image_response("image/jpeg"))
async def show_example(context: Context, store: StoreDependency, example_id: str) -> Response:
    """Returns the downscaled image, which is all that is stored of a photo."""
    if await context.resolves_to_directory(store.name):
        file = await context.run(_read_thumbnail, _get_directory_model(context, store.name), example_id)
    else:
        file = await context.query(store.read_image, example_id)
    return Response(file, media_type="image/jpeg", headers={"Cache-Control": "no-store"})


@router.patch("/{example_id}", responses=problems(*STORE_ERRORS, errors.ExampleNotFoundError, ModelFullError))
async def relabel_example(
    context: Context, store: StoreDependency, example_id: str, label: LabelQuery = None, negative: NegativeQuery = False
) -> LinkedExample:
    """Gives an example another label, which may be a new one, or makes it a negative example."""
    return _add_image_url(
        store.name, await context.query(store.relabel_example, example_id, parse_label(label, negative))
    )


@router.delete("/{example_id}", responses=_EXAMPLE_ERRORS)
async def delete_example(
    context: Context, store: StoreDependency, example_id: str, everywhere: EverywhereQuery = False
) -> Deletion:
    """Erases an example. If it is in a snapshot, its image is kept for a rollback, and `kept_by` says so."""
    return await context.query(deletion.delete_example, store, example_id, everywhere)


@router.post("/{example_id}/confirmation", status_code=204, response_class=Response, responses=_EXAMPLE_ERRORS)
async def confirm_example(context: Context, store: StoreDependency, example_id: str) -> None:
    """Confirms the example's label. The review does not list it among its suspects until that label changes."""
    await context.query(store.set_confirmation, example_id, True)


@router.delete("/{example_id}/confirmation", status_code=204, response_class=Response, responses=_EXAMPLE_ERRORS)
async def delete_confirmation(context: Context, store: StoreDependency, example_id: str) -> None:
    """Withdraws the confirmation of the example's label."""
    await context.query(store.set_confirmation, example_id, False)


async def _wait_for_install(installer: Installer) -> None:
    """Install DINOv2 if it is missing. After the timeout, examples are stored without it and re-embedded later."""
    installer.start_install()
    while installer.is_installing and time.monotonic() < installer.start_time + _DOWNLOAD_TIMEOUT_SECONDS:
        await asyncio.sleep(0.05)


async def _create_examples(
    context: RequestContext, embedders: Embedders, files: Sequence[Part]
) -> list[NewExample | FivesightError]:
    """Return the embedded example or the error for each of `files`. Each image is a separate job."""

    def create_example(data: bytes) -> NewExample:
        return NewExample.from_image(open_picture(data, context.service.settings.max_pixels), embedders)

    async def process_file(file: Part, queue: QueueName) -> NewExample | FivesightError:
        return await context.run(
            catch_input_error, functools.partial(create_example, file.data), queue=queue, stage="teach"
        )

    context.reserve_response(len(files) * _EXAMPLE_BYTES)
    return await map_batch(process_file, files, parallel=True)


def _describe_result(model_name: str, result: AddResult) -> dict[str, str | None]:
    description: dict[str, str | None] = {
        "id": result.example_id,
        "image": _format_image_url(model_name, result.example_id),
        "outcome": result.outcome,
    }
    if result.outcome == "label_conflict":
        description["stored_label"] = result.label or None
    return description


def _get_directory_model(context: RequestContext, name: str) -> Classifier:
    require_admin(context.grant, managing=True)
    return context.model(name, Classifier)


def _read_thumbnail(model: Classifier, example_id: str) -> bytes:
    """Return the thumbnail of a directory model whose index is `example_id`."""
    path = next((path for index, path in enumerate(model.examples) if str(index) == example_id), None)
    if path is None or not path.exists():
        raise errors.ExampleNotFoundError(
            f"The model '{model.name}' has no such example. Train with --examples to keep some."
        )
    return path.read_bytes()


def _add_image_url(name: str, example: StoredExample) -> LinkedExample:
    return {**example, "image": _format_image_url(name, example["id"])}


def _format_image_url(name: str, example_id: str) -> str:
    return f"/v1/models/{name}/examples/{example_id}"
