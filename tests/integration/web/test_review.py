"""Reviewing scans in the grid. The read response is stubbed, and the server lays out, edits and exports it."""

import csv
import zipfile

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.support import page_images
from tests.support.browser import (
    BATCH_TIMEOUT_MS,
    PHONE_OPTIONS,
    SCAN_INPUT_LABEL,
    assert_accessible,
    click_button,
    click_image_point,
    download_file,
    intercept_requests,
    make_upload,
    respond_with_server_error,
    select_files,
    submit_dialog,
    wait_until,
)
from tests.support.readings import build_line, build_reading, build_table, rotate_reading
from training.ocr.label_files import read_labels

READ_URL = "**/v1/digits/read?*"
ONE_NUMBER = build_reading(lines=[build_line(("1?0", 60, 60, 0))])


@pytest.fixture
def open_review(server, open_page):
    """A function that opens the Scans screen with one file, for which the reader returns `reading`."""

    def open_stubbed_review(reading, layout="", **context_options):
        page = open_page(server, "/", **context_options)
        page.context.route(READ_URL, lambda route: route.fulfill(json=reading))
        page.get_by_label("Each page is").select_option(layout)
        select_files(page, SCAN_INPUT_LABEL, make_upload("a.png", b"stub"))
        expect(page.get_by_role("img", name="The cell on the page")).to_be_visible(timeout=BATCH_TIMEOUT_MS)
        return page

    return open_stubbed_review


def get_cell(page, text):
    return page.get_by_role("gridcell").filter(has=page.get_by_text(text, exact=True))


def enter_text(page, text, key="Enter"):
    """Type `text` into the current cell, press `key`, and wait for the result."""
    page.keyboard.type(text)
    page.keyboard.press(key)
    expect(page.locator(".review[aria-busy]")).to_have_count(0)


def read_csv_rows(path):
    return list(csv.reader(path.read_text("utf-8-sig").splitlines()))[1:]


def download_values(page):
    """Return the rows of the downloaded CSV, without `file`, `page` and `note`."""
    return [row[2:-1] for row in read_csv_rows(download_file(page, "Download CSV"))]


def test_enter_visits_flagged_cells_across_pages_and_keys_can_be_typed_ahead(open_review):
    lines = [build_line(("1?", 60, 60, 0), ("7", 400, 60, 1)), build_line(("5", 60, 60, 0), ("?4", 400, 60, 1), page=3)]
    page = open_review(build_reading(lines=lines, page_count=3))
    expect(page.get_by_text("on 3 pages, 2 to check")).to_be_visible()
    assert_accessible(page)
    page.keyboard.type("12\n34\n")
    expect(page.get_by_text("No cell is flagged")).to_be_visible()
    expect(page.get_by_alt_text("a.png, page 3")).to_be_visible()
    assert download_values(page) == [["12", "7"], ["", ""], ["5", "34"]]


def test_checks_update_while_typing_and_suggest_repair(open_review):
    rows = [["12", "30"], ["2?", "41"], ["20", "15"], ["57", "86"]]
    page = open_review(
        build_reading(tables=[build_table(rows)], image=page_images.render_table([["", ""]] * 4)), "columns"
    )
    checks = page.get_by_role("list", name="Checks")
    expect(checks.get_by_role("button", name="Use 25")).to_be_visible()
    page.keyboard.type("21")
    expect(checks).to_contain_text("off by 4")
    page.keyboard.press("Escape")
    click_button(checks, "Use 25")
    expect(checks).to_contain_text("Passed")
    expect(page.get_by_text("to check")).to_have_count(0)


def test_cells_are_joined_split_and_filled_and_page_removal_is_undone(open_review):
    tables = [build_table([["12", "34"], ["5678", ""]]), build_table([["9", ""]], page=2)]
    page = open_review(build_reading(tables=tables, page_count=2))
    click_button(page, "Join")
    get_cell(page, "5678").click()
    expect(page.locator("#cell-input")).to_have_value("5678")
    for key in ("F2", "ArrowLeft", "ArrowLeft"):
        page.keyboard.press(key)
    click_button(page, "Split")
    enter_text(page, "", "ArrowDown")
    enter_text(page, "", "ArrowRight")
    enter_text(page, "3", "ArrowDown")
    click_button(page, "Remove page")
    assert download_values(page) == [["1234", ""], ["56", "78"]]
    click_button(page, "Undo")
    assert download_values(page) == [["1234", ""], ["56", "78"], ["9", "3"]]


@pytest.mark.parametrize("is_rotated", [False, True])
def test_overlooked_number_in_one_column_gets_own_row(open_review, is_rotated):
    image = page_images.create_blank_page()
    reading = build_reading(lines=[build_line(("12", 60, 60, 0)), build_line(("48", 60, 160, 0))], image=image)
    page = open_review(rotate_reading(reading, image) if is_rotated else reading)
    click_image_point(page.locator(".zoom-stage"), 900, 110, 116)  # just below the first number
    expect(page.get_by_text("New number")).to_be_visible()
    enter_text(page, "305")
    assert download_values(page) == [["12"], ["305"], ["48"]]


@pytest.mark.parametrize("is_rotated", [False, True])
def test_joined_number_gives_upright_crop_of_both_parts(open_review, tmp_path, is_rotated):
    image = page_images.create_blank_page()
    image[60:104, 100:244] = 0  # The halves are blocks of different shades.
    image[60:104, 270:342] = 128
    reading = build_reading(lines=[build_line(("1371", 100, 60, 0), ("45", 270, 60, 1))], image=image)
    page = open_review(rotate_reading(reading, image) if is_rotated else reading)
    enter_text(page, "137145")
    get_cell(page, "45").click()
    expect(page.locator("#cell-input")).to_have_value("45")
    enter_text(page, "", "Delete")
    enter_text(page, "")
    zipfile.ZipFile(download_file(page, "Download 1 crop")).extractall(tmp_path)
    [crop] = read_labels(tmp_path / "crops")
    assert crop.lines == ("137145",)
    pixels = np.array(Image.open(crop.file).convert("L"))
    assert pixels[len(pixels) // 2, [3, 30, -30, -3]].tolist() == pytest.approx([245, 0, 128, 245], abs=10)


def test_text_that_is_no_number_is_refused(open_review):
    page = open_review(ONE_NUMBER)
    enter_text(page, "l8o")
    page.keyboard.press("Tab")
    expect(page.get_by_text("“l8o” is not a number")).to_be_visible()
    click_button(page, "Download CSV")
    expect(page.get_by_role("alert")).to_contain_text("was not saved")
    page.locator("#cell-input").press("Escape")
    assert download_values(page) == [["1?0"]]


def test_download_with_missing_files_asks_and_has_rows_for_them(open_review):
    page = open_review(ONE_NUMBER)
    pending_routes = intercept_requests(page, "/v1/digits/read")
    select_files(page, "Add files", make_upload("b.png", b"stub"), make_upload("c.png", b"stub"))
    wait_until(page, lambda: pending_routes)
    respond_with_server_error(pending_routes[0])
    wait_until(page, lambda: len(pending_routes) == 2)
    click_button(page, "Download CSV")
    expect(page.get_by_role("dialog")).to_contain_text("1 file is still being read. 1 file could not be read.")
    rows = read_csv_rows(download_file(page, "Download anyway"))
    assert [(row[0], row[-1][:20]) for row in rows[1:]] == [
        ("b.png", "Something went wrong"),
        ("c.png", "not read yet"),
    ]
    pending_routes[1].abort()


def test_work_survives_reload_until_cleared(open_review):
    page = open_review(ONE_NUMBER)
    enter_text(page, "180")
    download_file(page, "Download XLSX")
    page.reload()
    expect(page.get_by_alt_text("a.png")).to_be_visible()
    click_button(page, "Clear")
    submit_dialog(page, "Cancel")
    assert download_values(page) == [["180"]]
    click_button(page, "Clear")
    submit_dialog(page, "Clear")
    expect(page.locator("button[aria-disabled]")).to_have_count(0)
    page.reload()
    expect(page.get_by_text(SCAN_INPUT_LABEL)).to_be_visible()


def test_second_tab_takes_over_work_and_unread_files(open_review):
    first_tab = open_review(ONE_NUMBER)
    pending_routes = intercept_requests(first_tab, "/v1/digits/read")
    select_files(first_tab, "Add files", make_upload("b.png", b"stub"))
    wait_until(first_tab, lambda: pending_routes)
    second_tab = first_tab.context.new_page()
    second_tab.goto(first_tab.url)
    expect(second_tab.get_by_text("on 2 pages")).to_be_visible()
    enter_text(second_tab, "180")
    download_values(second_tab)
    click_button(first_tab, "Continue here")
    expect(get_cell(first_tab, "180")).to_be_visible()
    pending_routes[0].abort()


def test_dropped_directory_has_paths_in_natural_order(open_review, tmp_path):
    paths = ["scans/north/scan1.jpg", "scans/north/scan2.jpg", "scans/north/scan10.jpg", "scans/south/scan1.jpg"]
    for path in reversed(paths):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_bytes(b"stub")
    page = open_review(ONE_NUMBER)
    session = page.context.new_cdp_session(page)
    drag_data = {"items": [], "files": [str(tmp_path / "scans")], "dragOperationsMask": 1}
    for event_type in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": event_type, "x": 400, "y": 400, "data": drag_data})
    expect(page.get_by_text("on 5 pages")).to_be_visible()
    assert [row[0] for row in read_csv_rows(download_file(page, "Download CSV"))] == ["a.png", *paths]


def test_phone_has_numeric_keyboard_and_sign_keys(open_review):
    page = open_review(ONE_NUMBER, color_scheme="dark", **PHONE_OPTIONS)
    get_cell(page, "1?0").tap()
    expect(page.locator("#cell-input:focus")).to_have_attribute("inputmode", "decimal")
    page.get_by_role("button", name="Minus").tap()
    page.keyboard.type("180")
    page.get_by_role("button", name="Next", exact=True).tap()
    expect(get_cell(page, "-180")).to_be_visible()
    assert_accessible(page)


def test_long_ledger_renders_few_cells_and_edits_one_page(open_review):
    rows = [[str(100 * row + column) for column in range(20)] for row in range(40)]
    tables = [build_table(rows, page=number) for number in range(1, 6)]
    tables[-1]["cells"][-1]["text"] = "39?9"
    page = open_review(build_reading(tables=tables, page_count=5))
    expect(page.get_by_text("4,000 numbers on 5 pages, 1 to check")).to_be_visible()
    expect(get_cell(page, "39?9")).to_be_in_viewport()
    assert page.get_by_role("gridcell").count() < 1000
    with page.expect_request("**/v1/digits/review") as request:
        enter_text(page, "3919")
    assert len(request.value.post_data_json["files"][0]["reading"]["tables"]) == 1
    assert download_values(page) == rows * 5
