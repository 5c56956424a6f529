"""The dependency that gives a route its API key's collection, and the definitions that the routes share."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Annotated

from fastapi import APIRouter, Depends, Query

from app import errors
from app.people.errors import ReembeddingInProgressError
from app.people.gallery import Galleries, Gallery
from app.people.library.labelling import needs_label_update, update_labels
from app.people.library.store import Library
from app.people.names import Name, clean_name
from app.people.store import PeopleStore
from app.runtime.face_pack import FacePack
from app.server.access import AnyKeyRoute, require_key
from app.server.admission import Queue, choose_queue
from app.server.context import Context, RequestContext
from app.server.openapi import IMAGE_ERRORS
from app.server.uploads import Upload, upload_reader
from app.vision.decode import Picture

NO_STORE_HEADERS = {"Cache-Control": "no-store"}
NAME_SCHEMA = {"type": "string", "minLength": 1, "maxLength": 200}
FACE_ERRORS = (*IMAGE_ERRORS, errors.NoFacePackError, errors.DatabaseUnavailableError)
STORE_ERRORS = (errors.ForbiddenError, errors.DatabaseUnavailableError, errors.OverloadedError)

_SEARCH_MEMORY_FACTOR = 6  # a face search takes several times the memory of its image
_REEMBEDDING_TIMEOUT_SECONDS = 5
_MIN_POLL_SECONDS = 0.05

recognition_router = APIRouter(prefix="/v1", route_class=AnyKeyRoute)
router = APIRouter(prefix="/v1")


class CollectionAccess:
    """One request's access to the collection of its API key."""

    def __init__(self, context: RequestContext) -> None:
        self.context = context
        self.grant = require_key(context.grant)
        self.store = PeopleStore(context.service.database, self.grant.collection)
        self.library = Library(self.store)
        self._galleries: Galleries = context.request.app.state.galleries

    @property
    def pack(self) -> FacePack:
        """The loaded face pack. Raises `NoFacePackError` if there is none."""
        return self.context.service.catalog.get_face_pack()

    def get_gallery(self, pack: FacePack) -> Gallery:
        """Return this process's gallery of the collection for `pack`."""
        return self._galleries.get(self.grant.collection, pack)

    async def query[*Arguments, Result](
        self, function: Callable[[*Arguments], Result], *arguments: *Arguments
    ) -> Result:
        """Return `function(*arguments)`, called in a database thread once the collection's queue admits it."""
        queue = self.context.service.admission.collection_queues[self.grant.collection]
        return await self._run_in_queue(queue, lambda: self.context.query(function, *arguments))

    async def update_library(self) -> None:
        """Update the library's labels and clusters if they are stale. Without a face pack, leave them as stored."""
        pack = self.context.service.catalog.loaded_pack
        if pack is None:
            return
        gallery = self.get_gallery(pack)
        if await self.query(needs_label_update, gallery):
            queue = self.context.service.admission.clustering_queues[self.grant.collection]
            await self._run_in_queue(queue, lambda: self.context.run(update_labels, gallery, queue="large"))

    async def delete_people(self, person_id: str | None, keep_photos: bool) -> int:
        """Delete `person_id`, or everyone if it is None. Labels are computed lazily, so they are updated first."""
        if not keep_photos and await self.query(self.library.needs_labels_before_deleting, person_id):
            self.context.service.catalog.get_face_pack()  # raises, where `update_library` would skip the work
            await self.update_library()
        return await self.query(self.store.delete_people, person_id, keep_photos)

    async def _run_in_queue[Result](self, queue: Queue, work: Callable[[], Awaitable[Result]]) -> Result:
        """Await `work` once `queue` admits it. If faces lack an embedding, request them and retry for a few seconds."""
        started_at = time.monotonic()
        while True:
            try:
                async with queue.admit():
                    return await work()
            except ReembeddingInProgressError:
                self._galleries.request_rebuild(self.grant.collection)
                elapsed_seconds = time.monotonic() - started_at
                if elapsed_seconds > _REEMBEDDING_TIMEOUT_SECONDS:
                    raise
            await asyncio.sleep(_MIN_POLL_SECONDS + elapsed_seconds / 4)


async def run_face_search[*Arguments, Result](
    context: RequestContext,
    function: Callable[[FacePack, Picture, *Arguments], Result],
    pack: FacePack,
    image: Picture,
    *arguments: *Arguments,
) -> Result:
    """Return `function(pack, image, *arguments)`, called in the queue that fits a face search of `image`."""
    queue = choose_queue(max(image.peak_pixels, _SEARCH_MEMORY_FACTOR * image.area))
    return await context.run(function, pack, image, *arguments, queue=queue, stage="faces")


def _read_name(upload: Upload) -> Name:
    name = upload.read_text("name")
    if name is None:
        raise errors.InvalidOptionError(
            'The body has no `name`. Send JSON such as {"name": "Ada"}, or a multipart field (with curl, -F name=Ada).'
        )
    return clean_name(name)


async def get_collection(context: Context) -> CollectionAccess:
    return CollectionAccess(context)


CurrentCollection = Annotated[CollectionAccess, Depends(get_collection)]
NewName = Annotated[Name, Depends(upload_reader(_read_name))]
KeepPhotos = Annotated[bool, Query(description="Keep their faces in the library, as unknown ones.")]
