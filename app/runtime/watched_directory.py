"""Reloading a directory when its files change, while keeping the last version that loaded."""

import threading
import time
from collections.abc import Callable
from pathlib import Path

from app.errors import FivesightError, StartupError
from app.runtime.visibility import Visibility, read_visibility


class WatchedDirectory[Loaded]:
    """The last version of a directory that loaded, and the error of a later version that did not."""

    def __init__(self, load: Callable[[Path], Loaded]) -> None:
        self.loaded: Loaded | None = None
        self.load_error: str | None = None
        self.error_visibility = Visibility()
        self.change_time = 0.0
        """The `time.monotonic()` at which the last load ended."""
        self._load = load
        self._lock = threading.Lock()
        self._version: object = None

    def refresh(self, directory: Path) -> bool:
        """Load `directory` if its files have changed. Return True if that load failed."""
        with self._lock:
            version = _read_version(directory)
            if version == self._version:
                return False
            self._version = version
            try:
                self.loaded = self._load(directory)
                self.load_error = None
            except FivesightError as error:
                if isinstance(error, StartupError) and threading.current_thread() is threading.main_thread():
                    raise  # an explicitly requested device that fails aborts start-up, but not a running server
                self.error_visibility = read_visibility(directory)
                self.load_error = str(error)
            self.change_time = time.monotonic()
            return self.load_error is not None


def _read_version(directory: Path) -> object:
    """Return a value that changes with any file in `directory`, except hidden ones such as a partial download."""
    try:
        stats = {path: path.stat() for path in directory.iterdir() if not path.name.startswith(".")}
    except OSError:
        return {}
    return {path: (stat.st_ino, stat.st_mtime_ns, stat.st_size) for path, stat in stats.items()}
