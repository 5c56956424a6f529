"""People and faces. A `flaw` is a quality issue of a face, such as `blurred`."""

from dataclasses import dataclass
from datetime import datetime

from fivesight.results._base import Box, FileResult
from fivesight.results._classifying import Candidate


@dataclass(frozen=True, kw_only=True, slots=True)
class Person:
    person_id: str
    name: str
    face_count: int
    created_at: datetime


@dataclass(frozen=True, kw_only=True, slots=True)
class EnrolledFace:
    face_id: str
    person_id: str
    name: str
    created_at: datetime
    flaw: str | None


@dataclass(frozen=True, kw_only=True, slots=True)
class Enrolment(FileResult):
    """`added` is false if the person already had this photo."""

    person_id: str
    name: str
    face_id: str
    added: bool
    flaw: str | None


@dataclass(frozen=True, kw_only=True, slots=True)
class IdentifiedFace:
    """`label` is the person's name. It is None if nobody matches, and `reason` then gives the cause."""

    label: str | None
    person_id: str | None
    confidence: float
    reason: str | None
    candidates: list[Candidate]
    box: Box
    flaw: str | None


@dataclass(frozen=True, kw_only=True, slots=True)
class Identification(FileResult):
    """The faces in a photo, the most prominent first. If `truncated`, it has more than the server lists."""

    faces: list[IdentifiedFace]
    truncated: bool


@dataclass(frozen=True, kw_only=True, slots=True)
class DetectedFace:
    """`landmarks` are the (x, y) of the eyes, the nose and the corners of the mouth."""

    box: Box
    score: float
    landmarks: list[tuple[int, int]]


@dataclass(frozen=True, kw_only=True, slots=True)
class Detection(FileResult):
    """The faces in a photo, the most prominent first. If `truncated`, it has more than the server lists."""

    faces: list[DetectedFace]
    truncated: bool


@dataclass(frozen=True, kw_only=True, slots=True)
class Verification:
    """Whether the most prominent faces of two photos are one person's."""

    same: bool
    confidence: float
