"""Turns documents into responses with a detector, a recognizer and an optional single-digit classifier."""

import cmath
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Self, cast

from pydantic import Field

from app.ocr.alphabet import ALPHABET
from app.ocr.labelling import NumberLabeller
from app.ocr.networks import OcrNetworks
from app.ocr.page import analyze_page, is_blank
from app.ocr.page_response import PageResponseBuilder, multiply_confidences
from app.ocr.pattern import Pattern
from app.ocr.pyramid import Pyramid
from app.ocr.response import ReadDigit, Reading, ReadLine, ReadPage, ReadTable
from app.ocr.tables.continuation import align_continued_tables
from app.runtime.card import AnyCard, ReaderCard, build_load_error
from app.runtime.catalog import Catalog
from app.runtime.classifier import Classifier, Options
from app.runtime.model import Model
from app.settings import BUNDLED_READER_NAME
from app.vision.abstention import Reason
from app.vision.documents import Document, DocumentPage
from app.vision.encode import encode_data_url, encode_jpeg

_MIN_PAGE_EDGE = 8
_PREVIEW_MAX_EDGE = 2000
_MIN_CELL_THRESHOLD = 0.85  # A wrong value is harder to notice among hundreds than alone.


class ReadOptions(Options):
    model: str | None = None
    """A reader model, or a single-digit classifier to label the detected digits. The default is `number-reader`."""
    threshold: Annotated[float, Field(ge=0, le=1)] | None = None
    """The confidence below which a number's text contains a `?`. The default is the model's own; 0 disables it."""
    pattern: Annotated[str, Field(max_length=200)] | None = None
    """The format of the numbers: `d` for a digit, signs as themselves, `{5}` or `{1,2}` to repeat and `|` between
    alternatives; or `integer`, `decimal`, `date` or `time`."""
    preview: bool = False
    """Also return each page as it was decoded, upright and in grayscale, as a data URL."""


class OcrPredictor:
    """Reads the numbers in documents with fixed `options`. A `classifier` replaces the recognizer's digit labels."""

    def __init__(self, networks: OcrNetworks, classifier: Classifier | None, options: ReadOptions) -> None:
        self.networks = networks
        self.classifier = classifier
        self.options = options
        self.name = (classifier or networks.recognizer).name
        self._pattern = Pattern(options.pattern) if options.pattern else None
        card = networks.recognizer.card
        threshold = card.threshold if options.threshold is None else options.threshold
        self._labeller = NumberLabeller(self.name, card.calibration, threshold, options, classifier)
        cell_threshold = max(threshold, _MIN_CELL_THRESHOLD) if options.threshold is None else threshold
        self._cell_labeller = replace(self._labeller, threshold=cell_threshold)

    @classmethod
    def from_catalog(cls, catalog: Catalog, load_model: Callable[[str], Model[AnyCard]], options: ReadOptions) -> Self:
        """Load the models for `options.model` by name with `load_model`, and check that they are compatible.

        If that model is a classifier, the recognizer is the default of `catalog`, or else the bundled one.
        """
        model = load_model(options.model or catalog.settings.reader_model)
        classifier = None
        if model.card.kind != "reader":
            classifier = catalog.require(model, Classifier, "digits")
            model = load_model(catalog.settings.reader_model)
        recognizer = model if model.card.kind == "reader" else load_model(BUNDLED_READER_NAME)
        card = recognizer.card
        if not isinstance(card, ReaderCard) or not ALPHABET.startswith(card.alphabet):
            raise build_load_error(
                recognizer.name, f"its card must have kind 'reader' and a prefix of the alphabet {ALPHABET!r}"
            )
        detector = load_model(card.finder)
        if detector.card.kind != "detector":
            raise build_load_error(detector.name, f"its card has kind {detector.card.kind!r}, not 'detector'")
        return cls(OcrNetworks(detector, cast(Model[ReaderCard], recognizer)), classifier, options)

    @property
    def is_on_cpu(self) -> bool:
        models = self.networks.detector, self.networks.recognizer, self.classifier
        return all(model.runner.device == "cpu" for model in models if model)

    def read_document(self, document: Document) -> Reading:
        """Return one response for all remaining pages of `document`."""
        page_responses: list[Reading] = []
        while document.has_more_pages:
            page_responses.append(self.read_next_page(document))
        return self.merge_page_responses(page_responses)

    def read_next_page(self, document: Document) -> Reading:
        """Decode the next page of `document`, and return the response for that page alone."""
        return self._read_page(document.decode_next_page())

    def merge_page_responses(self, page_responses: list[Reading]) -> Reading:
        """Merge `page_responses`, in page order, into the response for their document.

        A table that goes on over several pages gets the same columns on all of them.
        """
        lines, tables = align_continued_tables(page_responses)
        return self._build_response(
            lines,
            tables,
            [digit for response in page_responses for digit in response["digits"]],
            [page for response in page_responses for page in response["pages"]],
            # Alphabetical order is also the precedence: unfamiliar, then too_small, then blank.
            max((response["reason"] for response in page_responses), key=str),
        )

    def _build_response(
        self,
        lines: list[ReadLine],
        tables: list[ReadTable],
        digits: list[ReadDigit],
        pages: list[ReadPage],
        reason: Reason | None,
    ) -> Reading:
        return {
            "model": self.name,
            "text": "\n".join(line["text"] for line in lines),
            "confidence": multiply_confidences(lines) if lines else 0.0,
            "reason": None if lines else reason,
            "lines": lines,
            "tables": tables,
            "digits": digits,
            "pages": pages,
        }

    def _read_page(self, page: DocumentPage) -> Reading:
        page_info: ReadPage = {"page": page.number, "width": page.size[0], "height": page.size[1], "angle": 0}
        if self.options.preview:
            page_info["preview"] = encode_data_url(encode_jpeg(page.gray, _PREVIEW_MAX_EDGE), "image/jpeg")
        if min(page.size) < _MIN_PAGE_EDGE:
            return self._build_response([], [], [], [page_info], "too_small")
        pyramid = Pyramid(page.gray)
        content = analyze_page(pyramid, self.networks, self._pattern)
        if not content.blocks:
            return self._build_response([], [], [], [page_info], "blank" if is_blank(pyramid) else "unfamiliar")

        quarter_turns = round(4 * cmath.phase(content.direction) / math.tau) % 4
        page_info["angle"] = 90 * quarter_turns
        builder = PageResponseBuilder(page, pyramid, self._labeller, self._cell_labeller)
        builder.add_content(content)
        return self._build_response(builder.lines, builder.tables, builder.digits, [page_info], None)
