"""Training samples from real images that have text labels but no boxes. The current networks locate each label."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
import torch

from app.ocr.alphabet import DIGIT_HEIGHT
from app.ocr.detector import CharacterDetections, DetectorFunction, detect_characters
from app.ocr.frames import RecognizerFunction
from app.ocr.layout import estimate_text_direction, group_characters
from app.ocr.pyramid import Pyramid
from app.ocr.recognizer import locate_characters
from app.ocr.text_line import LineTransform, TextLine
from training.data.rng import Rng
from training.ocr import rendering
from training.ocr.label_files import extract_digits
from training.ocr.recognizer_loss import compute_ctc_losses
from training.ocr.synthetic_lines import LineSample
from training.ocr.synthetic_pages import PAGE_SIZE, PageSample

# A text matches a line if its CTC loss is below `_MAX_BASE_LOSS + _MAX_LOSS_PER_CHARACTER * len(text)`.
_MAX_BASE_LOSS = 10
_MAX_LOSS_PER_CHARACTER = 2.5
_MIN_STORED_DIGIT_HEIGHT = 1.3 * DIGIT_HEIGHT  # pixels
_MIN_IGNORED_SCORE = 0.3

# Lengths in digit heights.
_CROP_MARGIN = 2.5
_MIN_UNLABELLED_DISTANCE = 0.8
_IGNORED_RADIUS = 0.6


@dataclass(frozen=True)
class AlignedLine:
    """A text line of a real page, matched with part of that page's label."""

    page: Pyramid
    text_line: TextLine
    text: str
    digits_only: bool
    frames: np.ndarray
    """The recognizer's output for `text_line`."""
    page_detections: CharacterDetections
    loss: float
    """The CTC loss of `text`. A high loss suggests a wrong match or a wrong label."""

    def crop_page(self) -> AlignedLine:
        """Return a copy that stores only a downscaled region of the page around the text line, to save memory."""
        text_line = self.text_line
        level, scale = self.page.get_level(_MIN_STORED_DIGIT_HEIGHT / text_line.digit_height)
        margin = _CROP_MARGIN * text_line.digit_height * scale
        left, top, right, bottom = text_line.detections.compute_bounds(scale, margin)
        detections = text_line.detections.transform(scale, -complex(left, top))
        page = Pyramid(level[top:bottom, left:right].copy())
        return replace(self, page=page, text_line=TextLine(detections, text_line.direction), page_detections=detections)


def align_labels(
    page: Pyramid,
    label_lines: Sequence[str],
    detector: DetectorFunction,
    recognizer: RecognizerFunction,
    digits_only: bool,
) -> list[AlignedLine]:
    """Match each text line on `page` with the consecutive numbers of one of `label_lines` that have the lowest loss.

    Each number is matched at most once, and unmatched ones are omitted. `digits_only` says that the labels omit signs.
    """
    detections = detect_characters(page, detector)
    if not len(detections):
        return []
    direction = estimate_text_direction(detections, 1)
    groups = group_characters(detections, direction)
    centers = detections.centers / direction
    # In a crop of one number, all detections may belong to one text line, however they were grouped.
    if len(groups) != 1 and np.ptp(centers.imag) < np.median(detections.digit_heights):
        groups.append(detections[np.argsort(centers.real)])

    candidate_texts = []
    candidate_ids = []  # For each candidate, the (line index, number index) of its numbers.
    for line_index, numbers in enumerate(map(str.split, label_lines)):
        for start, stop in itertools.combinations(range(len(numbers) + 1), 2):
            candidate_texts.append(" ".join(numbers[start:stop]))
            candidate_ids.append({(line_index, index) for index in range(start, stop)})

    matches = []
    for group in groups:
        text_line = TextLine(group, direction)
        image = text_line.extract_image(page, LineTransform())
        [frames] = recognizer([image])
        log_probabilities = torch.tensor(frames).clamp(1e-9, 1).mul(0.9999).log().expand(len(candidate_texts), -1, -1)
        samples = [LineSample(image, text, digits_only=digits_only) for text in candidate_texts]
        losses = compute_ctc_losses(log_probabilities, samples).tolist()
        # A text that is too long for the frames has a loss of exactly 0.
        best_loss, best_index = min((loss or math.inf, index) for index, loss in enumerate(losses))
        text = candidate_texts[best_index]
        if best_loss < _MAX_BASE_LOSS + _MAX_LOSS_PER_CHARACTER * len(text):
            line = AlignedLine(page, text_line, text, digits_only, frames, detections, best_loss)
            matches.append((line, candidate_ids[best_index]))

    aligned_lines = []
    matched_ids: set[tuple[int, int]] = set()
    for line, number_ids in sorted(matches, key=lambda match: match[0].loss / len(match[0].text)):
        if matched_ids.isdisjoint(number_ids):
            matched_ids |= number_ids
            aligned_lines.append(line)
    return aligned_lines


def sample_real_line(line: AlignedLine, rng: Rng) -> LineSample:
    """Return a recognizer sample of `line`, with random scaling, shear, elastic distortion, gamma and noise."""
    y_scale = math.exp(rng.gauss(0, 0.09))
    x_scale = y_scale * math.exp(rng.gauss(0, 0.14))
    image = line.text_line.extract_image(line.page, LineTransform(y_scale, x_scale, y_shift=rng.gauss(0, 0.05)))
    height, width = image.shape
    shear = rng.gauss(0, 0.16)
    slope = rng.gauss(0, min(0.05, 2 / width))
    distortion = rng.uniform(0, 1.1)
    y, x = np.indices((height, width), np.float32)
    source_y = y + slope * (x - width / 2) + distortion * rendering.sample_noise((height, width), 14, rng)
    source_x = x + shear * (y - height / 2) + distortion * rendering.sample_noise((height, width), 14, rng)
    coverage = cv2.remap(image, source_x, source_y, cv2.INTER_LINEAR).astype(np.float32) / 255
    coverage **= rng.log_uniform(0.7, 1.6)  # Thickens or thins the strokes.
    if rng.sample_bernoulli(0.4):
        coverage += rng.uniform(0, 0.08) * np.abs(rendering.sample_noise((height, width), rng.uniform(1, 3), rng))
    return LineSample((255 * coverage).clip(0, 255).astype(np.uint8), line.text, digits_only=line.digits_only)


def sample_real_page(line: AlignedLine, rng: Rng) -> PageSample:
    """Return a detector sample cropped around `line` at a random scale. Only the digits of `line` are labelled, and
    the regions of the page's other detections are ignored."""
    text_line = line.text_line
    digits = extract_digits(line.text)
    characters = locate_characters(digits, line.frames, slice(0, len(line.frames)), text_line)
    scale = rng.log_uniform(13, 44) / text_line.digit_height
    image = line.page.resize(scale)
    centers = np.array([character.center for character in characters]) * text_line.direction * scale
    sizes = scale * np.array([(character.width, character.height, text_line.digit_height) for character in characters])
    corner = centers.mean() - complex(rng.uniform(0.15, 0.85), rng.uniform(0.15, 0.85)) * PAGE_SIZE
    left = int(np.clip(corner.real, 0, max(0, image.shape[1] - PAGE_SIZE)))
    top = int(np.clip(corner.imag, 0, max(0, image.shape[0] - PAGE_SIZE)))
    crop = np.ascontiguousarray(image[top : top + PAGE_SIZE, left : left + PAGE_SIZE])

    detections = line.page_detections
    label_distances = np.abs(detections.centers[:, None] * scale - centers).min(axis=1)
    is_unlabelled = label_distances > _MIN_UNLABELLED_DISTANCE * text_line.digit_height * scale
    is_plausible = (detections.inverted_probabilities < 0.5) & (detections.scores > _MIN_IGNORED_SCORE)
    ignored = detections[is_unlabelled & is_plausible]
    ignored_centers = ignored.centers * scale - complex(left, top)
    ignored_radii = _IGNORED_RADIUS * ignored.digit_heights * scale
    regions = tuple(zip(ignored_centers.tolist(), ignored_radii.tolist(), strict=True))
    return PageSample(crop, digits, centers - complex(left, top), sizes, text_line.direction, ignored_regions=regions)
