import gc
import os
import uuid

import pytest
import sqlalchemy as sa
from hypothesis import settings

from app.runtime.process import configure_process
from tests.support import processes
from tests.support.environment import PROJECT_ROOT, require_directory
from tests.support.processes import BIN, start_fivesight

GC_THRESHOLD = 50_000  # allocations between collections; imports and graph tracing allocate millions of objects

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_configure():
    processes.use_fork_server = True
    configure_process()
    gc.set_threshold(GC_THRESHOLD)


@pytest.fixture(scope="session")
def datasets():
    return require_directory("FIVESIGHT_DATASETS")


@pytest.fixture(scope="session")
def formats():
    return require_directory("FIVESIGHT_TEST_FORMATS")


@pytest.fixture(scope="session")
def face_pack():
    return require_directory("FIVESIGHT_FACE_PACK")


@pytest.fixture(scope="session")
def lfw_photos(datasets):
    """The paths of ten photos for each of 100 people."""
    return [sorted(person.iterdir()) for person in sorted((datasets / "lfw/known").iterdir())]


@pytest.fixture(scope="session")
def impostor_photos(datasets):
    return sorted(datasets.glob("lfw/strangers/*/*.jpg"))


@pytest.fixture(scope="session")
def samples():
    return {path.stem: path.read_bytes() for path in (PROJECT_ROOT / "samples").glob("*.*g")}


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """The installed executable with default settings: no key set, and no face pack."""
    with start_fivesight(tmp_path_factory.mktemp("home"), executable=BIN / "fivesight") as server:
        yield server


@pytest.fixture(scope="session")
def client(server):
    with server.create_client() as client:
        yield client


@pytest.fixture(scope="session")
def new_postgres():
    """A function that creates an empty database on the FIVESIGHT_TEST_POSTGRES server, and returns its URL."""
    database_names = []

    def create_engine():
        url = sa.make_url(os.environ["FIVESIGHT_TEST_POSTGRES"]).set(drivername="postgresql+psycopg")
        return sa.create_engine(url, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool)

    def create_database():
        if not os.environ.get("FIVESIGHT_TEST_POSTGRES"):
            pytest.skip("FIVESIGHT_TEST_POSTGRES is not set")
        database_names.append(f"test_{uuid.uuid4().hex}")
        with create_engine().connect() as connection:
            connection.exec_driver_sql(f"CREATE DATABASE {database_names[-1]}")
        return (
            create_engine()
            .url.set(drivername="postgresql", database=database_names[-1])
            .render_as_string(hide_password=False)
        )

    yield create_database
    for name in database_names:
        with create_engine().connect() as connection:
            connection.exec_driver_sql(f"DROP DATABASE {name} WITH (FORCE)")
