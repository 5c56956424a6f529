"""Form fields for calibration and evaluation, composed of digit scans that no network is trained on."""

from collections.abc import Callable, Iterator

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from app.runtime.sources import open_source
from app.vision.decode import Pixels
from training.data import public
from training.data.rng import Rng

_PRINTED_LABELS = ("Total:", "Amount", "No.", "Score:", "ID", "Postcode", "Qty:", "Balance")
_MISLABELLED_FILE = "0006_CH4M_number-92.png"  # A 3 labelled as 5, by a writer of the calibration split.
_CANVAS_SIZE = (2000, 200)
_CENTER_Y = 100
_BACKGROUND_LEVEL = 235
_MAX_INK_LEVEL = 215
_MIN_COMPONENT_AREA = 0.2  # relative to the largest; smaller ones are dust or the edge of the form's box


def _sample_digits(rng: Rng, min_count: int, max_count: int) -> str:
    return "".join(rng.choices("0123456789", k=rng.randint(min_count, max_count)))


FIELD_KINDS: dict[str, Callable[[Rng], str]] = {
    "decimals": lambda rng: _sample_digits(rng, 1, 3) + rng.choice(".,") + _sample_digits(rng, 1, 2),
    "dates": lambda rng: rng.choice("//.-").join(
        (f"{rng.randint(1, 28):02}", f"{rng.randint(1, 12):02}", str(rng.randint(1950, 2030)))
    ),
    "phone numbers": lambda rng: "-".join(_sample_digits(rng, count, count) for count in (3, 3, 4)),
    "rows": lambda rng: " ".join(_sample_digits(rng, 2, 3) for _ in range(3)),
    "circled": lambda rng: _sample_digits(rng, 1, 2),
    "labelled": lambda rng: _sample_digits(rng, 2, 5),
}
"""The text sampler for each kind of field. A kind's index is its random seed."""


def generate_fields(kind: str, count: int, *, test: bool) -> Iterator[tuple[Pixels, str]]:
    """Yield `count` pairs of a grayscale image and its text, for `kind` in `FIELD_KINDS`.

    Each field uses the scans of one writer, from the test split if `test` and from the calibration split otherwise.
    """
    scans = public.load_digit_scans(test=test)
    rng = Rng(list(FIELD_KINDS).index(kind))
    scans_by_writer: dict[str, dict[str, list[Pixels]]] = {}
    for path, label in zip(scans.sources, scans.labels, strict=True):
        file_name = getattr(path, "name", "")
        if file_name != _MISLABELLED_FILE:
            scans_by_digit = scans_by_writer.setdefault(file_name.split("_")[0], {})
            scans_by_digit.setdefault(scans.classes[label], []).append(_crop_to_ink(open_source(path).opaque(200)))
    for _ in range(count):
        text = FIELD_KINDS[kind](rng)
        yield _render_field(text, kind, rng.choice(list(scans_by_writer.values())), rng), text


def _crop_to_ink(scan: Pixels) -> Pixels:
    """Convert the RGB `scan` to grayscale, and crop it to its large connected components."""
    gray = cv2.cvtColor(scan, cv2.COLOR_RGB2GRAY)
    mask = cv2.dilate((gray < _MAX_INK_LEVEL).astype(np.uint8), np.ones((7, 7)))
    components = cv2.connectedComponentsWithStats(mask)[2][1:]  # rows of left, top, width, height, area
    areas = components[:, cv2.CC_STAT_AREA]
    components = components[areas > _MIN_COMPONENT_AREA * areas.max()]
    left, top = components[:, :2].min(axis=0) + 2
    right, bottom = (components[:, :2] + components[:, 2:4]).max(axis=0) - 2
    return np.asarray(gray[top:bottom, left:right], np.uint8)


def _render_field(text: str, kind: str, scans_by_digit: dict[str, list[Pixels]], rng: Rng) -> Pixels:
    """Paste a scan for each digit of `text`, and draw its signs and the label or circle that `kind` needs."""
    digit_height = int(np.median([len(scan) for scans in scans_by_digit.values() for scan in scans]))
    ink_level = rng.randint(40, 120)
    stroke_width = rng.randint(2, 3)
    canvas = Image.new("L", _CANVAS_SIZE, 255)
    draw = ImageDraw.Draw(canvas)
    baseline = _CENTER_Y + digit_height // 2
    left = 50
    if kind == "labelled":
        font = ImageFont.load_default(int(digit_height * rng.uniform(0.55, 0.9)))
        label = rng.choice(_PRINTED_LABELS)
        draw.text((20, baseline), label, 30, font, anchor="ls")
        left = 20 + int(font.getlength(label) + digit_height * rng.uniform(0.5, 1))
    gap = digit_height * rng.uniform(0.1, 0.35)
    x = left
    for character in text:
        if character.isdigit():
            scan = rng.choice(scans_by_digit[character])
            top = _CENTER_Y - len(scan) // 2 + rng.randint(-3, 3)
            canvas.paste(0, (x, top), Image.fromarray(255 - scan))
            x += scan.shape[1]
        else:
            x += _draw_sign(draw, character, x, baseline, digit_height, ink_level, stroke_width, rng)
        x += round(gap * rng.uniform(0.6, 1.4) * (0.6 if character in ".," else 1))
    right = x - round(gap)
    if kind == "labelled":
        draw.line((left - 15, baseline + 8, right + 30, baseline + 8), 30, 2)
    if kind == "circled":
        margin = 18 + (right - left) // 8
        y_radius = digit_height * rng.uniform(0.85, 1.15)
        bounds = (left - margin, _CENTER_Y - y_radius, right + margin, _CENTER_Y + y_radius)
        draw.ellipse(bounds, outline=ink_level, width=stroke_width)
    cropped = np.asarray(canvas)[20:-20, : right + 50].astype(np.float32)
    blurred = cv2.GaussianBlur(cropped, (0, 0), 0.6) * (_BACKGROUND_LEVEL / 255)
    return np.asarray((blurred + rng.arrays.normal(0, 2, blurred.shape)).clip(0, 255), np.uint8)


def _draw_sign(
    draw: ImageDraw.ImageDraw, sign: str, x: int, y: int, digit_height: int, ink_level: int, stroke_width: int, rng: Rng
) -> int:
    """Draw `sign` with its left edge at `x` and its baseline at `y`, and return its width in pixels."""
    if sign == " ":
        return round(digit_height * rng.uniform(0.8, 1.5))
    if sign == ".":
        draw.ellipse((x, y - 2 * stroke_width - 1, x + 2 * stroke_width - 1, y - 2), ink_level)
        return 2 * stroke_width
    strokes = {",": (0.2j, 0.1 - 0.08j), "-": (-0.45j, 0.4 - 0.47j), "/": (0.1j, rng.uniform(0.3, 0.5) - 1.1j)}
    endpoints = [(x + digit_height * point.real, y + digit_height * point.imag) for point in strokes[sign]]
    draw.line(endpoints, ink_level, stroke_width)
    return round(digit_height * strokes[sign][1].real)
