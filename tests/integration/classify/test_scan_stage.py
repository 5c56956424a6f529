"""The first stage of `mnist-cnn`, which takes small scans of plain paper without the main pre-processing."""

import cv2
import numpy as np
import pytest

from app.errors import FivesightError
from app.runtime.classifier import Options
from app.runtime.model_directories import BUNDLED_MODELS_DIRECTORY
from app.vision.abstention import AbstentionError
from app.vision.decode import Picture
from app.vision.digits.plain_paper import reduce_plain_scan
from app.vision.encode import encode_png, encode_png_data_url
from tests.support.loaders import open_classifier


@pytest.fixture(scope="module")
def model():
    return open_classifier(BUNDLED_MODELS_DIRECTORY / "mnist-cnn")


def render_scan(text, edge=96):
    page = np.full((edge, edge), 240, np.uint8)
    return cv2.putText(page, text, (14, 70), cv2.FONT_HERSHEY_SIMPLEX, 1.8, 60, 2, cv2.LINE_AA)


def is_from_first_stage(prediction, scan):
    return prediction["seen"] == encode_png_data_url(reduce_plain_scan(Picture.from_pixels(scan)))


def test_plain_scan_is_labelled_by_first_stage(model):
    scan = render_scan("3")
    prediction = model.predict(Picture.from_pixels(scan), Options(seen=True))
    assert prediction["label"] == "3"
    assert is_from_first_stage(prediction, scan)


@pytest.mark.parametrize("threshold", [None, 0])
def test_two_digits_reach_main_graph_at_any_threshold(model, threshold):
    scan = render_scan("47", edge=120)
    prediction = model.predict(Picture.from_pixels(scan), Options(threshold=threshold))
    assert prediction == model.predict(Picture.from_pixels(np.pad(scan, 100, "edge")), Options(threshold=threshold))


@pytest.mark.parametrize(
    "image",
    [
        pytest.param(~render_scan("3"), id="light on dark"),
        pytest.param(cv2.line(render_scan("3"), (0, 80), (96, 80), 90), id="ruled"),
        pytest.param(np.dstack([render_scan("3")] * 3 + [~render_scan("3")]), id="transparent"),
        pytest.param(render_scan("3", edge=400), id="large"),
    ],
)
def test_other_images_get_main_preprocessing(model, image):
    with pytest.raises(AbstentionError):
        reduce_plain_scan(Picture.from_pixels(image))
    assert model.predict(Picture.from_pixels(image), Options())["label"] == "3"


def test_batch_keeps_order_across_stages(model):
    files = [encode_png(image) for image in (~render_scan("2"), render_scan("3"), render_scan("7", edge=400))]
    error, *predictions = model.predict_batch([b"text", *files], Options())
    assert isinstance(error, FivesightError)
    assert [prediction["label"] for prediction in predictions] == ["2", "3", "7"]
