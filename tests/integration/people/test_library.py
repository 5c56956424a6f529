import io

import numpy as np
import pytest
import sqlalchemy as sa
from PIL import Image

from app.storage import schema
from tests.support.api import assert_problem, enrol, identify
from tests.support.images import encode_image
from tests.support.library import add_jpeg_comment
from tests.support.loaders import load_pixels


def upload_photos(api, paths):
    files = [("file", (path.name, path.read_bytes())) for path in paths]
    return api.post("/v1/library/photos", files=files).raise_for_status().json()["results"]


def list_groups(api, **options):
    return api.get("/v1/library/groups", params={"min_size": 2} | options).raise_for_status().json()["groups"]


def list_group_sizes(api, **options):
    return [group["size"] for group in list_groups(api, **options)]


def list_references(api, url):
    return [face["reference"] for face in api.get(url).raise_for_status().json()["faces"]]


def name_group(api, group, name, **options):
    return api.post(f"/v1/library/groups/{group['group']}/name", json={"name": name}, params=options)


@pytest.fixture
def ada_photos(ada):
    return ada[:4]


@pytest.fixture
def bo_photos(bo):
    return bo[:3]


def test_groups_are_listed_largest_first_and_naming_enrols_faces(api, ada_photos, bo_photos, ada):
    results = upload_photos(api, [*bo_photos, *ada_photos])
    assert [result["photo"]["added"] for result in results] == [True] * 7
    assert list_group_sizes(api) == [4, 3]
    ada_group, bo_group = list_groups(api)
    assert list_references(api, f"/v1/library/groups/{ada_group['group']}/faces") == [path.name for path in ada_photos]
    assert Image.open(io.BytesIO(api.get(ada_group["faces"][0]["image"]).content)).size == (112, 112)

    person = name_group(api, ada_group, "Ada").json()
    assert person["face_count"] == 4
    assert list_groups(api) == [bo_group]
    assert identify(api, ada[8])[0]["label"] == "Ada"
    (result,) = upload_photos(api, [ada[8]])
    assert api.get(f"/v1/library/photos/{result['photo']['photo_id']}").json()["faces"][0]["label"] == "Ada"

    photos_url = f"/v1/people/{person['person_id']}/photos"
    first_page = api.get(f"{photos_url}?limit=3").json()
    assert first_page["total"] == 5
    assert list_references(api, f"{photos_url}?after={first_page['next']}") == [ada_photos[3].name, ada[8].name]

    assert_problem(name_group(api, ada_group, "Ada"), 404, "unknown_group")
    assert_problem(name_group(api, bo_group, "Ada"), 409, "face_mismatch", "override")
    assert_problem(name_group(api, bo_group, "Ada", override="poor_face"), 409, "face_mismatch")
    assert_problem(name_group(api, bo_group, "ada"), 409, "similar_name")
    assert name_group(api, bo_group, "ada", override="similar_name").status_code == 200


def test_labels_follow_enrolment_merging_and_deletion(api, ada_photos, ada):
    upload_photos(api, ada_photos)
    assert len(list_groups(api)) == 1
    person_id = enrol(api, "Ada", ada[8]).json()["person_id"]
    assert len(list_references(api, f"/v1/people/{person_id}/photos")) == 4
    merged_id = enrol(api, "A. L.", ada[7], force=True).json()["person_id"]
    api.patch(f"/v1/people/{person_id}?merge=true", json={"name": "A. L."}).raise_for_status()
    assert {photo["faces"][0]["label"] for photo in api.get("/v1/library/photos").json()["photos"]} == {"A. L."}
    api.delete(f"/v1/people/{merged_id}?keep_photos=true").raise_for_status()
    assert list_group_sizes(api) == [4]


@pytest.mark.parametrize("labelled_by", ["naming", "enrolment"])
def test_face_rejected_from_group_is_not_labelled_as_its_person(api, ada, bo, labelled_by):
    upload_photos(api, ada[:6])
    face = list_groups(api)[0]["faces"][0]
    assert api.post(f"/v1/library/faces/{face['face_id']}/reject").status_code == 204
    upload_photos(api, bo[:1])
    (group,) = list_groups(api)
    assert face["reference"] not in list_references(api, f"/v1/library/groups/{group['group']}/faces")
    response = name_group(api, group, "Ada") if labelled_by == "naming" else enrol(api, "Ada", ada[8])
    for _ in range(2):  # the second iteration follows a change of the gallery
        references = list_references(api, f"/v1/people/{response.json()['person_id']}/photos")
        assert len(references) == 5
        assert face["reference"] not in references
        enrol(api, "Ada", ada[7]).raise_for_status()


def test_rejection_deletes_face_that_naming_enrolled(api, ada_photos):
    upload_photos(api, ada_photos)
    group = list_groups(api)[0]
    person_id = name_group(api, group, "Ada").json()["person_id"]
    api.post(f"/v1/library/faces/{group['faces'][0]['face_id']}/reject").raise_for_status()
    assert api.get(f"/v1/people/{person_id}").json()["face_count"] == 3
    assert len(list_references(api, f"/v1/people/{person_id}/photos")) == 3


def test_merged_and_ignored_groups_persist_when_photos_are_added(api, ada_photos, bo_photos, bo, impostor_photos):
    upload_photos(api, [*ada_photos, *bo_photos])
    ada_group, bo_group = list_groups(api)
    bo_group_url = f"/v1/library/groups/{bo_group['group']}"
    assert api.put(f"{bo_group_url}/ignored").status_code == 204
    upload_photos(api, [bo[3]])
    assert list_groups(api) == [ada_group]
    assert list_group_sizes(api, ignored=True) == [4]
    api.delete(f"{bo_group_url}/ignored").raise_for_status()
    assert api.post(f"{bo_group_url}/merge?into={ada_group['group']}").json()["size"] == 8
    upload_photos(api, [impostor_photos[0]])
    assert {group["group"]: group["size"] for group in list_groups(api)} == {ada_group["group"]: 8}


def test_reference_is_unique(api, ada, bo, samples):
    def post_photo(data, **options):
        return api.post("/v1/library/photos", content=data, params={"reference": "a/é 1"} | options)

    ada_file = ada[0].read_bytes()
    bo_file = bo[0].read_bytes()
    assert post_photo(ada_file).json()["results"][0]["photo"]["added"] is True
    assert post_photo(ada_file).json()["results"][0]["photo"]["added"] is False
    assert_problem(post_photo(bo_file), 409, "reference_taken", "replace")
    assert post_photo(samples["beach"], replace=True).json()["results"][0]["photo"]["face_count"] == 0
    assert_problem(post_photo(ada_file, reference=""), 422, "bad_option", "reference")

    files = [("file", ("b", ada_file)), ("file", ("b", bo_file)), ("file", ("c", b"text")), ("file", ("A/", bo_file))]
    results = api.post("/v1/library/photos", files=files).json()["results"]
    error_codes = [result.get("error", {}).get("code") for result in results]
    assert error_codes == [None, "reference_taken", "not_an_image", None]
    assert [photo["reference"] for photo in api.get("/v1/library/photos?prefix=a/").json()["photos"]] == ["a/é 1"]
    first_page = api.get("/v1/library/photos?limit=2").json()
    assert first_page["total"] == 3
    assert len(api.get(f"/v1/library/photos?after={first_page['next']}").json()["photos"]) == 1


def test_identify_stores_no_rows_and_deletion_erases_all(api, deployment, ada_photos, bo_photos):
    def count_library_rows():
        tables = [table for table in schema.metadata.sorted_tables if table.name.startswith("library")]
        tables.remove(schema.people.library_tombstones)  # deleting a group retains the digests of its files
        with deployment.database.begin_transaction() as connection:
            return [connection.scalar(sa.select(sa.func.count()).select_from(table)) for table in tables]

    initial_row_counts = count_library_rows()
    identify(api, ada_photos[0])
    assert count_library_rows() == initial_row_counts

    # Other tests share the database, so the references are unique and the images are mirrored.
    unique_prefix = api.headers["x-api-key"][-12:]
    mirrored_images = [load_pixels(path)[:, ::-1].copy() for path in [*ada_photos, *bo_photos]]
    files = [("file", (f"{unique_prefix}{index}", encode_image(image))) for index, image in enumerate(mirrored_images)]
    files.append(("file", ("pair", encode_image(np.hstack([mirrored_images[0], mirrored_images[len(ada_photos)]])))))
    results = api.post("/v1/library/photos", files=files).json()["results"]
    ada_group, bo_group = list_groups(api)
    crops = [api.get(face["image"]).content for face in ada_group["faces"]]
    api.post(f"/v1/library/faces/{bo_group['faces'][-1]['face_id']}/reject").raise_for_status()

    photo_url = f"/v1/library/photos/{results[0]['photo']['photo_id']}"
    assert api.delete(photo_url).status_code == 204
    assert_problem(api.get(photo_url), 404, "unknown_photo")
    assert api.delete(f"/v1/library/groups/{ada_group['group']}").status_code == 204
    assert_problem(api.get(ada_group["faces"][0]["image"]), 404, "unknown_face")
    assert api.get("/v1/library").json()["photos"] == 4
    assert api.delete("/v1/library").status_code == 204
    assert count_library_rows() == initial_row_counts
    if deployment.database.file:
        content = deployment.database.file.read_bytes()
        traces = [unique_prefix.encode(), *(crop[-40:] for crop in crops)]
        assert [trace for trace in traces if trace in content] == []


def test_library_is_isolated_from_other_collections(api, deployment, ada_photos, bo):
    photo_id = upload_photos(api, ada_photos)[0]["photo"]["photo_id"]
    (group,) = list_groups(api)
    group_url = f"/v1/library/groups/{group['group']}"
    face_url = group["faces"][0]["image"]
    with deployment.server.create_client(deployment.create_key()) as other_client:
        upload_photos(other_client, bo[:2])
        other_group_id = list_groups(other_client)[0]["group"]
        for method, url in [
            ("GET", f"/v1/library/photos/{photo_id}"),
            ("DELETE", f"/v1/library/photos/{photo_id}"),
            ("GET", group_url),
            ("DELETE", group_url),
            ("GET", f"{group_url}/faces"),
            ("PUT", f"{group_url}/ignored"),
            ("POST", f"{group_url}/name"),
            ("POST", f"{group_url}/merge?into={other_group_id}"),
            ("POST", f"/v1/library/groups/{other_group_id}/merge?into={group['group']}"),
            ("GET", face_url),
            ("POST", f"{face_url}/reject"),
            ("GET", "/v1/library/groups/%00"),
            ("GET", "/v1/library/faces/x"),
        ]:
            assert other_client.request(method, url, json={"name": "Eve"}).status_code == 404, url
        other_client.delete("/v1/library").raise_for_status()
    assert list_groups(api) == [group]


def test_copy_is_one_photo_with_two_references(api, ada):
    data = ada[0].read_bytes()
    files = [("file", ("b.jpg", data)), ("file", ("Album/a.jpg", add_jpeg_comment(data)))]
    first, second = (result["photo"] for result in api.post("/v1/library/photos", files=files).json()["results"])
    assert second == first | {"reference": "Album/a.jpg", "added": False}
    assert list_group_sizes(api, min_size=1) == [1]
    (photo,) = api.get("/v1/library/photos").json()["photos"]
    assert photo["references"] == ["b.jpg", "Album/a.jpg"]
    assert (photo["width"], photo["height"]) == (250, 250)
    for query in ("prefix=Album/", "search=.JPG album"):
        assert [photo["reference"] for photo in api.get(f"/v1/library/photos?{query}").json()["photos"]] == [
            "Album/a.jpg"
        ]
    assert api.get("/v1/library/photos?search=%25").json()["total"] == 0

    photo_url = f"/v1/library/photos/{photo['photo_id']}"
    assert_problem(api.delete(photo_url, params={"reference": "c.jpg"}), 404, "unknown_photo")
    api.delete(photo_url, params={"reference": "b.jpg"}).raise_for_status()
    assert api.get(photo_url).json()["references"] == ["Album/a.jpg"]
    api.delete(photo_url, params={"reference": "Album/a.jpg"}).raise_for_status()
    assert api.get("/v1/library").json()["faces"] == 0


@pytest.fixture
def collage_url(api, ada):
    """A library of three portraits of Ada, and a photo that shows her twice."""
    upload_photos(api, ada[:3])
    data = encode_image(np.hstack([load_pixels(ada[3]), load_pixels(ada[4])]))
    (result,) = api.post("/v1/library/photos?reference=twice", content=data).json()["results"]
    return f"/v1/library/photos/{result['photo']['photo_id']}"


def test_faces_of_one_photo_join_one_group_only_in_collage(api, collage_url):
    def count_groups():
        return len({face["group"] for face in api.get(collage_url).json()["faces"]})

    assert count_groups() == 2
    api.put(f"{collage_url}/collage").raise_for_status()
    assert list_group_sizes(api, min_size=1) == [5]
    api.delete(f"{collage_url}/collage").raise_for_status()
    assert count_groups() == 2


def test_merging_faces_of_one_photo_needs_override(api, collage_url):
    target, source = list_groups(api, min_size=1)
    merge_url = f"/v1/library/groups/{source['group']}/merge?into={target['group']}"
    assert_problem(api.post(merge_url), 409, "same_photo", "'twice'", "override=same_photo")
    assert api.post(f"{merge_url}&override=same_photo").json()["size"] == 5
    assert api.get(collage_url).json()["collage"] is True


def test_naming_faces_of_one_photo_alike_needs_override(api, collage_url):
    person = name_group(api, list_groups(api)[0], "Ada").json()
    (second_group,) = list_groups(api, min_size=1)
    assert_problem(name_group(api, second_group, "Ada"), 409, "same_photo")
    assert api.get(f"/v1/people/{person['person_id']}").json() == person
    name_group(api, second_group, "Ada", override="same_photo").raise_for_status()
    assert [face["label"] for face in api.get(collage_url).json()["faces"]] == ["Ada", "Ada"]
    page = api.get(f"/v1/people/{person['person_id']}/photos").json()
    assert (page["total"], page["photo_count"]) == (5, 4)


@pytest.mark.parametrize("enrolled_index", [3, 4])
def test_closest_face_of_photo_gets_label(api, collage_url, ada, enrolled_index):
    enrol(api, "Ada", ada[enrolled_index]).raise_for_status()
    faces = sorted(api.get(collage_url).json()["faces"], key=lambda face: face["box"]["x"])
    assert [face["label"] == "Ada" for face in faces] == [enrolled_index == 3, enrolled_index == 4]


def test_url_encoded_name_is_told_to_send_json(api):
    assert_problem(api.post("/v1/library/groups/0/name", data={"name": "A"}), 422, "bad_option", "JSON", "-F name=")
