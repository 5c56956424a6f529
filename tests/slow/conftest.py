import os

import pytest

from tests.support.environment import PROJECT_ROOT


@pytest.fixture(autouse=True)
def client_on_python_path(monkeypatch):
    """Let the docs' examples, which run in subprocesses, import the client without installing it."""
    monkeypatch.setenv("PYTHONPATH", str(PROJECT_ROOT / "clients/python/src"), prepend=os.pathsep)
