import itertools

import cv2
import numpy as np
import pytest

from app.people.errors import LowQualityFaceError
from app.people.recognition import compute_verification_confidence, embed_faces, extract_enrolment_face
from app.vision.decode import Picture
from tests.support.api import assert_problem, enrol, identify
from tests.support.face_degradations import DEGRADATIONS
from tests.support.images import encode_image
from tests.support.loaders import load_pixels

QUALITY_ISSUE_BY_DEGRADATION = {"Masked": "mouth_covered", "In sunglasses": "eyes_covered", "Dark": "too_dark"}


def degrade_photo(pack, photo, degradation, seed=2):
    rgb = load_pixels(photo)
    return DEGRADATIONS[degradation](
        rgb, pack.find_faces(Picture.from_pixels(rgb)).faces[0].landmarks, np.random.default_rng(seed)
    )


@pytest.mark.parametrize("degradation", DEGRADATIONS)
def test_low_quality_face_is_rejected_and_matches_no_impostor(parametrized_pack, impostor_photos, degradation):
    images = [
        Picture.from_pixels(degrade_photo(parametrized_pack, photo, degradation)) for photo in impostor_photos[:10]
    ]
    with pytest.raises(LowQualityFaceError) as raised:
        extract_enrolment_face(parametrized_pack, images[0], 0)
    assert raised.value.members == {"reason": QUALITY_ISSUE_BY_DEGRADATION[degradation]}
    faces = [face for image in images for face in embed_faces(parametrized_pack, image, limit=1).faces]
    assert len(faces) >= 8
    assert (
        max(compute_verification_confidence(parametrized_pack, *pair) for pair in itertools.combinations(faces, 2))
        < 0.5
    )
    assert [
        extract_enrolment_face(parametrized_pack, Picture.from_pixels(load_pixels(photo)), 0).quality_issue
        for photo in impostor_photos[:3]
    ] == [None] * 3


def test_masked_enrolment_matches_only_its_person_and_allows_clear_face(api, pack, ada, impostor_photos):
    masked_photo = encode_image(degrade_photo(pack, ada[0], "Masked"))
    rejected = enrol(api, "Ada", masked_photo)
    assert_problem(rejected, 422, "poor_face", "mask", "override=poor_face")
    assert rejected.json()["reason"] == "mouth_covered"
    assert enrol(api, "Ada", masked_photo, force=True).json()["flaw"] == "mouth_covered"
    assert identify(api, masked_photo)[0]["label"] == "Ada"
    predictions = [
        identify(api, encode_image(degrade_photo(pack, photo, "Masked")))[0] for photo in impostor_photos[:8]
    ]
    assert {(face["label"], face["reason"]) for face in predictions} == {(None, "mouth_covered")}
    enrol(api, "Ada", ada[1]).raise_for_status()
    assert identify(api, ada[2])[0]["label"] == "Ada"


def test_blurred_face_is_reported_as_blurred(api, ada):
    enrol(api, "Ada", ada[0])
    blurred = encode_image(cv2.GaussianBlur(load_pixels(ada[0]), (0, 0), 5))
    assert identify(api, blurred)[0]["reason"] == "blurred"
    assert enrol(api, "Ada", blurred, force=True).json()["reason"] == "blurred"


def test_comparable_faces_need_index_and_clipped_face_is_not_selectable(api, ada, bo):
    image = np.full((375, 750, 3), 110, np.uint8)
    image[60:310, :250] = load_pixels(ada[0])
    image[:, 250:625] = cv2.resize(load_pixels(bo[0]), (375, 375))
    image[60:310, 615:] = load_pixels(bo[1])[:, :135]
    photo = encode_image(image)
    rejected = enrol(api, "Ada", photo)
    assert_problem(rejected, 422, "several_faces")
    boxes = [face["box"] for face in identify(api, photo)]
    assert len(boxes) == 3
    assert rejected.json()["boxes"] == boxes[:2]
    assert_problem(enrol(api, "Ada", photo, face=2), 422, "bad_option")
    enrol(api, "Ada", photo, face=1).raise_for_status()
    assert identify(api, ada[1])[0]["label"] == "Ada"
    assert enrol(api, "Bo", encode_image(image[:, 250:].copy())).status_code == 201


def test_duplicate_person_and_similar_name_are_rejected(api, ada, bo):
    first = enrol(api, "Ada_Lovelace", ada[0]).json()
    person = {"person_id": first["person_id"], "name": "Ada_Lovelace"}
    for name, photo, code in [("Countess", ada[1], "looks_like_another"), ("ada lovelace", bo[0], "similar_name")]:
        rejected = enrol(api, name, photo)
        assert_problem(rejected, 409, code, "Ada_Lovelace", f"override={code}")
        assert rejected.json()["person"] == person
    assert first["added"] is True
    assert enrol(api, "Ada_Lovelace", ada[0]).json()["added"] is False
    assert enrol(api, "Adá_Lovelace", bo[0]).status_code == 201
    assert enrol(api, "Twin", ada[1], force=True).status_code == 201


def test_override_skips_only_named_checks(api, pack, ada, bo):
    enrol(api, "Ada", ada[0]).raise_for_status()
    enrol(api, "Bo", bo[0]).raise_for_status()
    enrol(api, "ada", ada[1], force=True).raise_for_status()
    dark_photo = encode_image(degrade_photo(pack, bo[0], "Dark"))
    for name, expected_codes in [
        ("ADA", ["poor_face", "similar_name", "looks_like_another"]),
        ("Ada", ["poor_face", "looks_like_another", "face_mismatch"]),
    ]:
        for index, expected_code in enumerate(expected_codes):
            assert enrol(api, name, dark_photo, override=expected_codes[:index]).json()["code"] == expected_code
    assert enrol(api, "Ada", dark_photo, override=expected_codes).status_code == 201
    assert_problem(enrol(api, "Ada", ada[2], override="no_face"), 422, "bad_option", "override")


def test_dog_detections_are_rarely_confirmed_or_high_quality(pack, datasets):
    cifar = np.load(datasets / "cifar10/test.npz")
    dogs = [
        cv2.resize(image, (160, 160), interpolation=cv2.INTER_CUBIC)
        for image in cifar["images"][cifar["labels"] == 5][:100]
    ]
    cifar.close()
    detected_dogs = [dog for dog in map(Picture.from_pixels, dogs) if pack.find_faces(dog).faces]
    faces = [face for dog in detected_dogs for face in embed_faces(pack, dog).faces]
    assert len(faces) < 0.6 * len(detected_dogs)
    assert sum(face.quality_issue is None for face in faces) <= 1


def test_rename_to_similar_name_of_another_person_needs_override(api, ada, bo):
    ada_url, bo_url = (
        f"/v1/people/{enrol(api, name, photos[0]).json()['person_id']}" for name, photos in (("Ada", ada), ("Bo", bo))
    )
    assert api.patch(ada_url, json={"name": "ADA"}).json()["name"] == "ADA"
    assert_problem(api.patch(bo_url, json={"name": "ada"}), 409, "similar_name", "'ADA'")
    assert api.patch(f"{bo_url}?override=similar_name", json={"name": "ada"}).json()["name"] == "ada"
