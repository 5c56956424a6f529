"""Evaluates a face pack on LFW: identification, rejection of impostors and low-quality faces, and clustering.

Each photo passes once through the code that the routes call. Galleries are then assembled from those results in a
real database, which makes many random draws affordable.
"""

import contextlib
import dataclasses
import itertools
import random
import statistics
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import joblib
import numpy as np

from app.people import recognition
from app.people.calibration import calibrate_gallery
from app.people.checks import ALL_CHECKS
from app.people.gallery import Gallery
from app.people.library.labelling import update_labels
from app.people.library.photos import NewLibraryFace, NewPhoto
from app.people.library.store import Library
from app.people.matching import Thresholds
from app.people.names import Name
from app.people.recognition import EmbeddedFace
from app.people.store import NewFace, PeopleStore
from app.runtime.face_pack import FacePack
from app.runtime.sources import catch_input_error, open_source
from app.storage.database import Database
from benchmarks.servers import create_home
from benchmarks.workloads import LFW_SIZE, list_lfw_impostors, list_lfw_people
from tests.support.cluster_metrics import compute_pairwise_scores
from tests.support.face_degradations import DEGRADATIONS
from tests.support.images import encode_image

TEST_SPLIT = slice(0, None, 2)
TUNING_SPLIT = slice(1, None, 2)
BOTH_SPLITS = slice(None)
DRAW_COUNT = 8
DEGRADATION_VARIANT_COUNT = 5
DEGRADED_MEMBER_COUNT = 15
DEGRADED_IMPOSTOR_COUNT = 40

_MAX_ENROLLED_PHOTOS = 5  # A person's other photos are probes.
_CALIBRATION_GALLERY_SIZE = 20
_CALIBRATION_FALSE_ACCEPT_RATE = 0.005
_EMPTY_CROP = np.empty((0, 0, 3), np.uint8)


class EmbeddedPhoto(NamedTuple):
    name: str
    faces: list[EmbeddedFace]
    """As `identify` receives them. LFW's label is for the first."""
    enrolment: NewFace | None
    """The face that `face=0` and `force` enrol. If it has a quality issue, it is rejected without `force`."""
    has_multiple_faces: bool


def embed_photos(
    pack_directory: Path, paths: Sequence[Path], degradation: str = "", seed: int = 0, for_enrolment: bool = True
) -> list[EmbeddedPhoto]:
    """Detect and embed the faces in `paths`, and prepare their enrolment if `for_enrolment`.

    `degradation` names one to apply first. Every photo gets the same variant, from `seed`, which is the worst case.
    """
    pack = FacePack(pack_directory, "cpu")

    def embed_photo(path: Path) -> EmbeddedPhoto:
        image = open_source(path)
        if degradation:
            landmarks = pack.find_faces(image).faces[0].landmarks
            pixels = DEGRADATIONS[degradation](image.opaque(LFW_SIZE), landmarks, np.random.default_rng(seed))
            image = open_source(encode_image(pixels, "JPEG", quality=90))
        faces = [dataclasses.replace(face, crop=_EMPTY_CROP) for face in recognition.embed_faces(pack, image).faces]
        choices = (
            catch_input_error(lambda: recognition.find_enrolment_candidates(pack, image)[0]) if for_enrolment else None
        )
        if not isinstance(choices, list):
            return EmbeddedPhoto(path.parent.name, faces, None, False)
        face = catch_input_error(
            lambda: dataclasses.replace(recognition.make_new_face(pack, choices[0], ALL_CHECKS), crop=b"")
        )
        return EmbeddedPhoto(path.parent.name, faces, face if isinstance(face, NewFace) else None, len(choices) > 1)

    return [embed_photo(path) for path in paths]


class FaceEvaluator:
    """Measures the pack in `pack_directory`, by default on `split`. Embeddings are cached in `cache_directory`."""

    def __init__(self, pack_directory: Path, cache_directory: Path | None, split: slice = TEST_SPLIT) -> None:
        self.pack = FacePack(pack_directory, "cpu")
        self._pack_directory = pack_directory
        self._split = split
        self._embed_photos = joblib.Memory(cache_directory, verbose=0).cache(embed_photos)
        self._people: list[list[EmbeddedPhoto]] = [
            self._embed_photos(pack_directory, paths) for paths in list_lfw_people()
        ]
        self._impostors: list[EmbeddedPhoto] = self._embed_photos(pack_directory, list_lfw_impostors())

    def measure_identification(self, split: slice, photos_per_person: int) -> list[float]:
        """Return the rates of correct names, wrong names and false accepts. A rejected enrolment is not replaced."""
        probes = [photo for photos in self._people[split] for photo in photos[_MAX_ENROLLED_PHOTOS:]]
        members = (photo for photos in self._people[split] for photo in photos[:photos_per_person])
        with self._create_gallery(members) as gallery:
            pairs = list(zip(_identify_photos(gallery, probes), probes, strict=True))
            return [
                statistics.mean(label == photo.name for label, photo in pairs),
                statistics.mean(label not in (None, photo.name) for label, photo in pairs),
                _measure_false_accept_rate(gallery, self._impostors[split]),
            ]

    def measure_false_accepts(self, gallery_size: int, photos_per_person: int) -> list[float]:
        """Return the mean and the maximum false accept rate over `DRAW_COUNT` random galleries."""
        people = self._people[self._split]
        rates = []
        for rng in map(random.Random, range(DRAW_COUNT)):
            if photos_per_person == 1:  # the two sets swap roles, since there are more impostors to enrol
                fits_in_split = gallery_size <= len(self._impostors) // 2
                members = rng.sample(self._impostors[self._split] if fits_in_split else self._impostors, gallery_size)
                probes = list(itertools.chain(*people))
            else:
                members = [photo for photos in rng.sample(people, gallery_size) for photo in photos[:photos_per_person]]
                probes = self._impostors[self._split]
            with self._create_gallery(members) as gallery:
                rates.append(_measure_false_accept_rate(gallery, probes))
        return [statistics.mean(rates), max(rates)]

    def measure_calibration(self) -> list[float]:
        """Return the mean false accept rate of a gallery, and the maximum of any one person in it.

        Both are given before and then after calibration, whose cohort is the other split.
        """
        cohort_photos = self._list_photos(TUNING_SPLIT if self._split == TEST_SPLIT else TEST_SPLIT)
        cohort = [photo.faces[0] for photo in cohort_photos if photo.faces and photo.faces[0].is_usable]
        raw_rates: list[float] = []
        calibrated_rates: list[float] = []
        for rng in map(random.Random, range(DRAW_COUNT)):
            people = rng.sample(self._people[self._split], _CALIBRATION_GALLERY_SIZE)
            names = {photos[0].name for photos in people}
            probes = [photo for photo in self._list_photos(self._split) if photo.name not in names]
            with self._create_gallery(photo for photos in people for photo in photos[:_MAX_ENROLLED_PHOTOS]) as gallery:
                for rates in (raw_rates, calibrated_rates):
                    match_counts = Counter(_identify_photos(gallery, probes))
                    rates += [match_counts[name] / len(probes) for name in names]
                    calibrate_gallery(gallery, cohort, _CALIBRATION_FALSE_ACCEPT_RATE)
        return [figure for rates in (raw_rates, calibrated_rates) for figure in (sum(rates) / DRAW_COUNT, max(rates))]

    def measure_degraded_faces(self, degradation: str) -> list[float]:
        """Return five rates for faces with `degradation`.

        They are: rejected enrolments; false accepts by default, with `force`, and with `force` in the worst variant;
        and impostor pairs that pass verification.
        """
        rows = []
        for variant in range(DEGRADATION_VARIANT_COUNT):
            photo_count = DEGRADED_MEMBER_COUNT + DEGRADED_IMPOSTOR_COUNT
            paths = random.Random(variant).sample(list_lfw_impostors()[self._split], photo_count)
            seed = variant + 100 * (self._split == TUNING_SPLIT)
            members = self._embed_photos(self._pack_directory, paths[:DEGRADED_MEMBER_COUNT], degradation, seed)
            probes = self._embed_photos(self._pack_directory, paths[DEGRADED_MEMBER_COUNT:], degradation, seed, False)
            with self._create_gallery(members) as default, self._create_gallery(members, force=True) as forced:
                false_accept_rates = [_measure_false_accept_rate(gallery, probes) for gallery in (default, forced)]
            pairs = itertools.combinations((photo.faces[0] for photo in members + probes if photo.faces), 2)
            is_verified = [recognition.compute_verification_confidence(self.pack, *pair) >= 0.5 for pair in pairs]
            rows.append([_measure_rejection_rate(members), *false_accept_rates, statistics.mean(is_verified or [0])])
        rejection_rate, default_rate, forced_rate, verified_rate = np.mean(rows, axis=0)
        return [rejection_rate, default_rate, forced_rate, max(row[2] for row in rows), verified_rate]

    def measure_enrolment_checks(self) -> list[float]:
        """Return four rates for unmodified photos.

        They are: rejected for quality; having several faces; and, as a second photo under an existing name, an
        impostor accepted and the same person rejected.
        """
        photos = self._list_photos(self._split)
        names = np.array([photo.name for photo in photos if photo.enrolment])
        embeddings = np.array([photo.enrolment.embedding for photo in photos if photo.enrolment])
        pairs = np.triu_indices(len(names), 1)
        is_genuine = (names[:, None] == names)[pairs]
        is_accepted = (embeddings @ embeddings.T)[pairs] >= Thresholds(self.pack.manifest).mismatch_threshold
        return [
            _measure_rejection_rate(photos),
            statistics.mean(photo.has_multiple_faces for photo in photos),
            is_accepted[~is_genuine].mean(),
            1 - is_accepted[is_genuine].mean(),
        ]

    def measure_clustering(self, split: slice, batch_size: int) -> tuple[float, float]:
        """Return pairwise precision and recall of the labelled faces, clustering after every `batch_size` photos."""
        photos = self._list_photos(split)
        photos = random.Random(0).sample(photos, len(photos))
        with self._create_gallery([]) as gallery:
            library = Library(gallery.store)
            for batch in itertools.batched(enumerate(photos), batch_size, strict=False):
                library.add_photos([self._make_library_photo(index, photo) for index, photo in batch], False)
                update_labels(gallery)
            clusters = {
                int(row["reference"]): row["faces"][0]["group"] for row in library.list_photos()[0] if row["faces"]
            }
        return compute_pairwise_scores(
            [photo.name for photo in photos], [clusters.get(index) for index in range(len(photos))]
        )

    @contextlib.contextmanager
    def _create_gallery(self, photos: Iterable[EmbeddedPhoto], force: bool = False) -> Iterator[Gallery]:
        with create_home() as home, contextlib.closing(Database(home / "db")) as database:
            store = PeopleStore(database, "default")
            with store.begin_revision() as (connection, revision):
                for photo in photos:
                    if photo.enrolment and (force or not photo.enrolment.quality_issue):
                        face = dataclasses.replace(photo.enrolment, id=str(uuid.uuid4()))
                        store.insert_faces(connection, revision, Name(photo.name), [face])
            yield Gallery(store, self.pack)

    def _list_photos(self, split: slice) -> list[EmbeddedPhoto]:
        return [*itertools.chain(*self._people[split]), *self._impostors[split]]

    def _make_library_photo(self, index: int, photo: EmbeddedPhoto) -> NewPhoto:
        faces = [
            NewLibraryFace(face.detection["box"], b"", face.embedding, face.quality_issue, 0) for face in photo.faces
        ]
        return NewPhoto(str(index), str(index), None, self.pack.fingerprint, faces)


def _identify_photos(gallery: Gallery, photos: Sequence[EmbeddedPhoto]) -> list[str | None]:
    predictions = iter(recognition.identify_faces(gallery, [photo.faces[0] for photo in photos if photo.faces], 1))
    return [next(predictions)["label"] if photo.faces else None for photo in photos]


def _measure_false_accept_rate(gallery: Gallery, impostors: Sequence[EmbeddedPhoto]) -> float:
    return statistics.mean(label is not None for label in _identify_photos(gallery, impostors))


def _measure_rejection_rate(photos: Sequence[EmbeddedPhoto]) -> float:
    return statistics.mean(photo.enrolment is None or photo.enrolment.quality_issue is not None for photo in photos)
