"""Draws library faces in rows with their ids, because a path does not say which face of a photo is meant."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageFont

from app.people.library.records import FaceGroup, LibraryFace
from app.people.library.store import Library
from app.people.reembedding import decode_stored_crop
from app.vision.faces import FACE_CROP_SIZE

_MAX_ROW_COUNT = 40
_COLUMN_COUNT = 6
_MARGIN = 12
_HEADING_FONT_SIZE = 18
_CAPTION_FONT_SIZE = 12
_CELL_WIDTH = FACE_CROP_SIZE + _MARGIN


class SheetRow(NamedTuple):
    heading: str
    faces: Sequence[LibraryFace]


def arrange_groups(groups: Sequence[FaceGroup]) -> list[SheetRow]:
    """Return a row with the best faces of each of `groups`."""
    return [SheetRow(f"Group {group['group']}, size {group['size']}", group["faces"]) for group in groups]


def arrange_faces(faces: Sequence[LibraryFace]) -> list[SheetRow]:
    """Return rows with all of `faces`."""
    return [SheetRow("", row_faces) for row_faces in itertools.batched(faces, _COLUMN_COUNT, strict=False)]


def write_contact_sheets(library: Library, rows: Sequence[SheetRow], path: Path) -> list[Path]:
    """Draw `rows` into the image file `path`, and return the files. Further sheets get `-2`, `-3` in their names."""
    paths = []
    for number, sheet_rows in enumerate(itertools.batched(rows, _MAX_ROW_COUNT, strict=False), 1):
        paths.append(path if number == 1 else path.with_stem(f"{path.stem}-{number}"))
        _draw_sheet(library, sheet_rows).save(paths[-1], quality=90)
    return paths


def _draw_sheet(library: Library, rows: Sequence[SheetRow]) -> Image.Image:
    heading_height = _HEADING_FONT_SIZE + _MARGIN // 2 if rows[0].heading else 0
    row_height = heading_height + FACE_CROP_SIZE + _CAPTION_FONT_SIZE + 2 * _MARGIN
    sheet = Image.new("RGB", (_MARGIN + _COLUMN_COUNT * _CELL_WIDTH, _MARGIN + len(rows) * row_height), "white")
    canvas = ImageDraw.Draw(sheet)
    heading_font, caption_font = map(ImageFont.load_default, (_HEADING_FONT_SIZE, _CAPTION_FONT_SIZE))
    for row_index, row in enumerate(rows):
        row_top = _MARGIN + row_index * row_height
        crop_top = row_top + heading_height
        canvas.text((_MARGIN, row_top), row.heading, "black", heading_font)
        for column_index, face in enumerate(row.faces):
            left = _MARGIN + column_index * _CELL_WIDTH
            crop = decode_stored_crop(library.get_crop(face["face_id"]))
            if crop is not None:
                sheet.paste(Image.fromarray(crop), (left, crop_top))
            canvas.text((left, crop_top + FACE_CROP_SIZE), face["face_id"], "black", caption_font)
    return sheet
