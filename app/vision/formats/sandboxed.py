"""The formats that the sandbox decodes, because their frames may be far larger than their headers declare."""

from collections.abc import Callable

from PIL import Image

from app.errors import ImageTooLargeError
from app.vision.exif import MAX_TAG_BYTES
from app.vision.formats.header import ImageHeader
from app.vision.memory import SMALL_JOB_BYTES
from app.vision.sandbox import images
from app.vision.sandbox.client import SandboxLimitError, choose_memory_limits, run_in_sandbox
from app.vision.sandbox.protocol import Message

_MIN_BYTES_PER_PIXEL = 9.5
_HEADER_BYTES_PER_FILE_BYTE = 4
_MIN_COST = 4_000_000  # any file may run until the timeout, so none is scheduled as a small job


def read_avif_header(data: bytes, max_pixels: int) -> ImageHeader:
    """Return the header of the AVIF file `data`. `max_pixels` sets the memory limit of its decoder."""
    if len(data) <= MAX_TAG_BYTES:
        fields = images.read_avif_header(data).fields
    else:  # Pillow unpacks every EXIF tag when it opens the file
        max_bytes = max(SMALL_JOB_BYTES, _HEADER_BYTES_PER_FILE_BYTE * len(data))
        fields = run_decoder(images.read_avif_header, data, (max_bytes, max_bytes)).fields
    size = fields["width"], fields["height"]
    return make_sandboxed_header(data, images.decode_avif, size, max_pixels, fields["orientation"])


def make_sandboxed_header(
    data: bytes,
    decoder: Callable[..., Message],
    size: tuple[int, int],
    max_pixels: int,
    orientation: int = 1,
    min_bytes_per_pixel: float = _MIN_BYTES_PER_PIXEL,
) -> ImageHeader:
    """Return a header whose `decode` runs `decoder(data, factor=...)` in the sandbox.

    `size` is the declared (width, height) of the decoder's output, and `orientation` is still to be applied to it.
    `max_pixels` sets the memory limit, and `min_bytes_per_pixel` is what the decoder needs at least.
    """
    decode_bytes = int(min_bytes_per_pixel * size[0] * size[1])
    memory_limits = choose_memory_limits(decode_bytes, max_pixels)

    def decode(min_edge: int, mode: str | None) -> Image.Image:
        factor = max(1, min(size) // min_edge)
        return images.deserialize_image(run_decoder(decoder, data, memory_limits, factor=factor))

    return ImageHeader(size, decode, decode_bytes, orientation, min_cost=_MIN_COST)


def run_decoder(
    function: Callable[..., Message], data: bytes, memory_limits: tuple[int, int], **arguments: int
) -> Message:
    """Call `run_in_sandbox`. Raise `ImageTooLargeError` if `function` exceeds its limits."""
    try:
        return run_in_sandbox(function, data, memory_limits, **arguments)
    except SandboxLimitError:
        raise ImageTooLargeError("The image takes too long or too much memory to decode. Scale it down.") from None
