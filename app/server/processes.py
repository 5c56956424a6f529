"""`fivesight serve`: configures uvicorn's supervisor, and sets up each worker process."""

import contextlib
import functools
import ipaddress
import logging
import multiprocessing
import os
import pkgutil
import signal
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any

import psutil
import uvicorn
from prometheus_client.multiprocess import mark_process_dead
from uvicorn.config import STARTUP_FAILURE
from uvicorn.supervisors import Multiprocess

from app.errors import StartupError
from app.server.gpu_supervisor import GpuSupervisor, may_use_gpu
from app.server.logs import configure_logging
from app.server.sizing import choose_worker_count
from app.server.sockets import WorkerSockets, bind_socket, stop_new_connections
from app.settings import Settings
from app.storage.startup_key import KEY_FILE, load_startup_key

log = logging.getLogger("fivesight")

_STARTUP_FAILED_FILE = "startup-failed"


def run_server(factory_name: str, settings: Settings) -> None:
    """Serve until SIGINT or SIGTERM. Raise `StartupError` if the port is in use or the application fails to load.

    `factory_name` is the import string of a function from (settings, open_to_loopback) to the application. Only the
    workers import it, so the supervisor stays small.
    """
    configure_logging()
    load_startup_key(settings)
    listener = bind_socket(settings, reuse_port=False)  # with SO_REUSEPORT, a second server would share the port
    host = listener.getsockname()[0]
    open_to_loopback = settings.api_key is None and ipaddress.ip_address(host).is_loopback
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # requests already run in parallel
    with (
        tempfile.TemporaryDirectory(prefix="fivesight-") as runtime_directory,
        contextlib.closing(GpuSupervisor(settings.device, Path(runtime_directory))) as gpu,
    ):
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = runtime_directory
        has_gpu = False
        if may_use_gpu(settings.device):
            has_gpu = gpu.start_process()
            settings = settings.model_copy(update={"device": settings.device if has_gpu else "cpu"})
        worker_count = settings.workers or choose_worker_count(settings, has_gpu=has_gpu)
        settings = settings.model_copy(update={"workers": worker_count})
        _log_startup(settings, host, open_to_loopback)
        gpu_address = gpu.address if has_gpu else None
        start_worker = functools.partial(
            _start_worker, factory_name, settings, open_to_loopback, Path(runtime_directory), gpu_address
        )
        supervisor = _create_supervisor(start_worker, worker_count, WorkerSockets(settings, listener))
        if has_gpu:
            gpu.watch_process(on_failure=supervisor.should_exit.set)
        supervisor.run()
        if gpu.has_failed:
            raise StartupError("The GPU process could not be replaced; the lines above say why.")
        if Path(runtime_directory, _STARTUP_FAILED_FILE).exists():
            raise StartupError("The server could not start; the lines above say why.")


def _log_startup(settings: Settings, host: str, open_to_loopback: bool) -> None:
    url_host = f"[{host}]" if ":" in host else host
    log.info("Serving on http://%s:%d with %s worker(s).", url_host, settings.port, settings.workers)
    if settings.api_key is None:
        scope = "Everything that you made (your own and taught models, people and the library)"
        log.info("The key is in %s. %s needs it.", settings.home / KEY_FILE, scope if open_to_loopback else "A request")


def _create_supervisor(start_worker: Callable[[], Any], worker_count: int, sockets: WorkerSockets) -> Multiprocess:
    """Unlike `uvicorn.run`, the result accepts our sockets and also supervises a single worker."""
    config = uvicorn.Config(
        start_worker,
        factory=True,
        workers=worker_count,
        http="app.server.connections:LimitedProtocol",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=65,  # longer than a proxy's, so that it never reuses a connection that is closing
        timeout_lame_duck=1,  # a request may be in transit on an idle connection
        timeout_graceful_shutdown=25,
        timeout_worker_healthcheck=20,  # loading a large graph holds the GIL
    )
    sighup_handler = signal.getsignal(signal.SIGHUP) if hasattr(signal, "SIGHUP") else None
    supervisor = Multiprocess(config, sockets=sockets)
    if sighup_handler is not None:  # uvicorn's handler restarts the workers, so they would outlive a closed terminal
        signal.signal(signal.SIGHUP, sighup_handler)
    return supervisor


def _start_worker(
    factory_name: str, settings: Settings, open_to_loopback: bool, runtime_directory: Path, gpu_address: str | None
) -> Any:
    """Return the application. uvicorn calls this in each worker, after it has installed its signal handlers."""
    configure_logging()
    threading.Thread(target=_exit_with_supervisor, daemon=True).start()
    try:
        if gpu_address:
            from app.runtime.gpu.client import use_gpu_process  # the supervisor does not import onnxruntime

            use_gpu_process(gpu_address)
        app = pkgutil.resolve_name(factory_name)(settings, open_to_loopback)
    except Exception as error:
        log.error("%s", error, exc_info=not isinstance(error, StartupError))
        # `os._exit`, because a health check during interpreter shutdown would block the supervisor until its timeout.
        if any(runtime_directory.glob("*.pid")):
            os._exit(1)  # the server has started before, so the supervisor should retry
        (runtime_directory / _STARTUP_FAILED_FILE).touch()
        os._exit(STARTUP_FAILURE)
    _register_worker(runtime_directory)
    _drain_on_signal(app, signal.SIGINT)
    _drain_on_signal(app, signal.SIGTERM)
    return app


def _exit_with_supervisor() -> None:
    if supervisor := multiprocessing.parent_process():
        supervisor.join()
        signal.raise_signal(signal.SIGTERM)


def _register_worker(runtime_directory: Path) -> None:
    """Write this worker's PID file, and remove the PID files and gauge values of workers that have died."""
    (runtime_directory / f"{os.getpid()}.pid").touch()
    for pid_file in runtime_directory.glob("*.pid"):
        pid = int(pid_file.stem)
        if not psutil.pid_exists(pid):
            with contextlib.suppress(FileNotFoundError):  # another new worker removed it first
                pid_file.unlink()
                mark_process_dead(pid)
                log.error("Worker %d died, and has been replaced.", pid)


def _drain_on_signal(app: Any, signal_number: int) -> None:
    """On `signal_number`, fail the readiness probe and stop new connections, then call uvicorn's handler."""
    uvicorn_handler = signal.getsignal(signal_number)
    assert callable(uvicorn_handler)

    def handle_signal(number: int, frame: FrameType | None) -> None:
        app.state.service.draining = True
        stop_new_connections()
        uvicorn_handler(number, frame)

    signal.signal(signal_number, handle_signal)
