"""The runners of a graph on a GPU."""

import logging
import math
import threading
from collections.abc import Sequence

import numpy as np

from app.runtime.devices import has_native_float16
from app.runtime.gpu.batch_sizes import Shape, compute_max_batch_size, list_padded_shapes
from app.runtime.gpu.conversion import MAX_FLOAT16_ERROR, FloatGraph, convert_to_float16, convert_to_float32
from app.runtime.gpu.protocol import GraphSpec
from app.runtime.gpu.scheduler import Scheduler
from app.runtime.runner import Array, Runner
from app.settings import Device

log = logging.getLogger("fivesight")


class GpuRunner(Runner):
    """Unlike its base it has no session: a subclass's `run` passes batches of any size to the device's queue."""

    def __init__(self, device: Device, takes_batches: bool) -> None:
        self.device = device
        self.needs_padding = device == "cuda"
        self.takes_batches = takes_batches

    def _choose_batch_size(self, inputs: Sequence[Array]) -> int:
        return len(inputs)


class LocalGpuRunner(GpuRunner):
    """Runs `graph` in this process, through `scheduler`: in float16 if it is large and that changes little."""

    def __init__(self, spec: GraphSpec, graph: bytes, device: Device, scheduler: Scheduler) -> None:
        self._spec = spec
        self._scheduler = scheduler
        self._first_sample = np.zeros(spec.input_shapes[0], spec.input_type)
        float_graph = convert_to_float32(graph, self._first_sample)
        super().__init__(device, float_graph.takes_batches)
        self._padded_shapes: list[Shape] = []
        if self.needs_padding:
            self._padded_shapes = (
                list_padded_shapes(spec.input_shapes) if self.takes_batches else sorted(spec.input_shapes)
            )
        self._sessions: dict[Shape, Runner] = {}
        self._conversion_lock = threading.Lock()
        self._original_graph = None
        """Kept while the sessions are in float16, so that they can be replaced."""
        if has_native_float16(device) and self._open_float16_sessions(float_graph):
            self._original_graph = graph
        else:
            self._open_sessions(float_graph.graph, self._open_session(float_graph.graph, self._spec.input_shapes))

    @property
    def uses_float16(self) -> bool:
        return self._original_graph is not None

    def run(self, batch: Array) -> list[Array]:
        uses_float16 = self.uses_float16
        outputs = self._schedule_batch(batch)
        if uses_float16 and not all(np.isfinite(output).all() for output in outputs):
            self._switch_to_float32()
            return self._schedule_batch(batch)
        return outputs

    def get_max_batch_size(self, row_shape: Shape) -> int:
        """Return how many rows of `row_shape` one call on the device may have."""
        if not self.takes_batches:
            return 1
        padded_sizes = [shape[0] for shape in self._padded_shapes if shape[1:] == row_shape]
        return max(padded_sizes, default=0) or compute_max_batch_size(row_shape, self._spec.input_shapes)

    def run_on_device(self, batch: Array) -> list[Array]:
        """Return the outputs for `batch`, padded to a warmed size if there is one. Only `scheduler` may call this."""
        shapes = (shape for shape in self._padded_shapes if shape[1:] == batch.shape[1:] and shape[0] >= len(batch))
        shape = next(shapes, batch.shape)
        session = self._sessions.get(shape, self._sessions[self._first_sample.shape])
        if shape == batch.shape:
            return session.run(batch)
        padded_batch = np.zeros(shape, batch.dtype)
        padded_batch[: len(batch)] = batch
        return [output[: len(batch)] for output in session.run(padded_batch)]

    def _schedule_batch(self, batch: Array) -> list[Array]:
        if not self.takes_batches:
            return self._scheduler.run_alone(lambda: self.run_on_device(batch))
        return self._scheduler.run_batched(self.run_on_device, batch, self.get_max_batch_size(batch.shape[1:]))

    def _open_float16_sessions(self, float_graph: FloatGraph) -> bool:
        """Open the sessions in float16, unless `float_graph` is small or its outputs change. Return whether it did."""
        try:
            graph = convert_to_float16(float_graph.graph)
            if graph is None:
                return False
            main_session = self._open_session(graph, self._spec.input_shapes)
            error = self._scheduler.run_alone(lambda: float_graph.measure_error(main_session))
        except Exception as failure:  # such as a GPU without float16; providers raise their own types
            log.info("%s computes in float32, because float16 fails: %s", self._spec.name, failure)
            return False
        if error > MAX_FLOAT16_ERROR:
            change = f"changes its outputs by {error:.1%}" if math.isfinite(error) else "overflows"
            log.info("%s computes in float32, because float16 %s.", self._spec.name, change)
            return False
        self._open_sessions(graph, main_session)
        log.info("%s computes in float16, which changes its outputs by %.2f%%.", self._spec.name, 100 * error)
        return True

    def _switch_to_float32(self) -> None:
        with self._conversion_lock:
            if self._original_graph:
                log.warning("%s computes in float32 from now on, because float16 overflowed.", self._spec.name)
                graph = convert_to_float32(self._original_graph, self._first_sample).graph
                self._open_sessions(graph, self._open_session(graph, self._spec.input_shapes))
                self._original_graph = None

    def _open_sessions(self, graph: bytes, main_session: Runner) -> None:
        """Use `main_session`, and one of `graph` for each other padded shape: a CUDA session caches only its last."""
        sessions = {self._first_sample.shape: main_session}
        for shape in self._padded_shapes:
            if shape not in sessions:
                sessions[shape] = self._open_session(graph, [shape])
        self._sessions = sessions

    def _open_session(self, graph: bytes, shapes: Sequence[Shape]) -> Runner:
        samples = [np.zeros(shape, self._spec.input_type) for shape in shapes]
        return self._scheduler.run_alone(lambda: Runner(graph, self.device, samples))
