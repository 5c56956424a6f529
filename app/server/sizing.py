"""Chooses the worker and thread counts from the available cores and memory."""

from pathlib import Path

import psutil
from loky import cpu_count

from app.settings import ZERO_SHOT_MODEL_NAME, Settings
from app.vision.memory import LARGE_JOB_BYTES, SMALL_JOB_BYTES, get_decode_memory_limit

_MAX_WORKERS = 8
_IDLE_WORKER_BYTES = 256_000_000
_ZERO_SHOT_BYTES = 250_000_000  # both of its graphs
_THREAD_BYTES = SMALL_JOB_BYTES + LARGE_JOB_BYTES
_GPU_PROCESS_BYTES = 2_000_000_000  # an estimate for CUDA's libraries and the conversion of one large graph
_GPU_JOB_COUNT = 64  # in all workers: one batch runs while the next is prepared
_MAX_LONE_JOB_THREADS = 4
_SPARE_BYTES_PER_GRAPH_BYTE = 16  # a load takes up to four times the file's size, and several graphs may be loaded


def choose_worker_count(settings: Settings, *, has_gpu: bool = False) -> int:
    """Return the default number of workers. With `has_gpu`, the GPU process takes some of the memory."""
    max_count = _compute_worker_memory_budget(settings, has_gpu) // (_estimate_worker_bytes(settings) + _THREAD_BYTES)
    return max(1, min(int(cpu_count()), _MAX_WORKERS, max_count))


def choose_thread_count(settings: Settings, *, has_gpu: bool = False) -> int:
    """Return the number of threads for each of a worker's two image queues."""
    max_count = _compute_thread_memory_budget(settings, has_gpu) // _THREAD_BYTES
    return max(1, min(int(cpu_count()) // (settings.workers or 1), max_count))


def choose_gpu_thread_count(settings: Settings) -> int:
    """Return the number of threads for a worker's small images on a GPU, where waiting threads fill the batches."""
    thread_count = choose_thread_count(settings, has_gpu=True)
    max_count = thread_count + _compute_spare_bytes(settings, has_gpu=True) // SMALL_JOB_BYTES
    return max(thread_count, min(_GPU_JOB_COUNT // (settings.workers or 1), max_count))


def choose_lone_job_thread_count() -> int:
    """Return the number of threads that run a graph while its job is the only one in the server."""
    return min(int(cpu_count()), _MAX_LONE_JOB_THREADS)


def compute_max_second_session_bytes(settings: Settings, *, has_gpu: bool = False) -> int:
    """Return the size of the largest graph that a worker has the memory to load twice."""
    return _compute_spare_bytes(settings, has_gpu) // _SPARE_BYTES_PER_GRAPH_BYTE


def has_memory_for_zero_shot_model(settings: Settings) -> bool:
    """Return whether the zero-shot model is installed, so that the counts allow for it, or every worker has room."""
    worker_bytes = _estimate_worker_bytes(settings) + _THREAD_BYTES + _ZERO_SHOT_BYTES
    has_room = _compute_worker_memory_budget(settings) >= (settings.workers or 1) * worker_bytes
    return has_room or (settings.models / ZERO_SHOT_MODEL_NAME).exists()


def get_available_memory(proc: Path = Path("/proc/self"), cgroups: Path = Path("/sys/fs/cgroup")) -> int:
    """Return the physical memory in bytes, or the lowest limit of this process's cgroup and its ancestors."""
    limits = [psutil.virtual_memory().total]
    for line in (proc / "cgroup").read_text().splitlines() if proc.exists() else ():
        _, controllers, group = line.split(":", 2)
        name = {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controllers)
        for level in (Path(group), *Path(group).parents) if name else ():
            file = cgroups / controllers / level.relative_to("/") / str(name)
            if file.exists() and (text := file.read_text().strip()).isdigit():
                limits.append(int(text))
    return min(limits)


def _compute_worker_memory_budget(settings: Settings, has_gpu: bool = False) -> int:
    """Return the bytes available to all workers, less the extra for the one server-wide job of max size."""
    max_job_extra_bytes = get_decode_memory_limit(settings.max_pixels) - LARGE_JOB_BYTES
    return get_available_memory() - max_job_extra_bytes - (_GPU_PROCESS_BYTES if has_gpu else 0)


def _compute_thread_memory_budget(settings: Settings, has_gpu: bool) -> int:
    """Return the bytes available to the threads of one worker."""
    worker_budget = _compute_worker_memory_budget(settings, has_gpu) // (settings.workers or 1)
    return worker_budget - _estimate_worker_bytes(settings)


def _compute_spare_bytes(settings: Settings, has_gpu: bool) -> int:
    """Return the bytes that one worker has left when all threads of its image queues are busy."""
    busy_bytes = choose_thread_count(settings, has_gpu=has_gpu) * _THREAD_BYTES
    return max(0, _compute_thread_memory_budget(settings, has_gpu) - busy_bytes)


def _estimate_worker_bytes(settings: Settings) -> int:
    zero_shot_bytes = _ZERO_SHOT_BYTES if (settings.models / ZERO_SHOT_MODEL_NAME).exists() else 0
    return _IDLE_WORKER_BYTES + zero_shot_bytes + max(settings.max_held_bytes, settings.max_request_bytes)
