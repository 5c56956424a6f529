import io

import numpy as np
import pytest
from PIL import Image

from tests.support import page_images
from tests.support.api import assert_problem
from tests.support.decoding import COLOR_QUADRANTS, compute_mean_absolute_error, make_orientation_exif
from tests.support.images import encode_image

PREVIEW_ROUTE = "/v1/images/preview"


def parse_preview(response):
    """Return the decoded pixels, and [width, height, page count] of the source from the response headers."""
    assert response.headers["content-type"] == "image/jpeg", response.text
    dimensions = [int(response.headers[name]) for name in ("X-Image-Width", "X-Image-Height", "X-Page-Count")]
    return np.asarray(Image.open(io.BytesIO(response.content))), dimensions


@pytest.mark.parametrize("image_format", ["HEIF", "TIFF", "WEBP"])
def test_preview_applies_exif_orientation(client, image_format):
    pixels, dimensions = parse_preview(
        client.post(
            PREVIEW_ROUTE,
            content=encode_image(np.rot90(COLOR_QUADRANTS).copy(), image_format, exif=make_orientation_exif(6)),
        )
    )
    assert dimensions == [96, 64, 1]
    assert compute_mean_absolute_error(pixels, COLOR_QUADRANTS) < 12


def test_preview_is_downscaled_and_headers_report_original_size(client):
    data = encode_image(np.zeros((3000, 4000), np.uint8), "JPEG")
    pixels, dimensions = parse_preview(client.post(PREVIEW_ROUTE, files={"file": data}))
    assert pixels.shape == (960, 1280, 3)
    assert dimensions == [4000, 3000, 1]
    assert parse_preview(client.post(PREVIEW_ROUTE, content=data, params={"side": 100}))[0].shape == (75, 100, 3)
    assert_problem(client.post(PREVIEW_ROUTE, content=data, params={"side": 4000}), 422, "bad_option", "side")


@pytest.mark.parametrize(("image_format", "options"), [("PDF", {"resolution": 200}), ("TIFF", {})])
def test_preview_renders_requested_page_in_color(client, image_format, options):
    second_page = COLOR_QUADRANTS[::-1].repeat(3, axis=0).repeat(3, axis=1)
    data = page_images.encode_document([COLOR_QUADRANTS, second_page], image_format, **options)
    pixels, dimensions = parse_preview(client.post(PREVIEW_ROUTE, content=data, params={"page": 2}))
    assert dimensions == [288, 192, 2]
    assert compute_mean_absolute_error(pixels[:192, :288], second_page) < 12
    assert_problem(client.post(PREVIEW_ROUTE, content=data, params={"page": 3}), 422, "bad_option", "has 2")
