"""Builds the evaluation sets for number reading, and reads them through a server."""

import re
from collections.abc import Sequence
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any, NamedTuple

import httpx
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from app.settings import Settings
from tests.support.images import encode_image
from tests.support.printed_amounts import FONT_DIRECTORY
from training.data import public
from training.data.rng import Rng
from training.ocr import fields
from training.ocr.label_files import LabelledImage, LineCounts, score_lines

_PRINTED_FONTS = ("STIXGeneral", "STIXGeneralBol", "cmr10", "cmss10", "cmtt10")
_PRINTED_FORMATS = ("{}g", "{}kg", "{}ml", "{}l", "{}s", "{}cm", "{}oz", "${}", "{} kg", "Total {}", "Room {} is free")


class EvaluationSet(NamedTuple):
    files: list[bytes]
    labels: list[Sequence[str]]
    """The expected lines of each file."""
    digits_only: bool = True
    """Whether scoring ignores signs and spaces."""
    is_cropped: bool = False
    """Whether each image is one text line, so that RapidOCR can skip its detector."""

    def score(self, predictions: Sequence[str]) -> LineCounts:
        """Score `predictions`, the text of each file."""
        return score_lines(self.labels, predictions, digits_only=self.digits_only)


def load_labelled_set(images: Sequence[LabelledImage], *, is_cropped: bool = False) -> EvaluationSet:
    """Read the files of `images` into a set that is scored on digits only."""
    files = [image.file.read_bytes() for image in images]
    return EvaluationSet(files, [image.lines for image in images], is_cropped=is_cropped)


def generate_field_set(kind: str, count: int, *, test: bool) -> EvaluationSet:
    """Generate `count` handwritten fields of `kind`, from the test writers if `test`. Their signs are scored too."""
    samples = list(fields.generate_fields(kind, count, test=test))
    files = [encode_image(image) for image, _ in samples]
    return EvaluationSet(files, [[text] for _, text in samples], digits_only=False, is_cropped=True)


def generate_printed_set(count: int) -> EvaluationSet:
    """Generate `count` printed numbers with units or words, in Matplotlib's fonts, which no network is trained on."""
    rng = Rng(0)
    files = []
    labels: list[Sequence[str]] = []
    for _ in range(count):
        number = str(rng.randrange(10 ** rng.randint(1, 3))) + rng.choice(("", "", "", f".{rng.randrange(100)}"))
        text = rng.choice(_PRINTED_FORMATS).format(number)
        font_size = rng.randint(24, 60)
        font = ImageFont.truetype(FONT_DIRECTORY / f"{rng.choice(_PRINTED_FONTS)}.ttf", font_size)
        image = Image.new("L", (round(font.getlength(text)) + font_size, 2 * font_size), 240)
        ImageDraw.Draw(image).text((font_size / 2, font_size), text, 25, font, anchor="lm")
        files.append(encode_image(image))
        labels.append([number])
    return EvaluationSet(files, labels, is_cropped=True)


def load_negative_sets() -> dict[str, list[bytes]]:
    """Return encoded images without numbers by set title: test photos, and generated pages of printed words."""
    sources = [
        *public.load_other_photos(test=True).sources,
        *public.load_corel(test=True).sources,
        *sorted(Settings().datasets.glob("lfw/strangers/*/*.jpg"))[:150],
    ]
    # Buses are excluded because they show route numbers.
    photos = [path.read_bytes() for path in sources if isinstance(path, Path) and path.parent.name != "buses"]
    words = re.findall(r"\b[A-Za-z]+[,.:]?(?= )", " ".join(topics.values()))
    pages = []
    for page_index, font_size in enumerate(np.geomspace(16, 60, 40).astype(int).tolist()):
        page = Image.new("L", (1240, 900), 240)
        font = ImageFont.load_default(font_size)
        for row, y in enumerate(range(40, 840, 2 * font_size)):
            start = 500 * page_index + 20 * row
            ImageDraw.Draw(page).text((50, y), " ".join(words[start : start + 330 // font_size]), 30, font)
        pages.append(encode_image(page.rotate(page_index % 7 - 3, Image.Resampling.BICUBIC, fillcolor=240), "JPEG"))
    return {"Photos": photos, "Printed pages of words": pages}


def fetch_response(client: httpx.Client, file: bytes, **options: Any) -> Any:
    """Return the server's JSON response for `file`, with `options` as query parameters."""
    return client.post("/v1/digits/read", content=file, params=options).raise_for_status().json()


def fetch_texts(client: httpx.Client, files: Sequence[bytes], **options: Any) -> list[str]:
    """Return the server's text for each of `files`, with `options` as query parameters."""
    return [fetch_response(client, file, **options)["text"] for file in files]
