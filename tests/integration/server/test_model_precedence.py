"""A model directory never responds in place of a few-shot model of the same name, whatever the database's state."""

import shutil
import threading

import pytest
import sqlalchemy as sa
from fastapi.testclient import TestClient

from app.cli.models import open_classifier
from app.errors import DatabaseUnavailableError
from app.main import create_app
from app.runtime.model_directories import BUNDLED_MODELS_DIRECTORY
from app.server import lookup_cache
from app.settings import Settings
from tests.support.api import assert_problem
from tests.support.environment import STARTUP_KEY
from tests.support.few_shot import add_pattern_examples


@pytest.fixture
def settings(tmp_path):
    return Settings(home=tmp_path, api_key=STARTUP_KEY, device="cpu", database_url=None, face_pack=None)


@pytest.fixture
def app_client(settings, monkeypatch):
    """A client of an application in this process, whose cached lookups expire at once."""
    monkeypatch.setattr(lookup_cache, "_MAX_AGE_SECONDS", 0)
    monkeypatch.setattr("app.runtime.downloads.Installer.start_install", lambda _: None)
    with TestClient(create_app(settings), headers={"X-API-Key": STARTUP_KEY}) as client:
        yield client


def add_directory(client, name):
    service = client.app.state.service
    staging_directory = shutil.copytree(BUNDLED_MODELS_DIRECTORY / "mnist-cnn", service.settings.home / name)
    service.settings.models.mkdir(exist_ok=True)
    staging_directory.rename(service.settings.models / name)
    service.catalog.refresh()


def corrupt_database(settings):
    (settings.home / "people.db").write_bytes(b"not a database" * 100)


def test_failed_first_lookup_rejects_directory_but_not_bundled_model(app_client, settings):
    add_pattern_examples(app_client, "rings", count=1, name="shapes")
    add_directory(app_client, "shapes")
    corrupt_database(settings)
    assert_problem(app_client.get("/v1/models/shapes"), 503, "database_unavailable")
    assert app_client.get("/v1/models/mnist-cnn").status_code == 200


def test_slow_first_lookup_selects_few_shot_model(app_client, monkeypatch):
    add_pattern_examples(app_client, "rings", count=1, name="shapes")
    add_directory(app_client, "shapes")
    monkeypatch.setattr(lookup_cache, "_REFRESH_TIMEOUT_SECONDS", 0)
    released = threading.Event()
    sa.event.listen(app_client.app.state.service.database.engine, "before_cursor_execute", lambda *_: released.wait(30))
    threading.Timer(0.2, released.set).start()
    assert app_client.get("/v1/models/shapes").json()["labels"] == ["rings"]


def test_outage_serves_only_directories_that_are_older_than_last_lookup(app_client, settings):
    add_directory(app_client, "digits")
    app_client.get("/v1/models/digits").raise_for_status()
    add_pattern_examples(app_client, "rings", count=1, name="shapes")
    add_directory(app_client, "shapes")
    corrupt_database(settings)
    assert_problem(app_client.get("/v1/models/shapes"), 503, "database_unavailable")
    assert app_client.get("/v1/models/digits").status_code == 200


def test_command_needs_directory_path_while_database_is_down(settings):
    directory = shutil.copytree(BUNDLED_MODELS_DIRECTORY / "mnist-cnn", settings.models / "digits")
    corrupt_database(settings)
    with pytest.raises(DatabaseUnavailableError, match="give its path"):
        open_classifier(settings, "digits")
    assert open_classifier(settings, str(directory)).name == "digits"


def test_directory_is_used_if_sqlite_file_cannot_be_created(settings):
    shutil.copytree(BUNDLED_MODELS_DIRECTORY / "mnist-cnn", settings.models / "digits")
    missing_database = Settings(
        home=settings.home, device="cpu", database_url=f"sqlite:///{settings.home}/no/people.db"
    )
    assert open_classifier(missing_database, "digits").name == "digits"
