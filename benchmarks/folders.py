"""Measures `fivesight-train folder`: CPU time and memory as the data set grows, and each method's accuracy on faces."""

import functools
import re
import subprocess
from collections.abc import Mapping, Sequence

import numpy as np

from app.runtime.sources import open_source
from app.settings import Settings
from benchmarks.results import ResultsPage
from benchmarks.servers import create_home
from benchmarks.steps import Steps, run_steps
from benchmarks.timing import measure_command
from benchmarks.workloads import list_lfw_people, write_files
from tests.support.images import encode_image, read_files
from tests.support.processes import BIN, build_environment
from training.data import public
from training.data.image_set import ImageSet

_ImagesByClass = Mapping[str, Sequence[bytes]]

_MAX_CROP_OFFSET = 40
_REPORT_PATTERNS = (r"Accuracy (\S+)", r"(\S+) labelled rightly", r"(\S+) wrongly")


def _group_by_class(images: ImageSet) -> _ImagesByClass:
    return {name: read_files(images.select(images.labels == label)) for label, name in enumerate(images.classes)}


def _split_classes(classes: _ImagesByClass, train_count: int) -> tuple[_ImagesByClass, _ImagesByClass]:
    """Return the first `train_count` images of each of `classes`, and the rest."""
    return (
        {name: files[:train_count] for name, files in classes.items()},
        {name: files[train_count:] for name, files in classes.items()},
    )


def _train_and_evaluate(train_images: _ImagesByClass, test_images: _ImagesByClass, *flags: str) -> list[str]:
    """Train with the command-line `flags`. Return the table cells for size, CPU time, memory and test scores."""
    with create_home() as home:
        for split_name, classes in (("train", train_images), ("test", test_images)):
            for name, files in classes.items():
                write_files(home / split_name / name, files, ".jpg")
        env = build_environment(home, face_pack=Settings().face_pack) | {"HF_HUB_OFFLINE": "0", "OMP_NUM_THREADS": "1"}
        program = BIN / "fivesight-train"
        usage = measure_command([program, "folder", home / "train", "--name", "it", *flags], env)
        report = subprocess.check_output([program, "evaluate", "it", home / "test"], env=env, text=True)
    scores = [re.findall(pattern, report)[0] for pattern in _REPORT_PATTERNS]
    image_count = sum(map(len, train_images.values()))
    return [f"{image_count:,}", f"{usage.cpu_seconds:.0f}", f"{usage.peak_rss_mb:.0f}", *scores]


def _measure_six_classes() -> list[str]:
    classes = dict(sorted(_group_by_class(public.load_corel(test=False)).items())[:6])
    return ["Corel's first six classes", *_train_and_evaluate(*_split_classes(classes, 20), "--task", "photos")]


def _measure_crops(crops_per_class: int) -> list[str]:
    photos = public.load_corel(test=False)
    rng = np.random.default_rng(0)
    images = [open_source(source).opaque(256) for source in photos.sources]
    crops = {
        name: [
            encode_image(
                images[index][rng.integers(_MAX_CROP_OFFSET) :, rng.integers(_MAX_CROP_OFFSET) :].copy(), "JPEG"
            )
            for index in np.resize(np.flatnonzero(photos.labels == label), crops_per_class)
        ]
        for label, name in enumerate(photos.classes)
    }
    return [
        "Ten classes",
        *_train_and_evaluate(crops, _group_by_class(public.load_corel(test=True)), "--task", "photos"),
    ]


def _measure_faces(method: str) -> list[str]:
    people = {paths[0].parent.name: [path.read_bytes() for path in paths] for paths in list_lfw_people()[:20:2]}
    return [f"`{method}`", *_train_and_evaluate(*_split_classes(people, 6), "--task", "faces", "--method", method)]


def main() -> None:
    photo_steps: Steps = {
        "six": _measure_six_classes,
        **{f"crops-{count}": functools.partial(_measure_crops, count) for count in (40, 400)},
    }
    face_steps: Steps = {
        f"faces-{method}": functools.partial(_measure_faces, method) for method in ("mobilenet", "erbf", "matrix-net")
    }
    rows = run_steps(photo_steps | face_steps)
    if rows is None:
        return
    page = ResultsPage("folders", "Training on a folder")
    header = ["Images", "Processor seconds", "Peak RSS, MB", "Other pictures: first candidate right"]
    header += ["Labelled rightly", "Labelled wrongly"]
    page.add_text(
        "## Photos, with the default method",
        "The whole command, with torch on one thread and the backbone's weights already fetched. The large folders "
        "are crops of 700 of Corel's photos.",
    )
    page.add_table(["Folder", *header], (rows[name] for name in photo_steps))
    page.add_text("## Faces in ordinary photos", "Ten of LFW's people: six photos each to train, and four to ask.")
    page.add_table(["Method", *header], (rows[name] for name in face_steps))
    page.write()


if __name__ == "__main__":
    main()
