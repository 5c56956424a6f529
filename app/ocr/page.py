"""The pipeline for one page: detection, orientation, tables, recognition, false-positive filtering and rows."""

import statistics
from dataclasses import dataclass

from app.ocr import orientation
from app.ocr.decoding import decode_lines
from app.ocr.detector import detect_characters
from app.ocr.false_positives import has_low_score, has_writing, reject_unsupported_script
from app.ocr.layout import group_into_rows
from app.ocr.networks import OcrNetworks
from app.ocr.orientation import OrientedDetections
from app.ocr.pattern import Pattern
from app.ocr.pyramid import Pyramid
from app.ocr.recognizer import RecognizedNumber
from app.ocr.tables.reader import RecognizedTable, read_structured_content
from app.vision.contrast import NEUTRAL_CONTRAST, compute_local_contrast

_BLANK_CHECK_MAX_EDGE = 256
_MIN_INK_CONTRAST = 40  # gray levels

type Block = RecognizedTable | list[RecognizedNumber]
"""A table, or the numbers of one row outside any table from left to right."""


@dataclass(frozen=True)
class PageContent:
    blocks: list[Block]
    """From top to bottom."""
    direction: complex
    """The reading direction, as a unit vector."""

    @property
    def rows(self) -> list[list[RecognizedNumber]]:
        """The numbers of each row that has any, in tables and outside."""
        rows = []
        for block in self.blocks:
            rows += block.number_rows if isinstance(block, RecognizedTable) else [block]
        return rows

    @property
    def numbers(self) -> list[RecognizedNumber]:
        return [number for row in self.rows for number in row]


def analyze_page(page: Pyramid, networks: OcrNetworks, pattern: Pattern | None = None) -> PageContent:
    """Return the tables and the other numbers on `page`.

    Texts that match `pattern` are preferred, and any other has probability 0.
    """
    detections = detect_characters(page, networks.run_detector)
    if orientation.is_rotated(detections):
        rotated = orientation.find_orientation(detections, page, networks)
        content = _recognize_content(rotated, page, networks, pattern)
        if content.blocks or not orientation.has_many_digits(detections):
            return content
        return _recognize_content(orientation.orient_detections(detections), page, networks, pattern)
    upright = orientation.orient_detections(detections)
    content = _recognize_content(upright, page, networks, pattern)
    if not orientation.is_clearly_upright(detections) and orientation.has_low_recognition_rate(
        content.numbers, detections
    ):
        upside_down = orientation.find_upside_down_detections(upright, page, networks)
        if upside_down:
            # A sample of the text lines chose that orientation, so the whole page has to confirm it.
            upside_down_content = _recognize_content(upside_down, page, networks, pattern)
            return max(upside_down_content, content, key=lambda item: orientation.count_recognized_digits(item.numbers))
    return content


def is_blank(page: Pyramid) -> bool:
    """Return whether `page` has no local contrast strong enough to be ink."""
    thumbnail = page.resize(min(1, _BLANK_CHECK_MAX_EDGE / max(page.width, page.height)))
    contrast = compute_local_contrast(thumbnail)
    return bool(
        contrast.min() > NEUTRAL_CONTRAST - _MIN_INK_CONTRAST and contrast.max() < NEUTRAL_CONTRAST + _MIN_INK_CONTRAST
    )


def _recognize_content(
    oriented: OrientedDetections, page: Pyramid, networks: OcrNetworks, pattern: Pattern | None
) -> PageContent:
    """Read the tables among the `oriented` detections by cell, and the other characters by text line."""
    detections, direction = oriented
    tables, candidates, other_detections = read_structured_content(
        page, detections, direction, networks.run_recognizer, pattern
    )
    text_lines = OrientedDetections(other_detections, direction).build_text_lines()
    for line in decode_lines(text_lines, page, networks.run_recognizer, pattern):
        candidates += line.build_numbers(pattern)
    table_numbers = [number for table in tables for number in table.numbers]
    if not has_writing(table_numbers + candidates, page, networks.recognizer.card.writing):
        return PageContent([], direction)

    numbers = reject_unsupported_script([number for number in candidates if not has_low_score(number)])
    endpoints = [(number.characters[0].center, number.characters[-1].center) for number in numbers]
    index_rows = group_into_rows(endpoints, [number.text_line.digit_height for number in numbers])
    rows = [[numbers[index] for index in indices] for indices in index_rows]
    blocks: list[Block] = [*rows, *tables]
    return PageContent(sorted(blocks, key=lambda block: _compute_block_y(block, direction)), direction)


def _compute_block_y(block: Block, direction: complex) -> float:
    """Return the upright y of a row, or of the top left corner of a table, in page pixels."""
    if isinstance(block, RecognizedTable):
        return (block.rows[0][0].corners[0] / direction).imag
    return statistics.fmean(number.characters[0].center.imag for number in block)
