"""The Classify and Teach screens."""

import io
import shutil

import numpy as np
import pytest
from PIL import Image, ImageOps
from playwright.sync_api import expect

from app.runtime.card import read_card
from app.runtime.model_directories import BUNDLED_MODELS_DIRECTORY
from tests.support.browser import (
    EXIF_ORIENTATION_TAG,
    NAME_WITH_MARKUP,
    PHONE_OPTIONS,
    SAMPLES,
    assert_accessible,
    click_button,
    create_api_key,
    dispatch_file_event,
    drop_directory,
    enter_key,
    intercept_requests,
    make_upload,
    read_upload,
    respond_with_server_error,
    run_copied_curl,
    select_files,
    submit_dialog,
    wait_until,
)
from tests.support.few_shot import add_examples, count_examples, encode_pattern
from tests.support.images import encode_image
from tests.support.processes import start_fivesight


@pytest.fixture(scope="module")
def load_corel_class(datasets):
    """A function that returns the images of a Corel class as uploads."""
    return lambda class_name: [read_upload(path) for path in sorted((datasets / "corel1000" / class_name).iterdir())]


def test_comparison_uploads_once_and_reports_errors_per_model(server, open_page, samples):
    page = open_page(server, "/#photos")
    expect(page.locator(".chips li")).to_have_count(10)
    select_files(page, "Choose a photo", make_upload("beach.jpg", samples["beach"]))
    expect(page.locator(".headline")).to_have_text("beach")

    request_methods = []
    page.on("request", lambda request: request_methods.append(request.method))
    page.route("**/compare?*", lambda route: route.continue_(url=route.request.url + "&model=number-reader"))
    page.get_by_text("Compare with other models").click()
    expect(page.locator("details .rows > li")).to_have_count(4)
    expect(page.locator("details .scores")).to_have_count(3)
    expect(page.get_by_role("alert")).to_contain_text("number-reader")
    assert request_methods.count("POST") == 1
    assert_accessible(page)


def test_stale_error_response_is_ignored(server, open_page, samples):
    page = open_page(server, "/#photos", color_scheme="dark", **PHONE_OPTIONS)
    select_files(page, "Choose a photo", make_upload("beach.jpg", samples["beach"]))
    expect(page.locator(".headline")).to_have_text("beach")
    expect(page.locator(".headline")).to_be_in_viewport()
    assert_accessible(page)
    pending_routes = intercept_requests(page, "/predict")
    for request_count, name in enumerate(("table", "beach"), 1):
        select_files(page, "Choose a photo", make_upload(f"{name}.jpg", samples[name]))
        expect(page.get_by_text("Asking corel-mobilenet")).to_be_visible()
        expect(page.locator(".headline")).to_have_count(0)
        wait_until(page, lambda expected_count=request_count: len(pending_routes) == expected_count)
    pending_routes[1].continue_()
    expect(page.locator(".headline")).to_have_text("beach")
    respond_with_server_error(pending_routes[0])
    page.wait_for_timeout(200)
    expect(page.locator(".headline")).to_have_text("beach")
    assert page.get_by_role("alert").count() == 0


@pytest.mark.parametrize("image_format", ["HEIF", "TIFF", "PPM", "WEBP"])
def test_preview_is_upright_for_non_jpeg_formats(server, open_page, image_format):
    upright = Image.open(SAMPLES / "beach.jpg").resize((300, 200))
    buffer = io.BytesIO()
    if image_format == "WEBP":
        exif = Image.Exif()
        exif[EXIF_ORIENTATION_TAG] = 6
        upright.transpose(Image.Transpose.ROTATE_90).save(buffer, image_format, exif=exif)
    else:
        (ImageOps.grayscale(upright) if image_format == "PPM" else upright).save(buffer, image_format)
    page = open_page(server, "/#photos")
    select_files(page, "Choose a photo", make_upload("photo", buffer.getvalue()))
    assert page.locator(".annotated-image img").evaluate("image => [image.naturalWidth, image.naturalHeight]") == [
        300,
        200,
    ]


def test_copied_curl_command_works_in_clean_shell_with_key(tmp_path, open_page, samples):
    """The command embeds a pasted image, and refers to a large file by its name."""
    large_png = encode_image(np.asarray(Image.open(SAMPLES / "beach.jpg").resize((900, 600))))
    (tmp_path / "it's large.png").write_bytes(large_png)
    model_directory = shutil.copytree(BUNDLED_MODELS_DIRECTORY / "orl-erbf", tmp_path / "models/family")
    card = read_card(model_directory)
    card.model_copy(update={"labels": [label.upper() for label in card.labels]}).write(model_directory)
    with start_fivesight(tmp_path, workers=1, api_key="it's-a-key") as server:
        page = open_page(server, "/#photos")
        expect(page.get_by_text("This needs the server's key.")).to_be_visible()
        enter_key(page, "it's-a-key")
        expect(page.get_by_label("Model")).to_have_value("corel-mobilenet")
        dispatch_file_event(page.locator("body"), "paste", samples["beach"])
        assert '"label":"beach"' in run_copied_curl(page, "/")
        select_files(page, "Choose a photo", make_upload("it's large.png", large_png))
        expect(page.get_by_alt_text("it's large.png")).to_be_visible()
        assert '"label":"beach"' in run_copied_curl(page, tmp_path)
        assert "it's-a-key" not in page.content()

        page.get_by_label("Model").select_option("family")
        dispatch_file_event(page.locator("body"), "drop", samples["face"])
        expect(page.locator(".headline")).to_have_text("S12")


def test_classify_screen_without_key_shows_key_notice(server, open_page):
    page = open_page(server, "/#photos")
    expect(page.get_by_text("Your own models appear here once you enter the key.")).to_be_visible()


def test_teach_workflow_from_first_class_to_rollback(server, open_page, load_corel_class):
    page = open_page(server, "/#photos/teach", create_api_key(server))
    page.get_by_label("The model's name").fill("things")
    page.keyboard.press("Enter")
    horses = load_corel_class("horses")
    buses = load_corel_class("buses")
    uploads_by_class = {NAME_WITH_MARKUP: horses[:6], "bus": [*buses[:6], horses[6], make_upload("empty.jpg", b"")]}
    for name, uploads in uploads_by_class.items():
        page.get_by_label("A new class").fill(name)
        page.keyboard.press("Enter")
        select_files(page.get_by_role("region", name=name), "Add photos", *uploads)
    horse_card = page.get_by_role("region", name=NAME_WITH_MARKUP)
    bus_card = page.get_by_role("region", name="bus")
    expect(bus_card.get_by_role("alert")).to_have_text("empty.jpg: This file is empty.")
    expect(bus_card.locator("img")).to_have_count(7)
    expect(page.locator(".headline")).to_have_text("92%")
    assert_accessible(page)

    click_button(page.get_by_role("listitem").filter(has_text="but looks like"), "Delete")
    submit_dialog(page, "Cancel")
    click_button(page, f"Move it to {NAME_WITH_MARKUP}")
    expect(page.locator(".headline")).to_have_text("100%")
    click_button(page, "Undo")
    expect(page.locator(".headline")).to_have_text("92%")
    click_button(page, f"Move it to {NAME_WITH_MARKUP}")
    expect(page.locator(".headline")).to_have_text("100%")
    expect(horse_card.locator("img")).to_have_count(7)
    click_button(page, "Take a snapshot")
    submit_dialog(page, "Take it", "good")

    page.get_by_role("link", name="Try it on a photo").click()
    expect(page.locator(".chips li")).to_have_text([NAME_WITH_MARKUP, "bus"])
    select_files(page, "Choose a photo", load_corel_class("flowers")[0])
    expect(page.locator(".headline")).to_have_text("Not sure")
    click_button(page, "It is bus")
    expect(page.locator(".headline")).to_have_text("bus")

    page.get_by_role("link", name="Teach it more").click()
    expect(bus_card).to_contain_text("7 photos")
    click_button(page, "Roll back to good")
    expect(page.get_by_role("dialog")).to_contain_text("1 added, 0 deleted and 0 moved")
    submit_dialog(page, "Roll back")
    expect(bus_card).to_contain_text("6 photos")

    click_button(page, "Rename bus")
    submit_dialog(page, "Rename", NAME_WITH_MARKUP)
    submit_dialog(page, "Merge")
    expect(horse_card).to_contain_text("13 photos")
    click_button(page, "Delete the model")
    submit_dialog(page, "Delete")
    expect(page.get_by_text("Make a model of your own")).to_be_visible()


def test_class_renamed_during_upload_gets_all_examples_and_list_keeps_focus(server, open_page, load_corel_class):
    page = open_page(server, "/#photos/teach/long", create_api_key(server))
    page.get_by_label("A new class").fill("old")
    page.keyboard.press("Enter")
    pending_routes = intercept_requests(page, r"/examples\?label=old&relabel=false$")
    select_files(page.get_by_role("region", name="old"), "Add photos", *load_corel_class("horses")[:20])
    click_button(page, "Rename old")
    submit_dialog(page, "Rename", "new")
    for _ in range(3):  # 20 files are uploaded in three batches
        wait_until(page, lambda: pending_routes)
        pending_routes.pop().continue_()
    card = page.get_by_role("region", name="new")
    expect(card).to_contain_text("20 photos")
    expect(page.get_by_role("region", name="old")).to_have_count(0)

    card.get_by_role("button", name="Show more").press("Enter")
    expect(card.locator("li").nth(16)).to_be_focused()
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    submit_dialog(page, "Delete")
    expect(card).to_contain_text("19 photos")
    expect(card.locator("li")).to_have_count(19)
    expect(card.locator("li").nth(16)).to_be_focused()


def test_holding_the_camera_button_records_examples(server, open_page):
    page = open_page(server, "/#photos/teach/camera", create_api_key(server), **PHONE_OPTIONS)
    page.get_by_label("A new class").fill("test card")
    page.keyboard.press("Enter")
    card = page.get_by_role("region", name="test card")
    click_button(card, "Use the camera")
    expect(page.get_by_role("button", name="Hold to record")).to_be_focused()
    page.keyboard.down(" ")
    wait_until(page, lambda: page.get_by_role("dialog").get_by_role("status").inner_text()[0] in "3456789")
    page.keyboard.up(" ")
    submit_dialog(page, "Add the photos")
    expect(card.locator("img").nth(1)).to_be_visible()
    assert_accessible(page)


def test_dropped_directory_of_classes_relabels_only_after_confirmation(teach_screen, tmp_path):
    page, client = teach_screen
    for label, example_count in {"rings": 4, "bars": 3}.items():
        (tmp_path / label).mkdir()
        for seed in range(example_count):
            (tmp_path / f"{label}/{seed}.png").write_bytes(encode_pattern(label, seed))
    rings_card = page.get_by_role("region", name="rings")
    drop_directory(page, rings_card, tmp_path)
    expect(page.get_by_role("dialog")).to_contain_text("They come from 2 folders")
    submit_dialog(page, "Add them all")
    expect(rings_card).to_contain_text("3 photos are already in bars. Move them to rings?")
    assert count_examples(client) == {"bars": 3, "rings": 4}
    assert_accessible(page)
    click_button(rings_card, "Move them here")
    expect(rings_card).to_contain_text("7 photos")
    assert count_examples(client) == {"rings": 7}


def test_declined_move_to_negatives_keeps_label(teach_screen):
    page, client = teach_screen
    negatives_card = page.get_by_role("region", name="None of these")
    dispatch_file_event(negatives_card, "paste", encode_pattern("bars", 0))
    click_button(negatives_card, "Leave it")
    expect(negatives_card).not_to_contain_text("already in")
    assert count_examples(client) == {"bars": 3, "rings": 3}


def test_correction_asks_before_relabelling(teach_screen):
    page, client = teach_screen
    page.get_by_role("link", name="Try it on a photo").click()
    select_files(page, "Choose a photo", make_upload("bars.png", encode_pattern("bars", 0)))
    click_button(page, "It is rings")
    expect(page.get_by_role("dialog")).to_contain_text("already an example of bars")
    submit_dialog(page, "Cancel")
    assert count_examples(client) == {"bars": 3, "rings": 3}
    click_button(page, "It is rings")
    submit_dialog(page, "Move it")
    expect(page.locator(".headline")).to_have_text("rings")


def test_double_click_deletes_one_example_after_confirmation(teach_screen):
    page, client = teach_screen
    rings_card = page.get_by_role("region", name="rings")
    rings_card.get_by_role("button", name="Delete this example").first.dblclick()
    dialog = page.get_by_role("dialog")
    expect(dialog.get_by_alt_text("An example of rings")).to_be_visible()
    assert_accessible(page)

    # The second click of a double click may land on the dialog that the first one opened.
    dialog.get_by_role("button", name="Delete").hover()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    assert dialog.is_visible()

    dialog.get_by_role("button", name="Delete").dblclick()
    expect(rings_card).to_contain_text("2 photos")
    assert count_examples(client) == {"bars": 3, "rings": 2}


def test_deleting_example_keeps_upload_errors(teach_screen):
    page, _ = teach_screen
    rings_card = page.get_by_role("region", name="rings")
    select_files(rings_card, "Add photos", make_upload("empty.jpg", b""))
    expect(rings_card.get_by_role("alert")).to_be_visible()
    rings_card.get_by_role("button", name="Delete this example").first.click()
    submit_dialog(page, "Delete")
    expect(rings_card).to_contain_text("2 photos")
    assert rings_card.get_by_role("alert").is_visible()


def test_new_class_keeps_its_full_width_space(teach_screen):
    page, client = teach_screen
    add_examples(client, "山田\u3000太郎", [encode_pattern("dots", 0)])
    page.get_by_label("A new class").fill("山田\u3000太郎")
    page.keyboard.press("Enter")
    new_card = page.get_by_role("region", name="山田")
    select_files(new_card, "Add photos", make_upload("dots.png", encode_pattern("dots", 1)))
    expect(new_card).to_contain_text("2 photos")
