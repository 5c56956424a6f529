"""Converts the content of one page to the lines, tables and digits of a response."""

import math
from collections.abc import Iterable

from app.ocr.columns import assign_columns
from app.ocr.labelling import CONFIDENCE_DECIMALS, NumberLabeller
from app.ocr.page import PageContent
from app.ocr.pyramid import Pyramid
from app.ocr.recognizer import RecognizedCharacter, RecognizedNumber
from app.ocr.response import CellStatus, ReadCell, ReadDigit, ReadLine, ReadNumber, ReadTable
from app.ocr.tables.cell_content import RecognizedCell
from app.ocr.tables.reader import RecognizedTable
from app.runtime.prediction import Box, clip_box
from app.vision.documents import DocumentPage


class PageResponseBuilder:
    """Collects the `lines`, `tables` and `digits` of `page`, whose pixels are also in `pyramid`.

    `cell_labeller` labels the numbers in tables, and `labeller` the others.
    """

    def __init__(
        self, page: DocumentPage, pyramid: Pyramid, labeller: NumberLabeller, cell_labeller: NumberLabeller
    ) -> None:
        self._page = page
        self._pyramid = pyramid
        self._labeller = labeller
        self._cell_labeller = cell_labeller
        self.lines: list[ReadLine] = []
        self.tables: list[ReadTable] = []
        self.digits: list[ReadDigit] = []

    def add_content(self, content: PageContent) -> None:
        """Append all blocks of `content`."""
        rows = [block for block in content.blocks if not isinstance(block, RecognizedTable)]
        row_columns = iter(assign_columns([[number.span for number in row] for row in rows]))
        for block in content.blocks:
            if isinstance(block, RecognizedTable):
                self._add_table(block)
            else:
                pairs = zip(block, next(row_columns), strict=True)
                numbers = [self._add_number(number, column, self._labeller) for number, column in pairs]
                self._add_line(numbers, in_table=False)

    def _add_table(self, table: RecognizedTable) -> None:
        cells = []
        for row_index, row in enumerate(table.rows):
            row_numbers = []
            for column_index, cell in enumerate(row):
                numbers = [self._add_number(number, column_index, self._cell_labeller) for number in cell.numbers]
                cells.append(self._build_cell(cell, numbers, row_index, column_index))
                row_numbers += numbers
            if row_numbers:
                self._add_line(row_numbers, in_table=True)
        self.tables.append(
            {
                "page": self._page.number,
                "box": self._unite_boxes(cell["box"] for cell in cells),
                "row_count": len(table.rows),
                "column_count": len(table.rows[0]),
                "cells": cells,
            }
        )

    def _build_cell(self, cell: RecognizedCell, numbers: list[ReadNumber], row: int, column: int) -> ReadCell:
        text = " ".join(number["text"] for number in numbers)
        number_status: CellStatus = "uncertain" if "?" in text else "ok"
        status = number_status if cell.content == "numbers" else cell.content
        return {
            "row": row,
            "column": column,
            "text": text,
            "status": status,
            "confidence": 0.0 if status == "unreadable" else multiply_confidences(numbers),
            "box": self._compute_page_box(cell.corners),
        }

    def _add_line(self, numbers: list[ReadNumber], *, in_table: bool) -> None:
        self.lines.append(
            {
                "page": self._page.number,
                "text": " ".join(number["text"] for number in numbers),
                "box": self._unite_boxes(number["box"] for number in numbers),
                "confidence": multiply_confidences(numbers),
                "numbers": numbers,
                "in_table": in_table,
            }
        )

    def _add_number(self, number: RecognizedNumber, column: int, labeller: NumberLabeller) -> ReadNumber:
        """Append the digits of `number`, and return its response."""
        text, confidence, predictions = labeller.label_number(number, self._pyramid)
        direction = number.text_line.direction
        for digit, prediction in zip(number.digits, predictions, strict=True):
            box = self._compute_character_box([digit], direction)
            self.digits.append({**prediction, "page": self._page.number, "box": box})
        box = self._compute_character_box(number.characters, direction)
        return {"text": text, "box": box, "confidence": round(confidence, CONFIDENCE_DECIMALS), "column": column}

    def _compute_character_box(self, characters: list[RecognizedCharacter], direction: complex) -> Box:
        """Return the box around `characters`, whose text runs in `direction`."""
        corners = [
            (character.center + complex(x * character.width, y * character.height)) * direction
            for character in characters
            for x in (-0.5, 0.5)
            for y in (-0.5, 0.5)
        ]
        return self._compute_page_box(corners)

    def _compute_page_box(self, points: list[complex]) -> Box:
        """Return the box around `points`, which are in decoded pixels, in pixels of the page at its original size."""
        x_scale = self._page.size[0] / self._page.gray.shape[1]
        y_scale = self._page.size[1] / self._page.gray.shape[0]
        return self._clip_bounds([point.real * x_scale for point in points], [point.imag * y_scale for point in points])

    def _unite_boxes(self, boxes: Iterable[Box]) -> Box:
        x: list[float] = []
        y: list[float] = []
        for box in boxes:
            x += [box["x"], box["x"] + box["width"]]
            y += [box["y"], box["y"] + box["height"]]
        return self._clip_bounds(x, y)

    def _clip_bounds(self, x: list[float], y: list[float]) -> Box:
        """Return the axis-aligned box around the coordinates `x` and `y`, clipped to the page."""
        return clip_box((min(x), min(y), max(x) - min(x), max(y) - min(y)), self._page.size)


def multiply_confidences(items: Iterable[ReadNumber | ReadLine]) -> float:
    """Return the rounded probability that all `items` are correct."""
    return round(math.prod((item["confidence"] for item in items), start=1.0), CONFIDENCE_DECIMALS)
