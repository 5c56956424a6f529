import json
import os
import shutil
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import psutil
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from app.errors import DatabaseUnavailableError
from app.people.store import PeopleStore
from app.settings import Settings
from app.storage import schema
from app.storage.backups import restore, write_backup
from app.storage.database import Database
from app.storage.erasure import PADDING_COLUMN
from tests.support.api import enrol, identify
from tests.support.commands import run_command
from tests.support.disruptions import count_enrolments_after_kills
from tests.support.environment import STARTUP_KEY
from tests.support.processes import find_free_port, start_fivesight, wait_until


def test_migrations_match_schema(deployment):
    with deployment.database.begin_transaction() as connection:
        context = MigrationContext.configure(connection, opts={"include_name": lambda name, *_: name != PADDING_COLUMN})
        assert context.get_current_revision() == schema.REVISION
        assert compare_metadata(context, schema.metadata) == []


def test_database_from_newer_release_is_rejected(tmp_path):
    with closing(Database(tmp_path / "people.db")) as database, database.begin_transaction() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with (
        closing(Database(tmp_path / "people.db")) as database,
        pytest.raises(DatabaseUnavailableError, match="newer release"),
    ):
        PeopleStore(database, "default").list_people()


def test_change_is_visible_to_all_workers_of_another_server(deployment, lfw_photos, tmp_path):
    def collect_labels(server):  # each request opens a connection, which either worker may accept
        responses = (
            httpx.post(
                f"{server.url}/v1/people/identify",
                headers={"X-API-Key": key},
                content=lfw_photos[0][0].read_bytes(),
                trust_env=False,
            )
            for _ in range(5)
        )
        return {response.json()["faces"][0]["label"] for response in responses}

    key = deployment.create_key()
    home = tmp_path if deployment.settings["database_url"] else deployment.home
    with (
        start_fivesight(home, workers=1, **deployment.settings) as second_server,
        second_server.create_client(key) as client,
    ):
        assert collect_labels(deployment.server) == {None}
        person_id = enrol(client, "A", lfw_photos[0][0]).json()["person_id"]
        assert collect_labels(deployment.server) == {"A"}
        client.patch(f"/v1/people/{person_id}", json={"name": "B"})
        assert collect_labels(deployment.server) == {"B"}
        client.delete(f"/v1/people/{person_id}")
        assert collect_labels(deployment.server) == {None}


def test_acknowledged_enrolments_survive_sigkill(new_database, face_pack, lfw_photos, tmp_path):
    acknowledged_count, lost_count = count_enrolments_after_kills(
        tmp_path, [photos[0] for photos in lfw_photos[:5]], 2, face_pack=face_pack, database_url=new_database()
    )
    assert acknowledged_count > 0
    assert lost_count == 0


def test_changed_face_pack_reembeds_stored_crops(deployment, lfw_photos, tmp_path):
    pack = shutil.copytree(deployment.settings["face_pack"], tmp_path / "pack", copy_function=shutil.copyfile)
    manifest = json.loads((pack / "pack.json").read_text())
    (pack / "pack.json").write_text(json.dumps(manifest | {"pixel_mean": 255, "pixel_std": 3}))
    key = deployment.create_key()
    with deployment.server.create_client(key) as original_client:
        enrol(original_client, "A", lfw_photos[0][0])
        confidence = identify(original_client, lfw_photos[0][0])[0]["confidence"]
        with (
            start_fivesight(deployment.home, workers=1, **deployment.settings | {"face_pack": pack}) as changed_server,
            changed_server.create_client(key) as changed_client,
        ):
            assert identify(changed_client, lfw_photos[0][0])[0]["label"] == "A"
        assert identify(original_client, lfw_photos[0][0])[0]["confidence"] == confidence


def test_outage_fails_only_people_routes_until_it_ends(new_postgres, tmp_path, samples):
    url = sa.make_url(new_postgres())
    admin_engine = sa.create_engine(
        url.set(drivername="postgresql+psycopg", database="postgres"),
        isolation_level="AUTOCOMMIT",
        poolclass=sa.NullPool,
    )
    settings = {"database_url": url.render_as_string(hide_password=False), "api_key": STARTUP_KEY}
    key = run_command(tmp_path, "fivesight", "keys", "create", **settings).stdout.strip()
    with (
        start_fivesight(tmp_path, workers=1, **settings) as server,
        server.create_client(key) as client,
        admin_engine.connect() as connection,
    ):
        assert client.get("/v1/people").status_code == 200
        connection.exec_driver_sql(f"ALTER DATABASE {url.database} ALLOW_CONNECTIONS false")
        connection.exec_driver_sql(
            f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = '{url.database}'"
        )
        assert client.get("/v1/people").json()["code"] == "database_unavailable"
        assert client.post("/v1/digits/recognize", content=samples["seven"]).status_code == 200
        assert client.get("/health/ready").status_code == 200
        connection.exec_driver_sql(f"ALTER DATABASE {url.database} ALLOW_CONNECTIONS true")
        assert client.get("/v1/people").status_code == 200


def test_calibration_changes_threshold_of_running_server(deployment, lfw_photos, impostor_photos, tmp_path):
    for photo in impostor_photos[:39]:
        shutil.copyfile(photo, tmp_path / photo.name)

    def run_calibration(*flags):
        arguments = ["people", "calibrate", tmp_path, "--collection", "lobby", *flags]
        return run_command(deployment.home, "fivesight", *arguments, check=False, **deployment.settings)

    with deployment.server.create_client(deployment.create_key("lobby")) as client:
        enrol(client, "A", lfw_photos[0][0])
        assert "It takes 100" in run_calibration().stderr
        # The threshold holds with 90% confidence, so fewer than a quarter of these 39 impostors are accepted.
        assert "5 do now" in run_calibration("--named", "0.25").stdout
        assert sum(identify(client, photo)[0]["label"] is not None for photo in impostor_photos[:39]) == 5


def test_locked_collection_does_not_block_other_collections(deployment):
    def add_subject(client):
        return client.post("/api/v1/recognition/subjects", json={"subject": uuid.uuid4().hex})

    with (
        deployment.server.create_client(deployment.create_key("locked")) as locked_client,
        deployment.server.create_client(deployment.create_key()) as other_client,
    ):
        add_subject(locked_client).raise_for_status()
        with PeopleStore(deployment.database, "locked").begin_revision(), ThreadPoolExecutor(40) as executor:
            futures = [executor.submit(add_subject, locked_client) for _ in range(40)]
            responses = []
            while not all(future.done() for future in futures):
                # SQLite has one write lock for all collections, so only reads continue there.
                responses.append(
                    other_client.get("/v1/people") if deployment.database.file else add_subject(other_client)
                )
        assert {response.is_success for response in responses} == {True}
        assert {"locked" in future.result().json()["message"] for future in futures} == {True}
        assert add_subject(locked_client).is_success


def test_recreated_database_is_migrated_again(new_postgres):
    with closing(Database.from_settings(Settings(database_url=new_postgres()))) as database:
        with database.begin_transaction() as connection:
            connection.exec_driver_sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        with pytest.raises(DatabaseUnavailableError):
            PeopleStore(database, "default").list_people()
        assert PeopleStore(database, "default").list_people() == ([], 0)


@pytest.fixture
def pgbouncer_url(new_postgres, tmp_path):
    """The URL of an empty database behind PgBouncer, in transaction mode with fewer server connections than clients."""
    program = shutil.which("pgbouncer", path=os.environ["PATH"] + ":/usr/sbin")
    if not program:
        pytest.skip("pgbouncer is not on the PATH")
    url = sa.make_url(new_postgres())
    port = find_free_port()
    connect_arguments = url.translate_connect_args(username="user", database="dbname")
    (tmp_path / "pgbouncer.ini").write_text(
        f"[databases]\n{url.database} = {' '.join(f'{name}={value}' for name, value in connect_arguments.items())}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
        "pool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n"
    )
    user_flags = ["--user", "nobody"] if os.geteuid() == 0 else []  # it refuses to run as root
    with subprocess.Popen([program, "--quiet", *user_flags, tmp_path / "pgbouncer.ini"]) as pooler:
        try:
            wait_until(lambda: psutil.Process(pooler.pid).net_connections())
            yield url.set(host="127.0.0.1", port=port).render_as_string(hide_password=False)
        finally:
            pooler.kill()


def test_requests_backup_and_restore_work_through_pgbouncer(pgbouncer_url, tmp_path):
    def send_requests(index):
        subjects_path = "/api/v1/recognition/subjects"
        responses = [client.post(subjects_path, json={"subject": f"P{index}"}), client.get("/v1/people")]
        return [*responses, client.delete(f"{subjects_path}/P{index}")] if index % 2 else responses

    settings = {"database_url": pgbouncer_url, "api_key": STARTUP_KEY}
    with start_fivesight(tmp_path, workers=2, **settings) as server, server.create_client(STARTUP_KEY) as client:
        with ThreadPoolExecutor(8) as executor:
            responses = [response for batch in executor.map(send_requests, range(120)) for response in batch]
        assert [response.text for response in responses if not response.is_success] == []
        with closing(Database.from_settings(Settings(**settings))) as database:
            write_backup(database, tmp_path / "backup")
            restore(database, tmp_path / "backup", tmp_path, replace=True)
        assert client.get("/v1/people").json()["total"] == 60
