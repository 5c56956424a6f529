"""The route that writes predictions and corrections as a spreadsheet."""

import csv
import io

import openpyxl
import pytest

from tests.support.api import assert_problem

ROUTE = "/v1/photos/spreadsheet"
CANDIDATES = [{"label": "cat", "score": 0.75}, {"label": "dog", "score": 0.25}]
PREDICTION = {"model": "pets", "label": "cat", "confidence": 0.75, "reason": None, "candidates": CANDIDATES}


def read_xlsx(client, files):
    response = client.post(f"{ROUTE}?format=xlsx", json={"files": files}).raise_for_status()
    return openpyxl.load_workbook(io.BytesIO(response.content)).active


def test_each_file_has_row_with_its_correction_prediction_or_note(client):
    files = [
        {"file": "a.jpg", "prediction": PREDICTION},
        {"file": "b.jpg", "prediction": PREDICTION | {"label": None, "reason": "ambiguous"}},
        {"file": "c.jpg", "prediction": PREDICTION, "correction": "dog"},
        {"file": "d.jpg", "prediction": PREDICTION, "correction": None},
        {"file": "e.jpg", "prediction": PREDICTION | {"label": None, "reason": "blank", "candidates": []}},
        {"file": "f.jpg", "note": "This file is empty."},
    ]
    assert list(read_xlsx(client, files).values) == [
        ("file", "label", "source", "best_guess", "score", "note"),
        ("a.jpg", "cat", "model", "cat", 0.75, None),
        ("b.jpg", None, "model", "cat", 0.75, "ambiguous"),
        ("c.jpg", "dog", "user", "cat", 0.75, None),
        ("d.jpg", None, "user", "cat", 0.75, None),
        ("e.jpg", None, "model", None, None, "blank"),
        ("f.jpg", None, None, None, None, "This file is empty."),
    ]


def test_xlsx_stores_every_text_as_string(client):
    texts = ["=1+1", "{=1+1}", "007", "https://example.com", "<r>&</r>"]
    worksheet = read_xlsx(client, [{"file": text} for text in texts])
    cells = worksheet["A"][1:]
    assert [(cell.value, cell.data_type, cell.hyperlink) for cell in cells] == [(text, "s", None) for text in texts]


def test_csv_escapes_formulas(client):
    response = client.post(ROUTE, json={"files": [{"file": "=1+1", "correction": "@Zoë"}]})
    _, row = csv.reader(io.StringIO(response.content.decode("utf-8-sig")))
    assert row == ["'=1+1", "'@Zoë", "user", "", "", ""]


@pytest.mark.parametrize(
    ("body", "location"),
    [
        (b"\xff\xd8\xff", "body is invalid"),
        (b'{"files": [{}]}', "files.0.file"),
        (
            b'{"files": [{"file": "a", "prediction": {"model": "m", "label": null, "confidence": 0, "reason": null,'
            b' "candidates": [{"label": "cat", "score": NaN}]}}]}',
            "candidates.0.score",
        ),
    ],
)
def test_invalid_body_is_rejected(client, body, location):
    assert_problem(client.post(f"{ROUTE}?format=xlsx", content=body), 422, "bad_option", location)
