"""Read responses with chosen texts and boxes, so that tests of the review do not depend on what the reader sees."""

from app.vision.encode import encode_data_url, encode_jpeg
from tests.support import page_images

CHARACTER_WIDTH = 36  # pixels, about that of `draw_handwriting`
CELL_WIDTH = 190  # as in `render_table`
CELL_HEIGHT = 80
TABLE_MARGIN = 60


def build_box(x, y, width=0, height=0):
    return {"x": x, "y": y, "width": width, "height": height}


def build_line(*numbers, page=1):
    """Return a line outside the tables. Each of `numbers` is (text, left, top, column)."""
    read_numbers = [
        {
            "text": text,
            "box": build_box(left, top, CHARACTER_WIDTH * len(text), page_images.DIGIT_HEIGHT),
            "confidence": 0.9,
            "column": column,
        }
        for text, left, top, column in numbers
    ]
    box = read_numbers[0]["box"]
    return {"page": page, "text": "", "box": box, "confidence": 0.9, "numbers": read_numbers, "in_table": False}


def build_table(rows, page=1):
    """Return the table of `rows` of texts, with the boxes that `render_table` draws."""
    cells = [
        {
            "row": row,
            "column": column,
            "text": text,
            "status": "ok" if text else "empty",
            "confidence": 0.9,
            "box": build_box(
                TABLE_MARGIN + CELL_WIDTH * column, TABLE_MARGIN + CELL_HEIGHT * row, CELL_WIDTH, CELL_HEIGHT
            ),
        }
        for row, texts in enumerate(rows)
        for column, text in enumerate(texts)
    ]
    box = build_box(TABLE_MARGIN, TABLE_MARGIN, CELL_WIDTH * len(rows[0]), CELL_HEIGHT * len(rows))
    return {"page": page, "box": box, "row_count": len(rows), "column_count": len(rows[0]), "cells": cells}


def build_reading(*, lines=(), tables=(), image=None, page_count=1, angle=0):
    """Return the response for `page_count` pages whose preview is `image`, by default a blank page."""
    image = page_images.create_blank_page() if image is None else image
    height, width = image.shape
    preview = encode_data_url(encode_jpeg(image, max(image.shape)), "image/jpeg")
    pages = [
        {"page": number, "width": width, "height": height, "angle": angle, "preview": preview}
        for number in range(1, page_count + 1)
    ]
    return {
        "model": "number-reader",
        "text": "",
        "confidence": 0.9,
        "reason": None,
        "lines": list(lines),
        "tables": list(tables),
        "digits": [],
        "pages": pages,
    }


def rotate_reading(reading, image):
    """Return the response for `image` turned a quarter counterclockwise. `reading` has its lines when upright."""
    width = image.shape[1]
    for line in reading["lines"]:
        for item in (*line["numbers"], line):
            box = item["box"]
            item["box"] = build_box(box["y"], width - box["x"] - box["width"], box["height"], box["width"])
    return build_reading(lines=reading["lines"], image=image.T[::-1].copy(), angle=270)
