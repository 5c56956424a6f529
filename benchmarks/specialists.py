"""Compares page reading with RapidOCR and face identification with `face_recognition`, over HTTP."""

import os
import statistics
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from app.runtime.catalog import Catalog
from app.settings import Settings
from benchmarks import workloads
from benchmarks.peer_servers import RAPIDOCR, Peer
from benchmarks.servers import serve
from benchmarks.sface_shape import SFACE_SHAPE_NAME, write_sface_shaped_pack
from benchmarks.timing import measure_ms
from benchmarks.workloads import make_workload, send_request
from benchmarks.wrk import run_wrk
from tests.support.load import Workload
from tests.support.processes import ServerProcess

_CONNECTION_COUNT = 8
_FACE_PEER_ARGUMENTS = " -m uvicorn with_face_recognition:app --port {port} --workers {cores} --no-access-log"


class Speed(NamedTuple):
    rate: float
    """Requests per second under load."""
    latency_ms: float
    """At one connection."""


class PeerComparison(NamedTuple):
    input_title: str
    model: str
    peer_name: str
    fivesight_speed: Speed
    peer_speed: Speed


def _measure_speed(server: ServerProcess, workload: Workload, seconds: int) -> Speed:
    """Pages differ tenfold in cost, so the latency is the mean over every body of `workload`."""
    with server.create_client() as client:
        send_request(client, workload, workload.bodies[0])  # warm-up
        latency_ms = statistics.mean(measure_ms(send_request, client, workload, body) for body in workload.bodies)
        result = run_wrk(server.port, workload, _CONNECTION_COUNT, seconds)
        send_request(client, workload, workload.bodies[0])  # returns once the queue has drained
    if result.has_failures:
        raise RuntimeError(f"{server.log_path.name} failed under load: {result}")
    return Speed(result.rate, latency_ms)


def compare_specialists(directory: Path) -> Iterator[PeerComparison]:
    """Yield the comparisons for pages and for faces, with `directory` for temporary files.

    FACE_RECOGNITION_PYTHON must name a Python that has `face_recognition`, FastAPI and uvicorn.
    """
    face_command = os.environ["FACE_RECOGNITION_PYTHON"] + _FACE_PEER_ARGUMENTS
    face_peer = Peer("face_recognition", [], face_command, (), "/docs", "/identify")
    RAPIDOCR.install()
    pages = make_workload("/v1/digits/read", workloads.load_pages(), expected=['"text"'])
    faces = make_workload("/v1/people/identify", workloads.load_portraits(9), expected=['"label"', "[]"])
    face_pack = write_sface_shaped_pack(directory / "sface-shape", Catalog(Settings()).pack_directory)
    with serve(directory / "specialists", face_pack=face_pack) as (server, client):
        workloads.enrol_lfw_people(client)
        for title, model, peer, workload, seconds in (
            ("Page", "number-reader", RAPIDOCR, pages, 30),
            ("Face", SFACE_SHAPE_NAME, face_peer, faces, 6),
        ):
            with peer.serve(directory) as peer_server:
                speed = _measure_speed(server, workload, seconds)
                peer_speed = _measure_speed(peer_server, replace(workload, path=peer.path), seconds)
            yield PeerComparison(title, model, peer.name, speed, peer_speed)
