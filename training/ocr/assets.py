"""Loads the glyphs and photos from which synthetic samples are rendered."""

import cv2
import numpy as np
import skimage.data

from app.runtime.sources import open_source
from app.vision.decode import Picture, Pixels
from training.data import public
from training.ocr import fonts
from training.ocr.glyphs import GlyphLibrary, trace_font

_MNIST_GLYPH_COUNT = 30_000
_SKIMAGE_PHOTOS = ("astronaut", "brick", "camera", "chelsea", "coffee", "coins", "grass", "gravel", "rocket")
_SKIMAGE_REPEAT_COUNT = 6
_CIFAR_MOSAIC_COUNT = 120  # of 8 x 8 images
# The simplest characters, which most resemble digits, and a sample of the common characters of GB 2312.
_CHINESE_CHARACTERS = "国一二三四五六七八九十人口日月年号分名计元大小上下中不了个工川山千万可也子乙之" + bytes(
    byte for row in range(0xB0, 0xD7) for cell in range(0xA1, 0xFF, 16) for byte in (row, cell)
).decode("gb2312")


def load_all_glyphs() -> GlyphLibrary:
    """Trace the glyphs of the handwriting data sets and the installed fonts."""
    glyphs = GlyphLibrary()
    mnist = public.load_mnist(test=False).select(np.arange(_MNIST_GLYPH_COUNT))
    for scans in (mnist, *map(public.load_character_set, (*public.PEN_DIGITS, "emnist-letters"))):
        glyphs.add_scans(map(np.asarray, scans.sources), (scans.classes[label] for label in scans.labels))
    regular_files = [file for file in fonts.list_font_files(fonts.HANDWRITING_FAMILIES) if "400-normal" in file.name]
    glyphs.handwriting_fonts = [trace_font(file, is_outline=False) for file in regular_files]
    glyphs.print_fonts = [trace_font(file, is_outline=True) for file in fonts.list_font_files(fonts.PRINT_FAMILIES)]
    glyphs.chinese_fonts = [
        trace_font(file, is_outline=True, characters=_CHINESE_CHARACTERS)
        for file in fonts.list_font_files(fonts.CHINESE_FAMILIES, "chinese-simplified")
    ]
    glyphs.foreign_numeral_fonts = [
        trace_font(file, is_outline=True, characters=numerals)
        for family, (subset, numerals) in fonts.FOREIGN_NUMERAL_FAMILIES.items()
        for file in fonts.list_font_files([family], subset)
    ]
    return glyphs


def load_builtin_glyphs() -> GlyphLibrary:
    """Return a library that needs no download: Pillow's default font, with the stroke templates for handwriting."""
    return GlyphLibrary(print_fonts=[trace_font(None, is_outline=True)])


def load_negative_photos() -> list[Pixels]:
    """Return grayscale training photos without numbers. Buses and trucks are excluded, since they often show some."""
    corel = public.load_corel(test=False)
    corel = corel.select(corel.labels != corel.classes.index("buses"))
    photos = [open_source(source).opaque(256) for source in corel.sources]
    photos += [open_source(source).opaque(112) for source in public.load_orl(test=False).sources[::4]]
    photos += _SKIMAGE_REPEAT_COUNT * [
        Picture.from_pixels(getattr(skimage.data, name)()).opaque(400) for name in _SKIMAGE_PHOTOS
    ]
    cifar = public.load_cifar10(test=False)
    tiles = np.array(cifar.select(cifar.labels != cifar.classes.index("truck")).sources[: 64 * _CIFAR_MOSAIC_COUNT])
    photos += list(tiles.reshape(-1, 8, 8, 32, 32, 3).swapaxes(2, 3).reshape(-1, 256, 256, 3))
    return [np.asarray(cv2.cvtColor(photo, cv2.COLOR_RGB2GRAY), np.uint8) for photo in photos]
