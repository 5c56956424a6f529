import io
import unicodedata
import uuid

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image

from tests.support.api import assert_problem, enrol, identify
from tests.support.images import encode_image
from tests.support.loaders import load_pixels


def get_names(page):
    return [person["name"] for person in page["people"]]


def test_person_lifecycle_from_enrolment_to_deletion(api, lfw_photos, impostor_photos):
    assert identify(api, lfw_photos[0][5])[0]["reason"] == "empty_gallery"
    responses = [enrol(api, "Ada", photo) for photo in lfw_photos[0][:3]]
    assert [response.status_code for response in responses] == [201] * 3
    (person_id,) = {response.json()["person_id"] for response in responses}
    api.post("/v1/people/enroll?name=Bo", content=lfw_photos[1][0].read_bytes()).raise_for_status()

    face = identify(api, lfw_photos[0][5])[0]
    assert face["label"] == "Ada"
    assert face["person_id"] == person_id
    assert face["reason"] is None
    assert [candidate["label"] for candidate in face["candidates"]] == ["Ada", "Bo"]
    stored = api.get(face["faces"]).json()["faces"]
    crop = Image.open(io.BytesIO(api.get(stored[0]["image"]).content))
    assert len(stored) == 3
    assert crop.size == (112, 112)
    assert dict(crop.getexif()) == {}
    impostor = identify(api, impostor_photos[0])[0]
    assert impostor["label"] is None
    assert impostor["person_id"] is None
    assert impostor["reason"] == "unfamiliar"
    assert identify(api, impostor_photos[0], threshold=0)[0]["label"]

    page = api.get("/v1/people?offset=1&limit=1").json()
    assert get_names(page) == ["Bo"]
    assert page["total"] == 2
    assert api.delete(stored[0]["image"]).status_code == 204
    assert_problem(api.get(stored[0]["image"]), 404, "unknown_face")
    assert api.patch(f"/v1/people/{person_id}", json={"name": "Ada L"}).json()["face_count"] == 2
    assert identify(api, lfw_photos[0][5])[0]["label"] == "Ada L"
    assert api.delete(f"/v1/people/{person_id}").status_code == 204
    assert [candidate["label"] for candidate in identify(api, lfw_photos[0][5])[0]["candidates"]] == ["Bo"]
    assert_problem(api.get(f"/v1/people/{person_id}"), 404, "unknown_person")
    assert_problem(api.get("/v1/people/%00"), 404, "unknown_person")


def test_rename_to_existing_name_requires_merge(api, lfw_photos):
    first, second = (enrol(api, name, lfw_photos[0][0], force=True).json()["person_id"] for name in "AB")
    assert identify(api, lfw_photos[0][0])[0]["reason"] == "ambiguous"
    enrol(api, "B", lfw_photos[0][1], force=True)
    assert_problem(api.patch(f"/v1/people/{second}", json={"name": "A"}), 409, "name_taken", "merge")
    merged = api.patch(f"/v1/people/{second}?merge=true", json={"name": "A"}).json()
    assert merged["person_id"] == first
    assert merged["face_count"] == 2
    assert api.get("/v1/people").json()["total"] == 1
    assert identify(api, lfw_photos[0][0])[0]["label"] == "A"


def test_mismatched_face_is_rejected_unless_forced(api, lfw_photos):
    enrol(api, "A", lfw_photos[0][0])
    assert_problem(enrol(api, "A", lfw_photos[1][0]), 409, "face_mismatch", "override")
    assert enrol(api, "A", lfw_photos[1][0], force=True).status_code == 201


def test_duplicate_photo_is_stored_once_even_if_reencoded(api, lfw_photos):
    duplicates = [
        lfw_photos[0][0],
        lfw_photos[0][0],
        encode_image(load_pixels(lfw_photos[0][0])),
        encode_image(load_pixels(lfw_photos[0][0]), "JPEG", quality=95),
    ]
    assert len({enrol(api, "A", photo).json()["face_id"] for photo in duplicates}) == 1


@pytest.mark.parametrize("name", ["a/b", "?", "[x]", "김민준", "Zoë", "<b>", "=1+1", "100%'; --", "trailing "])
def test_name_may_contain_any_printable_text(api, deployment, lfw_photos, name):
    person_id = enrol(api, name, lfw_photos[0][0]).json()["person_id"]
    assert enrol(api, unicodedata.normalize("NFD", name), lfw_photos[0][1]).json()["person_id"] == person_id
    assert get_names(api.get("/v1/people").json()) == [name.strip()]
    renamed = api.patch(f"/v1/people/{person_id}", json={"name": f"renamed {name}"}).json()
    assert renamed["name"] == f"renamed {name}".strip()
    assert api.delete(f"/v1/people/{person_id}").status_code == 204
    assert "renamed" not in deployment.server.log_path.read_text()


@pytest.mark.parametrize("name", [" ", "a\0b", "x" * 201])
def test_invalid_name_is_rejected(api, lfw_photos, name):
    assert_problem(enrol(api, name, lfw_photos[0][0]), 422, "bad_option", "name")


def test_image_without_face_is_not_identified_or_enrolled(api, samples):
    assert identify(api, samples["beach"]) == []
    assert_problem(enrol(api, "A", samples["beach"]), 422, "no_face")
    assert api.get("/v1/people").json()["total"] == 0


def test_second_face_requires_index_unless_in_background(api, lfw_photos):
    left_photo = load_pixels(lfw_photos[0][0])
    right_photo = load_pixels(lfw_photos[1][0])
    pair = encode_image(np.hstack([left_photo, right_photo]))
    rejected = enrol(api, "A", pair)
    assert_problem(rejected, 422, "several_faces", "face=")
    right_index = next(index for index, box in enumerate(rejected.json()["boxes"]) if box["x"] > 250)
    enrol(api, "Right", pair, face=right_index).raise_for_status()
    assert identify(api, lfw_photos[1][0])[0]["label"] == "Right"
    assert_problem(enrol(api, "A", pair, face=9), 422, "bad_option")
    background = left_photo.copy()
    background[:80, :80] = cv2.resize(right_photo, (80, 80), interpolation=cv2.INTER_AREA)
    assert enrol(api, "A", encode_image(background)).status_code == 201


@pytest.mark.parametrize("quarter_turns", [1, 2, 3])
def test_rotated_photo_has_box_in_original_coordinates(api, lfw_photos, quarter_turns):
    for person in range(4):
        photo = np.pad(load_pixels(lfw_photos[person][0]), ((0, 0), (0, 100), (0, 0)))
        enrol(api, str(person), encode_image(np.rot90(photo, -quarter_turns).copy())).raise_for_status()
        center = np.zeros(photo.shape[:2])
        center[125, 125] = 1
        ((y, x),) = np.argwhere(np.rot90(center, quarter_turns))
        face = identify(api, encode_image(np.rot90(photo, quarter_turns).copy()))[0]
        assert face["label"] == str(person)
        assert 0 < x - face["box"]["x"] < face["box"]["width"]
        assert 0 < y - face["box"]["y"] < face["box"]["height"]


@pytest.mark.parametrize("quarter_turns", [1, 2, 3])
def test_small_face_in_large_rotated_photo_is_detected(api, lfw_photos, quarter_turns):
    photo = np.full((1500, 2000, 3), 110, np.uint8)
    photo[340:440, 1440:1540] = cv2.resize(load_pixels(lfw_photos[0][0]), (100, 100), interpolation=cv2.INTER_AREA)
    center = np.zeros(photo.shape[:2], bool)
    center[390, 1490] = True
    ((y, x),) = np.argwhere(np.rot90(center, quarter_turns))
    box = identify(api, encode_image(np.rot90(photo, quarter_turns).copy(), "JPEG"))[0]["box"]
    assert (box["x"] + box["width"] / 2, box["y"] + box["height"] / 2) == pytest.approx((x, y), abs=12)


def test_faces_of_every_size_are_detected(api, lfw_photos, datasets):
    enrol(api, "A", lfw_photos[0][0])
    photo = load_pixels(lfw_photos[0][0])
    selfie = encode_image(cv2.resize(photo[55:205, 70:182], (3024, 4032), interpolation=cv2.INTER_CUBIC), "JPEG")
    assert identify(api, selfie)[0]["label"] == "A"
    assert identify(api, encode_image(photo[70:182, 70:182]))[0]["label"] == "A"
    assert len(identify(api, datasets / "orl/s1/1.pgm")) == 1


def test_sixty_pixel_faces_are_identified_in_exif_rotated_group_photo(api, lfw_photos):
    group = np.full((3000, 4000, 3), 110, np.uint8)
    for person in range(8):
        enrol(api, str(person), lfw_photos[person][0]).raise_for_status()
        group[1400:1560, 300 + 450 * person :][:, :160] = cv2.resize(
            load_pixels(lfw_photos[person][0]), (160, 160), interpolation=cv2.INTER_AREA
        )
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    faces = identify(api, encode_image(np.rot90(group).copy(), "JPEG", quality=92, exif=exif), small_faces=True)
    columns_by_label = {face["label"]: (face["box"]["x"] - 300) // 450 for face in faces if face["label"]}
    assert columns_by_label == {str(person): person for person in range(8)}


def test_blurred_or_tiny_face_is_not_identified_or_enrolled(api, lfw_photos):
    enrol(api, "A", lfw_photos[0][0])
    photo = load_pixels(lfw_photos[0][0])
    tiny = np.pad(cv2.resize(photo, (32, 32), interpolation=cv2.INTER_AREA), ((100, 100), (100, 100), (0, 0)))
    for image in (cv2.GaussianBlur(photo, (0, 0), 7), tiny):
        assert [face for face in identify(api, encode_image(image)) if face["label"]] == []
        assert_problem(enrol(api, "B", encode_image(image)), 422, "no_face")


def test_verify_and_detect(api, lfw_photos, samples):
    def verify_against(other):
        return api.post("/v1/people/verify", files={"file": lfw_photos[0][0].read_bytes(), "other": other})

    assert verify_against(lfw_photos[0][1].read_bytes()).json()["same"] is True
    assert verify_against(lfw_photos[1][0].read_bytes()).json()["same"] is False
    assert_problem(verify_against(samples["beach"]), 422, "no_face", "`other`")
    face = api.post("/v1/people/detect", content=lfw_photos[0][0].read_bytes()).json()["faces"][0]
    assert len(face["landmarks"]) == 5
    assert face["box"] == identify(api, lfw_photos[0][0])[0]["box"]


def test_missing_pack_fails_only_routes_that_need_it(server, samples):
    with server.create_client((server.log_path.parent / "api-key").read_text().strip()) as client:
        assert_problem(
            client.post("/v1/people/identify", content=samples["face"]), 503, "no_face_pack", "fivesight pull"
        )
        assert client.get("/v1/collection").json()["face_pack"] is None
        assert client.get("/v1/library/groups").json() == {"groups": [], "total": 0}
        assert client.get("/v1/people").json() == {"people": [], "total": 0, "next": None}


def test_search_and_pagination_ignore_case_and_accents(api):
    names = ["adam", "Ágnes Heller", "Bob_100%", "Émile", "eve", "Łukasz", "Zoë heller"]
    for name in reversed(names):
        api.post("/api/v1/recognition/subjects", json={"subject": name}).raise_for_status()

    def get_page(**options):
        return api.get("/v1/people", params=options).raise_for_status().json()

    for search, expected_names in {
        "": names,
        "HELLER": names[1::5],
        "hel agn": names[1:2],
        "luk": names[5:6],
        "%": names[2:3],
    }.items():
        assert get_names(get_page(search=search)) == expected_names
    first = get_page(limit=3)
    for person in first["people"]:
        api.delete(f"/v1/people/{person['person_id']}")
    second = get_page(limit=4, after=first["next"])
    assert get_names(second) == names[3:]
    assert second["total"] == 4
    assert second["next"] is None
    for query in ("after=A", "after=AA", "after=_w", "search=%00"):
        assert_problem(api.get(f"/v1/people?{query}"), 422, "bad_option")


def test_batch_preserves_order_and_isolates_invalid_file(api, ada, bo):
    enrol(api, "Ada", ada[0])
    files = [("file", ("a", ada[1].read_bytes())), ("file", ("b", b"text")), ("file", ("c", bo[0].read_bytes()))]
    enrolled, invalid, impostor = api.post("/v1/people/identify/batch", files=files).json()["results"]
    assert enrolled == {"filename": "a", "faces": identify(api, ada[1]), "truncated": False}
    assert invalid["error"]["code"] == "not_an_image"
    assert impostor["faces"][0]["reason"] == "unfamiliar"


def test_identify_only_key_receives_only_matching_names(deployment, ada, bo, impostor_photos):
    collection = uuid.uuid4().hex
    with (
        deployment.server.create_client(deployment.create_key(collection)) as manager,
        deployment.server.create_client(deployment.create_key(collection, False)) as identify_only,
    ):
        for name, photos in {"Ada": ada, "Bo": bo}.items():
            enrol(manager, name, photos[0])
        assert identify_only.get("/v1/collection").json() | {"face_pack": ""} == {
            "name": collection,
            "may_manage": False,
            "face_pack": "",
        }
        for path in (
            "/v1/people/identify?top_k=100&threshold=0",
            "/api/v1/recognition/recognize?prediction_count=1000",
        ):
            for client, photo, expected_names in [
                (identify_only, ada[1], ["Ada"]),
                (identify_only, impostor_photos[0], []),
                (manager, ada[1], ["Ada", "Bo"]),
            ]:
                body = client.post(path, content=photo.read_bytes()).raise_for_status().text
                assert [name for name in ("Ada", "Bo") if name in body] == expected_names


def test_faces_over_cap_are_reported_as_truncated(api, ada):
    tile = cv2.resize(load_pixels(ada[0])[45:205, 65:185], (21, 28), interpolation=cv2.INTER_AREA)
    crowd = encode_image(np.tile(np.pad(tile, ((4, 4), (4, 4), (0, 0)), mode="edge"), (15, 16, 1)))

    def post_crowd(path):
        return api.post(path, files={"file": ("crowd.png", crowd)}).json()

    detected = post_crowd("/v1/people/detect")
    assert len(detected["faces"]) == 200
    assert detected["truncated"] is True
    assert post_crowd("/v1/people/identify/batch")["results"][0]["truncated"] is True
    assert post_crowd("/api/v1/recognition/recognize")["truncated"] is True
    assert "truncated" not in post_crowd("/api/v1/detection/detect?limit=5")
    assert post_crowd("/v1/library/photos")["results"][0]["photo"]["truncated"] is True
    assert api.get("/v1/library/photos").json()["photos"][0]["truncated"] is True
    assert api.post("/v1/people/identify", content=ada[0].read_bytes()).json()["truncated"] is False
