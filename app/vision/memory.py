"""Memory reservations for image processing."""

from collections.abc import Callable
from contextvars import ContextVar

from app.settings import MAX_PIXELS, MIB

SMALL_JOB_BYTES = 48 * MIB
"""What any job may allocate without a reservation."""

LARGE_JOB_BYTES = 160 * MIB
"""A server runs one job of up to this size on each thread, and only one larger job at a time."""

_MAX_BYTES_PER_PIXEL = 4.2  # an RGBA image, plus 5%

on_reserve: ContextVar[Callable[[int], None] | None] = ContextVar("on_reserve", default=None)
"""The callback that blocks until a number of bytes is available. The server sets it for each job."""


def reserve(size: int) -> None:
    """Reserve `size` bytes before allocating them. In a server this blocks, and they are held until the job ends."""
    if size <= SMALL_JOB_BYTES:
        return
    wait_for_memory = on_reserve.get()
    if wait_for_memory:
        wait_for_memory(size)


def get_decode_memory_limit(max_pixels: int = MAX_PIXELS) -> int:
    """Return the bytes that one decode may use. A `max_pixels` below the default does not lower it."""
    return int(_MAX_BYTES_PER_PIXEL * max(max_pixels, MAX_PIXELS))
