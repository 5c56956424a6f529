"""The file of `fivesight read --output`, which a later run can resume.

Each finished input is appended to a journal beside the file, as one line of JSON. Saving merges the journal into the
file atomically, so the file holds only complete inputs however the process ends.
"""

import contextlib
import itertools
import json
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from app.cli.terminal import encode_json_line, escape_for_terminal
from app.errors import InvalidOptionError
from app.ocr.spreadsheet.cells import Cell
from app.ocr.spreadsheet.csv_file import decode_csv, encode_csv
from app.ocr.spreadsheet.layout import FieldNames, Row
from app.ocr.spreadsheet.xlsx_file import decode_xlsx, encode_xlsx

type Record = dict[str, Any]
"""One input: its `file`, `error` if it failed, and its spreadsheet `rows` or else the fields of its `Reading`."""

_SUFFIXES = (".csv", ".xlsx", ".jsonl")
_MIN_CHECKPOINT_SECONDS = 2
_MAX_SAVING_TIME_FRACTION = 0.05


class OutputFile:
    """Collects records for the file at `path`. With `resume`, they are added to those that it already holds.

    Without `resume`, an existing file is replaced only by `finish`, and only if at least one input succeeded.
    """

    def __init__(self, path: Path, field_names: FieldNames = None, *, resume: bool) -> None:
        self._field_names = field_names
        self._suffix = path.suffix.lower()
        if self._suffix not in _SUFFIXES:
            raise InvalidOptionError(f"--output must end in one of {', '.join(_SUFFIXES)}, and '{path.name}' does not.")
        self.path = path.resolve()
        self.is_spreadsheet = self._suffix != ".jsonl"
        self._journal_path = self.path.with_name(f".{self.path.name}.journal")
        self._is_replacing = self.path.exists() and not resume
        self._has_success = False
        self._checkpoint_time = 0.0
        if not resume:
            self._journal_path.unlink(missing_ok=True)
        elif self._journal_path.exists():
            self._save()
        self._journal_path.touch()  # fails before any reading if the directory is not writable

    def format_name(self, file: str) -> str:
        """Return the input `file` as it is stored. A spreadsheet cannot hold control codes, or invalid UTF-8."""
        return escape_for_terminal(file) if self.is_spreadsheet else file

    def list_finished_inputs(self) -> set[Path]:
        """Return the absolute paths of the inputs that the file holds, except those that failed."""
        return {resolve_input(record["file"]) for record in self._read_kept_records() if "error" not in record}

    def add(self, record: Record) -> None:
        """Append `record` to the journal, and save if a checkpoint is due."""
        with self._journal_path.open("ab") as journal:
            journal.write(encode_json_line(record))
        self._has_success |= "error" not in record
        start_time = time.monotonic()
        if start_time >= self._checkpoint_time and not self._is_replacing:
            with contextlib.suppress(PermissionError):  # on Windows, Excel locks a file that it shows
                self._save()
            duration = time.monotonic() - start_time
            self._checkpoint_time = start_time + max(_MIN_CHECKPOINT_SECONDS, duration / _MAX_SAVING_TIME_FRACTION)

    def finish(self, *, is_complete: bool) -> bool:
        """Save the records that were added, and return whether the file holds them. Call it after an error too."""
        is_saved = not self._is_replacing or (is_complete and self._has_success)
        if is_saved and self._journal_path.stat().st_size:
            self._save()
        if is_saved or not self._has_success:
            self._journal_path.unlink()
        return is_saved

    def _save(self) -> None:
        """Merge the journal into the file, and empty the journal. Repeating this after a crash changes nothing."""
        new_inputs = {resolve_input(record["file"]) for record in _read_json_lines(self._journal_path)}
        old_records = (
            record for record in self._read_kept_records() if resolve_input(record["file"]) not in new_inputs
        )
        staging_path = self.path.with_name(f".{self.path.name}.staging")
        try:
            with staging_path.open("wb") as stream:
                if self.path.exists():
                    shutil.copymode(self.path, staging_path)
                self._write_records(stream, itertools.chain(old_records, _read_json_lines(self._journal_path)))
                stream.flush()
                os.fsync(stream.fileno())
            staging_path.replace(self.path)
        finally:
            staging_path.unlink(missing_ok=True)
        self._journal_path.write_bytes(b"")

    def _read_kept_records(self) -> Iterator[Record]:
        """Yield the records of the file, unless this run replaces it."""
        if self._is_replacing or not self.path.exists() or not self.path.stat().st_size:
            return
        try:
            if self.is_spreadsheet:
                decode = decode_xlsx if self._suffix == ".xlsx" else decode_csv
                for _, rows in itertools.groupby(
                    decode(self.path.read_bytes(), self._field_names), lambda row: row.file
                ):
                    yield build_rows_record(list(rows))
            else:
                yield from _read_json_lines(self.path)
        except ValueError as error:
            raise InvalidOptionError(
                f"{self.path} cannot be resumed, because {error}. It was not changed. Choose another --output."
            ) from None

    def _write_records(self, stream: BinaryIO, records: Iterable[Record]) -> None:
        if not self.is_spreadsheet:
            stream.writelines(map(encode_json_line, records))
            return
        rows = [
            Row(file, page, [Cell(*cell) for cell in cells], *other_values)
            for record in records
            for file, page, cells, *other_values in record["rows"]
        ]
        encode = encode_xlsx if self._suffix == ".xlsx" else encode_csv
        stream.write(encode(rows, self._field_names))


def build_rows_record(rows: list[Row]) -> Record:
    """Return the record of the input that has `rows`."""
    first_row = rows[0]
    error = {"error": first_row.note} if first_row.page is None else {}
    return {"file": first_row.file, "rows": rows, **error}


def resolve_input(file: str) -> Path:
    """Return the absolute path that identifies the input `file`. A symbolic link is distinct from its target."""
    path = Path(file)
    return path.parent.resolve() / path.name


def _read_json_lines(path: Path) -> Iterator[Record]:
    """Yield the records in `path`, except a truncated last line. Raise `ValueError` for any other invalid line."""
    with path.open("rb") as stream:
        for line_number, line in enumerate(stream, 1):
            try:
                record = json.loads(line)
            except ValueError:
                if line.isspace() or (line.startswith(b"{") and not line.endswith(b"\n")):
                    continue
                record = None
            if not (isinstance(record, dict) and isinstance(record.get("file"), str)):
                raise ValueError(f"its line {line_number} is not a JSON object with a `file`")
            yield record
