"""The state that one worker process shares between requests, and the thread that refreshes it."""

import contextlib
import logging
import threading
from collections.abc import AsyncIterator, Callable, Iterator

from app.errors import FivesightError
from app.runtime.catalog import Catalog
from app.runtime.process import return_free_memory
from app.server import metrics
from app.server.admission import Admission
from app.settings import TASKS, Settings
from app.storage.database import Database

log = logging.getLogger("fivesight")

_REFRESH_SECONDS = 0.5
_REFRESHES_PER_TRIM = 4


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.database = Database.from_settings(settings)
        self.admission = Admission(settings)
        self.catalog = Catalog(settings)
        self.draining = False
        """True once the server has begun to shut down."""
        self.catalog.refresh()
        for task in TASKS:
            name = settings.get_default_model(task)
            if task != "photos" or name in self.catalog:  # the photo default may be a few-shot model
                with log_errors():  # an invalid default model fails only its own route
                    self.catalog.get(name)

    @contextlib.asynccontextmanager
    async def run_lifespan(self, *tasks: Callable[[threading.Event], None]) -> AsyncIterator[None]:
        """Run each of `tasks` in a thread while the application is up. Its argument is an event set at shutdown."""
        stop_event = threading.Event()
        for task in (self._run_maintenance, *tasks):
            threading.Thread(target=task, args=(stop_event,), daemon=True).start()
        yield
        stop_event.set()
        self.database.close()  # finishes any erasure, since uvicorn then re-raises the signal that stopped it

    def _run_maintenance(self, stop_event: threading.Event) -> None:
        refresh_count = 0
        while not stop_event.wait(_REFRESH_SECONDS):
            metrics.queue_length.set(self.admission.waiting_count)
            metrics.held_bytes.set(self.admission.byte_budget.used_bytes)
            with log_errors():
                self.catalog.refresh()
            refresh_count += 1
            if refresh_count % _REFRESHES_PER_TRIM == 0:
                return_free_memory()


@contextlib.contextmanager
def log_errors() -> Iterator[None]:
    """Log and suppress expected errors, for work that the service can run without."""
    try:
        yield
    except (FivesightError, OSError) as error:
        log.warning("%s", error)
