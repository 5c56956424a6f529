"""Camera RAW files, which LibRaw reads."""

import io
from typing import TYPE_CHECKING

from PIL import Image

from app.errors import CorruptImageError
from app.vision.sandbox.protocol import Message

if TYPE_CHECKING:
    from rawpy import RawPy

_MIN_PREVIEW_EDGE = 1024  # the longer edge; a smaller image is a thumbnail
_ORIENTATION_BY_FLIP = (1, 2, 4, 3, 5, 8, 6, 7)  # from LibRaw's bit field to the EXIF value


def read_raw_header(data: bytes) -> Message:
    """Return the `orientation` of the RAW file `data`, and the `width` and `height` that `develop_raw` gives.

    If the file has a JPEG preview that is more than a thumbnail, that is the only buffer.
    """
    with _open_raw(data) as raw:
        sizes = raw.sizes
        fields = {
            "width": (sizes.width + 1) // 2,
            "height": (sizes.height + 1) // 2,
            "orientation": _ORIENTATION_BY_FLIP[sizes.flip % len(_ORIENTATION_BY_FLIP)],
        }
        preview = _extract_preview(raw)
    return Message(fields, (preview,) if preview else ())


def develop_raw(data: bytes, factor: int) -> Message:
    """Return the sensor data of `data` as unrotated sRGB at half its resolution, downscaled by `factor`."""
    with _open_raw(data) as raw:
        pixels = raw.postprocess(half_size=True, use_camera_wb=True, user_flip=0)
    image = Image.fromarray(pixels).reduce(factor)
    icc_profile = b""
    return Message({"mode": image.mode, "size": image.size}, (image.tobytes(), icc_profile))


def _open_raw(data: bytes) -> RawPy:
    import rawpy

    try:
        return rawpy.imread(io.BytesIO(data))
    except rawpy.LibRawFileUnsupportedError, rawpy.LibRawIOError:
        raise CorruptImageError(
            "The RAW file is corrupt or cut off, or its camera is not supported. Export it as a JPEG."
        ) from None


def _extract_preview(raw: RawPy) -> bytes | None:
    """Return the largest JPEG file that `raw` embeds, or None if it has only a thumbnail."""
    import rawpy

    try:
        preview = raw.extract_thumb().data
    except rawpy.LibRawNonFatalError:  # it has none, or none in a known format
        return None
    if not isinstance(preview, bytes):  # an uncompressed bitmap
        return None
    size = Image.open(io.BytesIO(preview), formats=["JPEG"]).size
    return preview if max(size) >= _MIN_PREVIEW_EDGE else None
