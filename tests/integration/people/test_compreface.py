import base64
import json
import os
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

from tests.support.api import enrol
from tests.support.environment import PROJECT_ROOT
from tests.support.images import encode_image
from tests.support.loaders import load_pixels

SDK_DIRECTORY = Path(sys.prefix, "compreface-sdk")


@pytest.mark.skipif(not SDK_DIRECTORY.exists(), reason="compreface-sdk is missing; `make test` installs it")
def test_official_sdk_works(deployment, lfw_photos, impostor_photos):
    arguments = [
        deployment.server.port,
        deployment.create_key(),
        lfw_photos[0][0],
        lfw_photos[0][1],
        impostor_photos[0],
        PROJECT_ROOT / "samples/beach.jpg",
    ]
    command = [sys.executable, Path(__file__).with_name("compreface_client.py"), *map(str, arguments)]
    responses = json.loads(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(SDK_DIRECTORY)}))

    assert responses["empty subject"] == {"subject": "Empty"}
    assert responses["add"]["subject"] == "Ada"
    assert responses["rename"] == {"updated": True}
    assert responses["subjects"] == {"subjects": ["Ada", "Empty"]}
    assert [face["subject"] for face in responses["faces"]["faces"]] == ["Ada", "Ada"]
    face = responses["known"]["result"][0]
    assert face["subjects"][0]["subject"] == "Ada"
    assert face["subjects"][0]["similarity"] > 0.9
    assert face["box"]["x_min"] < face["landmarks"][2][0] < face["box"]["x_max"]
    assert responses["detect"]["result"][0]["box"] == face["box"]
    assert responses["impostor"]["result"][0]["subjects"][0]["similarity"] < 0.5
    assert responses["verify"]["result"][0]["face_matches"][0]["similarity"] < 0.5
    assert responses["verify stored"]["result"][0]["similarity"] > 0.5
    assert responses["no face"]["code"] == 28
    assert responses["wrong key"]["code"] == 10
    assert responses["delete face"] == responses["add"]
    assert responses["delete faces"] == {"deleted": 1}
    assert responses["delete subject"] == {"subject": "Empty"}
    assert responses["delete subjects"] == {"deleted": 1}


def test_base64_uploads_slashes_in_subjects_and_static_image_urls(api, lfw_photos):
    body = {"file": base64.b64encode(lfw_photos[0][0].read_bytes()).decode()}
    image_id = api.post("/api/v1/recognition/faces", params={"subject": "a/b"}, json=body).json()["image_id"]
    assert api.post("/api/v1/recognition/recognize?&limit=0&face_plugins=undefined", json=body).status_code == 200
    for plugins in ("landmarks", "landmarks,calculator"):
        face = api.post(f"/api/v1/detection/detect?face_plugins={plugins}", json=body).json()["result"][0]
        assert ("embedding" in face) == ("calculator" in plugins)
    static_url = f"/api/v1/static/{api.headers['x-api-key']}/images/{image_id}"
    crop = api.get(f"/api/v1/recognition/faces/{image_id}/img").content
    assert api.get(static_url, headers={"X-API-Key": ""}).content == crop
    assert api.put("/api/v1/recognition/subjects/a%2Fb", json={"subject": "c"}).json() == {"updated": True}
    for malformed_path in ("faces?subject=", "faces/", "subjects/?"):  # none of these may delete every subject
        assert api.delete(f"/api/v1/recognition/{malformed_path}").status_code in (400, 405)
    deleted = api.post("/api/v1/recognition/faces/delete", json=[image_id]).json()
    assert deleted == [{"image_id": image_id, "subject": "c"}]


def test_parameters_and_error_codes_match_compreface(api, ada, bo):
    def recognize_image(image, **options):
        return api.post("/api/v1/recognition/recognize", content=encode_image(image), params=options).json()

    for subject, path in [("Ada", ada[0]), ("Countess", ada[1]), ("Bo", bo[0])]:  # Ada is accepted under two names
        api.post("/api/v1/recognition/faces", params={"subject": subject}, content=path.read_bytes()).raise_for_status()
    photo = load_pixels(bo[1])
    (face,) = recognize_image(photo, prediction_count=-1, det_prob_threshold=0.99)["result"]
    assert len(face["subjects"]) == 3
    assert face["subjects"][0]["subject"] == "Bo"
    assert "prediction_count" in recognize_image(photo, prediction_count=0)["message"]
    tiny = np.pad(cv2.resize(photo, (44, 44), interpolation=cv2.INTER_AREA), ((100, 100), (100, 100), (0, 0)))
    for unusable in (cv2.GaussianBlur(photo, (0, 0), 5), tiny):
        assert [match["similarity"] for match in recognize_image(unusable)["result"][0]["subjects"]] == [0]

    (cropped_face,) = recognize_image(photo[80:180, 85:165].copy(), detect_faces=False)["result"]
    assert cropped_face["box"] == {"probability": 1, "x_min": 0, "y_min": 0, "x_max": 80, "y_max": 100}
    assert cropped_face["subjects"][0]["subject"] == "Bo"
    assert cropped_face["subjects"][0]["similarity"] > 0.5
    (blank_face,) = recognize_image(np.zeros((90, 90, 3), np.uint8), detect_faces=False)["result"]
    assert blank_face["subjects"][0]["similarity"] == 0
    for response, expected_status, expected_code in [
        (api.delete("/api/v1/recognition/subjects/Nobody"), 404, 42),
        (api.post("/api/v1/recognition/subjects", json={"subject": "Bo"}), 400, 43),
        (api.delete("/api/v1/recognition/faces/none"), 404, 44),
    ]:
        assert response.status_code == expected_status
        assert response.json()["code"] == expected_code


def test_parameters_may_be_multipart_fields(api, ada, bo):
    for subject, photo in [("Ada", ada[0]), ("Bo", bo[0])]:
        added = api.post("/api/v1/recognition/faces", data={"subject": subject}, files={"file": photo.read_bytes()})
        assert added.json()["subject"] == subject

    def count_subjects(query, **fields):
        response = api.post(f"/api/v1/recognition/recognize?{query}", data=fields, files={"file": ada[1].read_bytes()})
        return len(response.json()["result"][0]["subjects"])

    assert count_subjects("", prediction_count="2") == 2
    assert count_subjects("prediction_count=", prediction_count="2") == 2
    assert count_subjects("prediction_count=1", prediction_count="2") == 1
    images = {"source_image": ada[0].read_bytes(), "target_image": ada[1].read_bytes()}
    assert "plugins_versions" in api.post("/api/v1/verification/verify", data={"status": "true"}, files=images).json()
    invalid = api.post("/api/v1/detection/detect", data={"limit": "-1"}, files={"file": ada[0].read_bytes()})
    assert invalid.status_code == 400
    assert "`limit`" in invalid.json()["message"]


def test_empty_parameters_select_defaults(api, ada):
    files = {"file": ada[0].read_bytes()}
    added = api.post("/api/v1/recognition/faces?subject=Ada&det_prob_threshold=", files=files).json()
    query = "limit=&det_prob_threshold=&prediction_count=&face_plugins=&status=&detect_faces="
    for route in ("recognition/recognize", "detection/detect", f"recognition/faces/{added['image_id']}/verify"):
        expected = api.post(f"/api/v1/{route}", files=files).raise_for_status().json()
        assert api.post(f"/api/v1/{route}?{query}", files=files).json() == expected
    listing = api.get("/api/v1/recognition/faces?page=&size=&subject=").json()
    assert listing["faces"] == [added]
    assert listing["page_size"] == 20
    no_subject = api.post("/api/v1/recognition/faces?subject=", files=files)
    assert no_subject.status_code == 400
    assert "`subject`" in no_subject.json()["message"]


def list_subjects(api):
    return api.get("/api/v1/recognition/subjects").json()["subjects"]


def test_subjects_are_matched_case_insensitively(api, ada):
    for subject, photo in [("Émile", ada[0]), ("éMILE", ada[1])]:
        api.post(f"/api/v1/recognition/faces?subject={subject}", content=photo.read_bytes()).raise_for_status()
    assert list_subjects(api) == ["Émile"]
    assert api.get("/api/v1/recognition/faces?subject=émile").json()["total_elements"] == 2
    assert api.post("/api/v1/recognition/subjects", json={"subject": "émile"}).json()["code"] == 43
    api.put("/api/v1/recognition/subjects/émile", json={"subject": "ÉMILE"}).raise_for_status()
    assert list_subjects(api) == ["ÉMILE"]
    api.post("/api/v1/recognition/subjects", json={"subject": "Emile"}).raise_for_status()
    api.put("/api/v1/recognition/subjects/emile", json={"subject": "émile"}).raise_for_status()
    assert list_subjects(api) == ["ÉMILE"]
    assert api.delete("/api/v1/recognition/faces?subject=émile").json() == {"deleted": 2}
    assert list_subjects(api) == []
    assert api.delete("/api/v1/recognition/faces?subject=émile").json() == {"deleted": 0}


def test_exact_subject_match_takes_precedence(api, ada, bo):
    enrol(api, "Visitor", ada[0]).raise_for_status()
    enrol(api, "visitor", bo[0], override="similar_name").raise_for_status()
    ambiguous = api.delete("/api/v1/recognition/faces?subject=VISITOR")
    assert ambiguous.status_code == 400
    assert "['Visitor', 'visitor']" in ambiguous.json()["message"]
    api.delete("/api/v1/recognition/subjects/visitor").raise_for_status()
    assert list_subjects(api) == ["Visitor"]


def test_cors_allows_only_compreface_routes_and_still_requires_key(client):
    headers = {"Origin": "https://example.com", "Access-Control-Request-Method": "PUT"}
    preflight = client.options(
        "/api/v1/recognition/subjects/a", headers=headers | {"Access-Control-Request-Headers": "x-api-key"}
    )
    assert preflight.status_code == 200
    assert preflight.headers["access-control-allow-headers"] == "x-api-key"
    unauthorized = client.get("/api/v1/recognition/subjects", headers=headers)
    assert unauthorized.status_code == 401
    assert unauthorized.headers["access-control-allow-origin"] == "*"
    assert "access-control-allow-origin" not in client.options("/v1/people", headers=headers).headers
