"""The SQLite file in which a bulk call stores its results, so that a later call can resume."""

import contextlib
import hashlib
import json
import sqlite3
import threading
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path

from fivesight._parsing import JsonObject
from fivesight._sources import FilePath
from fivesight.errors import CheckpointError

_COMPRESSION_LEVEL = 1


class Checkpoint:
    """The results at `path` of requests with the JSON value `options`. All methods block, and are thread-safe."""

    def __init__(self, path: FilePath, options: object) -> None:
        self._path = path
        self._options_digest = hashlib.sha256(json.dumps(options, sort_keys=True).encode()).digest()
        self._lock = threading.Lock()
        with self._translate_errors(), contextlib.ExitStack() as stack:
            if not Path(path).exists():
                Path(path).touch(0o600)  # it holds what the files show, such as people's names
            self._connection = sqlite3.connect(path, check_same_thread=False)
            stack.callback(self._connection.close)
            self._connection.execute("CREATE TABLE IF NOT EXISTS fivesight_results (key BLOB PRIMARY KEY, result BLOB)")
            stack.pop_all()

    def compute_key(self, data: bytes) -> bytes:
        """Return the key of the result for a file with the content `data`."""
        return hashlib.sha256(self._options_digest + hashlib.sha256(data).digest()).digest()

    def load_result(self, key: bytes) -> JsonObject | None:
        """Return the result that is stored under `key`, if any."""
        with self._lock, self._translate_errors():
            row = self._connection.execute("SELECT result FROM fivesight_results WHERE key = ?", (key,)).fetchone()
            return json.loads(zlib.decompress(row[0])) if row else None

    def save_results(self, results_by_key: Mapping[bytes, JsonObject]) -> None:
        """Store `results_by_key` in one transaction."""
        rows = [
            (key, zlib.compress(json.dumps(result).encode(), _COMPRESSION_LEVEL))
            for key, result in results_by_key.items()
        ]
        with self._lock, self._translate_errors(), self._connection:
            self._connection.executemany("INSERT OR REPLACE INTO fivesight_results VALUES (?, ?)", rows)

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    @contextlib.contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, zlib.error, OSError) as error:
            raise CheckpointError(f"The checkpoint {self._path} cannot be used ({error}).") from error
