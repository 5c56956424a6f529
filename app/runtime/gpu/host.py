"""The owner of a GPU, which loads each graph once however many callers use it."""

import functools
import logging
import threading
import timeit
import weakref
from collections.abc import Callable
from time import perf_counter

import numpy as np
from loky import cpu_count

from app.runtime.devices import probe_device
from app.runtime.gpu.protocol import GraphSpec
from app.runtime.gpu.runner import LocalGpuRunner
from app.runtime.gpu.scheduler import Scheduler
from app.runtime.runner import Runner
from app.settings import Device

log = logging.getLogger("fivesight")

_TIMING_COUNT = 3
_CALL_OVERHEAD_SECONDS = 0.0005  # about the CPU time that a call to the GPU process takes, in both processes


class GpuHost:
    def __init__(self, device: Device) -> None:
        self.device = device
        self.scheduler = Scheduler()
        self._runners = weakref.WeakValueDictionary[GraphSpec, LocalGpuRunner]()
        self._cpu_specs: set[GraphSpec] = set()
        self._load_lock = threading.Lock()

    def get_runner(self, spec: GraphSpec) -> LocalGpuRunner | None:
        """Return the runner of `spec` if it is loaded. It is unloaded once no caller references it."""
        return self._runners.get(spec)

    def open_runner(
        self, spec: GraphSpec, read_graph: Callable[[], bytes], *, may_stay_on_cpu: bool
    ) -> LocalGpuRunner | None:
        """Return the runner of `spec`, or None if it stays on the CPU. `read_graph` is called only for a new `spec`."""
        if runner := self.get_runner(spec):
            return runner
        with self._load_lock:  # one at a time, because a conversion takes several times the graph's memory
            if may_stay_on_cpu and spec in self._cpu_specs:
                return None
            return self.get_runner(spec) or self._load_runner(spec, read_graph(), may_stay_on_cpu)

    def is_working(self) -> bool:
        """Return whether the device still runs a minimal graph. Some CUDA errors last until the process exits."""
        try:
            self.scheduler.run_alone(lambda: probe_device(self.device))
        except Exception:  # providers raise their own types
            return False
        return True

    def _load_runner(self, spec: GraphSpec, graph: bytes, may_stay_on_cpu: bool) -> LocalGpuRunner | None:
        runner = LocalGpuRunner(spec, graph, self.device, self.scheduler)
        if may_stay_on_cpu and self._is_faster_on_cpu(spec, graph, runner):
            self._cpu_specs.add(spec)
            return None
        self._runners[spec] = runner
        return runner

    def _is_faster_on_cpu(self, spec: GraphSpec, graph: bytes, gpu_runner: LocalGpuRunner) -> bool:
        """Return whether all cores, each on single images, have more throughput than the GPU on full batches."""
        sample = np.zeros(spec.input_shapes[0], spec.input_type)
        cpu_runner = Runner(graph, "cpu", [sample])
        cpu_rate = cpu_count() / _measure_seconds(lambda: cpu_runner.run(sample))
        sample_count = max(1, gpu_runner.get_max_batch_size(sample.shape[1:]) // len(sample))
        batch = sample.repeat(sample_count, axis=0)
        batch_seconds = self.scheduler.run_alone(lambda: _measure_seconds(lambda: gpu_runner.run_on_device(batch)))
        gpu_rate = min(sample_count / batch_seconds, cpu_count() / _CALL_OVERHEAD_SECONDS)
        if cpu_rate > gpu_rate:
            log.info(
                "%s stays on the CPU: %.0f a second, against %.0f on %s.", spec.name, cpu_rate, gpu_rate, self.device
            )
        return bool(cpu_rate > gpu_rate)


def _measure_seconds(function: Callable[[], object]) -> float:
    return min(timeit.repeat(function, timer=perf_counter, repeat=_TIMING_COUNT, number=1))


@functools.cache
def get_gpu_host(device: Device) -> GpuHost:
    """Return this process's host of `device`."""
    return GpuHost(device)


def has_gpu_host() -> bool:
    """Return whether this process owns a GPU. A forked child would have neither the device nor its thread."""
    return get_gpu_host.cache_info().currsize > 0
