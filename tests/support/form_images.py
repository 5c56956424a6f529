"""Generated forms, and the scans and photos of them that tests and benchmarks read."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import cv2
import numpy as np

from tests.support.forms import Definition, Rectangle, build_field
from tests.support.images import encode_image
from tests.support.page_images import add_printed_text, create_blank_page, draw_handwriting

FIELD_RECTANGLES: dict[str, Rectangle] = {
    "morning": (620, 220, 860, 295),
    "evening": (620, 340, 860, 415),
    "total": (620, 460, 860, 535),
    "price": (560, 580, 860, 655),
}
"""All but `price` are comb fields of three boxes."""
TABLE_X_EDGES = (260, 400, 680, 860)
TABLE_Y_EDGES = (790, 865, 975, 1050)
TABLE_RECTANGLE = (TABLE_X_EDGES[0], TABLE_Y_EDGES[0], TABLE_X_EDGES[-1], TABLE_Y_EDGES[-1])

DEFINITION: Definition = {
    "fields": [
        *(build_field(name, FIELD_RECTANGLES[name], "integer") for name in ("morning", "evening", "total")),
        build_field("price", FIELD_RECTANGLES["price"], "decimal"),
        build_field("stock", TABLE_RECTANGLE, row_count=3, column_count=3),
    ],
    "checks": ["total = morning + evening", "column_totals(stock)"],
}
VALUES = {"morning": "×42", "evening": "135", "total": "177", "price": "26.50"}
TABLE = (("12", "3450", "7"), ("30", "2005", ""), ("42", "5455", "7"))

LABELS = ("Daily count of visitors", "Morning session", "Evening session", "Both together", "Ticket price", "Stock")
OTHER_LABELS = ("Water meter, block 9", "Flat on the left", "Right-hand flat", "Sum (litres)", "Charge due", "Pipework")

SCAN_COUNT = 12
MISCOUNTED_SCAN_NUMBER = 7

_COMB_BOX_COUNT = 3
_INK_LEVEL = 50


def render_form(
    values: Mapping[str, str] = VALUES, table: Sequence[Sequence[str]] = TABLE, labels: Sequence[str] = LABELS
) -> np.ndarray:
    """Return a copy of the form of `DEFINITION`, filled in with `values` and `table`, and printed with `labels`."""
    title, *field_labels, table_label = labels
    page = add_printed_text(create_blank_page(940, 1200), title, 80, 80, size=52)
    page = add_printed_text(page, table_label, 80, 720)
    page = add_printed_text(page, " / ".join(field_labels), 80, 1110, size=24)
    for label, (name, (left, top, right, bottom)) in zip(field_labels, FIELD_RECTANGLES.items(), strict=True):
        page = add_printed_text(page, label, 80, top + 18)
        text = values.get(name, "")
        parts = [text] if name == "price" else [character.strip() for character in text.rjust(_COMB_BOX_COUNT)]
        box_width = (right - left) // len(parts)
        for index, part in enumerate(parts):
            box_left = left + index * box_width
            cv2.rectangle(page, (box_left, top), (box_left + box_width, bottom), _INK_LEVEL, 2)
            draw_handwriting(page, part, box_left + 24, top + 16)
    for x in TABLE_X_EDGES:
        cv2.line(page, (x, TABLE_Y_EDGES[0]), (x, TABLE_Y_EDGES[-1]), _INK_LEVEL, 2)
    for y in TABLE_Y_EDGES:
        cv2.line(page, (TABLE_X_EDGES[0], y), (TABLE_X_EDGES[-1], y), _INK_LEVEL, 2)
    for y, texts in zip(TABLE_Y_EDGES, table, strict=False):
        for x, text in zip(TABLE_X_EDGES, texts, strict=False):
            draw_handwriting(page, text, x + 25, y + 16)
    return page


def write_scans(directory: Path) -> list[Path]:
    """Write `SCAN_COUNT` shifted copies with `VALUES`, and return their paths. One has the wrong `total` 178."""
    directory.mkdir()
    paths = []
    for number in range(1, SCAN_COUNT + 1):
        page = render_form({**VALUES, "total": "178"} if number == MISCOUNTED_SCAN_NUMBER else VALUES, table=[])
        paths.append(directory / f"scan{number}.png")
        paths[-1].write_bytes(encode_image(np.roll(page, (number - 1, 1 - number), axis=(0, 1))))
    return paths


def photograph_page(page: np.ndarray, angle: float) -> np.ndarray:
    """Return `page` on a desk, turned clockwise by `angle` degrees, with perspective, uneven light and noise."""
    height, width = page.shape
    size = round(1.1 * np.hypot(width, height))
    corners = np.array([0, width, width + 1j * height, 1j * height])
    tilted = corners + width * np.array([0.07, -0.05 + 0.03j, 0, 0]) - complex(width, height) / 2
    turned = tilted * np.exp(1j * np.radians(angle)) + complex(size, size) / 2
    source, target = (np.column_stack([points.real, points.imag]).astype(np.float32) for points in (corners, turned))
    photo = cv2.warpPerspective(page, cv2.getPerspectiveTransform(source, target), (size, size), borderValue=90)
    noise = np.random.default_rng(0).normal(0, 3, photo.shape)
    return (cv2.GaussianBlur(photo, (0, 0), 0.8) * np.linspace(0.6, 0.95, size) + noise).clip(0, 255).astype(np.uint8)


def cover_rectangle(page: np.ndarray, rectangle: Rectangle, level: int, margin: int = 0) -> np.ndarray:
    """Return a copy of `page` with the gray `level` in `rectangle` and `margin` pixels around it."""
    left, top, right, bottom = rectangle
    covered = page.copy()
    covered[max(0, top - margin) : bottom + margin, max(0, left - margin) : right + margin] = level
    return covered
