"""The response types for the classification of one image."""

from collections.abc import Sequence
from typing import NotRequired, TypedDict

from app.vision.abstention import Reason


class Candidate(TypedDict):
    label: str
    score: float


class Box(TypedDict):
    """A bounding box in pixels of the upright, full-size image."""

    x: int
    y: int
    width: int
    height: int


class Prediction(TypedDict):
    """`label` is null when the model abstains, and `reason` then gives the cause."""

    model: str
    label: str | None
    confidence: float
    reason: Reason | None
    candidates: list[Candidate]
    hint: NotRequired[str]
    seen: NotRequired[str]
    examples: NotRequired[list[str]]


def make_abstention_prediction(model: str, reason: Reason) -> Prediction:
    """Return a prediction with no candidates, for an image on which the model named `model` abstained."""
    return {"model": model, "label": None, "confidence": 0.0, "reason": reason, "candidates": []}


def clip_box(rectangle: Sequence[float], image_size: tuple[int, int]) -> Box:
    """Round `rectangle` (x, y, width, height) to whole pixels, and clip it to `image_size` (width, height)."""
    x, y, width, height = rectangle
    image_width, image_height = image_size
    left = max(0, round(x))
    top = max(0, round(y))
    right = min(image_width, round(x + width))
    bottom = min(image_height, round(y + height))
    return {"x": left, "y": top, "width": max(1, right - left), "height": max(1, bottom - top)}
