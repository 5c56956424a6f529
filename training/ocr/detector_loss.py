"""The detector's target maps and loss, after CenterNet (Zhou, Wang and Krähenbühl, "Objects as Points", 2019)."""

import math
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor, nn

from app.ocr.alphabet import NUMERALS
from app.ocr.detector import OFFSET_UNIT, SIZE_UNIT, STRIDE
from app.vision.contrast import NEUTRAL_CONTRAST, compute_local_contrast
from training.data.rng import Rng
from training.ocr.synthetic_pages import PAGE_SIZE, PageSample

_GRID_SIZE = PAGE_SIZE // STRIDE
# Digit heights in pixels. Characters between the two are ignored by the loss, and larger ones are negatives.
_MAX_POSITIVE_HEIGHT = 60
_MAX_IGNORED_HEIGHT = 84
_UNDETECTED_CHARACTERS = " .,:"  # Too small to detect. The recognizer still sees them in the line image.
_MIN_DIGIT_EDGE_DISTANCE = 0.25  # of the center, in character sizes; a digit closer to the edge is illegible

# The channels of a target. The first ten correspond to the detector's output maps.
_HEATMAP = 0
_IS_DIGIT = 1
_IS_INVERTED = 2
_OFFSET_X = 3
_OFFSET_Y = 4
_LOG_SIZES = slice(5, 8)
_GEOMETRY = slice(3, 8)
_DIRECTION = slice(8, 10)
_ATTRIBUTE_WEIGHT = 10  # The weight of the loss on channels 1 to 9. It sums to 1 over a digit's cells.
_HEATMAP_MASK = 11  # 0 where the heatmap loss is ignored.
_CHANNEL_COUNT = 12


def generate_page_batches(
    sample_page: Callable[[], PageSample], batch_size: int, rng: Rng
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield endless batches from `sample_page`: images (batch_size, 192, 192) and targets (batch_size, 12, 48, 48)."""
    while True:
        images, targets = zip(*(_build_example(sample_page(), rng) for _ in range(batch_size)), strict=True)
        yield torch.tensor(np.array(images)), torch.tensor(np.array(targets))


def compute_detector_loss(network: nn.Module, batch: tuple[Tensor, Tensor]) -> Tensor:
    """Return the loss of `network` on a `batch` from `generate_page_batches`: a focal loss on the heatmap, plus
    classification and regression losses near the characters' centers."""
    images, targets = (tensor.to(next(network.parameters()).device) for tensor in batch)
    maps = network(images).float()
    logits = maps[:, _HEATMAP]
    probabilities = logits.sigmoid()
    is_center = targets[:, _HEATMAP] == 1
    positive_loss = -((1 - probabilities) ** 2) * nn.functional.logsigmoid(logits)
    negative_loss = -((1 - targets[:, _HEATMAP]) ** 4) * probabilities**2 * nn.functional.logsigmoid(-logits)
    cell_weights = torch.where(is_center, 0.4 + 0.6 * targets[:, _IS_DIGIT], 1) * targets[:, _HEATMAP_MASK]
    focal_loss = (torch.where(is_center, positive_loss, negative_loss) * cell_weights).sum()

    is_near_center = targets[:, _ATTRIBUTE_WEIGHT] > 0
    predicted = maps.permute(0, 2, 3, 1)[is_near_center]
    expected = targets.permute(0, 2, 3, 1)[is_near_center]
    flags = slice(_IS_DIGIT, _IS_INVERTED + 1)
    flag_losses = nn.functional.binary_cross_entropy_with_logits(
        predicted[:, flags], expected[:, flags], reduction="none"
    )
    digit_loss, inverted_loss = flag_losses.unbind(-1)
    geometry_loss = nn.functional.smooth_l1_loss(
        predicted[:, _GEOMETRY], expected[:, _GEOMETRY], reduction="none", beta=0.1
    ).sum(-1)
    # With squared error, a character of ambiguous orientation gives a short vector.
    direction_loss = (predicted[:, _DIRECTION] - expected[:, _DIRECTION]).square().sum(-1)
    attribute_loss = digit_loss + 0.3 * inverted_loss + 0.6 * geometry_loss + 0.6 * direction_loss
    loss: Tensor = (focal_loss + (attribute_loss * expected[:, _ATTRIBUTE_WEIGHT]).sum()) / (10 * len(images))
    return loss


def _build_example(page: PageSample, rng: Rng) -> tuple[np.ndarray, np.ndarray]:
    """Return the input image and target for `page`. A small page is padded at random, as the service pads a crop."""
    page_height, page_width = page.image.shape
    top, left = (rng.choice((0, rng.randint(0, PAGE_SIZE - edge))) for edge in page.image.shape)
    image = np.full((PAGE_SIZE, PAGE_SIZE), NEUTRAL_CONTRAST, np.uint8)
    image[top : top + page_height, left : left + page_width] = compute_local_contrast(page.image)
    target = np.zeros((_CHANNEL_COUNT, _GRID_SIZE, _GRID_SIZE), np.float32)
    target[_HEATMAP_MASK] = 1
    for center, radius in page.ignored_regions:
        target[_HEATMAP_MASK][_compute_window((center + complex(left, top)) / STRIDE, radius / STRIDE)] = 0
    for character, center, sizes in zip(page.text, page.centers.tolist(), page.sizes.tolist(), strict=True):
        width, height, digit_height = sizes
        is_on_page = 0 <= center.real < page_width and 0 <= center.imag < page_height
        if character in _UNDETECTED_CHARACTERS or not width or digit_height > _MAX_IGNORED_HEIGHT or not is_on_page:
            continue
        grid_center = (center + complex(left, top)) / STRIDE
        sigma = max(0.55, 0.13 * digit_height / STRIDE)
        rows, columns = _compute_window(grid_center, 2.5 * sigma)
        if digit_height > _MAX_POSITIVE_HEIGHT:
            target[_HEATMAP_MASK, rows, columns] = 0
            continue
        edge_distance = min(
            min(center.real, page_width - center.real) / width, min(center.imag, page_height - center.imag) / height
        )
        is_digit = character in NUMERALS and edge_distance > _MIN_DIGIT_EDGE_DISTANCE
        x = np.arange(columns.start, columns.stop)
        y = np.arange(rows.start, rows.stop)[:, None]
        gaussian = np.exp(((x - int(grid_center.real)) ** 2 + (y - int(grid_center.imag)) ** 2) / (-2 * sigma**2))
        truncated_gaussian = gaussian * (gaussian > 0.15)
        patch = np.empty((_CHANNEL_COUNT, *gaussian.shape), np.float32)
        patch[_HEATMAP] = gaussian
        patch[_IS_DIGIT] = is_digit
        patch[_IS_INVERTED] = page.is_inverted
        patch[_OFFSET_X] = (grid_center.real - x - 0.5) / OFFSET_UNIT
        patch[_OFFSET_Y] = (grid_center.imag - y - 0.5) / OFFSET_UNIT
        patch[_LOG_SIZES].T[:] = [math.log(max(size, 1) / SIZE_UNIT) for size in sizes]
        patch[_DIRECTION].T[:] = page.direction.real, page.direction.imag
        patch[_ATTRIBUTE_WEIGHT] = truncated_gaussian / truncated_gaussian.sum() * (1 if is_digit else 0.5)
        patch[_HEATMAP_MASK] = 1
        # Where characters overlap, each cell belongs to the one with the higher heatmap value.
        np.copyto(target[:, rows, columns], patch, where=gaussian > target[_HEATMAP, rows, columns])
    return image, target


def _compute_window(center: complex, radius: float) -> tuple[slice, slice]:
    """Return the rows and columns within `radius` cells of `center`, clipped to the grid."""
    rows, columns = (
        slice(max(0, int(coordinate - radius)), min(_GRID_SIZE, max(0, int(coordinate + radius) + 1)))
        for coordinate in (center.imag, center.real)
    )
    return rows, columns
