"""Reports the bundled models' accuracy and abstention on held-out images, through a real server."""

import io
from collections.abc import Sequence

import httpx
import numpy as np
from PIL import Image

from app.runtime.card import Metrics
from app.runtime.catalog import Catalog
from app.runtime.classifier import Classifier
from app.settings import Settings
from benchmarks.results import ResultsPage, format_percentages
from benchmarks.servers import create_home, serve
from tests.support import accuracy
from tests.support.images import read_files
from training.data import negatives, public
from training.recipes import RECIPES

_OUTCOME_HEADER = ["Labelled rightly", "Labelled wrongly", "No label"]
_IMPOSTOR_PATTERNS = {"LFW": "lfw/*/*/*.jpg", "Yale": "yale/*/*.gif", "UMIST": "umist/*/*.pgm"}


def _format_outcomes(metrics: Metrics) -> list[str]:
    abstention_rate = max(0, 1 - metrics.labelled_rightly - metrics.labelled_wrongly)
    return format_percentages([metrics.labelled_rightly, metrics.labelled_wrongly, abstention_rate], 2)


def _measure_resize_only_accuracy() -> float:
    """Return the accuracy of `mnist-cnn` on pen scans that are only resized, as in tutorials."""
    model = Catalog(Settings(device="cpu")).open("mnist-cnn", Classifier)
    scans = public.load_digit_scans(test=True)
    images = (Image.open(io.BytesIO(file)).convert("L").resize((28, 28)) for file in read_files(scans))
    probabilities = np.array(model.predict_probabilities([np.asarray(image) for image in images]))
    return float(np.mean(probabilities[:, :-1].argmax(axis=1) == scans.labels))


def _report_test_splits(page: ResultsPage, client: httpx.Client) -> None:
    page.add_text("## On the held-back splits", "Through HTTP, at each card's threshold. The interval is Wilson's 95%.")
    rows = []
    for recipe in RECIPES:
        metrics = accuracy.evaluate_test_split(client, recipe.name)
        top_one = [f"{metrics.accuracy:.2%}", " to ".join(format_percentages(metrics.interval))]
        error = f"{metrics.calibration_error:.3f}"
        rows.append([f"`{recipe.name}`", metrics.images, *top_one, *_format_outcomes(metrics), error])
    header = ["Model", "Images", "First candidate right", "Interval", *_OUTCOME_HEADER, "Calibration error"]
    page.add_table(header, rows)


def _report_pen_scans(page: ResultsPage, client: httpx.Client, models: Sequence[str]) -> None:
    page.add_text(
        "## Real pens",
        "200 scans by four writers who played no part in tuning; and 500 five-digit numbers put together from "
        "them, with uneven gaps on an uneven, slanted baseline, in which the model judges the digits that the "
        "reader finds. The photos are Corel's 300 test photos, and the noise is 900 pictures of nine kinds.",
    )
    rows = []
    for model in models:
        metrics = accuracy.evaluate_pen_scans(client, model)
        fractions = [
            accuracy.measure_exact_match_rate(client, 500, model),
            accuracy.measure_labelled_fraction(client, model, public.load_corel(test=True)),
            accuracy.measure_labelled_noise(client, model),
        ]
        rows.append(
            [f"`{model}`", f"{metrics.accuracy:.1%}", *_format_outcomes(metrics), *format_percentages(fractions)]
        )
    header = ["Model", "First candidate right", *_OUTCOME_HEADER]
    page.add_table([*header, "Numbers read exactly", "Photos given a digit", "Noise given a digit"], rows)
    page.add_text(
        f"If the scans are only resized, as in tutorials, `mnist-cnn` gets {_measure_resize_only_accuracy():.1%} right."
    )


def _report_other_photos(page: ResultsPage, client: httpx.Client, models: Sequence[str]) -> None:
    page.add_text(
        "## Photos from other sources",
        "The half that played no part in tuning: 44 photos of Corel's classes (model-labelled), and 30 of other "
        "things.",
    )
    page.add_table(
        ["Model", "In-class labelled rightly", "Wrongly", "Outside left without a label"],
        ([f"`{model}`", *format_percentages(accuracy.evaluate_other_photos(client, model))] for model in models),
    )


def _report_negatives(page: ResultsPage, client: httpx.Client, models: Sequence[str]) -> None:
    portraits = negatives.load_portraits(test=True)
    everyday_photos = negatives.load_everyday_photos(test=True)
    page.add_text(
        "## Portraits and everyday photos",
        f"The halves that played no part in training or tuning: {len(portraits)} of LFW's news portraits, split by "
        f"person, and {len(everyday_photos)} ImageNet photos that show none of Corel's subjects (model-labelled). "
        "MobileNet was probably pretrained on the latter, which favours `corel-mobilenet`. The last two columns are "
        "the cost, on Corel's test split.",
    )
    rows = []
    for model in models:
        fractions = [
            accuracy.measure_labelled_fraction(client, model, portraits),
            accuracy.measure_labelled_fraction(client, model, everyday_photos),
            *accuracy.measure_corel_recalls(client, model),
        ]
        rows.append([f"`{model}`", *format_percentages(fractions)])
    header = ["Model", "Portraits labelled", "Everyday photos labelled", "`africa` labelled rightly", "The other nine"]
    page.add_table(header, rows)


def _report_impostors(page: ResultsPage, client: httpx.Client, models: Sequence[str]) -> None:
    page.add_text(
        "## Strangers given a name", "UMIST's faces are lit and cropped as ORL's are, so they are the hard case."
    )
    datasets = [sorted(Settings().datasets.glob(pattern)) for pattern in _IMPOSTOR_PATTERNS.values()]
    rows = (
        [f"`{model}`", *format_percentages(accuracy.measure_labelled_paths(client, model, paths) for paths in datasets)]
        for model in models
    )
    page.add_table(["Model", *_IMPOSTOR_PATTERNS], rows)


def main() -> None:
    page = ResultsPage("accuracy", "Accuracy of the shipped models")
    digit_models, photo_models, face_models = (
        [recipe.name for recipe in RECIPES if recipe.data.task == task] for task in ("digits", "photos", "faces")
    )
    with create_home() as home, serve(home) as (_, client):
        _report_test_splits(page, client)
        _report_pen_scans(page, client, digit_models)
        _report_other_photos(page, client, photo_models)
        _report_negatives(page, client, photo_models)
        _report_impostors(page, client, face_models)
    page.write()


if __name__ == "__main__":
    main()
