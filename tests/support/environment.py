"""Constants, files and external data that tests share."""

import os
from pathlib import Path

import pytest

PROJECT_ROOT = Path(__file__).parents[2]
STARTUP_KEY = "the-start-up-key"


def require_directory(variable: str) -> Path:
    """Return the directory that the environment variable `variable` names, or skip the test if it is not set."""
    if not os.environ.get(variable):
        pytest.skip(f"{variable} is not set")
    return Path(os.environ[variable]).resolve()


def write_file(path: Path, data: bytes) -> None:
    """Write `data` to `path`, and create its parent directories."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
