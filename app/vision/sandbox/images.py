"""AVIF and JPEG XL decoders. Each uses one thread, since thread stacks count towards the sandbox's memory limit."""

import io

from PIL import AvifImagePlugin, Image

from app.vision.exif import read_orientation
from app.vision.sandbox.protocol import Message


def read_avif_header(data: bytes) -> Message:
    """Return the fields `width`, `height` (as stored) and `orientation` of the AVIF file `data`."""
    image = AvifImagePlugin.AvifImageFile(io.BytesIO(data))
    return Message({"width": image.width, "height": image.height, "orientation": read_orientation(image.info)})


def decode_avif(data: bytes, factor: int) -> Message:
    """Return the first frame of the AVIF file `data` as stored, downscaled by `factor`."""
    AvifImagePlugin.DEFAULT_MAX_THREADS = 1
    return _serialize_image(_downscale_image(AvifImagePlugin.AvifImageFile(io.BytesIO(data)), factor))


def decode_jpeg_xl(data: bytes, factor: int) -> Message:
    """Return the first frame of the JPEG XL file `data`, upright and downscaled by `factor`."""
    from app.vision.sandbox import jpeg_xl  # imports NumPy, which the other formats do not need

    return _serialize_image(_downscale_image(jpeg_xl.decode_first_frame(data), factor))


def deserialize_image(message: Message) -> Image.Image:
    """Return the image in `message`, the result of one of the decoders."""
    pixels, icc_profile = message.buffers
    image = Image.frombytes(message.fields["mode"], message.fields["size"], pixels)
    image.info["icc_profile"] = icc_profile
    return image


def _serialize_image(image: Image.Image) -> Message:
    icc_profile = image.info.get("icc_profile") or b""
    return Message({"mode": image.mode, "size": image.size}, (image.tobytes(), icc_profile))


def _downscale_image(image: Image.Image, factor: int) -> Image.Image:
    if image.mode.startswith("I;16"):  # `reduce` does not support this mode
        image = image.convert("I")
    return image.reduce(factor)
