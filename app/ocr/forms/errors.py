"""The errors of templates."""

from app.errors import FivesightError


class UnknownTemplateError(FivesightError, status=404, code="unknown_template"):
    """The key's collection has no template of that name."""


class TooManyTemplatesError(FivesightError, status=409, code="too_many_templates"):
    """The collection has reached the limit on templates."""


class InvalidTemplateError(FivesightError, status=422, code="bad_template"):
    """The definition is invalid, or the reference image has too little print to align pages with."""
