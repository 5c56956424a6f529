"""Synthetic negatives: images that a digit classifier must reject."""

from collections.abc import Callable, Sequence

import cv2
import numpy as np
from numpy.random import Generator
from sklearn.datasets import load_sample_images

from app.vision.decode import Pixels
from training.data.image_set import OUT_OF_DISTRIBUTION, ImageSet
from training.data.pen import CANVAS_SIZE, add_circle, add_ruled_lines, distort_template, render_curves, render_digit
from training.data.rng import Rng
from training.data.templates import ARROWS_AND_STARS, CAPITALS, interpolate_spline


def generate_non_digits(count: int, digits: Sequence[Pixels], seed: int) -> ImageSet:
    """Return `count` images with the label OUT_OF_DISTRIBUTION.

    They show symbols, letters, scribbles, blobs, noise, photos, silhouettes, empty ruled lines, and numbers composed
    of `digits`, which are light on black.
    """
    rng = Rng(seed)
    photos = load_sample_images().images

    def render_template(template: str, degrees: float) -> Pixels:
        return render_curves(distort_template(template, rng, degrees), rng)

    def compose_pair() -> Pixels:
        return _compose_number(rng.choices(digits, k=2), rng.arrays)

    # The generators are used in turn, so a repeated one has a greater weight.
    generators: list[Callable[[], Pixels]] = [
        lambda: render_template(rng.choice(ARROWS_AND_STARS), 90 * rng.randrange(4) + rng.gauss(0, 12)),
        lambda: render_template(rng.choice(CAPITALS), rng.gauss(0, 5)),
        lambda: _render_scribble(rng),
        lambda: _render_blobs(rng.arrays),
        *[lambda: _render_noise(rng)] * 3,
        *[lambda: _crop_photo(photos, rng.arrays)] * 2,
        *[lambda: _render_silhouette(rng.arrays)] * 2,
        lambda: add_ruled_lines(np.zeros((CANVAS_SIZE, CANVAS_SIZE), np.uint8), rng, min_line_count=2),
        compose_pair,
        lambda: add_circle(compose_pair(), rng),
        lambda: _compose_number([render_digit(str(rng.randrange(10)), rng) for _ in range(2)], rng.arrays),
        lambda: _compose_number(rng.choices(digits, k=rng.randint(2, 3)), rng.arrays),
    ]
    images = [generators[index % len(generators)]() for index in range(count)]
    return ImageSet(images, np.full(count, OUT_OF_DISTRIBUTION), ())


def _render_scribble(rng: Rng) -> Pixels:
    stroke_count = rng.randint(1, 4)
    points_per_stroke = 2 + 10 // stroke_count
    curves = [
        interpolate_spline(rng.arrays.uniform(-5, 5, 2 * points_per_stroke).view(complex)) for _ in range(stroke_count)
    ]
    return render_curves(curves, rng)


def _render_noise(rng: Rng) -> Pixels:
    """Return uniform, Gaussian or binary noise, in gray or color.

    Pre-processing rejects most noise. What reaches the model resembles a blob or a ring.
    """
    size = rng.choice((28, 28, rng.randint(12, 64)))
    shape = (size, size, *rng.choice(((), (), (3,))))
    samplers = (
        lambda: rng.arrays.uniform(0, rng.choice((64, 256, 256)), shape),
        lambda: rng.arrays.normal(rng.choice((0, 255, rng.uniform(0, 255))), rng.uniform(15, 120), shape),
        lambda: 255.0 * (rng.arrays.random(shape) < rng.uniform(0.05, 0.95)),
    )
    noise: np.ndarray = rng.choice(samplers)()
    if rng.sample_bernoulli(0.25):
        noise = cv2.resize(noise, None, fx=3, fy=3, interpolation=rng.choice((cv2.INTER_NEAREST, cv2.INTER_CUBIC)))
    return np.asarray(noise.clip(0, 255), np.uint8)


def _render_blobs(generator: Generator) -> Pixels:
    """Return thresholded multi-scale noise, which resembles a photo whose dark regions were extracted as ink."""
    decay = generator.uniform(0, 0.8)
    field = sum(
        cv2.resize(generator.normal(size=(grid_size, grid_size)), (48, 48), interpolation=cv2.INTER_CUBIC)
        / grid_size**decay
        for grid_size in (4, 8, 16, 32)
    )
    field = np.asarray(field) / np.std(field) - generator.uniform(-0.7, 1.2)
    blobs = (field * generator.uniform(80, 300)).clip(0, 255).astype(np.uint8)
    polygon_mask = np.zeros_like(blobs)
    cv2.fillPoly(polygon_mask, [generator.integers(-10, 58, (7, 2)).astype(np.int32)], 1)
    return np.pad(blobs * polygon_mask if generator.random() < 0.6 else blobs, 10)


def _crop_photo(photos: Sequence[Pixels], generator: Generator) -> Pixels:
    """Return a random crop of one of scikit-learn's sample `photos` (CC BY 2.0, by danielbuechele and vultilion)."""
    photo = photos[int(generator.integers(len(photos)))]
    height, width = generator.integers(40, 420, 2)
    top, left = generator.integers(0, (photo.shape[0] - height, photo.shape[1] - width))
    crop = cv2.resize(photo[top : top + height, left : left + width], (96, 64), interpolation=cv2.INTER_AREA)
    return np.ascontiguousarray(np.rot90(crop, generator.choice([0, 0, 1, 2])), np.uint8)


def _render_silhouette(generator: Generator) -> Pixels:
    """Return an ellipse with triangular limbs, or overlapping rectangles, like an object on a plain background."""
    canvas = np.zeros((CANVAS_SIZE, CANVAS_SIZE), np.uint8)
    center = CANVAS_SIZE // 2
    if generator.random() < 0.6:
        axes = generator.integers((9, 5), (22, 14)).tolist()
        cv2.ellipse(canvas, (center, center), axes, generator.normal(0, 30), 0, 360, 255, -1)
        for _ in range(generator.integers(0, 7)):
            base = center + generator.normal(0, 4, 2)
            triangle = [*(base + generator.normal(0, 4, (2, 2))), center + generator.uniform(-32, 32, 2)]
            cv2.fillConvexPoly(canvas, np.array(triangle, np.int32), 255)
    else:
        for left, top, width, height in generator.integers((6, 16, 4, 2), (40, 44, 34, 20), (5, 4)).tolist():
            canvas[top : top + height, left : left + width] = generator.integers(120, 256)
    texture = cv2.resize(generator.normal(0.85, generator.uniform(0, 0.3), (18, 18)), canvas.shape).clip(0, 1)
    return np.asarray(canvas * texture, np.uint8)


def _compose_number(digits: Sequence[Pixels], generator: Generator) -> Pixels:
    """Return `digits` side by side, with random heights and gaps. Wide digits may overlap."""
    canvas = np.zeros((64, 64 * len(digits)), np.uint8)
    left = 8
    for digit in digits:
        x, y, ink_width, ink_height = cv2.boundingRect(digit)
        height = int(generator.integers(32, 42))
        width = min(max(4, ink_width * height // ink_height), 48)
        top = 10 + int(generator.integers(-3, 4))
        region = canvas[top : top + height, left : left + width]
        np.maximum(region, cv2.resize(digit[y : y + ink_height, x : x + ink_width], (width, height)), out=region)
        left += width + int(generator.integers(-3, 8) if width > 14 else generator.integers(4, 14))
    return canvas[:, : left + 12]
