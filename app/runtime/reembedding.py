"""The background thread that re-embeds stored images, for faces and for few-shot examples alike."""

import logging
import threading
from collections.abc import Callable, Hashable, Iterator

from app.errors import FivesightError

log = logging.getLogger("fivesight")

_POLL_SECONDS = 0.5
_RETRY_SECONDS = 10

type _Job = tuple[Callable[..., Iterator[object]], tuple[Hashable, ...]]


class Reembedder:
    """Runs jobs round-robin, one batch each, so that a large job does not delay a small one."""

    def __init__(self) -> None:
        self._pending: set[_Job] = set()

    def submit(self, generator_function: Callable[..., Iterator[object]], *args: Hashable) -> None:
        """Queue the job `generator_function(*args)`, which yields after each batch. Any thread may call this.

        Equal pending jobs run once, and start only after an equal running job has ended.
        """
        self._pending.add((generator_function, args))

    def run(self, stopping: threading.Event) -> None:
        """Run the submitted jobs until `stopping` is set. A job that fails restarts `_RETRY_SECONDS` later."""
        running: dict[_Job, Iterator[object]] = {}
        while not stopping.wait(0 if running else _POLL_SECONDS):
            for function, args in self._pending.copy() - running.keys():
                self._pending.discard((function, args))
                running[function, args] = function(*args)
            for (function, args), batches in running.copy().items():
                try:
                    next(batches)
                except StopIteration:
                    del running[function, args]
                except Exception as error:  # one job's failure must not end the thread that runs the others
                    log.warning("%s", error, exc_info=not isinstance(error, FivesightError | OSError))
                    threading.Timer(_RETRY_SECONDS, self.submit, (function, *args)).start()  # a daemon, like this one
