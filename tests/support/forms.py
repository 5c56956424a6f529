"""Templates for the labelled form sets, and the scoring of a response's forms against their labels."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from app.settings import Settings
from tests.support.tables import CellCounts, Half, Outcome

FORM_SETS = ("tally-scans", "tally-photos", "rainfall-ten-year")

type Definition = dict[str, Any]
type Rectangle = tuple[int, int, int, int]
"""(left, top, right, bottom), in pixels of the reference image."""

_TALLY_CHECKS = ["valid = first + second", "total = valid + invalid"]
# The fields are in the order of the labels.
_TALLY_BOXES: dict[str, dict[str, Rectangle]] = {
    "tally-scans": {
        "first": (750, 206, 861, 268),
        "second": (750, 314, 861, 378),
        "valid": (750, 490, 861, 523),
        "invalid": (750, 573, 861, 606),
        "total": (750, 658, 861, 691),
    },
    "tally-photos": {
        "first": (270, 76, 307, 94),
        "second": (271, 117, 309, 136),
        "invalid": (274, 179, 311, 197),
        "valid": (276, 218, 313, 234),
        "total": (277, 249, 314, 264),
    },
}
# The body and the totals of each edition's first sheet, by the prefix of the file names.
_RAINFALL_BOXES: dict[str, Rectangle] = {
    "1870": (235, 585, 1088, 1356),
    "1880": (324, 560, 1176, 1332),
    "1890": (326, 556, 1180, 1326),
    "1900": (294, 556, 1170, 1326),
    "1910": (274, 668, 1158, 1450),
    "1920": (280, 676, 1306, 1440),
}


@dataclass(frozen=True)
class LabelledCopy:
    file: Path
    values: dict[str, str]
    """The text of each field and table cell, which is empty if it has no value."""
    half: Half


@dataclass(frozen=True)
class LabelledForm:
    """One design. Its first copy is the `reference`, and is not among `copies`."""

    name: str
    reference: Path
    definition: Definition
    copies: list[LabelledCopy]
    has_value_labels: bool = False
    """Whether the labels are values, so that the page may lack their leading zeros and points."""


def build_field(name: str, rectangle: Rectangle, pattern: str | None = None, **shape: int) -> dict[str, Any]:
    """Return the definition of one field."""
    left, top, right, bottom = rectangle
    box = {"x": left, "y": top, "width": right - left, "height": bottom - top}
    return {"name": name, "box": box, "pattern": pattern, **shape}


def load_form_set(name: str) -> list[LabelledForm]:
    """Return the designs of the set `name`. Its even files by sorted name are for tuning, the odd for testing."""
    directory = Settings().datasets / ("forms" if name in _TALLY_BOXES else "tables") / name
    labels = dict(line.split("\t") for line in (directory / "labels.tsv").read_text().splitlines())
    halves: dict[str, Half] = {file: "test" if index % 2 else "tuning" for index, file in enumerate(sorted(labels))}

    def load_copies(files: list[str], names: list[str]) -> list[LabelledCopy]:
        copies = []
        for file in files:
            texts = ["" if text == "_" else text for text in labels[file].replace("|", " ").split()]
            copies.append(LabelledCopy(directory / file, dict(zip(names, texts, strict=True)), halves[file]))
        return copies

    if name in _TALLY_BOXES:
        boxes = _TALLY_BOXES[name]
        definition = {"fields": [build_field(*item, "integer") for item in boxes.items()], "checks": _TALLY_CHECKS}
        reference, *files = sorted(labels)
        return [LabelledForm(name, directory / reference, definition, load_copies(files, list(boxes)))]
    forms = []
    for edition, rectangle in _RAINFALL_BOXES.items():
        reference, *files = sorted(file for file in labels if file.startswith(edition))
        rows = labels[reference].split("|")
        column_count = len(rows[0].split())
        field = build_field("rain", rectangle, "d{0,3}.dd", row_count=len(rows), column_count=column_count)
        names = [f"rain[{row + 1},{column + 1}]" for row in range(len(rows)) for column in range(column_count)]
        definition = {"fields": [field], "checks": ["column_totals(rain)"]}
        copies = load_copies(files, names)
        forms.append(LabelledForm(f"rainfall-{edition}", directory / reference, definition, copies, True))
    return forms


def index_values(read_form: Any) -> dict[str, Any]:
    """Return the fields and table cells of one of a response's `forms`, by name."""
    return {value["name"]: value for field in read_form["fields"] for value in field.get("cells", [field])}


def score_copy(form: LabelledForm, copy: LabelledCopy, read_form: Any, *, by_cell: bool = False) -> CellCounts:
    """Count the outcomes of `compare_values`."""
    return CellCounts(outcome for _, outcome in compare_values(form, copy, read_form, by_cell=by_cell))


def compare_values(
    form: LabelledForm, copy: LabelledCopy, read_form: Any, *, by_cell: bool = False
) -> Iterator[tuple[str, Outcome]]:
    """Yield the name and the outcome of each value of `copy`, of which `read_form` is the response.

    A misread value counts as flagged if a check of its form fails. With `by_cell`, it must be in that check.
    """
    values = index_values(read_form)
    failed_checks = [check for check in read_form["checks"] if not check["passed"]]
    for name, expected in copy.values.items():
        value = values.get(name, {"status": "empty", "text": ""})
        is_flagged = any(name in check["cells"] or not by_cell for check in failed_checks)
        if value["status"] == "ok" and value["text"] in _list_spellings(expected, form):
            yield name, "right"
        elif value["status"] == "empty" and not expected:
            yield name, "empty"
        elif is_flagged or value["status"] in ("uncertain", "unreadable"):
            yield name, "flagged" if expected else "flagged_empty"
        elif value["status"] == "ok":
            yield name, "wrong" if expected else "invented"
        else:
            yield name, "missed" if expected else "empty"


def _list_spellings(expected: str, form: LabelledForm) -> set[str]:
    with_point = {expected, expected.removeprefix("0")}
    return with_point | {text.replace(".", "") for text in with_point} if form.has_value_labels else {expected}
