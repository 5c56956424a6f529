"""mosec as its documentation uses a GPU: a process on each core decodes, and one process runs batches on the device.

PEER_CONFIGURATION is "DEVICE plain", or "DEVICE padded" to give cuDNN a single input shape.
"""

import os
from pathlib import Path

import cv2
import mosec
import numpy as np

from app.runtime.card import Card
from app.runtime.dequantization import dequantize_graph
from app.runtime.devices import open_session
from app.vision.decode import Pixels, open_picture

_MODEL_DIRECTORY = Path(__file__).parents[2] / "models" / "corel-mobilenet"
_CARD = Card.read(_MODEL_DIRECTORY)
_BATCH_SIZE = 32
_DEVICE, _PADDING = os.environ["PEER_CONFIGURATION"].split()


class DecodeWorker(mosec.Worker):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        cv2.setNumThreads(0)

    def deserialize(self, data: bytes) -> bytes:
        return data

    def forward(self, data: bytes) -> Pixels:
        return _CARD.preprocessing(open_picture(data))


class InferenceWorker(mosec.Worker):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        graph = dequantize_graph(_CARD.read_verified_graph(_MODEL_DIRECTORY))
        self.session = open_session(graph, "cuda" if _DEVICE == "cuda" else "cpu")

    def forward(self, data: list[Pixels]) -> list[dict[str, object]]:
        padding = data[:1] * (_BATCH_SIZE - len(data)) if _PADDING == "padded" else []
        rows = self.session.run(None, {"images": np.array(data + padding)})[0][: len(data), :-1]
        return [{"label": _CARD.labels[scores.argmax()], "confidence": float(scores.max())} for scores in rows]


if __name__ == "__main__":
    server = mosec.Server()
    server.append_worker(DecodeWorker, num=int(os.environ["PEER_CORES"]))
    server.append_worker(InferenceWorker, num=1, max_batch_size=_BATCH_SIZE, max_wait_time=1)
    server.run()
