"""Reads documents with a template: one form for each page."""

import math
from collections.abc import Sequence
from typing import cast

import numpy as np

from app.ocr.forms.alignment import AlignedPage, align_page
from app.ocr.forms.checks import check_form
from app.ocr.forms.field_image import FieldImage
from app.ocr.forms.field_layout import FieldLayout
from app.ocr.forms.field_reader import FieldCell, FieldReader
from app.ocr.forms.geometry import list_corners
from app.ocr.forms.reading import build_form_reading
from app.ocr.forms.reference import Reference
from app.ocr.forms.response import CheckedReading, FormCell, FormField, FormValue, ReadForm
from app.ocr.forms.visibility import VisibilityChecker
from app.ocr.labelling import CONFIDENCE_DECIMALS, NumberLabeller
from app.ocr.pattern import Pattern
from app.ocr.predictor import OcrPredictor
from app.ocr.pyramid import Pyramid
from app.ocr.recognizer import RecognizedNumber
from app.ocr.response import CellStatus, ReadPage
from app.ocr.tables.boxes import Region
from app.ocr.words import strip_outer_signs
from app.runtime.prediction import Box, clip_box
from app.runtime.runner import Array
from app.vision.documents import Document, DocumentPage
from app.vision.encode import encode_data_url, encode_jpeg

_MIN_PAGE_EDGE = 32
_MAX_ASPECT_RATIO = 20
_PREVIEW_MAX_EDGE = 2000
_SEPARATOR_DELETIONS = str.maketrans("", "", ".,:")


class FormPredictor:
    """Reads copies of the form `reference` with the models and the options of `predictor`."""

    def __init__(self, predictor: OcrPredictor, reference: Reference) -> None:
        self._predictor = predictor
        self._reference = reference
        options = predictor.options
        card = predictor.networks.recognizer.card
        threshold = card.threshold if options.threshold is None else options.threshold
        self._labeller = NumberLabeller(predictor.name, card.calibration, threshold, options, predictor.classifier)

    def read_next_page(self, document: Document) -> CheckedReading:
        """Decode the next page of `document`, and return the response for that page alone."""
        page = document.decode_next_page()
        page_info: ReadPage = {"page": page.number, "width": page.size[0], "height": page.size[1], "angle": 0}
        if self._predictor.options.preview:
            page_info["preview"] = encode_data_url(encode_jpeg(page.gray, _PREVIEW_MAX_EDGE), "image/jpeg")
        form: ReadForm = {"page": page.number, "aligned": False, "fields": [], "checks": []}
        is_large_enough = min(page.gray.shape) >= max(_MIN_PAGE_EDGE, max(page.gray.shape) / _MAX_ASPECT_RATIO)
        aligned = align_page(Pyramid(page.gray), self._reference) if is_large_enough else None
        if aligned:
            reader = _FormReader(page, aligned, self._reference, self._predictor, self._labeller)
            page_info["angle"] = reader.measure_angle()
            form["aligned"] = True
            form["fields"] = list(map(reader.read_field, self._reference.fields))
            check_form(form, self._reference.equations)
        return build_form_reading(self._predictor.name, [form], [page_info])

    def merge_page_responses(self, page_responses: Sequence[CheckedReading]) -> CheckedReading:
        """Merge `page_responses`, in page order, into the response for their document."""
        forms = [form for response in page_responses for form in response["forms"]]
        pages = [page for response in page_responses for page in response["pages"]]
        return build_form_reading(self._predictor.name, forms, pages)


class _FormReader:
    """Reads the fields of one `page`, which is `aligned` with `reference`."""

    def __init__(
        self,
        page: DocumentPage,
        aligned: AlignedPage,
        reference: Reference,
        predictor: OcrPredictor,
        labeller: NumberLabeller,
    ) -> None:
        self._page = page
        self._alignment = aligned.alignment
        self._reference = reference
        self._predictor = predictor
        self._labeller = labeller
        self._visibility = VisibilityChecker(aligned, reference)

    def measure_angle(self) -> int:
        """Return the clockwise rotation of the form on the page, to a multiple of 90 degrees."""
        corners = self._alignment.map_points(list_corners(self._reference.region))
        x, y = corners[[1, 2]].sum(axis=0) - corners[[0, 3]].sum(axis=0)
        return 90 * (round(4 * math.atan2(y, x) / math.tau) % 4)

    def read_field(self, field: FieldLayout) -> FormField:
        """Return `field` as it is read. A table's summary is left to `check_form`."""
        definition = field.definition
        expression = definition.pattern or self._predictor.options.pattern
        pattern = Pattern(expression) if expression else None
        image = FieldImage(field, self._alignment)
        cells = FieldReader(field, image, self._predictor.networks, pattern).read_cells()
        values = []
        for name, region, cell in zip(definition.list_value_names(), field.list_cells(), cells, strict=True):
            is_visible = self._visibility.is_visible(field, region, is_blank=cell.is_blank)
            visible_cell = cell if is_visible else FieldCell(cell.region, "unreadable", [])
            values.append(self._build_value(name, visible_cell, image, pattern))
        if definition.shape is None:
            return cast(FormField, values[0])
        row_count, column_count = definition.shape
        form_cells: list[FormCell] = [
            {**value, "row": index // column_count, "column": index % column_count}
            for index, value in enumerate(values)
        ]
        return {
            **values[0],
            "name": definition.name,
            "box": self._compute_page_box(field.region),
            "corners": self._round_page_corners(field.region),
            "candidates": [],
            "row_count": row_count,
            "column_count": column_count,
            "cells": form_cells,
        }

    def _build_value(self, name: str, cell: FieldCell, image: FieldImage, pattern: Pattern | None) -> FormValue:
        labelled = [self._labeller.label_number(number, image.pyramid) for number in cell.numbers]
        text = " ".join(strip_outer_signs(number.text) for number in labelled)
        confidence = math.prod(number.confidence for number in labelled)
        candidates: list[str] = []
        status: CellStatus
        if cell.content == "numbers":
            candidates = _list_candidates(cell.numbers, pattern)
            if not cell.is_complete or (pattern and len(labelled) > 1):
                confidence = 0
                text = "?" + candidates[0] if self._labeller.threshold else candidates[0]
            elif "?" not in text:
                candidates = list(dict.fromkeys([text, *candidates]))
            status = "uncertain" if "?" in text else "ok"
        else:
            status = cell.content
        region = image.restore_region(cell.region)
        return {
            "name": name,
            "text": text,
            "status": status,
            "confidence": 0.0 if status == "unreadable" else round(float(confidence), CONFIDENCE_DECIMALS),
            "box": self._compute_page_box(region),
            "corners": self._round_page_corners(region),
            "candidates": candidates,
            "needs_review": False,
        }

    def _compute_page_corners(self, region: Region) -> Array:
        """Return the corners of `region`, which is in layout pixels, in pixels of the page at its original size."""
        scale = np.array(self._page.size) / self._page.gray.shape[::-1]
        return np.asarray((self._alignment.map_points(list_corners(region)) + 0.5) * scale)

    def _round_page_corners(self, region: Region) -> list[tuple[int, int]]:
        return [(round(x), round(y)) for x, y in self._compute_page_corners(region).tolist()]

    def _compute_page_box(self, region: Region) -> Box:
        size = np.array(self._page.size)
        corners = self._compute_page_corners(region).clip(0, size)
        origin = np.minimum(corners.min(axis=0), size - 1)
        return clip_box([*origin.tolist(), *(corners.max(axis=0) - origin).tolist()], self._page.size)


def _list_candidates(numbers: list[RecognizedNumber], pattern: Pattern | None) -> list[str]:
    """Return the distinct texts of a cell with `numbers`, best first. Several are its parts, or one has stray marks."""
    if len(numbers) == 1:
        texts = [numbers[0].text, numbers[0].runner_up]
    else:
        ranked_texts = [number.text for number in sorted(numbers, key=lambda number: -number.probability)]
        texts = ["".join(number.text for number in numbers), *ranked_texts]
    candidates = [strip_outer_signs(text) for text in texts if text]
    if pattern:
        fitted = (_fit_pattern(text, pattern) for text in candidates)
        candidates = sorted(fitted, key=lambda text: not pattern.match(text))
    return list(dict.fromkeys(candidates))


def _fit_pattern(text: str, pattern: Pattern) -> str:
    """Return the only match of `pattern` that differs from `text` just in its decimal mark and brackets, or `text`."""
    digits = text.strip("()").translate(_SEPARATOR_DELETIONS)
    if pattern.match(text) or not digits.isdigit():
        return text
    variants = [digits[:index] + mark + digits[index:] for index in range(len(digits)) for mark in ".,"]
    matches = list(filter(pattern.match, variants))
    return matches[0] if len(matches) == 1 else text
