"""The Classify screen's gallery, its labels in words, and its actions after an abstention."""

import csv
import io
import re
import shutil

import openpyxl
import pytest
from playwright.sync_api import expect

from app.runtime import image_files
from tests.support.browser import (
    PHONE_OPTIONS,
    assert_accessible,
    click_button,
    download_file,
    drop_directory,
    make_upload,
    respond_with_server_error,
    select_files,
    submit_dialog,
    wait_until,
)
from tests.support.environment import write_file
from tests.support.few_shot import count_examples, encode_pattern
from tests.support.processes import start_fivesight

LABELS_FIELD = "Or your own labels"
IGNORED_DIRECTORY_NAMES = image_files._IGNORED_NAMES - {"thumbs.db", "desktop.ini"}
# Permissions cannot make a directory unreadable for root.
FAIL_TO_READ_DIRECTORY_SCRIPT = """name => addEventListener("drop", ({dataTransfer}) => {
    const prototype = Object.getPrototypeOf(dataTransfer.items[0].webkitGetAsEntry());
    const {createReader} = prototype;
    const failingReader = {readEntries: (_, onError) => onError?.(new DOMException())};
    prototype.createReader = function () { return this.name === name ? failingReader : createReader.call(this); };
}, {capture: true})"""


@pytest.fixture(scope="module")
def label_server(siglip_directory, tmp_path_factory):
    """A server whose SigLIP has random weights."""
    home = tmp_path_factory.mktemp("page-labels")
    shutil.copytree(siglip_directory, home / "models/siglip-base")
    with start_fivesight(home, workers=1) as server:
        yield server


def enter_labels(page, text):
    page.get_by_label(LABELS_FIELD).fill(text)
    page.keyboard.press("Enter")


def get_group(page, title):
    return page.get_by_role("region", name=title, exact=True)


def correct_photo(page, file_name, label):
    page.get_by_role("button", name=file_name).click()
    submit_dialog(page, "Another class")
    submit_dialog(page, "Use this class", label)
    expect(get_group(page, label)).to_contain_text(file_name)


def read_downloaded_csv(page):
    text = download_file(page, "Download CSV").read_text(encoding="utf-8-sig")
    return list(csv.DictReader(io.StringIO(text)))


def test_dropped_directory_is_grouped_by_label_with_uncertain_photos_first(server, open_page, datasets, tmp_path):
    for label in ("buses", "horses"):
        (tmp_path / label).mkdir()
        for path in sorted((datasets / "corel1000" / label).iterdir())[:5]:
            shutil.copy(path, tmp_path / label)
    (tmp_path / "pattern.png").write_bytes(encode_pattern("rings", 0))
    (tmp_path / "empty.jpg").touch()
    (tmp_path / "notes.txt").write_text("not an image")
    (tmp_path / "raw.CR2").write_text("listed because of its extension")
    page = open_page(server, "/#photos", **PHONE_OPTIONS)
    expect(page.locator(".chips")).to_be_visible()
    drop_directory(page, page.locator(".drop-zone"), tmp_path)
    expect(page.locator(".gallery-tile")).to_have_count(11)
    expect(page.locator(".gallery-groups h2")).to_have_text(["Not sure", "buses", "horses"])
    expect(page.get_by_role("alert")).to_have_text([re.compile(r"/empty\.jpg: .*empty"), re.compile(r"/raw\.CR2: ")])
    get_group(page, "Not sure").scroll_into_view_if_needed()
    expect(get_group(page, "Not sure").locator("canvas")).to_be_visible()
    assert_accessible(page)
    rows = read_downloaded_csv(page)
    assert [row["label"] for row in rows] == [*["buses"] * 5, "", *["horses"] * 5, "", ""]
    assert rows[5]["note"] == "This file is empty."


def test_selected_directory_omits_what_commands_ignore(server, open_page, tmp_path):
    for name in [*IGNORED_DIRECTORY_NAMES, ".thumbnails", "a", "b"]:
        write_file(tmp_path / name.upper() / "0.png", encode_pattern("rings", 0))
    page = open_page(server, "/#photos")
    page.get_by_label("Choose a folder").set_input_files(tmp_path)
    expect(page.locator(".gallery-title h2")).to_have_text("2 photos")


def test_dropped_directory_names_unreadable_subdirectory_and_continues(server, open_page, tmp_path):
    for name in ("a", "b", "lost+found"):
        write_file(tmp_path / name / "0.png", encode_pattern("rings", 0))
    page = open_page(server, "/#photos")
    page.evaluate(FAIL_TO_READ_DIRECTORY_SCRIPT, "lost+found")
    drop_directory(page, page.locator(".drop-zone"), tmp_path)
    expect(page.get_by_role("dialog").get_by_role("listitem")).to_have_text(f"{tmp_path.name}/lost+found")
    submit_dialog(page, "Go on without them")
    expect(page.locator(".gallery-title h2")).to_have_text("2 photos")


def test_downloads_keep_names_and_corrections_as_text(server, open_page, samples):
    page = open_page(server, "/#photos")
    file_names = ['=1+1,"<&>_x0041_.jpg', "1-2"]
    select_files(page, "Choose a photo", *(make_upload(name, samples["beach"]) for name in file_names))
    correct_photo(page, "1-2", "007")
    rows = read_downloaded_csv(page)
    assert [(row["file"], row["label"], row["source"]) for row in rows] == [
        (f"'{file_names[0]}", "beach", "model"),
        ("1-2", "007", "user"),
    ]
    workbook = openpyxl.load_workbook(io.BytesIO(download_file(page, "Download for Excel").read_bytes()))
    cells = [cell for row in workbook.active["A2:B3"] for cell in row]
    assert [cell.data_type for cell in cells] == ["s"] * 4
    assert [cell.value for cell in cells] == [file_names[0], "beach", "1-2", "007"]


def test_gallery_resumes_after_error_and_keeps_corrections_until_cleared(server, open_page, samples):
    page = open_page(server, "/#photos")
    page.route("**/batch", respond_with_server_error, times=1)
    select_files(page, "Choose a photo", *(make_upload(f"{name}.jpg", samples["beach"]) for name in ("one", "two")))
    click_button(page, "Try again")
    correct_photo(page, "one.jpg", "holiday")
    select_files(page, "Choose a photo", make_upload("three.jpg", samples["beach"]))
    expect(get_group(page, "beach")).to_contain_text("2 photos")
    page.get_by_label("Model").select_option("imagenet-mobilenet")
    expect(get_group(page, "beach")).to_have_count(0)
    expect(page.locator(".gallery-tile")).to_have_count(3)
    expect(get_group(page, "holiday")).to_contain_text("one.jpg")
    click_button(page, "Clear")
    submit_dialog(page, "Clear")
    select_files(page, "Choose a photo", make_upload("four.jpg", samples["beach"]))
    expect(page.locator(".headline")).to_be_visible()


def test_gallery_retries_while_server_is_overloaded(server, open_page, samples):
    page = open_page(server, "/#photos")
    page.route("**/batch", lambda route: route.fulfill(status=503, json={"code": "overloaded"}), times=1)
    select_files(page, "Choose a photo", *(make_upload(f"{name}.jpg", samples["beach"]) for name in ("one", "two")))
    expect(get_group(page, "beach")).to_contain_text("2 photos")


def test_gallery_correction_teaches_few_shot_model(teach_screen):
    page, client = teach_screen
    page.get_by_role("link", name="Try it on a photo").click()
    select_files(page, "Choose a photo", *(make_upload(f"{seed}.png", encode_pattern("dots", seed)) for seed in (0, 1)))
    correct_photo(page, "0.png", "dots")
    wait_until(page, lambda: count_examples(client) == {"bars": 3, "dots": 1, "rings": 3})
    page.get_by_role("button", name="1.png").click()
    page.get_by_label("Also teach it to mine").uncheck()
    assert_accessible(page)
    submit_dialog(page, "None of these")
    expect(get_group(page, "None of these")).to_contain_text("1.png")
    assert client.get("/v1/models/mine/classes").json()["negatives"] == 0


def test_photo_is_classified_if_model_card_is_forbidden(server, open_page, samples):
    page = open_page(server, "/#read")
    page.route("**/v1/models/corel-mobilenet", lambda route: route.fulfill(status=403, json={"code": "forbidden"}))
    page.get_by_role("link", name="Photos", exact=True).click()
    expect(page.get_by_text("Your key does not allow this.")).to_be_visible()
    select_files(page, "Choose a photo", make_upload("beach.jpg", samples["beach"]))
    expect(page.locator(".headline")).to_have_text("beach")


def test_abstention_leads_to_imagenet_labels_and_teaching(server, open_page):
    page = open_page(server, "/#photos")
    select_files(page, "Choose a photo", make_upload("pattern.png", encode_pattern("rings", 0)))
    expect(page.get_by_role("link", name="Teach classes")).to_have_attribute("href", "#photos/teach")
    click_button(page, "Type labels")
    expect(page.get_by_label(LABELS_FIELD)).to_be_focused()
    with page.expect_response("**/imagenet-mobilenet/predict") as response:
        click_button(page, "Try 1,000 everyday classes")
    expect(page.locator(".scores bdi").first).to_have_text(response.value.json()["candidates"][0]["label"])

    enter_labels(page, "rings")
    expect(page.get_by_role("alert")).to_contain_text("run “fivesight pull labels”")


def test_labels_are_answered_after_model_download(label_server, open_page, samples):
    page = open_page(label_server, "/#photos")
    problem = {"code": "model_downloading", "status": 503, "progress": 0.42}
    page.route("**/photos/classify?*", lambda route: route.fulfill(status=503, json=problem), times=1)
    enter_labels(page, "sand, zebra ,\nsand")
    select_files(page, "Choose a photo", make_upload("beach.jpg", samples["beach"]))
    expect(page.get_by_text("downloading the model for labels: 42%")).to_be_visible()
    expect(page.locator(".scores bdi")).to_have_count(2)
    assert sorted(page.locator(".scores bdi").all_inner_texts()) == ["sand", "zebra"]
    assert "siglip-base" not in page.get_by_label("Model").inner_text()
    assert_accessible(page)
    enter_labels(page, "")
    expect(page.locator(".headline")).to_have_text("beach")


def test_photo_that_fits_no_label_is_none_of_these(label_server, open_page, samples):
    def respond_with_abstention(route):
        body = route.fetch().json()
        for result in body.get("results", [{"prediction": body}]):
            result["prediction"].update(label=None, reason="unfamiliar")
        route.fulfill(json=body)

    page = open_page(label_server, "/#photos")
    enter_labels(page, "sand, zebra")
    uploads = [make_upload(f"{name}.jpg", samples[name]) for name in ("beach", "table")]
    page.route(re.compile(r"/photos/classify\?"), respond_with_abstention)
    select_files(page, "Choose a photo", uploads[0])
    expect(page.locator(".headline")).to_have_text("None of these")
    page.route(re.compile(r"/photos/classify/batch\?labels=sand&labels=zebra$"), respond_with_abstention)
    select_files(page, "Choose a photo", *uploads)
    expect(page.locator(".gallery-groups h2")).to_have_text(["None of these"])
