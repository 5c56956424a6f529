"""The errors of face recognition and the photo library."""

from types import MappingProxyType

from app.errors import FivesightError, InvalidOptionError


class LowQualityFaceError(FivesightError, status=422, code="poor_face"):
    """The face is occluded, dark or unclear, so impostors would match it. `reason` names the issue."""


class DuplicatePersonError(FivesightError, status=409, code="looks_like_another"):
    """The face matches `person`, who is enrolled under another name."""


class SimilarNameError(FivesightError, status=409, code="similar_name"):
    """The name differs from that of `person` only in case, spaces or punctuation."""


class SamePhotoError(FivesightError, status=409, code="same_photo"):
    """One person or group would hold two faces of each of the photos `photo_ids`."""


class NotAPersonNameError(InvalidOptionError, status=InvalidOptionError.status, code=InvalidOptionError.code):
    """The name of a file or directory does not identify one person."""


class ReembeddingInProgressError(FivesightError, status=503, code="rebuilding"):
    """The collection's faces are being embedded for a new face pack."""

    headers = MappingProxyType({"Retry-After": "5"})


class UnknownGroupError(FivesightError, status=404, code="unknown_group"):
    """The library has no such group. It may have been named, merged or deleted."""


class UnknownPhotoError(FivesightError, status=404, code="unknown_photo"):
    """The library has no such photo."""


class ReferenceTakenError(FivesightError, status=409, code="reference_taken"):
    """The library has another photo under that reference."""


class PhotoErasedError(FivesightError, status=409, code="photo_erased"):
    """A person's face was erased from this file, and adding it would restore that face."""


class InvalidXmpError(InvalidOptionError, status=InvalidOptionError.status, code=InvalidOptionError.code):
    """An XMP sidecar cannot be parsed or written."""


class AmbiguousSubjectError(InvalidOptionError, status=InvalidOptionError.status, code=InvalidOptionError.code):
    """A CompreFace subject matches several names if case is ignored, and none exactly."""
