"""The examples, classes, reviews and snapshots of taught models. A `label` of None means a negative example."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from fivesight.results._base import FileResult


@dataclass(frozen=True, kw_only=True, slots=True)
class AddedExample(FileResult):
    """With the `outcome` `label_conflict`, the image keeps `stored_label`."""

    id: str
    outcome: Literal["added", "relabelled", "already_there", "label_conflict"]
    stored_label: str | None = None


@dataclass(frozen=True, kw_only=True, slots=True)
class Example:
    id: str
    label: str | None
    created_at: datetime


@dataclass(frozen=True, kw_only=True, slots=True)
class TaughtClass:
    """A class and its number of `examples`."""

    label: str
    examples: int
    description: str | None


@dataclass(frozen=True, kw_only=True, slots=True)
class Deletion:
    """The number of `deleted` examples. `kept_by` names the snapshots that still hold some of their images."""

    deleted: int
    kept_by: list[str]


@dataclass(frozen=True, kw_only=True, slots=True)
class Snapshot:
    name: str
    created_at: datetime
    examples: int


@dataclass(frozen=True, kw_only=True, slots=True)
class Metrics:
    """The top-1 `accuracy` on `images` held-out examples, with its 95% Wilson `interval`."""

    images: int
    accuracy: float
    interval: tuple[float, float]
    labelled_rightly: float
    labelled_wrongly: float
    calibration_error: float


@dataclass(frozen=True, kw_only=True, slots=True)
class ClassReview:
    """`tried` examples were held out, and `right` of them were classified correctly."""

    label: str
    examples: int
    distinct: int
    tried: int
    right: int
    needs_more: str | None
    """The reason why the class needs more examples."""
    uses_name: bool


@dataclass(frozen=True, kw_only=True, slots=True)
class Confusion:
    """`count` held-out examples of the class `label` were classified as `taken_for`."""

    label: str
    taken_for: str
    count: int


@dataclass(frozen=True, kw_only=True, slots=True)
class Suspect:
    """An example that may be mislabelled. `doubt` is the probability of `looks_like` minus that of `label`."""

    id: str
    label: str | None
    looks_like: str | None
    doubt: float


@dataclass(frozen=True, kw_only=True, slots=True)
class Review:
    """A taught model's cross-validation. `metrics` is None until two classes each have two distinct images."""

    embedder: str
    class_names: str
    examples: int
    negatives: int
    metrics: Metrics | None
    untested: list[str]
    classes: list[ClassReview]
    confusions: list[Confusion]
    suspects: list[Suspect]
