"""The HTTP routes for people and the photo library. Each requires a key, and is confined to that key's collection."""

from app import errors
from app.people.errors import (
    DuplicatePersonError,
    LowQualityFaceError,
    PhotoErasedError,
    ReferenceTakenError,
    SamePhotoError,
    SimilarNameError,
    UnknownGroupError,
)
from app.people.routes import library, people, recognition
from app.people.routes.dependencies import recognition_router, router

__all__ = ["HINTS", "library", "people", "recognition", "recognition_router", "router"]

HINTS: errors.Hints = {
    errors.FaceMismatchError: "Choose another name, or add ?override=face_mismatch.",
    errors.NameTakenError: "Choose another, or add ?merge=true to make the two one person.",
    errors.MultipleFacesError: "Crop it, or add ?face=N to choose one of `boxes`, counting from 0.",
    errors.UnknownFaceError: "GET /v1/people/{person_id}/faces lists a person's faces.",
    errors.UnknownPersonError: "GET /v1/people lists everyone.",
    DuplicatePersonError: "Use that name, or add ?override=looks_like_another if this is someone else.",
    PhotoErasedError: "Add ?restore_erased=true to store all its faces again.",
    LowQualityFaceError: "With ?override=poor_face it is enrolled, and held to a stricter threshold.",
    ReferenceTakenError: "Choose another, or add ?replace=true.",
    SamePhotoError: "Reject the wrong face, or add ?override=same_photo if it is a collage or shows a mirror.",
    SimilarNameError: "Use that name, or add ?override=similar_name if this is someone else.",
    UnknownGroupError: "GET /v1/library/groups lists them.",
}
