"""The real data sets for number reading under `FIVESIGHT_DATASETS`, and their splits."""

from pathlib import Path
from typing import Literal

import numpy as np

from app.runtime.sources import open_source
from app.settings import Settings
from app.vision.decode import Pixels
from app.vision.documents import decode_opaque_gray
from training.data.public import get_dataset_path, get_handwriting_path
from training.ocr.label_files import LabelledImage, read_labels

type LabelledCell = tuple[Pixels, str]
"""A gray image of one table cell, and its text."""

_TUNING_CHEQUE_COUNT = 500
_VALIDATION_SHEET_INTERVAL = 12


def load_rainfall_sheets(split: Literal["train", "validation"]) -> list[list[LabelledCell]]:
    """Return the cells of each rainfall sheet of `split`. Each file stacks one sheet's cells vertically."""
    sheets = []
    for index, sheet in enumerate(read_labels(get_handwriting_path("rainfall-cells"))):
        if (index % _VALIDATION_SHEET_INTERVAL == 0) == (split == "validation"):
            images = np.split(decode_opaque_gray(open_source(sheet.file)), len(sheet.lines))
            sheets.append(list(zip(images, sheet.lines, strict=True)))
    return sheets


def load_register_cells(split: Literal["train", "validation", "test"]) -> list[LabelledImage]:
    """Return the parish register cells of `split`. The split is by book, since each book has its own writers."""
    cells = read_labels(get_handwriting_path("register-cells"))
    books = sorted({cell.file.name.split("_")[1] for cell in cells})
    books_by_split = {"test": set(books[2::5]), "validation": set(books[4::10])}
    books_by_split["train"] = set(books) - books_by_split["test"] - books_by_split["validation"]
    return [cell for cell in cells if cell.file.name.split("_")[1] in books_by_split[split]]


def load_cheque_amounts(*, test: bool) -> list[LabelledImage]:
    """Return the 200 test cheques if `test`, or else the 500 for tuning. No bundled network is trained on either."""
    cheques = read_labels(get_handwriting_path("cheque-amounts"))
    return cheques[_TUNING_CHEQUE_COUNT:] if test else cheques[:_TUNING_CHEQUE_COUNT]


def load_lcd_readings(*, test: bool) -> list[LabelledImage]:
    """Return the odd half of the meter displays if `test`, or else the even half. No network is trained on either."""
    return sorted(read_labels(get_dataset_path("displays/lcd-readings")))[test::2]


def list_calibration_negatives() -> list[Path]:
    """Return photos without numbers for calibration. Number reading is neither trained nor evaluated on them."""
    datasets = Settings().datasets
    return [*sorted(datasets.glob("teaching/**/*.jpg")), *sorted(datasets.glob("lfw/known/*/*.jpg"))[::5]]
