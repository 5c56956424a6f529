"""The enrolment checks that a caller may override, each named for the code of the error that it raises."""

from collections.abc import Iterable
from enum import StrEnum


class Check(StrEnum):
    POOR_FACE = "poor_face"
    FACE_MISMATCH = "face_mismatch"
    LOOKS_LIKE_ANOTHER = "looks_like_another"
    SIMILAR_NAME = "similar_name"
    SAME_PHOTO = "same_photo"


type Overrides = frozenset[Check]

NO_OVERRIDES: Overrides = frozenset()
ALL_CHECKS: Overrides = frozenset(Check)


def resolve_overrides(checks: Iterable[Check] | None, *, force: bool) -> Overrides:
    """Return the checks to skip: all of them if `force` is true, otherwise those in `checks`."""
    return ALL_CHECKS if force else frozenset(checks or ())
