import base64
import io
import socket
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from tests.support import digit_images
from tests.support.api import assert_problem
from tests.support.costly_files import make_png_chunk
from tests.support.images import encode_image

DIGITS_ROUTE = "/v1/digits/recognize"
UPLOAD_ROUTES = [
    DIGITS_ROUTE,
    "/v1/photos/classify",
    "/v1/faces/identify",
    "/v1/digits/read",
    "/v1/models/corel-dbm-svm/predict",
]


def build_png_stub(size):
    """Return a tiny PNG whose header declares `size` x `size` pixels."""
    header = make_png_chunk(b"IHDR", struct.pack(">IIBBBBB", size, size, 8, 2, 0, 0, 0))
    return (
        b"\x89PNG\r\n\x1a\n"
        + header
        + make_png_chunk(b"IDAT", zlib.compress(bytes(100)))
        + make_png_chunk(b"IEND", b"")
    )


# Each value maps image bytes to the keyword arguments of `client.post`.
UPLOAD_ENCODINGS = {
    "raw": lambda data: {"content": data},
    **{
        f"raw as {media_type}": lambda data, media_type=media_type: {
            "content": data,
            "headers": {"Content-Type": media_type},
        }
        for media_type in ("application/json", "application/x-www-form-urlencoded", "multipart/form-data", "image/gif")
    },
    "chunked": lambda data: {"content": iter([data[:100], data[100:]])},
    "multipart": lambda data: {"files": {"file": ("일곱 Zoë.txt", data, "text/plain")}},
    "multipart with no file name": lambda data: {"files": {"file": (None, data)}, "data": {"note": "x"}},
    "base64": lambda data: {"json": {"image": base64.b64encode(data).decode()}},
    "base64 in lines": lambda data: {"json": {"image": base64.encodebytes(data).decode()}},
    "URL-safe base64": lambda data: {"json": {"image": base64.urlsafe_b64encode(data).decode().rstrip("=")}},
    "a data URL": lambda data: {"json": {"image": "data:image/png;base64," + base64.b64encode(data).decode()}},
    "JSON with a byte order mark and no type": lambda data: {
        "content": b'\xef\xbb\xbf{"image":"%s"}' % base64.b64encode(data)
    },
}


@pytest.mark.parametrize("encoding", UPLOAD_ENCODINGS)
def test_every_upload_encoding_gives_same_prediction(client, samples, encoding):
    prediction = client.post(DIGITS_ROUTE, **UPLOAD_ENCODINGS[encoding](samples["seven"])).json()
    assert prediction["label"] == "7"
    assert prediction == client.post(DIGITS_ROUTE, content=samples["seven"]).json()


@pytest.mark.parametrize(
    ("mode", "image_format"),
    [
        ("L", "PNG"),
        ("P", "GIF"),
        ("1", "TIFF"),
        ("I;16", "PNG"),
        ("CMYK", "JPEG"),
        ("RGBA", "WEBP"),
        ("RGB", "HEIF"),
        ("RGB", "AVIF"),
    ],
)
def test_every_image_format_and_mode_gives_same_label(client, samples, mode, image_format):
    image = Image.open(io.BytesIO(samples["seven"]))
    if mode == "I;16":
        image = Image.fromarray(np.asarray(image.convert("L")) * np.uint16(257))
    else:
        image = image.convert("RGB").convert(mode, dither=Image.Dither.NONE)
    assert client.post(DIGITS_ROUTE, content=encode_image(image, image_format)).json()["label"] == "7"


@pytest.mark.parametrize("route", UPLOAD_ROUTES)
@pytest.mark.parametrize("shape", [(1, 1), (1, 2000), (2000, 1), (9, 3000), (6000, 8000)])
def test_extreme_image_dimensions_are_accepted(client, route, shape):
    pixels = np.resize(np.arange(251, dtype=np.uint8), shape[1])[None].repeat(shape[0], axis=0)
    assert client.post(route, content=encode_image(pixels[:2, :2])).status_code == 200
    assert client.post(route, content=encode_image(pixels, "JPEG")).status_code == 200


@pytest.mark.parametrize("route", UPLOAD_ROUTES)
def test_invalid_image_gets_specific_error_and_next_request_succeeds(client, samples, route):
    assert_problem(client.post(route), 400, "empty_request", "empty")
    assert_problem(client.post(route, files={"file": ("a.png", b"")}), 400, "empty_request", "empty")
    assert_problem(client.post(route, content=b"Dear Sir,\n"), 415, "not_an_image", "text")
    assert_problem(client.post(route, content=samples["beach"][:3000]), 422, "damaged_image", "cut off")
    assert_problem(client.post(route, content=samples["beach"][:40]), 422, "damaged_image", "cut off")
    assert_problem(client.post(route, content=build_png_stub(20000)), 413, "image_too_large", "120 megapixels")
    assert client.post(route, content=samples["seven"]).status_code == 200


@pytest.mark.parametrize(
    ("request_arguments", "expected_detail"),
    [
        ({"content": b'{"image": '}, "JSON"),
        ({"json": ["x"]}, "object"),
        ({"json": {"image": 7}}, "string"),
        ({"json": {"image": [[0.5] * 224] * 224}}, "not as pixels"),
        ({"json": {"image": "n*t base64"}}, "base64"),
        ({"json": {"image": "http://127.0.0.1/seven.png"}}, "fetches nothing"),
        ({"files": {"picture": b"x"}}, "`file`"),
        ({"files": [("file", b"x"), ("file", b"y")]}, "batch"),
        ({"content": b"--b\r\nContent-Dis", "headers": {"Content-Type": "multipart/form-data; boundary=b"}}, "cut off"),
        ({"content": b"--b\r\n", "headers": {"Content-Type": "multipart/form-data"}}, "boundary"),
    ],
)
def test_malformed_body_gets_400_with_its_cause(client, request_arguments, expected_detail):
    assert_problem(client.post(DIGITS_ROUTE, **request_arguments), 400, "malformed_request", expected_detail)


def test_query_parameter_sent_as_form_field_is_rejected(client, samples):
    response = client.post(DIGITS_ROUTE, files={"file": samples["seven"]}, data={"model": "x"})
    assert_problem(response, 422, "bad_option", "?model=")


def test_route_rejects_only_its_own_query_parameters_as_form_fields(client, samples):
    def post_form(route, **fields):
        return client.post(route, files={"file": samples["seven"]}, data=fields)

    assert_problem(post_form("/v1/digits/read", pattern="0"), 422, "bad_option", "?pattern=")
    assert_problem(post_form("/v1/images/preview", side="64"), 422, "bad_option", "?side=")
    assert post_form(DIGITS_ROUTE, side="64", pattern="0").is_success
    assert post_form("/v1/models/mnist-cnn/predict", name="seven").is_success


def test_oversized_content_length_is_rejected_before_body_is_sent(server):
    with socket.create_connection(("127.0.0.1", server.port), timeout=10) as connection:
        connection.sendall(b"POST /v1/digits/recognize HTTP/1.1\r\nHost: localhost\r\nContent-Length: 40000000\r\n\r\n")
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_oversized_chunked_body_is_rejected(client):
    response = client.post(DIGITS_ROUTE, content=(bytes(1 << 20) for _ in range(33)))
    assert_problem(response, 413, "request_too_large", "32 MiB")


def test_batch_preserves_order_and_reports_errors_per_image(client, samples):
    files = [
        (f"{index}.png", encode_image(digit_images.blend_ink(digit_images.render_digit_coverage(index % 10))))
        for index in range(70)
    ]
    files[3] = ("notes.txt", b"notes")
    files[40] = ("truncated.jpg", samples["beach"][:3000])
    files[41] = ("", b"")
    results = client.post("/v1/models/mnist-cnn/batch", files=[("file", file) for file in files]).json()["results"]
    assert [result["filename"] or "" for result in results] == [name for name, _ in files]
    error_statuses = {index: result["error"]["status"] for index, result in enumerate(results) if "error" in result}
    assert error_statuses == {3: 415, 40: 422, 41: 400}
    labels = {index: result["prediction"]["label"] for index, result in enumerate(results) if "error" not in result}
    assert labels == {index: str(index % 10) for index in labels}


@pytest.mark.parametrize("encoding", ["raw", "multipart", "base64"])
def test_batch_accepts_single_image_in_any_encoding(client, samples, encoding):
    response = client.post("/v1/models/mnist-cnn/batch", **UPLOAD_ENCODINGS[encoding](samples["seven"]))
    (result,) = response.json()["results"]
    assert result["prediction"]["label"] == "7"


def test_json_batch_is_processed_and_validated(client, samples):
    def post_batch(images):
        return client.post("/v1/models/mnist-cnn/batch", json={"images": images})

    response = post_batch([base64.b64encode(data).decode() for data in (samples["seven"], b"notes")])
    valid, invalid = response.json()["results"]
    assert valid["prediction"]["label"] == "7"
    assert invalid["error"]["code"] == "not_an_image"
    for images in ([], "AAAA", [7]):
        assert_problem(post_batch(images), 400, "malformed_request", "`images`")
    assert_problem(post_batch(["AAAA"] * 257), 413, "batch_too_large", "256")


def test_multipart_batch_over_image_limit_is_rejected(client):
    response = client.post("/v1/models/mnist-cnn/batch", files=[("file", b"x")] * 257)
    assert_problem(response, 413, "batch_too_large", "256")


def test_concurrent_requests_receive_their_own_responses(client):
    def recognize_digit(index):
        """Return the predicted label, or the status code of an error. Every 11th image is truncated."""
        data = encode_image(
            digit_images.blend_ink(digit_images.render_digit_coverage(index % 10, size=60 + 30 * (index % 7)))
        )
        response = client.post(DIGITS_ROUTE, content=data[: len(data) // 2] if index % 11 == 0 else data)
        return response.json().get("label", response.status_code)

    expected = [422 if index % 11 == 0 else str(index % 10) for index in range(150)]
    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(recognize_digit, range(150))) == expected
