"""Generates columns of printed amounts, in Matplotlib's fonts, which no network is trained on."""

from pathlib import Path
from typing import NamedTuple

import matplotlib
from PIL import Image, ImageDraw, ImageFont

from tests.support.images import encode_image
from training.data.rng import Rng

FONT_DIRECTORY = Path(matplotlib.get_data_path(), "fonts", "ttf")
AMOUNT_KINDS = (
    "minus before a symbol",
    "minus before a code",
    "trailing minus",
    "brackets with a currency",
    "raised cents",
    "footnote marks",
    "mixed fractions",
    "space between thousands",
)
_TEST_FONTS = ("STIXGeneral", "STIXGeneralBol", "DejaVuSerif", "cmss10", "cmr10")
_TUNING_FONTS = ("STIXGeneralItalic", "DejaVuSerif-Bold", "cmb10")
_ROW_COUNT = 5


class _Amount(NamedTuple):
    printed: str
    expected: str
    superscript: str = ""


def generate_amount_pages(kind: str, count: int, *, test: bool) -> list[tuple[bytes, list[str]]]:
    """Return `count` encoded images of a column of amounts of `kind`, each with its expected lines."""
    rng = Rng(2 * AMOUNT_KINDS.index(kind) + test)
    font_names = _TEST_FONTS if test else _TUNING_FONTS
    pages = []
    for index in range(count):
        font_name = font_names[index % len(font_names)]
        symbols = "$" if font_name.startswith("cm") else "$€£"  # The Computer Modern files have no other.
        amounts = [_sample_amount(kind, rng.choice(symbols), rng) for _ in range(_ROW_COUNT)]
        image = _render_column(amounts, FONT_DIRECTORY / f"{font_name}.ttf", rng.randint(24, 48))
        pages.append((encode_image(image), [amount.expected for amount in amounts]))
    return pages


def _sample_amount(kind: str, symbol: str, rng: Rng) -> _Amount:
    integer_part = rng.randint(1, 999)
    cents = f"{rng.randrange(100):02}"
    group = f"{rng.randrange(1000):03}"
    fraction = rng.choice(("1/2", "1/4", "3/4"))
    code = rng.choice(("CHF", "USD", "EUR", "GBP"))
    amounts = (
        _Amount(f"-{symbol}{integer_part}.{cents}", f"-{integer_part}.{cents}"),
        _Amount(f"-{code} {integer_part}.{cents}", f"-{integer_part}.{cents}"),
        _Amount(f"{integer_part},{cents}-", f"{integer_part},{cents}-"),
        _Amount(f"({symbol}{integer_part}.{cents})", f"({integer_part}.{cents})"),
        _Amount(f"{symbol}{integer_part % 100}", f"{integer_part % 100}.{cents}", cents),
        _Amount(str(integer_part), str(integer_part), rng.choice("1234")),
        _Amount(f"{integer_part % 99 + 1} {fraction}", f"{integer_part % 99 + 1}+{fraction}"),
        _Amount(f"{integer_part} {group},{cents}", f"{integer_part}{group},{cents}"),
    )
    return amounts[AMOUNT_KINDS.index(kind)]


def _render_column(amounts: list[_Amount], font_file: Path, font_size: int) -> Image.Image:
    font = ImageFont.truetype(font_file, font_size)
    superscript_font = font.font_variant(size=0.62 * font_size)
    image = Image.new("L", (14 * font_size, 2 * font_size * (len(amounts) + 1)), 250)
    draw = ImageDraw.Draw(image)
    right = 11 * font_size
    for row, amount in enumerate(amounts, 1):
        baseline = 2 * font_size * row
        draw.text((right, baseline), amount.printed, 20, font, anchor="rs")
        draw.text((right, baseline - 0.33 * font_size), amount.superscript, 20, superscript_font, anchor="ls")
    return image
