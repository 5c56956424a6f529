"""The image decoder: from the bytes of a file to upright 8-bit sRGB pixels."""

import math
from typing import Final

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from app.errors import EmptyRequestError, FivesightError, ImageTooLargeError
from app.settings import MAX_PIXELS
from app.vision.color import convert_to_srgb
from app.vision.decode_errors import SUPPORTED_FORMATS_HINT, make_corrupt_image_error, make_pixel_limit_error
from app.vision.eight_bit import get_raster_size, reduce_to_8_bit
from app.vision.exif import TRANSPOSED_ORIENTATIONS
from app.vision.formats import read_header
from app.vision.formats.header import ImageHeader
from app.vision.memory import get_decode_memory_limit, reserve

type Pixels = NDArray[np.uint8]

_MAX_EDGE = 65_535
_TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# The limit on a decode's output area is `_MAX_ASPECT_RATIO * min_side**2`, clamped to this range.
_MIN_AREA_LIMIT = 4_000_000
_MAX_AREA_LIMIT = 25_000_000
_MAX_ASPECT_RATIO = 8
_BYTES_PER_PIXEL = 4
_PEAK_BYTES_PER_OUTPUT_PIXEL = 13  # downscaling, transposing and converting to an array each copy the image
_MAX_DRAFT_SPEEDUP = 4  # of a JPEG that is decoded at a reduced size
_ICC_TRANSFORM_COST = 500_000  # in pixels; building a transform takes milliseconds


class Picture:
    """An image whose header has been read. Each decoding method decodes the pixels again; none are cached."""

    def __init__(self, header: ImageHeader, max_bytes: int = get_decode_memory_limit()) -> None:
        self._header = header
        self._max_bytes = max_bytes
        width, height = header.size
        self.size: Final = (height, width) if header.orientation in TRANSPOSED_ORIENTATIONS else (width, height)
        """The (width, height) of the upright image at full resolution."""
        orientation = header.applied_orientation if header.orientation == 1 else header.orientation
        self.orientation: Final = orientation if orientation in _TRANSPOSE_BY_ORIENTATION else 1
        """The EXIF orientation, 1 to 8, that maps the pixels as the file stores them to the upright image."""
        self.area = width * height
        self.peak_pixels = max(
            self.area // _MAX_DRAFT_SPEEDUP, header.decode_bytes // _BYTES_PER_PIXEL, header.min_cost
        )
        """The expected load of decoding, as the pixel count of an equivalent PNG. It selects the server's queue."""
        self.cost = max(self.area, self.peak_pixels, _ICC_TRANSFORM_COST if header.icc_profile else 0)
        """An upper bound on the CPU time of decoding, in the same unit."""

    @classmethod
    def from_pixels(cls, pixels: Pixels) -> Picture:
        """Wrap decoded `pixels` of shape (H, W), (H, W, 3) or (H, W, 4)."""
        width, height = get_raster_size(pixels)
        return cls(ImageHeader((width, height), lambda *_: Image.fromarray(pixels), _BYTES_PER_PIXEL * width * height))

    def decode(self, min_side: int) -> Pixels:
        """Return upright sRGB pixels: gray (H, W), RGB (H, W, 3) or RGBA (H, W, 4).

        They are downscaled by the largest integer factor that keeps the shorter edge at `min_side` pixels or more. An
        image that would still be very large or very elongated is downscaled further.
        """
        return _convert_to_array(self._decode_upright(min_side))

    def opaque(self, min_side: int) -> Pixels:
        """Like `decode(min_side)`, but return RGB (H, W, 3), composited on white."""
        image = self._decode_upright(min_side)
        if image.mode == "RGBA":
            image = Image.composite(image, Image.new("RGB", image.size, "white"), image)
        return _convert_to_array(image if image.mode == "RGB" else image.convert("RGB"))

    def decode_gray(self, min_side: int) -> Pixels:
        """Like `decode(min_side)`, but return gray (H, W) unless the image is RGBA. A JPEG's chroma is not decoded."""
        image = self._decode_upright(min_side, "L")
        return _convert_to_array(image.convert("L") if image.mode == "RGB" else image)

    def _decode_upright(self, min_edge: int, preferred_mode: str | None = None) -> Image.Image:
        header = self._header
        area_within_memory = (self._max_bytes - header.decode_bytes) // _BYTES_PER_PIXEL
        max_area = max(_MIN_AREA_LIMIT, min(_MAX_ASPECT_RATIO * min_edge**2, _MAX_AREA_LIMIT, area_within_memory))
        factor = _choose_downscale_factor(header.size, min_edge, max_area)
        output_area = self.area // factor**2
        reserve(max(header.decode_bytes + _BYTES_PER_PIXEL * output_area, _PEAK_BYTES_PER_OUTPUT_PIXEL * output_area))
        output_min_edge = min(min_edge, max(1, min(header.size) // factor))
        try:
            image = header.decode(output_min_edge, preferred_mode)
            icc_profile = image.info.get("icc_profile") if isinstance(image, Image.Image) else header.icc_profile
            remaining_factor = _choose_downscale_factor(get_raster_size(image), min_edge, max_area)
            image = reduce_to_8_bit(image, remaining_factor)
        except MemoryError, FivesightError:
            raise
        except Exception as error:
            raise make_corrupt_image_error(error) from error
        image = convert_to_srgb(image, icc_profile)
        transpose_method = _TRANSPOSE_BY_ORIENTATION.get(header.orientation)
        return image if transpose_method is None else image.transpose(transpose_method)


def open_picture(data: bytes, max_pixels: int = MAX_PIXELS, frame: int = 0) -> Picture:
    """Read an image's header, without decoding its pixels.

    Args:
        data: The encoded file. Its signature determines the format.
        max_pixels: The limit on width times height.
        frame: The zero-based index of a TIFF file's frame.

    Raises:
        FivesightError: The file is empty, unsupported, corrupt, or too large to decode.
    """
    if not data:
        raise EmptyRequestError(f"The image is empty. {SUPPORTED_FORMATS_HINT}")
    header = read_header(data, max_pixels, frame)
    max_bytes = get_decode_memory_limit(max_pixels)
    image = Picture(header, max_bytes)
    if image.area > max_pixels:
        raise make_pixel_limit_error(max_pixels)
    if max(image.size) > _MAX_EDGE:
        raise ImageTooLargeError(f"The image's width or height exceeds {_MAX_EDGE:,} pixels. Scale it down.")
    if header.decode_bytes > max_bytes:
        raise ImageTooLargeError(
            f"This file would take {header.decode_bytes / 1e6:,.0f} MB to decode, and the limit is "
            f"{max_bytes / 1e6:,.0f} MB. Scale it down, or save it as a baseline JPEG or a PNG."
        )
    return image


def _choose_downscale_factor(size: tuple[int, int], min_edge: int, max_area: int) -> int:
    width, height = size
    factor_for_area = math.ceil(math.sqrt(width * height / max_area))
    return max(min(size) // min_edge, factor_for_area)


def _convert_to_array(image: Image.Image) -> Pixels:
    width, height = image.size
    channel_count = len(image.mode)
    shape = (height, width) if channel_count == 1 else (height, width, channel_count)
    return np.ndarray(shape, np.uint8, image.tobytes())
