"""Finds the grids and the comb fields of a page."""

import itertools
from dataclasses import dataclass, replace

import numpy as np

from app.ocr.detector import CharacterDetections
from app.ocr.pyramid import Pyramid
from app.ocr.tables.aligned import find_aligned_outlines
from app.ocr.tables.boxes import MIN_DIGIT_FRACTION, TextBoxes
from app.ocr.tables.combs import Comb, find_combs, has_adjacent_digit
from app.ocr.tables.grid import Grid, build_grid
from app.ocr.tables.gutters import find_inner_gutters
from app.ocr.tables.marks import MarkKind
from app.ocr.tables.outline import Outline, select_column_rules
from app.ocr.tables.paper import remove_squared_paper, remove_watermarks
from app.ocr.tables.phrases import label_phrases, label_words
from app.ocr.tables.rectification import RectifiedPage, rectify_page
from app.ocr.tables.ruled import find_ruled_outlines
from app.runtime.runner import Array

_MIN_DIGIT_SCORE = 0.5
_MIN_DIGIT_COUNT = 2
_MIN_CHARACTER_SCORE = 0.3
_MIN_PHRASE_WEIGHT = 0.4
_MIN_NUMBER_WEIGHT = 0.45
_MAX_DIGIT_WEIGHT = 1
_MAX_COMB_BOX_WIDTH = 4  # digit heights
_MIN_PUZZLE_DIGIT_COUNT = 17
_MAX_SPARSE_FRACTION = 0.35
_MIN_EVEN_COVERAGE = 0.9
_MIN_RULED_NUMBER_COUNT = 2
_MIN_SINGLE_ROW_NUMBER_COUNT = 3


@dataclass(frozen=True)
class PageStructure:
    page: RectifiedPage
    grids: list[Grid]
    combs: list[Comb]


def find_structure(page: Pyramid, detections: CharacterDetections, direction: complex) -> PageStructure | None:
    """Return the structure of `page`, whose text runs in `direction`, or None if `detections` has too few digits."""
    is_digit = detections.digit_scores > _MIN_DIGIT_SCORE
    if np.count_nonzero(is_digit) < _MIN_DIGIT_COUNT:
        return None
    digit_height = float(np.median(detections.digit_heights[is_digit]))
    rectified = rectify_page(page, detections, direction, digit_height, requires_columns=True)
    if rectified is None or not (rectified.is_writing & (rectified.kinds == MarkKind.GLYPH)).any():
        return None
    rectified = remove_watermarks(remove_squared_paper(rectified))
    combs = find_combs(rectified)
    dividers = {divider for comb in combs for divider in comb.dividers}
    rectified = replace(rectified, vertical_rules=[rule for rule in rectified.vertical_rules if rule not in dividers])
    # An incomplete comb field would split its number, so that is read as any other text.
    complete_combs = [comb for comb in combs if not has_adjacent_digit(comb, rectified)]
    return PageStructure(rectified, _find_grids(rectified, combs), complete_combs)


def _find_grids(page: RectifiedPage, combs: list[Comb]) -> list[Grid]:
    """Return the ruled grids of `page`, and then the aligned ones among the remaining characters."""
    is_text = (page.characters.weights > _MIN_CHARACTER_SCORE) & (page.kinds != MarkKind.SPECK)
    characters = page.characters[is_text]
    word_labels = np.full(len(is_text), -1)
    word_labels[is_text] = label_words(characters, page.canvas)
    phrase_labels = np.full(len(is_text), -1)
    phrase_labels[is_text] = label_phrases(characters, page.canvas, page.ink)
    for comb_index, comb in enumerate(combs):
        phrase_labels[is_text & comb.region.contains(page.characters.centers)] = len(is_text) + comb_index
    words = characters.merge(word_labels[is_text])

    grids: list[Grid] = []
    is_free = np.ones(len(is_text), bool)

    def add_grid(outline: Outline, group_labels: Array) -> None:
        is_inside = outline.region.contains(page.characters.centers)
        if not is_free[is_inside & page.is_writing].all():
            return
        grid = build_grid(outline, page, group_labels, is_free)
        if grid and _has_enough_numbers(grid, page):
            grids.append(grid)
            is_free[is_inside] = False

    for outline in find_ruled_outlines(page, words):
        add_grid(_add_gutters(outline, page, phrase_labels), word_labels)
    for outline in find_aligned_outlines(_merge_phrases(page, phrase_labels, is_free)):
        add_grid(_add_rules(outline, page, words), phrase_labels)
    return grids


def _merge_phrases(page: RectifiedPage, phrase_labels: Array, is_selected: Array) -> TextBoxes:
    """Return the phrases of the selected characters of `page`, except the faint ones."""
    indices = np.flatnonzero(is_selected & (phrase_labels >= 0))
    if not len(indices):
        return page.characters[indices]
    phrases = page.characters[indices].merge(np.unique(phrase_labels[indices], return_inverse=True)[1])
    return phrases[phrases.weights >= _MIN_PHRASE_WEIGHT]


def _add_gutters(outline: Outline, page: RectifiedPage, phrase_labels: Array) -> Outline:
    """Return `outline` with a boundary in each gutter between two of its rules."""
    centers = page.characters.centers
    is_inside = (centers.imag > outline.top) & (centers.imag < outline.bottom) & (page.kinds == MarkKind.GLYPH)
    boundaries = outline.boundaries[:1]
    for left, right in itertools.pairwise(outline.boundaries):
        is_in_column = (centers.real > left.interpolate(centers.imag)) & (
            centers.real < right.interpolate(centers.imag)
        )
        boundaries += [*find_inner_gutters(_merge_phrases(page, phrase_labels, is_inside & is_in_column)), right]
    return replace(outline, boundaries=boundaries)


def _add_rules(outline: Outline, page: RectifiedPage, words: TextBoxes) -> Outline:
    """Return the aligned `outline` with its vertical rules as boundaries, in place of the gutters that they are in."""
    region = outline.region
    characters = page.characters[page.is_writing & region.contains(page.characters.centers)]
    x = np.sort(characters.centers.real)
    rules = select_column_rules(page.vertical_rules, region, characters, words[region.contains(words.centers)])
    boundaries_by_rank = {x.searchsorted(boundary.position): boundary for boundary in outline.boundaries}
    if len(boundaries_by_rank) < len(outline.boundaries):
        return outline
    boundaries_by_rank |= {x.searchsorted(rule.position): rule for rule in rules}
    return replace(outline, boundaries=[boundaries_by_rank[rank] for rank in sorted(boundaries_by_rank)])


def _has_enough_numbers(grid: Grid, page: RectifiedPage) -> bool:
    """Return whether `grid` has writing in two columns, and more numbers than a crop of one field has."""
    weights = page.characters.weights * (page.kinds == MarkKind.GLYPH)
    digit_weights = page.characters.digit_weights * (page.kinds == MarkKind.GLYPH)
    cell_weights = np.array([[weights[cell.character_indices].sum() for cell in row] for row in grid.rows])
    cell_digit_weights = np.array([[digit_weights[cell.character_indices].sum() for cell in row] for row in grid.rows])
    is_filled = cell_weights > _MIN_NUMBER_WEIGHT
    is_number = (cell_digit_weights > _MIN_NUMBER_WEIGHT) & (cell_digit_weights > MIN_DIGIT_FRACTION * cell_weights)
    if np.count_nonzero(is_filled.any(axis=0)) < 2:
        return False
    is_long_number = is_number & (cell_digit_weights > _MAX_DIGIT_WEIGHT)
    if np.count_nonzero(is_filled.any(axis=1)) < 2:
        return bool(np.count_nonzero(is_long_number) >= _MIN_SINGLE_ROW_NUMBER_COUNT)
    # A few lone digits side by side in a mostly empty grid are a comb field that was not recognized as one.
    is_lone_digit = is_number & ~is_long_number
    is_narrow = np.diff([boundary.position for boundary in grid.outline.boundaries]) < _MAX_COMB_BOX_WIDTH
    is_box = is_lone_digit & is_narrow
    is_comb = 2 * np.count_nonzero(is_box[:, 1:] & is_box[:, :-1]) > np.count_nonzero(is_long_number)
    is_sparse = np.count_nonzero(is_number) < _MIN_PUZZLE_DIGIT_COUNT and is_number.mean() < _MAX_SPARSE_FRACTION
    is_form = is_sparse and (is_comb or not _is_evenly_ruled(grid.outline))
    return bool(np.count_nonzero(is_number) >= _MIN_RULED_NUMBER_COUNT and not is_form)


def _is_evenly_ruled(outline: Outline) -> bool:
    """Return whether each vertical rule of `outline` runs along nearly all of it, unlike those of a form's fields."""
    rules = [boundary for boundary in outline.boundaries if boundary.darkness]
    return all(rule.measure_coverage(outline.top, outline.bottom) >= _MIN_EVEN_COVERAGE for rule in rules)
