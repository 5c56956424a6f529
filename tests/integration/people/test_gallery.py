"""A process's in-memory gallery, while the database and the face pack change."""

import contextlib
import json
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from app.people.calibration import calibrate_gallery
from app.people.checks import ALL_CHECKS
from app.people.errors import ReembeddingInProgressError
from app.people.gallery import Galleries, Gallery
from app.people.quality import normalize_embedding
from app.people.recognition import EmbeddedFace, extract_enrolment_face
from app.people.reembedding import FaceReembedding
from app.people.store import NewFace, PeopleStore
from app.runtime.face_pack import FacePack
from app.settings import Settings
from app.storage.database import Database
from app.storage.keys import Grant, create_key
from app.storage.schema.people import UNASSESSED, faces
from app.vision.decode import Picture
from tests.support.api import assert_problem, enrol, identify
from tests.support.face_degradations import draw_mask
from tests.support.loaders import load_pixels
from tests.support.processes import start_fivesight, wait_until


@pytest.fixture
def store(tmp_path):
    with contextlib.closing(Database(tmp_path / "people.db")) as database:
        yield PeopleStore(database, "default")


def add_embedding(store, pack, name, embedding):
    return store.add_face(name, NewFace(b"", embedding, pack.fingerprint, 1, -1))["person_id"]


def compute_margins(gallery, embedding):
    return {match.name: match.margin for match in gallery.search([embedding], [0], 1000)[0]}


def copy_pack_with_new_mean(face_pack, directory):
    shutil.copytree(face_pack, directory, copy_function=shutil.copyfile)
    manifest = json.loads((directory / "pack.json").read_text()) | {"pixel_mean": 20}
    (directory / "pack.json").write_text(json.dumps(manifest))
    return directory


@pytest.mark.parametrize("later_names", [[], ["C"], ["C", "D", "E", "F"]])
def test_gallery_detects_externally_restored_database(store, pack, tmp_path, later_names):
    gallery = Gallery(store, pack)
    axes = dict(zip("ABCDEF", np.eye(pack.dimensions, dtype=np.float32), strict=False))
    first_id = add_embedding(store, pack, "A", axes["A"])
    shutil.copyfile(store.database.file, tmp_path / "copy")
    add_embedding(store, pack, "B", axes["B"])
    store.delete_people(first_id)
    assert list(compute_margins(gallery, axes["A"])) == ["B"]
    with (
        contextlib.closing(sqlite3.connect(tmp_path / "copy")) as copy,
        contextlib.closing(sqlite3.connect(store.database.file)) as target,
    ):
        copy.backup(target)
    for name in later_names:
        add_embedding(store, pack, name, axes[name])
    assert sorted(compute_margins(gallery, axes["A"])) == ["A", *later_names]


def test_incrementally_updated_gallery_matches_new_gallery(store, pack):
    rng = np.random.default_rng(0)
    gallery = Gallery(store, pack)
    ids = {}
    vectors = [normalize_embedding(rng.normal(3, 1, pack.dimensions)).astype(np.float32) for _ in range(40)]
    for index, vector in enumerate(vectors):
        name = str(rng.integers(25))
        ids[name] = add_embedding(store, pack, name, vector)
        if index % 7 == 6:
            store.delete_people(ids.pop(min(ids)))
        compute_margins(gallery, vector)
    assert compute_margins(gallery, vectors[0]) == pytest.approx(
        compute_margins(Gallery(store, pack), vectors[0]), abs=1e-5
    )


def test_calibration_raises_threshold_only_of_person_close_to_impostors(store, pack):
    rng = np.random.default_rng(0)
    gallery = Gallery(store, pack)
    common = np.ones(pack.dimensions) / pack.dimensions**0.5
    axes = np.eye(pack.dimensions)

    def make_embedding(hub_weight):
        noise = rng.normal(0, 0.08, pack.dimensions)
        return normalize_embedding(2.2 * common + hub_weight * (axes[0] - axes[1]) + noise).astype(np.float32)

    def list_matched_names():
        return [best.name for (best,) in gallery.search(probes, [0] * len(probes), 1) if best.margin >= 0]

    for name in ["Hub", *"ABCDEFGHI"]:
        add_embedding(store, pack, name, make_embedding(2.5 * (name == "Hub")))
    cohort, probes = ([make_embedding(2.5 * (index % 10 == 0)) for index in range(600)] for _ in range(2))
    assert list_matched_names().count("Hub") > 15
    before = compute_margins(gallery, probes[1])
    calibrate_gallery(gallery, [EmbeddedFace(None, None, embedding) for embedding in cohort], 0.01)
    threshold_increases = {name: before[name] - margin for name, margin in compute_margins(gallery, probes[1]).items()}
    assert threshold_increases.pop("Hub") > max(threshold_increases.values()) + gallery.thresholds.gap / 2
    assert len(list_matched_names()) <= 15


@pytest.mark.parametrize(("person_count", "photos_per_person", "is_lowered"), [(30, 10, False), (300, 1, True)])
def test_calibration_lowers_threshold_only_with_many_distinct_impostors(
    store, pack, person_count, photos_per_person, is_lowered
):
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(1 + person_count, pack.dimensions))
    enrolled, *impostors = (normalize_embedding(vector).astype(np.float32) for vector in vectors)
    add_embedding(store, pack, "Ada", enrolled)
    gallery = Gallery(store, pack)
    before = compute_margins(gallery, enrolled)["Ada"]
    calibrate_gallery(
        gallery, [EmbeddedFace(None, None, embedding) for embedding in impostors * photos_per_person], 0.01
    )
    assert (compute_margins(gallery, enrolled)["Ada"] > before + 1e-4) == is_lowered


def test_embeddings_of_two_packs_are_stored_and_searched_separately(store, pack, face_pack, ada, tmp_path):
    other_pack = FacePack(copy_pack_with_new_mean(face_pack, tmp_path / "pack"), "cpu")
    face = extract_enrolment_face(pack, Picture.from_pixels(load_pixels(ada[0])))
    store.add_face("Ada", face)
    with pytest.raises(ReembeddingInProgressError):
        compute_margins(Gallery(store, other_pack), face.embedding)
    assert list(FaceReembedding(store, other_pack)) == [1]
    assert FaceReembedding(store, pack).face_count == 0
    assert FaceReembedding(store, other_pack).face_count == 0
    other_pack_face = extract_enrolment_face(other_pack, Picture.from_pixels(load_pixels(ada[0])))
    assert compute_margins(Gallery(store, other_pack), other_pack_face.embedding) == pytest.approx(
        compute_margins(Gallery(store, pack), face.embedding), abs=1e-4
    )
    assert not store.add_face("Ada", other_pack_face)["added"]


def test_unassessed_face_is_searchable_and_later_assessed(store, pack, ada):
    rgb = load_pixels(ada[0])
    landmarks = pack.find_faces(Picture.from_pixels(rgb)).faces[0].landmarks
    face = extract_enrolment_face(
        pack, Picture.from_pixels(draw_mask(rgb, landmarks, np.random.default_rng(0))), overrides=ALL_CHECKS
    )
    store.add_face("Ada", face)
    with store.begin_revision() as (connection, _):
        connection.execute(faces.update().values(flaw=UNASSESSED))
    requested_collections = set()
    galleries = Galleries(store.database, requested_collections.add)
    gallery = galleries.get("default", pack)
    before = compute_margins(gallery, face.embedding)
    assert requested_collections == {"default"}
    list(FaceReembedding(store, pack))
    assert store.list_faces()[0][0]["flaw"] == "mouth_covered"
    assert 0 < compute_margins(gallery, face.embedding)["Ada"] < before["Ada"]


def test_server_reembeds_despite_corrupt_crop_and_locked_collection(new_postgres, face_pack, pack, ada, bo, tmp_path):
    settings = {"database_url": new_postgres(), "api_key": "key"}
    with contextlib.closing(Database.from_settings(Settings(**settings))) as database:
        locked = PeopleStore(database, "default")
        free = PeopleStore(database, "free")
        for store, name, photo in [(locked, "Ada", ada[0]), (free, "Ada", ada[0]), (free, "Bo", bo[0])]:
            corrupt_face = store.add_face(name, extract_enrolment_face(pack, Picture.from_pixels(load_pixels(photo))))
        with database.begin_transaction() as connection:
            connection.execute(faces.update().where(faces.c.id == corrupt_face["face_id"]).values(crop=b"\x89PNG"))
        key = create_key(database, Grant("free", True))[1]
        with contextlib.ExitStack() as stack, ThreadPoolExecutor(12) as pool:
            with locked.lock_collection():
                other_pack = copy_pack_with_new_mean(face_pack, tmp_path / "pack")
                server = stack.enter_context(start_fivesight(tmp_path, workers=1, face_pack=other_pack, **settings))
                blocked_api = stack.enter_context(server.create_client("key"))
                api = stack.enter_context(server.create_client(key))
                writes = [
                    pool.submit(blocked_api.post, "/api/v1/recognition/subjects", json={"subject": "X"})
                    for _ in range(12)
                ]
                wait_until(lambda: "Rebuilding 'free'" in server.log_path.read_text())
                assert [identify(api, photos[1])[0]["label"] for photos in (ada, bo)] == ["Ada", None]
                assert enrol(api, "Bo", bo[1]).status_code == 201
                assert {write.result().status_code for write in writes} == {503}
                assert_problem(blocked_api.post("/v1/people/identify", content=ada[1].read_bytes()), 503, "rebuilding")
            wait_until(lambda: "Rebuilding 'default'" in server.log_path.read_text())
            assert identify(blocked_api, ada[1])[0]["label"] == "Ada"
            assert api.get(f"/v1/people/{corrupt_face['person_id']}/faces").json()["faces"][0]["flaw"] == "damaged"
            assert corrupt_face["face_id"] in server.log_path.read_text()
