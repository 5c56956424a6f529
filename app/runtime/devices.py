"""Detects the usable devices, and creates onnxruntime sessions on them."""

import contextlib
import ctypes
import functools
import importlib.metadata
import importlib.util
import logging
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnxruntime as ort

from app.errors import StartupError
from app.settings import Device

log = logging.getLogger("fivesight")

PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider", "webgpu": "WebGpuExecutionProvider"}
_MFD_CLOEXEC = 1  # from sys/mman.h
# A minimal graph: y = Relu(x), for one float.
_PROBE_GRAPH = bytes.fromhex(
    "08083a330a0c0a0178120179220452656c751201705a0f0a0178120a0a08080112040a020801"
    "620f0a0179120a0a08080112040a02080142021011"
)


@functools.cache
def get_runtime_versions() -> dict[str, str]:
    """Return the versions of Fivesight and onnxruntime, whose CUDA build has another distribution name."""
    return {"fivesight": importlib.metadata.version("fivesight"), "onnxruntime": ort.__version__}


def open_session(
    graph: bytes, device: Device, *, varied_shapes: bool = False, thread_count: int = 1
) -> ort.InferenceSession:
    """Return a session for the serialized `graph` on `device`, or raise: onnxruntime would fall back to the CPU.

    Set `varied_shapes` if inputs differ in shape.
    """
    options = ort.SessionOptions()
    # By default onnxruntime's threads spin, and their number ignores a container's CPU quota.
    options.intra_op_num_threads = thread_count
    options.inter_op_num_threads = 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.log_severity_level = 3
    # The arena would keep the memory of the largest input ever seen, and a memory pattern is kept for each shape.
    options.enable_cpu_mem_arena = False
    options.enable_mem_pattern = not varied_shapes
    providers = None
    if device != "cpu":  # 8-bit weights are then unpacked once, as the graph loads
        options.add_session_config_entry("session.disable_quant_qdq", "1")
    if device == "webgpu":
        options.add_provider_for_devices([_find_webgpu_adapter()], {})
    elif device == "cuda":
        _load_cuda()
        # TF32 would make outputs differ from the CPU's, and an exhaustive search makes each new shape slow.
        # Each session has an arena, which by default would grow in powers of two.
        cuda_options = {
            "use_tf32": "0",
            "cudnn_conv_algo_search": "HEURISTIC",
            "arena_extend_strategy": "kSameAsRequested",
        }
        providers = [(PROVIDERS["cuda"], cuda_options)]
    with _open_model_source(graph) as source:
        session = ort.InferenceSession(
            source, options, [PROVIDERS["cpu"]] if device == "cpu" else providers, enable_fallback=False
        )
    if session.get_providers()[0] != PROVIDERS[device]:
        raise RuntimeError(f"onnxruntime could not load {PROVIDERS[device]}; its log above says why")
    return session


@contextlib.contextmanager
def _open_model_source(graph: bytes) -> Iterator[str | bytes]:
    """Yield the path of an in-memory file with `graph` on Linux, and `graph` itself elsewhere.

    A session that is created from bytes keeps a reference to them, which doubles the model's memory.
    """
    if sys.platform != "linux":
        yield graph
        return
    descriptor = ctypes.CDLL(None).memfd_create(b"model.onnx", _MFD_CLOEXEC)  # portable Python builds omit it from `os`
    with os.fdopen(descriptor, "wb") as file:
        file.write(graph)
        file.flush()
        yield f"/proc/self/fd/{descriptor}"


@functools.cache
def choose_device(requested: Device) -> Device:
    """Resolve `requested`: `auto` is the first GPU that works, or else the CPU. Raise if a named GPU fails."""
    if requested == "cpu":
        return requested
    if requested != "webgpu":
        _check_cuda_build()
    causes = {}
    for gpu in ("cuda", "webgpu") if requested == "auto" else (requested,):
        try:
            probe_device(gpu)
        except Exception as error:  # providers raise their own types
            causes[gpu] = f"{gpu}: {str(error).strip()}"
        else:
            return gpu
    if requested != "auto":
        raise StartupError(f"Cannot run on {causes[requested]}. Choose the device `cpu` to run without it.")
    if any(Path("/dev").glob("nvidia[0-9]*")) or any(Path("/dev/dri").glob("renderD*")):
        log.warning("A GPU is present but unused. %s.", "; ".join(causes.values()))
    return "cpu"


def probe_device(device: Device) -> None:
    """Raise unless a graph runs on `device`. A session opens even on a card that the provider has no kernels for."""
    open_session(_PROBE_GRAPH, device).run(None, {"x": np.zeros(1, np.float32)})


def has_native_float16(device: Device) -> bool:
    """Return whether `device` is a real GPU. A software WebGPU driver is several times slower in float16."""
    if device == "webgpu":
        return bool(_find_webgpu_adapter().device.type == ort.OrtHardwareDeviceType.GPU)
    return device == "cuda"


def _check_cuda_build() -> None:
    """Raise if the CUDA build was installed and pip has since written the CPU build over it, as any upgrade does."""
    was_installed = any(importlib.metadata.distributions(name="onnxruntime-gpu"))
    if was_installed and PROVIDERS["cuda"] not in ort.get_available_providers():
        raise StartupError(
            "The CUDA build of onnxruntime has been overwritten by the CPU build, as happens when Fivesight is "
            "upgraded. Run `fivesight install-cuda` again, or set FIVESIGHT_DEVICE=cpu to run without the GPU."
        )


@functools.cache
def _load_cuda() -> None:
    if PROVIDERS["cuda"] not in ort.get_available_providers():
        raise RuntimeError("this onnxruntime was built without CUDA (`fivesight install-cuda` replaces it)")
    ort.preload_dlls()


@functools.cache
def _find_webgpu_adapter() -> ort.OrtEpDevice:
    if importlib.util.find_spec("onnxruntime_ep_webgpu") is None:
        raise RuntimeError("its plug-in is missing (`pip install onnxruntime-ep-webgpu` adds it)")
    import onnxruntime_ep_webgpu as plug_in

    ort.register_execution_provider_library("webgpu", plug_in.get_library_path())
    for device in ort.get_ep_devices():
        if device.ep_name == PROVIDERS["webgpu"]:
            return device
    raise RuntimeError("no GPU with a Vulkan, Metal or Direct3D driver was found")
