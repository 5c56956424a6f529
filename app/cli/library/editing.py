"""The commands that correct a library's groups and labels, and that delete its records."""

from pathlib import Path
from typing import Annotated

import typer

from app.cli.collection import open_gallery
from app.cli.library.collection import OverrideOption, open_library
from app.cli.terminal import Collection, escape_for_terminal, out
from app.errors import InvalidOptionError
from app.people.checks import resolve_overrides

commands = typer.Typer()

GroupId = Annotated[str, typer.Argument(metavar="GROUP", help="As `fivesight people groups` lists it.")]


@commands.command("name")
def name_group(
    group: GroupId,
    name: str,
    override: OverrideOption = None,
    force: Annotated[bool, typer.Option("--force", help="Skip every enrolment check.")] = False,
    collection: Collection = "default",
) -> None:
    """Name a group: enrol its best faces, and label all of them."""
    from app.people.library import naming
    from app.people.library.store import Library
    from app.people.names import clean_name

    gallery = open_gallery(collection)
    overrides = resolve_overrides(override, force=force)
    crops = naming.load_best_crops(Library(gallery.store), group)
    faces = naming.select_faces_to_enrol(gallery.pack, crops, overrides)
    person = naming.name_group(gallery, group, clean_name(name), faces, overrides)
    out.print(escape_for_terminal(f"{person['name']} has {person['face_count']} enrolled faces."), soft_wrap=True)


@commands.command("merge")
def merge_groups(
    group: GroupId, into: str, override: OverrideOption = None, collection: Collection = "default"
) -> None:
    """Move the faces of GROUP into the group INTO."""
    from app.people.library import editing

    library = open_library(collection)
    editing.merge_groups(library, group, into, resolve_overrides(override, force=False))
    out.print(f"The group has {library.get_group(into)['size']} faces.")


@commands.command("ignore")
def ignore_group(
    group: GroupId,
    undo: Annotated[bool, typer.Option("--undo", help="List it again.")] = False,
    collection: Collection = "default",
) -> None:
    """Hide a group from the list, including the faces that join it later."""
    from app.people.library import editing

    editing.set_group_ignored(open_library(collection), group, not undo)
    out.print("It is listed again." if undo else "Ignored.")


@commands.command("reject")
def reject_face(
    face: Annotated[str, typer.Argument(help="Its id, as `scan` and `photos` list it.")],
    collection: Collection = "default",
) -> None:
    """Remove a face from its person or group, and never assign it there again."""
    from app.people.library import editing

    editing.reject_face(open_library(collection), face)
    out.print("Rejected. The face will not be assigned to them again.")


@commands.command("collage")
def mark_collage(
    path: Annotated[Path, typer.Argument(help="A scanned photo, or a directory of them.")],
    undo: Annotated[bool, typer.Option("--undo", help="Treat its faces as different people again.")] = False,
    collection: Collection = "default",
) -> None:
    """Let a photo show one person several times, as a collage or a mirror does."""
    from app.people.library import editing
    from app.people.library.directory import find_scanned_files

    library = open_library(collection)
    photo_ids = set(find_scanned_files(library, path).values())
    for photo_id in photo_ids:
        editing.set_collage(library, photo_id, not undo)
    out.print(f"{'Unmarked' if undo else 'Marked'} {len(photo_ids)} photos.")


@commands.command("forget")
def delete_photos(
    path: Annotated[Path | None, typer.Argument(help="A photo or directory, which need not exist.")] = None,
    group: Annotated[str | None, typer.Option(help="A group's faces.")] = None,
    delete_all: Annotated[bool, typer.Option("--all", help="The whole library.")] = False,
    collection: Collection = "default",
) -> None:
    """Erase the library's records of photos. The files and the enrolled people remain."""
    from app.people.library import editing
    from app.people.library.directory import find_scanned_files

    if sum(map(bool, (path, group, delete_all))) != 1:
        raise InvalidOptionError("Give one of a path, --group and --all.")
    library = open_library(collection)
    if path:
        editing.delete_files(library, find_scanned_files(library, path))
    elif group:
        editing.erase_group(library, group)
    else:
        editing.delete_all_photos(library)
    out.print("Forgotten.")
