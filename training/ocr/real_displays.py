"""Training samples that are composed of photos of single digits of meters."""

import cv2
import numpy as np

from app.ocr.alphabet import DIGIT_HEIGHT, LINE_IMAGE_HEIGHT
from app.vision.contrast import compute_ink_strength
from app.vision.decode import Pixels
from training.data import public
from training.data.rng import Rng
from training.ocr.synthetic_lines import LineSample
from training.ocr.synthetic_pages import PAGE_SIZE, PageSample

type Meter = list[tuple[Pixels, str]]
"""The digit photos of one meter, dark on light, with their labels."""

# Fractions of a photo's height and width that its digit covers.
_DIGIT_HEIGHT_FRACTION = 0.72
_DIGIT_WIDTH_FRACTION = 0.65
_MIN_PHOTO_COUNT = 12
_MIN_CONTRAST = 25  # gray levels


def load_meters() -> list[Meter]:
    """Return the meters of `displays/digits.npz`, without the photos of low contrast or of the rarer polarity."""
    with np.load(public.get_dataset_path("displays/digits.npz")) as arrays:
        images, labels, sources = arrays["images"], arrays["labels"], arrays["sources"]
    # A digit covers less than half of its photo, so the median is nearer to the background's end of the range.
    low, median, high = np.quantile(images[:, 4:-4, 3:-3], (0.05, 0.5, 0.95), axis=(1, 2))
    is_inverted = high - median > median - low
    meters = []
    for source in np.unique(sources):
        is_source = sources == source
        is_meter_inverted = is_inverted[is_source].mean() > 0.5
        is_usable = is_source & (is_inverted == is_meter_inverted) & (high - low > _MIN_CONTRAST)
        photos = ~images[is_usable] if is_meter_inverted else images[is_usable]
        meters.append(list(zip(photos, map(str, labels[is_usable]), strict=True)))
    return [meter for meter in meters if len(meter) >= _MIN_PHOTO_COUNT]


def sample_meter_line(meter: Meter, rng: Rng) -> LineSample:
    """Return a recognizer sample of random digits of `meter`."""
    page = _compose_strip(meter, DIGIT_HEIGHT * rng.uniform(0.78, 1.05), rng)
    top = round((LINE_IMAGE_HEIGHT - len(page.image)) * rng.uniform(0.3, 0.7))
    margin = rng.randint(2, 16)
    padding = ((top, LINE_IMAGE_HEIGHT - len(page.image) - top), (margin, margin))
    image = np.pad(page.image, padding, constant_values=np.quantile(page.image, 0.65))
    return LineSample(compute_ink_strength(image), page.text, tuple((page.centers.real + margin).tolist()))


def sample_meter_page(meter: Meter, rng: Rng) -> PageSample:
    """Return a detector sample of random digits of `meter`, in either polarity."""
    page = _compose_strip(meter, rng.log_uniform(13, 48), rng)
    image = np.ascontiguousarray(page.image[:, :PAGE_SIZE])
    is_inverted = rng.sample_bernoulli(0.5)
    return page._replace(image=~image if is_inverted else image, is_inverted=is_inverted)


def _compose_strip(meter: Meter, digit_height: float, rng: Rng) -> PageSample:
    """Join random photos of `meter` at similar exposure, resized so that a digit is `digit_height` pixels tall."""
    photos, labels = zip(*rng.choices(meter, k=rng.randint(3, 7)), strict=True)
    background_level = rng.uniform(110, 230)
    contrast = rng.uniform(0.25, 0.85) * background_level
    tiles = []
    for photo in photos:
        ink_level, photo_background_level = np.quantile(photo, (0.05, 0.7))
        gain = contrast / max(photo_background_level - ink_level, _MIN_CONTRAST)
        tiles.append((photo - photo_background_level) * gain + background_level)
    height = round(digit_height / _DIGIT_HEIGHT_FRACTION)
    pitch = round(height * rng.log_uniform(0.5, 1))
    strip = np.hstack(tiles).clip(0, 255).astype(np.uint8)
    image = np.asarray(cv2.resize(strip, (pitch * len(tiles), height), interpolation=cv2.INTER_AREA), np.uint8)
    centers = pitch * (np.arange(len(tiles)) + 0.5) + 0.5j * height
    sizes = np.tile([_DIGIT_WIDTH_FRACTION * pitch, digit_height, digit_height], (len(tiles), 1))
    return PageSample(image, "".join(labels), centers, sizes)
