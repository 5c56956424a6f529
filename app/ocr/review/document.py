"""One file under review: its reading, the corrections of its values, and its spreadsheet rows."""

from app.ocr.forms.definition import TemplateDefinition
from app.ocr.forms.response import FormValue
from app.ocr.forms.totals import TotalsOption
from app.ocr.response import ReadCell, ReadNumber, ReadPage
from app.ocr.review.rechecking import recheck_reading
from app.ocr.review.request import Correction, ReviewedFile
from app.ocr.spreadsheet.layout import Row, build_rows

type Value = ReadNumber | ReadCell | FormValue
"""What a spreadsheet cell shows. If the user added it and gave no position on the page, its `box` has no size."""


class ReviewDocument:
    """The `reading` of `file`, which is changed in place. After a change, `refresh` updates the other attributes."""

    def __init__(self, file: ReviewedFile, definition: TemplateDefinition | None, totals: TotalsOption | None) -> None:
        self.name = file["file"]
        self.reading = file["reading"]
        self.definition = definition
        self.pages: dict[int | None, ReadPage] = {page["page"]: page for page in self.reading["pages"]}
        self.rows: list[Row] = []
        self.values = self._index_values()
        """By the `source` of their cells in `rows`."""
        self._totals = totals
        # An edit may move a value, so a correction is keyed by identity. Holding the value keeps its id unique.
        self._corrections: dict[int, tuple[Value, Correction]] = {
            id(self.values[source]): (self.values[source], correction)
            for source, correction in file.get("corrections", {}).items()
            if source in self.values
        }
        self.refresh()

    def refresh(self) -> None:
        """Repeat the checks, and rebuild `rows` and `values`."""
        recheck_reading(self.reading, self.definition, self._totals)
        page_reasons = [self.reading["reason"]] * len(self.pages)
        self.rows = build_rows(self.name, self.reading, page_reasons, with_sources=True)
        self.values = self._index_values()

    def get_correction(self, value: Value) -> Correction | None:
        entry = self._corrections.get(id(value))
        return entry[1] if entry else None

    def open_correction(self, value: Value) -> Correction:
        """Return the correction of `value`. Call it before changing the text, which a new correction records."""
        correction: Correction = {"read_text": value["text"], "is_checked": False, "was_in_failed_check": False}
        return self._corrections.setdefault(id(value), (value, correction))[1]

    def get_read_text(self, value: Value) -> str:
        """Return the text of `value` before any edit."""
        correction = self.get_correction(value)
        return correction["read_text"] if correction else value["text"]

    def serialize(self) -> ReviewedFile:
        """Return the state that a client sends with its next edit."""
        corrections = {source: self.get_correction(value) for source, value in self.values.items()}
        return {
            "file": self.name,
            "reading": self.reading,
            "corrections": {source: correction for source, correction in corrections.items() if correction},
        }

    def _index_values(self) -> dict[str, Value]:
        values: dict[str, Value] = {}
        for line_index, line in enumerate(self.reading["lines"]):
            values |= {f"/lines/{line_index}/numbers/{index}": number for index, number in enumerate(line["numbers"])}
        for table_index, table in enumerate(self.reading["tables"]):
            values |= {f"/tables/{table_index}/cells/{index}": cell for index, cell in enumerate(table["cells"])}
        for form_index, form in enumerate(self.reading.get("forms", [])):
            for field_index, field in enumerate(form["fields"]):
                source = f"/forms/{form_index}/fields/{field_index}"
                values[source] = field
                values |= {f"{source}/cells/{index}": cell for index, cell in enumerate(field.get("cells", []))}
        return values
