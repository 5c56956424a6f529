"""What the commands share: flags, output and error handling."""

import io
import json
import re
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Annotated

import typer
from pydantic import ValidationError
from rich.cells import cell_len
from rich.console import Console

from app.cli.interrupts import run_interruptibly
from app.errors import FivesightError, Hints, InvalidOptionError
from app.runtime.csv_rows import write_csv_rows
from app.settings import Device, Settings
from app.storage.collation import clean_text

DeviceFlag = Annotated[Device | None, typer.Option(help="Where models run. By default, auto.")]
JsonFlag = Annotated[bool, typer.Option("--json", help="One JSON object a line.")]
Collection = Annotated[
    str,
    typer.Option(
        callback=lambda value: clean_text(value, "collection"),
        help="The collection that people, taught models and templates belong to.",
    ),
]
_PROGRESS_SECONDS = 5
# Control codes, line separators, bidirectional overrides and isolates, and surrogates (undecodable bytes).
_TERMINAL_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

# File names and people's names are text, never markup.
out = Console(markup=False, highlight=False, emoji=False)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)


def create_command_group(summary: str) -> typer.Typer:
    """Return a Typer application whose help text is `summary`."""
    return typer.Typer(help=summary, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def load_settings(**flags: object) -> Settings:
    """Return the settings from the environment, overridden by those `flags` that are not None."""
    return Settings(**{name: value for name, value in flags.items() if value is not None})  # type: ignore[arg-type]


def track_progress[Item](items: Iterable[Item], total: int, title: str) -> Iterable[Item]:
    """Yield the `total` `items`, with a progress bar named `title` on a terminal, or else a periodic log line."""
    from rich.progress import track  # `serve` starts sooner without it

    return (
        track(items, title, total, console=err, transient=True)
        if err.is_terminal
        else _log_progress(items, total, title)
    )


def _log_progress[Item](items: Iterable[Item], total: int, title: str) -> Iterator[Item]:
    last_log_time = time.monotonic()
    for completed_count, item in enumerate(items):
        if time.monotonic() > last_log_time + _PROGRESS_SECONDS:
            last_log_time = time.monotonic()
            err.print(f"{title}: {completed_count:,} of {total:,}", soft_wrap=True)
        yield item


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print `header` and `rows` as aligned columns. Unlike rich's tables, it wraps no cell and is fast on many rows."""
    lines = [[escape_for_terminal(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        padded = (cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True))
        print("  ".join(padded).rstrip())


def build_json_row(file: str, result: Mapping[str, object] | FivesightError) -> dict[str, object]:
    """Return `file`, and the fields of `result` or its error."""
    fields = {"error": {"code": result.code, "detail": str(result)}} if isinstance(result, FivesightError) else result
    return {"file": file, **fields}


def print_json_row(file: str, result: Mapping[str, object] | FivesightError) -> None:
    """Print `build_json_row(file, result)` as one line."""
    print_json_line(build_json_row(file, result))


def encode_json_line(fields: Mapping[str, object]) -> bytes:
    """Return `fields` as one line of UTF-8 JSON. Unsafe characters become JSON escapes, which a parser restores."""
    line = json.dumps(fields, ensure_ascii=False, separators=(",", ":"))  # orjson rejects surrogates
    escaped_line = _TERMINAL_UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", line)
    return escaped_line.encode() + b"\n"


def print_json_line(fields: Mapping[str, object]) -> None:
    """Print `encode_json_line(fields)`."""
    sys.stdout.buffer.write(encode_json_line(fields))


def check_one_format(as_json: bool, as_csv: bool) -> None:
    """Raise if both output formats are requested."""
    if as_json and as_csv:
        raise InvalidOptionError("Choose one of --json and --csv.")


def print_csv(rows: Iterable[Sequence[str]]) -> None:
    """Print `rows` in UTF-8, with an apostrophe before each cell that a spreadsheet would evaluate as a formula.

    A file or a pipe gets every character, and the original bytes of a file name that is not UTF-8. A terminal gets
    the cells as `escape_for_terminal` escapes them.
    """
    error_handler = sys.getfilesystemencodeerrors()
    with open(sys.stdout.fileno(), "w", encoding="utf-8", errors=error_handler, newline="", closefd=False) as file:
        if file.isatty():
            rows = ([escape_for_terminal(cell) for cell in row] for row in rows)
        write_csv_rows(file, rows)


def escape_for_terminal(text: str) -> str:
    """Return `text` with a backslash escape for each character that a terminal would obey or cannot encode."""
    return _TERMINAL_UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def run_command(cli: typer.Typer, hints: Hints | None = None) -> None:
    """Run `cli`. An expected error exits with its message and its entry in `hints`, and no traceback."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # a Windows code page lacks most of the world's letters
    try:
        run_interruptibly(cli)
    except FivesightError as error:
        message_lines = error.format_with_hint(hints or {}).split("\n")
        sys.exit("Error: " + "\n".join(map(escape_for_terminal, message_lines)))
    except OSError as error:
        sys.exit(escape_for_terminal(f"Error: {error}"))
    except ValidationError as error:
        first_error = error.errors()[0]
        sys.exit(f"Error: the setting {'.'.join(map(str, first_error['loc']))} is invalid. {first_error['msg']}.")
