"""The records that the library returns. Their keys are the API's JSON fields."""

from typing import TypedDict

from app.people.quality import Flaw
from app.runtime.prediction import Box


class LibraryFace(TypedDict):
    face_id: str
    photo_id: str
    reference: str
    box: Box
    label: str | None
    person_id: str | None
    group: str | None
    flaw: Flaw | None


class LibraryPhoto(TypedDict):
    photo_id: str
    reference: str
    references: list[str]
    width: int | None
    height: int | None
    truncated: bool
    collage: bool
    faces: list[LibraryFace]


class AddedPhoto(TypedDict):
    photo_id: str
    reference: str
    added: bool
    """False if the library already had this photo, under any reference."""
    face_count: int
    truncated: bool
    """True if the image has over 200 faces, of which only the most prominent are stored."""


class FaceGroup(TypedDict):
    group: str
    size: int
    ignored: bool
    faces: list[LibraryFace]


class LibrarySummary(TypedDict):
    photos: int
    faces: int
    named_faces: int
    groups: int
    ignored_groups: int
