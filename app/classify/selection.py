"""The query parameters of the prediction routes, and the classifier that they select."""

from typing import Annotated

from fastapi import Query

from app.classify.label_classifier import LabelClassifier, normalize_labels
from app.errors import InvalidOptionError
from app.runtime.classifier import Classifier, Options
from app.runtime.zero_shot import ZeroShotModel
from app.server.context import RequestContext
from app.settings import ZERO_SHOT_MODEL_NAME, Task


class TaskOptions(Options):
    model: str | None = None
    """The model's name. By default, the task's own."""


class LabelOptions(Options):
    labels: tuple[str, ...] = ()
    """A label in English words, for the zero-shot model `siglip-base`. Repeat it for each of up to 100."""


class PhotoOptions(TaskOptions, LabelOptions):
    pass


TaskQuery = Annotated[TaskOptions, Query()]
PhotoQuery = Annotated[PhotoOptions, Query()]
ModelQuery = Annotated[LabelOptions, Query()]


async def select_task_classifier(context: RequestContext, task: Task, options: TaskOptions) -> Classifier:
    """Return the classifier for `task` that `options` name or imply, or else the task's default."""
    labels = options.labels if isinstance(options, LabelOptions) else ()
    default_name = ZERO_SHOT_MODEL_NAME if labels else context.service.settings.get_default_model(task)
    return await select_classifier(context, options.model or default_name, labels, task)


async def select_classifier(
    context: RequestContext, name: str, labels: tuple[str, ...], task: Task | None = None
) -> Classifier:
    """Return the classifier `name`, or with `labels` the one that the zero-shot model `name` makes of them."""
    if not labels:
        if name == ZERO_SHOT_MODEL_NAME and task in (None, "photos"):
            raise InvalidOptionError(f"The model '{name}' has no labels of its own. Give them as ?labels=A&labels=B.")
        return await context.get_classifier(name, task)
    normalized_labels = normalize_labels(labels)
    if name != ZERO_SHOT_MODEL_NAME:
        raise InvalidOptionError(
            f"`labels` need the model '{ZERO_SHOT_MODEL_NAME}'. Leave out the model or the labels."
        )
    context.service.catalog.require_zero_shot_model()
    model = context.model(name, ZeroShotModel)
    if model.device is None:  # load it once, or the jobs of a batch would wait for each other's memory
        await context.run(lambda: model.runner, queue="large")
    embeddings = []
    for label in normalized_labels:
        embedding = model.get_cached_label_embedding(label)
        if embedding is None:
            embedding = await context.run(model.embed_label, label, queue="large", stage="embed_label")
        embeddings.append(embedding)
    return LabelClassifier(model, normalized_labels, embeddings)
