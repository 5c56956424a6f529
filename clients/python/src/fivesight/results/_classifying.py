"""Predictions and models."""

from dataclasses import dataclass
from typing import Literal

from fivesight.results._base import FileResult

type Task = Literal["photos", "digits", "faces"]


@dataclass(frozen=True, kw_only=True, slots=True)
class Candidate:
    """A label and its calibrated probability."""

    label: str
    score: float


@dataclass(frozen=True, kw_only=True, slots=True)
class Prediction(FileResult):
    """`label` is None if the model abstains. `reason` then gives the cause, such as `unfamiliar` or `ambiguous`."""

    model: str
    label: str | None
    confidence: float
    reason: str | None
    candidates: list[Candidate]
    hint: str | None = None


@dataclass(frozen=True, kw_only=True, slots=True)
class Model:
    """A model that the key may use. `default` is whether requests for `task` use it unless they name another."""

    name: str
    kind: str
    origin: str
    task: Task
    default: bool
    device: str | None
    description: str
    accuracy: float | None
    threshold: float | None
