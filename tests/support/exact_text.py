"""Scores the exact text of lines, signs and points included, and loads the sets that are scored so."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import NamedTuple

from tests.support.printed_amounts import AMOUNT_KINDS, generate_amount_pages
from training.data import public
from training.ocr import real_datasets
from training.ocr.label_files import LabelledImage, read_labels

_MIXED_FRACTION = re.compile(r"(?:(\d+)\+)?(\d+/[1-9]\d*)")


class LineOutcomes(NamedTuple):
    """Counts of expected lines. `wrong_count` also counts invented lines, so the sum may exceed `expected_count`."""

    expected_count: int
    right_count: int
    wrong_count: int
    missed_count: int

    def __str__(self) -> str:
        return " / ".join(f"{100 * count / self.expected_count:.1f}" for count in self[1:])


class ExactSet(NamedTuple):
    samples: list[tuple[bytes, Sequence[str]]]
    """Each encoded image, with its expected lines."""
    normalize: Callable[[str], str] = str
    """Converts a predicted line to the notation of the labels."""

    @property
    def files(self) -> list[bytes]:
        return [file for file, _ in self.samples]

    def score(self, predictions: Sequence[str]) -> LineOutcomes:
        """Score `predictions`, the text of each file. A line is missed if no wrong or flagged line stands for it."""
        expected_count = right_count = wrong_count = missed_count = 0
        for (_, expected_lines), text in zip(self.samples, predictions, strict=True):
            expected = Counter(expected_lines)
            confident = Counter(self.normalize(line) for line in text.splitlines() if "?" not in line)
            expected_count += expected.total()
            right_count += (expected & confident).total()
            wrong_count += (confident - expected).total()
            missed_count += max(0, expected.total() - len(text.splitlines()))
        return LineOutcomes(expected_count, right_count, wrong_count, missed_count)


def load_handwritten_pages() -> ExactSet:
    """Return the phone photos and tally forms."""
    return ExactSet(_read_samples(read_labels(public.get_handwriting_path("pages"))))


def load_lcd_readings(*, test: bool) -> ExactSet:
    """Return the odd half of the meter displays if `test`, and the even half otherwise."""
    return ExactSet(_read_samples(real_datasets.load_lcd_readings(test=test)))


def load_half_marks(*, test: bool) -> ExactSet:
    """Return the odd half of the teachers' marks if `test`, and the even half otherwise. Their labels are values."""
    images = sorted(read_labels(public.get_handwriting_path("half-marks")))
    return ExactSet(_read_samples(images[test::2]), _convert_fraction_to_decimal)


def generate_printed_amounts(pages_per_kind: int, *, test: bool) -> ExactSet:
    """Return columns of printed amounts of every kind, in the test fonts if `test` and in others otherwise."""
    return ExactSet([page for kind in AMOUNT_KINDS for page in generate_amount_pages(kind, pages_per_kind, test=test)])


def _read_samples(images: list[LabelledImage]) -> list[tuple[bytes, Sequence[str]]]:
    return [(image.file.read_bytes(), image.lines) for image in sorted(images)]


def _convert_fraction_to_decimal(line: str) -> str:
    match = _MIXED_FRACTION.fullmatch(line)
    return str(float(int(match[1] or 0) + Fraction(match[2]))) if match else line
