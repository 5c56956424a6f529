"""Starts the GPU process, and replaces it if it dies."""

import contextlib
import importlib.metadata
import importlib.util
import logging
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from multiprocessing.connection import Client
from pathlib import Path

from app.errors import StartupError
from app.settings import Device

log = logging.getLogger("fivesight")

_START_POLL_SECONDS = 0.02
_SOCKET_CHECK_SECONDS = 1


class GpuSupervisor:
    """Runs the process that owns `requested_device`. Its socket is in the private `runtime_directory`."""

    def __init__(self, requested_device: Device, runtime_directory: Path) -> None:
        self._socket_path = runtime_directory / "gpu.sock"
        self.address = rf"\\.\pipe\{runtime_directory.name}" if sys.platform == "win32" else str(self._socket_path)
        self.has_failed = False
        """True once a process that died could not be replaced."""
        self._requested_device = requested_device
        self._process: subprocess.Popen[bytes] | None = None
        self._is_stopping = False

    def start_process(self) -> bool:
        """Return True once a new process listens, or False if `auto` finds no GPU. Raise if the device fails."""
        self._prepare_socket_path()
        command = [sys.executable, "-P", "-m", "app.server.gpu_process", self._requested_device, self.address]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        self._process = process = subprocess.Popen(command, stdin=subprocess.PIPE, env=environment)
        while process.poll() is None:
            with contextlib.suppress(OSError), Client(self.address):
                return True
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_START_POLL_SECONDS)
        if process.returncode:
            raise StartupError("The GPU process could not start; the lines above say why.")
        return False

    def watch_process(self, on_failure: Callable[[], None]) -> None:
        """In a thread, replace the process whenever it exits. Call `on_failure` if the replacement does not start."""

        def replace_until_failure() -> None:
            try:
                while self._wait_for_unexpected_exit() and self.start_process():
                    pass
            except (StartupError, OSError) as error:
                log.error("%s", error)
            self.has_failed = not self._is_stopping
            on_failure()

        threading.Thread(target=replace_until_failure, daemon=True).start()

    def close(self) -> None:
        """Stop the process."""
        self._is_stopping = True
        if process := self._process:
            with process:
                process.kill()

    def _prepare_socket_path(self) -> None:
        directory = self._socket_path.parent
        directory.mkdir(0o700, exist_ok=True)  # a cleaner of temporary files may have deleted it
        if sys.platform != "win32" and directory.lstat().st_uid != os.geteuid():
            raise StartupError(f"The directory of the GPU process's socket, {directory}, belongs to another user.")
        self._socket_path.unlink(missing_ok=True)

    def _wait_for_unexpected_exit(self) -> bool:
        """Wait until the process exits, or kill it if its socket is deleted. Return False if `close` stopped it."""
        assert self._process
        with self._process as process:
            while process.poll() is None:
                if sys.platform != "win32" and not self._socket_path.exists():
                    process.kill()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(_SOCKET_CHECK_SECONDS)
        if not self._is_stopping:
            log.error(
                "The GPU process %d exited with status %d, and is being replaced.", process.pid, process.returncode
            )
        return not self._is_stopping


def may_use_gpu(requested_device: Device) -> bool:
    """Return whether `requested_device` names a GPU, or is `auto` and a GPU provider is installed."""
    if requested_device != "auto":
        return requested_device != "cpu"
    has_cuda = any(importlib.metadata.distributions(name="onnxruntime-gpu"))
    return has_cuda or importlib.util.find_spec("onnxruntime_ep_webgpu") is not None
