"""Reads the one number in each comb field."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from app.ocr.decoding import decode_lines
from app.ocr.frames import RecognizerFunction
from app.ocr.hypotheses import strip_leading_signs
from app.ocr.pattern import Pattern
from app.ocr.pyramid import Pyramid
from app.ocr.recognizer import RecognizedNumber
from app.ocr.tables.boxes import Region
from app.ocr.tables.cell_line import CellLine, create_frames
from app.ocr.tables.combs import Comb
from app.ocr.tables.marks import MarkKind
from app.ocr.tables.rectification import RectifiedPage

_RULE_CLEARANCE = 0.14  # digit heights
_PADDING_SIGNS = "-×+/=.,:"


def read_combs(
    combs: Sequence[Comb],
    rectified_page: RectifiedPage,
    page: Pyramid,
    recognizer: RecognizerFunction,
    pattern: Pattern | None,
) -> Iterator[tuple[Comb, list[RecognizedNumber]]]:
    """Yield each of `combs` that has writing, with its number if any, less the dashes or crosses that pad it."""
    candidates = [(comb, _create_comb_line(comb, rectified_page)) for comb in combs]
    lines = iter(decode_lines([text_line for _, text_line in candidates if text_line], page, recognizer, pattern))
    for comb, text_line in candidates:
        if text_line:
            line = next(lines)
            word = replace(line.joined, hypotheses=strip_leading_signs(line.joined.hypotheses, _PADDING_SIGNS))
            yield comb, list(replace(line, words=[word]).build_numbers(pattern))


def _create_comb_line(comb: Comb, rectified_page: RectifiedPage) -> CellLine | None:
    """Return the text line in `comb`, or None if it has no writing."""
    characters = rectified_page.characters
    is_glyph = comb.region.contains(characters.centers) & (rectified_page.kinds == MarkKind.GLYPH)
    if not (is_glyph & rectified_page.is_writing).any():
        return None
    glyph_x = characters.centers.real[is_glyph]
    _, top, _, bottom = comb.region
    dividers = [float(divider.interpolate((top + bottom) / 2)) for divider in comb.dividers]
    # The window starts at the first box that holds more than padding.
    left = next(left for left, right in comb.boxes if right >= glyph_x.min())
    right = next(right for _, right in comb.boxes if right >= glyph_x.max())
    window = Region(left + _RULE_CLEARANCE, top + _RULE_CLEARANCE, right - _RULE_CLEARANCE, bottom - _RULE_CLEARANCE)

    direction = rectified_page.warp.unit / abs(rectified_page.warp.unit)
    frame = create_frames([comb.region], rectified_page.warp)[0]
    return CellLine(rectified_page.detections[is_glyph], direction, frame, window, dividers=dividers)
