"""Process-wide thread and allocator settings. Only entry points apply them."""

import ctypes
import sys

import cv2

from app.settings import MIB

# `mallopt` parameters, from malloc.h.
_TRIM_THRESHOLD = -1
_MMAP_MAX = -4
_ARENA_MAX = -8
_GLIBC = ctypes.CDLL(None) if sys.platform == "linux" else None


def configure_process() -> None:
    """Tune OpenCV and glibc's allocator for a process that handles several images concurrently."""
    cv2.setNumThreads(0)  # images are processed in parallel already
    if _GLIBC:
        # By default glibc frees a photo's buffers to the system each time, and the next photo pays in page faults.
        _GLIBC.mallopt(_TRIM_THRESHOLD, 256 * MIB)
        _GLIBC.mallopt(_MMAP_MAX, 0)  # large blocks would be mapped and unmapped regardless of that threshold
        _GLIBC.mallopt(_ARENA_MAX, 1)  # so would the heaps of other threads


def return_free_memory() -> None:
    """Release glibc's free heap memory to the operating system."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)
