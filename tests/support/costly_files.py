"""Small files that are expensive to decode, for the load trials and the tests."""

import functools
import struct
import zlib
from typing import Any

import numpy as np
from PIL import Image

from tests.support.images import encode_image


def make_png_chunk(chunk_type: bytes, data: bytes = b"") -> bytes:
    """Return a PNG chunk of `chunk_type` with the payload `data`."""
    return struct.pack(">I", len(data)) + chunk_type + data + struct.pack(">I", zlib.crc32(chunk_type + data))


def make_striped_image(width: int, height: int, mode: str = "RGB") -> Image.Image:
    """Return gray vertical stripes, which compress well, in Pillow's `mode`. In RGBA, one pixel is transparent."""
    row = Image.fromarray((np.arange(width) // 256 * 37 % 256).astype(np.uint8)[None]).convert(mode)
    image = row.resize((width, height), Image.Resampling.NEAREST)
    if mode == "RGBA":
        image.putpixel((0, 0), (0, 0, 0, 0))
    return image


def make_run_length_bmp(width: int, height: int) -> bytes:
    """Return an RLE8 file of `width` by `height` pixels. Each row encodes one white pixel and then ends."""
    rows = b"\x01\x01\0\0" * height + b"\0\x01"
    info = struct.pack("<IiiHHIIiiII", 40, width, height, 1, 8, 1, len(rows), 0, 0, 2, 0) + b"\0\0\0\0\xff\xff\xff\0"
    return b"BM" + struct.pack("<IHHI", 14 + len(info) + len(rows), 0, 0, 14 + len(info)) + info + rows


def set_declared_size(data: bytes, width: int, height: int) -> bytes:
    """Return the AVIF or HEIC file `data` with `width` and `height` in its header, and its pixels unchanged."""
    offset = data.index(b"ispe") + 8
    return data[:offset] + struct.pack(">II", width, height) + data[offset + 8 :]


def make_tiff_with_strips(count: int) -> bytes:
    """Return a TIFF file of one pixel that declares `count` strips."""
    tags = {256: (1, 1), 257: (1, 1), 258: (1, 8), 262: (1, 1), 273: (count, 100), 278: (1, 1), 279: (1, 1)}
    entries = b"".join(struct.pack("<HHII", tag, 4, *fields) for tag, fields in tags.items())
    return (b"II*\0" + struct.pack("<IH", 8, len(tags)) + entries).ljust(100, b"\0") + struct.pack("<I", 8) * count


def make_jpeg_with_segments(count: int) -> bytes:
    """Return a JPEG file with `count` empty APP5 segments."""
    return b"\xff\xd8" + b"\xff\xe5\0\2" * count + encode_image(make_striped_image(8, 8), "JPEG")[2:]


def make_png_with_chunks(count: int) -> bytes:
    """Return a PNG file with `count` empty private chunks after its pixels."""
    data = encode_image(make_striped_image(8, 8))
    return data[:-12] + make_png_chunk(b"prVt") * count + data[-12:]


def make_pdf_with_rectangles(count: int) -> bytes:
    """Return a PDF file whose one page draws `count` rectangles."""
    stream = zlib.compress(b"0 0 1 1 re f\n" * count)
    return (
        b"%%PDF-1.4\n1 0 obj <</Type/Catalog/Pages 2 0 R>> endobj\n2 0 obj <</Type/Pages/Kids[3 0 R]/Count 1>> endobj\n"
        b"3 0 obj <</Type/Page/Parent 2 0 R/MediaBox[0 0 400 200]/Contents 4 0 R>> endobj\n"
        b"4 0 obj <</Length %d/Filter/FlateDecode>> stream\n%b\nendstream endobj\ntrailer <</Root 1 0 R>>"
    ) % (len(stream), stream)


@functools.cache
def make_files_at_memory_limit() -> dict[str, bytes]:
    """Return, by description, about the most expensive file that each format's limit accepts."""
    fast_heic: dict[str, Any] = {"enc_params": {"preset": "ultrafast"}}
    return {
        "RGB PNG": encode_image(make_striped_image(13_300, 9000), compress_level=3),
        "RGBA PNG": encode_image(make_striped_image(13_300, 9000, "RGBA"), compress_level=3),
        "long PNG": encode_image(make_striped_image(65_000, 1399, "RGBA"), compress_level=3),
        "long JPEG": encode_image(make_striped_image(65_000, 1399), "JPEG"),
        "progressive JPEG": encode_image(make_striped_image(10_000, 8300), "JPEG", progressive=True, subsampling=0),
        "WebP": encode_image(make_striped_image(10_000, 7700), "WEBP", method=0),
        "lossless WebP": encode_image(
            make_striped_image(8160, 6144, "RGBA"), "WEBP", method=0, lossless=True, quality=0
        ),
        "HEIC": encode_image(make_striped_image(9000, 6912), "HEIF", **fast_heic),
        "AVIF": encode_image(make_striped_image(8160, 6144), "AVIF", speed=10),
        "JPEG XL": encode_image(make_striped_image(8160, 6144), "JXL", effort=1),
        "TIFF of one strip": encode_image(
            make_striped_image(9000, 7900), "TIFF", compression="tiff_adobe_deflate", strip_size=1 << 30
        ),
        "run-length BMP": make_run_length_bmp(9000, 9000),
    }


@functools.cache
def make_large_job_files() -> dict[str, bytes]:
    """Return, by description, files that need just under `LARGE_JOB_BYTES`, and so not the server-wide lock."""
    return {
        "35 MP PNG": encode_image(make_striped_image(7000, 5000), compress_level=3),
        "20 MP WebP": encode_image(make_striped_image(5000, 4000), "WEBP", method=0),
    }


@functools.cache
def make_costly_documents() -> dict[str, bytes]:
    """Return, by description, expensive multi-page files and a PDF that exceeds the sandbox's memory limit."""
    page = make_striped_image(4960, 7016, "L").convert("1", dither=Image.Dither.NONE)  # A4 at 600 dpi
    return {
        "TIFF": encode_image(page, "TIFF", save_all=True, append_images=[page] * 49, compression="group4"),
        "PDF": encode_image(page, "PDF", save_all=True, append_images=[page] * 11, resolution=600),
        "PDF of gigabytes": make_pdf_with_rectangles(12_000_000),
    }
