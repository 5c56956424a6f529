"""Selects the reader for a request or a command."""

from app.ocr.document_reader import DocumentReader
from app.ocr.forms.predictor import FormPredictor
from app.ocr.forms.reference import Reference
from app.ocr.forms.totals import TotalsOption, TotalsPredictor
from app.ocr.predictor import OcrPredictor


def wrap_predictor(predictor: OcrPredictor, reference: Reference | None, totals: TotalsOption | None) -> DocumentReader:
    """Return a reader of copies of `reference`, or one that checks `totals`, or else `predictor` itself."""
    if reference:
        return FormPredictor(predictor, reference)
    return TotalsPredictor(predictor, totals) if totals else predictor
