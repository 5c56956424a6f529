import numpy as np
import pytest
from PIL import ExifTags, Image

from app.errors import CorruptImageError
from app.settings import Settings
from app.vision.decode import open_picture
from app.vision.documents import Document
from app.vision.formats import detect_format
from tests.support.environment import PROJECT_ROOT
from tests.support.images import encode_image
from tests.support.raw_files import encode_dng


@pytest.fixture(scope="module")
def rgb():
    with Image.open(PROJECT_ROOT / "samples/beach.jpg") as image:
        return np.asarray(image.resize((1200, 800)))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_preview_is_decoded_upright_at_full_size(rgb, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    expected = open_picture(encode_image(rgb, "JPEG", quality=95, exif=exif))
    actual = open_picture(encode_dng(rgb, has_preview=True, orientation=orientation))
    assert actual.orientation == orientation
    assert np.array_equal(actual.opaque(800), expected.opaque(800))


def test_file_with_only_thumbnail_is_developed(rgb):
    image = open_picture(encode_dng(rgb, has_preview=False, orientation=6))
    assert image.size == (800, 1200)
    assert np.corrcoef(image.opaque(800).ravel(), np.rot90(rgb, -1).ravel())[0, 1] > 0.97


def test_raw_file_is_one_page(rgb):
    assert Document(encode_dng(rgb, has_preview=True), Settings()).decode_next_page().size == (1200, 800)


def test_tiff_exported_from_camera_is_not_raw(rgb):
    assert detect_format(encode_image(rgb, "TIFF", tiffinfo={ExifTags.Base.Make: "NIKON"})) == "TIFF"


@pytest.mark.parametrize("signature", [b"II*\0\x10\0\0\0CR\x02\0", b"\0\0\0\x18ftypcrx ", b"FUJIFILMCCD-RAW ", b"IIRO"])
def test_corrupt_raw_file_is_rejected(signature):
    with pytest.raises(CorruptImageError, match="RAW"):
        open_picture(signature + bytes(1000))


def test_truncated_raw_file_is_rejected(rgb):
    with pytest.raises(CorruptImageError):
        open_picture(encode_dng(rgb, has_preview=False)[:100_000]).opaque(800)
