"""The bundled models, through HTTP, on test data. These limits must not be used to choose among retrained models."""

import functools

import pytest

from tests.support import accuracy
from training.data import negatives

pytestmark = pytest.mark.usefixtures("datasets")


@pytest.fixture(scope="module")
def measure_test_split(client):
    return functools.cache(functools.partial(accuracy.evaluate_test_split, client))


@pytest.mark.parametrize(
    ("name", "min_accuracy"),
    {
        "mnist-cnn": 0.9945,
        "mnist-pso-cnn": 0.99,
        "corel-mobilenet": 0.975,
        "corel-dbm-svm": 0.9,
        "corel-qcnn": 0.92,
        "orl-erbf": 0.95,
        "orl-matrix-net": 0.95,
    }.items(),
)
def test_accuracy_matches_card(client, measure_test_split, name, min_accuracy):
    measured = measure_test_split(name)
    card = client.get(f"/v1/models/{name}").json()["metrics"]
    assert measured.accuracy >= min_accuracy
    assert measured.accuracy == pytest.approx(card["accuracy"], abs=0.005)
    # corel-mobilenet abstains on part of `africa` by design, so its limit of 97% is tested on the other nine classes.
    assert measured.labelled_rightly >= {"mnist-cnn": 0.99, "orl-erbf": 0.88}.get(name, 0.75)


@pytest.mark.parametrize(
    "name",
    [
        *("mnist-cnn", "mnist-pso-cnn", "corel-mobilenet", "corel-qcnn", "orl-erbf", "orl-matrix-net"),
        pytest.param("corel-dbm-svm", marks=pytest.mark.xfail(strict=True, reason="its error is 0.062")),
    ],
)
def test_confidence_is_calibrated(measure_test_split, name):
    assert measure_test_split(name).calibration_error < 0.05


def test_pen_scan_accuracy(client):
    measured = accuracy.evaluate_pen_scans(client)
    assert measured.accuracy >= 0.975
    assert measured.labelled_wrongly <= 0.015


def test_five_digit_numbers_are_read_exactly(client):
    """All 500 numbers of the results page, where the figure is 79.6%."""
    assert accuracy.measure_exact_match_rate(client, 500) >= 0.76


def test_default_photo_model_generalizes_to_other_sources(client):
    labelled_rightly, _, rejected_fraction = accuracy.evaluate_other_photos(client, "corel-mobilenet")
    assert labelled_rightly >= 0.83
    assert rejected_fraction >= 0.9


@pytest.mark.parametrize(
    ("name", "max_fraction"), {"corel-mobilenet": 0.005, "corel-dbm-svm": 0.05, "corel-qcnn": 0.05}.items()
)
def test_portraits_are_rejected(client, name, max_fraction):
    assert accuracy.measure_labelled_fraction(client, name, negatives.load_portraits(test=True)) <= max_fraction


@pytest.mark.xfail(strict=True, reason="9 of 265 photos (3.4%) get a label")
def test_everyday_photos_are_rejected(client):
    photos = negatives.load_everyday_photos(test=True)
    assert accuracy.measure_labelled_fraction(client, "corel-mobilenet", photos) <= 0.03


@pytest.mark.parametrize("name", ["ambulance", "trailer_truck", "beach_wagon", "bullet_train"])
def test_other_vehicles_get_no_label(client, datasets, name):
    photo = (datasets / "everyday-photos" / f"{name}.jpg").read_bytes()
    assert client.post("/v1/photos/classify", content=photo).json()["label"] is None


def test_classes_other_than_africa_keep_their_recall(client):
    _, recall = accuracy.measure_corel_recalls(client, "corel-mobilenet")
    assert recall >= 0.97


@pytest.mark.parametrize("pattern", ["lfw/strangers/*/*.jpg", "yale/*/*.gif"])
def test_orl_model_rejects_impostors(client, datasets, pattern):
    assert accuracy.measure_labelled_paths(client, "orl-erbf", sorted(datasets.glob(pattern))) <= 0.01


@pytest.mark.parametrize("name", ["corel-dbm-svm", "corel-qcnn"])
def test_published_methods_reject_most_out_of_distribution_photos(client, name):
    assert accuracy.evaluate_other_photos(client, name)[2] >= 0.7
