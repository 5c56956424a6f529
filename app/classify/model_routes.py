"""The routes that describe models: their list and their cards."""

import contextlib
import functools
from typing import TypedDict

from fastapi import APIRouter

from app import errors
from app.classify.serving import MODEL_ERRORS
from app.runtime.card import AnyCard, Card, Kind, ShapedCard
from app.runtime.classifier import Classifier
from app.runtime.model import Model, Origin
from app.server.access import LocalRoute, can_use_model, require_admin
from app.server.context import Context, RequestContext
from app.server.openapi import problems
from app.settings import Task

router = APIRouter(prefix="/v1", route_class=LocalRoute)


class Summary(TypedDict):
    """`device` is null for a model that loads on first use and has not been used. A taught model's
    `device`, `accuracy` and `threshold` are only in its card."""

    name: str
    kind: Kind
    origin: Origin
    task: Task
    default: bool
    device: str | None
    description: str
    accuracy: float | None
    threshold: float | None


class ModelLoadFailure(TypedDict):
    name: str
    detail: str


class FacePackSummary(TypedDict):
    name: str
    detector_device: str
    embedder_device: str


class ModelList(TypedDict):
    models: list[Summary]
    refused: list[ModelLoadFailure]
    face_pack: FacePackSummary | None


class ServedCard(Card):
    default: bool
    device: str | None


class ServedGraphCard(ShapedCard, extra="allow"):
    default: bool
    device: str | None


@router.get("/models", tags=["models"])
async def list_models(context: Context) -> ModelList:
    """Every model, with the device that it really runs on. Your own models are listed only for a key that may use
    them."""
    catalog = context.service.catalog
    face_pack = None
    if pack := catalog.loaded_pack:
        face_pack = FacePackSummary(
            name=pack.manifest.name,
            detector_device=pack.detector.runner.device,
            embedder_device=pack.embedder.runner.device,
        )
    load_errors = catalog.list_load_errors(functools.partial(can_use_model, context.grant))
    few_shot_names: list[str] = []
    if context.grant:
        with contextlib.suppress(errors.DatabaseUnavailableError):  # the other models need no database
            few_shot_names = await context.query(context.few_shot_models.list_names, context.collection)
    visible_models = [model for model in context.list_directory_models() if model.name not in few_shot_names]
    return {
        "models": [
            *(_summarize_model(context, model) for model in visible_models),
            *(_summarize_few_shot_model(context, name) for name in few_shot_names),
        ],
        "refused": [{"name": name, "detail": detail} for name, detail in load_errors.items()],
        "face_pack": face_pack,
    }


@router.get("/models/{name}", tags=["models"], responses=problems(*MODEL_ERRORS))
async def show_card(context: Context, name: str) -> ServedCard | ServedGraphCard:
    """A model's card: its labels, threshold, metrics, training and the terms of its data."""
    is_directory = await context.resolves_to_directory(name)
    model: Model[AnyCard] | Classifier = (
        context.model(name, Model) if is_directory else await context.get_classifier(name)
    )
    if model.visibility.has_personal_labels:
        require_admin(context.grant, managing=True)  # its labels list everyone
    card_class = ServedCard if isinstance(model, Classifier) else ServedGraphCard
    return card_class(**dict(model.card), default=context.service.catalog.is_default(model), device=model.device)


def _summarize_model(context: RequestContext, model: Model[AnyCard]) -> Summary:
    card = model.card
    return {
        "name": card.name,
        "kind": card.kind,
        "origin": model.origin,
        "task": card.task,
        "default": context.service.catalog.is_default(model),
        "device": model.device,
        "description": card.description,
        "accuracy": card.metrics.accuracy if card.metrics else None,
        "threshold": card.threshold,
    }


def _summarize_few_shot_model(context: RequestContext, name: str) -> Summary:
    """Return the summary of the model `name` without its metrics, which would require fitting it."""
    return {
        "name": name,
        "kind": "classifier",
        "origin": "taught",
        "task": "photos",
        "default": name == context.service.settings.get_default_model("photos"),
        "device": None,
        "description": "Taught with examples",
        "accuracy": None,
        "threshold": None,
    }
