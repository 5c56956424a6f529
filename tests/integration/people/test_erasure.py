"""Deleting a person erases their library faces, and the same files do not restore them."""

from contextlib import closing

import numpy as np
import pytest

from app.people.library.photos import NewLibraryFace, NewPhoto
from app.people.library.store import Library
from app.people.store import PeopleStore
from app.settings import Settings
from app.storage.backups import restore, write_backup
from app.storage.database import Database
from app.storage.schema.people import library_faces, library_tombstones
from tests.support.api import assert_problem, enrol
from tests.support.images import encode_image
from tests.support.library import add_jpeg_comment
from tests.support.loaders import load_pixels

DELETE_PATHS = [
    "/v1/people/{person_id}",
    "/api/v1/recognition/subjects/ada",
    "/api/v1/recognition/subjects",
    "/api/v1/recognition/faces?subject=ada",
    "/api/v1/recognition/faces",
]


def upload_photo(api, reference, data, **options):
    return api.post("/v1/library/photos", content=data, params={"reference": reference} | options)


def count_faces_by_reference(api):
    photos = api.get("/v1/library/photos").json()["photos"]
    return {reference: len(photo["faces"]) for photo in photos for reference in photo["references"]}


def load_tombstone_digests(database):
    with database.begin_transaction() as connection:
        return {row.digest for row in connection.execute(library_tombstones.select())}


@pytest.fixture(scope="module")
def files(ada, bo):
    return {"portrait": ada[0].read_bytes(), "pair": encode_image(np.hstack([load_pixels(ada[1]), load_pixels(bo[0])]))}


@pytest.fixture
def person_id(api, files, ada):
    """Ada, who is in both `files`. No request has shown the library yet, so her faces there have no label."""
    for reference, data in files.items():
        upload_photo(api, reference, data).raise_for_status()
    return enrol(api, "Ada", ada[8]).json()["person_id"]


@pytest.mark.parametrize("path", DELETE_PATHS)
def test_deletion_erases_library_faces(api, person_id, path):
    api.delete(path.format(person_id=person_id)).raise_for_status()
    assert count_faces_by_reference(api) == {"pair": 1}


@pytest.mark.parametrize("path", DELETE_PATHS[:2])
def test_keep_photos_retains_library_faces(api, person_id, path):
    api.delete(path.format(person_id=person_id), params={"keep_photos": True}).raise_for_status()
    assert count_faces_by_reference(api) == {"pair": 2, "portrait": 1}


def test_upload_restores_erased_faces_only_on_request(api, person_id, files):
    api.delete(f"/v1/people/{person_id}").raise_for_status()
    assert_problem(upload_photo(api, "portrait", files["portrait"]), 409, "photo_erased", "restore_erased")
    for reference in ("pair", "copy"):
        upload_photo(api, reference, files["pair"]).raise_for_status()
    assert count_faces_by_reference(api) == {"copy": 1, "pair": 1}

    for reference, data in files.items():
        upload_photo(api, reference, data, restore_erased=True).raise_for_status()
    assert count_faces_by_reference(api) == {"copy": 2, "pair": 2, "portrait": 1}


def test_metadata_edit_does_not_restore_erased_face(api, person_id, files):
    api.delete(f"/v1/people/{person_id}").raise_for_status()
    assert_problem(upload_photo(api, "portrait", add_jpeg_comment(files["portrait"])), 409, "photo_erased")


def test_rotation_does_not_restore_erased_face(api, person_id, files, ada, bo):
    api.delete(f"/v1/people/{person_id}").raise_for_status()
    rotated_pair = np.rot90(np.hstack([load_pixels(ada[1]), load_pixels(bo[0])]))
    upload_photo(api, "pair", encode_image(rotated_pair), replace=True).raise_for_status()
    assert count_faces_by_reference(api) == {"pair": 1}


def test_restoring_erased_face_keeps_stored_faces(api, person_id, files):
    api.delete(f"/v1/people/{person_id}").raise_for_status()
    (photo,) = api.get("/v1/library/photos").json()["photos"]
    upload_photo(api, "pair", files["pair"], restore_erased=True).raise_for_status()
    restored_photo = api.get(f"/v1/library/photos/{photo['photo_id']}").raise_for_status().json()
    assert len(restored_photo["faces"]) == 2
    assert restored_photo["faces"][0] == photo["faces"][0]


def test_rejected_upload_does_not_replace_stored_photo(api, person_id, files):
    api.delete(f"/v1/people/{person_id}").raise_for_status()
    assert_problem(upload_photo(api, "pair", files["portrait"], replace=True), 409, "photo_erased")
    assert count_faces_by_reference(api) == {"pair": 1}


def test_photo_that_skipped_detection_is_not_stored(tmp_path):
    """A scan skips detection for a stored file, whose record another process may delete before the scan saves."""
    with closing(Database(tmp_path / "people.db")) as database:
        library = Library(PeopleStore(database, "default"))
        library.add_photos([NewPhoto("a.jpg", "digest", "1 1", "0" * 16, [], is_detected=False)], replace=True)
        assert library.list_photos() == ([], 0)


def test_tombstone_outlives_library_and_is_scoped_to_collection(api, deployment, person_id, files):
    api.delete(f"/v1/people/{person_id}/photos").raise_for_status()
    api.delete("/v1/library").raise_for_status()
    assert_problem(upload_photo(api, "pair", files["pair"]), 409, "photo_erased")
    with deployment.server.create_client(deployment.create_key()) as other_client:
        assert upload_photo(other_client, "pair", files["pair"]).status_code == 201


def test_labels_are_erased_after_last_enrolled_face_was_deleted(api, person_id):
    assert api.get(f"/v1/people/{person_id}/photos").json()["total"] == 2
    api.delete(api.get(f"/v1/people/{person_id}").json()["image"]).raise_for_status()
    api.delete(f"/v1/people/{person_id}").raise_for_status()
    assert count_faces_by_reference(api) == {"pair": 1}


def test_restore_keeps_tombstones_of_files_absent_from_backup(new_database, tmp_path, samples):
    face = NewLibraryFace({"x": 0, "y": 0, "width": 50, "height": 50}, samples["face"], None, "blurred", 0)
    older_photo, newer_photo = (NewPhoto(name, name, None, "0" * 16, [face]) for name in ("older", "newer"))
    with closing(Database.from_settings(Settings(home=tmp_path, database_url=new_database()))) as database:
        library = Library(PeopleStore(database, "default"))
        library.add_photos([older_photo], replace=False)
        write_backup(database, tmp_path / "backup")
        library.add_photos([newer_photo], replace=False)
        person_id = library.store.add_person("Ada")["person_id"]
        with database.begin_transaction() as connection:
            connection.execute(library_faces.update().values(person_id=person_id))
        library.store.delete_people(person_id)
        assert load_tombstone_digests(database) == {"older", "newer"}
        restore(database, tmp_path / "backup", tmp_path, replace=True)
        assert load_tombstone_digests(database) == {"newer"}
