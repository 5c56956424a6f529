"""Enrols the people whose faces are named in photos' XMP metadata, and labels those faces in the library."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import sqlalchemy as sa

from app.errors import FivesightError, InvalidOptionError, NoFaceError
from app.people.checks import Check, Overrides
from app.people.gallery import Gallery
from app.people.library import naming
from app.people.library.assignments import FaceState
from app.people.library.directory import PhotoDirectory, read_image_file
from app.people.library.records import LibraryFace
from app.people.library.scanning import DirectoryScan, ScannedFile
from app.people.library.store import Library
from app.people.names import Name, clean_name
from app.people.quality import UNUSABLE_QUALITY_ISSUES
from app.people.xmp.packet import Packet
from app.people.xmp.regions import list_named_regions, match_regions
from app.people.xmp.sidecars import list_sidecars, read_sidecar
from app.runtime.parallel import map_ordered
from app.runtime.progress import Progress
from app.runtime.sources import catch_input_error, open_source
from app.storage.schema.people import library_faces, library_rejections, people

# What photo managers call a face that nobody has named.
_PLACEHOLDER_NAMES = {"unknown", "unnamed", "unconfirmed", "ignored"}


class _NamedFace(NamedTuple):
    path: Path
    face: LibraryFace


@dataclass
class RegionImportResult:
    face_counts: dict[str, int] = field(default_factory=dict)
    """By name, the number of faces that the metadata names and that the library now labels so."""
    skipped: list[tuple[Path, FivesightError]] = field(default_factory=list)


def find_tagged_files(directory: Path, progress: Progress, result: RegionImportResult) -> PhotoDirectory:
    """Return the files under `directory` that have a named face region. Add the unreadable ones to `result`."""
    paths = list(PhotoDirectory(directory).paths.values())
    outcomes = map_ordered(lambda path: catch_input_error(lambda: bool(_load_packet(path))), paths, "threads")
    tagged_paths = []
    for path, outcome in zip(paths, progress(outcomes, len(paths), "Reading metadata"), strict=True):
        if isinstance(outcome, FivesightError):
            result.skipped.append((path, outcome))
        elif outcome:
            tagged_paths.append(path)
    return PhotoDirectory(directory, tagged_paths)


@dataclass
class RegionImport:
    """One import into the collection of `gallery`. The checks in `overrides` are skipped."""

    gallery: Gallery
    overrides: Overrides
    result: RegionImportResult

    def run(self, directory: PhotoDirectory, progress: Progress) -> None:
        """Add the files of `directory` to the library, and name their faces. The library's corrections prevail."""
        report = DirectoryScan(self.gallery, directory).run(progress)
        self.result.skipped += report.failures
        faces_by_name: defaultdict[Name, list[_NamedFace]] = defaultdict(list)
        for file in progress(report.files, len(report.files), "Matching regions"):
            matches = catch_input_error(functools.partial(self._match_faces, file))
            if isinstance(matches, FivesightError):
                self.result.skipped.append((file.path, matches))
                continue
            for name, face in matches:
                faces_by_name[name].append(_NamedFace(file.path, face))
        for name in progress(sorted(faces_by_name), len(faces_by_name), "Enrolling"):
            error = catch_input_error(functools.partial(self._import_person, name, faces_by_name[name]))
            if error:
                self.result.skipped += [(path, error) for path, _ in faces_by_name[name]]

    def _match_faces(self, file: ScannedFile) -> list[tuple[Name, LibraryFace]]:
        """Return the name and the library face of each named region of `file`, and report those that have no face."""
        packet = _load_packet(file.path) or Packet()
        regions = list_named_regions(packet)
        image = open_source(read_image_file(file.path))
        face_indices = match_regions(regions, [face["box"] for face in file.faces], image, packet)
        matches = []
        for index, region in enumerate(regions):
            if region.name.casefold() in _PLACEHOLDER_NAMES:
                continue
            face = file.faces[face_indices[index]] if index in face_indices else None
            if face and face["flaw"] not in UNUSABLE_QUALITY_ISSUES:
                matches.append((clean_name(region.name), face))
            else:
                error = NoFaceError(f"The region of '{region.name}' holds no face that is large and sharp enough.")
                self.result.skipped.append((file.path, error))
        return matches

    def _import_person(self, name: Name, named_faces: Sequence[_NamedFace]) -> None:
        labelled_ids = set()
        unnamed_ids = set()
        with self.gallery.store.database.begin_transaction() as connection:
            for path, face in named_faces:
                current_name, is_rejected = _read_corrections(connection, face["face_id"], name)
                if current_name == name:
                    labelled_ids.add(face["face_id"])
                elif current_name or is_rejected:
                    correction = f"is named '{current_name}'" if current_name else "was rejected as theirs"
                    error = InvalidOptionError(f"The face of '{name}' {correction} in the library.")
                    self.result.skipped.append((path, error))
                else:
                    unnamed_ids.add(face["face_id"])
        if unnamed_ids:
            crops = naming.load_best_crops_among(Library(self.gallery.store), unnamed_ids)
            faces = naming.select_faces_to_enrol(self.gallery.pack, crops, self.overrides)
            if Check.FACE_MISMATCH not in self.overrides:  # a wrong tag must not be enrolled
                faces = [face for face in faces if face.embedding @ faces[0].embedding >= face.mismatch_threshold]
            naming.name_faces(self.gallery, unnamed_ids, name, faces, self.overrides)
        if face_count := len(labelled_ids | unnamed_ids):
            self.result.face_counts[name] = face_count


def _read_corrections(connection: sa.Connection, face_id: str, name: Name) -> tuple[str | None, bool]:
    """Return the name that a user gave `face_id`, if any, and whether one rejected it from the person `name`."""
    is_named = (library_faces.c.id == face_id) & (library_faces.c.state == FaceState.NAMED)
    current_name = connection.scalar(sa.select(people.c.name).join(library_faces).where(is_named))
    rejections = library_rejections.c
    is_rejected = sa.exists().where(
        rejections.face_id == face_id, rejections.target_id == people.c.id, people.c.name == name
    )
    return current_name, bool(connection.scalar(sa.select(is_rejected)))


def _load_packet(photo: Path) -> Packet | None:
    """Return the first packet with a named face region: that of a sidecar, or else one that `photo` embeds."""
    sidecar_packet = next(filter(list_named_regions, map(read_sidecar, list_sidecars(photo))), None)
    return sidecar_packet or next(filter(list_named_regions, Packet.iter_embedded(read_image_file(photo))), None)
