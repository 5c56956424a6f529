"""Measures the photo library: scanning against `face_recognition` with DBSCAN, and clustering 100,000 faces.

`python -m benchmarks.library PACK...`. FACE_RECOGNITION_PYTHON names a Python that has the peer and scikit-learn.
"""

import contextlib
import itertools
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import sqlalchemy as sa
import typer

from app.people.library.photos import NewLibraryFace, NewPhoto, extract_photo
from app.people.library.store import Library
from app.people.store import PeopleStore
from app.runtime.face_pack import FacePack
from app.runtime.runner import Array
from app.runtime.sources import open_source
from app.storage.database import Database
from app.storage.schema.people import library_faces
from benchmarks.peer_servers import PEERS_DIRECTORY
from benchmarks.results import ResultsPage
from benchmarks.servers import create_home, serve
from benchmarks.synthetic_data import normalize_rows
from benchmarks.timing import measure_cli, measure_command, measure_ms
from benchmarks.workloads import LFW_SIZE, list_lfw_impostors, list_lfw_people, write_files
from tests.support.cluster_metrics import compute_pairwise_scores
from tests.support.images import encode_image, upscale_with_noise

_SMALL_PHOTO_COUNT = 500
_LARGE_PHOTO_COUNT = 60
_PEER_LARGE_PHOTO_COUNT = 2
_FACE_COUNT = 100_000
_FACES_PER_PHOTO = 2
_FREQUENT_IDENTITY_COUNT = 5000
_ADDED_PHOTO_COUNT = 100


def _generate_large_photos(portraits: Sequence[Path], count: int) -> Iterator[bytes]:
    """Yield `count` 12 MP JPEG files, each with three of `portraits` side by side."""
    for seed, paths in enumerate(itertools.batched(portraits[: 3 * count], 3, strict=True)):
        row = np.hstack([open_source(path).opaque(LFW_SIZE) for path in paths])
        yield encode_image(
            upscale_with_noise(np.pad(row, ((156, 156), (0, 0), (0, 0)), "edge"), seed), "JPEG", quality=90
        )


def _measure_scanning(pack_directories: Sequence[Path], directory: Path) -> Iterator[list[str]]:
    """Yield a table row for each photo size and pack. The photos and the homes are created in `directory`."""
    portraits = list(itertools.chain(*list_lfw_people()))
    small = write_files(directory / "small", (path.read_bytes() for path in portraits[:_SMALL_PHOTO_COUNT]), ".jpg")
    large = write_files(directory / "large", _generate_large_photos(portraits, _LARGE_PHOTO_COUNT), ".jpg")
    peer_large = write_files(directory / "peer", _generate_large_photos(portraits, _PEER_LARGE_PHOTO_COUNT), ".jpg")
    peer_command = [os.environ["FACE_RECOGNITION_PYTHON"], PEERS_DIRECTORY / "scan_with_face_recognition.py"]
    for title, photos, count, peer_photos, peer_count in (
        ("250 px", small, _SMALL_PHOTO_COUNT, small, _SMALL_PHOTO_COUNT),
        ("12 MP", large, _LARGE_PHOTO_COUNT, peer_large, _PEER_LARGE_PHOTO_COUNT),
    ):
        peer_rate = peer_count / measure_command([*peer_command, peer_photos]).seconds
        for pack_directory in pack_directories:
            home = Path(tempfile.mkdtemp(dir=directory))
            scan_seconds, rescan_seconds = (
                measure_cli(home, "people", "scan", photos, "--json", face_pack=pack_directory).seconds
                for _ in range(2)
            )
            rate = count / scan_seconds
            figures = [f"{rate:.1f}", f"{peer_rate:.2f}", f"{rate / peer_rate:.1f}", f"{rescan_seconds:.1f}"]
            yield [f"`{FacePack(pack_directory, 'cpu').manifest.name}`", title, *figures]


def _fill_library(home: Path, pack: FacePack, template: NewLibraryFace) -> list[int]:
    """Store `_FACE_COUNT` faces with the box and crop of `template` in `home`, and return each face's identity.

    The embeddings are synthetic, with cosines in the range of `pack`. Three quarters belong to identities with
    Zipf-distributed frequencies, and each other face is the only one of its identity.
    """
    rng = np.random.default_rng(0)
    weights = 1 / np.arange(5, 5 + _FREQUENT_IDENTITY_COUNT)
    frequent = rng.choice(_FREQUENT_IDENTITY_COUNT, _FACE_COUNT * 3 // 4, p=weights / weights.sum())
    singletons = _FREQUENT_IDENTITY_COUNT + np.arange(_FACE_COUNT - len(frequent))
    identities = rng.permutation(np.concatenate([frequent, singletons]))
    impostor_cosine = 1 - 1.5 * (1 - pack.manifest.verify_threshold)
    genuine_cosine = 1 - 0.65 * (1 - pack.manifest.identify_threshold)

    def sample_unit_vectors(count: int) -> Array:
        return normalize_rows(rng.standard_normal((count, pack.dimensions), np.float32))

    vectors = (
        impostor_cosine**0.5 * sample_unit_vectors(1)
        + (genuine_cosine - impostor_cosine) ** 0.5 * sample_unit_vectors(_FACE_COUNT)[identities]
        + (1 - genuine_cosine) ** 0.5 * sample_unit_vectors(_FACE_COUNT)
    )
    faces = (NewLibraryFace(template.box, template.crop, vector, None, 1) for vector in normalize_rows(vectors))
    photos = (
        NewPhoto(str(index), str(index), None, pack.fingerprint, list(photo_faces))
        for index, photo_faces in enumerate(itertools.batched(faces, _FACES_PER_PHOTO, strict=True))
    )
    with contextlib.closing(Database(home / "people.db")) as database:
        for batch in itertools.batched(photos, 1000, strict=False):
            Library(PeopleStore(database, "default")).add_photos(batch, False)
    return list(identities.tolist())


def _measure_large_library(pack_directory: Path) -> list[str]:
    """Return a table row for clustering a synthetic library, and for adding photos to it afterwards."""
    pack = FacePack(pack_directory, "cpu")
    photos = list_lfw_impostors()
    with create_home() as home:
        template = extract_photo(pack, open_source(photos[0]), NewPhoto("", "", None, ""), False).faces[0]
        identities = _fill_library(home, pack, template)
        clustering = measure_cli(home, "people", "groups", "--min-size", 100, face_pack=pack_directory)
        with contextlib.closing(Database(home / "people.db")) as database, database.begin_transaction() as connection:
            clusters = list(connection.scalars(sa.select(library_faces.c.group_id).order_by(library_faces.c.id)))
        precision, recall = compute_pairwise_scores(list(map(str, identities)), clusters)
        new_directory = write_files(home / "new", (path.read_bytes() for path in photos[:_ADDED_PHOTO_COUNT]), ".jpg")
        scan = measure_cli(home, "people", "scan", new_directory, face_pack=pack_directory)
        parts = [("file", (path.name, path.read_bytes())) for path in photos[_ADDED_PHOTO_COUNT:][:_ADDED_PHOTO_COUNT]]
        with serve(home, face_pack=pack_directory) as (_, client):
            upload_ms = measure_ms(lambda: client.post("/v1/library/photos", files=parts).raise_for_status())
            # The first listing clusters the new faces.
            upload_ms += measure_ms(lambda: client.get("/v1/library/groups").raise_for_status())
            listing_ms = measure_ms(lambda: client.get("/v1/library/groups").raise_for_status())
        return [
            f"`{pack.manifest.name}`",
            f"{clustering.seconds:.0f} s, {clustering.peak_rss_mb:.0f} MB",
            f"{precision:.1%}, {recall:.1%}",
            f"{scan.seconds:.1f} s",
            f"{upload_ms / 1e3:.1f} s",
            f"{listing_ms:.0f} ms",
            f"{(home / 'people.db').stat().st_size / 1e6:.0f} MB",
        ]


def main(packs: list[Path]) -> None:
    """PACKS are the directories of face packs."""
    page = ResultsPage("library", "The library's speed", "python -m benchmarks.library PACK...")
    page.add_text(
        "## Scanning",
        f"Whole commands, start-up included, on every core: {_SMALL_PHOTO_COUNT} LFW photos, and {_LARGE_PHOTO_COUNT} "
        "12 MP JPEGs of three enlarged LFW photos each. The peer is `face_recognition` at its defaults, in a process "
        f"for each core, and then scikit-learn's DBSCAN; it gets only {_PEER_LARGE_PHOTO_COUNT} of the large photos. "
        "It has the same embedder as the dlib pack, and stores nothing.",
    )
    header = ["Pack", "Photos", "Photos a second", "The peer", "Times as fast", "Scanning again (s)"]
    with tempfile.TemporaryDirectory() as directory:
        page.add_table(header, _measure_scanning(packs, Path(directory)))
    page.add_text(
        f"## {_FACE_COUNT:,} faces",
        "On SQLite. The embeddings are made up, in each pack's range of cosines: 5,000 people with up to thousands "
        "of faces, and 25,000 with one. They are easier than real ones, so precision and recall only show that "
        f"the grouping holds at this size. The {_ADDED_PHOTO_COUNT} photos are LFW's, timed until they are grouped.",
    )
    header = ["Pack", "Grouping all", "Precision, recall", f"{_ADDED_PHOTO_COUNT} more by `scan`"]
    page.add_table([*header, "By HTTP", "Listing", "File"], map(_measure_large_library, packs))
    page.write()


if __name__ == "__main__":
    typer.run(main)
