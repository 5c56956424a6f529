"""Parses the `labels.tsv` or `labels.csv` of an image directory, and scores predictions against the labels."""

import codecs
import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from app.errors import InvalidOptionError
from app.ocr.alphabet import CURRENCY, DIGITS, LETTER, SIGNS
from app.ocr.words import extract_numbers

_FILE_COLUMN_NAMES = ("file", "filename", "file name", "file_name", "path", "image", "picture")
_TEXT_COLUMN_NAMES = ("text", "label")
_WEAK_TEXT_COLUMN_NAMES = ("number", "value", "amount")  # these may also name a row number or other data
_NOTE_COLUMN_NAMES = ("note", "notes", "comment", "comments", "remark", "remarks")
_DELIMITERS = "\t;,"  # spreadsheets write semicolons in many European locales
_DELIMITER_DECLARATION = re.compile(r'"?sep=(.)"?', re.IGNORECASE)  # Excel's
_MAX_TITLE_ROW_COUNT = 10
_FILE_SUFFIX = re.compile(r"\.[a-zA-Z]{3,4}\b")
_CHARACTER_ALIASES = str.maketrans({"*": "×", "−": "-", "–": "-", "\n": "|"})
_MULTIPLICATION_X = re.compile(r"(?<=[\d)])[xX](?=[\d(])")
_LETTER_CLASS_SYMBOLS = "#°"
# A currency symbol or code between a sign and its number, as in `-€ 12.50`, `(USD 8.20)` and `(8,20 €)`.
_CURRENCY_PATTERN = rf" ?(?:[A-Z]{{0,2}}[{CURRENCY}]|[A-Z]{{3}}) ?"
_CURRENCY_INSIDE_SIGN = re.compile(
    rf"(?<=[-(])(?<!\w.){_CURRENCY_PATTERN}(?=[-.]?\d)|(?<=\d){_CURRENCY_PATTERN}(?=\)|-(?!\S))"
)
# English, German, French, Spanish and Italian abbreviations.
_MONTH_PATTERN = (
    "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|mrz|mär|mai|okt|dez|janv|févr|mars|avr|juin|juil|août|sept|déc"
    "|ene|abr|ago|dic|gen|mag|giu|lug|set|ott"
)
_SPREADSHEET_DATE = re.compile(rf"\d\d?(?:-|\. )(?:{_MONTH_PATTERN})\.?|(?:{_MONTH_PATTERN})\.?-\d\d", re.IGNORECASE)

type _Row = tuple[int, list[str]]
"""A row's line number and cells."""


class LabelledImage(NamedTuple):
    file: Path
    lines: tuple[str, ...]
    """Each line's numbers, separated by single spaces."""


class LineCounts(NamedTuple):
    expected_count: int
    """The number of expected lines."""
    correct_count: int
    """The number of expected lines that were predicted without a `?`."""
    wrong_count: int
    """The number of predicted lines without a `?` that match no expected line."""

    def __str__(self) -> str:
        return (
            f"{100 * self.correct_count / self.expected_count:.1f} / {100 * self.wrong_count / self.expected_count:.1f}"
        )


def read_labels(directory: Path) -> list[LabelledImage]:
    """Parse the label file in `directory`, or raise `InvalidOptionError` with the number of the invalid line.

    Each row has a file name and its text, in which `|` separates lines. The header is optional.
    """
    label_files = [file for file in (directory / "labels.tsv", directory / "labels.csv") if file.is_file()]
    if len(label_files) != 1:
        raise InvalidOptionError(
            f"{directory} must contain exactly one of labels.tsv and labels.csv, with a file name and its text per row."
        )
    rows, delimiter = _read_rows(label_files[0])
    rows = _skip_title_rows(rows, directory)
    if not rows:
        return []
    first_row = rows[0][1]
    file_column = _find_column(first_row, _FILE_COLUMN_NAMES)
    text_column = None if file_column is None else _find_text_column(rows, label_files[0])
    column_count = len(first_row)
    has_header = True
    if file_column is None or text_column is None:
        file_column = 0
        text_column = 1
        column_count = 2
        has_header = not _is_file_name(first_row[0], directory) and not re.search(r"\d", "".join(first_row))
    elif delimiter == ",":
        _check_unquoted_commas(rows, text_column, label_files[0])

    labels: dict[Path, tuple[str, ...]] = {}
    for line_number, cells in rows[1:] if has_header else rows:
        location = f"Line {line_number} of {label_files[0]}"
        if any(cells[column_count:]):
            raise InvalidOptionError(
                f"{location} has more than {column_count} fields. Enclose a text that has a comma in double quotes."
            )
        cells += [""] * (column_count - len(cells))
        file = directory / cells[file_column].replace("\\", "/")
        if not file.is_file():
            raise InvalidOptionError(f"{location} names '{cells[file_column]}', which is not a file in {directory}.")
        lines = _parse_label(cells[text_column], location)
        if labels.setdefault(file, lines) != lines:
            raise InvalidOptionError(f"{location} conflicts with an earlier label for '{cells[file_column]}'.")
    return [LabelledImage(file, lines) for file, lines in labels.items()]


def extract_digits(text: str) -> str:
    """Return the ASCII digits of `text`, concatenated."""
    return "".join(character for character in text if character in DIGITS)


def score_lines(labels: Sequence[Sequence[str]], predictions: Sequence[str], *, digits_only: bool = True) -> LineCounts:
    """Compare each image's expected lines in `labels` with its multi-line text in `predictions`, in any line order.

    With `digits_only`, signs and spaces are ignored.
    """
    line_count = correct_count = wrong_count = 0
    normalize = extract_digits if digits_only else str
    for expected_lines, prediction in zip(labels, predictions, strict=True):
        expected = Counter(filter(None, map(normalize, expected_lines)))
        predicted = Counter(normalize(line) for line in prediction.splitlines() if "?" not in line)
        line_count += expected.total()
        correct_count += (expected & predicted).total()
        wrong_count += sum(count for line, count in predicted.items() if line not in expected)
    return LineCounts(line_count, correct_count, wrong_count)


def _find_column(header: list[str], names: Sequence[str]) -> int | None:
    """Return the index in `header` of the first of `names` that it contains, ignoring case."""
    lowercase_header = [cell.lower() for cell in header]
    return next((lowercase_header.index(name) for name in names if name in lowercase_header), None)


def _find_text_column(rows: list[_Row], file: Path) -> int | None:
    """Return the index of the text column that the header `rows[0]` of `file` names. Raise if that is ambiguous."""
    header = rows[0][1]
    text_column = _find_column(header, _TEXT_COLUMN_NAMES)
    if text_column is not None:
        return text_column
    columns = [column for column, name in enumerate(header) if name.lower() in _WEAK_TEXT_COLUMN_NAMES]
    if not columns:
        return None
    has_other_columns = len(header) > 2
    columns = [column for column in columns if not (has_other_columns and _is_row_counter(rows[1:], column))]
    if len(columns) != 1:
        raise InvalidOptionError(
            f"The header of {file} ({', '.join(header)}) does not show which column has the labels. Name it 'text'."
        )
    return columns[0]


def _is_row_counter(rows: list[_Row], column: int) -> bool:
    """Return whether `column` numbers `rows` consecutively, from 0 or 1."""
    values = [cells[column] for _, cells in rows if column < len(cells)]
    return any(values == [str(index) for index in range(start, start + len(values))] for start in (0, 1))


def _check_unquoted_commas(rows: list[_Row], text_column: int, file: Path) -> None:
    """Raise if a text such as `12,50` may have been split between `text_column` and the next column of `file`."""
    header = rows[0][1]
    next_column = text_column + 1
    if next_column == len(header):
        return
    # A program that writes CSV quotes commas, and writes every field of every row.
    has_short_row = any(len(cells) < len(header) for _, cells in rows)
    if not has_short_row and header[next_column].lower() not in _NOTE_COLUMN_NAMES:
        return
    for line_number, cells in rows[1:]:
        joined_text = ",".join(cells[text_column : next_column + 1])
        if len(cells) > next_column and cells[text_column][-1:].isdigit() and cells[next_column][:1].isdigit():
            raise InvalidOptionError(
                f"Line {line_number} of {file} has '{joined_text}', which may be one text or two fields. Enclose a "
                f"text that has a comma in double quotes, or delete the column '{header[next_column]}'."
            )


def _read_rows(file: Path) -> tuple[list[_Row], str]:
    """Return the non-empty rows of `file` with stripped cells, and its delimiter. The encoding is detected."""
    data = file.read_bytes()
    try:
        text = data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
        lines = list(io.StringIO(text, newline=""))
        declaration = _DELIMITER_DECLARATION.fullmatch(lines[0].rstrip("\r\n")) if lines else None
        if declaration:
            lines[0] = "\n"  # keeps the line numbers
        delimiter = declaration[1] if declaration else _detect_delimiter(lines)
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader if "".join(row).strip()]
    except (ValueError, csv.Error) as error:
        raise InvalidOptionError(f"{file} cannot be parsed ({error}). Save it as CSV in UTF-8.") from None
    return rows, delimiter


def _detect_delimiter(lines: list[str]) -> str:
    """Return the delimiter of the first of `lines` with a file name, since a title may have other punctuation."""
    non_empty_lines = [line for line in lines if line.strip()]
    data_lines = [line for line in non_empty_lines if _FILE_SUFFIX.search(line)] or non_empty_lines or [""]
    unquoted_text = re.sub(r'"[^"]*"', "", data_lines[0])
    return next((delimiter for delimiter in _DELIMITERS if delimiter in unquoted_text), ",")


def _skip_title_rows(rows: list[_Row], directory: Path) -> list[_Row]:
    """Return `rows` from the header, or from the first row that has two cells or may name a file in `directory`."""
    first_rows = [cells for _, cells in rows[:_MAX_TITLE_ROW_COUNT]]
    for index, cells in enumerate(first_rows):
        if _is_file_name(cells[0], directory):
            break
        if len(cells) > 1 and _find_column(cells, _FILE_COLUMN_NAMES) is not None:
            return rows[index:]
    for index, cells in enumerate(first_rows):
        if any(cells[1:]) or _is_file_name(cells[0], directory):
            return rows[index:]
    return rows


def _is_file_name(text: str, directory: Path) -> bool:
    return bool(_FILE_SUFFIX.search(text)) or (directory / text).is_file()


def _parse_label(text: str, location: str) -> tuple[str, ...]:
    """Normalize `text` to the lines that the service would return for it. `location` starts any error message."""
    # A leading apostrophe makes a spreadsheet store a number as text.
    normalized = text.removeprefix("'").translate(_CHARACTER_ALIASES)
    if re.search(r"\dE\+\d", normalized):
        raise InvalidOptionError(
            f"{location} has '{text}', which a spreadsheet has rounded. Format that column as text."
        )
    if _SPREADSHEET_DATE.fullmatch(text):
        raise InvalidOptionError(
            f"{location} has '{text}', which a spreadsheet has converted to a date. Format that column as text, and "
            "type it again. If the image does show this date, put an apostrophe before it."
        )
    normalized = "".join(CURRENCY if unicodedata.category(character) == "Sc" else character for character in normalized)
    normalized = _CURRENCY_INSIDE_SIGN.sub(CURRENCY, normalized)
    normalized = "".join(
        LETTER if character.isalpha() or character in _LETTER_CLASS_SYMBOLS else character
        for character in _MULTIPLICATION_X.sub("×", normalized)
    )
    for character in normalized:
        if character not in DIGITS + SIGNS + LETTER + CURRENCY + "|" and not character.isspace():
            raise InvalidOptionError(
                f"{location} has the unsupported character '{character}'. Use digits and {' '.join(SIGNS)}."
            )
    lines = (
        " ".join(number for word in line.split() for number in extract_numbers(word)) for line in normalized.split("|")
    )
    return tuple(filter(None, lines))
