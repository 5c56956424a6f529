"""BentoML, with its access log and metrics off."""

import os
from pathlib import Path

import bentoml

from benchmarks.peers.handler import ImageHandler, PeerResponse


@bentoml.service(
    workers=int(os.environ["PEER_CORES"]),
    threads=int(os.environ["PEER_CONFIGURATION"].split()[0]),
    logging={"access": {"enabled": False}},
    metrics={"enabled": False},
)
class ImageService:
    def __init__(self) -> None:
        self.handle = ImageHandler()

    @bentoml.api  # type: ignore[untyped-decorator]
    def predict(self, file: Path) -> PeerResponse:
        return self.handle(file.read_bytes())
