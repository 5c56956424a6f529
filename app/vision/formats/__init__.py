"""Detects a file's format from its signature, and reads its header."""

import re

from PIL import Image, UnidentifiedImageError

from app.errors import FivesightError, NotAnImageError
from app.vision.decode_errors import (
    SUPPORTED_FORMATS_HINT,
    make_corrupt_header_error,
    make_corrupt_image_error,
    make_pixel_limit_error,
)
from app.vision.formats import jpeg_xl, pillow, raw, sandboxed, tiff, webp
from app.vision.formats.header import ImageHeader

# The group names, except RAW, are Pillow's. Its other formats are rarely needed, and some start external programs.
# PDFium skips up to 1,024 bytes before the header. A NUL among them indicates an archive that contains a PDF.
_SIGNATURES = re.compile(
    rb"""(?P<PNG>\x89PNG\r\n\x1a\n)
    | (?P<JPEG>\xff\xd8\xff)
    | (?P<WEBP>RIFF.{4}WEBP)
    | (?P<JXL>\xff\x0a | \0\0\0\x0cJXL\x20\r\n\x87\n)
    | (?P<AVIF>.{4}ftyp(?:m[is]f1.{4,120}?)?avi[fs])
    | (?P<HEIF>.{4}ftyp(?:he[iv][cxms] | m[is]f1))
    | (?P<RAW>II\*\0.{4}CR\x02 | .{4}ftypcrx\x20 | FUJIFILMCCD-RAW | (?:IIR[OS] | MMOR | IIU\0).{0,3}\0)
    | (?P<TIFF>(?:II|MM)(?:\*\0 | \0\*) | II\+\0 | MM\0\+)
    | (?P<GIF>GIF8[79]a)
    | (?P<BMP>BM)
    | (?P<PPM>P[1-6f])
    | (?P<PDF>[\xef\xbb\xbf\x20\t\r\n]{0,60}%PDF | [^\0]{1,1024}?%PDF-\d)""",
    re.DOTALL | re.VERBOSE,
)
_TEXT = re.compile(rb"(?!\xff\xd8)[\t\r\n\x20-\xff]*")
_SNIFFED_BYTES = 1024


def detect_format(data: bytes) -> str | None:
    """Return the name of the format whose signature starts `data`, such as "PNG" or "PDF", or None."""
    match = _SIGNATURES.match(data)
    format_name = match.lastgroup if match else None
    return "RAW" if format_name == "TIFF" and raw.is_raw_tiff(data) else format_name


def read_header(data: bytes, max_pixels: int, frame: int) -> ImageHeader:
    """Return the header of frame number `frame` (from 0) of the file `data`, without decoding pixels.

    Raises:
        FivesightError: The file is no supported image, its header is corrupt, or Pillow counts over `max_pixels`.
    """
    Image.MAX_IMAGE_PIXELS = max_pixels // 2  # Pillow raises at twice this, before its GIF reader allocates
    format_name = detect_format(data)
    try:
        match format_name:
            case None | "PDF":
                raise _make_unidentified_error(data, format_name)
            case "WEBP":
                return webp.read_header(data)
            case "JXL":
                return jpeg_xl.read_header(data, max_pixels)
            case "RAW":
                return raw.read_header(data, max_pixels)
            case "AVIF":
                return sandboxed.read_avif_header(data, max_pixels)
            case _:
                return pillow.read_header(data, format_name, max_pixels, frame)
    except UnidentifiedImageError, SyntaxError:
        if format_name == "TIFF":
            return tiff.read_header_for_opencv(data, frame)
        raise _make_unidentified_error(data, format_name) from None
    except Image.DecompressionBombError:
        raise make_pixel_limit_error(max_pixels) from None
    except MemoryError, FivesightError:
        raise
    except Exception as error:
        raise make_corrupt_image_error(error) from error


def _make_unidentified_error(data: bytes, format_name: str | None) -> FivesightError:
    """Return an error that says what `data` is. Text comes first, since it can start with a signature such as "BM"."""
    prefix = data[:_SNIFFED_BYTES]
    if format_name == "PDF":
        description = "a PDF document"
    elif b"<svg" in prefix:
        description = "an SVG drawing"
    elif _TEXT.fullmatch(prefix):
        description = "text"
    elif format_name:
        return make_corrupt_header_error(format_name)
    else:
        description = "in no known format"
    return NotAnImageError(f"The file is {description}, not a supported image. {SUPPORTED_FORMATS_HINT}")
