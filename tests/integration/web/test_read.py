"""Reading files on the Scans screen, the Draw screen, and the API reference."""

import csv
import shutil
import time

from playwright.sync_api import expect

from app.runtime.model_directories import BUNDLED_MODELS_DIRECTORY
from tests.support.browser import (
    PHONE_OPTIONS,
    SAMPLES,
    SCAN_INPUT_LABEL,
    assert_accessible,
    click_button,
    create_api_key,
    download_file,
    intercept_requests,
    make_upload,
    respond_with_server_error,
    run_copied_curl,
    select_files,
    submit_dialog,
    wait_until,
)
from tests.support.processes import start_fivesight


def test_csv_round_trips_file_names(server, open_page, samples):
    plain_names = ["9.41\u202fAM\u3000نیم\u200cفاصله 👩\u200d👧.png", "'t Hooft.png"]
    formula_names = ["'=a.png", "＝a.png"]
    page = open_page(server, "/")
    select_files(page, SCAN_INPUT_LABEL, *(make_upload(name, samples["seven"]) for name in plain_names + formula_names))
    expect(page.get_by_text("on 4 pages")).to_be_visible()
    rows = csv.DictReader(download_file(page, "Download CSV").read_text("utf-8-sig").splitlines())
    assert {row["file"] for row in rows} == {*plain_names, *("'" + name for name in formula_names)}


def test_failed_file_shows_own_error_and_can_be_retried(server, open_page, samples):
    page = open_page(server, "/")
    page.route("**/v1/digits/read?*", respond_with_server_error, times=1)
    select_files(
        page,
        SCAN_INPUT_LABEL,
        make_upload("a.png", samples["number"]),
        make_upload("empty.png", b""),
        make_upload("c.png", samples["seven"]),
    )
    expect(page.locator("#cell-input")).to_have_value("7")
    expect(page.get_by_role("alert")).to_have_text(
        ["a.png: Something went wrong on the server. Its log has the cause.", "empty.png: This file is empty."]
    )
    click_button(page, "Try again")
    expect(page.get_by_text("on 2 pages")).to_be_visible()


def test_request_timeout_shows_error(server, open_page, samples):
    page = open_page(server, "/", is_isolated=True)  # the clock is the context's
    page.clock.install()
    pending_routes = intercept_requests(page, "/v1/digits/read")
    select_files(page, SCAN_INPUT_LABEL, make_upload("a.png", samples["number"]))
    expect(page.get_by_text("Reading 1 file")).to_be_visible()
    wait_until(page, lambda: pending_routes)
    page.clock.fast_forward("16:00")
    expect(page.get_by_role("alert")).to_have_text("a.png: The server took too long to answer.")
    pending_routes[0].abort()


def test_prediction_updates_during_stroke_and_curl_command_reproduces_it(server, open_page, tmp_path):
    page = open_page(server, "/#read/draw")
    page.get_by_text("One digit").click()
    pad_box = page.locator(".drawing-pad").bounding_box()
    page.mouse.move(pad_box["x"] + 200, pad_box["y"] + 80)
    page.mouse.down()
    page.mouse.move(pad_box["x"] + 330, pad_box["y"] + 80, steps=5)
    page.mouse.move(pad_box["x"] + 250, pad_box["y"] + 270, steps=5)
    expect(page.locator(".headline")).to_have_text("7")  # before the button is released
    page.mouse.up()
    expect(page.locator("[aria-busy]")).to_have_count(0)
    drawing = page.locator(".drawing-pad").evaluate("pad => pad.toDataURL()")
    assert '"label":"7"' in run_copied_curl(page, tmp_path)
    assert_accessible(page)

    for button_name in ("Example", "Clear"):
        click_button(page, button_name)
    expect(page.get_by_text("Write on the pad")).to_be_visible()
    click_button(page, "Undo")
    expect(page.locator(".headline")).to_have_text("7")
    assert page.locator(".drawing-pad").evaluate("pad => pad.toDataURL()") == drawing


def test_stationary_touch_draws_nothing_and_tap_works_after_fast_stroke(server, open_page):
    page = open_page(server, "/#read/draw", **PHONE_OPTIONS)
    page.get_by_text("One digit").tap()
    pad_box = page.locator(".drawing-pad").bounding_box()
    session = page.context.new_cdp_session(page)

    def dispatch_touch(event_type, *positions):
        points = [{"id": index, "x": pad_box["x"] + x, "y": pad_box["y"] + y} for index, (x, y) in enumerate(positions)]
        session.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": points})

    seven_stroke = [(130, 35), (160, 35), (195, 35), (180, 75), (165, 115), (150, 150)]
    dispatch_touch("touchStart", (300, 160))
    dispatch_touch("touchStart", (300, 160), seven_stroke[0])
    for step, position in enumerate(seven_stroke[1:]):
        dispatch_touch("touchMove", (300 + 3 * (step % 2), 160), position)
    expect(page.locator(".headline")).to_have_text("7")
    expect(page.locator(".headline")).to_be_in_viewport()
    assert not page.locator(".drawing-pad").evaluate(
        "pad => pad.getContext('2d').getImageData(480, 0, 240, 400).data.some(Boolean)"
    )
    dispatch_touch("touchCancel")

    dispatch_touch("touchStart", (40, 150))
    for y in (110, 60, 10):
        dispatch_touch("touchMove", (40, y))
    dispatch_touch("touchEnd")
    page.get_by_role("button", name="Clear").tap()
    expect(page.get_by_text("Write on the pad")).to_be_visible()


def test_one_upright_stroke_is_read_as_1(server, open_page):
    page = open_page(server, "/#read/draw")
    pad_box = page.locator(".drawing-pad").bounding_box()
    for height_fraction, slant in [(0.3, 0), (0.5, 0), (0.5, 6), (0.65, -10), (0.8, 0), (0.8, 12)]:
        page.mouse.move(pad_box["x"] + 300, pad_box["y"] + 30)
        page.mouse.down()
        page.mouse.move(pad_box["x"] + 300 - slant, pad_box["y"] + 30 + height_fraction * pad_box["height"])
        page.mouse.up()
        expect(page.locator("[aria-busy]")).to_have_count(0)
        expect(page.locator(".headline")).to_have_text("1")
        click_button(page, "Clear")


def test_slow_touch_draws_point(server, open_page):
    page = open_page(server, "/#read/draw", **PHONE_OPTIONS)
    pad_box = page.locator(".drawing-pad").bounding_box()
    session = page.context.new_cdp_session(page)
    start_time = time.time()
    point = {"x": pad_box["x"] + 100, "y": pad_box["y"] + 100}
    session.send("Input.dispatchTouchEvent", {"type": "touchStart", "touchPoints": [point], "timestamp": start_time})
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": [], "timestamp": start_time + 2})
    has_ink = "pad => pad.getContext('2d').getImageData(0, 0, pad.width, pad.height).data.some(Boolean)"
    wait_until(page, lambda: page.locator(".drawing-pad").evaluate(has_ink))


def test_user_reader_prompts_for_key_on_loopback(tmp_path, open_page, samples):
    shutil.copytree(BUNDLED_MODELS_DIRECTORY / "number-reader", tmp_path / "models/my-reader")
    (tmp_path / "models/my-reader/card.json").write_text(
        (BUNDLED_MODELS_DIRECTORY / "number-reader/card.json").read_text().replace('"number-reader"', '"my-reader"')
    )
    with start_fivesight(tmp_path, workers=1, reader_model="my-reader") as server:
        page = open_page(server, "/")
        expect(page.get_by_text("readers that you trained appear here once you enter the key.")).to_be_visible()
        select_files(page, SCAN_INPUT_LABEL, make_upload("a.png", samples["number"]))
        click_button(page, "Enter the key")
        submit_dialog(page, "Use this key", create_api_key(server, "default"))
        expect(page.locator("#cell-input")).to_have_value("2027")
        expect(page.get_by_label("Reader")).to_contain_text("my-reader")
        assert '"text":"2027"' in run_copied_curl(page, tmp_path)


def test_draw_screen_is_operable_by_keyboard(server, open_page):
    page = open_page(server, "/#read/draw")
    for key in ["Tab"] * 11 + ["Enter"]:
        page.keyboard.press(key)
    expect(page.locator(".headline")).to_have_text("2027")


def test_api_docs_work_offline_with_file_and_json_example(server, open_page):
    page = open_page(server, "/docs")
    page.get_by_text("/v1/digits/recognize").first.click()
    page.locator("input[type=file]").set_input_files(SAMPLES / "seven.png")
    click_button(page, "Execute")
    expect(page.locator(".live-responses-table")).to_contain_text('"label": "7"')
    click_button(page, "Clear")
    page.get_by_label("Request content type").select_option("application/json")
    click_button(page, "Execute")
    expect(page.locator(".curl-command")).to_contain_text('"image": "iVBOR')
    expect(page.locator(".live-responses-table")).to_contain_text('"label": "7"')
