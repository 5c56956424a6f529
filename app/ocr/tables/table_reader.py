"""Reads a grid: decodes its cells, and settles each with the help of the others in its column and its row."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from app.ocr.alphabet import LETTER
from app.ocr.decoding import DecodedLine, Word
from app.ocr.hypotheses import match_all
from app.ocr.pattern import Pattern, mask_digits
from app.ocr.tables.cell_content import RecognizedCell, resolve_cell
from app.ocr.tables.cell_decoder import CellDecoder, DecodedCell
from app.ocr.tables.formats import INTEGER_FORMAT, ColumnPrior, apply_prior, infer_priors, parse_format
from app.ocr.tables.grid import Grid
from app.ocr.tables.signs import flag_doubtful_signs

_MIN_UNSPLIT_COUNT = 2


def read_grid(grid: Grid, decoder: CellDecoder) -> list[list[RecognizedCell]]:
    """Return the cells of `grid`, row by row. A pattern of `decoder` takes the place of the inferred formats."""
    rows = decoder.decode_grid(grid)
    columns = list(zip(*rows, strict=True))
    for column in columns:
        _join_split_numbers(column)
    if decoder.pattern is None:
        _apply_formats(rows)
    else:
        for cell in itertools.chain.from_iterable(rows):
            cell.lines = [_join_by_pattern(line, decoder.pattern) for line in cell.lines]

    lefts, tops, rights, bottoms = np.array([cell.region for row in grid.rows for cell in row]).T
    corners = np.column_stack([x + 1j * y for x in (lefts, rights) for y in (tops, bottoms)])
    page_corners = iter(decoder.rectified_page.warp.restore_points(corners).tolist())
    numeric_columns = list(map(_is_numeric, columns))
    resolved_rows = [
        [
            resolve_cell(cell, next(page_corners), decoder.pattern, expects_number=is_numeric_row and is_numeric_column)
            for cell, is_numeric_column in zip(row, numeric_columns, strict=True)
        ]
        for row, is_numeric_row in zip(rows, map(_is_numeric, rows), strict=True)
    ]
    # A pattern states which signs are expected.
    return resolved_rows if decoder.pattern else flag_doubtful_signs(resolved_rows)


def _is_numeric(cells: Sequence[DecodedCell]) -> bool:
    """Return whether at least half of the filled `cells`, which are a row or a column, begin with a number."""
    filled_cells = [cell for cell in cells if cell.weight]
    return 2 * sum(bool(cell.texts) and not cell.has_letters for cell in filled_cells) >= len(filled_cells)


def _join_split_numbers(column: Sequence[DecodedCell]) -> None:
    """Join the words of each line in `column` that are parts of one number, as in widely spaced handwriting.

    They are if a sign or a separator stands apart, or if together they look like the column's unsplit numbers.
    """
    lines = [line for cell in column for line in cell.lines]
    masks = Counter(_mask_number(line.joined) for line in lines if len(line.words) == 1)
    for cell in column:
        for index, line in enumerate(cell.lines):
            if len(line.joined.texts) != 1 or LETTER in line.raw_text:
                continue
            parts = line.raw_text.split()
            has_common_mask = masks[_mask_number(line.joined)] >= _MIN_UNSPLIT_COUNT + (len(line.words) == 1)
            has_loose_sign = len(parts) == 2 and (parts[0][-1] in ".,-+" or parts[1][0] in ".,")
            is_one_decimal = sum(map(line.raw_text.count, ".,")) <= 1
            if has_common_mask or (has_loose_sign and is_one_decimal):
                cell.lines[index] = line.join_words()


def _join_by_pattern(line: DecodedLine, pattern: Pattern) -> DecodedLine:
    """Return `line` as one word if that matches `pattern`, unless each of its words does."""
    are_words_matched = all(match_all(word.texts, pattern) for word in line.words)
    return line.join_words() if not are_words_matched and match_all(line.joined.texts, pattern) else line


def _mask_number(word: Word) -> str:
    return mask_digits(" ".join(word.texts)).lstrip("+-")


def _apply_formats(rows: list[list[DecodedCell]]) -> None:
    """Reweight the cells of `rows` by their columns' formats, except in rows that lack them, such as headings."""
    priors = infer_priors(
        [
            [word.hypotheses for cell in column if len(cell.texts) == 1 for word in cell.words if word.texts]
            for column in zip(*rows, strict=True)
        ]
    )
    for row in rows:
        cells = [(cell, prior) for cell, prior in zip(row, priors, strict=True) if prior and cell.texts]
        reweighted_lines = [[_apply_prior(line, prior) for line in cell.lines] for cell, prior in cells]
        has_formats = [
            any(parse_format(word.texts) == prior.format for line in lines for word in line.words)
            for (_, prior), lines in zip(cells, reweighted_lines, strict=True)
            if prior.format != INTEGER_FORMAT
        ]
        if any(has_formats) or len(has_formats) < 2:
            for (cell, _), lines in zip(cells, reweighted_lines, strict=True):
                cell.lines = lines


def _apply_prior(line: DecodedLine, prior: ColumnPrior) -> DecodedLine:
    """Return `line` reweighted by `prior`. Its words are joined if they are a decimal in that format only together."""
    is_decimal = prior.format != INTEGER_FORMAT and parse_format(line.joined.texts) == prior.format
    has_own_decimal = any(parse_format(word.texts) == prior.format for word in line.words[1:])
    if is_decimal and not has_own_decimal and LETTER not in line.raw_text:
        line = line.join_words()
    if sum(len(word.texts) for word in line.words) > 1:
        return line
    return replace(line, words=[replace(word, hypotheses=apply_prior(word.hypotheses, prior)) for word in line.words])
