"""Writes a model directory atomically, and keeps the version that it replaces."""

import contextlib
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

from app.errors import InvalidOptionError
from app.runtime.card import CARD_FILE, MODEL_NAME_PATTERN, compute_checksum

_PREVIOUS_DIRECTORY_NAME = ".previous"


def check_name(name: str, noun: str = "model") -> str:
    """Return `name` if it is valid as a directory name. `noun` is what the error message calls it."""
    if not MODEL_NAME_PATTERN.fullmatch(name):
        raise InvalidOptionError(
            f"'{name[:80]}' cannot name a {noun}. Use up to 64 letters, digits, dots, hyphens and underscores, "
            "starting with a letter or digit."
        )
    return name


def write_files(directory: Path, files: dict[str, bytes]) -> dict[str, str]:
    """Write `files`, a mapping from name to content, into `directory`. Return the checksum of each by name."""
    for name, data in files.items():
        (directory / name).write_bytes(data)
    return {name: compute_checksum(data) for name, data in files.items()}


def get_previous_directory(directory: Path) -> Path:
    """Return the path at which the replaced version of `directory` is kept."""
    return directory.parent / _PREVIOUS_DIRECTORY_NAME / directory.name


@contextlib.contextmanager
def stage_directory(destination: Path) -> Iterator[Path]:
    """Yield a hidden directory that replaces `destination` on success, so that a server never loads a partial model."""
    with _create_staging_parent(destination) as staging_parent:
        staging_directory = staging_parent / destination.name
        staging_directory.mkdir()
        yield staging_directory
        shutil.rmtree(get_previous_directory(destination), ignore_errors=True)
        _replace_directory(destination, staging_directory)


def swap_with_previous(directory: Path) -> None:
    """Exchange `directory` and its previous version. Either may be missing."""
    with _create_staging_parent(directory) as staging_parent:
        previous_copy = staging_parent / directory.name
        if (get_previous_directory(directory) / CARD_FILE).exists():
            get_previous_directory(directory).rename(previous_copy)
        _replace_directory(directory, previous_copy)


def list_staging_directories(directory: Path) -> list[Path]:
    """Return the hidden directories in which `directory` is being written, or was by a killed process."""
    return list(directory.parent.glob(f".training-{directory.name}-*"))


def remove_staging_directories(directory: Path) -> None:
    """Delete the staging directories of `directory` that a killed process left. No other writer may be running."""
    for staging_parent in list_staging_directories(directory):
        shutil.rmtree(staging_parent)


def _replace_directory(directory: Path, successor: Path) -> None:
    backup = get_previous_directory(directory)
    try:
        if directory.exists():
            backup.parent.mkdir(exist_ok=True)
            directory.rename(backup)
        if successor.exists():
            successor.rename(directory)
    except BaseException:
        if backup.exists() and not directory.exists():
            backup.rename(directory)
        raise


@contextlib.contextmanager
def _create_staging_parent(directory: Path) -> Iterator[Path]:
    directory.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():  # by default, SIGTERM skips cleanup
            handler = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
            stack.callback(signal.signal, signal.SIGTERM, handler)
        yield Path(
            stack.enter_context(
                tempfile.TemporaryDirectory(prefix=f".training-{directory.name}-", dir=directory.parent)
            )
        )
