"""Installs model directories from files on the Hugging Face Hub, which are pinned by their checksums."""

import contextlib
import hashlib
import logging
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from app.errors import FivesightError
from app.runtime.staging import list_staging_directories, remove_staging_directories, stage_directory
from app.settings import Settings

log = logging.getLogger("fivesight")

_RETRY_SECONDS = 600


class Download(NamedTuple):
    """One file of a hub repository, and the SHA-256 that it must have."""

    repository: str
    file: str
    sha256: str
    revision: str | None = None


class DownloadError(FivesightError):
    """A file could not be downloaded or written, or has the wrong checksum."""


def is_hub_offline() -> bool:
    """Return whether HF_HUB_OFFLINE forbids downloads."""
    return os.environ.get("HF_HUB_OFFLINE", "").upper() in ("1", "ON", "YES", "TRUE")


@dataclass
class Installer:
    """Downloads files and installs them as `directory`, atomically and in one process at a time."""

    settings: Settings
    directory: Path
    downloads: Mapping[str, Download]
    """The source of each file, by its name in the staging directory."""
    finalize: Callable[[Path], object]
    """Converts the downloaded files in the staging directory into the finished model."""
    is_installed: Callable[[], bool]
    title: str
    """What is downloaded, with its size, for messages."""
    failure_hint: str
    pull_command: str = "fivesight pull"
    start_time: float = float("-inf")
    """The `time.monotonic()` at which the last background attempt started."""
    is_installing: bool = False
    """Whether that attempt is still in progress."""
    failure: str | None = None
    """The error message of the last attempt that failed."""

    def install(self, *, force: bool = False) -> None:
        """Install the directory if it is missing or `force` is set. Raises `DownloadError`."""
        try:
            self.settings.ensure_home()
            with self._hold_lock():
                if force or not self.is_installed():
                    self._replace_directory()
        except OSError as error:
            raise self._build_error(
                f"Could not write {self.title} to {self.directory.parent}: {error.strerror}."
            ) from error

    def try_install(self, report: Callable[[str], object] = log.warning) -> None:
        """Install the directory if it is missing, unless HF_HUB_OFFLINE is set. `report` receives the messages."""
        try:
            if not is_hub_offline() and not self.is_installed():
                report(f"Fetching {self.title}. HF_HUB_OFFLINE=1 prevents this.")
                self.install()
        except (FivesightError, OSError) as error:
            self.failure = str(error)
            report(self.failure)
        finally:
            self.is_installing = False

    def start_install(self) -> None:
        """Run `try_install` in a background thread, at most once in `_RETRY_SECONDS`."""
        if not self.is_installing and time.monotonic() > self.start_time + _RETRY_SECONDS:
            self.start_time, self.is_installing = time.monotonic(), True
            self.failure = None
            threading.Thread(target=self.try_install, daemon=True).start()

    def describe_offline_failure(self) -> str:
        """Return the message for a directory that is needed, but that HF_HUB_OFFLINE keeps from being installed."""
        return f"{self.title} is not installed, and HF_HUB_OFFLINE is set. Unset it and run `{self.pull_command}`."

    def measure_downloaded_bytes(self) -> int:
        """Return how much any process has downloaded so far, which is the size of the staging directories."""
        byte_count = 0
        for staging_directory in list_staging_directories(self.directory):
            for path in staging_directory.rglob("*"):
                with contextlib.suppress(FileNotFoundError):  # a finished file is renamed
                    byte_count += path.stat().st_size
        return byte_count

    @contextlib.contextmanager
    def _hold_lock(self) -> Iterator[None]:
        """Lock a file beside `directory`, since replicas may share the models directory but not the home directory."""
        lock_path = self.directory.with_name(f".{self.directory.name}.lock")
        with FileLock(lock_path):
            try:
                yield
            finally:
                with contextlib.suppress(OSError):  # Windows cannot delete an open file
                    lock_path.unlink()  # a waiting process detects this, and locks a new file

    def _replace_directory(self) -> None:
        remove_staging_directories(self.directory)
        with stage_directory(self.directory) as staging_directory:
            for name, download in self.downloads.items():
                self._download_file(download, staging_directory / name)
            self.finalize(staging_directory)

    def _download_file(self, download: Download, path: Path) -> None:
        from app.runtime import hub  # slow to import

        repository, file, sha256, revision = download
        try:
            hub.download_file(repository, file, revision, path)
        except Exception as error:  # the errors of the hub and of its HTTP client share no base class
            raise self._build_error(
                f"Could not fetch {file} from {hub.get_hub_host()}/{repository}. {hub.describe_failure(error)}"
            ) from error
        with path.open("rb") as downloaded_file:
            checksum = hashlib.file_digest(downloaded_file, "sha256").hexdigest()
        if checksum != sha256:
            raise self._build_error(f"{file} does not have the expected checksum {sha256}.")

    def _build_error(self, cause: str) -> DownloadError:
        return DownloadError(f"{cause} `{self.pull_command}` tries again. {self.failure_hint}")
