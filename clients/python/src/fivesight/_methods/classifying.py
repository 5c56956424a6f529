"""Classifying photos, single digits and single faces."""

import dataclasses
from collections.abc import AsyncGenerator, Iterable, Sequence

from fivesight._bulk import BulkCall
from fivesight._parsing import JsonObject, parse_list, parse_object
from fivesight._progress import ProgressOption
from fivesight._session import Query, Request, Session, build_path, list_strings
from fivesight._sources import FilePath, Source, get_file_name
from fivesight.errors import FivesightError
from fivesight.results import Model, Prediction, Task

_PATHS_BY_TASK = {"photos": "/v1/photos/classify", "digits": "/v1/digits/recognize", "faces": "/v1/faces/identify"}


class ClassifyingMethods:
    _session: Session

    async def classify(
        self,
        path: Source,
        *,
        model: str | None = None,
        labels: Sequence[str] | None = None,
        task: Task | None = None,
        top_k: int | None = None,
        threshold: float | None = None,
    ) -> Prediction:
        """Classify one image. With none of `model`, `labels` and `task`, the default model for photos does.

        Args:
            path: The file's path, or its content.
            model: The name of a bundled, trained or taught model.
            labels: Labels in English words, among which the zero-shot model chooses.
            task: Use the server's default model for `photos`, single `digits` or single `faces`.
            top_k: The number of candidates to return. The default is 3.
            threshold: The confidence below which `label` is None. The default is the model's own.
        """
        file = get_file_name(path)
        request = _build_request(model, labels, task, {"top_k": top_k, "threshold": threshold}, is_batch=False)
        document = await self._session.fetch_json(dataclasses.replace(request, files=[("file", path)]))
        return parse_object(Prediction, document, file=file)

    def classify_many(
        self,
        paths: Iterable[Source],
        *,
        model: str | None = None,
        labels: Sequence[str] | None = None,
        task: Task | None = None,
        top_k: int | None = None,
        threshold: float | None = None,
        checkpoint: FilePath | None = None,
        progress: ProgressOption = None,
    ) -> AsyncGenerator[Prediction | FivesightError]:
        """Yield a `Prediction` or a `FivesightError` for each of `paths`, in order. See `classify` and `read_many`."""
        request = _build_request(model, labels, task, {"top_k": top_k, "threshold": threshold}, is_batch=True)
        return BulkCall(self._session, "Classifying", request, _parse_result).map_files(paths, progress, checkpoint)

    async def list_models(self) -> list[Model]:
        """Return the models that the key may use."""
        return parse_list(Model, await self._session.fetch_json(Request("GET", "/v1/models")), "models")


def _build_request(
    model: str | None, labels: Sequence[str] | None, task: Task | None, options: Query, *, is_batch: bool
) -> Request:
    """Return a request without files, for the route of `task`, or else for that of `model`."""
    query = {**options, "labels": None if labels is None else list_strings(labels, "labels")}
    if query["labels"] == []:
        raise ValueError("labels is empty. Pass None to use a model's own classes.")
    if task is None and model is not None:
        return Request("POST", build_path("models", model, "batch" if is_batch else "predict"), query)
    if task not in (None, *_PATHS_BY_TASK):
        raise ValueError(f"task must be one of {list(_PATHS_BY_TASK)}, but is {task!r}.")
    path = _PATHS_BY_TASK[task or "photos"]
    return Request("POST", f"{path}/batch" if is_batch else path, {**query, "model": model})


def _parse_result(result: JsonObject, file: str | None) -> Prediction:
    return parse_object(Prediction, result["prediction"], file=file)
