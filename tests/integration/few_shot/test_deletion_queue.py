"""Long deletions in one collection leave database threads for the others."""

import threading
from concurrent.futures import ThreadPoolExecutor

from fastapi.testclient import TestClient

from app.few_shot import deletion
from app.main import create_app
from app.settings import Settings
from app.storage.keys import Grant, create_key
from tests.support.environment import STARTUP_KEY
from tests.support.processes import wait_until

DELETION_COUNT = 4  # as many as there are database threads


def test_concurrent_deletions_do_not_block_other_collection(tmp_path, monkeypatch):
    started_stores = []
    may_finish = threading.Event()

    def delete_slowly(store):
        started_stores.append(store)
        may_finish.wait()

    monkeypatch.setattr(deletion, "delete_model", delete_slowly)
    app = create_app(Settings(home=tmp_path, api_key=STARTUP_KEY, device="cpu", database_url=None, face_pack=None))
    with TestClient(app, headers={"X-API-Key": STARTUP_KEY}) as client, ThreadPoolExecutor(DELETION_COUNT) as executor:
        service = app.state.service
        _, other_key = create_key(service.database, Grant("other", True))
        queue = service.admission.collection_queues["default"]
        try:
            for index in range(DELETION_COUNT):
                executor.submit(client.delete, f"/v1/models/model-{index}")
            wait_until(lambda: len(started_stores) + queue.waiting_count == DELETION_COUNT)
            assert client.get("/v1/templates", headers={"X-API-Key": other_key}).status_code == 200
        finally:
            may_finish.set()
