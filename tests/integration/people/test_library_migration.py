"""Revision 0008, on the library of release 33facc3 and on copies of its photos."""

import shutil
from contextlib import closing

import pytest
import sqlalchemy as sa
from alembic import command, config

from app.people.gallery import Gallery
from app.people.library import editing
from app.people.library.assignments import FaceState
from app.people.library.store import Library
from app.people.reembedding import FaceReembedding
from app.people.store import PeopleStore
from app.settings import Settings
from app.storage.database import Database
from app.storage.schema import metadata
from app.storage.schema.people import HexId, IndexedText
from tests.support.environment import require_directory, write_file
from tests.support.library import add_jpeg_comment, ignore_progress, scan_directory

OLD_PHOTOS = sa.table(
    "library_photos",
    sa.column("id", HexId),
    sa.column("reference", IndexedText),
    *map(sa.column, ("collection", "digest", "stamp")),
)
TABLES = metadata.tables
FACES = TABLES["library_faces"]


@pytest.fixture
def old_database(new_database, tmp_path):
    """The released people and library at revision 0004, in each database. Its first transaction migrates it."""
    shutil.copyfile(require_directory("FIVESIGHT_TEST_RELEASED") / "33facc3/home/people.db", tmp_path / "people.db")
    with closing(Database.from_settings(Settings(home=tmp_path, database_url=new_database()))) as database:
        if not database.file:
            with closing(Database(tmp_path / "people.db")) as released:
                copy_released_rows(released.engine, database.engine)
        yield database


def copy_released_rows(source_engine, target_engine):
    with source_engine.connect() as source, target_engine.begin() as target:
        alembic_config = config.Config(attributes={"connection": target})
        alembic_config.set_main_option("script_location", "app.storage:migrations")
        command.upgrade(alembic_config, "0004")
        tables = [TABLES[name] for name in ("collections", "people", "faces", "embeddings")]
        tables += [OLD_PHOTOS, FACES]
        tables += [TABLES[f"library_{name}"] for name in ("embeddings", "crops", "rejections")]
        for table in tables:
            target.execute(table.insert(), [dict(row) for row in source.execute(table.select()).mappings()])


def load_assignments(connection):
    return set(connection.execute(sa.select(*FACES.c["id", "photo_id", "state", "person_id", "group_id"])))


def insert_copy(connection, name, **face_values):
    """Store an older copy of the released photo `name`, as revision 0004 did. Return its largest face's id."""
    photos = connection.execute(OLD_PHOTOS.select()).mappings()
    photo = next(photo for photo in photos if photo["reference"].endswith(name))
    copy_id = "0" + photo["id"][1:]
    connection.execute(OLD_PHOTOS.insert().values({**photo, "id": copy_id, "reference": f"/copy/{name}"}))
    faces = connection.execute(FACES.select().where(FACES.c.photo_id == photo["id"]).order_by(FACES.c.id)).mappings()
    face = faces.first()
    connection.execute(FACES.insert().values({**face, "id": "0" + face["id"][1:], "photo_id": copy_id, **face_values}))
    return "0" + face["id"][1:]


def get_main_face(library, name):
    (photo,) = library.list_photos(search=name)[0]
    return min(photo["faces"], key=lambda face: face["face_id"])


def test_released_rows_are_kept(old_database):
    with old_database.engine.begin() as connection:
        assignments = load_assignments(connection)
        files = {(row.reference, row.id, row.digest, row.stamp) for row in connection.execute(OLD_PHOTOS.select())}
    assert {tuple(file[:4]) for file in Library(PeopleStore(old_database, "default")).load_files("").values()} == files
    with old_database.begin_transaction() as connection:
        assert load_assignments(connection) == assignments


def test_copies_are_merged_with_corrections_of_either(old_database):
    with old_database.engine.begin() as connection:
        person_id = connection.scalar(sa.select(TABLES["people"].c.id))
        unassigned = {"state": FaceState.NEW, "person_id": None, "group_id": None}
        insert_copy(connection, "1-0001.jpg")  # named, but only the original is enrolled
        insert_copy(connection, "1-0003.jpg", state=FaceState.MATCHED, person_id=person_id, group_id=None)
        insert_copy(connection, "2-0001.jpg", **unassigned)
    library = Library(PeopleStore(old_database, "default"))
    summary = library.get_summary()
    assert (summary["photos"], summary["faces"], len(library.load_files(""))) == (12, 15, 15)
    assert get_main_face(library, "1-0003.jpg")["label"] is None
    assert library.get_group(get_main_face(library, "2-0001.jpg")["group"])["ignored"]
    editing.reject_face(library, get_main_face(library, "1-0001.jpg")["face_id"])
    assert library.store.get_person(person_id)["face_count"] == 2


def test_group_with_two_faces_of_one_photo_releases_them(old_database):
    with old_database.engine.begin() as connection:
        face = connection.execute(FACES.select().where(FACES.c.state == FaceState.GROUPED)).mappings().first()
        connection.execute(FACES.insert().values({**face, "id": "0" * 16}))
    assert Library(PeopleStore(old_database, "default")).count_new_faces() == 2


def test_released_corrections_survive_move_and_then_metadata_edit(old_database, pack, lfw_photos, tmp_path):
    store = PeopleStore(old_database, "default")
    FaceReembedding(store, pack).run(ignore_progress)
    gallery = Gallery(store, pack)
    for edit in (bytes, add_jpeg_comment):
        root = tmp_path / edit.__name__
        for person_number, paths in enumerate(lfw_photos[3:6], 1):
            for path in paths[:4]:
                write_file(root / f"{person_number}-{path.name[-8:]}", edit(path.read_bytes()))
        report = scan_directory(gallery, root)
        assert report.new_count == 0
        assert {file.size for file in report.files} == {(250, 250)}
        assert [file.faces[0]["label"] for file in report.files[:4]] == ["Person D", "Person D", None, "Person D"]
        assert Library(store).get_summary()["ignored_groups"] == 1
