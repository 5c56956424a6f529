"""Prints library faces as a table, CSV or JSON lines, and warnings about files."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Final, NamedTuple

import typer

from app.cli.terminal import err, escape_for_terminal, print_csv, print_json_line, print_table

if TYPE_CHECKING:
    from app.people.library.records import LibraryFace

CsvFlag = Annotated[bool, typer.Option("--csv", help="A row for each face.")]


class FaceRow(NamedTuple):
    path: str
    image_size: tuple[int | None, int | None]
    face: LibraryFace


def print_faces(rows: Iterable[FaceRow], as_json: bool, as_csv: bool) -> None:
    """Print `rows`. The default format is a table."""
    text_fields: Final = ("label", "group", "flaw", "face_id")
    header = ["path", "box", *text_fields]
    if as_json:
        for path, (width, height), face in rows:
            fields = {"path": path, "box": face["box"], **{name: face[name] for name in text_fields}}
            print_json_line(fields | {"photo_id": face["photo_id"], "image_width": width, "image_height": height})
        return
    text_rows = (
        [path, " ".join(map(str, face["box"].values())), *(face[name] or "" for name in text_fields)]
        for path, _, face in rows
    )
    if as_csv:
        print_csv([header, *text_rows])
    else:
        print_table(["Path", "Box", "Name", "Group", "Flaw", "Face"], text_rows)


def print_warning(message: str) -> None:
    """Print `message` to standard error."""
    err.print(escape_for_terminal(message), style="yellow", soft_wrap=True)
