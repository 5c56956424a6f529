"""The template editor, and the whole job from scans to a corrected spreadsheet."""

import json

import openpyxl
import pytest
from playwright.sync_api import expect

from tests.support.browser import (
    BATCH_TIMEOUT_MS,
    PHONE_OPTIONS,
    SCAN_INPUT_LABEL,
    assert_accessible,
    click_button,
    click_image_point,
    create_api_key,
    download_file,
    make_upload,
    read_upload,
    select_files,
    submit_dialog,
)
from tests.support.form_images import (
    DEFINITION,
    FIELD_RECTANGLES,
    MISCOUNTED_SCAN_NUMBER,
    SCAN_COUNT,
    render_form,
    write_scans,
)
from tests.support.images import encode_image

FORM = encode_image(render_form())
FORM_WIDTH = 940
TEMPLATE_ROUTE = "/v1/templates/visitors"


@pytest.fixture
def key(server):
    return create_api_key(server)


@pytest.fixture
def api(server, key):
    with server.create_client(key) as client:
        yield client


@pytest.fixture
def stored_template(api):
    definition = {"fields": DEFINITION["fields"][:3], "checks": DEFINITION["checks"][:1]}
    api.put(TEMPLATE_ROUTE, files={"file": FORM}, data={"definition": json.dumps(definition)}).raise_for_status()


def drag_on_image(page, start, end):
    """Drag the mouse between two pixels of the reference image."""
    bounds = page.locator(".zoom-stage").bounding_box()
    scale = bounds["width"] / FORM_WIDTH
    page.mouse.move(bounds["x"] + scale * start[0], bounds["y"] + scale * start[1])
    page.mouse.down()
    page.mouse.move(bounds["x"] + scale * end[0], bounds["y"] + scale * end[1], steps=3)
    page.mouse.up()


def test_twelve_scans_become_corrected_xlsx_with_new_template(server, open_page, key, tmp_path):
    page = open_page(server, "/", key)
    select_files(page, SCAN_INPUT_LABEL, *map(read_upload, write_scans(tmp_path / "scans")))
    click_button(page, "Make a template")
    expect(page.get_by_role("button", name="Add proposed field 1", exact=True)).to_be_visible()
    for name in ("morning", "evening", "total"):
        left, top, right, bottom = FIELD_RECTANGLES[name]
        click_image_point(page.locator(".zoom-stage"), FORM_WIDTH, (left + right) / 2, (top + bottom) / 2)
        page.keyboard.type(f"{name}\n")
    click_button(page, "Add a check")
    page.keyboard.type("total = morning + night")
    expect(page.get_by_text("no field is named 'night'")).to_be_visible()
    assert_accessible(page)
    page.get_by_label("Check 1", exact=True).fill("total = morning + evening")
    page.get_by_label("Template name").fill("visitors")
    click_button(page, "Save template")

    expect(page.get_by_role("columnheader", name="total")).to_be_visible()
    expect(page.get_by_text(f"on {SCAN_COUNT} pages, 3 to check")).to_be_visible(timeout=BATCH_TIMEOUT_MS)
    expect(page.get_by_alt_text(f"scan{MISCOUNTED_SCAN_NUMBER}.png")).to_be_visible()
    assert_accessible(page)
    page.keyboard.type("\n\n177\n")
    expect(page.get_by_text("No cell is flagged")).to_be_visible()
    with download_file(page, "Download XLSX").open("rb") as file:
        header, *rows = openpyxl.load_workbook(file).active.values
    assert header == ("file", "page", "morning", "evening", "total", "checks", "note")
    assert rows == [(f"scan{number}.png", 1, 42, 135, 177, "passed", None) for number in range(1, SCAN_COUNT + 1)]


def test_fields_are_drawn_moved_and_resized_by_mouse_and_keyboard(server, open_page, key, api):
    page = open_page(server, "/#read/templates", key)
    page.set_viewport_size({"width": 1280, "height": 1300})
    select_files(page, "Choose one copy of a form", make_upload("form.png", FORM))
    expect(page.get_by_role("button", name="Add proposed field 1", exact=True)).to_be_visible()
    drag_on_image(page, (100, 400), (300, 450))
    page.keyboard.type("net pay\n")
    drag_on_image(page, (200, 425), (220, 455))
    drag_on_image(page, (320, 480), (360, 500))  # the bottom right handle
    page.get_by_label("Pattern").fill("d{5}")
    page.get_by_role("button", name="Add a field").press("Enter")
    for key_name in ("ArrowRight", "Control+ArrowDown", "Shift+ArrowLeft", "Enter"):
        page.keyboard.press(key_name)
    page.keyboard.type("stock\n")
    page.get_by_label("A table").check()
    page.get_by_label("Rows").fill("3")
    click_button(page, "Add column totals of stock")
    click_button(page, "Delete field")
    click_button(page, "Undo")
    page.get_by_label("Template name").fill("visitors")
    click_button(page, "Save template")
    expect(page.get_by_label("Each page is")).to_have_value("template:visitors")

    definition = api.get(TEMPLATE_ROUTE).json()["definition"]
    field, table = definition["fields"]
    assert (field["name"], field["pattern"]) == ("net pay", "d{5}")
    assert field["box"] == pytest.approx({"x": 120, "y": 430, "width": 240, "height": 70}, abs=3)
    assert table["box"] == pytest.approx({"x": 122, "y": 520, "width": 238, "height": 70}, abs=3)
    assert (table["row_count"], table["column_count"], definition["checks"]) == (3, 2, ["column_totals(stock)"])


def test_stored_template_is_edited_and_deleted_on_phone(server, open_page, key, api, stored_template):
    page = open_page(server, "/#read/templates", key, color_scheme="dark", **PHONE_OPTIONS)
    expect(page.get_by_text("3 fields, 1 check")).to_be_visible()
    assert_accessible(page)
    click_button(page, "Edit")
    click_button(page.get_by_role("list", name="Fields"), "total")
    page.get_by_label("Field name").fill("both sessions")
    click_button(page, "Cancel")
    submit_dialog(page, "Cancel")
    assert_accessible(page)
    click_button(page, "Save template")
    expect(page.get_by_role("button", name="Read copies")).to_be_visible()
    assert api.get(TEMPLATE_ROUTE).json()["definition"]["checks"] == ['"both sessions" = morning + evening']
    click_button(page, "Delete")
    submit_dialog(page, "Delete")
    expect(page.get_by_text("There are no templates yet.")).to_be_visible()


def test_corrections_outlast_change_of_template(server, open_page, key, api, stored_template):
    page = open_page(server, "/#read/templates", key)
    click_button(page, "Read copies")
    expect(page.get_by_label("Each page is")).to_have_value("template:visitors")
    select_files(page, SCAN_INPUT_LABEL, make_upload("form.png", FORM))
    expect(page.locator("#cell-input")).to_have_value("42")
    page.keyboard.type("43\n")
    download_file(page, "Download CSV")
    api.put(TEMPLATE_ROUTE, json={"definition": {"fields": DEFINITION["fields"][:1]}}).raise_for_status()
    page.reload()
    click_button(page, "Read again")
    submit_dialog(page, "Cancel")
    assert "form.png,1,43,135,177,failed" in download_file(page, "Download CSV").read_text().replace('"', "")


def test_saving_asks_before_replacing_newer_template(server, open_page, key, api, stored_template):
    page = open_page(server, "/#read/templates", key)
    click_button(page, "Edit")
    api.put(TEMPLATE_ROUTE, json={"definition": {"fields": DEFINITION["fields"][:1]}}).raise_for_status()
    click_button(page, "Save template")
    expect(page.get_by_role("dialog")).to_contain_text("no longer the one that you opened")
