"""`fivesight people export`."""

import functools
from pathlib import Path
from typing import Annotated

import typer

from app.cli.library.collection import open_labelled_library
from app.cli.library.output import print_warning
from app.cli.terminal import Collection, escape_for_terminal, out, track_progress
from app.errors import FivesightError, InvalidOptionError

commands = typer.Typer()


@commands.command("export")
def export_names(
    directory: Annotated[Path, typer.Argument(exists=True, file_okay=False, help="A scanned directory.")],
    xmp: Annotated[bool, typer.Option("--xmp", help="Write PHOTO.EXT.xmp with face regions and keywords.")] = False,
    lightroom: Annotated[bool, typer.Option("--lightroom", help="As --xmp, but PHOTO.xmp for a RAW file.")] = False,
    sort_into: Annotated[
        Path | None, typer.Option(metavar="DIR", file_okay=False, help="Copy each photo to DIR/<name>/.")
    ] = None,
    collection: Collection = "default",
) -> None:
    """Export who is in the photos under DIRECTORY. No photo is changed. The exit status is 1 if a scanned one fails."""
    from app.classify.sorting import exclude_sorted_copies
    from app.people.library.directory import PhotoDirectory
    from app.people.library.export import DirectoryExport

    if not (xmp or lightroom or sort_into):
        raise InvalidOptionError("Give --xmp, --sort-into, or both.")
    export = DirectoryExport(open_labelled_library(collection), PhotoDirectory(directory))
    if not export.files and not export.failures:
        raise InvalidOptionError(f"The library has no photo under {directory}. Run `fivesight people scan` on it.")
    failures = list(export.failures)
    if xmp or lightroom:
        report = export.write_sidecars(track_progress, for_lightroom=lightroom)
        failures += report.failures
        for path, name, existing_name in report.conflicts:
            print_warning(f"{path}: the face of '{name}' keeps the name '{existing_name}' that its metadata has.")
        out.print(f"Wrote {report.written_count} sidecars; {report.unchanged_count} were up to date.")
    if sort_into:
        failures += _sort_photos(list(export.iter_photos_by_name(sort_into)), sort_into)
    unscanned_paths = export.unscanned_paths
    if sort_into:
        unscanned_paths = exclude_sorted_copies(sort_into, unscanned_paths, [directory])
    if unscanned_paths:
        print_warning(
            f"Left out {len(unscanned_paths)} files that are not in the library, such as {unscanned_paths[0]}. "
            "If they are new or were moved, run `fivesight people scan` and export again."
        )
    for path, error in failures:
        print_warning(f"Left out {path}: {error}")
    if failures:
        raise typer.Exit(1)


def _sort_photos(named_paths: list[tuple[str, Path]], output_directory: Path) -> list[tuple[Path, FivesightError]]:
    """Copy each path of `named_paths` into the subdirectory for its name, and return the failures."""
    from app.classify.sorting import FileSorter
    from app.runtime.sources import catch_input_error

    sorter = FileSorter(output_directory)
    failures = []
    for name, path in track_progress(named_paths, len(named_paths), "Copying"):
        if error := catch_input_error(functools.partial(sorter.copy_file, path, name)):
            failures.append((path, error))
    summary = f"{output_directory} has {len(named_paths) - len(failures)} copies, of {len(dict(named_paths))} people."
    out.print(escape_for_terminal(summary), soft_wrap=True)
    return failures
