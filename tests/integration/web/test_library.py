"""The People screens stay consistent with the server: lists, counts, positions, names and uploads."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from app.people.gallery import Gallery
from app.people.library.labelling import update_labels
from app.people.library.photos import NewLibraryFace, NewPhoto
from app.people.library.store import Library
from app.people.store import PeopleStore
from app.storage.database import Database
from app.storage.keys import Grant, create_key, revoke_key
from tests.support.api import enrol
from tests.support.browser import (
    assert_accessible,
    click_button,
    enter_key,
    intercept_requests,
    make_upload,
    read_upload,
    select_files,
    submit_dialog,
    wait_until,
)
from tests.support.environment import write_file
from tests.support.images import encode_image
from tests.support.loaders import load_pixels

UPLOAD_URL = r"/v1/library/photos\?reference"
CONCURRENT_UPLOAD_COUNT = 2


@pytest.fixture
def store(keyed_server, tmp_path):
    """A collection of its own in the server's database."""
    database = Database(keyed_server.log_path.parent / "people.db")
    yield PeopleStore(database, tmp_path.name)
    database.close()


@pytest.fixture
def key_id_and_key(store):
    return create_key(store.database, Grant(store.collection, True))


@pytest.fixture
def api(keyed_server, key_id_and_key):
    with keyed_server.create_client(key_id_and_key[1]) as client:
        yield client


@pytest.fixture
def open_screen(keyed_server, open_page, key_id_and_key):
    return lambda path: open_page(keyed_server, f"/#people{path}", key_id_and_key[1])


@pytest.fixture(scope="module")
def ada_twice(ada):
    return encode_image(np.hstack([load_pixels(ada[3]), load_pixels(ada[4])]))


def upload_files(api, files):
    parts = [("file", (name, file if isinstance(file, bytes) else file.read_bytes())) for name, file in files.items()]
    api.post("/v1/library/photos", files=parts).raise_for_status()


def list_names(api):
    return [person["name"] for person in api.get("/v1/people").json()["people"]]


def count_photos(api):
    return api.get("/v1/library").json()["photos"]


def test_photo_list_shows_faceless_photo_and_removes_searched_one(open_screen, api, ada, samples):
    upload_files(api, {"ada.jpg": ada[0], "copy.jpg": ada[0], "Beach.jpg": samples["beach"]})
    page = open_screen("/library")
    page.get_by_role("link", name="2 photos").click()
    rows = page.locator(".rows > li")
    expect(rows).to_contain_text(["No face", "Also copy.jpg"])
    assert_accessible(page)
    page.get_by_label("Search by file name").fill("beach")
    expect(rows).to_have_count(1)
    click_button(page, "Remove Beach.jpg")
    submit_dialog(page, "Delete")
    expect(page.get_by_text("0 photos")).to_be_visible()
    page.get_by_role("link", name="All groups").click()
    expect(page.get_by_role("link", name="1 photo")).to_be_visible()


def test_person_photos_are_counted_copied_and_downloaded(open_screen, api, ada):
    upload_files(api, {f"{index}.jpg": ada[index] for index in range(3)})
    page = open_screen(f"/all/{enrol(api, 'Ada', ada[8]).json()['person_id']}")
    expect(page.get_by_text("In the library: 3 photos")).to_be_visible()
    click_button(page, "Not them, in 1.jpg")
    submit_dialog(page, "Remove")
    expect(page.get_by_text("In the library: 2 photos")).to_be_visible()
    click_button(page, "Copy the list")
    submit_dialog(page, "Copy")
    assert page.evaluate("navigator.clipboard.readText()") == "0.jpg\n2.jpg\n"
    with page.expect_download() as download:
        click_button(page, "Download the list")
    assert download.value.path().read_text() == "0.jpg\n2.jpg\n"


def test_people_list_returns_to_same_row_with_current_name(open_screen, store):
    with store.begin_revision() as (connection, revision):
        for index in range(200):
            store._insert_person(connection, f"Person {index:03}", revision)
    page = open_screen("/all")
    for _ in range(3):
        click_button(page, "Show more")
    page.get_by_role("link", name="Person 171").click()
    click_button(page, "Rename")
    submit_dialog(page, "Rename", "Person 171 B")
    expect(page.locator(".headline")).to_have_text("Person 171 B")
    page.go_back()
    link = page.get_by_role("link", name="Person 171 B")
    expect(link).to_be_in_viewport()
    expect(link).to_be_focused()


def test_group_list_returns_to_same_card(open_screen, store, pack, samples):
    def make_photo(index, embedding):
        face = NewLibraryFace({"x": 0, "y": 0, "width": 50, "height": 50}, samples["beach"], embedding, None, 1)
        return NewPhoto(str(index), str(index), None, pack.fingerprint, [face])

    embeddings = np.eye(pack.dimensions)[:40].repeat(2, axis=0)
    Library(store).add_photos([make_photo(*pair) for pair in enumerate(embeddings)], replace=False)
    update_labels(Gallery(store, pack))
    page = open_screen("/library")
    click_button(page, "Show more")
    link = page.get_by_role("link", name="2 faces").nth(37)
    link.click()
    page.get_by_role("link", name="All groups").click()
    expect(link).to_be_in_viewport()


def test_open_prompts_follow_rename(open_screen, api, ada, bo, ada_twice):
    page = open_screen(f"/all/{enrol(api, 'Ada', ada[0]).json()['person_id']}")
    select_files(page, "Add photos", make_upload("twice.png", ada_twice), read_upload(bo[0]))
    expect(page.get_by_label("Enrol it as")).to_have_count(2)
    click_button(page, "Rename")
    submit_dialog(page, "Rename", "Eve")
    expect(page.locator(".headline")).to_have_text("Eve")
    click_button(page, "Face 1")
    click_button(page, "Add it anyway")
    expect(page.get_by_text("Enrolled Eve from")).to_have_count(2)
    assert list_names(api) == ["Eve"]


@pytest.mark.parametrize(("action", "confirm_label"), [("Rename", "Rename"), ("Merge", "Go on")])
def test_name_in_other_case_offers_merge_and_links_follow(open_screen, api, ada, bo, action, confirm_label):
    person_id = enrol(api, "Meryl Streep", ada[0]).json()["person_id"]
    page = open_screen("")
    page.get_by_label("Name").fill("Bo")
    select_files(page, "Choose photos", read_upload(bo[0]))
    page.get_by_role("link", name="Bo", exact=True).click()
    click_button(page, action)
    submit_dialog(page, confirm_label, "meryl streep")
    expect(page.get_by_role("dialog")).to_contain_text("Merge Bo into Meryl Streep?")
    submit_dialog(page, "Merge")
    expect(page.locator(".headline")).to_have_text("Meryl Streep")
    assert list_names(api) == ["Meryl Streep"]
    page.get_by_role("link", name="Identify and enrol").click()
    expect(page.get_by_role("link", name="Meryl Streep")).to_have_attribute("href", f"#people/all/{person_id}")


def start_blocked_upload(page, paths):
    pending_routes = intercept_requests(page, UPLOAD_URL)
    select_files(page, "Choose photos", *map(read_upload, paths))
    wait_until(page, lambda: len(pending_routes) == CONCURRENT_UPLOAD_COUNT)
    return pending_routes


def test_emptying_library_stops_upload(open_screen, api, ada):
    upload_files(api, {"first.jpg": ada[0]})
    page = open_screen("/library")
    pending_routes = start_blocked_upload(page, ada[1:7])
    click_button(page, "Empty the library")
    submit_dialog(page, "Delete")
    expect(page.locator("dialog")).to_have_count(0)
    for route in list(pending_routes):
        route.continue_()
    expect(page.get_by_text("2 photos added, 4 not sent.")).to_be_visible()
    expect(page.get_by_role("link", name="0 photos")).to_be_visible()
    assert count_photos(api) == 0


def test_dropping_key_stops_upload(open_screen, ada):
    page = open_screen("/library")
    pending_routes = start_blocked_upload(page, ada[:6])
    with page.expect_event("requestfailed", lambda request: re.search(UPLOAD_URL, request.url)):
        enter_key(page, "")
    expect(page.get_by_text("This needs the server's key.")).to_be_visible()
    assert len(pending_routes) == CONCURRENT_UPLOAD_COUNT


def test_files_and_then_their_directory_are_added_once(open_screen, ada, tmp_path):
    for path in ada[:2]:
        write_file(tmp_path / "album" / path.name, path.read_bytes())
    page = open_screen("/library")
    select_files(page, "Choose photos", *map(read_upload, ada[:2]))
    expect(page.get_by_text("2 photos added.")).to_be_visible()
    page.get_by_label("Choose a folder").set_input_files(tmp_path / "album")
    expect(page.get_by_text("0 photos added, 2 already there.")).to_be_visible()
    expect(page.get_by_text("2 photos with 2 faces")).to_be_visible()


def test_group_size_follows_rejection_and_naming_removes_matched_group(open_screen, api, ada):
    upload_files(api, {f"{index}.jpg": ada[index] for index in range(4)})
    page = open_screen("/library")
    page.get_by_role("link", name="4 faces").click()
    click_button(page, "Not them, in 0.jpg")
    submit_dialog(page, "Remove")
    expect(page.get_by_text("3 faces of one person")).to_be_visible()
    page.get_by_role("link", name="All groups").click()
    page.get_by_text("All", exact=True).click()
    cards = page.locator(".groups > li")
    expect(cards).to_contain_text(["3 faces", "1 face"])
    cards.last.get_by_label("Who is this?").fill("Ada")
    page.keyboard.press("Enter")
    expect(cards).to_have_text(["Named Ada."])


def test_merging_faces_of_one_photo_asks_for_collage(open_screen, api, ada_twice):
    upload_files(api, {"twice.png": ada_twice})
    page = open_screen("/library")
    page.get_by_text("All", exact=True).click()
    for index in range(2):
        page.get_by_label("Select", exact=True).nth(index).check()
    click_button(page, "Merge the selected")
    submit_dialog(page, "Merge")
    submit_dialog(page, "Merge anyway")
    expect(page.get_by_role("link", name="2 faces")).to_be_visible()
    page.get_by_role("link", name="1 photo").click()
    click_button(page, "Not a collage")
    expect(page.get_by_role("button", name="Mirror or collage")).to_be_visible()


def test_header_follows_revoked_key(open_screen, store, key_id_and_key):
    page = open_screen("/all")
    expect(page.get_by_text("0 people")).to_be_visible()
    revoke_key(store.database, key_id_and_key[0])
    page.get_by_label("Search by name").fill("a")
    expect(page.locator("#key")).to_have_text("Key: not accepted")
