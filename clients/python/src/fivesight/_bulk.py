"""Runs a bulk call: concurrent batches, with results in the order of the files."""

import contextlib
import dataclasses
import functools
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable

from fivesight._batches import BatchItem, BatchLoader, BatchSender, BatchSizer
from fivesight._checkpoint import Checkpoint
from fivesight._io import Task
from fivesight._parsing import JsonObject
from fivesight._progress import ProgressOption, ProgressReporter
from fivesight._session import Request, Session
from fivesight._sources import FilePath, Source, count_sources
from fivesight.errors import FivesightError


@dataclasses.dataclass(frozen=True)
class BulkCall[Result]:
    """A batch route's `request` without its files. `parse_result` takes an element of `results` and its file's name."""

    session: Session
    title: str
    request: Request
    parse_result: Callable[[JsonObject, str | None], Result]
    fetch_version: Callable[[], Awaitable[str | None]] | None = None
    """Returns a value that changes with the server-side state on which results depend, such as a template."""

    def map_files(
        self, sources: Iterable[Source], progress: ProgressOption, checkpoint_path: FilePath | None = None
    ) -> AsyncGenerator[Result | FivesightError]:
        """Return a generator of the result or the error of each of `sources`, in order."""
        reporter = ProgressReporter(progress, self.title, count_sources(sources))
        return self._generate_outcomes(sources, reporter, checkpoint_path)

    async def _generate_outcomes(
        self, sources: Iterable[Source], reporter: ProgressReporter, checkpoint_path: FilePath | None
    ) -> AsyncGenerator[Result | FivesightError]:
        io = self.session.io
        checkpoint = None if checkpoint_path is None else await self._open_checkpoint(checkpoint_path)
        sizer = BatchSizer()
        loader = BatchLoader(sources, sizer, checkpoint)
        sender = BatchSender(self.session, self.request, sizer, checkpoint)
        tasks = deque[Task[list[BatchItem]]]()

        async def start_tasks() -> None:
            while len(tasks) < self.session.concurrency and (batch := await io.call_blocking(loader.load_batch)):
                tasks.append(io.start_task(functools.partial(sender.complete_batch, batch)))

        with contextlib.closing(checkpoint) if checkpoint else contextlib.nullcontext():
            try:
                await start_tasks()
                while tasks:
                    with reporter.show_status_line():
                        items = await tasks[0].get_result()
                    tasks.popleft()
                    failed_count = sum(isinstance(item.outcome, FivesightError) for item in items)
                    resumed_count = sum(item.is_resumed for item in items)
                    reporter.advance(len(items), failed_count=failed_count, resumed_count=resumed_count)
                    for item in items:
                        yield self._convert_outcome(item)
                    await start_tasks()
            finally:
                for task in tasks:
                    task.cancel()

    async def _open_checkpoint(self, path: FilePath) -> Checkpoint:
        version = await self.fetch_version() if self.fetch_version else None
        query = {name: value for name, value in self.request.query.items() if value is not None}
        options = [self.request.path, query, self.session.api_key, version]
        return await self.session.io.call_blocking(lambda: Checkpoint(path, options))

    def _convert_outcome(self, item: BatchItem) -> Result | FivesightError:
        assert item.outcome is not None
        if isinstance(item.outcome, FivesightError):
            item.outcome.file = item.file
            return item.outcome
        return self.parse_result(item.outcome, item.file)
