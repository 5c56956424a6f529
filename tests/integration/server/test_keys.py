import sqlalchemy as sa

from app.people import compreface
from app.people import routes as people
from app.storage.schema.keys import keys
from tests.support.api import enrol, identify, list_routes
from tests.support.commands import run_command

IDENTIFY_ONLY_SUFFIXES = ("identify", "identify/batch", "verify", "detect", "recognize", "/collection")


def test_key_cannot_access_another_collection(deployment, api, lfw_photos):
    ids = enrol(api, "Ada", lfw_photos[0][0]).json()
    person_url = f"/v1/people/{ids['person_id']}"
    face_url = f"/api/v1/recognition/faces/{ids['face_id']}"
    key = deployment.create_key()
    with deployment.server.create_client(key) as other_client:
        assert identify(other_client, lfw_photos[0][0])[0]["reason"] == "empty_gallery"
        for path in ("/v1/people", "/api/v1/recognition/faces", "/api/v1/recognition/subjects"):
            assert "Ada" not in other_client.get(path).text
        for method, path in [
            *[(method, person_url) for method in ("GET", "PATCH", "DELETE")],
            *[(method, f"{person_url}/faces/{ids['face_id']}") for method in ("GET", "DELETE")],
            *[(method, "/api/v1/recognition/subjects/Ada") for method in ("PUT", "DELETE")],
            ("GET", f"{person_url}/faces"),
            ("GET", f"{face_url}/img"),
            ("GET", f"/api/v1/static/{key}/images/{ids['face_id']}"),
            ("DELETE", face_url),
        ]:
            assert other_client.request(method, path, json={"name": "Eve", "subject": "Eve"}).status_code == 404, path
        assert other_client.post(f"{face_url}/verify", content=lfw_photos[0][0].read_bytes()).status_code == 404
        other_client.post("/api/v1/recognition/faces/delete", json=[ids["face_id"]]).raise_for_status()
        other_client.delete("/api/v1/recognition/faces").raise_for_status()
        other_client.delete("/api/v1/recognition/subjects").raise_for_status()
    assert identify(api, lfw_photos[0][0])[0]["label"] == "Ada"
    assert key not in deployment.server.log_path.read_text()


def test_identify_only_key_gets_403_on_management_routes(deployment, lfw_photos):
    with (
        deployment.server.create_client(deployment.create_key("door")) as manager,
        deployment.server.create_client(deployment.create_key("door", may_manage=False)) as identify_only,
    ):
        enrol(manager, "Ada", lfw_photos[0][0])
        assert identify(identify_only, lfw_photos[0][0])[0]["label"] == "Ada"
        for method, path in list_routes(people, compreface):
            if not path.endswith(IDENTIFY_ONLY_SUFFIXES):
                response = identify_only.request(method, path + "?subject=Ada", json={"subject": "Eve"})
                assert response.status_code == 403, path


def test_key_is_stored_hashed_and_rejected_after_revocation(deployment):
    result = run_command(deployment.home, "fivesight", "keys", "create", "--collection", "shop", **deployment.settings)
    key = result.stdout.strip()
    key_id = result.stderr.split()[1].rstrip(",")
    with deployment.database.begin_transaction() as connection:
        assert key not in str(connection.execute(sa.select(keys)).all())
    assert key_id in run_command(deployment.home, "fivesight", "keys", "list", **deployment.settings).stdout
    with deployment.server.create_client(key) as client:
        assert client.get("/v1/people").status_code == 200
        run_command(deployment.home, "fivesight", "keys", "revoke", key_id, **deployment.settings)
        assert client.get("/v1/people").status_code == 401
        assert client.get("/v1/models").status_code == 401
