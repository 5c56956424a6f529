"""A server's background work for faces: installing the default face pack, and re-embedding stored faces."""

import contextlib
import logging
import threading
import time
from collections.abc import Iterator

import sqlalchemy as sa

from app.people.errors import ReembeddingInProgressError
from app.people.gallery import Galleries
from app.people.reembedding import FaceReembedding
from app.people.store import PeopleStore
from app.runtime.default_face_pack import create_face_pack_installer
from app.server.service import Service, log_errors
from app.storage.schema.people import collections

log = logging.getLogger("fivesight")

_POLL_SECONDS = 0.5
_LOG_INTERVAL_SECONDS = 5


def watch_face_pack(service: Service, galleries: Galleries, stopping: threading.Event) -> None:
    """Until `stopping` is set, install the face pack if there is none, and re-embed all faces when a pack loads."""
    installer = create_face_pack_installer(service.settings)
    previous_pack = None
    while not stopping.wait(_POLL_SECONDS):
        installer.start_install()
        pack = service.catalog.loaded_pack
        if pack is not previous_pack:
            previous_pack = pack
            with log_errors(), service.database.begin_transaction() as connection:
                for collection in connection.scalars(sa.select(collections.c.name)):
                    galleries.request_rebuild(collection)


def reembed_faces(service: Service, galleries: Galleries, collection: str) -> Iterator[None]:
    """Embed the faces of `collection` that the loaded pack has not embedded. Yields after each batch."""
    pack = service.catalog.get_face_pack()
    rebuild = FaceReembedding(PeopleStore(service.database, collection), pack)
    next_log_time = 0.0
    for done_count in rebuild:
        if done_count == rebuild.face_count or time.monotonic() > next_log_time:
            next_log_time = time.monotonic() + _LOG_INTERVAL_SECONDS
            log.info(
                "Rebuilding '%s' with %s: %d of %d faces are embedded.",
                collection,
                pack.manifest.name,
                done_count,
                rebuild.face_count,
            )
        yield
        if service.catalog.loaded_pack is not pack:  # a job for the new pack follows this one
            return
    if collection == "default":  # preload its gallery, so that the first request is fast
        with contextlib.suppress(ReembeddingInProgressError):
            galleries.get(collection, pack).get_version()
