"""Groups line images of different widths into a few padded batches."""

import heapq
from collections.abc import Sequence

import numpy as np

from app.ocr.alphabet import LINE_IMAGE_HEIGHT
from app.vision.decode import Pixels

# On a CPU a batch takes about 0.7 of the time of its single lines, which pays for this much padding.
_MAX_PADDING_FRACTION = 0.4


def group_by_width(widths: Sequence[int]) -> list[list[int]]:
    """Partition the indices of `widths` into few groups, such that padding each group to its widest adds little."""
    order = sorted(range(len(widths)), key=widths.__getitem__)
    sorted_widths = [widths[index] for index in order]
    if not order:
        return []
    padding = sorted_widths[-1] * len(order) - sum(widths)
    candidates = [_find_best_split(sorted_widths, 0, len(order))]
    while padding > _MAX_PADDING_FRACTION * sum(widths):
        padding_change, start, split, stop = heapq.heappop(candidates)
        padding += padding_change
        heapq.heappush(candidates, _find_best_split(sorted_widths, start, split))
        heapq.heappush(candidates, _find_best_split(sorted_widths, split, stop))
    return [order[start:stop] for _, start, _, stop in candidates]


def _find_best_split(sorted_widths: list[int], start: int, stop: int) -> tuple[int, int, int, int]:
    """Return (change in padding, `start`, split, `stop`) for the best split of `sorted_widths[start:stop]` in two."""
    max_width = sorted_widths[stop - 1]
    return min(
        ((split - start) * (sorted_widths[split - 1] - max_width), start, split, stop)
        for split in range(start + 1, stop + 1)
    )


def stack_line_images(images: Sequence[Pixels], width: int) -> Pixels:
    """Crop or zero-pad `images` on the right, and stack them to shape (N, LINE_IMAGE_HEIGHT, width)."""
    batch = np.zeros((len(images), LINE_IMAGE_HEIGHT, width), np.uint8)
    for padded, image in zip(batch, images, strict=True):
        padded[:, : image.shape[1]] = image[:, :width]
    return batch
