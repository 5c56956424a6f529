"""The errors of few-shot models. Their docstrings appear in the API reference."""

from app.errors import FivesightError


class UnknownClassError(FivesightError, status=404, code="unknown_class"):
    """The model has no class with that label."""


class UnknownSnapshotError(FivesightError, status=404, code="unknown_snapshot"):
    """The model has no snapshot with that name."""


class NameTakenError(FivesightError, status=409, code="name_taken"):
    """Another model or snapshot has that name."""


class ClassExistsError(FivesightError, status=409, code="class_exists"):
    """Another class has that label."""


class NotFewShotError(FivesightError, status=409, code="not_taught"):
    """The name belongs to a model directory, which has no examples to change."""


class ModelFullError(FivesightError, status=409, code="model_full"):
    """The model has reached its limit of examples, classes or snapshots."""
