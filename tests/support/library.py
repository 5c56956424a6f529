"""Scans directories into a library in this process, and edits photos' metadata."""

from collections.abc import Iterable
from pathlib import Path

from app.people.checks import NO_OVERRIDES, Overrides
from app.people.gallery import Gallery
from app.people.library import naming
from app.people.library.directory import PhotoDirectory
from app.people.library.scanning import DirectoryScan, ScanReport
from app.people.library.store import Library
from app.people.names import Name


def ignore_progress[Item](items: Iterable[Item], total: int, title: str) -> Iterable[Item]:
    return items


def scan_directory(gallery: Gallery, directory: Path) -> ScanReport:
    return DirectoryScan(gallery, PhotoDirectory(directory)).run(ignore_progress)


def name_group(gallery: Gallery, group_id: str, name: str, overrides: Overrides = NO_OVERRIDES) -> None:
    crops = naming.load_best_crops(Library(gallery.store), group_id)
    faces = naming.select_faces_to_enrol(gallery.pack, crops, overrides)
    naming.name_group(gallery, group_id, Name(name), faces, overrides)


def add_jpeg_comment(data: bytes) -> bytes:
    """Return the JPEG file `data` with a comment segment, which changes its digest but no pixel."""
    return data[:2] + b"\xff\xfe\0\x06note" + data[2:]
