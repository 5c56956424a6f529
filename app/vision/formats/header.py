"""What every format's header reader returns."""

from collections.abc import Callable
from typing import Any, NamedTuple

from numpy.typing import NDArray
from PIL import Image

type Raster = Image.Image | NDArray[Any]
"""Decoded pixels. An array has shape (H, W), (H, W, 3) or (H, W, 4), and any numeric dtype."""

type Decoder = Callable[[int, str | None], Raster]
"""Decodes the stored pixels. Where that is faster, it may downscale to its first argument, a minimum edge length, and
convert to its second, a Pillow mode."""


class ImageHeader(NamedTuple):
    """The properties of an encoded image, and its decoder."""

    size: tuple[int, int]
    """The stored (width, height), before `orientation` is applied."""
    decode: Decoder
    decode_bytes: int
    """The memory that `decode` needs, whatever edge length is requested."""
    orientation: int = 1
    """The EXIF orientation that is still to be applied."""
    icc_profile: bytes | None = None
    min_cost: int = 0
    """A lower bound on the cost of decoding, in pixels, for files whose cost does not follow from `size`."""
    applied_orientation: int = 1
    """The EXIF orientation that `decode` applies itself, and that `size` already reflects."""
