"""The pre-processors, which convert an image to a model's input. Training and serving call the same objects.

Each returns one uint8 array of a fixed shape and has no learned parameters. The class and field names are stored
in model cards and published in the OpenAPI schema.
"""

from typing import Annotated, ClassVar, Literal

import cv2
import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from app.vision.abstention import AbstentionError, Reason
from app.vision.decode import Picture, Pixels
from app.vision.digits.normalize import has_multiple_digits, normalize_digit
from app.vision.digits.plain_paper import reduce_plain_scan
from app.vision.digits.strokes import DIGIT_IMAGE_SIZE
from app.vision.sift import DESCRIPTOR_LENGTH, extract_sift_and_color

_MIN_IMAGE_EDGE = 8  # pixels
_MIN_STANDARD_DEVIATION = 1  # gray levels; an image with less in every channel is blank
_MAX_ASPECT_RATIO = 9
_EdgeLength = Annotated[int, Field(ge=8, le=1024)]


class _Preprocessor(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    max_inline_pixels: ClassVar[int] = 160_000
    """The largest pixel count for which decoding and pre-processing take under a millisecond."""

    def get_abstention_reason(self, model_input: Pixels) -> Reason:
        """Return the abstention reason for `model_input`, an output of this pre-processor that the model rejected."""
        return "unfamiliar"


class Digit(_Preprocessor):
    """Extracts one handwritten digit in MNIST's format: 28 x 28, white on black."""

    kind: Literal["digit"] = "digit"
    max_inline_pixels: ClassVar[int] = 12_000

    @property
    def shape(self) -> tuple[int, ...]:
        return DIGIT_IMAGE_SIZE, DIGIT_IMAGE_SIZE

    def __call__(self, image: Picture) -> Pixels:
        return normalize_digit(image)

    def get_abstention_reason(self, model_input: Pixels) -> Reason:
        return "multiple_digits" if has_multiple_digits(model_input) else "unfamiliar"


class Scan(_Preprocessor):
    """Crops the marks on a small scan of plain paper to 28 x 28, white on black. It abstains on any other image."""

    kind: Literal["scan"] = "scan"

    @property
    def shape(self) -> tuple[int, ...]:
        return DIGIT_IMAGE_SIZE, DIGIT_IMAGE_SIZE

    def __call__(self, image: Picture) -> Pixels:
        return reduce_plain_scan(image)


class Photo(_Preprocessor):
    """Resizes the image to `side` x `side` RGB pixels, without cropping or keeping the aspect ratio."""

    kind: Literal["photo"] = "photo"
    side: _EdgeLength

    @property
    def shape(self) -> tuple[int, ...]:
        return self.side, self.side, 3

    def __call__(self, image: Picture) -> Pixels:
        return _resize_pixels(_decode_or_abstain(image, self.side), self.side, self.side)

    def resize_image(self, image: Picture) -> Pixels:
        """Like calling the pre-processor, but without abstaining on a blank or tiny `image`."""
        return _resize_pixels(image.opaque(self.side), self.side, self.side)


class Face(_Preprocessor):
    """Resizes an image that is cropped to one face to `width` x `height` gray pixels."""

    kind: Literal["face"] = "face"
    width: _EdgeLength
    height: _EdgeLength

    @property
    def shape(self) -> tuple[int, ...]:
        return self.height, self.width

    def __call__(self, image: Picture) -> Pixels:
        rgb = _decode_or_abstain(image, 2 * max(self.width, self.height))
        return _resize_pixels(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), self.width, self.height)


class SiftAndColour(_Preprocessor):
    """Rescales the image to an area of `side` x `side` pixels, and extracts SIFT descriptors and a color histogram."""

    kind: Literal["sift-colour"] = "sift-colour"
    side: _EdgeLength
    descriptors: Annotated[int, Field(ge=1, le=4096)]
    """The maximum number of descriptors."""
    dense: bool = False
    """Compute the descriptors on a regular grid instead of at detected keypoints."""
    max_inline_pixels: ClassVar[int] = 0

    @property
    def shape(self) -> tuple[int, ...]:
        return 1 + self.descriptors, DESCRIPTOR_LENGTH

    def __call__(self, image: Picture) -> Pixels:
        rgb = _decode_or_abstain(image, self.side * 4 // 5)
        aspect_ratio = min(max(rgb.shape[1] / rgb.shape[0], 1 / _MAX_ASPECT_RATIO), _MAX_ASPECT_RATIO)
        width = round(self.side * aspect_ratio**0.5)
        height = round(self.side / aspect_ratio**0.5)
        return extract_sift_and_color(_resize_pixels(rgb, width, height), self.descriptors, dense=self.dense)


type Preprocessor = Annotated[Digit | Scan | Photo | Face | SiftAndColour, Field(discriminator="kind")]


def _decode_or_abstain(image: Picture, min_edge: int) -> Pixels:
    """Return `image` as RGB pixels, downscaled to no less than `min_edge`. Abstain if it is tiny or blank."""
    rgb = image.opaque(min_edge)
    if min(image.size) < _MIN_IMAGE_EDGE:
        raise AbstentionError("too_small")
    _, standard_deviations = cv2.meanStdDev(rgb)
    if standard_deviations.max() < _MIN_STANDARD_DEVIATION:
        raise AbstentionError("blank")
    return rgb


def _resize_pixels(pixels: np.ndarray, width: int, height: int) -> Pixels:
    is_upscaling = width > pixels.shape[1] and height > pixels.shape[0]
    interpolation = cv2.INTER_LINEAR if is_upscaling else cv2.INTER_AREA
    return cv2.resize(pixels, (width, height), interpolation=interpolation).astype(np.uint8, copy=False)
