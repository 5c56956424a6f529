"""Reading with a template and with totals, and reviewing the result, through the server."""

import csv
import io
import json

import numpy as np
import openpyxl
import pytest

from tests.support.api import assert_problem
from tests.support.form_images import (
    DEFINITION,
    FIELD_RECTANGLES,
    OTHER_LABELS,
    TABLE,
    VALUES,
    cover_rectangle,
    photograph_page,
    render_form,
)
from tests.support.forms import index_values, load_form_set
from tests.support.images import encode_image
from tests.support.page_images import create_blank_page, encode_document, render_table

READ_ROUTE = "/v1/digits/read"
REVIEW_ROUTE = "/v1/digits/review"
TEMPLATE = {"template": "visitors"}
CELL_NAMES = [f"stock[{row},{column}]" for row in (1, 2, 3) for column in (1, 2, 3)]
EXPECTED_TEXTS = {**VALUES, "morning": "42", **dict(zip(CELL_NAMES, np.ravel(TABLE).tolist(), strict=True))}


@pytest.fixture(scope="module")
def keyed_client(server):
    """A client whose collection has the template `visitors`. Its reference is a copy with other values."""
    reference = render_form({"morning": "888", "evening": "1", "total": "889", "price": "3"}, [["6"] * 3] * 3)
    with server.create_client((server.log_path.parent / "api-key").read_text().strip()) as client:
        body = {"files": {"file": encode_image(reference)}, "data": {"definition": json.dumps(DEFINITION)}}
        client.put("/v1/templates/visitors", **body).raise_for_status()
        yield client
        client.delete("/v1/templates/visitors").raise_for_status()


@pytest.fixture(scope="module")
def read_form(keyed_client):
    def post_page(page):
        return keyed_client.post(READ_ROUTE, content=encode_image(page), params=TEMPLATE).raise_for_status().json()

    return post_page


@pytest.fixture(scope="module")
def miscounted_reading(read_form):
    return read_form(render_form({**VALUES, "total": "178"}))


def get_texts(reading):
    return {name: value["text"] for name, value in index_values(reading["forms"][0]).items()}


def get_statuses(reading):
    return {name: value["status"] for name, value in index_values(reading["forms"][0]).items()}


def correct_total(reading, text):
    """Return the body of a review in which the field `total` of `reading` is `text`."""
    corrected = json.loads(json.dumps(reading))
    index_values(corrected["forms"][0])["total"]["text"] = text
    return {"files": [{"file": "a.png", "reading": corrected}, {"file": "b.png", "note": "not read"}]}


@pytest.mark.parametrize(("angle", "page_angle"), [(20, 0), (190, 180), (250, 270)])
def test_photo_at_any_angle_gives_fields_and_uneven_table(read_form, angle, page_angle):
    reading = read_form(photograph_page(render_form(), angle))
    assert get_texts(reading) == EXPECTED_TEXTS
    assert [check["passed"] for check in reading["forms"][0]["checks"]] == [True] * 4
    assert reading["pages"][0]["angle"] == page_angle
    top_left, top_right, *_ = (complex(*corner) for corner in reading["forms"][0]["fields"][0]["corners"])
    assert np.angle(top_right - top_left, deg=True) % 360 == pytest.approx(angle, abs=4)


def test_field_box_is_in_page_pixels(read_form):
    box = read_form(np.pad(render_form(), ((50, 0), (100, 0)), "edge"))["forms"][0]["fields"][0]["box"]
    assert box == pytest.approx({"x": 720, "y": 270, "width": 240, "height": 75}, abs=3)


def test_blank_copy_and_padding_are_empty(read_form):
    assert set(get_statuses(read_form(render_form({"morning": "×××", "evening": "---"}, []))).values()) == {"empty"}


@pytest.mark.parametrize("page", [render_form(labels=OTHER_LABELS), create_blank_page()], ids=["same grid", "blank"])
def test_page_of_another_form_gives_no_values(read_form, page):
    reading = read_form(page)
    assert reading["forms"] == [{"page": 1, "aligned": False, "fields": [], "checks": []}]
    assert reading["text"] == ""


def test_covered_fields_are_unreadable(read_form):
    page = cover_rectangle(render_form(), FIELD_RECTANGLES["morning"], 245, margin=-4)
    page = cover_rectangle(page, FIELD_RECTANGLES["price"], 120, margin=-4)
    page = cover_rectangle(page, (610, 330, 700, 425), 245)  # the first digit of `evening`
    statuses = get_statuses(read_form(page))
    assert [name for name, status in statuses.items() if status == "unreadable"] == ["morning", "evening", "price"]


def test_cut_off_cells_are_unreadable(read_form):
    statuses = get_statuses(read_form(render_form()[:985]))
    assert [name for name, status in statuses.items() if status == "unreadable"] == CELL_NAMES[-3:]


def test_failed_check_lists_its_cells_and_keeps_their_text(miscounted_reading):
    check = miscounted_reading["forms"][0]["checks"][0]
    assert (check["expression"], check["passed"]) == ("total = morning + evening", False)
    assert check["cells"] == ["total", "morning", "evening"]
    assert get_texts(miscounted_reading)["total"] == "178"


def test_batch_csv_has_one_row_for_each_page_and_failed_file(keyed_client):
    document = encode_document([render_form(), create_blank_page()], "TIFF")
    files = [("file", ("scans.tif", document)), ("file", ("notes.txt", b"notes"))]
    response = keyed_client.post(f"{READ_ROUTE}/batch", files=files, params={**TEMPLATE, "format": "csv"})
    header, *rows = csv.reader(io.StringIO(response.content.decode("utf-8-sig")))
    assert header == ["file", "page", *EXPECTED_TEXTS, "checks", "note"]
    assert rows[0] == ["scans.tif", "1", *EXPECTED_TEXTS.values(), "passed", ""]
    assert rows[1] == ["scans.tif", "2", *[""] * 13, "failed", "the page does not match the template"]
    assert rows[2][:-1] == ["notes.txt", *[""] * 14, "failed"]


@pytest.mark.parametrize(("text", "status", "checks"), [("177", "ok", "passed"), ("l77", "uncertain", "failed")])
def test_review_repeats_checks_on_corrected_text(keyed_client, miscounted_reading, text, status, checks):
    result = keyed_client.post(REVIEW_ROUTE, json=correct_total(miscounted_reading, text), params=TEMPLATE).json()
    cells = dict(zip(result["header"], result["rows"][0]["cells"], strict=True))
    assert get_statuses(result["files"][0]["reading"])["total"] == status
    assert cells["checks"]["text"] == checks
    assert (cells["total"]["text"], cells["total"]["source"]) == (text, "/forms/0/fields/2")
    assert cells["total"]["needs_review"] == (checks == "failed")


def test_review_with_definition_needs_no_key_and_applies_edit(client, miscounted_reading):
    edit = {"action": "set", "row": 0, "column": 4, "text": "177"}
    body = {"files": [{"file": "a.png", "reading": miscounted_reading, "edit": edit}], "definition": DEFINITION}
    result = client.post(REVIEW_ROUTE, json=body).json()
    assert [check["passed"] for check in result["checks"]] == [True] * 4
    assert result["edited_cells"] == [{"row": 0, "column": 4}]


def test_review_exports_xlsx_with_failed_cells_colored(keyed_client, miscounted_reading):
    body = correct_total(miscounted_reading, "179")
    response = keyed_client.post(REVIEW_ROUTE, json=body, params={**TEMPLATE, "format": "xlsx"})
    worksheet = openpyxl.load_workbook(io.BytesIO(response.content)).active
    assert [cell.value for cell in worksheet[2][:6]] == ["a.png", 1, 42, 135, 179, 26.5]
    assert [cell.column_letter for cell in worksheet[2] if cell.fill.patternType] == ["C", "D", "E", "P"]
    assert worksheet["Q3"].value == "not read"


def test_review_rejects_fields_of_another_template(keyed_client, miscounted_reading):
    body = correct_total(miscounted_reading, "177")
    body["files"][0]["reading"]["forms"][0]["fields"].pop()
    assert_problem(keyed_client.post(REVIEW_ROUTE, json=body, params=TEMPLATE), 422, "bad_option", "Read the file")


def test_plain_table_totals_fail_until_corrected(client, read):
    reading = read(render_table([["12", "30"], ["25", "41"], ["20", "15"], ["57", "85"]]), totals="columns")
    assert [check["passed"] for check in reading["totals"][0]["checks"]] == [True, False]
    body = {"files": [{"file": "a.png", "reading": reading}]}
    assert "failed: table[4,2]" in client.post(f"{REVIEW_ROUTE}?totals=columns&format=csv", json=body).text
    reading["tables"][0]["cells"][-1]["text"] = "86"
    result = client.post(f"{REVIEW_ROUTE}?totals=columns", json=body).json()
    assert [cell["text"] for cell in result["rows"][-1]["cells"]] == ["a.png", "1", "57", "86", ""]
    reading["tables"][0]["cells"].pop()
    assert_problem(client.post(REVIEW_ROUTE, json=body), 422, "bad_option", "row by row")


def test_template_excludes_totals(keyed_client):
    response = keyed_client.post(
        READ_ROUTE, content=encode_image(create_blank_page()), params={**TEMPLATE, "totals": "rows"}
    )
    assert_problem(response, 422, "bad_option", "totals")


def test_proposed_fields_are_the_boxes_and_table_of_filled_copy(client):
    fields = client.post("/v1/digits/fields", content=encode_image(render_form())).json()["fields"]
    assert [field.get("row_count") for field in fields] == [None] * 4 + [3]
    for field, expected in zip(fields, DEFINITION["fields"], strict=True):
        assert field["box"] == pytest.approx(expected["box"], abs=8)


def test_similar_edition_is_not_aligned(keyed_client, datasets):
    forms = {form.name: form for form in load_form_set("rainfall-ten-year")}
    form = forms["rainfall-1890"]
    parts = {"file": form.reference.read_bytes(), "definition": json.dumps(form.definition).encode()}
    keyed_client.put("/v1/templates/rainfall", files=parts).raise_for_status()
    response = keyed_client.post(
        f"{READ_ROUTE}?template=rainfall", content=forms["rainfall-1900"].reference.read_bytes()
    )
    keyed_client.delete("/v1/templates/rainfall").raise_for_status()
    assert not response.json()["forms"][0]["aligned"]


def test_field_of_handwritten_crosses_is_empty(keyed_client, datasets):
    [form] = load_form_set("tally-scans")
    parts = {"file": form.reference.read_bytes(), "definition": json.dumps(form.definition).encode()}
    keyed_client.put("/v1/templates/tally", files=parts).raise_for_status()
    response = keyed_client.post(f"{READ_ROUTE}?template=tally", content=form.reference.read_bytes())
    keyed_client.delete("/v1/templates/tally").raise_for_status()
    assert get_statuses(response.json())["invalid"] == "empty"
