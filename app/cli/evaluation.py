"""Evaluates a classifier on a data set directory, and prints the report."""

from collections.abc import Sequence
from pathlib import Path

from app.cli.models import open_classifier
from app.cli.terminal import escape_for_terminal, out, print_table, track_progress
from app.errors import InvalidOptionError
from app.evaluation.dataset_directory import match_class_names, scan_dataset_directory
from app.evaluation.metrics import Evaluation
from app.evaluation.report import EvaluationReport, format_short_path
from app.evaluation.scoring import evaluate_classifier
from app.settings import Settings

_MAX_PRINTED_NOTES = 30
_MAX_TABLE_ROWS = 5


def evaluate_directory(
    settings: Settings,
    name: str,
    directory: Path,
    collection: str = "default",
    *,
    threshold: float | None = None,
    labels: Sequence[str] = (),
) -> EvaluationReport:
    """Evaluate the model `name` of `collection` on `directory`, or on its validation split if it has one.

    A few-shot model's own training images, and edited copies of them, are excluded. `threshold` replaces the model's
    own, and `labels` are for the zero-shot model.
    """
    model = open_classifier(settings, name, collection, labels)
    listing = scan_dataset_directory(directory)
    labels_by_file = match_class_names(listing.test or listing.train, model.card.labels)
    notes = list(listing.notes)
    training_files = model.find_training_files(list(labels_by_file), track_progress)
    if training_files:
        labels_by_file = {file: label for file, label in labels_by_file.items() if file not in training_files}
        if not labels_by_file:
            raise InvalidOptionError(
                f"{name} was taught with every picture in {directory}. Evaluate it on unseen images."
            )
        notes.insert(
            0, f"Left out {len(training_files)} of the pictures, since {name} was taught with them or their originals."
        )
    evaluation, failures = evaluate_classifier(
        model, list(labels_by_file), list(labels_by_file.values()), track_progress, threshold
    )
    if not len(evaluation.predicted_classes):
        raise InvalidOptionError(" ".join([f"No image in {directory} could be evaluated.", *notes[:1], *failures[:5]]))
    measured_on = f"the validation images in {directory}" if listing.test else str(directory)
    return EvaluationReport(evaluation, escape_for_terminal(measured_on), [*notes, *failures], threshold)


def print_notes(notes: Sequence[str]) -> None:
    """Print the first of `notes` as warnings, and the number of omitted ones."""
    for note in notes[:_MAX_PRINTED_NOTES]:
        out.print(escape_for_terminal(note), style="yellow", soft_wrap=True)
    if len(notes) > _MAX_PRINTED_NOTES:
        out.print(f"... and {len(notes) - _MAX_PRINTED_NOTES} more notes.", style="yellow")


def print_evaluation_report(report: EvaluationReport) -> None:
    """Print the notes and summary of `report`, its least accurate classes and its most confident errors."""
    print_notes(report.notes)
    out.print("\n".join(report.summarize()), soft_wrap=True)
    if worst_classes := report.evaluation.list_worst_classes(_MAX_TABLE_ROWS):
        out.print()
        print_table(
            ["Worst classes", "Correct"],
            ([name, f"{correct_count} of {total_count}"] for name, correct_count, total_count in worst_classes),
        )
    if errors := report.evaluation.list_confident_errors(_MAX_TABLE_ROWS):
        out.print()
        print_table(
            ["Most confident mistakes", "Expected", "Predicted", "Confidence"],
            (
                [format_short_path(source), expected, predicted, f"{confidence:.2f}"]
                for source, expected, predicted, confidence in errors
            ),
        )


def print_confusion_matrix(evaluation: Evaluation) -> None:
    """Print how often each class was taken for each. Columns are numbered, and classes with no count are omitted."""
    matrix = evaluation.compute_confusion_matrix()
    indices = [index for index in range(len(matrix)) if matrix[index].any() or matrix[:, index].any()]
    if not indices:
        return
    out.print()
    print_table(
        ["Expected \\ first candidate", *(str(number) for number in range(1, len(indices) + 1)), "none"],
        (
            [f"{number} {evaluation.images.classes[index]}", *map(str, matrix[index, [*indices, -1]])]
            for number, index in enumerate(indices, 1)
        ),
    )
