"""Rectifies a page, so that its rows are horizontal and its columns vertical, and separates rules from writing."""

from dataclasses import dataclass

import cv2
import numpy as np

from app.ocr.detector import CharacterDetections
from app.ocr.pyramid import Pyramid
from app.ocr.tables.boxes import Region, TextBoxes
from app.ocr.tables.canvas import RESOLUTION, Canvas, sum_boxes
from app.ocr.tables.links import link_column_neighbors, link_row_neighbors, link_rules
from app.ocr.tables.marks import MarkKind, find_marks
from app.ocr.tables.phrases import label_words
from app.ocr.tables.rules import Rule, find_rules, remove_textures
from app.ocr.tables.warp import Links, PageWarp
from app.runtime.runner import Array

# Lengths in digit heights.
_MAX_MARGIN = 60  # around the characters; the rest of the page is ignored
_MIN_TABLE_HEIGHT = 2.2
_MIN_WARP_RADIUS = 8
_CONVERGED_DISPLACEMENT = 0.5
_MIN_DETECTION_INK_AREA = 0.03
_MAX_JUNCTION_DISTANCE = 0.4
_MIN_ANCHOR_LENGTH = 5

_MIN_RULE_COUNT = 3
_RULE_EXTENT_TOLERANCE = 0.3  # of a rule's length
_MIN_WORD_COUNT = 6
_MAX_PASS_COUNT = 3
_TEXT_LINK_PASS_COUNT = 2
_MAX_CANVAS_AREA = 9_000_000
_MAX_CANVAS_EDGE = 16_000  # OpenCV cannot warp a much longer edge.
_CONFIDENT_SCORE = 0.45
_CERTAIN_SCORE = 0.6
_RULE_ERASURE_GAIN = 1.5  # A rule's darkness varies along it, and its image has the local minimum.
_FAINT_INK_DARKNESS = 18  # of 255
_MIN_INK_DARKNESS = 28
_RELATIVE_INK_DARKNESS = 0.3  # of the characters' strokes
_STROKE_QUANTILE = 0.9
_MARK_SCORE = 0.2
_MARK_DIGIT_PROBABILITY = 0.44


@dataclass(frozen=True)
class RectifiedPage:
    """What table detection needs of a page, in rectified coordinates."""

    warp: PageWarp
    page_size: complex
    """The width and the height in pixels."""
    canvas: Canvas
    horizontal_rules: list[Rule]
    vertical_rules: list[Rule]
    ink: Array
    """A boolean mask on `canvas` of the ink that is not part of a rule."""
    detections: CharacterDetections
    """In page pixels: the detector's characters that are not just part of a rule, then the marks that it missed."""
    characters: TextBoxes
    """The box of each of `detections`."""
    kinds: Array
    """The `MarkKind` of each of `detections`."""
    detection_indices: Array
    """The index in the detector's output of each of the first `detections`."""

    @property
    def is_detected(self) -> Array:
        """Whether each of `characters` is from the detector."""
        return np.arange(len(self.characters)) < len(self.detection_indices)

    @property
    def is_writing(self) -> Array:
        """Whether each of `characters` is certainly a digit or a letter."""
        return np.asarray((self.characters.weights > _CONFIDENT_SCORE) & (self.kinds != MarkKind.DASH))

    def is_anchored(self, vertical_rule: Rule) -> bool:
        """Return whether each end of `vertical_rule` is at a straight horizontal rule or at an edge of the page."""
        ends = vertical_rule.across[[0, -1]] + 1j * vertical_rule.along[[0, -1]]
        return all(self._is_at_horizontal_rule(end) or self._is_at_page_edge(end) for end in ends.tolist())

    def _is_at_horizontal_rule(self, point: complex) -> bool:
        return any(
            abs(rule.position - point.imag) < 2 * _MAX_JUNCTION_DISTANCE
            and rule.length > _MIN_ANCHOR_LENGTH
            and rule.start - _MAX_JUNCTION_DISTANCE < point.real < rule.end + _MAX_JUNCTION_DISTANCE
            and rule.is_straight
            for rule in self.horizontal_rules
        )

    def _is_at_page_edge(self, point: complex) -> bool:
        # The displacement is ignored, since it is small on a crop.
        page_point = point * self.warp.unit
        offset = self.page_size - page_point
        distance = min(page_point.real, page_point.imag, offset.real, offset.imag)
        return distance < _MAX_JUNCTION_DISTANCE * abs(self.warp.unit)


def rectify_page(
    page: Pyramid,
    detections: CharacterDetections,
    direction: complex,
    digit_height: float,
    *,
    requires_columns: bool = False,
) -> RectifiedPage | None:
    """Fit a warp to the rules and `detections` of `page`, whose text runs in `direction`.

    `digit_height` is in page pixels. Returns None if the page is too large for that height, or with `requires_columns`
    if the first pass shows that it has none, as with most crops.
    """
    unit = direction * digit_height
    region = _select_region(page, detections, PageWarp(unit, 0, 1 + 1j))
    half_size = complex(region.right - region.left, region.bottom - region.top) / 2
    radius = complex(max(half_size.real, _MIN_WARP_RADIUS), max(half_size.imag, _MIN_WARP_RADIUS))
    warp = PageWarp(unit, complex(region.left, region.top) + half_size, radius)
    is_inverted = np.average(detections.inverted_probabilities, weights=detections.scores**2) > 0.5
    is_confident = detections.scores > _CONFIDENT_SCORE
    for pass_index in range(_MAX_PASS_COUNT):
        canvas = Canvas.from_region(_select_region(page, detections, warp))
        if canvas.shape[0] * canvas.shape[1] > _MAX_CANVAS_AREA or max(canvas.shape) > _MAX_CANVAS_EDGE:
            return None
        darkness = canvas.render_darkness(page, warp, is_inverted=is_inverted)
        characters = _rectify_characters(detections, warp)
        pixel_boxes = canvas.convert_boxes(characters.lefts, characters.tops, characters.rights, characters.bottoms)
        text_mask = np.asarray(
            cv2.dilate(canvas.fill_boxes(pixel_boxes[is_confident]), np.ones((3, 3), np.uint8)), np.uint8
        )
        rule_darkness = remove_textures(darkness, text_mask)
        vertical_rules, vertical_image = find_rules(rule_darkness, text_mask, canvas, is_vertical=True)
        if (
            requires_columns
            and pass_index == 0
            and not _has_column_evidence(vertical_rules, characters[is_confident], canvas)
        ):
            return None
        horizontal_rules, horizontal_image = find_rules(rule_darkness, text_mask, canvas, is_vertical=False)
        if pass_index == _MAX_PASS_COUNT - 1:
            break
        row_links = link_rules(horizontal_rules, warp, is_vertical=False)
        column_links = link_rules(vertical_rules, warp, is_vertical=True)
        fitted_warp = _fit_warp(warp, row_links, column_links, detections[is_confident], canvas)
        if _measure_change(warp, fitted_warp, detections.centers[is_confident]) < _CONVERGED_DISPLACEMENT:
            break
        warp = fitted_warp

    rule_image = np.maximum(horizontal_image, vertical_image)
    writing = cv2.addWeighted(darkness, 1, rule_image, -_RULE_ERASURE_GAIN, 0)
    stroke_darkness = np.quantile(darkness[text_mask > 0], _STROKE_QUANTILE)
    ink = writing > max(_MIN_INK_DARKNESS, _RELATIVE_INK_DARKNESS * stroke_darkness)
    faint_areas = sum_boxes(writing > _FAINT_INK_DARKNESS, pixel_boxes)
    has_ink = faint_areas > _MIN_DETECTION_INK_AREA * RESOLUTION**2
    # Such as white headings on a dark band.
    has_other_polarity = ((detections.inverted_probabilities > 0.5) != is_inverted) & (
        detections.scores > _CERTAIN_SCORE
    )
    detection_indices = np.flatnonzero(has_ink | has_other_polarity)

    marks = find_marks(ink, rule_image, faint_areas[detection_indices], canvas, characters[detection_indices])
    mark_detections = _create_detections(marks.undetected_boxes, warp, is_inverted=is_inverted)
    all_detections = CharacterDetections.concatenate([detections[detection_indices], mark_detections])
    return RectifiedPage(
        warp=warp,
        page_size=complex(page.width, page.height),
        canvas=canvas,
        horizontal_rules=horizontal_rules,
        vertical_rules=vertical_rules,
        ink=ink,
        detections=all_detections,
        characters=_rectify_characters(all_detections, warp),
        kinds=np.concatenate([marks.character_kinds, marks.undetected_kinds]),
        detection_indices=detection_indices,
    )


def _has_column_evidence(vertical_rules: list[Rule], characters: TextBoxes, canvas: Canvas) -> bool:
    """Return whether there are three `vertical_rules` of one extent, or enough words for an unruled table."""
    extents = np.array([(rule.start, rule.end) for rule in vertical_rules if rule.is_straight]).reshape(-1, 2)
    tolerances = _RULE_EXTENT_TOLERANCE * np.diff(extents)
    is_similar = np.abs(extents[:, None] - extents).max(axis=2) < tolerances
    if is_similar.sum(axis=1).max(initial=0) >= _MIN_RULE_COUNT:
        return True
    has_three_lines = np.ptp(characters.y) > _MIN_TABLE_HEIGHT
    return bool(has_three_lines and label_words(characters, canvas).max() + 1 >= _MIN_WORD_COUNT)


def _create_detections(boxes: Array, warp: PageWarp, *, is_inverted: bool) -> CharacterDetections:
    """Return low-scoring detections for `boxes`, which are rectified (left, top, right, bottom) rows."""
    lefts, tops, rights, bottoms = boxes.T
    digit_height = abs(warp.unit)
    ones = np.ones(len(boxes))
    return CharacterDetections(
        centers=warp.restore_points((lefts + rights) / 2 + 1j * (tops + bottoms) / 2),
        widths=(rights - lefts) * digit_height,
        heights=(bottoms - tops) * digit_height,
        digit_heights=(bottoms - tops).clip(min=1) ** 0.5 * digit_height,
        directions=ones * warp.unit / digit_height,
        scores=ones * _MARK_SCORE,
        digit_probabilities=ones * _MARK_DIGIT_PROBABILITY,
        inverted_probabilities=ones * is_inverted,
        scales=ones,
    )


def _fit_warp(
    warp: PageWarp, row_links: Links, column_links: Links, detections: CharacterDetections, canvas: Canvas
) -> PageWarp:
    """Refit `warp` to the links of the rules and to the words of `detections`, which are linked anew after each fit."""
    word_labels = label_words(_rectify_characters(detections, warp), canvas)
    for _ in range(_TEXT_LINK_PASS_COUNT):
        words = _rectify_characters(detections, warp).merge(word_labels)
        warp = warp.fit(
            Links.concatenate([row_links, link_row_neighbors(words, warp)]),
            Links.concatenate([column_links, link_column_neighbors(words, warp)]),
        )
    return warp


def _measure_change(old_warp: PageWarp, new_warp: PageWarp, page_points: Array) -> float:
    """Return the largest displacement of `page_points` between the warps, apart from a common translation."""
    displacements = new_warp.rectify_points(page_points) - old_warp.rectify_points(page_points)
    return float(np.abs(displacements - displacements.mean()).max())


def _select_region(page: Pyramid, detections: CharacterDetections, warp: PageWarp) -> Region:
    """Return the bounds of `page` under `warp`, less the parts that are far from all `detections`."""
    corners = warp.rectify_points(np.array([0, page.width, 1j * page.height, complex(page.width, page.height)]))
    centers = warp.rectify_points(detections.centers)
    return Region(
        min(centers.real.min() - 1, max(corners.real.min(), centers.real.min() - _MAX_MARGIN)),
        min(centers.imag.min() - 1, max(corners.imag.min(), centers.imag.min() - _MAX_MARGIN)),
        max(centers.real.max() + 1, min(corners.real.max(), centers.real.max() + _MAX_MARGIN)),
        max(centers.imag.max() + 1, min(corners.imag.max(), centers.imag.max() + _MAX_MARGIN)),
    )


def _rectify_characters(detections: CharacterDetections, warp: PageWarp) -> TextBoxes:
    centers = warp.rectify_points(detections.centers)
    half_widths = detections.widths / abs(warp.unit) / 2
    half_heights = detections.heights / abs(warp.unit) / 2
    return TextBoxes(
        lefts=centers.real - half_widths,
        tops=centers.imag - half_heights,
        rights=centers.real + half_widths,
        bottoms=centers.imag + half_heights,
        y=centers.imag,
        digit_heights=detections.digit_heights / abs(warp.unit),
        character_counts=np.ones(len(detections), int),
        weights=detections.scores,
        digit_weights=detections.scores * detections.digit_probabilities,
    )
