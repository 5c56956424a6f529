"""Measures a face pack on a directory of people, with the code and the thresholds that the service uses."""

import contextlib
import dataclasses
import functools
import random
import uuid
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from app.errors import FivesightError, InvalidOptionError
from app.people.checks import Check
from app.people.gallery import Gallery
from app.people.names import Name
from app.people.recognition import EmbeddedFace, embed_main_face, identify_faces, make_new_face
from app.people.store import NewFace, PeopleStore
from app.runtime.face_pack import FacePack
from app.runtime.image_files import list_files_by_class
from app.runtime.progress import Progress
from app.runtime.sources import map_images
from app.storage.database import Database
from app.storage.temporary_copies import create_temporary_path
from app.vision.decode import Picture

_MIN_PERSON_COUNT = 4
_MAX_VERIFIED_FACE_COUNT = 4000  # bounds the matrix of pairs
_VERIFY_FALSE_MATCH_RATE = 0.001
_EMPTY_CROP = np.empty((0, 0, 3), np.uint8)


class Portrait(NamedTuple):
    probe: EmbeddedFace
    enrolment: NewFace | None
    """None if enrolment would reject the face for its quality."""


class IdentificationRates(NamedTuple):
    correct: float
    incorrect: float
    """The fraction of enrolled people's photos that get another person's name."""
    false_match: float
    """The fraction of impostors' photos that get a name."""
    max_false_match: float
    """In the worst draw."""


class VerificationRates(NamedTuple):
    """Of pairs of faces without a quality issue."""

    genuine: float
    impostor: float
    suggested_threshold: float
    """The similarity that `_VERIFY_FALSE_MATCH_RATE` of the impostor pairs exceed."""


@dataclass
class PackEvaluation:
    pack: FacePack
    people: list[list[Portrait]]
    skipped: list[tuple[Path, FivesightError]]

    @classmethod
    def from_directory(cls, pack: FacePack, directory: Path, progress: Progress) -> PackEvaluation:
        """Embed the most prominent face of each file in `directory/<name>/`. A person's repeated photo counts once."""
        paths_by_name = list_files_by_class(directory, [])
        labelled_paths = [(name, path) for name, paths in paths_by_name.items() for path in paths]
        paths = [path for _, path in labelled_paths]
        results = map_images(functools.partial(_extract_portrait, pack), paths, parallel=True)
        portraits_by_name: dict[str, dict[bytes, Portrait]] = {}
        skipped = []
        for (name, path), result in zip(labelled_paths, progress(results, len(paths), "Reading photos"), strict=True):
            if isinstance(result, FivesightError):
                skipped.append((path, result))
            else:
                portraits_by_name.setdefault(name, {})[np.asarray(result.probe.embedding).tobytes()] = result
        people = [list(portraits.values()) for portraits in portraits_by_name.values()]
        if len(people) < _MIN_PERSON_COUNT or max(map(len, people)) < 2:
            raise InvalidOptionError(
                f"{directory} has usable photos of {len(people)} people. It needs a subdirectory for each of at least "
                f"{_MIN_PERSON_COUNT}, some with two or more photos."
            )
        return cls(pack, people, skipped)

    def measure_identification(
        self, enrolled_count: int, draw_count: int, temporary_directory: Path
    ) -> IdentificationRates | None:
        """Return the rates over `draw_count` random galleries, or None if nobody has over `enrolled_count` photos.

        Each gallery has up to half of the people, with `enrolled_count` photos each. All other photos are probes.
        """
        candidates = [
            index
            for index, portraits in enumerate(self.people)
            if len(portraits) > enrolled_count and sum(bool(face.enrolment) for face in portraits) >= enrolled_count
        ]
        if not candidates:
            return None
        gallery_size = min(len(candidates), (len(self.people) + 1) // 2)
        with create_temporary_path(temporary_directory) as path, contextlib.closing(Database(path)) as database:
            draws = []
            for seed in range(draw_count):
                rng = random.Random(seed)
                gallery = Gallery(PeopleStore(database, str(seed)), self.pack)
                draws.append(self._count_outcomes(gallery, rng.sample(candidates, gallery_size), enrolled_count, rng))
        totals = sum(draws, Counter[str]())
        return IdentificationRates(
            totals["correct"] / totals["genuine"],
            totals["incorrect"] / totals["genuine"],
            totals["false_match"] / totals["impostor"],
            max(draw["false_match"] / draw["impostor"] for draw in draws),
        )

    def measure_verification(self) -> VerificationRates | None:
        """Return the fractions of pairs that reach `verify_threshold`, or None if either kind of pair is missing."""
        faces = [
            (index, portrait.probe.embedding)
            for index, portraits in enumerate(self.people)
            for portrait in portraits
            if portrait.enrolment
        ]
        faces = random.Random(0).sample(faces, min(len(faces), _MAX_VERIFIED_FACE_COUNT))
        labels = np.array([index for index, _ in faces])
        is_pair = np.tri(len(faces), k=-1, dtype=bool)
        is_genuine = (labels[:, None] == labels)[is_pair]
        if is_genuine.all() or not is_genuine.any():
            return None
        embeddings = np.array([embedding for _, embedding in faces])
        similarities = (embeddings @ embeddings.T)[is_pair]
        is_accepted = similarities >= self.pack.manifest.verify_threshold
        threshold = np.quantile(similarities[~is_genuine], 1 - _VERIFY_FALSE_MATCH_RATE)
        return VerificationRates(is_accepted[is_genuine].mean(), is_accepted[~is_genuine].mean(), float(threshold))

    def _count_outcomes(
        self, gallery: Gallery, member_indices: Sequence[int], enrolled_count: int, rng: random.Random
    ) -> Counter[str]:
        probes: list[tuple[str | None, EmbeddedFace]] = []
        with gallery.store.begin_revision() as (connection, revision):
            for index, portraits in enumerate(self.people):
                name = Name(str(index)) if index in member_indices else None
                enrollable = {position: face.enrolment for position, face in enumerate(portraits) if face.enrolment}
                positions = rng.sample(list(enrollable), enrolled_count) if name else []
                if name:
                    faces = [dataclasses.replace(enrollable[position], id=str(uuid.uuid4())) for position in positions]
                    gallery.store.insert_faces(connection, revision, name, faces)
                probes += [(name, face.probe) for position, face in enumerate(portraits) if position not in positions]
        counts = Counter[str]()
        predictions = identify_faces(gallery, [probe for _, probe in probes], 1)
        for (expected_name, _), prediction in zip(probes, predictions, strict=True):
            counts["genuine" if expected_name else "impostor"] += 1
            if prediction["label"] and expected_name:
                counts["correct" if prediction["label"] == expected_name else "incorrect"] += 1
            elif prediction["label"]:
                counts["false_match"] += 1
        return counts


def _extract_portrait(pack: FacePack, image: Picture) -> Portrait:
    face = embed_main_face(pack, image)
    probe = dataclasses.replace(face, crop=_EMPTY_CROP)
    if face.quality_issue:
        return Portrait(probe, None)
    return Portrait(probe, dataclasses.replace(make_new_face(pack, face, frozenset({Check.FACE_MISMATCH})), crop=b""))
