"""`fivesight people`. The commands use the database directly, whether or not a server is running."""

import contextlib
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from app import errors
from app.cli import backups, library
from app.cli.collection import DirectoryArgument, open_gallery, open_store
from app.cli.library.collection import OverrideOption, open_labelled_library
from app.cli.library.output import print_warning
from app.cli.terminal import Collection, create_command_group, escape_for_terminal, out, print_table, track_progress
from app.people.checks import Overrides, resolve_overrides
from app.people.errors import (
    DuplicatePersonError,
    LowQualityFaceError,
    NotAPersonNameError,
    SamePhotoError,
    SimilarNameError,
    UnknownGroupError,
)
from app.settings import Settings

if TYPE_CHECKING:
    from app.people.gallery import Gallery

_EVALUATED_PHOTO_COUNTS = (1, 5)

_ImagesArgument = Annotated[Path, typer.Argument(metavar="FOLDER", exists=True, file_okay=False)]

commands = create_command_group("Manage enrolled people.")

HINTS: errors.Hints = {
    **backups.HINTS,
    errors.FaceMismatchError: "Add --override face_mismatch to keep it anyway.",
    errors.NameTakenError: "Choose another, or add --merge to make the two one person.",
    errors.MultipleFacesError: "Crop it to one.",
    errors.UnknownPersonError: "`fivesight people list` shows everyone.",
    DuplicatePersonError: "Use that name, or add --override looks_like_another if this is someone else.",
    NotAPersonNameError: "`fivesight people scan` finds people in any photo; import's --any-name enrols it as is.",
    LowQualityFaceError: "With --override poor_face it is enrolled, and held to a stricter threshold.",
    SamePhotoError: "Reject the wrong face, or add --override same_photo if it is a collage or shows a mirror.",
    SimilarNameError: "Use that name, or add --override similar_name if this is someone else.",
    UnknownGroupError: "`fivesight people groups` lists them.",
}


@commands.command("list")
def list_people(
    search: Annotated[str, typer.Argument(help="Words that the name must contain.")] = "",
    collection: Collection = "default",
) -> None:
    """List everyone, or those whose names match."""
    people, _ = open_store(collection).list_people(search=search)
    rows = ([person["name"], str(person["face_count"]), person["person_id"]] for person in people)
    print_table(["Name", "Faces", "Id"], rows)


@commands.command("import")
def import_people(
    directory: _ImagesArgument,
    collection: Collection = "default",
    override: OverrideOption = None,
    any_name: Annotated[bool, typer.Option("--any-name", help="Accept names such as IMG_0001 or Wedding.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Skip every enrolment check, and accept any name.")] = False,
    xmp: Annotated[bool, typer.Option("--xmp", help="Take the names from face regions in XMP metadata.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would be enrolled, and store nothing.")] = False,
) -> None:
    """Enrol FOLDER/<name>/*.jpg and FOLDER/<name>.jpg. Running it again adds only what is new."""
    from app.people.dry_run import open_temporary_gallery
    from app.people.importing import import_directory

    gallery = open_gallery(collection)
    overrides = resolve_overrides(override, force=force)
    if xmp:
        _import_regions(gallery, directory, overrides, dry_run=dry_run)
        return
    context = open_temporary_gallery(gallery, Settings().ensure_home()) if dry_run else contextlib.nullcontext(gallery)
    with context as target_gallery:
        result = import_directory(target_gallery, directory, track_progress, overrides, any_name=any_name or force)
    _print_skipped_files(result.skipped)
    names_by_face_id = {face["face_id"]: face["name"] for face in result.enrolled}  # duplicates share an id
    face_counts = Counter(names_by_face_id.values())
    if dry_run and face_counts:
        print_table(["Name", "Faces"], ([name, str(count)] for name, count in face_counts.items()))
    summary = f"{face_counts.total()} faces of {len(face_counts)} people"
    skipped = f"out {len(result.skipped)} files"
    out.print(f"Would enrol {summary}; leave {skipped}." if dry_run else f"Enrolled {summary}; left {skipped}.")
    if not face_counts:
        raise typer.Exit(1)


def _import_regions(gallery: Gallery, directory: Path, overrides: Overrides, *, dry_run: bool) -> None:
    from app.people.dry_run import open_temporary_gallery
    from app.people.library.region_import import RegionImport, RegionImportResult, find_tagged_files

    result = RegionImportResult()
    tagged_files = find_tagged_files(directory, track_progress, result)
    with contextlib.ExitStack() as stack:
        if dry_run:
            gallery = stack.enter_context(open_temporary_gallery(gallery, Settings().ensure_home(), with_library=True))
        RegionImport(gallery, overrides, result).run(tagged_files, track_progress)
    _print_skipped_files(result.skipped)
    if result.face_counts:
        print_table(["Name", "Faces"], ([name, str(count)] for name, count in result.face_counts.items()))
    summary = f"{sum(result.face_counts.values())} faces of {len(result.face_counts)} people"
    out.print(f"{'Would name' if dry_run else 'Named'} {summary}, from {len(tagged_files.paths)} files with regions.")
    if not result.face_counts:
        raise typer.Exit(1)


def _print_skipped_files(skipped: list[tuple[Path, errors.FivesightError]]) -> None:
    for path, error in sorted(skipped, key=lambda path_and_error: path_and_error[0]):
        print_warning(f"Left out {path}: {error.format_with_hint(HINTS)}")


@commands.command("rename")
def rename_person(
    name: str,
    new_name: str,
    merge: Annotated[bool, typer.Option("--merge", help="If the new name is taken, make the two one person.")] = False,
    override: OverrideOption = None,
    collection: Collection = "default",
) -> None:
    """Rename a person, or merge them into another."""
    from app.people import enrolment
    from app.people.names import clean_name

    store = open_store(collection)
    person_id = store.get_person_by_name(clean_name(name))["person_id"]
    overrides = resolve_overrides(override, force=False)
    person = enrolment.rename_person(store, person_id, clean_name(new_name), merge, overrides)
    out.print(escape_for_terminal(f"{person['name']} has {person['face_count']} faces."), soft_wrap=True)


@commands.command("delete")
def delete_person(
    name: str,
    erase_photos: Annotated[
        bool, typer.Option("--photos/--keep-photos", help="Erase or keep their library faces.")
    ] = True,
    collection: Collection = "default",
) -> None:
    """Erase a person, their enrolled faces and their faces in the library."""
    from app.people.library.store import Library
    from app.people.names import clean_name

    store = open_store(collection)
    person_id = store.get_person_by_name(clean_name(name))["person_id"]
    if erase_photos and Library(store).needs_labels_before_deleting(person_id):
        open_labelled_library(collection)
    store.delete_people(person_id, keep_photos=not erase_photos)
    out.print("Deleted.")


@commands.command("calibrate")
def calibrate_thresholds(
    directory: _ImagesArgument,
    false_match_rate: Annotated[
        float, typer.Option("--named", min=0.0001, max=0.5, help="The fraction of those people who may get a name.")
    ] = 0.01,
    collection: Collection = "default",
) -> None:
    """Set the threshold from FOLDER, which holds photos of people who are not enrolled."""
    from app.people.calibration import calibrate_from_directory

    result = calibrate_from_directory(open_gallery(collection), directory, false_match_rate, track_progress)
    out.print(
        f"Of {result.impostor_count} strangers, {result.false_matches_before} got a name before "
        f"and {result.false_matches_after} do now."
    )


@commands.command("evaluate")
def evaluate_pack(
    directory: DirectoryArgument,
    pack_directory: Annotated[
        Path | None, typer.Option("--pack", exists=True, file_okay=False, help="By default, the installed face pack.")
    ] = None,
    draw_count: Annotated[int, typer.Option("--draws", min=1, help="How many random galleries to test.")] = 20,
) -> None:
    """Measure a face pack on DIRECTORY/<name>/*.jpg. Nothing is stored."""
    from app.people.pack_evaluation import PackEvaluation
    from app.runtime.face_manifest import get_pack_directory
    from app.runtime.face_pack import FacePack
    from app.runtime.process import configure_process

    configure_process()
    settings = Settings()
    pack = FacePack(pack_directory or get_pack_directory(settings), settings.device)
    evaluation = PackEvaluation.from_directory(pack, directory, track_progress)
    _print_skipped_files(evaluation.skipped)
    summary = (
        f"{pack.manifest.name} on {sum(map(len, evaluation.people))} photos of {len(evaluation.people)} people. "
        f"In each of {draw_count} draws, up to half of the people are enrolled, and the others are impostors."
    )
    out.print(escape_for_terminal(summary), soft_wrap=True)
    rows = []
    for photo_count in _EVALUATED_PHOTO_COUNTS:
        if rates := evaluation.measure_identification(photo_count, draw_count, settings.ensure_home()):
            rows.append([str(photo_count), *(f"{rate:.2%}" for rate in rates)])
    print_table(["Photos enrolled", "Named rightly", "Named wrongly", "Impostors named", "In the worst draw"], rows)
    if verification := evaluation.measure_verification():
        genuine_rate, impostor_rate, suggested_threshold = verification
        out.print(
            f"verify_threshold {pack.manifest.verify_threshold} accepts {genuine_rate:.2%} of genuine pairs and "
            f"{impostor_rate:.2%} of impostor pairs. {suggested_threshold:.3f} would accept 0.1% of impostor pairs.",
            soft_wrap=True,
        )


commands.add_typer(library.commands)
commands.add_typer(backups.commands)
