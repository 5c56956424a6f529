"""Disrupts a server while it is under load: model swaps, SIGTERM and SIGKILL."""

import contextlib
import itertools
import json
import random
import shutil
import time
import uuid
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import httpx

from app.runtime.model_directories import BUNDLED_MODELS_DIRECTORY
from app.runtime.staging import stage_directory
from tests.support.load import API_KEY, CLIENT_COUNT, OutcomeCounts, Workload, run_clients
from tests.support.processes import ServerProcess, start_fivesight, wait_until

_CARD_REQUEST_COUNT = 12  # Each uses a new connection, so that together they reach every worker.
_ENROLMENT_CLIENT_COUNT = 6


def swap_model(server: ServerProcess, home: Path, workload: Workload, swaps: int) -> tuple[OutcomeCounts, set[str]]:
    """Replace `mnist-cnn` in `home` `swaps` times, as training does, while `server` receives `workload`.

    Return the request outcomes, and the model descriptions that the workers report at the end.
    """

    def fetch_descriptions() -> set[str]:
        url = f"{server.url}/v1/models/mnist-cnn"
        return {
            httpx.get(url, headers=dict(workload.headers), trust_env=False).json()["description"]
            for _ in range(_CARD_REQUEST_COUNT)
        }

    with run_clients(server.port, workload) as outcomes:
        for version in range(1, swaps + 1):
            with stage_directory(home / "models/mnist-cnn") as staging_directory:
                source_directory = BUNDLED_MODELS_DIRECTORY / ("mnist-pso-cnn" if version % 2 else "mnist-cnn")
                shutil.copytree(source_directory, staging_directory, dirs_exist_ok=True)
                card = json.loads((source_directory / "card.json").read_text()) | {"description": f"version {version}"}
                (staging_directory / "card.json").write_text(json.dumps(card))
            wait_until(lambda: fetch_descriptions() == {card["description"]})  # noqa: B023
    return outcomes, fetch_descriptions()


def terminate_under_load(server: ServerProcess, workload: Workload) -> OutcomeCounts:
    """Send SIGTERM to `server` while it receives `workload`. Return the outcomes once every client is refused."""
    with run_clients(server.port, workload) as outcomes:
        wait_until(lambda: outcomes[200] > 20)
        server.process.terminate()
        server.process.wait(40)
        wait_until(lambda: outcomes["refused"] == CLIENT_COUNT)
    return outcomes


def enrol_until_disconnected(
    client: httpx.Client, photos: Sequence[Path], face_urls: list[str], max_seconds: float = 60
) -> None:
    """Enrol `photos` cyclically under new names until the connection fails or `max_seconds` pass.

    The URL of each acknowledged face is appended to `face_urls`.
    """
    deadline = time.monotonic() + max_seconds
    with contextlib.suppress(httpx.TransportError):
        for photo in itertools.takewhile(lambda _: time.monotonic() < deadline, itertools.cycle(photos)):
            # An LFW photo can show several people, and its label is for the main face.
            options = {"name": uuid.uuid4().hex, "face": "0", "force": "true"}
            response = client.post("/v1/people/enroll", params=options, content=photo.read_bytes())
            if response.status_code == 201:
                face_urls.append("/v1/people/{person_id}/faces/{face_id}".format(**response.json()))


def count_enrolments_after_kills(
    home: Path, photos: Sequence[Path], kill_count: int, **settings: Any
) -> tuple[int, int]:
    """Start a server in `home` with `settings`, enrol `photos` and send SIGKILL to it, `kill_count` times.

    Return the number of acknowledged enrolments, and how many of those are missing after a restart.
    """
    face_urls: list[str] = []
    for _ in range(kill_count):
        with (
            start_fivesight(home, api_key=API_KEY, **settings) as server,
            server.create_client(API_KEY) as client,
            ThreadPoolExecutor(_ENROLMENT_CLIENT_COUNT) as pool,
        ):
            senders = [
                pool.submit(enrol_until_disconnected, client, photos, face_urls) for _ in range(_ENROLMENT_CLIENT_COUNT)
            ]
            initial_count = len(face_urls)
            wait_until(lambda: len(face_urls) > initial_count + 5)  # noqa: B023
            time.sleep(random.uniform(0, 0.3))
            server.kill()
            for sender in senders:
                sender.result()
    with start_fivesight(home, api_key=API_KEY, **settings) as server, server.create_client(API_KEY) as client:
        return len(face_urls), sum(client.get(url).status_code != 200 for url in face_urls)
