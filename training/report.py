"""Renders an evaluation report as an HTML page."""

from pathlib import Path

import jinja2

from app.evaluation.report import EvaluationReport, format_short_path
from app.runtime.sources import open_source
from app.vision.encode import encode_data_url, encode_jpeg
from training.data.image_set import SampleSource

_MAX_MATRIX_CLASSES = 60
_THUMBNAIL_MAX_EDGE = 160


def write_report(path: Path, model_name: str, report: EvaluationReport, *, with_thumbnails: bool) -> None:
    """Write `report` on `model_name` to `path`. `with_thumbnails` embeds the most confidently misclassified images."""
    evaluation = report.evaluation
    confusion = evaluation.compute_confusion_matrix()[:, :-1]
    error_counts = confusion.sum(axis=0) + confusion.sum(axis=1) - 2 * confusion.diagonal()
    shown_labels = sorted(error_counts.argsort()[::-1][:_MAX_MATRIX_CLASSES])
    environment = jinja2.Environment(loader=jinja2.PackageLoader("training", "."), autoescape=True)
    html = environment.get_template("report.html").render(
        model_name=model_name,
        report=report,
        is_partial=len(shown_labels) < len(confusion),
        matrix={evaluation.images.classes[label]: confusion[label, shown_labels].tolist() for label in shown_labels},
        worst_classes=evaluation.list_worst_classes(count=10),
        errors=[
            (
                with_thumbnails and _encode_thumbnail_url(source),
                format_short_path(source),
                expected,
                predicted,
                confidence,
            )
            for source, expected, predicted, confidence in evaluation.list_confident_errors(count=24)
        ],
    )
    path.write_text(html, encoding="utf-8", errors="replace")


def _encode_thumbnail_url(source: SampleSource) -> str:
    pixels = open_source(source).opaque(_THUMBNAIL_MAX_EDGE)
    return encode_data_url(encode_jpeg(pixels, _THUMBNAIL_MAX_EDGE), "image/jpeg")
