import pytest

from app.settings import Settings
from app.storage.database import Database
from tests.support.deployment import Deployment
from tests.support.environment import STARTUP_KEY
from tests.support.processes import start_fivesight


@pytest.fixture(scope="module")  # an idle worker takes 1% of a core
def deployment(new_database, tmp_path_factory):
    """A server without access to the hub, so MobileNet is the only embedder."""
    home = tmp_path_factory.mktemp("teaching")
    settings = {"database_url": new_database(), "api_key": STARTUP_KEY}
    database = Database.from_settings(Settings(home=home, **settings))
    with start_fivesight(home, workers=2, **settings) as server:
        yield Deployment(server, home, settings, database)
    database.close()
