"""The dependencies, parameters and checks that the few-shot routes share."""

from collections.abc import Callable
from typing import Annotated

from fastapi import Depends, Query, Request

from app import errors
from app.errors import InvalidOptionError
from app.few_shot.classifier import FewShotClassifier
from app.few_shot.errors import ClassExistsError, NotFewShotError, UnknownClassError, UnknownSnapshotError
from app.few_shot.examples import NEGATIVE, Label, normalize_label
from app.few_shot.models import FewShotModels
from app.few_shot.store import ExampleStore
from app.runtime.staging import check_name
from app.server.context import Context, RequestContext
from app.settings import ZERO_SHOT_MODEL_NAME

HINTS: errors.Hints = {
    ClassExistsError: "Choose another label, or add ?merge=true to merge the two classes.",
    UnknownClassError: "GET /v1/models/{name}/classes lists them.",
    UnknownSnapshotError: "GET /v1/models/{name}/snapshots lists them.",
}
STORE_ERRORS = (
    errors.ForbiddenError,
    errors.UnknownModelError,
    errors.DatabaseUnavailableError,
    errors.OverloadedError,
)

LabelQuery = Annotated[str | None, Query(description="A class's label.")]
NegativeQuery = Annotated[bool, Query(description="Instead of a label: images of none of the classes.")]
EverywhereQuery = Annotated[bool, Query(description="Also remove the images from snapshots, so that all are erased.")]


async def get_few_shot_models(request: Request) -> FewShotModels:
    models: FewShotModels = request.app.state.few_shot_models
    return models


ModelsDependency = Annotated[FewShotModels, Depends(get_few_shot_models)]


async def get_store(context: Context, models: ModelsDependency, name: str) -> ExampleStore:
    """Return the store of the model `name` in the collection of the request's key."""
    return ExampleStore(models.database, context.collection, name)


StoreDependency = Annotated[ExampleStore, Depends(get_store)]


async def get_current_model(context: RequestContext, name: str) -> FewShotClassifier:
    """Return the few-shot model `name`, and fit it first if its examples have changed."""
    model = await context.get_few_shot_model(name)
    assert isinstance(model, FewShotClassifier)
    return model


async def run_deletion[*Arguments, Result](
    context: RequestContext, delete: Callable[[*Arguments], Result], *arguments: *Arguments
) -> Result:
    """Return `delete(*arguments)`. It holds a database thread for long, so its collection's queue limits it."""
    async with context.service.admission.collection_queues[context.collection].admit():
        return await context.query(delete, *arguments)


def parse_label(label: str | None, negative: bool) -> Label:
    """Return the label that the query parameters select. Exactly one of `label` and `negative` must be set."""
    if negative == (label is not None):
        raise InvalidOptionError("Give either ?label=, or ?negative=true for images of none of the classes.")
    return NEGATIVE if label is None else normalize_label(label)


async def check_name_available(context: RequestContext, name: str) -> None:
    """Reject `name` if it is invalid, or if a few-shot model would hide a directory model of that name."""
    if name == ZERO_SHOT_MODEL_NAME or await context.resolves_to_directory(check_name(name)):
        raise NotFewShotError(f"'{name}' is the name of a model that was not taught. Choose another name.")
