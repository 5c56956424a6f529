"""`fivesight people groups` and `photos`, with their contact sheets."""

from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from app.cli.library.collection import open_labelled_library
from app.cli.library.output import CsvFlag, FaceRow, print_faces
from app.cli.terminal import Collection, JsonFlag, check_one_format, err, escape_for_terminal, print_table
from app.errors import InvalidOptionError

if TYPE_CHECKING:
    from app.people.library.contact_sheet import SheetRow
    from app.people.library.store import Library

commands = typer.Typer()

_SHEET_SUFFIXES = (".jpg", ".jpeg", ".png", ".pdf")
SheetOption = Annotated[
    Path | None,
    typer.Option(metavar="FILE", dir_okay=False, help="Also draw the faces into a .jpg, .png or .pdf file."),
]


@commands.command("groups")
def list_groups(
    min_size: Annotated[int, typer.Option(min=1, help="1 also lists people who were seen once.")] = 2,
    ignored: Annotated[bool, typer.Option("--ignored", help="List the ignored groups instead.")] = False,
    sheet: SheetOption = None,
    collection: Collection = "default",
) -> None:
    """List the groups of unknown faces, the largest first."""
    from app.people.library.contact_sheet import arrange_groups

    _check_sheet_suffix(sheet)
    library = open_labelled_library(collection)
    groups, _ = library.list_groups(ignored, min_size, 0, None)
    rows = ([group["group"], str(group["size"]), group["faces"][0]["reference"]] for group in groups)
    print_table(["Group", "Faces", "Best photo"], rows)
    if sheet:
        _write_sheets(library, arrange_groups(groups), sheet)


@commands.command("photos")
def list_photos(
    name_or_group: Annotated[str, typer.Argument(metavar="WHO", help="A person's name, or a group.")],
    as_json: JsonFlag = False,
    as_csv: CsvFlag = False,
    sheet: SheetOption = None,
    collection: Collection = "default",
) -> None:
    """List the library's photos of a person or a group."""
    from app.people.errors import UnknownGroupError
    from app.people.library.contact_sheet import arrange_faces
    from app.people.library.references import resolve_reference
    from app.people.names import clean_name

    check_one_format(as_json, as_csv)
    _check_sheet_suffix(sheet)
    library = open_labelled_library(collection)
    try:
        faces, _ = library.list_group_faces(name_or_group)
    except UnknownGroupError:
        person = library.store.get_person_by_name(clean_name(name_or_group))
        faces, _ = library.list_person_faces(person["person_id"])
    files_by_photo = defaultdict(list)
    for file in library.load_files("").values():
        files_by_photo[file.photo_id].append(file)
    rows = (
        FaceRow(resolve_reference(file.reference), (file.width, file.height), face)
        for face in faces
        for file in files_by_photo[face["photo_id"]]
    )
    print_faces(rows, as_json, as_csv)
    if sheet:
        _write_sheets(library, arrange_faces(faces), sheet)


def _check_sheet_suffix(path: Path | None) -> None:
    if path and path.suffix.lower() not in _SHEET_SUFFIXES:
        raise InvalidOptionError(
            f"The suffix of --sheet ('{path.suffix}') must be one of {', '.join(_SHEET_SUFFIXES)}."
        )


def _write_sheets(library: Library, rows: list[SheetRow], path: Path) -> None:
    from app.people.library.contact_sheet import write_contact_sheets

    paths = write_contact_sheets(library, rows, path)
    message = f"Wrote {', '.join(map(str, paths))}." if paths else "There are no faces to draw."
    err.print(escape_for_terminal(message), soft_wrap=True)
