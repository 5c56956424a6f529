"""Images without text: photo crops, line drawings derived from them, geometric objects and textures."""

import cv2
import numpy as np

from app.vision.decode import Pixels
from training.data.rng import Rng
from training.ocr import rendering
from training.ocr.texts import choose_weighted

_KIND_WEIGHTS = {"photo": 5, "drawing": 1.5, "objects": 1.5, "texture": 2}


def synthesize_negative_image(photos: list[Pixels], shape: rendering.Shape, rng: Rng) -> Pixels:
    """Return a random grayscale image of `shape` (H, W) without text, using the grayscale `photos`."""
    image = _sample_crop(rng.choice(photos), shape, rng)
    kind = choose_weighted(_KIND_WEIGHTS, rng)
    if kind == "drawing":
        image = _convert_to_line_drawing(image, rng)
    elif kind == "objects":
        image = _draw_objects(image, _sample_crop(rng.choice(photos), shape, rng), rng)
    elif kind == "texture":
        image = _synthesize_texture(shape, rng)
    return np.asarray(~image if rng.sample_bernoulli(0.2) else image, np.uint8)


def _sample_crop(photo: Pixels, shape: rendering.Shape, rng: Rng) -> rendering.Plane:
    """Crop `shape` from `photo` at a random position, scale and rotation."""
    center = np.array([rng.uniform(0.15, 0.85) * edge for edge in photo.shape[::-1]])
    scale = rng.log_uniform(0.2, 2)
    while scale < 0.6:  # Downscale first, to avoid aliasing.
        photo = np.asarray(cv2.pyrDown(photo), np.uint8)
        center /= 2
        scale *= 2
    matrix = cv2.getRotationMatrix2D(center.tolist(), rng.choice((0, 0, 90, rng.uniform(0, 360))), scale)
    matrix[:, 2] += np.array(shape[::-1]) / 2 - center
    return cv2.warpAffine(photo, matrix, shape[::-1], borderMode=cv2.BORDER_REFLECT)


def _convert_to_line_drawing(image: rendering.Plane, rng: Rng) -> rendering.Plane:
    """Posterize `image` and outline its regions."""
    regions = cv2.GaussianBlur(image, (0, 0), rng.uniform(1.2, 3.5)) // rng.randint(40, 90)
    line_width = rng.choice((2, 2, 3))
    is_edge = cv2.morphologyEx(regions, cv2.MORPH_GRADIENT, np.ones((line_width, line_width), np.uint8)) > 0
    fill = np.full_like(image, 255) if rng.sample_bernoulli(0.5) else 255 - regions * rng.randint(5, 25)
    return cv2.GaussianBlur(np.where(is_edge, rng.randint(0, 90), fill).astype(np.uint8), (0, 0), 0.7)


def _synthesize_texture(shape: rendering.Shape, rng: Rng) -> rendering.Plane:
    """Return a surface that resembles leather, cloth, wood or stone."""
    x_stretch = rng.choice((1, 1, 1, rng.uniform(1, 6)))
    grain = rendering.sample_noise((shape[0], round(shape[1] / x_stretch)), rng.log_uniform(2, 12), rng)
    relief: rendering.Plane = cv2.resize(grain, shape[::-1], interpolation=cv2.INTER_CUBIC)
    if rng.sample_bernoulli(0.7):  # creases
        relief = np.minimum(np.abs(relief), rng.uniform(0.3, 1.5))
    if rng.sample_bernoulli(0.6):  # directional lighting
        relief = relief - np.roll(relief, (rng.randint(1, 2), rng.randint(-1, 1)), (0, 1))
    relief = cv2.GaussianBlur((relief - relief.mean()) / (relief.std() + 1e-6), (0, 0), rng.uniform(0.3, 1))
    brightness = rng.log_uniform(20, 180)
    shading = 0.25 * rendering.sample_noise(shape, 90, rng) + rng.log_uniform(0.06, 0.6) * relief
    return np.asarray((brightness * np.exp(shading)).clip(0, 255), np.uint8)


def _draw_objects(background: rendering.Plane, texture: rendering.Plane, rng: Rng) -> rendering.Plane:
    """Draw ellipses, wheels and polygon clusters filled with `texture`, on `background` or on a uniform one."""
    height, width = background.shape
    mask = np.zeros_like(background)
    hubs = []
    for _ in range(rng.randint(1, 2 + background.size // 4000)):
        center = rng.randrange(width), rng.randrange(height)
        radius = rng.log_uniform(6, 34)
        if rng.sample_bernoulli(0.45):
            axes = round(radius), round(radius * rng.choice((1, 1, rng.uniform(0.4, 1))))
            cv2.ellipse(mask, center, axes, rng.uniform(0, 180), 0, 360, 255, -1, cv2.LINE_AA)
            hub_radius = round(radius * rng.uniform(0.1, 0.9))
            if axes[0] == axes[1]:
                hubs.append((center, hub_radius))
        else:
            for _ in range(rng.randint(2, 5)):
                corners = (rng.arrays.normal(0, 0.6 * radius, (4, 2)) + np.array(center)).astype(np.int32)
                cv2.fillConvexPoly(mask, cv2.convexHull(corners), 255, cv2.LINE_AA)
    foreground = cv2.convertScaleAbs(texture, alpha=rng.uniform(0.2, 1), beta=rng.uniform(0, 60))
    for center, hub_radius in hubs:
        cv2.circle(foreground, center, hub_radius, rng.randint(0, 200), rng.choice((-1, 1, 2)), cv2.LINE_AA)
    if rng.sample_bernoulli(0.6):
        background = np.full_like(background, rng.randint(170, 255))
    alpha = mask.astype(np.float32) / 255
    return cv2.GaussianBlur(cv2.blendLinear(foreground, background, alpha, 1 - alpha), (0, 0), rng.uniform(0.4, 1))
