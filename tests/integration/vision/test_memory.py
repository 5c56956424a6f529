"""A decode reserves at least the memory that it uses, and a file that cannot fit is rejected from its header."""

import contextlib
import json
import struct
import subprocess
import sys
import tracemalloc

import pytest
from PIL import ExifTags, Image, ImageFile

from app.errors import CorruptImageError, ImageTooLargeError
from app.vision.decode import open_picture
from app.vision.exif import MAX_TAG_BYTES
from tests.support import costly_files
from tests.support.costly_files import make_striped_image
from tests.support.decoding import make_orientation_exif
from tests.support.images import encode_image

MEASURE_SCRIPT = """
import json, pathlib, re, sys
from app.runtime.process import return_free_memory
from app.vision import memory
from app.vision.decode import open_picture

def read_status_bytes(field):
    return 1024 * int(re.search(field + r":\\s+(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])

memory.SMALL_JOB_BYTES, results = 0, {}
for file in pathlib.Path(sys.argv[1]).iterdir():
    for min_edge in (224, 3000):
        data, reserved = file.read_bytes(), []
        memory.on_reserve.set(reserved.append)
        return_free_memory()
        pathlib.Path("/proc/self/clear_refs").write_text("5")  # resets VmHWM
        before = read_status_bytes("VmRSS")
        open_picture(data).opaque(min_edge)
        results[f"{file.name} at {min_edge}"] = read_status_bytes("VmHWM") - before, max(reserved)
print(json.dumps(results))
"""
FAST_HEIC = {"enc_params": {"preset": "ultrafast"}}
MAX_UNRESERVED_BYTES = 12e6  # conversion strips and codec tables


@pytest.mark.skipif(sys.platform != "linux", reason="reads peak RSS from /proc")
def test_peak_memory_is_within_reservation(tmp_path):
    rgb = make_striped_image(3200, 2400)
    rgba = make_striped_image(3200, 2400, "RGBA")
    files = {
        "plain.jpg": encode_image(rgb, "JPEG", exif=make_orientation_exif(6)),
        "progressive.jpg": encode_image(rgb, "JPEG", progressive=True, subsampling=0),
        "progressive 420.jpg": encode_image(rgb, "JPEG", progressive=True, subsampling=2),
        "gray.png": encode_image(rgb.convert("L"), compress_level=1),
        "alpha.png": encode_image(rgba, compress_level=1),
        "palette.png": encode_image(rgb.convert("L").convert("P"), compress_level=1, transparency=0),
        "deep.png": encode_image(rgb.convert("L").convert("I;16"), compress_level=1),
        "lossy.webp": encode_image(rgb, "WEBP", method=0),
        "lossless.webp": encode_image(rgba, "WEBP", method=0, lossless=True, quality=0),
        "plain.heic": encode_image(rgb, "HEIF", **FAST_HEIC),
        "one strip.tif": encode_image(rgb, "TIFF", compression="packbits", strip_size=1 << 30),
        "turned.tif": encode_image(rgb, "TIFF", compression="packbits", exif=make_orientation_exif(6)),
        "run-length.bmp": costly_files.make_run_length_bmp(3200, 2400),
    }
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    results = json.loads(subprocess.check_output([sys.executable, "-c", MEASURE_SCRIPT, tmp_path]))
    assert len(results) == 2 * len(files)
    for name, (used_bytes, reserved_bytes) in results.items():
        assert used_bytes <= reserved_bytes + MAX_UNRESERVED_BYTES, name


@pytest.mark.parametrize(("mode", "format_name"), [("P", "PNG"), ("L", "JPEG")])
def test_elongated_image_is_downscaled_by_area(mode, format_name):
    data = encode_image(Image.new(mode, (65_000, 300)), format_name, transparency=0)
    height, width = open_picture(data).decode(700).shape[:2]
    assert 1_000_000 < width * height <= 4_000_000
    assert width / height == pytest.approx(65_000 / 300, rel=0.02)


@pytest.mark.filterwarnings("ignore")
def test_file_over_memory_limit_is_rejected_from_header():
    small = make_striped_image(64, 64)
    webp = bytearray(encode_image(small, "WEBP"))
    progressive = bytearray(encode_image(small, "JPEG", progressive=True, subsampling=0))
    struct.pack_into("<HH", webp, 26, 11_000, 10_800)
    struct.pack_into(">HH", progressive, progressive.index(b"\xff\xc2") + 5, 11_000, 10_800)
    containers = [
        costly_files.set_declared_size(encode_image(small, format_name), 11_000, 10_800)
        for format_name in ("AVIF", "HEIF")
    ]
    for data in (bytes(webp), bytes(progressive), *containers):
        with pytest.raises(ImageTooLargeError, match="MB to decode"):
            open_picture(data)


@pytest.mark.parametrize("format_name", ["AVIF", "HEIF"])
def test_50_megapixel_header_is_accepted(format_name):
    assert open_picture(
        costly_files.set_declared_size(encode_image(make_striped_image(64, 64), format_name), 8160, 6144)
    ).size == (8160, 6144)


@pytest.mark.parametrize("format_name", ["JPEG", "MPO"])
def test_baseline_jpeg_needs_no_coefficient_buffer(format_name):
    photo = make_striped_image(800, 600)
    options = {"save_all": True, "append_images": [photo]} if format_name == "MPO" else {}
    assert open_picture(encode_image(photo, format_name, **options)).peak_pixels == 800 * 600 // 4


def test_run_length_bmp_is_not_decoded_in_python(monkeypatch):
    monkeypatch.setattr(ImageFile.PyDecoder, "__init__", None)
    pixels = open_picture(costly_files.make_run_length_bmp(600, 400)).opaque(400)
    assert pixels[:, 0].min() == 255
    assert pixels[:, 1:].max() == 0


@pytest.mark.parametrize(
    "make_file",
    [costly_files.make_tiff_with_strips, costly_files.make_jpeg_with_segments, costly_files.make_png_with_chunks],
)
def test_file_with_too_many_segments_is_rejected(make_file):
    assert open_picture(make_file(3)).decode(8).size
    with pytest.raises(CorruptImageError, match="than any encoder writes"):
        open_picture(make_file(200_000)).decode(8)


def make_exif_bomb(tag, rational_count=250_000):
    """Return EXIF data of 2 MB whose one `tag` takes tens of megabytes to unpack."""
    directory = struct.pack("<IHHHIII", 8, 1, tag, 5, rational_count, 26, 0)
    return b"II*\0" + directory + struct.pack("<II", 1000, 999) * rational_count


def make_jpeg_with_exif(exif):
    payloads = [b"Exif\0\0" + exif[offset : offset + 65_000] for offset in range(0, len(exif), 65_000)]
    segments = b"".join(b"\xff\xe1" + (len(payload) + 2).to_bytes(2) + payload for payload in payloads)
    return b"\xff\xd8" + segments + encode_image(make_striped_image(8, 8), "JPEG")[2:]


def make_png_with_exif(exif):
    data = encode_image(make_striped_image(8, 8))
    return data[:-12] + costly_files.make_png_chunk(b"eXIf", exif) + data[-12:]


def make_avif_with_exif(exif):
    """Pillow's encoder would unpack `exif`, so it replaces a placeholder of the same length."""
    placeholder = b"II*\0" + struct.pack("<IHI", 8, 0, 0).ljust(len(exif) - 4, b"\0")
    data = encode_image(make_striped_image(8, 8), "AVIF", exif=placeholder)
    assert placeholder in data
    return data.replace(placeholder, exif)


@pytest.mark.filterwarnings("ignore::UserWarning")  # Pillow's, for the truncated tag
@pytest.mark.parametrize(
    ("make_file", "tag"),
    [
        (make_jpeg_with_exif, ExifTags.Base.XResolution),
        (make_png_with_exif, ExifTags.Base.Orientation),
        (make_avif_with_exif, ExifTags.Base.Orientation),
    ],
)
def test_oversized_exif_tag_is_not_unpacked_in_process(make_file, tag):
    data = make_file(make_exif_bomb(tag))
    tracemalloc.start()
    try:
        with contextlib.suppress(CorruptImageError, ImageTooLargeError):
            open_picture(data).decode(8)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 5 * len(data)


def test_tiff_with_oversized_exif_directory_is_rejected():
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.SubjectLocation] = (1,) * (MAX_TAG_BYTES // 2 + 1)
    with pytest.raises(CorruptImageError, match="than any encoder writes"):
        open_picture(encode_image(make_striped_image(8, 8), "TIFF", exif=exif))


def test_tiff_with_self_referencing_directories_is_rejected():
    entries = [struct.pack("<HHII", tag, 4, 1, 8) for tag in (ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo)]
    entries += [bytes(12)] * 9000
    data = b"II*\0" + struct.pack("<IH", 8, len(entries)) + b"".join(entries) + bytes(4)
    with pytest.raises(CorruptImageError, match="than any encoder writes"):
        open_picture(data)


def test_avif_whose_header_is_read_in_the_sandbox_keeps_its_orientation():
    data = encode_image(make_striped_image(96, 64), "AVIF", exif=make_orientation_exif(6), xmp=b" " * MAX_TAG_BYTES)
    assert open_picture(data).size == (64, 96)
