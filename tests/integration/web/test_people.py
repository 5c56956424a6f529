"""The key dialog and the People screens."""

import io
import itertools
import shutil

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.support.api import enrol
from tests.support.browser import (
    EXIF_ORIENTATION_TAG,
    NAME_WITH_MARKUP,
    PHONE_OPTIONS,
    assert_accessible,
    click_button,
    create_api_key,
    dispatch_file_event,
    enter_key,
    intercept_requests,
    make_upload,
    read_upload,
    respond_with_server_error,
    select_files,
    submit_dialog,
    wait_until,
)
from tests.support.images import encode_image


@pytest.fixture
def api_key(keyed_server):
    return create_api_key(keyed_server)


@pytest.fixture
def api_client(keyed_server, api_key):
    with keyed_server.create_client(api_key) as client:
        yield client


def concatenate_faces(*paths):
    """Return the central crops of the portraits at `paths`, joined from left to right."""
    return np.hstack([np.asarray(Image.open(path))[30:220, 55:195] for path in paths])


def get_face_counts(client):
    return {person["name"]: person["face_count"] for person in client.get("/v1/people").json()["people"]}


def test_key_dialog_opens_only_on_click_and_header_shows_permissions(keyed_server, open_page):
    page = open_page(keyed_server, "/#read/draw")
    click_button(page, "Example")
    expect(page.get_by_text("This needs the server's key.")).to_be_visible()
    assert page.get_by_role("dialog").count() == 0
    enter_key(page, "wrong")
    expect(page.get_by_role("alert")).to_have_text("That key was refused.")
    assert_accessible(page)
    submit_dialog(page, "Cancel")
    page.get_by_role("link", name="People").click()
    expect(page.get_by_text("This needs the server's key.")).to_be_visible()
    assert page.get_by_role("dialog").count() == 0

    enter_key(page, create_api_key(keyed_server, "door", may_manage=False))
    expect(page.locator("#key")).to_have_text("Key: door · identifies only")
    expect(page.get_by_text("This key may only identify.")).to_be_visible()
    click_button(page, "Change the key")
    submit_dialog(page, "Use this key", create_api_key(keyed_server, "door"))
    expect(page.get_by_role("region", name="Enrol")).to_be_visible()
    page.reload()
    expect(page.locator("#key")).to_have_text("Key: door · manages")


def test_unauthorized_scans_are_retried_after_key_is_entered(keyed_server, open_page, api_key, samples):
    page = open_page(keyed_server, "/")
    select_files(page, "Choose photos, scans", *(make_upload(f"{index}.png", samples["number"]) for index in range(3)))
    expect(page.locator(".awaiting-key")).to_have_count(3)
    expect(page.get_by_role("button", name="Enter the key")).to_have_count(1)
    enter_key(page, api_key)
    expect(page.get_by_text("3 numbers on 3 pages")).to_be_visible()


def test_missing_face_pack_is_reported_before_any_upload(server, open_page):
    page = open_page(server, "/#people", create_api_key(server))
    expect(page.get_by_role("alert")).to_contain_text("The face models are not installed")


def test_enrolment_handles_drop_duplicate_failed_check_and_camera(
    keyed_server, open_page, api_key, api_client, lfw_photos
):
    page = open_page(keyed_server, "/#people", api_key)
    card = page.get_by_role("region", name="Enrol")
    dispatch_file_event(card, "drop", lfw_photos[0][0].read_bytes())
    expect(card.get_by_label("Name")).to_be_focused()
    page.keyboard.type(NAME_WITH_MARKUP + "\n")
    expect(card).to_contain_text(f"Enrolled {NAME_WITH_MARKUP}")
    dispatch_file_event(card, "drop", lfw_photos[0][0].read_bytes())
    expect(card).to_contain_text("is already there")

    select_files(card, "Choose photos", read_upload(lfw_photos[1][0]))
    expect(card.get_by_role("alert")).to_contain_text("someone other than the person who has that name")
    assert_accessible(page)
    card.get_by_label("Name").fill("Second")
    click_button(card, "Add it anyway")
    expect(card).to_contain_text("Enrolled Second")
    assert get_face_counts(api_client) == {NAME_WITH_MARKUP: 1, "Second": 1}

    click_button(card, "Use the camera")
    submit_dialog(page, "Take the photo")
    expect(card.get_by_role("alert")).to_contain_text("Camera photo: No face")


def test_face_selector_aligns_with_rotated_webp_and_uses_corrected_name(
    keyed_server, open_page, api_key, api_client, lfw_photos
):
    pixels = concatenate_faces(lfw_photos[2][0], lfw_photos[0][0], lfw_photos[1][0])[
        :, 75:
    ]  # crops half of the first face
    exif = Image.Exif()
    exif[EXIF_ORIENTATION_TAG] = 6
    webp = io.BytesIO()
    Image.fromarray(np.rot90(pixels)).save(webp, "WEBP", exif=exif, quality=95)
    page = open_page(keyed_server, "/#people", api_key)
    page.get_by_label("Name").fill("On the rihgt")
    select_files(page, "Choose photos", make_upload("two.webp", webp.getvalue()))
    expect(page.locator("button.box")).to_have_count(2)
    assert_accessible(page)
    page.get_by_label("Name").fill("On the right")
    image_box = page.locator(".annotated-image img").bounding_box()
    page.locator(".annotated-image").click(position={"x": 0.8 * image_box["width"], "y": 0.5 * image_box["height"]})
    expect(page.get_by_text("Enrolled On the right")).to_be_visible()
    response = api_client.post("/v1/people/identify", content=lfw_photos[1][0].read_bytes())
    assert response.json()["faces"][0]["label"] == "On the right"


def test_six_identified_faces_fit_phone_viewport(keyed_server, open_page, api_key, api_client, lfw_photos):
    names = [f"Person with name {index}" for index in range(6)]
    for name, photos in zip(names, lfw_photos, strict=False):
        enrol(api_client, name, photos[0], force=True).raise_for_status()
    page = open_page(keyed_server, "/#people", api_key, color_scheme="dark", **PHONE_OPTIONS)
    group_photo = concatenate_faces(*(photos[0] for photos in lfw_photos[:6]))
    select_files(page, "Choose a photo,", make_upload("six.jpg", encode_image(group_photo, "JPEG")))
    expect(page.locator(".matches h2")).to_have_text(names)
    expect(page.locator(".matches h2").last).to_be_in_viewport()
    badge_boxes = [badge.bounding_box() for badge in page.locator(".box .badge").all()]
    for left_box, right_box in itertools.pairwise(badge_boxes):
        assert left_box["x"] + left_box["width"] < right_box["x"]
    assert_accessible(page)


def test_long_list_keeps_loaded_rows_and_shows_errors_at_their_row(keyed_server, open_page, api_key, api_client):
    for index in range(300):
        api_client.post("/api/v1/recognition/subjects", json={"subject": f"Person {index:03}"}).raise_for_status()
    page = open_page(keyed_server, "/#people/all", api_key)
    rows = page.locator(".rows > li")
    for _ in range(4):
        click_button(page, "Show more")
    expect(rows).to_have_count(250)
    page.route("**/v1/people/*", respond_with_server_error, times=1)
    click_button(page, "Delete Person 240")
    submit_dialog(page, "Delete")
    expect(rows.nth(240).get_by_role("alert")).to_be_in_viewport()
    click_button(page, "Delete Person 240")
    submit_dialog(page, "Delete")
    expect(rows).to_have_count(249)

    page.route("**/v1/people?*", respond_with_server_error, times=1)
    click_button(page, "Show more")
    click_button(page, "Try again")
    expect(rows.locator("h2")).to_have_text([f"Person {index:03}" for index in range(300) if index != 240])

    click_button(page, "Rename Person 280")
    submit_dialog(page, "Rename", "Person 281")
    expect(page.get_by_role("dialog")).to_contain_text("Merge Person 280 into Person 281?")
    submit_dialog(page, "Merge")
    expect(page.get_by_text("298 people")).to_be_visible()
    page.get_by_label("Search by name").fill("person 28")
    expect(rows.locator("h2")).to_have_text([f"Person {index:03}" for index in (28, 128, 228, *range(281, 290))])
    assert_accessible(page)


def test_stopped_upload_resumes_and_group_is_deleted(
    keyed_server, open_page, api_key, api_client, lfw_photos, tmp_path
):
    album_directory = tmp_path / "album"
    album_directory.mkdir()
    for path in lfw_photos[0][:4]:
        shutil.copy(path, album_directory)
    (album_directory / "film.mov").write_bytes(b"not a photo")
    page = open_page(keyed_server, "/#people/library", api_key)
    pending_routes = intercept_requests(page, "/v1/library/photos")
    page.get_by_label("Choose a folder").set_input_files(album_directory)
    wait_until(page, lambda: pending_routes)
    click_button(page, "Stop")
    expect(page.get_by_text("0 photos added, 4 not sent.")).to_be_visible()
    for route in pending_routes:
        route.abort()
    page.route("**/v1/library/photos?*", lambda route: route.continue_())
    click_button(page, "Send the other 4")
    page.get_by_role("link", name="4 faces").click()
    expect(page.get_by_text(f"album/{lfw_photos[0][0].name}")).to_be_visible()
    click_button(page, "Forget")
    submit_dialog(page, "Delete")
    expect(page.get_by_role("link", name="All groups")).to_be_hidden()
    assert lfw_photos[0][0].name not in api_client.get("/v1/library/photos").text


def test_library_groups_are_merged_named_and_corrected(keyed_server, open_page, api_key, api_client, lfw_photos):
    page = open_page(keyed_server, "/#people/library", api_key)
    uploads = [
        read_upload(path) for paths, count in zip(lfw_photos, (6, 5, 4, 3), strict=False) for path in paths[:count]
    ]
    select_files(page, "Choose photos", *uploads, make_upload("notes.txt", b"text"))
    expect(page.get_by_text("18 photos added, 1 failed.")).to_be_visible()
    groups = page.locator(".groups > li")
    expect(groups).to_have_count(4)
    assert_accessible(page)

    click_button(groups.last, "Ignore")
    expect(groups).to_have_count(3)
    for index in (1, 2):
        groups.nth(index).get_by_label("Select").check()
    click_button(page, "Merge the selected")
    submit_dialog(page, "Merge")
    expect(groups).to_have_count(2)
    groups.first.get_by_label("Who is this?").fill(NAME_WITH_MARKUP)
    page.keyboard.press("Enter")
    page.get_by_role("link", name=NAME_WITH_MARKUP).click()

    reject_buttons = page.get_by_role("button", name="Not them")
    delete_buttons = page.get_by_role("button", name="Delete picture")
    expect(reject_buttons.first).to_be_visible()
    expect(delete_buttons.first).to_be_visible()
    assert_accessible(page)
    library_face_count = reject_buttons.count()
    reject_buttons.last.click()
    submit_dialog(page, "Remove")
    expect(reject_buttons).to_have_count(library_face_count - 1)
    page.reload()
    expect(reject_buttons).to_have_count(library_face_count - 1)
    enrolled_face_count = get_face_counts(api_client)[NAME_WITH_MARKUP]
    delete_buttons.first.click()
    submit_dialog(page, "Delete")
    expect(delete_buttons).to_have_count(enrolled_face_count - 1)

    enrol(api_client, "Another", lfw_photos[9][0]).raise_for_status()
    click_button(page, "Merge")
    submit_dialog(page, "Go on", "Another")
    submit_dialog(page, "Merge")
    expect(page.locator(".headline")).to_have_text("Another")
    assert get_face_counts(api_client) == {"Another": enrolled_face_count}


def test_add_anyway_overrides_only_displayed_check(keyed_server, open_page, api_key, api_client, ada, bo):
    enrol(api_client, "Ada", ada[0]).raise_for_status()
    page = open_page(keyed_server, "/#people", api_key)
    card = page.get_by_role("region", name="Enrol")
    card.get_by_label("Name").fill("Ada")
    select_files(card, "Choose photos", make_upload("dark.png", encode_image(np.asarray(Image.open(bo[0])) // 6)))
    expect(card.get_by_role("alert")).to_contain_text("very dark")
    click_button(card, "Add it anyway")
    expect(card.get_by_role("alert")).to_contain_text("someone other than the person who has that name")
    assert get_face_counts(api_client) == {"Ada": 1}
    click_button(card, "Add it anyway")
    expect(card).to_contain_text("Enrolled Ada")


def test_previous_person_is_not_drop_target_after_failed_navigation(keyed_server, open_page, api_key, api_client, ada):
    person_id = enrol(api_client, "Ada", ada[0]).json()["person_id"]
    page = open_page(keyed_server, f"/#people/all/{person_id}", api_key)
    page.get_by_role("heading", name="Ada").dispatch_event("dragover")
    assert page.locator(".drop-target").count() == 1
    page.goto(f"{keyed_server.url}/#people/all/{'0' * len(person_id)}")
    page.get_by_role("alert").dispatch_event("dragover")
    assert page.locator(".drop-target").count() == 0


def upload_album(client, paths):
    files = [("file", (path.name, path.read_bytes())) for path in paths]
    client.post("/v1/library/photos", files=files).raise_for_status()


def test_rejection_and_deletion_need_confirmation(keyed_server, open_page, api_key, api_client, ada):
    upload_album(api_client, ada[:3])
    group_id = api_client.get("/v1/library/groups").json()["groups"][0]["group"]
    person_id = api_client.post(f"/v1/library/groups/{group_id}/name", json={"name": "Ada"}).json()["person_id"]
    page = open_page(keyed_server, f"/#people/all/{person_id}", api_key)
    reject_buttons = page.get_by_role("button", name="Not them")
    reject_buttons.first.dblclick()
    expect(page.get_by_role("dialog")).to_contain_text("that picture is erased")
    assert get_face_counts(api_client) == {"Ada": 3}
    page.get_by_role("dialog").get_by_role("button", name="Remove").dblclick()
    expect(reject_buttons).to_have_count(2)
    expect(page.get_by_role("button", name="Delete picture")).to_have_count(2)
    expect(page.get_by_role("dialog")).to_have_count(0)

    click_button(page, "Delete")
    expect(page.get_by_label("Keep their faces in the library")).not_to_be_checked()
    assert_accessible(page)
    submit_dialog(page, "Delete")
    expect(page.get_by_text("Nobody yet.")).to_be_visible()
    assert api_client.get("/v1/library").json()["faces"] == 1


def test_second_click_of_double_click_is_ignored(keyed_server, open_page, api_key, api_client, ada, bo):
    upload_album(api_client, [*ada[:2], *bo[:2]])
    page = open_page(keyed_server, "/#people/library", api_key)
    ignore_buttons = page.get_by_role("button", name="Ignore", exact=True)
    ignore_buttons.first.click()
    expect(ignore_buttons).to_have_count(1)
    pending_routes = intercept_requests(page, "/ignored")
    ignore_buttons.hover()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    assert ignore_buttons.get_attribute("aria-disabled") is None
    assert pending_routes == []
