from contextlib import closing

import pytest

from app.people.gallery import Gallery
from app.people.store import PeopleStore
from app.storage.database import Database


@pytest.fixture
def gallery(parametrized_pack, tmp_path):
    """An empty collection in SQLite, with each face pack."""
    with closing(Database(tmp_path / "people.db")) as database:
        yield Gallery(PeopleStore(database, "default"), parametrized_pack)
