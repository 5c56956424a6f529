"""Enrols the people in a directory that has a subdirectory or an image file for each person."""

import functools
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from app.errors import FaceMismatchError, FivesightError
from app.people.checks import Check, Overrides
from app.people.enrolment import enrol_face
from app.people.errors import NotAPersonNameError
from app.people.gallery import Gallery
from app.people.matching import Thresholds
from app.people.names import Name, clean_name
from app.people.recognition import Detections, find_enrolment_candidates, make_new_face, make_several_faces_error
from app.people.store import Enrolled, NewFace
from app.runtime.face_pack import FacePack
from app.runtime.image_files import decode_file_name, is_ignored_path, list_files_by_class
from app.runtime.prediction import Box
from app.runtime.progress import Progress
from app.runtime.runner import Array
from app.runtime.sources import catch_input_error, map_images
from app.storage.collation import fold_name
from app.vision.decode import Picture

_MAX_MAJORITY_CANDIDATES = 500
# The names that cameras, phones and chat programs give to files and directories.
_GENERATED_NAME = re.compile(
    r"""(img|image|dsc[nf]?|_dsc|_mg|pxl|mvimg|pano|gopr|dji|pic(t|ture)?|photo|scan|signal|fb_img|received|untitled)
        ([\W_]*(e|wa)?\d.*)?
      | (screen\ ?shot|whatsapp\ image).* | p\d{7}
      | (19|20)\d\d[-_.]?[01]\d[-_.]?[0-3]\d([\W_t].*)?
      | [0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}
      | dcim | \d{3}[_a-z]{5} | camera(\ roll)? | new\ folder.*""",
    re.IGNORECASE | re.VERBOSE,
)
_ALBUM_NAME = re.compile(
    r"""((19|20)\d\d\ )?(our\ |my\ )?
        (wedding|birthday|party|christmas|holiday|vacation|trip|summer\ \d+|family|friend
        |album|photo|picture|download|misc)s?
        (\ (day|photos|pictures|\d+))*""",
    re.VERBOSE,
)


class _PhotoCandidates(NamedTuple):
    faces: list[NewFace]
    """The prominent faces that pass the quality checks."""
    is_portrait: bool
    """True if the photo has only one prominent face."""
    boxes: Detections[Box]


@dataclass
class ImportResult:
    enrolled: list[Enrolled] = field(default_factory=list)
    skipped: list[tuple[Path, FivesightError]] = field(default_factory=list)


def import_directory(
    gallery: Gallery, directory: Path, progress: Progress, overrides: Overrides, *, any_name: bool
) -> ImportResult:
    """Enrol `directory/<name>/*` and `directory/<name>.*`, skipping the checks in `overrides`.

    With `any_name`, a file or subdirectory is accepted even if it does not seem to be named for one person.
    """
    result = ImportResult()
    people = _list_paths_by_person(directory, result, any_name)
    all_paths = [path for _, paths in people for path in paths]
    extractions = map_images(functools.partial(_extract_candidates, gallery.pack, overrides), all_paths, parallel=True)
    photos = iter(progress(extractions, len(all_paths), "Reading photos"))
    for name, paths in people:
        photos_by_path = {}
        for path, photo in zip(paths, itertools.islice(photos, len(paths)), strict=True):
            if isinstance(photo, FivesightError):
                result.skipped.append((path, photo))
            else:
                photos_by_path[path] = photo
        enrol_as_person = functools.partial(enrol_face, gallery, name, overrides=overrides)
        for path, face in _select_faces(photos_by_path, gallery.thresholds, overrides, any_name):
            outcome = catch_input_error(functools.partial(enrol_as_person, face)) if isinstance(face, NewFace) else face
            if isinstance(outcome, FivesightError):
                result.skipped.append((path, outcome))
            else:
                result.enrolled.append(outcome)
    next(photos, None)  # ends the progress bar
    return result


def _list_paths_by_person(directory: Path, result: ImportResult, any_name: bool) -> list[tuple[Name, list[Path]]]:
    """Return each valid name with its image files. Add the files of invalid names to `result.skipped`."""
    other_paths: list[Path] = []
    paths_by_name = list_files_by_class(directory, other_paths)
    for path in other_paths:
        if path.parent == directory and not is_ignored_path(path):
            paths_by_name.setdefault(decode_file_name(path.stem), []).append(path)
    people = []
    for raw_name, paths in paths_by_name.items():
        name = catch_input_error(functools.partial(clean_name, raw_name))
        if not any_name and (_GENERATED_NAME.fullmatch(raw_name) or _ALBUM_NAME.fullmatch(fold_name(raw_name))):
            name = NotAPersonNameError(f"'{raw_name}' seems to be the name of a photo or an album, not of a person.")
        if isinstance(name, FivesightError):
            result.skipped += [(path, name) for path in paths]
        else:
            people.append((name, paths))
    return people


def _extract_candidates(pack: FacePack, overrides: Overrides, image: Picture) -> _PhotoCandidates:
    """Prepare the prominent faces of `image` for enrolment. Raise if there is only one and it fails a check."""
    faces, boxes = find_enrolment_candidates(pack, image)
    if len(faces) == 1:
        return _PhotoCandidates([make_new_face(pack, faces[0], overrides)], True, boxes)
    outcomes = (catch_input_error(functools.partial(make_new_face, pack, face, overrides)) for face in faces)
    return _PhotoCandidates([outcome for outcome in outcomes if isinstance(outcome, NewFace)], False, boxes)


def _select_faces(
    photos: dict[Path, _PhotoCandidates], thresholds: Thresholds, overrides: Overrides, any_name: bool
) -> Iterator[tuple[Path, NewFace | FivesightError]]:
    """Yield, for each of one directory's `photos`, the face of the person who is in most of them, or an error.

    The most typical face comes first, so that enrolment compares the others with it and not with an outlier.
    """
    face_paths = [path for path, photo in photos.items() for _ in photo.faces]
    faces = [face for photo in photos.values() for face in photo.faces]
    embeddings = np.array([face.embedding for face in faces])
    has_portrait = any(photo.is_portrait for photo in photos.values())
    template = _find_majority_template(embeddings, face_paths, len(photos), thresholds) if has_portrait else None
    similarities = embeddings @ template if template is not None else np.full(len(faces), -1.0)
    best_indices: dict[Path, int] = {}
    for index in np.argsort(-similarities, kind="stable").tolist():
        best_indices.setdefault(face_paths[index], index)
    lacks_majority = template is None and len(photos) > 1
    is_overridden = any_name if lacks_majority else Check.FACE_MISMATCH in overrides
    for path, photo in ({path: photos[path] for path in best_indices} | photos).items():
        threshold = thresholds.mismatch_threshold if photo.is_portrait else thresholds.compute_identify_threshold(1)
        is_match = path in best_indices and similarities[best_indices[path]] >= threshold
        if is_match or (is_overridden and photo.is_portrait):
            yield path, faces[best_indices[path]]
        elif lacks_majority and not any_name:
            yield path, NotAPersonNameError("No person is in more than half of this directory's photos.")
        elif photo.is_portrait:
            yield path, FaceMismatchError("This face does not match most of those in its directory.")
        else:
            yield path, make_several_faces_error(photo.boxes)


def _find_majority_template(
    embeddings: Array, face_paths: list[Path], photo_count: int, thresholds: Thresholds
) -> Array | None:
    """Return the mean embedding of the most frequent person, if they are in over half of `photo_count` photos.

    Return None if they are not, or if another person is in as many. `face_paths` has the photo of each embedding.
    """
    _, photo_indices = np.unique([str(path) for path in face_paths], return_inverse=True)
    candidates = embeddings[:: len(embeddings) // _MAX_MAJORITY_CANDIDATES + 1]
    is_same_person = candidates @ embeddings.T >= (thresholds.verify_threshold + thresholds.mismatch_threshold) / 2
    photo_counts = np.array([len(set(photo_indices[row])) for row in is_same_person])
    best_index = photo_counts.argmax()
    is_other_person = ~(is_same_person & is_same_person[best_index]).any(axis=1)
    runner_up_count = photo_counts[is_other_person].max(initial=0)
    if 2 * photo_counts[best_index] <= photo_count or runner_up_count >= photo_counts[best_index]:
        return None
    return np.asarray(embeddings[is_same_person[best_index]].mean(axis=0))
