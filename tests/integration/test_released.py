"""What earlier releases stored and documented still works. FIVESIGHT_TEST_RELEASED has a directory for each release."""

import pickle
import pkgutil
import shutil
from contextlib import closing

import pytest

from app.people.library.store import Library
from app.people.store import PeopleStore
from app.runtime.card import Card
from app.settings import Settings
from app.storage.backups import restore
from app.storage.database import Database
from app.vision.decode import open_picture
from tests.support.api import identify
from tests.support.commands import run_command
from tests.support.environment import STARTUP_KEY, require_directory
from tests.support.processes import start_fivesight


@pytest.mark.parametrize(
    "name",
    [
        "app.runtime.card:Card.read",
        *(f"app.vision.decode:{name}" for name in ("open_picture", "Picture.opaque")),
        *(f"app.server.access:{name}" for name in ("LocalRoute", "AnyKeyRoute", "PublicRoute")),
        *(f"app.server.context:RequestContext.{name}" for name in ("run", "query", "model")),
        *(f"app.server.openapi:{name}" for name in ("IMAGE_ERRORS", "one_picture_body", "problems")),
        *(f"app.server.uploads:{name}" for name in ("OnePicture", "Files", "upload_reader")),
        *(
            f"training.methods.contract:{name}"
            for name in ("Examples", "Fitted", "Run", "constant", "squared_distances")
        ),
        *(f"training.recipes:{name}" for name in ("RECIPES", "Recipe", "COREL", "Photo")),
    ],
)
def test_documented_name_is_importable(name):
    assert pkgutil.resolve_name(name)


@pytest.fixture
def release_copy(tmp_path):
    copy = tmp_path / "release"
    shutil.copytree(require_directory("FIVESIGHT_TEST_RELEASED") / "a5ed7ff", copy, copy_function=shutil.copyfile)
    for directory in (copy, *copy.glob("**/")):
        directory.chmod(0o700)
    return copy


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")  # an older release wrote it
def test_released_models_and_pickle_still_predict(release_copy, datasets, samples):
    face = (datasets / "orl/s2/10.pgm").read_bytes()
    bus = max(datasets.glob("corel1000/buses/*")).read_bytes()
    with (
        start_fivesight(release_copy / "home", workers=1, api_key=STARTUP_KEY) as server,
        server.create_client(STARTUP_KEY) as client,
    ):
        assert client.get("/v1/models").json()["refused"] == []
        assert client.post("/v1/photos/classify?model=my-photos", content=bus).json()["label"] == "buses"
        assert client.post("/v1/digits/recognize?model=my-digits", content=samples["seven"]).json()["label"] == "7"
        assert client.post("/v1/digits/read?model=my-digits", content=samples["number"]).json()["text"] == "2027"
        prediction = client.post("/v1/faces/identify?model=my-faces&threshold=0", content=face).json()
        assert prediction["label"] == "s2"
        assert len(prediction["examples"]) == 6
        assert (
            client.get(prediction["examples"][0]).content
            == (release_copy / "home/models/my-faces/examples/s2/0.jpg").read_bytes()
        )
    directory = release_copy / "home/models/my-faces"
    prepared = Card.read(directory).preprocessing(open_picture(face))
    assert pickle.loads((directory / "model.pkl").read_bytes()).predict(prepared.reshape(1, -1)) == ["s2"]


@pytest.mark.parametrize("source", ["database", "backup in SQLite", "backup in PostgreSQL"])
def test_released_people_and_keys_are_preserved(release_copy, source, datasets, face_pack, new_postgres):
    home = release_copy / ("home" if source == "database" else "restored")
    settings = {
        "face_pack": face_pack,
        "api_key": STARTUP_KEY,
        "database_url": new_postgres() if "Postgre" in source else None,
    }
    if "backup" in source:
        assert (
            "Restored 3"
            in run_command(home, "fivesight", "people", "restore", release_copy / "people.backup", **settings).stdout
        )
    assert "88b90652 door identify" in " ".join(
        run_command(home, "fivesight", "keys", "list", **settings).stdout.split()
    )
    door = run_command(home, "fivesight", "keys", "create", "--collection", "door", **settings).stdout.strip()
    expected = [
        (STARTUP_KEY, "Person A", "Abdullah_Gul", 3),
        (STARTUP_KEY, "Persona Ñ 김", "Amelie_Mauresmo", 3),
        (door, "Person C", "Ann_Veneman", 2),
    ]
    with start_fivesight(home, workers=1, **settings) as server:
        for key, name, person, count in expected:
            with server.create_client(key) as client:
                face = identify(client, min((datasets / "lfw/known" / person).iterdir()))[0]
                crops = [client.get(entry["image"]).content for entry in client.get(face["faces"]).json()["faces"]]
                assert face["label"] == name
                assert [open_picture(crop).size for crop in crops] == [(112, 112)] * count


@pytest.mark.parametrize("source", ["database", "backup"])
def test_released_library_is_migrated(source, new_postgres, tmp_path):
    release = require_directory("FIVESIGHT_TEST_RELEASED") / "33facc3"
    database_url = new_postgres() if source == "backup" else None
    with closing(Database.from_settings(Settings(home=tmp_path, database_url=database_url))) as database:
        if source == "backup":
            restore(database, release / "people.backup", tmp_path)
        else:
            shutil.copyfile(release / "home/people.db", tmp_path / "people.db")
        library = Library(PeopleStore(database, "default"))
        photos, _ = library.list_photos()
        assert [photo["truncated"] for photo in photos] == [False] * 12
        assert library.get_summary()["faces"] == 15
        library.store.delete_people(library.store.get_person_by_name("Person D")["person_id"])
        assert library.get_summary()["faces"] == 12
