"""The request context: the dependency through which a route reaches models, the database and the queues."""

import contextlib
import functools
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple, Protocol

from fastapi import Depends, Request

from app.errors import UnknownModelError
from app.runtime.catalog import ModelClass, add_few_shot_names, build_unknown_model_error
from app.runtime.classifier import Classifier
from app.runtime.model import Model
from app.runtime.visibility import ADMIN_COLLECTION
from app.server import metrics
from app.server.access import authorize, can_use_model, require_admin, require_key
from app.server.admission import QueueName, choose_queue
from app.server.body_limits import get_request_body
from app.server.lookup_cache import LookupCache
from app.server.service import Service
from app.settings import TASKS, Task
from app.storage.keys import Grant
from app.vision.decode import Picture


class FewShotModelSource(Protocol):
    """The interface of the few-shot feature that serving uses. Each method may block."""

    def list_names(self, collection: str) -> list[str]: ...
    def get_cached_model(self, collection: str, name: str) -> Classifier | None: ...
    def get_current_model(self, collection: str, name: str) -> Classifier: ...


class FewShotListing(NamedTuple):
    """The names of a collection's few-shot models, and the `time.monotonic()` just before they were read."""

    read_time: float
    names: list[str]


@dataclass
class RequestContext:
    request: Request
    service: Service
    grant: Grant | None
    """None for a request without a key."""

    @property
    def collection(self) -> str:
        """The collection of the request's key. Raises `UnauthorizedError` without a key."""
        return require_key(self.grant).collection

    @property
    def few_shot_models(self) -> FewShotModelSource:
        models: FewShotModelSource = self.request.app.state.few_shot_models
        return models

    def list_directory_models(self) -> list[Model[Any]]:
        """Return the loaded models that the request's key may use."""
        return [model for model in self.service.catalog.models if can_use_model(self.grant, model.visibility)]

    def has_directory_model(self, name: str) -> bool:
        """Return whether there is a model directory `name` that the request's key may use."""
        visibility = self.service.catalog.get_visibility(name)
        return visibility is not None and can_use_model(self.grant, visibility)

    def model[ModelT](self, name: str, kind: ModelClass[ModelT], task: Task | None = None) -> ModelT:
        """Return the directory model `name`, if the request's key may use it and it is a `kind` for `task`."""
        catalog = self.service.catalog
        if self.has_directory_model(name):
            return catalog.require(catalog.get(name), kind, task)
        settings = self.service.settings
        visibility = catalog.get_visibility(name)
        # The error for an unknown model repeats `name`, which must stay hidden if it came from a setting.
        if visibility or name in (settings.reader_model, *map(settings.get_default_model, TASKS)):
            require_key(self.grant)
        if visibility and visibility.has_personal_labels:
            require_admin(self.grant)
        raise build_unknown_model_error(name, [model.name for model in self.list_directory_models()])

    async def resolves_to_directory(self, name: str) -> bool:
        """Return whether `name` means a model directory for this request. A collection's few-shot model takes
        precedence, except over bundled and hub models, whose names are reserved."""
        visibility = self.service.catalog.get_visibility(name)
        if visibility is None:
            return False
        if visibility.is_public or self.grant is None:
            return True
        if not (can_use_model(self.grant, visibility) or visibility.has_personal_labels):
            return False  # another collection's export leaves the name free
        return name not in await self._list_few_shot_names(self.service.catalog.get_change_time(name))

    async def _list_few_shot_names(self, min_read_time: float) -> list[str]:
        """Return the collection's few-shot models as of the monotonic `min_read_time` or later, or raise.

        No few-shot model can be created under a directory's name, so any listing that is newer than the directory
        shows whether one takes precedence over it.
        """

        def read_listing() -> FewShotListing:
            return FewShotListing(time.monotonic(), self.few_shot_models.list_names(self.collection))

        cache: LookupCache[FewShotListing] = self.request.app.state.few_shot_listings
        look_up = functools.partial(self.service.admission.query, read_listing)
        listing = await cache.get(self.collection, look_up)
        if listing is None or listing.read_time < min_read_time:
            listing = await look_up()
            cache.put(self.collection, listing)
        return listing.names

    async def get_classifier(self, name: str, task: Task | None = None) -> Classifier:
        """Return the few-shot or directory classifier `name`, if the request's key may use it and it is for `task`."""
        if await self.resolves_to_directory(name):
            return self.model(name, Classifier, task)
        if self.grant is None:
            if name in await self.query(self.few_shot_models.list_names, ADMIN_COLLECTION):
                require_key(self.grant)
            return self.model(name, Classifier, task)
        with contextlib.suppress(UnknownModelError):
            return self.service.catalog.require(await self.get_few_shot_model(name), Classifier, task)
        try:
            return self.model(name, Classifier, task)
        except UnknownModelError as error:
            raise add_few_shot_names(
                error, await self.query(self.few_shot_models.list_names, self.collection)
            ) from None

    async def get_few_shot_model(self, name: str) -> Classifier:
        """Return the collection's few-shot model `name`, fitting it first if its examples have changed."""
        return await self.query(self.few_shot_models.get_cached_model, self.collection, name) or await self.run(
            self.few_shot_models.get_current_model, self.collection, name, queue="large", stage="fit"
        )

    async def run[*Arguments, Result](
        self,
        function: Callable[[*Arguments], Result],
        *arguments: *Arguments,
        queue: QueueName | None = None,
        stage: str = "",
    ) -> Result:
        """Return `function(*arguments)`, called in a thread of `queue`, unless the client has disconnected.

        By default the largest `Picture` in `arguments` chooses the queue. `stage` labels its duration in the metrics.
        """

        def run_job() -> Result:
            with metrics.stage(stage).time() if stage else contextlib.nullcontext():
                return function(*arguments)

        if queue is None:
            pixel_counts = [argument.peak_pixels for argument in arguments if isinstance(argument, Picture)]
            queue = choose_queue(max(pixel_counts, default=0))
        return await self.service.admission.run_job(queue, run_job, get_request_body(self.request).is_disconnected)

    async def query[*Arguments, Result](
        self, function: Callable[[*Arguments], Result], *arguments: *Arguments
    ) -> Result:
        """Return `function(*arguments)`, called in a thread of the database queue."""
        query = functools.partial(function, *arguments)
        return await self.service.admission.query(query, get_request_body(self.request).is_disconnected)

    def reserve_response(self, size: int) -> None:
        """Reserve `size` more bytes for results until the response is sent. Raise if they do not fit."""
        get_request_body(self.request).reservation.reserve_response(size)


async def create_request_context(
    request: Request, grant: Annotated[Grant | None, Depends(authorize)]
) -> RequestContext:
    return RequestContext(request, request.app.state.service, grant)


Context = Annotated[RequestContext, Depends(create_request_context)]
