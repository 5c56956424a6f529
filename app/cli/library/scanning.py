"""`fivesight people scan`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from app.cli.collection import open_gallery
from app.cli.library.output import CsvFlag, FaceRow, print_faces, print_warning
from app.cli.terminal import Collection, JsonFlag, check_one_format, err, track_progress

if TYPE_CHECKING:
    from app.people.library.pruning import MissingPhotos
    from app.people.library.scanning import ScanReport
    from app.people.library.store import Library

commands = typer.Typer()


@commands.command("scan")
def scan_directory(
    directory: Annotated[Path, typer.Argument(metavar="FOLDER", exists=True, file_okay=False)],
    as_json: JsonFlag = False,
    as_csv: CsvFlag = False,
    small_faces: Annotated[bool, typer.Option("--small-faces", help="Find faces half the size; slower.")] = False,
    prune: Annotated[bool, typer.Option("--prune", help="Delete the records of missing photos.")] = False,
    restore_erased: Annotated[bool, typer.Option("--restore-erased", help="Add erased faces again.")] = False,
    collection: Collection = "default",
) -> None:
    """Identify the faces in the photos under FOLDER, and group the unknown ones. A rescan reads only changed files."""
    from app.people.library.directory import PhotoDirectory
    from app.people.library.scanning import DirectoryScan
    from app.people.library.store import Library

    check_one_format(as_json, as_csv)
    gallery = open_gallery(collection)
    scan = DirectoryScan(gallery, PhotoDirectory(directory), small_faces=small_faces, restore_erased=restore_erased)
    report = scan.run(track_progress)
    print_faces(
        (FaceRow(str(file.path), file.size, face) for file in report.files for face in file.faces), as_json, as_csv
    )
    _print_scan_summary(report)
    _handle_missing_photos(Library(gallery.store), report.missing, prune=prune)
    if not report.files and not report.erased_count:
        raise typer.Exit(1)


def _print_scan_summary(report: ScanReport) -> None:
    from app.vision.faces import MAX_FACE_COUNT

    for path, error in report.failures:
        print_warning(f"Left out {path}: {error}")
    for file in report.files:
        if file.is_truncated:
            print_warning(
                f"Truncated {file.path}: it has over {MAX_FACE_COUNT} faces, and only the most prominent are stored."
            )
    photos = {file.photo_id: file for file in report.files}.values()
    faces = [face for photo in photos for face in photo.faces]
    named_count = sum(bool(face["label"]) for face in faces)
    group_ids = {face["group"] for face in faces if face["group"]}
    lines = [
        f"{len(photos)} photos, {report.new_count} of them new. {len(faces)} faces: "
        f"{named_count} named, and {len(group_ids)} groups of unknown ones."
    ]
    if report.moved_count:
        lines.append(f"{report.moved_count} files were moved or renamed, and keep their faces.")
    if len(report.files) > len(photos):
        lines.append(f"{len(report.files) - len(photos)} more files are copies of those photos.")
    if report.erased_count:
        lines.append(f"Skipped {report.erased_count} photos, because a face in each was erased.")
    err.print("\n".join(lines), soft_wrap=True)


def _handle_missing_photos(library: Library, missing: MissingPhotos, *, prune: bool) -> None:
    """Report the photos in `missing`. If `prune` is true, delete the records of those that were deleted."""
    from app.people.library import editing

    deleted_count = len(missing.deleted_references)
    if deleted_count and prune:
        editing.delete_files(library, missing.deleted_references)
        err.print(f"Forgot {deleted_count} photos that have left the folder.")
    elif deleted_count:
        err.print(f"{deleted_count} photos have left the folder. Add --prune to forget them.")
    for directory, photo_count in missing.unavailable_counts.items():
        print_warning(
            f"Kept the records of {photo_count} photos under {directory}, which has no photos now and may be an "
            "unmounted drive. If they were deleted, pass that directory to `fivesight people forget`."
        )
