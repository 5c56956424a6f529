"""A simulated CUDA provider. It computes on the CPU, at a fixed further cost for each call, and records the calls."""

import hashlib
import json
import os
import threading
import time
import weakref
from pathlib import Path

import numpy as np
import onnx
import pytest

from app.runtime.devices import PROVIDERS, ort
from tests.support.environment import PROJECT_ROOT

_RealSession = ort.InferenceSession


class SimulatedGpu:
    """Keeps its state in `directory`, so that a test can control and observe it in another process."""

    def __init__(self, directory, call_seconds=0.0):
        self.call_seconds = call_seconds
        self.may_run = threading.Event()
        """Calls block while this is cleared, after they are recorded."""
        self.may_run.set()
        self.sessions = weakref.WeakSet()
        self._directory = Path(directory)
        self._log_path = self._directory / "gpu-calls.jsonl"
        self._log_path.touch()
        self._cpu_sessions = {}

    def install(self, patch=None):
        """Make onnxruntime in this process offer the simulated provider. `patch` is a `pytest.MonkeyPatch`."""
        patch = patch or pytest.MonkeyPatch()
        patch.setattr(ort, "get_available_providers", lambda: list(PROVIDERS.values()))
        patch.setattr(ort, "preload_dlls", lambda: None)
        patch.setattr(ort, "InferenceSession", self._open_session)

    def install_in_subprocesses(self, patch):
        """Make the GPU process of a forked server call `install`, if the server starts while `patch` is active."""
        (self._directory / "sitecustomize.py").write_text(
            "from tests.support.simulated_gpu import SimulatedGpu\n"
            f"SimulatedGpu({str(self._directory)!r}, {self.call_seconds}).install()\n"
        )
        for directory in (PROJECT_ROOT, self._directory):
            patch.syspath_prepend(directory)

    def disconnect(self):
        """Make every later call fail, as on a GPU that has fallen off the bus."""
        (self._directory / "disconnected").touch()

    def list_calls(self):
        """Return the `pid`, the input's `shape` and `is_warm_up` of each call since `clear_calls`."""
        return [json.loads(line) for line in self._log_path.read_text().splitlines()]

    def list_batch_sizes(self):
        return [call["shape"][0] for call in self.list_calls()]

    def clear_calls(self):
        self._log_path.write_text("")

    def record_call(self, batch, is_warm_up):
        if (self._directory / "disconnected").exists():
            raise RuntimeError("The simulated GPU is disconnected.")
        with self._log_path.open("a") as log:
            print(json.dumps({"pid": os.getpid(), "shape": batch.shape, "is_warm_up": is_warm_up}), file=log)

    def _open_session(self, source, options, providers, **keywords):
        if providers == [PROVIDERS["cpu"]]:
            return _RealSession(source, options, providers, **keywords)
        graph = Path(source).read_bytes()
        checksum = hashlib.sha256(graph).digest()
        if checksum not in self._cpu_sessions:
            weight_types = {tensor.data_type for tensor in onnx.load_from_string(graph).graph.initializer}
            output_type = np.float16 if weight_types == {onnx.TensorProto.FLOAT16} else np.float32
            cpu_session = _RealSession(source, options, [PROVIDERS["cpu"]], **keywords)
            self._cpu_sessions[checksum] = cpu_session, output_type
        session = _SimulatedSession(self, *self._cpu_sessions[checksum])
        self.sessions.add(session)
        return session


class _SimulatedSession:
    def __init__(self, gpu, cpu_session, output_type):
        self.get_inputs = cpu_session.get_inputs
        self.get_outputs = cpu_session.get_outputs
        self._gpu = gpu
        self._cpu_session = cpu_session
        self._output_type = output_type
        self._is_warm = False

    def get_providers(self):
        return [PROVIDERS["cuda"]]

    def run(self, output_names, inputs):
        (batch,) = inputs.values()
        self._gpu.record_call(batch, is_warm_up=not self._is_warm)
        if not self._is_warm:
            self._is_warm = True
            return []  # the outputs of a warm-up are not used, and large batches are slow on a CPU
        self._gpu.may_run.wait()
        time.sleep(self._gpu.call_seconds)
        outputs = self._cpu_session.run(output_names, inputs)
        with np.errstate(over="ignore"):  # a CPU computes even a float16 graph in float32
            return [output.astype(self._output_type).astype(output.dtype) for output in outputs]
