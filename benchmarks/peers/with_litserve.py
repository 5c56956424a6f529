"""LitServe, with its ZeroMQ queue."""

import os
from typing import Any

import litserve
from fastapi import Request

from benchmarks.peers.handler import ImageHandler


class ImageApi(litserve.LitAPI):  # type: ignore[misc]
    def setup(self, device: str) -> None:
        self.handle = ImageHandler()

    def decode_request(self, request: Request) -> Any:
        return request["file"].file.read()

    def predict(self, data: Any) -> Any:
        return [self.handle(file) for file in data] if isinstance(data, list) else self.handle(data)


if __name__ == "__main__":
    api = (
        ImageApi(max_batch_size=8, batch_timeout=0.001) if os.environ["PEER_CONFIGURATION"] == "batched" else ImageApi()
    )
    server = litserve.LitServer(
        api, accelerator="cpu", workers_per_device=int(os.environ["PEER_CORES"]), fast_queue=True
    )
    server.run("127.0.0.1", int(os.environ["PEER_PORT"]), log_level="error", generate_client_file=False)
