"""Measures the speed and durability of enrolment and identification: `python -m benchmarks.people PACK...`."""

import os
import subprocess
from pathlib import Path

import numpy as np
import typer

from app.people.gallery import Gallery
from app.runtime.face_pack import FacePack
from benchmarks import workloads
from benchmarks.peer_servers import PEERS_DIRECTORY
from benchmarks.results import ResultsPage
from benchmarks.servers import create_home, serve
from benchmarks.synthetic_data import fill_gallery
from benchmarks.timing import measure_median_ms
from benchmarks.wrk import run_wrk
from tests.support.disruptions import count_enrolments_after_kills
from tests.support.processes import wait_until

_KILL_COUNT = 20
_PROBE_PHOTO_INDEX = 9


def _measure_latencies(pack_directory: Path, gallery_size: int) -> list[str]:
    """Return a table row with the median milliseconds to match, detect, identify and enrol one face."""
    pack = FacePack(pack_directory, "cpu")
    files = workloads.load_portraits(_PROBE_PHOTO_INDEX)
    probe = np.eye(pack.dimensions, dtype=np.float32)[0]
    with create_home() as home:
        gallery = Gallery(fill_gallery(home, gallery_size, pack.fingerprint, pack.dimensions), pack)
        latencies_ms = [measure_median_ms(lambda _: gallery.search([probe], [0], 3), range(50))]
        with serve(home, face_pack=pack_directory, workers=1) as (server, client):
            wait_until(lambda: client.post("/v1/people/identify", content=files[0]).is_success)
            for path in ("/v1/people/detect", "/v1/people/identify"):
                workload = workloads.make_workload(path, files)
                latencies_ms.append(run_wrk(server.port, workload, connections=1, seconds=2).median_ms)
            enrolments = (
                client.build_request("POST", "/v1/people/enroll", params={"name": path.name}, content=path.read_bytes())
                for path in workloads.list_lfw_impostors()[:30]
            )
            latencies_ms.append(measure_median_ms(client.send, enrolments))
    return [f"`{pack.manifest.name}`", f"{gallery_size:,}", *(f"{latency:.1f}" for latency in latencies_ms)]


def _measure_peer_ms() -> float:
    photos = [paths[_PROBE_PHOTO_INDEX] for paths in workloads.list_lfw_people()]
    script = PEERS_DIRECTORY / "time_face_recognition.py"
    return float(subprocess.check_output([os.environ["FACE_RECOGNITION_PYTHON"], script, *photos]))


def main(packs: list[Path]) -> None:
    """PACKS are the directories of face packs."""
    page = ResultsPage("people", "Enrolling and identifying", "python -m benchmarks.people PACK...")
    page.add_text(
        "[Accuracy](faces.md) and [the library](library.md) have pages of their own.",
        "## Speed",
        "Medians in milliseconds, for 250 px LFW photos over one connection, on SQLite. The people have one random "
        "embedding each. Neither pack is SFace, which users get.",
    )
    header = ["Pack", "People", "Matching one face", "Detect, by HTTP", "Identify, by HTTP", "Enrol, by HTTP"]
    page.add_table(header, [*(_measure_latencies(pack, 100) for pack in packs), _measure_latencies(packs[0], 100_000)])
    page.add_text(
        f"`face_recognition`, with dlib's embedder and no server, takes {_measure_peer_ms():.1f} ms to find and "
        "embed the faces of the same photos."
    )
    with create_home() as home:
        photos = workloads.list_lfw_impostors()[:20]
        acknowledged_count, lost_count = count_enrolments_after_kills(home, photos, _KILL_COUNT, face_pack=packs[0])
    page.add_text(
        "## Durability",
        f"Across {_KILL_COUNT} `kill -9` of the whole server during six streams of enrolments, {acknowledged_count} "
        f"got a 201 and {lost_count} of those were lost.",
    )
    page.write()


if __name__ == "__main__":
    typer.run(main)
