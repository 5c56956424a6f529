"""Assembles the application. `uvicorn app.main:app` runs it in one process, and always requires a key."""

import functools
import gc
import importlib.metadata

from fastapi import Depends, FastAPI

from app.classify import batch_routes, comparison_routes, model_routes, open_inference
from app.classify import routes as classify
from app.few_shot.models import FewShotModels
from app.few_shot.routes import dependencies as teaching
from app.few_shot.routes import examples, snapshots
from app.few_shot.routes import models as taught_models
from app.ocr import routes as reading
from app.ocr.forms.reference_cache import ReferenceCache
from app.ocr.routes import review, templates
from app.people import compreface
from app.people import routes as people
from app.people.background_jobs import reembed_faces, watch_face_pack
from app.people.gallery import Galleries
from app.runtime.process import configure_process, return_free_memory
from app.runtime.reembedding import Reembedder
from app.server import operations, page, preview
from app.server.access import KeyChecker, authorize
from app.server.body_limits import BodyLimitMiddleware
from app.server.context import FewShotListing
from app.server.logs import configure_logging
from app.server.lookup_cache import LookupCache
from app.server.middleware import RequestLogMiddleware
from app.server.openapi import extend_openapi, problems
from app.server.problems import add_exception_handlers
from app.server.query_parameters import reject_unknown_parameters
from app.server.service import Service
from app.server.sizing import has_memory_for_zero_shot_model
from app.settings import Settings

_DESCRIPTION = """POST an image; get a person, a photo category or a handwritten digit.

Send the image as the body, as the multipart field `file`, or as JSON `{"image": base64}`. When the model
abstains, `label` is null and `reason` says why. `fivesight keys show` prints the key for **Authorize**."""


def create_app(settings: Settings, *, open_to_loopback: bool = False) -> FastAPI:
    """Return the application, with its models loaded. Set `open_to_loopback` only for a socket bound to loopback."""
    if not has_memory_for_zero_shot_model(settings):  # teaching must not start a download that exceeds the limit
        settings = settings.model_copy(update={"use_class_names": False})
    service = Service(settings)
    reembedder = Reembedder()
    galleries: Galleries = Galleries(
        service.database, lambda name: reembedder.submit(reembed_faces, service, galleries, name)
    )
    taught = FewShotModels(service.database, service.catalog, reembedder)
    app = FastAPI(
        title="Fivesight",
        version=importlib.metadata.version("fivesight"),
        description=_DESCRIPTION,
        openapi_url=None,  # page.py serves it with no key, and its reference with no CDN
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        lifespan=lambda _: service.run_lifespan(reembedder.run, functools.partial(watch_face_pack, service, galleries)),
        dependencies=[Depends(authorize), Depends(reject_unknown_parameters)],
        responses=problems(),
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.service = service
    app.state.galleries = galleries
    app.state.few_shot_models = taught
    app.state.few_shot_listings = LookupCache[FewShotListing]()
    app.state.references = ReferenceCache()
    app.state.keys = KeyChecker(service, open_to_loopback=open_to_loopback)

    app.include_router(classify.router)
    app.include_router(model_routes.router)
    app.include_router(comparison_routes.router)
    app.include_router(batch_routes.router)
    app.include_router(examples.router)
    app.include_router(taught_models.router)
    app.include_router(snapshots.router)
    app.include_router(reading.router)
    app.include_router(review.router)
    app.include_router(templates.router)
    app.include_router(templates.proposal_router)
    app.include_router(preview.router)
    app.include_router(people.recognition_router)
    app.include_router(people.router)
    app.include_router(compreface.recognition_router)
    app.include_router(compreface.router)
    app.include_router(open_inference.router)
    app.include_router(operations.router)
    app.include_router(operations.probes)
    app.include_router(operations.probes, prefix="/v2", include_in_schema=False)
    app.include_router(page.router)

    app.add_middleware(BodyLimitMiddleware, budget=service.admission.byte_budget, settings=settings)
    app.add_middleware(compreface.CrossOriginMiddleware)
    app.add_middleware(RequestLogMiddleware, service=service)
    formats = {"/api/v1/": compreface.make_error_response, "/v2": open_inference.build_error_response}
    add_exception_handlers(app, {**people.HINTS, **teaching.HINTS}, formats)
    extend_openapi(app)
    return app


def create_server_app(settings: Settings, open_to_loopback: bool = False) -> FastAPI:
    """The entry point of a server process, which also sets what is global to that process."""
    configure_logging()
    configure_process()
    app = create_app(settings, open_to_loopback=open_to_loopback)
    gc.freeze()  # objects from start-up are never freed, so the collector can skip it
    return_free_memory()  # loading a graph takes twice the memory of running it
    return app


@functools.cache
def __getattr__(name: str) -> FastAPI:
    """Builds `app` when uvicorn asks for it, so that importing this module loads no model."""
    if name != "app":
        raise AttributeError(name)
    return create_server_app(Settings())
