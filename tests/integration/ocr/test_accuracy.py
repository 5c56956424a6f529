"""Accuracy on real handwriting, through HTTP. The limits are looser than the measured values: they detect a broken
pipeline, and must not select among retrained models."""

import pytest

from tests.support import reading
from tests.support.environment import require_directory
from training.data import public
from training.ocr import fields, real_datasets
from training.ocr.label_files import read_labels

REGRESSION_TEXTS = {
    "point-66.04.png": "66.04",
    "point-raised-29.14.png": "29.14",
    "point-leading-.2914.png": ".2914",
    "comma-29,14.png": "29,14",
    "date-24-12-2017.png": "24/12/2017",
    "two-numbers-29-14.png": "29 14",
    "boxes-117388.png": "117388",
    "circled-29.png": "29",
    "printed-label-2914.png": "2914",
    "sheet-on-desk-2914.png": "2914",
    "touching-2577.png": "2577",
    "real-354708745.png": "354708745",
    **{f"real-squared-paper-{digit}.png": digit for digit in "048"},
    "dash.png": "",
}


@pytest.fixture
def regression_files():
    """Maps the name of each file that was once misread to its bytes."""
    directory = require_directory("FIVESIGHT_TEST_FAULTS")
    return {file.name: file.read_bytes() for file in directory.iterdir() if file.is_file()}


@pytest.mark.parametrize(("name", "expected"), REGRESSION_TEXTS.items())
def test_regression_image_is_read_correctly(read, regression_files, name, expected):
    assert read(regression_files[name])["text"] == expected


@pytest.mark.parametrize("options", [{"threshold": 0}, {"pattern": "integer", "threshold": 0}])
def test_slash_like_one_is_decoded_as_digit(read, regression_files, options):
    assert read(regression_files["real-small-zeros-510006.png"], **options)["text"] == "510006"


def test_slash_like_one_is_correct_or_uncertain_by_default(read, regression_files):
    text = read(regression_files["real-small-zeros-510006.png"])["text"]
    assert text == "510006" or "?" in text


def test_second_tiff_page_is_read(read, regression_files):
    lines = read(regression_files["two-pages.tiff"])["lines"]
    assert [line["page"] for line in lines] == [1, 2]
    assert lines[1]["text"] == "5678"


@pytest.mark.parametrize("digit", "048")
def test_digit_classifier_ignores_squared_paper(client, regression_files, digit):
    response = client.post("/v1/digits/recognize", content=regression_files[f"real-squared-paper-{digit}.png"])
    assert response.json()["label"] == digit


def test_digit_classifier_rejects_dash_as_out_of_distribution(client, regression_files):
    prediction = client.post("/v1/digits/recognize", content=regression_files["dash.png"]).json()
    assert prediction["label"] is None
    assert prediction["reason"] == "unfamiliar"


def test_digit_classifier_abstains_on_circled_two_digit_number(client, regression_files):
    assert client.post("/v1/digits/recognize", content=regression_files["circled-29.png"]).json()["label"] is None


@pytest.mark.parametrize(
    ("load_dataset", "min_accuracy", "max_error_rate"),
    [
        (lambda: reading.load_labelled_set(read_labels(public.get_handwriting_path("pages"))), 0.75, 0.1),
        (lambda: reading.load_labelled_set(real_datasets.load_register_cells("validation")), 0.75, 0.12),
        (lambda: reading.load_labelled_set(real_datasets.load_cheque_amounts(test=False)), 0.6, 0.06),
        *(
            (lambda kind=kind: reading.generate_field_set(kind, 40, test=False), 0.75, 0.1)
            for kind in fields.FIELD_KINDS
        ),
    ],
    ids=["pages", "register cells", "cheques", *fields.FIELD_KINDS],
)
def test_line_accuracy_and_error_rate_are_within_limits(client, datasets, load_dataset, min_accuracy, max_error_rate):
    dataset = load_dataset()
    counts = dataset.score(reading.fetch_texts(client, dataset.files))
    assert counts.correct_count >= min_accuracy * counts.expected_count
    assert counts.wrong_count <= max_error_rate * counts.expected_count


def test_false_positive_rate_is_within_five_percent(client, datasets):
    for title, files in reading.load_negative_sets().items():
        texts = reading.fetch_texts(client, files[::2])
        assert sum(map(bool, texts)) <= 0.05 * len(texts), title
