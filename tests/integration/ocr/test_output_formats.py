import base64
import csv
import io
import json

import numpy as np
import openpyxl
import pytest

from tests.integration.ocr.conftest import READ_ROUTE
from tests.support import page_images
from tests.support.api import assert_problem
from tests.support.images import encode_image

BATCH_ROUTE = f"{READ_ROUTE}/batch"


def encode_pages(*texts, file_format="TIFF"):
    return page_images.encode_document([page_images.render_lines(text) for text in texts], file_format)


def parse_csv(response):
    return list(csv.reader(response.raise_for_status().content.decode("utf-8-sig").splitlines()))


def parse_lines(response):
    return [json.loads(line) for line in response.raise_for_status().iter_lines()]


def test_csv_has_a_row_for_every_page(client):
    response = client.post(READ_ROUTE, params={"format": "csv"}, files={"file": ("é.tif", encode_pages("2027 48", ""))})
    assert parse_csv(response) == [
        ["file", "page", "column 1", "column 2", "note"],
        ["é.tif", "1", "2027", "48", ""],
        ["é.tif", "2", "", "", "no number was found (blank)"],
    ]
    assert response.headers["content-type"] == "text/csv; charset=utf-8"
    assert response.headers["content-disposition"].endswith("filename*=UTF-8''%C3%A9.csv")


@pytest.mark.parametrize("quarter_turns", [0, 1])
def test_csv_keeps_the_grid_of_a_table_below_a_title(client, quarter_turns):
    rows = [["12", "", "305"], ["48", "", "90"], ["260", "", "33"]]
    table = page_images.render_table(rows)
    title = page_images.create_blank_page(table.shape[1], 120)
    page_images.draw_handwriting(title, "2027", 70, 40)
    page = np.rot90(np.vstack([title, table]), quarter_turns)
    response = client.post(READ_ROUTE, params={"format": "csv"}, content=encode_image(page))
    assert [row[2:-1] for row in parse_csv(response)[1:]] == [["2027", "", ""], *rows]


@pytest.mark.parametrize("json_field", [None, "image", "file"])
def test_upload_without_a_filename_gets_default_names(client, samples, json_field):
    encoded_image = base64.b64encode(samples["number"]).decode()
    body = {"json": {json_field: encoded_image}} if json_field else {"content": samples["number"]}
    response = client.post(READ_ROUTE, params={"format": "csv"}, **body)
    assert parse_csv(response)[1] == ["file 1", "1", "2027", ""]
    assert response.headers["content-disposition"] == 'attachment; filename="numbers.csv"'


def test_batch_xlsx_has_a_row_for_a_failed_file(client):
    image = encode_image(page_images.render_lines("52.4 007"))
    response = client.post(
        BATCH_ROUTE, params={"format": "xlsx"}, files=[("file", ("a", b"text")), ("file", ("b", image))]
    )
    _, error_row, number_row = openpyxl.load_workbook(io.BytesIO(response.content)).active.values
    assert error_row[:2] == ("a", None)
    assert error_row[-1].startswith("not_an_image: The file is text")
    assert number_row == ("b", 1, 52.4, "007", None)


@pytest.mark.parametrize("output_format", ["csv", "xlsx", "jsonl"])
def test_error_on_the_first_page_is_a_problem_document(client, output_format):
    response = client.post(READ_ROUTE, params={"format": output_format}, content=b"%PDF-1.7\n1 0 obj")
    assert_problem(response, 422, "damaged_image")


def test_unknown_format_is_rejected(client, samples):
    response = client.post(READ_ROUTE, params={"format": "xls"}, content=samples["number"])
    assert_problem(response, 422, "bad_option", "`format`", "xlsx")


def test_jsonl_has_a_line_for_every_page(client):
    response = client.post(READ_ROUTE, params={"format": "jsonl"}, content=encode_pages("2027", "", "48"))
    assert [(line["page"], line["page_count"], line["text"], line["reason"]) for line in parse_lines(response)] == [
        (1, 3, "2027", None),
        (2, 3, "", "blank"),
        (3, 3, "48", None),
    ]
    assert response.headers["x-accel-buffering"] == "no"


def test_jsonl_error_after_the_first_page_is_the_last_line(client):
    data = encode_pages("2027", "48", "360", file_format="PDF")
    first_jpeg, second_jpeg, remainder = data.split(b"\xff\xda", 2)
    corrupt_data = first_jpeg + b"\xff\xda" + second_jpeg.replace(b"\xff\xd8", b"\0\0") + b"\xff\xda" + remainder
    page_line, error_line = parse_lines(client.post(READ_ROUTE, params={"format": "jsonl"}, content=corrupt_data))
    assert page_line["text"] == "2027"
    assert error_line["error"]["code"] == "damaged_image"
    assert "page 2" in error_line["error"]["detail"]


def test_batch_jsonl_continues_after_a_failed_file(client):
    files = [("file", ("a", b"text")), ("file", ("b", encode_pages("2027", "48")))]
    error_line, *page_lines = parse_lines(client.post(BATCH_ROUTE, params={"format": "jsonl"}, files=files))
    assert (error_line["filename"], error_line["error"]["code"]) == ("a", "not_an_image")
    assert [(line["filename"], line["file_index"], line["text"]) for line in page_lines] == [
        ("b", 1, "2027"),
        ("b", 1, "48"),
    ]


@pytest.mark.parametrize("route", [READ_ROUTE, BATCH_ROUTE])
def test_openapi_document_lists_the_formats(client, route):
    operation = client.get("/openapi.json").json()["paths"][route]["post"]
    (parameter,) = (parameter for parameter in operation["parameters"] if parameter["name"] == "format")
    assert parameter["schema"]["enum"] == ["json", "jsonl", "csv", "xlsx"]
    assert list(operation["responses"]["200"]["content"])[:3] == ["application/json", "application/jsonl", "text/csv"]
