"""Generates the images in `samples/`, so that no data set is redistributed. `python -m training.samples` needs ORL."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image
from sklearn.decomposition import PCA

from app.runtime.sources import open_source
from app.vision.decode import Pixels
from training.data import public
from training.data.pen import render_digit
from training.data.rng import Rng
from training.ocr.assets import load_builtin_glyphs
from training.ocr.handwriting import Ink, TextDrawing, WriterStyle
from training.ocr.rendering import render_reflectance, simulate_capture
from training.ocr.rows import build_segment

_BACKGROUND_COLOR = np.array([246, 243, 234])
_INK_COLOR = np.array([32, 52, 150])
_TABLE_CELLS = (("12", "305", "7.50"), ("", "48", "9.25"), ("260", "", "33.00"))
_TABLE_DIGIT_HEIGHT = 36  # pixels
_HORIZON_ROW = 100
# The color at each position between the horizon (0) and the waterline (1), and beyond it.
_SHORE_COLORS = {
    0: (20, 85, 150),
    0.5: (35, 160, 185),
    0.85: (125, 205, 200),
    0.95: (250, 252, 250),
    1.02: (190, 170, 135),
    1.3: (228, 208, 170),
}


def render_number(text: str) -> Pixels:
    """Return an RGB image of the digits in `text`, handwritten in blue ink."""
    rng = Rng(12)
    digits = [
        render_digit(digit, rng, template_index=0, stroke_width=4, max_fading=0, size=160)[:, 12:-12] for digit in text
    ]
    coverage = np.hstack(digits)[..., None] / 255
    return np.asarray(_BACKGROUND_COLOR + coverage * (_INK_COLOR - _BACKGROUND_COLOR), np.uint8)


def render_table() -> Pixels:
    """Return a simulated, slightly rotated photo of a handwritten table with three rows and two empty cells."""
    rng = Rng(0)
    style = WriterStyle(load_builtin_glyphs(), rng)
    # Points are complex numbers in digit heights. A cell is 6 wide and 2.2 high.
    inks = [
        ink
        for row_index, row in enumerate(_TABLE_CELLS)
        for column_index, text in enumerate(row)
        if text
        for ink in style.write(text).transform(6 * column_index + 0.7 + 2.2j * row_index).inks
    ]
    grid_lines = [build_segment(1j * y, 18 + 1j * y) for y in 2.2 * np.arange(4) - 1.1]
    grid_lines += [build_segment(x - 1.1j, x + 5.5j) for x in (0, 6, 12, 18)]
    table = TextDrawing.from_inks([*inks, Ink.from_strokes(grid_lines, 0.04, 0.6, is_printed=True)])
    page = table.transform(50 + 115j, _TABLE_DIGIT_HEIGHT * np.exp(-0.05j))
    return simulate_capture(
        render_reflectance(page.inks, (370, 760), _TABLE_DIGIT_HEIGHT, rng), _TABLE_DIGIT_HEIGHT, rng
    )


def render_face() -> Pixels:
    """Return the mean of one ORL person's training images, reconstructed from 60 principal components."""
    faces = public.load_orl(test=False)
    vectors = np.array([open_source(source).decode(92).ravel() for source in faces.sources], float)
    pca = PCA(60, random_state=0).fit(vectors)
    mean = vectors[faces.labels == faces.classes.index("s12")].mean(axis=0, keepdims=True)
    return np.asarray(pca.inverse_transform(pca.transform(mean)).reshape(112, 92).clip(0, 255), np.uint8)


def render_beach() -> Pixels:
    """Return a 384 x 256 RGB image of sky, sea, surf and sand, made of color gradients and noise."""
    generator = np.random.default_rng(0)
    rows, columns = np.indices((256, 384))

    def sample_noise(grid_width: int, grid_height: int) -> np.ndarray:
        return cv2.resize(generator.normal(size=(grid_height, grid_width)), (384, 256), interpolation=cv2.INTER_CUBIC)

    def map_gradient(position: np.ndarray, stops: dict[float, tuple[int, int, int]]) -> np.ndarray:
        return np.dstack([np.interp(position, list(stops), channel) for channel in zip(*stops.values(), strict=True)])

    cloud_noise = sample_noise(7, 12) + sample_noise(20, 30) / 2 + sample_noise(60, 70) / 4
    clouds = (cloud_noise - 0.7).clip(0, 1)[..., None] * 0.8
    sky = map_gradient(rows, {0: (70, 135, 215), _HORIZON_ROW: (180, 212, 238)}) * (1 - clouds) + 250 * clouds
    shore = (rows - _HORIZON_ROW) / (55 + 0.16 * columns + 3 * sample_noise(9, 8) + 1.5 * sample_noise(50, 60))
    texture = np.where(shore < 1, 7 * sample_noise(50, 200), 4 * sample_noise(90, 130)) + 2 * sample_noise(384, 256)
    ground = map_gradient(shore, _SHORE_COLORS) + texture[..., None]
    return np.asarray(np.where(rows[..., None] < _HORIZON_ROW, sky, ground).clip(0, 255), np.uint8)


if __name__ == "__main__":
    images = {
        "seven.png": render_number("2027")[:, -136:],
        "number.png": render_number("2027"),
        "table.jpg": render_table(),
        "face.png": render_face(),
        "beach.jpg": render_beach(),
    }
    for name, pixels in images.items():
        Image.fromarray(pixels).save(Path(__file__).parents[1] / "samples" / name, quality=90)
