"""Runs the detector and recognizer models."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from app.ocr.alphabet import ALPHABET, FRAME_WIDTH
from app.ocr.detector import STRIDE
from app.ocr.line_batches import group_by_width, stack_line_images
from app.runtime.card import AnyCard, ReaderCard
from app.runtime.model import Model
from app.runtime.runner import Array
from app.vision.contrast import NEUTRAL_CONTRAST
from app.vision.decode import Pixels


@dataclass(frozen=True)
class OcrNetworks:
    """A recognizer model and the detector model that its card names."""

    detector: Model[AnyCard]
    recognizer: Model[ReaderCard]

    def run_detector(self, image: Pixels) -> Array:
        """Return the output maps for `image`, without the runner's padding. This is a `DetectorFunction`."""
        height, width = image.shape
        maps = self.detector.run(image[None], NEUTRAL_CONTRAST)[0]
        return np.asarray(maps[0, :, : height // STRIDE, : width // STRIDE])

    def run_recognizer(self, line_images: Sequence[Pixels]) -> list[Array]:
        """Return the frames for each of `line_images`, without padding. This is a `RecognizerFunction`."""
        widths = [image.shape[1] for image in line_images]
        frames = [np.zeros((width // FRAME_WIDTH, len(ALPHABET)), np.float32) for width in widths]
        for group in group_by_width(widths):
            for indices in itertools.batched(group, self._get_max_batch_size(widths[group[-1]]), strict=False):
                batch = stack_line_images([line_images[index] for index in indices], widths[indices[-1]])
                for index, output in zip(indices, self.recognizer.run(batch)[0], strict=False):
                    # A model from an earlier release lacks the last classes.
                    frames[index][:, : output.shape[1]] = output[: len(frames[index])]
        return frames

    def _get_max_batch_size(self, width: int) -> int:
        """Return the most line images of `width` pixels that fit one of the input shapes in the recognizer's card."""
        shapes = self.recognizer.card.input_shapes
        return max((batch_size for batch_size, _, max_width in shapes if max_width >= width), default=1)
