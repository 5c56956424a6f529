"""Times deletion, backup and restore as the SQLite file grows, and measures concurrent writers."""

import contextlib
import itertools
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np

from app.storage.backups import restore, write_backup
from app.storage.database import Database
from app.vision.encode import encode_png
from benchmarks.results import ResultsPage
from benchmarks.servers import create_home, serve
from benchmarks.synthetic_data import fill_gallery
from benchmarks.timing import measure_median_ms, measure_ms

_GALLERY_SIZES = (100, 1_000, 10_000)
_DELETION_COUNT = 30
_WRITER_COUNT = 32
_WRITE_SECONDS = 10


@contextlib.contextmanager
def _serve_gallery(size: int) -> Iterator[tuple[Path, Database, httpx.Client]]:
    """Yield the home directory, the database and a client of a server with `size` synthetic people."""
    crop = encode_png(np.random.default_rng(0).integers(0, 16, (112, 112, 3), np.uint8))  # about as large as a real one
    with create_home() as home:
        store = fill_gallery(home, size, pack_fingerprint="0" * 16, dimensions=128, crop=crop)
        with contextlib.closing(store.database), serve(home, log_requests=False) as (_, client):
            yield home, store.database, client


def _measure_gallery(size: int) -> list[str]:
    with _serve_gallery(size) as (home, database, client):
        paths = [f"/v1/people/{index}" for index in range(_DELETION_COUNT)]
        deletion_ms = measure_median_ms(lambda path: client.delete(path).raise_for_status(), paths)
        backup_seconds = measure_ms(write_backup, database, home / "backup") / 1e3
        restore_seconds = measure_ms(restore, database, home / "backup", home, replace=True) / 1e3
        file_mb = (home / "people.db").stat().st_size / 1e6
    return [f"{size:,}", f"{file_mb:.0f}", f"{deletion_ms:.1f}", f"{backup_seconds:.1f}", f"{restore_seconds:.1f}"]


def _measure_concurrent_writers() -> str:
    def add_people(_: int) -> list[httpx.Response]:
        responses = []
        while time.monotonic() < deadline:
            responses.append(client.post("/api/v1/recognition/subjects", json={"subject": uuid.uuid4().hex}))
        return responses

    with _serve_gallery(_GALLERY_SIZES[0]) as (_, _, client), ThreadPoolExecutor(_WRITER_COUNT) as pool:
        deadline = time.monotonic() + _WRITE_SECONDS
        responses = list(itertools.chain.from_iterable(pool.map(add_people, range(_WRITER_COUNT))))
    return (
        f"{_WRITER_COUNT} clients that added people for {_WRITE_SECONDS} s sent {len(responses):,} requests, of which "
        f"{sum(not response.is_success for response in responses)} failed. "
        f"The slowest took {max(response.elapsed for response in responses).total_seconds():.1f} s."
    )


def main() -> None:
    page = ResultsPage("storage", "Storage")
    page.add_text(
        f"SQLite, with one face a person. A deletion is the median of {_DELETION_COUNT}, over HTTP, erasure included."
    )
    header = ["People", "File, MB", "Deletion, ms", "Backup, s", "Restore, s"]
    page.add_table(header, map(_measure_gallery, _GALLERY_SIZES))
    page.add_text(_measure_concurrent_writers())
    page.write()


if __name__ == "__main__":
    main()
