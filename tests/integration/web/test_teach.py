"""The Teach screen's directories, names, failed uploads, review and descriptions, and corrections on Classify."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.browser import (
    assert_accessible,
    click_button,
    create_api_key,
    drop_directory,
    enter_key,
    make_upload,
    respond_with_server_error,
    select_files,
    submit_dialog,
    wait_until,
)
from tests.support.few_shot import MODEL_URL, add_examples, add_pattern_examples, count_examples, encode_pattern

UPLOAD_URL = re.compile(r"/examples\?.*relabel")


def write_patterns(directory, kind, seeds):
    directory.mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        (directory / f"{seed}.png").write_bytes(encode_pattern(kind, seed))


def add_class(page, label):
    page.get_by_label("A new class").fill(label)
    page.keyboard.press("Enter")
    return page.get_by_role("region", name=label, exact=True)


def test_dropped_directory_creates_first_model_with_its_classes(server, open_page, tmp_path):
    write_patterns(tmp_path / "rings", "rings", range(2))
    write_patterns(tmp_path / "bars/2026", "bars", range(1))
    write_patterns(tmp_path, "dots", range(1))
    key = create_api_key(server)
    page = open_page(server, "/#photos/teach", key)
    drop_directory(page, page.get_by_text("Make a model of your own"), tmp_path)
    expect(page.get_by_role("dialog").get_by_role("listitem")).to_have_text(["bars (1)", "rings (2)"])
    expect(page.get_by_role("dialog")).to_contain_text("Left out: 1 photo")
    submit_dialog(page, "Add the photos")
    expect(page.get_by_role("region", name="rings").locator("img")).to_have_count(2)
    with server.create_client(key) as client:
        assert count_examples(client, "my-photos") == {"bars": 1, "rings": 2}


def test_dropped_directory_extends_class_of_other_case(teach_screen, tmp_path):
    page, client = teach_screen
    write_patterns(tmp_path / "dots", "dots", [0])
    write_patterns(tmp_path / "Rings", "rings", [3])
    drop_directory(page, page.get_by_role("heading", level=1), tmp_path)
    submit_dialog(page, "Add the photos")
    expect(page.get_by_role("region", name="rings")).to_contain_text("4 photos")
    assert count_examples(client) == {"bars": 3, "dots": 1, "rings": 4}


def test_classify_selects_model_that_was_taught_last(teach_screen):
    page, client = teach_screen
    add_pattern_examples(client, "dots", count=1, name="alphabetically-first")
    page.get_by_role("link", name="Classify").click()
    page.get_by_label("Model").select_option("alphabetically-first")
    page.get_by_role("link", name="Teach", exact=True).click()
    rings_card = page.get_by_role("region", name="rings")
    select_files(rings_card, "Add photos", make_upload("rings.png", encode_pattern("rings", 3)))
    expect(rings_card).to_contain_text("4 photos")
    page.get_by_role("link", name="Classify").click()
    expect(page.locator(".chips li")).to_have_text(["bars", "rings"])
    page.reload()
    expect(page.get_by_label("Model")).to_have_value("mine")


def test_review_names_untested_class(teach_screen):
    page, client = teach_screen
    add_pattern_examples(client, "dots", count=1)
    page.reload()
    expect(page.get_by_text("1 class is untested: dots.")).to_be_visible()
    expect(page.get_by_text("Each photo of the tested classes was tested")).to_be_visible()
    click_button(page, "Delete bars")
    submit_dialog(page, "Delete")
    expect(page.locator(".headline")).to_have_count(0)
    expect(page.get_by_text("1 class is untested: dots.")).to_be_visible()


def test_kept_suspect_stays_kept_after_reload(teach_screen):
    page, client = teach_screen
    add_pattern_examples(client, "rings", "bars", count=6)
    add_examples(client, "bars", [encode_pattern("rings", 9)])
    page.reload()
    suspects = page.get_by_role("listitem").filter(has_text="but looks like")
    click_button(suspects, "Keep")
    click_button(page, "Undo")
    click_button(suspects, "Keep")
    expect(suspects).to_have_count(0)
    page.reload()
    expect(page.locator(".headline")).to_be_visible()
    assert suspects.count() == 0


def test_invalid_files_get_separate_errors(teach_screen, samples):
    page, _ = teach_screen
    rings_card = page.get_by_role("region", name="rings")
    contents = {"empty.jpg": b"", "notes.jpg": b"some text", "cut.jpg": samples["beach"][:200]}
    select_files(rings_card, "Add photos", *(make_upload(name, content) for name, content in contents.items()))
    expected_messages = ["empty.jpg: This file is empty", "notes.jpg: .*not a supported image", "cut.jpg: .*cut off"]
    expect(rings_card.get_by_role("alert")).to_have_text([re.compile(message) for message in expected_messages])


def test_new_model_under_used_name_shows_notice(teach_screen):
    page, _ = teach_screen
    click_button(page, "New model")
    for name in ("mine", "corel-mobilenet"):
        submit_dialog(page, "Start", name)
        expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text(f"another model named {name}.")
    submit_dialog(page, "Start", "unused")
    expect(page.get_by_label("Model", exact=True)).to_have_value("unused")


def test_failed_upload_is_retried_after_class_and_model_are_renamed(teach_screen):
    page, client = teach_screen
    page.route(UPLOAD_URL, respond_with_server_error, times=1)
    select_files(add_class(page, "old"), "Add photos", make_upload("dots.png", encode_pattern("dots", 0)))
    expect(page.get_by_role("alert")).to_contain_text("dots.png")
    click_button(page, "Rename old")
    submit_dialog(page, "Rename", "dots")
    dots_card = page.get_by_role("region", name="dots")
    expect(dots_card.get_by_role("alert")).to_contain_text("dots.png")
    click_button(page, "Rename")
    submit_dialog(page, "Rename", "renamed")
    expect(page.get_by_label("Model", exact=True)).to_have_value("renamed")
    click_button(dots_card, "Try again")
    expect(dots_card.get_by_text("1 photo", exact=True)).to_be_visible()
    assert count_examples(client, "renamed") == {"bars": 3, "dots": 1, "rings": 3}


def test_described_class_without_examples_is_stored_and_deleted(teach_screen):
    page, client = teach_screen
    card = add_class(page, "dots")
    click_button(card, "Describe")
    submit_dialog(page, "Save", "small green dots")
    expect(card).to_contain_text("small green dots")
    page.reload()
    expect(card).to_contain_text("small green dots")
    expect(card).to_contain_text("It is not recognised yet")
    assert_accessible(page)
    click_button(card, "Delete dots")
    submit_dialog(page, "Delete")
    expect(card).to_have_count(0)
    assert count_examples(client) == {"bars": 3, "rings": 3}


def test_class_of_other_case_offers_existing_class(teach_screen):
    page, client = teach_screen
    separate_card = add_class(page, "Bars")
    submit_dialog(page, "Make Bars another class")
    expect(separate_card).to_be_visible()

    page.get_by_role("link", name="Try it on a photo").click()
    select_files(page, "Choose a photo", make_upload("rings.png", encode_pattern("rings", 3)))
    click_button(page, "Another class")
    submit_dialog(page, "Add it as an example", "Rings")
    submit_dialog(page, "Use rings")
    expect(page.get_by_text("Taught with 7 examples")).to_be_visible()
    assert count_examples(client) == {"bars": 3, "rings": 4}


@pytest.fixture
def rejected_correction(teach_screen):
    """The Classify screen after a click on a correction without a key, and a client with a valid key."""
    page, client = teach_screen
    page.get_by_role("link", name="Try it on a photo").click()
    select_files(page, "Choose a photo", make_upload("rings.png", encode_pattern("rings", 3)))
    expect(page.locator(".scores")).to_be_visible()
    page.evaluate("sessionStorage.clear()")
    click_button(page, "It is rings")
    expect(page.get_by_text("This needs the server's key.")).to_be_visible()
    return page, client


def test_correction_is_stored_once_key_is_entered(rejected_correction):
    page, client = rejected_correction
    enter_key(page, client.headers["X-API-Key"])
    wait_until(page, lambda: count_examples(client) == {"bars": 3, "rings": 4})
    expect(page.get_by_alt_text("rings.png")).to_be_visible()
    expect(page.locator(".headline")).to_have_text("rings")


def test_correction_creates_no_model_in_another_collection(rejected_correction, server):
    page, _ = rejected_correction
    other_key = create_api_key(server)
    enter_key(page, other_key)
    expect(page.get_by_role("alert")).to_contain_text("rings.png")
    expect(page.get_by_label("Model")).to_have_value("corel-mobilenet")
    with server.create_client(other_key) as other_client:
        assert other_client.get(MODEL_URL).status_code == 404


def test_key_button_shows_rejected_key(teach_screen):
    page, _ = teach_screen
    page.evaluate("sessionStorage.setItem('fivesight-key', 'revoked')")
    click_button(page, "Export")
    expect(page.locator("#key")).to_have_text("Key: not accepted")
