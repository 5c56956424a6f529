"""Synthetic images for the digit classifiers: digit shapes that the public data sets lack, clutter, and negatives."""

import numpy as np

from training.data.image_set import ImageSet
from training.data.non_digits import generate_non_digits
from training.data.pen import add_circle, add_ruled_lines, render_digit
from training.data.rng import Rng
from training.data.templates import DIGITS

_MIN_SYNTHETIC_DIGITS = 4000
_MAX_SYNTHETIC_DIGITS = 15_000


def synthesize_digit_data(images: ImageSet, seed: int) -> ImageSet | None:
    """Return synthetic digits, cluttered digits and negatives to add to `images`, labelled with its classes.

    A digit outside those classes gets the label OUT_OF_DISTRIBUTION. Returns None if any class is not a digit.
    """
    if not set(images.classes) <= DIGITS.keys():
        return None
    synthetic = generate_digits(min(_MAX_SYNTHETIC_DIGITS, _MIN_SYNTHETIC_DIGITS + len(images) // 4), seed)
    combined = images + synthetic
    # In-memory digits are all light on black, as the generators require. Files may not be.
    in_memory = combined.select([isinstance(source, np.ndarray) for source in combined.sources])
    negatives = generate_non_digits(len(synthetic), list(map(np.asarray, in_memory.sources)), seed)
    cluttered = _generate_cluttered_digits(in_memory, len(synthetic) * 2 // 3, seed)
    return images.select(np.arange(0)) + synthetic + cluttered + negatives  # a sum has its first term's classes


def generate_digits(count: int, seed: int) -> ImageSet:
    """Return `count` synthetic handwritten digits, light on black, whose labels cycle from 0 to 9."""
    rng = Rng(seed)
    names = [str(index % 10) for index in range(count)]
    return ImageSet.from_names([render_digit(name, rng) for name in names], names)


def _generate_cluttered_digits(digits: ImageSet, count: int, seed: int) -> ImageSet:
    """Return `count` random images of `digits`, each circled or between ruled lines."""
    rng = Rng(seed)
    selected = digits.select(rng.arrays.integers(len(digits), size=count))
    cluttered = [
        add_circle(image, rng) if rng.sample_bernoulli(0.4) else add_ruled_lines(image, rng)
        for image in map(np.asarray, selected.sources)
    ]
    return ImageSet(cluttered, selected.labels, selected.classes)
