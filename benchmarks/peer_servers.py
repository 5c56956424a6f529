"""Installs and starts the servers that Fivesight is compared with."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import platformdirs
from loky import cpu_count

from benchmarks.workloads import to_open_inference
from tests.support.load import Workload
from tests.support.processes import BIN, ServerProcess, find_free_port, start_server

PEERS_DIRECTORY = Path(__file__).with_name("peers")
HANDLER_FILE_NAME = "handler"
"""The file in a peer's working directory that selects its model and handler; see `benchmarks.peers.handler`."""

_COMMON_PACKAGES = ["opencv-python-headless", "pillow", "pillow-heif", "platformdirs", "pydantic-settings"]


@dataclass(frozen=True)
class Peer:
    """A competing server, which runs in a virtual environment of its own."""

    name: str
    packages: list[str]
    command: str
    """A template with the fields `port`, `cores` and `peers` (the directory of the servers' sources)."""
    configurations: tuple[str, ...]
    """Each is measured, and the best result is reported."""
    probe_path: str
    path: str
    encode_workload: Callable[[Workload], Workload] = Workload.as_multipart
    """Converts raw image bodies to the peer's request format."""
    runtime_package: str = "onnxruntime"

    @property
    def venv_directory(self) -> Path:
        return platformdirs.user_cache_path("fivesight") / "peers" / self.name.lower()

    def install(self) -> None:
        """Create or update the peer's virtual environment in the user's cache."""
        venv = self.venv_directory
        subprocess.run([BIN / "uv", "venv", "-q", "--allow-existing", "-p", sys.executable, venv], check=True)
        packages = [*self.packages, self.runtime_package, *_COMMON_PACKAGES]
        subprocess.run([BIN / "uv", "pip", "install", "-q", "-p", venv, *packages], check=True)

    def serve(
        self, directory: Path, configuration: str = "defaults"
    ) -> contextlib.AbstractContextManager[ServerProcess]:
        """Return a context manager that runs the peer with `configuration` in the working directory `directory`."""
        port = find_free_port()
        variables = {
            "PATH": f"{self.venv_directory / 'bin'}:{os.environ['PATH']}",
            "PYTHONPATH": f"{PEERS_DIRECTORY}:{PEERS_DIRECTORY.parents[1]}",
            "PEER_HANDLER_FILE": directory / HANDLER_FILE_NAME,
            "PEER_CONFIGURATION": configuration,
            "PEER_PORT": port,
            "PEER_CORES": cpu_count(),
            "ORT_DISABLE_TELEMETRY": 1,
            "OPENBLAS_NUM_THREADS": 1,
            "BENTOML_DO_NOT_TRACK": True,
            "BENTOML_HOME": directory,
            "MLSERVER_HOST": "127.0.0.1",
            "MLSERVER_HTTP_PORT": port,
            "MLSERVER_GRPC_PORT": find_free_port(),
            "MLSERVER_METRICS_PORT": find_free_port(),
            "MLSERVER_DEBUG": False,
            "MLSERVER_PARALLEL_WORKERS": cpu_count() if configuration == "workers" else 0,
        }
        command = self.command.format(port=port, cores=cpu_count(), peers=PEERS_DIRECTORY).split()
        env = os.environ | {name: str(value) for name, value in variables.items()}
        return start_server(command, port, directory / f"{self.name}.log", env, self.probe_path, cwd=directory)


PEERS = (
    Peer(
        "FastAPI",
        ["fastapi==0.171.0", "uvicorn[standard]", "python-multipart"],
        "uvicorn with_fastapi:app --port {port} --workers {cores} --no-access-log",
        ("async", "threads"),
        "/openapi.json",
        "/predict",
    ),
    Peer(
        "LitServe",
        ["litserve==0.2.19", "python-multipart"],
        "python {peers}/with_litserve.py",
        ("plain", "batched"),
        "/health",
        "/predict",
    ),
    Peer(
        "BentoML",
        ["bentoml==1.4.40"],
        "bentoml serve with_bentoml:ImageService --working-dir {peers} --host 127.0.0.1 --port {port}",
        ("1 thread", "4 threads"),
        "/readyz",
        "/predict",
    ),
    Peer(
        "MLServer",
        ["mlserver==1.7.1", "uvloop==0.21"],
        "python {peers}/start_mlserver.py start {peers}/mlserver_model",
        ("inline", "workers"),
        "/v2/models/model/ready",
        "/v2/models/model/infer",
        to_open_inference,
    ),
    Peer(
        "mosec",
        ["mosec==0.9.8"],
        "python {peers}/with_mosec.py --address 127.0.0.1 --port {port} --timeout 30000 --log-level error",
        ("plain", "batched"),
        "/",
        "/inference",
        lambda workload: workload,
    ),
)
MOSEC_CUDA = Peer(
    "mosec-cuda",
    ["mosec==0.9.8", "onnx"],
    "python {peers}/with_mosec_cuda.py --address 127.0.0.1 --port {port} --timeout 30000 --log-level error",
    ("cuda plain", "cuda padded"),
    "/",
    "/inference",
    lambda workload: workload,
    "onnxruntime-gpu[cuda,cudnn]",
)
RAPIDOCR_SPIN_SECONDS = 0.03  # Its threads busy-wait after a response.
RAPIDOCR = Peer(
    "RapidOCR",
    ["rapidocr==3.10.1", "fastapi", "uvicorn[standard]"],
    "uvicorn with_rapidocr:app --port {port} --no-access-log",
    ("defaults",),
    "/openapi.json",
    "/read",
)
