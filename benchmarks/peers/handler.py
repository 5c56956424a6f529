"""Classifies an image for a peer, with either the tutorials' resize or Fivesight's pre-processing.

The benchmark writes "MODEL HANDLER" to the file PEER_HANDLER_FILE, so that one running peer serves every workload.
"""

import io
import os
import time
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from app.runtime.card import Card
from app.runtime.devices import open_session
from app.vision.decode import open_picture

PeerResponse = dict[str, object]

_MODELS_DIRECTORY = Path(__file__).parents[2] / "models"
_HANDLER_FILE = Path(os.environ["PEER_HANDLER_FILE"])
_RELOAD_SECONDS = 0.2


def _create_handlers(model: str) -> dict[str, Callable[[bytes], PeerResponse]]:
    card = Card.read(_MODELS_DIRECTORY / model)
    session = open_session(
        card.read_verified_graph(_MODELS_DIRECTORY / model), "cpu"
    )  # one thread, fastest for peers too
    height, width, *channels = card.preprocessing.shape

    def classify(pixels: np.ndarray) -> PeerResponse:
        scores = session.run(None, {"images": pixels[None]})[0][0, :-1]
        return {"label": card.labels[scores.argmax()], "confidence": float(scores.max())}

    def resize(data: bytes) -> np.ndarray:
        return np.asarray(Image.open(io.BytesIO(data)).convert("RGB" if channels else "L").resize((width, height)))

    return {
        f"{model} tutorial": lambda data: classify(resize(data)),
        f"{model} fivesight": lambda data: classify(card.preprocessing(open_picture(data))),
    }


class ImageHandler:
    """Passes an encoded image to the handler that PEER_HANDLER_FILE selects."""

    def __init__(self) -> None:
        cv2.setNumThreads(0)
        self._handlers = _create_handlers("mnist-cnn") | _create_handlers("corel-mobilenet")
        self._selected_handler = self._handlers["mnist-cnn tutorial"]
        self._reload_time = 0.0

    def __call__(self, data: bytes) -> PeerResponse:
        if time.monotonic() > self._reload_time:
            self._selected_handler = self._handlers[_HANDLER_FILE.read_text()]
            self._reload_time = time.monotonic() + _RELOAD_SECONDS
        return self._selected_handler(data)
