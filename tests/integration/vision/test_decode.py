import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, PngImagePlugin

from app.errors import CorruptImageError, FivesightError, ImageTooLargeError, NotAnImageError
from app.vision.decode import open_picture
from tests.support.decoding import COLOR_QUADRANTS, FULL_SIZE, compute_mean_absolute_error
from tests.support.images import encode_image

FORMAT_NAMES = ["PNG", "JPEG", "WEBP", "AVIF", "HEIF", "TIFF", "GIF", "BMP", "PPM", "JXL"]


@pytest.fixture
def decode_sample(formats):
    return lambda name: open_picture((formats / name).read_bytes()).opaque(FULL_SIZE)


@pytest.mark.parametrize(
    ("name", "reference", "max_error"),
    [
        *[(f"exif/{name}_{n}.jpg", f"exif/{name}_1.jpg", 4) for name in ("Landscape", "Portrait") for n in range(2, 9)],
        *[(f"jpeg-cmyk/jpg-cmyk-{n}.jpg", f"jpeg-cmyk/jpg-cmyk-{n}.png", 1) for n in (1, 2)],
        ("jpeg-progressive/tower_progressive.jpg", "jpeg-progressive/tower.jpg", 0),
        ("jpeg-progressive/jpg-progressive.jpg", "jpeg-progressive/jpg-progressive.png", 1),
        *[
            (name, "reference/hopper.png", 5)
            for name in ("heic/hopper.heif", "avif/hopper.avif", "webp/hopper.webp", "gif/hopper.gif")
        ],
        *[(name, "reference/hopper.png", 0) for name in ("tiff/hopper.tif", "tiff/hopper_lzw.tif", "bmp/hopper.bmp")],
        ("webp/hopper_orientation_6.webp", "reference/hopper.png", 6),
        ("tiff/hopper_jpg.tif", "reference/hopper.png", 3),
        ("tiff/hopper_g4.tif", "reference/hopper.png", 100),
        ("tiff/g4_orientation_6.tif", "tiff/g4_orientation_1.tif", 12),
        ("tiff/tiff_strip_cmyk_jpeg.tif", "jpeg-cmyk/pil_sample_cmyk.jpg", 5),
        ("webp/yellow_rose.lossless.webp", "webp/yellow_rose.png", 0),
        ("webp/yellow_rose.lossy-with-alpha.webp", "webp/yellow_rose.png", 4),
        ("bmp/rgb32.bmp", "bmp/rgb24.bmp", 0),
        ("bmp/rgb16-565.bmp", "bmp/rgb24.bmp", 4),
        ("bmp/pal8rle.bmp", "bmp/pal8topdown.bmp", 0),
    ],
)
def test_sample_matches_reference_image(decode_sample, name, reference, max_error):
    assert compute_mean_absolute_error(decode_sample(name), decode_sample(reference)) <= max_error


@pytest.mark.parametrize(
    ("name", "size"),
    {
        "exif/Landscape_6.jpg": (1800, 1200),
        "exif/Portrait_7.jpg": (1200, 1800),
        "mpo/apple_gainmap_new.jpg": (384, 512),
        "mpo/paris_exif_xmp_gainmap_littleendian.jpg": (403, 302),
        "mpo/frozenpond.mpo": (640, 480),
        "heic/arrow.heic": (3024, 4032),
        **{f"heic/{mode}__29x100.heif": (29, 100) for mode in ("RGB_8", "RGB_10", "RGBA_8", "L_8")},
        "avif/abc_color_irot_alpha_irot.avif": (256, 512),
        "avif/sofa_grid1x5_420.avif": (1024, 770),
        "tiff/g4_orientation_6.tif": (590, 88),
        "bmp/pal1.bmp": (127, 64),
        "gif/star.gif": (159, 159),
    }.items(),
)
def test_header_reports_upright_size(formats, name, size):
    image = open_picture((formats / name).read_bytes())
    assert image.size == size
    height, width = image.decode(25).shape[:2]
    assert width / height == pytest.approx(size[0] / size[1], rel=0.05)


def test_interlaced_png_matches_non_interlaced(formats, decode_sample):
    names = [path.name for path in (formats / "png").glob("basi*")]
    assert len(names) == 15
    for name in names:
        assert compute_mean_absolute_error(decode_sample(f"png/{name}"), decode_sample(f"png/basn{name[4:]}")) == 0


def test_png_color_key_becomes_alpha(formats):
    for path in (formats / "png").glob("t[bp]*"):
        pixels = open_picture(path.read_bytes()).decode(FULL_SIZE)
        transparent_count = (pixels[..., 3] == 0).sum() if pixels.shape[2:] == (4,) else 0
        expected = 0 if "tp0" in path.name else 464 if "0g04" in path.name else 454 if "3p" in path.name else 453
        assert transparent_count == expected, path.name


def test_16_bit_samples_are_rescaled_not_clipped(decode_sample):
    assert decode_sample("png/basn0g16.png").mean() == pytest.approx(144, abs=2)
    ten_bits = decode_sample("tiff/16bit.MM.cropped.tif")  # from 291 to 694
    assert ten_bits.min() == 73
    assert ten_bits.max() == 173


def test_multi_frame_tiff_decodes_first_frame(decode_sample):
    assert (decode_sample("tiff/multipage.tiff") == (0, 128, 0)).all()


@pytest.mark.parametrize("format_name", ["JPEG", "WEBP", "TIFF", "AVIF", "HEIF", "PNG"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied(format_name, orientation):
    stored = [
        COLOR_QUADRANTS, COLOR_QUADRANTS[:, ::-1], COLOR_QUADRANTS[::-1, ::-1], COLOR_QUADRANTS[::-1],
        COLOR_QUADRANTS.swapaxes(0, 1),
        np.rot90(COLOR_QUADRANTS), COLOR_QUADRANTS[::-1, ::-1].swapaxes(0, 1), np.rot90(COLOR_QUADRANTS, -1),
    ][orientation - 1]  # fmt: skip
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    image = open_picture(encode_image(stored.copy(), format_name, exif=exif.tobytes()))
    assert image.size == (96, 64)
    assert compute_mean_absolute_error(image.opaque(FULL_SIZE), COLOR_QUADRANTS) < 12
    assert image.opaque(FULL_SIZE).shape == COLOR_QUADRANTS.shape  # a second decode reopens the file


def test_png_exif_after_pixel_data_is_applied():
    data = encode_image(np.rot90(COLOR_QUADRANTS).copy())
    chunk = io.BytesIO()
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    PngImagePlugin.putchunk(chunk, b"eXIf", exif.tobytes().removeprefix(b"Exif\0\0"))
    image = open_picture(data[:-12] + chunk.getvalue() + data[-12:])
    assert image.size == (96, 64)
    assert compute_mean_absolute_error(image.opaque(FULL_SIZE), COLOR_QUADRANTS) == 0


def test_corrupt_exif_is_ignored():
    assert (
        compute_mean_absolute_error(
            open_picture(encode_image(COLOR_QUADRANTS, "JPEG", exif=b"Exif\0\0nonsense")).opaque(FULL_SIZE),
            COLOR_QUADRANTS,
        )
        < 12
    )


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "1", "LA"])
def test_downscaled_decode_matches_resized_image(mode):
    image = (
        Image.fromarray(COLOR_QUADRANTS)
        .resize((3072, 2048), Image.Resampling.NEAREST)
        .convert(mode, dither=Image.Dither.NONE)
    )
    expected = np.asarray(image.convert("RGB").resize((96, 64), Image.Resampling.NEAREST))
    assert compute_mean_absolute_error(open_picture(encode_image(image, compress_level=1)).opaque(64), expected) < 1


@pytest.mark.parametrize("format_name", FORMAT_NAMES)
def test_truncated_file_is_rejected(format_name):
    data = encode_image(np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8), format_name)
    with pytest.raises(CorruptImageError, match="cut off"):
        open_picture(data[: len(data) // 2]).decode(FULL_SIZE)


@pytest.mark.parametrize(
    ("data", "expected_phrase"),
    [
        (b"%PDF-1.7\n\xe2\xe3", "PDF"),
        (b'<?xml version="1.0"?><svg/>', "SVG"),
        (b"BMW parts\n", "text"),
        (b"PK\3\4\0\0", "no known"),
    ],
)
def test_non_image_error_names_the_file_type(data, expected_phrase):
    with pytest.raises(NotAnImageError, match=expected_phrase):
        open_picture(data)


@pytest.mark.filterwarnings("ignore")
@given(
    st.sampled_from(FORMAT_NAMES), st.lists(st.tuples(st.integers(0, 400), st.integers(0, 255)), min_size=1, max_size=4)
)
def test_mutated_file_decodes_or_raises_client_error(format_name, changes):
    data = bytearray(encode_image(COLOR_QUADRANTS, format_name))
    for offset, value in changes:
        data[offset % len(data)] = value
    try:
        outcome = open_picture(bytes(data), 1_000_000).opaque(32).shape[2]
    except FivesightError as error:
        outcome = error.status
    assert outcome in (3, 413, 415, 422)


@pytest.mark.filterwarnings("ignore")
def test_gif_with_oversized_canvas_is_rejected():
    data = bytearray(encode_image(COLOR_QUADRANTS, "GIF", disposal=2))
    data[6:10] = (20_000).to_bytes(2, "little") * 2
    with pytest.raises(ImageTooLargeError):
        open_picture(bytes(data))


@pytest.mark.filterwarnings("ignore")
def test_tiff_with_oversized_tiles_is_rejected():
    data = encode_image(
        COLOR_QUADRANTS, "TIFF", tiffinfo={0xFDE8: 20_000, 0xFDE9: 20_000}
    )  # Pillow does not write tile sizes
    data = data.replace(b"\xe8\xfd", b"\x42\x01").replace(b"\xe9\xfd", b"\x43\x01")
    with pytest.raises(ImageTooLargeError):
        open_picture(data)


def test_edge_over_65535_pixels_is_rejected():
    with pytest.raises(ImageTooLargeError, match="65,535"):
        open_picture(encode_image(np.zeros((70_000, 1), np.uint8)))


def test_jpeg_with_too_many_scans_is_rejected():
    data = encode_image(COLOR_QUADRANTS, "JPEG", progressive=True)
    last_scan = data[data.rindex(b"\xff\xda") : -2]
    with pytest.raises(CorruptImageError, match="scans"):
        open_picture(data[:-2] + last_scan * 200 + data[-2:])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("format_name", FORMAT_NAMES)
def test_max_pixels_is_inclusive(format_name):
    data = encode_image(COLOR_QUADRANTS, format_name)
    assert open_picture(data, max_pixels=96 * 64).size == (96, 64)
    with pytest.raises(ImageTooLargeError, match="megapixels"):
        open_picture(data, max_pixels=96 * 64 - 1)


@given(st.integers(1, 40), st.integers(1, 40), st.sampled_from([(), (3,), (4,)]))
def test_png_round_trip_is_lossless(height, width, channels):
    pixels = np.random.default_rng(0).integers(0, 256, (height, width, *channels), np.uint8)
    assert np.array_equal(open_picture(encode_image(pixels, dpi=(300, 300))).decode(FULL_SIZE), pixels)


@pytest.mark.parametrize("offset", [18, 41], ids=["header", "pixels"])
def test_corrupt_png_is_rejected(offset):
    data = bytearray(encode_image(COLOR_QUADRANTS))
    data[offset] ^= 0xFF
    with pytest.raises(CorruptImageError):
        open_picture(bytes(data)).decode(FULL_SIZE)


def test_xmp_orientation_is_applied():
    text = PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", '<x tiff:Orientation="6"/>')
    assert (
        compute_mean_absolute_error(
            open_picture(encode_image(np.rot90(COLOR_QUADRANTS).copy(), pnginfo=text)).opaque(FULL_SIZE),
            COLOR_QUADRANTS,
        )
        == 0
    )
