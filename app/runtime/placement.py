"""Opens a graph's runner on the device that the settings select."""

import logging
from collections.abc import Callable, Sequence

from app.errors import StartupError
from app.runtime.card import compute_checksum
from app.runtime.devices import choose_device
from app.runtime.gpu.client import get_gpu_client
from app.runtime.gpu.host import get_gpu_host
from app.runtime.gpu.protocol import GraphSpec
from app.runtime.idle_cores import IdleCoreRunner
from app.runtime.runner import Array, Runner
from app.settings import Device

log = logging.getLogger("fivesight")


def has_gpu(requested_device: Device) -> bool:
    """Return whether graphs may run on a GPU. A server's worker does not open the GPU to find out."""
    return requested_device != "cpu" and (get_gpu_client() is not None or choose_device(requested_device) != "cpu")


def open_runner(
    name: str, graph: bytes, reread_graph: Callable[[], bytes], requested_device: Device, samples: Sequence[Array]
) -> Runner:
    """Return a runner for `graph`, warmed on the shapes of `samples`. `name` is for messages.

    `reread_graph` returns `graph` again, or raises, so that the runner can open another session without keeping a copy.
    If `requested_device` is `auto`, a graph that fails on the GPU, or has more throughput on the CPU, stays on the CPU.
    """
    if not has_gpu(requested_device):
        return IdleCoreRunner(graph, reread_graph, samples)
    spec = GraphSpec(
        name=name,
        checksum=compute_checksum(graph),
        input_shapes=tuple(sample.shape for sample in samples),
        input_type=samples[0].dtype.name,
    )
    is_auto = requested_device == "auto"
    try:
        if client := get_gpu_client():
            gpu_runner: Runner | None = client.open_runner(spec, graph, reread_graph, may_stay_on_cpu=is_auto)
        else:
            host = get_gpu_host(choose_device(requested_device))
            gpu_runner = host.open_runner(spec, lambda: graph, may_stay_on_cpu=is_auto)
    except Exception as error:  # providers raise their own types
        cpu_runner = IdleCoreRunner(graph, reread_graph, samples)  # raises if the graph is at fault, and not the GPU
        if not is_auto:
            raise StartupError(f"Cannot run {name} on {requested_device}: {error}") from error
        log.warning("%s stays on the CPU, because it fails on the GPU: %s", name, error)
        return cpu_runner
    return gpu_runner or IdleCoreRunner(graph, reread_graph, samples)
