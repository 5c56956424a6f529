"""What the routes and the command need of a predictor, which a template or a check of totals may wrap."""

from typing import Any, Protocol

from app.ocr.response import Reading
from app.vision.documents import Document


class DocumentReader(Protocol):
    def read_next_page(self, document: Document) -> Reading:
        """Decode the next page of `document`, and return the response for that page alone."""

    def merge_page_responses(self, page_responses: list[Any]) -> Reading:
        """Merge the `page_responses` of `read_next_page`, in page order, into the response for their document."""
