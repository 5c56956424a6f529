import pytest
from PIL import Image


@pytest.fixture(autouse=True, scope="module")
def restore_pillow_pixel_limit():
    """`open_picture` sets Pillow's global limit from `max_pixels`, which some of these tests make tiny."""
    max_image_pixels = Image.MAX_IMAGE_PIXELS
    yield
    Image.MAX_IMAGE_PIXELS = max_image_pixels
