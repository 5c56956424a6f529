"""Writes readings as a spreadsheet. The server lays out the rows, so they equal those of `fivesight read`."""

import csv
import io
import json
import uuid
from collections.abc import AsyncIterable, AsyncIterator, Iterable
from http import HTTPStatus
from pathlib import Path

from fivesight._session import Query, Request, Session
from fivesight.errors import ApiError, FivesightError
from fivesight.results import Reading

type Outcomes = Iterable[Reading | FivesightError] | AsyncIterable[Reading | FivesightError]

_FORMATS = {".csv": "csv", ".xlsx": "xlsx"}
_MAX_REQUEST_BYTES = 24 * 1024 * 1024  # under the server's default limit
_CSV_ENCODING = "utf-8-sig"


class SpreadsheetWriter:
    """Writes the CSV or XLSX file at `path`. Readings that exceed one request are laid out in several parts."""

    def __init__(self, session: Session, path: Path) -> None:
        if path.suffix.lower() not in _FORMATS:
            raise ValueError(f"path must end in .csv or .xlsx, but is {str(path)!r}.")
        if not path.parent.is_dir():
            raise FileNotFoundError(f"The directory {path.parent} does not exist.")
        self._session = session
        self._path = path
        self._format = _FORMATS[path.suffix.lower()]
        self._reading_query: Query | None = None

    async def write(self, outcomes: Outcomes) -> list[Path]:
        """Write the rows of `outcomes`, and return the paths of the files."""
        parts: list[bytes] = []
        entries: list[bytes] = []
        byte_count = 0
        file_count = 0
        async for outcome in _iterate_outcomes(outcomes):
            file_count += 1
            self._check_options(outcome)
            entry = _encode_entry(outcome, f"file {file_count}")
            if entries and byte_count + len(entry) > _MAX_REQUEST_BYTES:
                parts += await self._fetch_parts(entries)
                entries = []
                byte_count = 0
            entries.append(entry)
            byte_count += len(entry)
        if not entries:
            raise ValueError(f"{self._path} was not written, because there are no readings.")
        parts += await self._fetch_parts(entries)
        return await self._session.io.call_blocking(lambda: self._save_parts(parts))

    def _check_options(self, outcome: Reading | FivesightError) -> None:
        if isinstance(outcome, Reading):
            query = {"template": outcome.template, "totals": outcome.totals_option}
            if self._reading_query not in (None, query):
                raise ValueError(f"All readings need the same options, but got {self._reading_query} and {query}.")
            self._reading_query = query

    async def _fetch_parts(self, entries: list[bytes]) -> list[bytes]:
        """Return the spreadsheet of `entries`, or several if the server rejects their size."""
        query = {**(self._reading_query or {}), "format": self._format}
        body = b'{"files":[' + b",".join(entries) + b"]}"
        try:
            response = await self._session.send(Request("POST", "/v1/digits/review", query, json_body=body))
        except ApiError as error:
            if error.status != HTTPStatus.CONTENT_TOO_LARGE or len(entries) == 1:
                raise
            middle_index = len(entries) // 2
            return await self._fetch_parts(entries[:middle_index]) + await self._fetch_parts(entries[middle_index:])
        return [response.content]

    def _save_parts(self, parts: list[bytes]) -> list[Path]:
        if self._format == "csv" and len(parts) > 1:
            parts = [_merge_csv_parts(parts)]
        further_paths = [self._path.with_stem(f"{self._path.stem}-part{number}") for number in range(2, len(parts) + 1)]
        paths = [self._path, *further_paths]
        for path, data in zip(paths, parts, strict=True):
            write_atomically(path, data)
        return paths


def write_atomically(path: Path, data: bytes) -> None:
    """Write `data` to `path`, which keeps its previous content if that fails."""
    target_path = path.resolve()
    staging_path = target_path.with_name(f".{uuid.uuid4().hex}.staging")
    try:
        staging_path.touch(target_path.stat().st_mode if target_path.exists() else 0o666)
        staging_path.write_bytes(data)
        staging_path.replace(target_path)
    finally:
        staging_path.unlink(missing_ok=True)


async def _iterate_outcomes(outcomes: Outcomes) -> AsyncIterator[Reading | FivesightError]:
    if isinstance(outcomes, AsyncIterable):
        async for outcome in outcomes:
            yield outcome
    else:
        for outcome in outcomes:
            yield outcome


def _encode_entry(outcome: Reading | FivesightError, default_name: str) -> bytes:
    """Return `outcome` as an element of the `files` of a review request."""
    entry: dict[str, object] = {"file": outcome.file or default_name}
    if isinstance(outcome, FivesightError):
        entry["note"] = f"{outcome.code}: {outcome.detail}"
    else:
        entry["reading"] = {**outcome.raw, "digits": []}  # most of its size, and not part of any row
    # A file name that is not valid UTF-8 holds surrogates, which the server's JSON parser rejects.
    return json.dumps(entry, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


def _merge_csv_parts(parts: list[bytes]) -> bytes:
    """Return one CSV file with the widest header of `parts`. Narrower rows get empty cells before `note`."""
    tables = [list(csv.reader(io.StringIO(part.decode(_CSV_ENCODING), newline=""))) for part in parts]
    header = max((table[0] for table in tables), key=len)
    stream = io.StringIO(newline="")
    writer = csv.writer(stream, quoting=csv.QUOTE_ALL)  # spreadsheets also split unquoted text at `;`, into formulas
    writer.writerow(header)
    for table in tables:
        padding = [""] * (len(header) - len(table[0]))
        writer.writerows([*cells, *padding, note] for *cells, note in table[1:])
    return stream.getvalue().encode(_CSV_ENCODING)
