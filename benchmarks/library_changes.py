"""Measures what a library keeps when its files change: `python -m benchmarks.library_changes PACK...`."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import typer

from app.people.checks import ALL_CHECKS
from app.people.gallery import Gallery
from app.people.library import editing
from app.people.library.labelling import update_labels
from app.people.library.store import Library
from app.people.store import PeopleStore
from app.runtime.face_pack import FacePack
from app.runtime.process import configure_process
from app.runtime.sources import open_source
from app.storage.database import Database
from benchmarks.results import ResultsPage
from benchmarks.servers import create_home
from benchmarks.timing import measure_cli
from benchmarks.workloads import LFW_SIZE, list_lfw_impostors, list_lfw_people, write_files
from tests.support.images import encode_image
from tests.support.library import add_jpeg_comment, name_group

_PHOTO_COUNT = 2000
_CORRECTION_COUNT = 10
_MIN_GROUP_SIZE = 5


def _generate_photos() -> Iterator[bytes]:
    """Yield `_PHOTO_COUNT` distinct JPEG files: those of LFW, and then mirror images of some."""
    paths = [*itertools.chain(*list_lfw_people()), *list_lfw_impostors()]
    yield from (path.read_bytes() for path in paths)
    for path in paths[: _PHOTO_COUNT - len(paths)]:
        yield encode_image(open_source(path).opaque(LFW_SIZE)[:, ::-1], "JPEG", quality=90)


def _apply_corrections(gallery: Gallery) -> None:
    """Make `_CORRECTION_COUNT` each of namings, rejections, merges and ignored groups."""
    library = Library(gallery.store)
    groups, _ = library.list_groups(False, _MIN_GROUP_SIZE, 0, 4 * _CORRECTION_COUNT)
    for index, (named, ignored, source, target) in enumerate(itertools.batched(groups, 4, strict=True)):
        name_group(gallery, named["group"], f"Person {index}", ALL_CHECKS)
        editing.reject_face(library, named["faces"][0]["face_id"])
        editing.set_group_ignored(library, ignored["group"], True)
        editing.merge_groups(library, source["group"], target["group"], ALL_CHECKS)
    update_labels(gallery)


def _load_assignments(library: Library) -> dict[str, tuple[str | None, str | None, bool]]:
    """Return each face's label, its group and whether that is ignored, by face id."""
    ignored_ids = {group["group"] for group in library.list_groups(True, 1, 0, None)[0]}
    faces = itertools.chain(*library.load_faces_by_photo("").values())
    return {face["face_id"]: (face["label"], face["group"], face["group"] in ignored_ids) for face in faces}


def _describe_shared_photos(library: Library) -> list[int]:
    """Return the number of photos with several grouped faces, and of those with two faces in one group."""
    photos = library.load_faces_by_photo("").values()
    group_sizes = [Counter(face["group"] for face in faces if face["group"]) for faces in photos]
    return [sum(sizes.total() > 1 for sizes in group_sizes), sum(sizes.total() > len(sizes) for sizes in group_sizes)]


def _rename_root(root: Path) -> Path:
    return root.rename(root.with_name("pictures"))


def _rename_directory_and_files(root: Path) -> Path:
    for path in list((root / "album").rename(root / "2020").iterdir()):
        path.rename(path.with_stem(f"photo {path.stem}"))
    return root


def _edit_metadata(root: Path) -> Path:
    for path in root.rglob("*.jpg"):
        path.write_bytes(add_jpeg_comment(path.read_bytes()))
    return root


_CHANGES: dict[str, Callable[[Path], Path]] = {
    "The root is renamed": _rename_root,
    "The directory and every file are renamed": _rename_directory_and_files,
    "Every file's metadata is edited": _edit_metadata,
}


def _measure_pack(pack_directory: Path) -> tuple[list[list[object]], list[object]]:
    """Return a row for each of `_CHANGES`, and the row of the table of shared photos."""
    pack = FacePack(pack_directory, "cpu")
    pack_name = f"`{pack.manifest.name}`"
    rows: list[list[object]] = []
    with create_home() as home, contextlib.closing(Database(home / "people.db")) as database:
        root = write_files(home / "photos/album", _generate_photos(), ".jpg").parent
        first_scan = measure_cli(home, "people", "scan", root, "--json", face_pack=pack_directory)
        library = Library(PeopleStore(database, "default"))
        shared_photo_counts = _describe_shared_photos(library)
        _apply_corrections(Gallery(library.store, pack))
        expected = _load_assignments(library)
        for title, apply_change in _CHANGES.items():
            root = apply_change(root)
            scan = measure_cli(home, "people", "scan", root, "--json", face_pack=pack_directory)
            kept_count = len(expected.items() & _load_assignments(library).items())
            counts = [library.get_summary()["photos"], len(library.load_files("")), f"{kept_count} of {len(expected)}"]
            fractions = (scan.seconds / first_scan.seconds, scan.cpu_seconds / first_scan.cpu_seconds)
            rows.append([pack_name, title, *counts, *(f"{fraction:.1%}" for fraction in fractions)])
    return rows, [pack_name, *shared_photo_counts]


def main(packs: list[Path]) -> None:
    """PACKS are the directories of face packs."""
    configure_process()
    page = ResultsPage(
        "library-changes", "A library whose files change", "python -m benchmarks.library_changes PACK..."
    )
    results = [_measure_pack(pack) for pack in packs]
    page.add_text(
        "## Moves and edits",
        f"{_PHOTO_COUNT:,} photos are scanned: LFW's 1,500, and mirror images of 500. {_CORRECTION_COUNT} groups each "
        f"are named, ignored and merged into others, and {_CORRECTION_COUNT} faces are rejected. Each change is "
        "followed by `fivesight people scan`. A face is unchanged if it keeps its id, its name, its group and whether "
        "that is ignored. Times are those of the whole command, start-up included.",
    )
    header = ["Pack", "Change", "Photos", "Paths", "Faces unchanged", "Time, of the first scan's", "CPU time"]
    page.add_table(header, (row for rows, _ in results for row in rows))
    page.add_text("## Faces of one photo", "After the first scan of those photos.")
    page.add_table(["Pack", "Photos with several grouped faces", "With two in one group"], (row for _, row in results))
    page.write()


if __name__ == "__main__":
    typer.run(main)
