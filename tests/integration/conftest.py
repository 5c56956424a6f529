import subprocess

import pytest

from app.few_shot import dinov2
from app.runtime.face_pack import FacePack
from app.runtime.siglip import convert_weights
from app.settings import Settings
from app.storage.database import Database
from tests.support.deployment import Deployment
from tests.support.environment import STARTUP_KEY, require_directory
from tests.support.processes import BIN, build_environment, start_fivesight
from tests.support.siglip import write_hub_files


@pytest.fixture(scope="session", params=["sqlite", "postgresql"])
def new_database(request, new_postgres):
    """A function that returns the URL of an empty database. None means SQLite in the home directory."""
    return new_postgres if request.param == "postgresql" else lambda: None


@pytest.fixture(scope="module")  # an idle worker takes 1% of a core
def deployment(new_database, face_pack, tmp_path_factory):
    home = tmp_path_factory.mktemp("people")
    settings = {"database_url": new_database(), "face_pack": face_pack, "api_key": STARTUP_KEY}
    database = Database.from_settings(Settings(home=home, **settings))
    with start_fivesight(home, workers=2, **settings) as server:
        yield Deployment(server, home, settings, database)
    database.engine.dispose()


@pytest.fixture
def api(deployment):
    """A client with a collection of its own."""
    with deployment.server.create_client(deployment.create_key()) as client:
        yield client


@pytest.fixture(scope="session")
def pack(face_pack):
    return FacePack(face_pack, "cpu")


@pytest.fixture(scope="session", params=["FIVESIGHT_FACE_PACK", "FIVESIGHT_TEST_SECOND_FACE_PACK"])
def parametrized_pack(request):
    """Both test packs, for rules that must hold for embedders whose similarities lie in different ranges."""
    return FacePack(require_directory(request.param), "cpu")


@pytest.fixture(scope="session")
def ada(lfw_photos):
    """Nine single-face photos of one person, which every pack matches."""
    return [lfw_photos[53][0], *lfw_photos[53][2:]]


@pytest.fixture(scope="session")
def bo(lfw_photos):
    """Six photos of another person."""
    return [lfw_photos[79][0], *lfw_photos[79][5:]]


@pytest.fixture(scope="session")
def dinov2_directory(tmp_path_factory):
    """DINOv2, downloaded from the hub."""
    home = tmp_path_factory.mktemp("dinov2")
    env = build_environment(home) | {"HF_HUB_OFFLINE": "0"}
    subprocess.run([BIN / "fivesight", "pull", "photos"], env=env, check=True)
    return home / "models" / dinov2.NAME


@pytest.fixture(scope="session")
def siglip_directory(tmp_path_factory):
    """A SigLIP with small random weights, converted as the hub's are."""
    directory = tmp_path_factory.mktemp("siglip") / "siglip-base"
    write_hub_files(directory)
    convert_weights(directory)
    return directory
