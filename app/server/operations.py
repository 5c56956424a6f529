"""Routes for operators: the probes, which never wait for a thread or the database, and the metrics."""

import contextlib
from collections.abc import Iterator
from typing import NotRequired, TypedDict

from fastapi import APIRouter, FastAPI, Response
from prometheus_client import CONTENT_TYPE_LATEST, REGISTRY, CollectorRegistry, Metric, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from app.errors import OverloadedError
from app.server import metrics
from app.server.access import LocalRoute, PublicRoute, is_admin
from app.server.context import Context, RequestContext
from app.server.openapi import problems


def _protect_metric_files(app: FastAPI) -> contextlib.AbstractAsyncContextManager[None]:
    return metrics.files.protect_directory() if metrics.files else contextlib.nullcontext()


probes = APIRouter(prefix="/health", tags=["operations"], route_class=PublicRoute)
router = APIRouter(tags=["operations"], route_class=LocalRoute, lifespan=_protect_metric_files)


class Health(TypedDict):
    status: str
    live: NotRequired[bool]
    ready: NotRequired[bool]


@probes.get("/live", name="live")
async def check_liveness() -> Health:
    """The process responds."""
    return {"status": "ok", "live": True}  # KServe's client reads `live` and `ready`


@probes.get("/ready", name="ready", responses=problems(OverloadedError))
async def check_readiness(context: Context) -> Health:
    """The models are loaded and warm, and the server is not shutting down."""
    if context.service.draining:
        raise OverloadedError("The server is shutting down.")
    return {"status": "ok", "ready": True}


@router.get("/metrics", name="metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
def get_metrics(context: Context) -> Response:
    """Counters and histograms in Prometheus's text format, summed over the server's processes. The counts of a
    model are shown only to a key that may use it."""
    registry = REGISTRY
    if metrics.files:
        metrics.files.restore()
        registry = CollectorRegistry()
        MultiProcessCollector(registry)
    return Response(generate_latest(_VisibleMetrics(registry, context)), media_type=CONTENT_TYPE_LATEST)


class _VisibleMetrics(Collector):
    """Filters `registry` by the `model` label. Only keys of the collection `default` see labels that belong to no
    current directory, so that a deleted model's name stays hidden."""

    def __init__(self, registry: CollectorRegistry, context: RequestContext) -> None:
        self._registry = registry
        self._context = context

    def collect(self) -> Iterator[Metric]:
        for family in self._registry.collect():
            family.samples = [sample for sample in family.samples if self._is_visible(sample.labels.get("model"))]
            yield family

    def _is_visible(self, model_name: str | None) -> bool:
        if model_name is None:
            return True
        catalog = self._context.service.catalog
        if model_name in catalog:
            return self._context.has_directory_model(model_name)
        face_pack = catalog.loaded_pack
        return is_admin(self._context.grant) or (face_pack is not None and model_name == face_pack.manifest.name)
