"""Predictions and a user's corrections of them as a spreadsheet, with a row for each file."""

import io
from collections.abc import Sequence
from typing import Annotated, NamedTuple, NotRequired, TypedDict

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, with_config

from app.errors import BatchTooLargeError, InvalidOptionError
from app.runtime.csv_rows import write_csv_rows
from app.runtime.prediction import Prediction
from app.vision.memory import reserve

_MAX_ROW_COUNT = 100_000
_BYTES_PER_BODY_BYTE = 14  # the parsed objects
_BYTES_PER_ROW = 2000  # while a workbook is built
_CSV_ENCODING = "utf-8-sig"  # without the byte order mark, Excel decodes a file with the system's code page

_Text = Annotated[str, Field(max_length=4096)]


class _ClassifiedFile(TypedDict):
    """`correction` is the user's label, or None for "none of these". `note` says why there is no `prediction`."""

    file: _Text
    prediction: NotRequired[Prediction]
    correction: NotRequired[_Text | None]
    note: NotRequired[_Text]


@with_config(ConfigDict(allow_inf_nan=False))
class _Body(TypedDict):
    files: list[_ClassifiedFile]


class Row(NamedTuple):
    """The field names are the header. An empty cell is None."""

    file: str
    label: str | None
    source: str | None
    best_guess: str | None
    score: float | None
    note: str | None


_BODY = TypeAdapter(_Body)


def parse_rows(body: bytes) -> list[Row]:
    """Return a row for each of `files` in the JSON `body`."""
    reserve(_BYTES_PER_BODY_BYTE * len(body))
    try:
        files = _BODY.validate_json(body)["files"]
    except ValidationError as error:
        first_error = error.errors(include_input=False)[0]
        location = ".".join(map(str, ["body", *first_error["loc"]]))
        raise InvalidOptionError(f"{location} is invalid: {first_error['msg']}.") from None
    if len(files) > _MAX_ROW_COUNT:
        raise BatchTooLargeError(f"{len(files):,} files exceed the limit of {_MAX_ROW_COUNT:,} for one spreadsheet.")
    reserve(_BYTES_PER_BODY_BYTE * len(body) + _BYTES_PER_ROW * len(files))
    return [_build_row(file) for file in files]


def encode_csv(rows: Sequence[Row]) -> bytes:
    """Return the CSV file of `rows`."""
    stream = io.StringIO(newline="")
    write_csv_rows(stream, (["" if cell is None else str(cell) for cell in row] for row in (Row._fields, *rows)))
    return stream.getvalue().encode(_CSV_ENCODING)


def encode_xlsx(rows: Sequence[Row]) -> bytes:
    """Return a workbook with one worksheet of `rows`. Every text is stored as text, and never as a formula."""
    import xlsxwriter  # on use, so that a server starts without it

    stream = io.BytesIO()
    with xlsxwriter.Workbook(stream, {"in_memory": True}) as workbook:
        worksheet = workbook.add_worksheet("Photos")
        worksheet.write_row(0, 0, Row._fields, workbook.add_format({"bold": True, "bottom": 1}))
        for row_index, row in enumerate(rows, 1):
            for column_index, cell in enumerate(row):
                if isinstance(cell, str):
                    worksheet.write_string(row_index, column_index, cell)
                elif cell is not None:
                    worksheet.write_number(row_index, column_index, cell)
        worksheet.autofit()
        worksheet.freeze_panes(1, 0)
    return stream.getvalue()


def _build_row(file: _ClassifiedFile) -> Row:
    row = Row(file["file"], label=None, source=None, best_guess=None, score=None, note=file.get("note"))
    if "prediction" in file:
        prediction = file["prediction"]
        row = row._replace(label=prediction["label"], source="model", note=row.note or prediction["reason"])
        if prediction["candidates"]:
            first_candidate = prediction["candidates"][0]
            row = row._replace(best_guess=first_candidate["label"], score=first_candidate["score"])
    if "correction" in file:
        row = row._replace(label=file["correction"], source="user")
    return row
