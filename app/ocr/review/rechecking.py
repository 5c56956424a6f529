"""Derives the statuses and the checks of a reading from its texts, which a user may have changed."""

import re

from app.errors import InvalidOptionError
from app.ocr.alphabet import SIGNS
from app.ocr.forms.checks import check_form
from app.ocr.forms.definition import TemplateDefinition
from app.ocr.forms.response import CheckedReading, FormValue, ReadForm, list_values
from app.ocr.forms.totals import TotalsOption, check_totals
from app.ocr.hypotheses import match_all
from app.ocr.pattern import Pattern
from app.ocr.response import ReadCell
from app.ocr.review.request import MAX_TEXT_LENGTH

_MAX_CANDIDATE_COUNT = 8
_NUMBER = re.compile(rf"(?=.*[0-9])[0-9 {re.escape(SIGNS)}]+")


def recheck_reading(
    reading: CheckedReading, definition: TemplateDefinition | None, totals: TotalsOption | None
) -> None:
    """Make the statuses of `reading` fit its texts, and set the checks of `definition` or `totals`.

    The members that only repeat values are emptied, since edits would make them stale: `text`, `digits`, the `lines`
    of tables, and with a definition all `lines` and `tables`.
    """
    if definition:
        _recheck_forms(reading, definition)
        reading["lines"] = []
        reading["tables"] = []
    elif "forms" in reading:
        raise InvalidOptionError("A reading with `forms` needs the name of its template, or its `definition`.")
    reading["lines"] = [line for line in reading["lines"] if not line["in_table"]]
    reading["text"] = ""
    reading["digits"] = []
    reading.pop("totals", None)
    for line in reading["lines"]:
        line["text"] = " ".join(number["text"] for number in line["numbers"] if number["text"])
    for table in reading["tables"]:
        for cell in table["cells"]:
            _update_status(cell)
    if totals and not definition:
        reading["totals"] = check_totals(reading, totals)["totals"]


def _recheck_forms(reading: CheckedReading, definition: TemplateDefinition) -> None:
    forms = reading.setdefault("forms", [])
    if [form["page"] for form in forms] != [page["page"] for page in reading["pages"]]:
        raise InvalidOptionError("With a template, a reading needs one of `forms` for each of its `pages`.")
    equations = definition.parse_checks() if forms else []
    for form in forms:
        form["checks"] = []
        if form["fields"]:
            _update_form(form, definition)
            check_form(form, equations)


def _update_form(form: ReadForm, definition: TemplateDefinition) -> None:
    """Set the status of each value of `form` by its text. One that its field's pattern excludes is uncertain."""
    if len(form["fields"]) != len(definition.fields):
        raise _build_mismatch_error(form)
    for field, field_definition in zip(form["fields"], definition.fields, strict=True):
        values = list_values(field)
        shape = (field.get("row_count"), field.get("column_count")) if "cells" in field else None
        if (
            shape != field_definition.shape
            or [value["name"] for value in values] != field_definition.list_value_names()
        ):
            raise _build_mismatch_error(form)
        pattern = Pattern(field_definition.pattern) if field_definition.pattern else None
        for value in values:
            value["candidates"] = [text[:MAX_TEXT_LENGTH] for text in value["candidates"][:_MAX_CANDIDATE_COUNT]]
            value["confidence"] = min(1, max(0, value["confidence"]))
            _update_status(value)
            if pattern and value["status"] == "ok" and not match_all((value["text"],), pattern):
                value["status"] = "uncertain"
            if value["status"] == "uncertain" and "?" not in value["text"]:
                value["candidates"] = []  # Otherwise a sum could confirm a candidate in place of the typed text.


def _update_status(value: FormValue | ReadCell) -> None:
    """Make the `status` of `value` fit its `text`. An empty text keeps `words` and `unreadable`."""
    if len(value["text"]) > MAX_TEXT_LENGTH:
        raise InvalidOptionError(f"A text has more than {MAX_TEXT_LENGTH} characters.")
    if value["text"]:
        value["status"] = "ok" if _NUMBER.fullmatch(value["text"]) else "uncertain"
    elif value["status"] in ("ok", "uncertain"):
        value["status"] = "empty"


def _build_mismatch_error(form: ReadForm) -> InvalidOptionError:
    return InvalidOptionError(f"The fields of page {form['page']} are not those of the template. Read the file again.")
