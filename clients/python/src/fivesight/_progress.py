"""Reports the progress of a bulk call to a callback or to standard error."""

import contextlib
import dataclasses
import sys
import time
from collections.abc import Callable, Iterator

_LOG_INTERVAL_SECONDS = 5


@dataclasses.dataclass(frozen=True)
class Progress:
    """The state of a bulk call. `completed_count` includes the files that failed and those from the checkpoint."""

    total_count: int | None
    """None if the files were given as an iterator."""
    completed_count: int = 0
    failed_count: int = 0
    resumed_count: int = 0

    def __str__(self) -> str:
        total = "" if self.total_count is None else f" of {self.total_count:,}"
        resumed = f", {self.resumed_count:,} from the checkpoint" if self.resumed_count else ""
        failed = f", {self.failed_count:,} failed" if self.failed_count else ""
        return f"{self.completed_count:,}{total} files{resumed}{failed}"


type ProgressOption = bool | Callable[[Progress], object] | None
"""A callback, or whether to print to standard error. None prints only to a terminal."""


class ProgressReporter:
    """Counts the completed files of `total_count`, and reports them under `title` as `option` specifies."""

    def __init__(self, option: ProgressOption, title: str, total_count: int | None) -> None:
        is_terminal = sys.stderr is not None and sys.stderr.isatty()
        self._title = title
        self._progress = Progress(total_count)
        self._callback = option if callable(option) else None
        self._has_status_line = is_terminal and option in (None, True)
        self._has_log_lines = not is_terminal and option is True
        self._next_log_time = time.monotonic() + _LOG_INTERVAL_SECONDS

    @contextlib.contextmanager
    def show_status_line(self) -> Iterator[None]:
        """Show the progress on a terminal during the block. It is erased afterwards, so the caller can print."""
        line = f"{self._title}: {self._progress}"
        if self._has_status_line:
            print(line, end="\r", file=sys.stderr, flush=True)
        try:
            yield
        finally:
            if self._has_status_line:
                print(" " * len(line), end="\r", file=sys.stderr, flush=True)

    def advance(self, completed_count: int, *, failed_count: int, resumed_count: int = 0) -> None:
        """Add the counts of one batch."""
        self._progress = Progress(
            self._progress.total_count,
            self._progress.completed_count + completed_count,
            self._progress.failed_count + failed_count,
            self._progress.resumed_count + resumed_count,
        )
        if self._callback:
            self._callback(self._progress)
        is_complete = self._progress.completed_count == self._progress.total_count
        if self._has_log_lines and (is_complete or time.monotonic() >= self._next_log_time):
            self._next_log_time = time.monotonic() + _LOG_INTERVAL_SECONDS
            print(f"{self._title}: {self._progress}", file=sys.stderr)
