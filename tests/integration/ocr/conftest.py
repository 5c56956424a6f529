import numpy as np
import pytest

from tests.support.images import encode_image

READ_ROUTE = "/v1/digits/read"


@pytest.fixture
def read(client):
    """Return a function that posts `image` (an array or encoded bytes) with query `options` and returns the JSON."""

    def post_image(image, **options):
        data = encode_image(image) if isinstance(image, np.ndarray) else image
        return client.post(READ_ROUTE, content=data, params=options).raise_for_status().json()

    return post_image
