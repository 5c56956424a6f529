"""The result of evaluating a classifier, and its summary as text."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from app.evaluation.metrics import Evaluation
from app.runtime.card import Metrics


@dataclass(frozen=True)
class EvaluationReport:
    evaluation: Evaluation
    measured_on: str
    """A description of the evaluated images."""
    notes: list[str]
    """Warnings about the data set, such as skipped files."""
    threshold: float | None = None
    """The threshold that replaced the model's own."""

    @cached_property
    def metrics(self) -> Metrics | None:
        """The metrics for the model card, or None if no evaluated image is in-distribution."""
        return self.evaluation.compute_metrics(self.measured_on) if self.evaluation.is_in_distribution.any() else None

    def summarize(self) -> list[str]:
        """Return lines of text with the accuracy, the calibration error and the abstention rates."""
        lines = []
        if metrics := self.metrics:
            confusion = self.evaluation.compute_confusion_matrix()
            class_sizes = confusion.sum(axis=1)
            recalls = confusion.diagonal()[class_sizes > 0] / class_sizes[class_sizes > 0]
            abstention_rate = max(0, 1 - metrics.labelled_rightly - metrics.labelled_wrongly)
            threshold = "the model's threshold" if self.threshold is None else f"the threshold {self.threshold:g}"
            lines += [
                f"Accuracy {format_accuracy(metrics)}.",
                f"Mean over classes {recalls.mean():.1%}. Expected calibration error {metrics.calibration_error:.3f}.",
                f"At {threshold}: {metrics.labelled_rightly:.1%} labelled rightly, "
                f"{metrics.labelled_wrongly:.1%} wrongly, {abstention_rate:.1%} left without a label.",
            ]
        elif not len(self.evaluation.predicted_classes):
            lines.append("The accuracy is unknown: no class has two distinct images, so none could be held out.")
        outlier_has_label = self.evaluation.has_label[~self.evaluation.is_in_distribution]
        if len(outlier_has_label):
            lines.append(
                f"Of {len(outlier_has_label)} images from other classes, {1 - outlier_has_label.mean():.1%} were left "
                "without a label."
            )
        return lines

    def to_json_fields(self) -> dict[str, object]:
        """Return the whole report as JSON values. The confusion matrix is as in `compute_confusion_matrix`."""
        evaluation = self.evaluation
        outlier_has_label = evaluation.has_label[~evaluation.is_in_distribution]
        errors = evaluation.list_confident_errors(len(evaluation.confidences))
        return {
            "metrics": self.metrics and self.metrics.model_dump(),
            "other_classes": {"images": len(outlier_has_label), "labelled": int(outlier_has_label.sum())},
            "labels": evaluation.images.classes,
            "confusion_matrix": evaluation.compute_confusion_matrix().tolist(),
            "mistakes": [
                {"file": str(source), "expected": expected, "predicted": predicted, "confidence": float(confidence)}
                for source, expected, predicted, confidence in errors
            ],
            "notes": self.notes,
        }


def format_accuracy(metrics: Metrics) -> str:
    """Format the accuracy in `metrics` with its 95% interval, the image count and the data's description."""
    interval = f"95% interval {metrics.interval[0]:.1%} to {metrics.interval[1]:.1%}"
    return f"{metrics.accuracy:.2%} ({interval}) on {metrics.images} images: {metrics.measured_on}"


def format_short_path(source: object) -> str:
    """Return the last two path components of the image `source`, or a placeholder if it is not a file."""
    return str(Path(*source.parts[-2:])) if isinstance(source, Path) else "(no file)"
