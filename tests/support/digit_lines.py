"""Renders lines of synthetic digits."""

import numpy as np

from tests.support import digit_images
from tests.support.images import compose_digit_line


def render_digit_line(text, seed=0, **options):
    """Return an RGB image of the digits in `text` on one line. `seed` seeds the random layout."""
    glyphs = [
        digit_images.blend_ink(digit_images.render_digit_coverage(digit, size=80), digit_images.BLUE) for digit in text
    ]
    return compose_digit_line(glyphs, np.random.default_rng(seed), **options)
