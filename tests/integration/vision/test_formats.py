"""Unusual bit depths, color profiles and encodings decode to the same pixels as an 8-bit sRGB file."""

import struct

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms

from app.errors import CorruptImageError, NotAnImageError
from app.settings import Settings
from app.vision.decode import open_picture
from app.vision.documents import Document
from tests.support.decoding import COLOR_QUADRANTS, FULL_SIZE, compute_mean_absolute_error, make_orientation_exif
from tests.support.environment import require_directory
from tests.support.images import encode_image

RAMP = np.linspace((20, 60, 100), (250, 200, 230), 96).astype(np.uint8)[None].repeat(64, axis=0)
NOISE = np.random.default_rng(0).integers(0, 256, (64, 96, 3), np.uint8)


def decode_rgb(data):
    return open_picture(data).opaque(FULL_SIZE)


def encode_with_opencv(pixels, suffix, *options):
    return cv2.imencode(suffix, pixels[..., ::-1] if pixels.ndim == 3 else pixels, options)[1].tobytes()


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("suffix", [".png", ".tif", ".pnm"])
@pytest.mark.parametrize("pixels", [RAMP, RAMP[..., 0]], ids=["color", "gray"])
def test_effective_bit_depth_of_16_bit_file_is_detected(pixels, suffix, bits):
    data = encode_with_opencv(np.rint(pixels * ((2**bits - 1) / 255)).astype(np.uint16), suffix)
    assert compute_mean_absolute_error(open_picture(data).decode(FULL_SIZE), pixels) < 0.1


@pytest.mark.parametrize(("dtype", "white_level"), [("f4", 1), ("f4", 255), ("f8", 255), ("i4", 255), ("i4", 65535)])
@pytest.mark.parametrize("pixels", [RAMP, RAMP[..., 0]], ids=["color", "gray"])
def test_float_and_32_bit_tiff_is_rescaled(pixels, dtype, white_level):
    data = encode_with_opencv((pixels * (white_level / 255)).astype(dtype), ".tif", cv2.IMWRITE_TIFF_COMPRESSION, 1)
    assert compute_mean_absolute_error(open_picture(data).decode(FULL_SIZE), pixels) < 0.1


def test_16_bit_alpha_is_rescaled_independently_of_color():
    canvas = np.dstack([np.zeros_like(RAMP), RAMP[..., 0]])
    assert (
        compute_mean_absolute_error(
            open_picture(cv2.imencode(".png", canvas * np.uint16(257))[1].tobytes()).decode(FULL_SIZE), canvas
        )
        == 0
    )


@pytest.mark.parametrize("dtype", ["u2", "f4"])
def test_every_page_of_high_depth_tiff_is_decoded(dtype):
    pages = [(pixels * 4.0).astype(dtype) for pixels in (RAMP, RAMP[:, ::-1])]
    data = cv2.imencodemulti(".tif", pages, [cv2.IMWRITE_TIFF_COMPRESSION, 1])[1].tobytes()
    first, second = (Document(data, Settings()).decode_page_rgb(number, 96)[0] for number in (1, 2))
    assert first.max() > 240
    assert compute_mean_absolute_error(first[:, ::-1], second) == 0


def test_unknown_tiff_compression_is_reported_as_unsupported():
    compression_entry = struct.pack("<HHIH", ExifTags.Base.Compression, 3, 1, 1)
    data = encode_image(RAMP, "TIFF").replace(compression_entry, compression_entry[:-2] + struct.pack("<H", 34887))
    with pytest.raises(NotAnImageError, match="kind of TIFF"):
        decode_rgb(data)


@pytest.mark.parametrize("white_level", [15, 255, 1023])
@pytest.mark.parametrize("is_ascii", [False, True])
def test_pgm_is_rescaled_by_its_max_value(white_level, is_ascii):
    values = np.rint(RAMP[..., 0] * (white_level / 255)).astype(">u2" if white_level > 255 else "u1")
    samples = " ".join(map(str, values.ravel())).encode() if is_ascii else values.tobytes()
    data = b"P%d 96 64 %d\n" % (2 if is_ascii else 5, white_level) + samples
    assert (
        compute_mean_absolute_error(open_picture(data).decode(FULL_SIZE), np.rint(values * (255 / white_level))) < 0.6
    )


def make_swapped_profile():
    """Return an sRGB profile with its red and blue primaries swapped."""
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return srgb.replace(b"rXYZ", b"----").replace(b"bXYZ", b"rXYZ").replace(b"----", b"bXYZ")


@pytest.mark.parametrize("format_name", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
def test_rgb_icc_profile_is_applied(format_name, mode):
    stored = Image.fromarray(RAMP[..., ::-1]).convert("RGB" if format_name == "JPEG" else mode)
    assert (
        compute_mean_absolute_error(
            decode_rgb(encode_image(stored, format_name, icc_profile=make_swapped_profile())), RAMP
        )
        < 3
    )


def test_gray_icc_profile_is_applied():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    tags = struct.pack(">I4sII", 1, b"kTRC", 144, 12) + b"curv" + bytes(8)  # the identity curve: linear light
    linear = (156).to_bytes(4) + srgb[4:16] + b"GRAY" + srgb[20:128] + tags
    assert decode_rgb(encode_image(np.full((8, 8), 55, np.uint8), icc_profile=linear)).mean() == pytest.approx(
        128, abs=1
    )


@pytest.mark.parametrize("profile", [b"nonsense", make_swapped_profile()[:300]], ids=["invalid", "truncated"])
def test_corrupt_icc_profile_is_ignored(profile):
    assert compute_mean_absolute_error(decode_rgb(encode_image(RAMP, icc_profile=profile)), RAMP) == 0


@pytest.mark.parametrize("size", [(96, 64), (64, 64), (31, 9), (700, 520), (9000, 12)])
@pytest.mark.parametrize("in_container", [False, True])
def test_jpeg_xl_is_decoded(size, in_container):
    pixels = cv2.resize(RAMP, size)
    image = open_picture(encode_image(pixels, "JXL", use_container=in_container, effort=1))
    assert image.size == size
    assert compute_mean_absolute_error(image.opaque(FULL_SIZE), pixels) < 2


def test_orientation_of_jpeg_transcoded_to_jpeg_xl_is_applied(tmp_path):
    (file := tmp_path / "photo.jpg").write_bytes(
        encode_image(np.rot90(COLOR_QUADRANTS).copy(), "JPEG", exif=make_orientation_exif(6))
    )
    with Image.open(file) as jpeg:
        image = open_picture(encode_image(jpeg, "JXL", lossless_jpeg=True))
    assert image.size == (96, 64)
    assert compute_mean_absolute_error(image.opaque(FULL_SIZE), COLOR_QUADRANTS) < 12


@pytest.mark.parametrize(
    "options", [{}, {"lossless": True}, {"exif": make_orientation_exif(1)}], ids=["VP8", "VP8L", "VP8X"]
)
def test_webp_header_reports_size(options):
    assert open_picture(encode_image(Image.new("RGB", (4099, 259)), "WEBP", method=0, **options)).size == (4099, 259)


def test_netpbm_header_may_contain_comments():
    assert open_picture(b"P5\n# 255\n2 1 # 255\n15\n\x00\x0f").decode(FULL_SIZE).tolist() == [[0, 255]]


@pytest.mark.parametrize("options", [{}, {"big_tiff": True}], ids=["TIFF", "BigTIFF"])
@pytest.mark.parametrize("mode", ["RGB", "I;16B"], ids=["little-endian", "big-endian"])
def test_tiff_pages_are_counted(mode, options):
    page = Image.new(mode, (8, 8))
    assert (
        Document(encode_image(page, "TIFF", save_all=True, append_images=[page] * 2, **options), Settings()).page_count
        == 3
    )


def test_animated_webp_decodes_first_frame():
    frames = [Image.fromarray(COLOR_QUADRANTS[::-1])]
    assert (
        compute_mean_absolute_error(
            decode_rgb(encode_image(COLOR_QUADRANTS, "WEBP", save_all=True, append_images=frames, lossless=True)),
            COLOR_QUADRANTS,
        )
        == 0
    )


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}], ids=str)
def test_jpeg_requires_scan_data_but_not_end_marker(options):
    data = encode_image(NOISE, "JPEG", **options)
    assert compute_mean_absolute_error(decode_rgb(data[:-2]), decode_rgb(data)) == 0
    for end in (len(data) - 40, len(data) // 2, data.find(b"\xff\xd1") % (len(data) - 99)):
        with pytest.raises(CorruptImageError):
            decode_rgb(data[:end])


@pytest.mark.parametrize(("format_name", "marker_length"), [("PNG", 12), ("GIF", 1)])
def test_png_and_gif_do_not_require_end_marker(format_name, marker_length):
    data = encode_image(COLOR_QUADRANTS, format_name)
    assert compute_mean_absolute_error(decode_rgb(data[:-marker_length]), COLOR_QUADRANTS) == 0


@pytest.mark.parametrize("name", ["no-end-marker.jpg", "float-rgb.tif"])
def test_unusual_real_file_is_classified(client, name):
    data = (require_directory("FIVESIGHT_TEST_FAULTS") / name).read_bytes()
    assert client.post("/v1/photos/classify", content=data).json()["label"] == "beach"
