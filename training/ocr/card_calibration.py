"""Calibrates the bundled recognizer's card on real images that neither network was trained on."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

from app.ocr.confidence import extract_writing_features
from app.ocr.networks import OcrNetworks
from app.ocr.page import analyze_page
from app.ocr.pyramid import Pyramid
from app.runtime.card import ReaderCard
from app.runtime.sources import open_source
from app.vision.documents import decode_opaque_gray
from training.ocr import calibration, fields, real_datasets

_CALIBRATION_FIELDS_PER_KIND = 80
_CALIBRATION_CELL_INTERVAL = 2
_CORRECTNESS_REGULARIZATION = 0.1
_WRITING_REGULARIZATION = 0.05


def calibrate_card(networks: OcrNetworks) -> ReaderCard:
    """Return the recognizer's card with both regressions fitted on real images that `networks` were not trained on."""
    correctness_observations = []
    writing_observations = []
    for page, expected_lines, digits_only in _iter_calibration_pages():
        rows = analyze_page(page, networks).rows
        observations = calibration.collect_observations(rows, expected_lines, digits_only=digits_only)
        if expected_lines:
            correctness_observations += observations
        for number, (_, is_correct) in zip(itertools.chain(*rows), observations, strict=True):
            # An incorrect number beside others on a page with text may or may not be writing, so it is excluded.
            if is_correct or len(observations) == 1 or not expected_lines:
                writing_observations.append((extract_writing_features(number, page), bool(expected_lines)))
    correctness = calibration.fit_calibration(
        correctness_observations, calibration.DEFAULT_CORRECTNESS_CALIBRATION, _CORRECTNESS_REGULARIZATION
    )
    writing = calibration.fit_calibration(
        writing_observations, calibration.DEFAULT_WRITING_CALIBRATION, _WRITING_REGULARIZATION
    )
    return networks.recognizer.card.model_copy(update={"calibration": correctness, "writing": writing})


def _iter_calibration_pages() -> Iterator[tuple[Pyramid, Sequence[str], bool]]:
    """Yield each calibration page with its expected lines, and whether those contain only the digits."""
    for image in (*real_datasets.load_register_cells("validation"), *real_datasets.load_cheque_amounts(test=False)):
        yield _load_page(image.file), image.lines, True
    for sheet in real_datasets.load_rainfall_sheets("validation"):
        for pixels, text in sheet[::_CALIBRATION_CELL_INTERVAL]:
            # The labels are values, so a cell may show a leading zero, or no point.
            yield Pyramid(pixels), [text, "0" + text, text.replace(".", "")], False
    for image in real_datasets.load_lcd_readings(test=False):
        yield _load_page(image.file), image.lines, False
    for kind in fields.FIELD_KINDS:
        for pixels, text in fields.generate_fields(kind, _CALIBRATION_FIELDS_PER_KIND, test=False):
            yield Pyramid(pixels), [text], False
    for file in real_datasets.list_calibration_negatives():
        yield _load_page(file), [], True


def _load_page(file: Path) -> Pyramid:
    return Pyramid(decode_opaque_gray(open_source(file)))
