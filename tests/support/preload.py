"""The state that the children of the fork server inherit: imported modules and onnxruntime sessions.

Only the fork server imports this module, because the import patches uvicorn and the application.
"""

import gc
import importlib
import multiprocessing.context
import os
import pickle
import signal
import tempfile
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import uvicorn._subprocess
from uvicorn.supervisors.multiprocess import SIGNALS

_MODULE_NAMES = (
    "app.main",
    "app.server.connections",
    "app.server.processes",
    "alembic.command",
    "onnx",
    "psycopg",
    "rich.progress",
    "typer",
    "uvloop",
)


class _ForkedWorker(multiprocessing.context.ForkProcess):
    """A uvicorn worker that is forked from its supervisor, with the signal handlers and sockets of a spawned one."""

    def __init__(self, target, kwargs):
        def run_worker():
            for signal_number in SIGNALS:
                signal.signal(signal_number, signal.SIG_DFL)
            sockets = pickle.loads(pickle.dumps(kwargs["sockets"]))  # `WorkerSockets` binds when it is unpickled
            target(**kwargs | {"sockets": sockets})

        super().__init__(target=run_worker)


def _import_modules(metrics_directory):
    """Import `_MODULE_NAMES` as a server's worker does: with multi-process metrics, and a log that is no terminal."""
    os.environ.update(PROMETHEUS_MULTIPROC_DIR=metrics_directory, OPENBLAS_NUM_THREADS="1")
    with mock.patch("os.isatty", return_value=False):
        for name in _MODULE_NAMES:
            importlib.import_module(name)


def _share_sessions(empty_home):
    """Load the bundled models and the face pack, and make each later load of the same graph reuse its session."""
    from app.few_shot.embedders import Embedders
    from app.runtime import runner
    from app.runtime.catalog import Catalog
    from app.runtime.process import configure_process
    from app.settings import Settings

    configure_process()  # otherwise OpenCV starts a thread pool, which a child would not inherit
    open_session = runner.open_session
    sessions = {}

    def record_session(graph, device, **options):
        sessions[graph, device, *options.items()] = open_session(graph, device, **options)
        return sessions[graph, device, *options.items()]

    def reuse_session(graph, device, **options):
        return sessions.get((graph, device, *options.items())) or open_session(graph, device, **options)

    runner.open_session = record_session
    catalog = Catalog(Settings(home=empty_home, device="cpu"))
    catalog.refresh()
    assert Embedders(catalog)["mobilenet"].runner
    runner.open_session = reuse_session


with tempfile.TemporaryDirectory() as directory:
    _import_modules(directory)
    _share_sessions(Path(directory))
uvicorn._subprocess.spawn = SimpleNamespace(Process=_ForkedWorker)
# Under `auto` the workers look for a GPU themselves, which saves the imports of a GPU process.
mock.patch("app.server.processes.may_use_gpu", lambda device: device not in ("auto", "cpu")).start()
gc.freeze()  # a collection in a child would copy every page that holds an object
