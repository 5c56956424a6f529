import base64

import cv2
import numpy as np
import pytest

from app.vision.decode import open_picture
from tests.support import accuracy, digit_images
from tests.support.digit_lines import render_digit_line
from tests.support.images import encode_image


@pytest.fixture
def recognize(client):
    return lambda data, **options: client.post("/v1/digits/recognize", content=data, params=options).json()


@pytest.mark.parametrize("scene", digit_images.DIGIT_RENDERERS)
def test_all_digits_are_recognized_in_scene(scene, recognize):
    labels = [
        recognize(digit_images.DIGIT_RENDERERS[scene](digit_images.render_digit_coverage(digit)))["label"]
        for digit in range(10)
    ]
    assert labels == list("0123456789")


def test_thin_stroke_in_2000_pixel_image_is_recognized(recognize):
    assert [
        recognize(encode_image(digit_images.blend_ink(digit_images.render_hairline_coverage(digit, 0))))["label"]
        for digit in "247"
    ] == list("247")


@pytest.mark.parametrize("blank", digit_images.BLANK_RENDERERS)
def test_blank_image_abstains_without_candidates(blank, recognize):
    prediction = recognize(digit_images.BLANK_RENDERERS[blank]())
    assert prediction["label"] is None
    assert prediction["reason"] == "blank"
    assert prediction["candidates"] == []


def test_noise_is_not_labelled(client, recognize):
    assert accuracy.measure_labelled_noise(client, count=20) <= 0.01
    assert recognize(encode_image(np.random.default_rng(0).integers(0, 256, (300, 300), np.uint8)))["label"] is None


def test_circled_digit_is_not_recognized_as_zero(recognize):
    images = [
        cv2.circle(
            digit_images.blend_ink(digit_images.pad_coverage(digit_images.render_digit_coverage(digit))),
            (162, 132),
            78,
            digit_images.BLUE,
            4,
        )
        for digit in "2357"
    ]
    assert [recognize(encode_image(image))["label"] for image in images] == list("2357")


def test_arrow_is_not_labelled(formats, recognize):
    assert recognize((formats / "heic/arrow.heic").read_bytes())["label"] is None


def test_photos_are_rejected_as_non_digits(datasets, recognize):
    photos = sorted(datasets.glob("corel1000/*/*7.jpg"))
    assert sum(recognize(path.read_bytes())["label"] is not None for path in photos) <= 0.02 * len(photos)


@pytest.mark.parametrize("text", ["2027", "11", "40"])
def test_multi_digit_image_abstains_with_hint_to_read_route(text, recognize):
    prediction = recognize(encode_image(render_digit_line(text, gaps=(10, 20))))
    assert prediction["label"] is None
    assert prediction["reason"] == "multiple_digits"
    assert "/v1/digits/read" in prediction["hint"]


def test_seen_option_returns_normalized_image(recognize):
    data_url = recognize(
        digit_images.DIGIT_RENDERERS["small in a corner"](digit_images.render_digit_coverage(0)), seen=True
    )["seen"]
    pixels = open_picture(base64.b64decode(data_url.removeprefix("data:image/png;base64,"))).decode(28)
    assert pixels.shape == (28, 28)
    assert max(cv2.boundingRect(pixels)[2:]) == 20
