"""Training samples from the real table cells of rainfall sheets.

Every label has two decimals, even where no point is visible. To keep the recognizer from inventing points, a point is
labelled only where a dot is found, and some samples have that dot erased.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np

from app.ocr import ctc
from app.ocr.alphabet import DIGIT_HEIGHT, LINE_IMAGE_HEIGHT
from app.ocr.detector import DetectorFunction
from app.ocr.frames import RecognizerFunction
from app.ocr.pyramid import Pyramid
from app.ocr.recognizer import locate_characters
from app.vision.decode import Pixels
from training.data.rng import Rng
from training.ocr.label_files import extract_digits
from training.ocr.real_datasets import LabelledCell
from training.ocr.real_samples import AlignedLine, align_labels, sample_real_line
from training.ocr.synthetic_lines import LineSample
from training.ocr.synthetic_pages import PAGE_SIZE, PageSample

_DECIMAL_COUNT = 2
_MAX_ALIGNMENT_LOSS = 14
_MIN_DOT_STRENGTH = 60
_MAX_DOT_EDGE = 0.33 * DIGIT_HEIGHT
_ERASE_POINT_PROBABILITY = 0.15
_CLOSED_GAP_MARGIN = 3  # blank columns that stay on each side


class AlignedCell(NamedTuple):
    """A cell whose digits have been located."""

    line: AlignedLine
    page: PageSample
    has_parentheses: bool
    """Labels omit the parentheses around an estimated value."""


def align_sheet(
    cells: list[LabelledCell], detector: DetectorFunction, recognizer: RecognizerFunction
) -> list[AlignedCell]:
    """Locate the digits in the `cells` of one sheet. Cells that do not match their label are omitted."""
    aligned_cells = []
    for image, label in cells:
        digits = extract_digits(label)
        candidates = [digits, "0" + digits] if label.startswith(".") else [digits]  # Labels omit a leading zero.
        lines = align_labels(Pyramid(image), candidates, detector, recognizer, digits_only=True)
        if not lines or lines[0].loss > _MAX_ALIGNMENT_LOSS:
            continue
        line = lines[0]
        text_line = line.text_line
        characters = locate_characters(line.text, line.frames, slice(0, len(line.frames)), text_line)
        centers = np.array([character.center for character in characters]) * text_line.direction
        sizes = np.array([(character.width, character.height, text_line.digit_height) for character in characters])
        has_parentheses = not set("()").isdisjoint(ctc.decode_greedy(line.frames))
        aligned_cells.append(AlignedCell(line, PageSample(image, line.text, centers, sizes), has_parentheses))
    return aligned_cells


def sample_cell_line(cell: AlignedCell, rng: Rng) -> LineSample:
    """Return an augmented recognizer sample of `cell`."""
    sample = sample_real_line(cell.line, rng)
    image = sample.image
    text_line = cell.line.text_line
    left, right = text_line.compute_x(np.array([0, 1]))
    digit_x = ((cell.page.centers / text_line.direction).real - left) / (right - left) * image.shape[1]
    point_index = len(sample.text) - _DECIMAL_COUNT
    gap_left = digit_x[point_index - 1] if point_index else digit_x[0] - DIGIT_HEIGHT
    dot_mask = _find_dots(image, gap_left, digit_x[point_index])
    if dot_mask.any() and not cell.has_parentheses:
        if rng.sample_bernoulli(_ERASE_POINT_PROBABILITY):
            image[cv2.dilate(dot_mask, np.ones((3, 3), np.uint8)) > 0] = 0
            image = _close_gap(image, gap_left, digit_x[point_index])
            sample = sample._replace(digits_only=False)
        else:
            sample = LineSample(image, f"{sample.text[:point_index]}.{sample.text[point_index:]}")
    return sample._replace(image=_vary_pen(image, rng))


def sample_cell_page(sheet: list[AlignedCell], rng: Rng) -> PageSample:
    """Return a detector sample: a table of random cells of `sheet`, at a random scale."""
    cell_height, cell_width = sheet[0].page.image.shape
    scale = rng.log_uniform(10, 32) / float(np.median([cell.line.text_line.digit_height for cell in sheet]))
    row_height = rng.randint(2 * cell_height // 3, cell_height)
    top = (cell_height - row_height) // 2
    row_count, column_count = (math.ceil(PAGE_SIZE / scale / edge) for edge in (row_height, cell_width))
    pages = [cell.page for cell in rng.choices(sheet, k=row_count * column_count)]
    tiles = np.array([page.image[top : top + row_height] for page in pages])
    table = tiles.reshape(row_count, column_count, row_height, cell_width).swapaxes(1, 2)
    image = cv2.resize(
        table.reshape(row_count * row_height, -1), None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA
    )
    centers = [
        page.centers + complex(index % column_count * cell_width, index // column_count * row_height - top)
        for index, page in enumerate(pages)
    ]
    darkened = 255 * (image[:PAGE_SIZE, :PAGE_SIZE] / 255) ** rng.log_uniform(0.7, 2.2)
    return PageSample(
        darkened.astype(np.uint8),
        "".join(page.text for page in pages),
        scale * np.concatenate(centers),
        scale * np.concatenate([page.sizes for page in pages]),
    )


def _find_dots(line_image: Pixels, left: float, right: float) -> Pixels:
    """Return a mask of the small, isolated marks near the centerline of `line_image`, from x = `left` to `right`."""
    _, labels, boxes, centers = cv2.connectedComponentsWithStats((line_image > _MIN_DOT_STRENGTH).astype(np.uint8))
    is_small = boxes[:, [cv2.CC_STAT_WIDTH, cv2.CC_STAT_HEIGHT]].max(axis=1) < _MAX_DOT_EDGE
    is_in_gap = (centers[:, 0] > left) & (centers[:, 0] < right)
    is_in_line = np.abs(centers[:, 1] - LINE_IMAGE_HEIGHT / 2) < 0.7 * DIGIT_HEIGHT
    return np.asarray((is_small & is_in_gap & is_in_line)[labels.astype(int)], np.uint8)


def _close_gap(line_image: Pixels, left: float, right: float) -> Pixels:
    """Remove most blank columns from x = `left` to `right`, since a wide gap would look like a space."""
    x = np.arange(line_image.shape[1])
    margin = (LINE_IMAGE_HEIGHT - DIGIT_HEIGHT) // 2
    is_blank = line_image[margin:-margin].max(axis=0) <= _MIN_DOT_STRENGTH
    gap_columns = x[is_blank & (x > left) & (x < right)]
    removed_columns = gap_columns[_CLOSED_GAP_MARGIN:-_CLOSED_GAP_MARGIN]
    return np.ascontiguousarray(np.delete(line_image, removed_columns, axis=1))


def _vary_pen(line_image: Pixels, rng: Rng) -> Pixels:
    """Randomly thicken, blur and underline the strokes of `line_image`, since the sheets have few writers."""
    height, width = line_image.shape
    if rng.sample_bernoulli(0.15):
        y = rng.randint(height - 8, height - 2)
        start = (rng.randint(0, width // 4), y)
        end = (width - rng.randint(0, width // 4), y + rng.randint(-2, 2))
        cv2.line(line_image, start, end, rng.randint(70, 240), rng.choice((1, 1, 2)), cv2.LINE_AA)
    if rng.sample_bernoulli(0.3):
        line_image = np.asarray(cv2.dilate(line_image, np.ones(rng.choice(((2, 2), (1, 2), (2, 3))), np.uint8)))
    if rng.sample_bernoulli(0.25):
        blurred = cv2.GaussianBlur(line_image, (0, 0), rng.uniform(0.5, 1.1))
        line_image = np.asarray(cv2.convertScaleAbs(blurred, alpha=240 / max(1, int(blurred.max()))))
    return line_image
