"""mosec, whose front end is Rust, with the image as the raw body."""

import os
from typing import Any

import mosec

from benchmarks.peers.handler import ImageHandler


class ImageWorker(mosec.Worker):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.handle = ImageHandler()

    def deserialize(self, data: bytes) -> bytes:
        return data

    def forward(self, data: Any) -> Any:
        return [self.handle(file) for file in data] if isinstance(data, list) else self.handle(data)


if __name__ == "__main__":
    server = mosec.Server()
    batch_size = 8 if os.environ["PEER_CONFIGURATION"] == "batched" else 1
    server.append_worker(ImageWorker, num=int(os.environ["PEER_CORES"]), max_batch_size=batch_size, max_wait_time=1)
    server.run()
