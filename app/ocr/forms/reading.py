"""Derives the general fields of a response, such as `text` and `tables`, from its forms."""

import itertools
from collections.abc import Iterator, Sequence

from app.ocr.forms.response import CheckedReading, FormField, ReadForm, list_values
from app.ocr.page_response import multiply_confidences
from app.ocr.response import ReadCell, ReadLine, ReadNumber, ReadPage, ReadTable
from app.runtime.prediction import Box
from app.vision.abstention import Reason


def build_form_reading(model: str, forms: list[ReadForm], pages: list[ReadPage]) -> CheckedReading:
    """Return the response of `model` for `forms`. It has a line for each field and each table row with a number."""
    page_fields = [(form["page"], field) for form in forms for field in form["fields"]]
    lines = [line for page, field in page_fields for line in _build_lines(page, field)]
    empty_reason: Reason = "blank" if page_fields else "unfamiliar"
    return {
        "model": model,
        "text": "\n".join(line["text"] for line in lines),
        "confidence": multiply_confidences(lines) if lines else 0.0,
        "reason": None if lines else empty_reason,
        "lines": lines,
        "tables": [_build_table(page, field) for page, field in page_fields if "cells" in field],
        "digits": [],
        "pages": pages,
        "forms": forms,
    }


def _build_lines(page: int, field: FormField) -> Iterator[ReadLine]:
    for row in itertools.batched(list_values(field), field.get("column_count", 1), strict=True):
        numbers: list[ReadNumber] = [
            {"text": value["text"], "box": value["box"], "confidence": value["confidence"], "column": column}
            for column, value in enumerate(row)
            if value["text"]
        ]
        if numbers:
            yield {
                "page": page,
                "text": " ".join(number["text"] for number in numbers),
                "box": unite_boxes([value["box"] for value in row]),
                "confidence": multiply_confidences(numbers),
                "numbers": numbers,
                "in_table": "cells" in field,
            }


def _build_table(page: int, field: FormField) -> ReadTable:
    cells: list[ReadCell] = [
        {
            "row": cell["row"],
            "column": cell["column"],
            "text": cell["text"],
            "status": cell["status"],
            "confidence": cell["confidence"],
            "box": cell["box"],
        }
        for cell in field["cells"]
    ]
    return {
        "page": page,
        "box": field["box"],
        "row_count": field["row_count"],
        "column_count": field["column_count"],
        "cells": cells,
    }


def unite_boxes(boxes: Sequence[Box]) -> Box:
    left = min(box["x"] for box in boxes)
    top = min(box["y"] for box in boxes)
    right = max(box["x"] + box["width"] for box in boxes)
    bottom = max(box["y"] + box["height"] for box in boxes)
    return {"x": left, "y": top, "width": right - left, "height": bottom - top}
