"""The sizes of a GPU's batches, which bound its memory."""

import math
from collections.abc import Sequence

type Shape = tuple[int, ...]

GPU_BATCH_SIZES = (1, 8, 32)

_MAX_BATCH_ELEMENTS = 5_000_000  # 32 photos of 224 x 224


def compute_max_batch_size(row_shape: Shape, input_shapes: Sequence[Shape]) -> int:
    """Return how many rows of `row_shape` a batch may have, for a graph whose card lists `input_shapes`."""
    max_size = max(GPU_BATCH_SIZES[-1], *(shape[0] for shape in input_shapes))
    return max(1, min(max_size, _MAX_BATCH_ELEMENTS // math.prod(row_shape)))


def list_padded_shapes(input_shapes: Sequence[Shape]) -> list[Shape]:
    """Return, in ascending order, `input_shapes` and the larger batches of them that CUDA is warmed on."""
    padded_shapes = set(input_shapes)
    for row_shape in {shape[1:] for shape in input_shapes}:
        max_listed_size = max(shape[0] for shape in input_shapes if shape[1:] == row_shape)
        max_size = compute_max_batch_size(row_shape, input_shapes)
        padded_shapes |= {(size, *row_shape) for size in GPU_BATCH_SIZES if max_listed_size < size <= max_size}
    return sorted(padded_shapes)
