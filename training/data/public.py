"""Loaders of the public data sets. Each is in `FIVESIGHT_DATASETS/<name>/`, unpacked or as its original archive."""

import gzip
import hashlib
import re
import shutil
import tarfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pooch

from app.errors import FivesightError
from app.settings import Settings
from app.vision.decode import Pixels
from training.data.image_set import OUT_OF_DISTRIBUTION, ImageSet

PEN_DIGITS = ("swiss-digits", "kensanata-digits", "usps-train")

_COREL_CLASSES = (
    "africa",
    "beach",
    "buildings",
    "buses",
    "dinosaurs",
    "elephants",
    "flowers",
    "horses",
    "mountains",
    "food",
)
_CIFAR_CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
_MNIST_URL = "https://ossci-datasets.s3.amazonaws.com/mnist/"
_MNIST_MD5 = {
    "train-images-idx3-ubyte.gz": "f68b3c2dcbeaaa9fbdd348bbdeb94873",
    "train-labels-idx1-ubyte.gz": "d53e105ee54ea40749a09fcbcd1e9432",
    "t10k-images-idx3-ubyte.gz": "9fb629c4189551a2d022fa330f9573f3",
    "t10k-labels-idx1-ubyte.gz": "ec29112dd5afa0611ce80d1b7f02629c",
}
_CIFAR_URL = "https://www.cs.toronto.edu/~kriz/"
_CIFAR_ARCHIVE = "cifar-10-binary.tar.gz"
_CIFAR_MD5 = "c32a1d4ab5d03f1284b67883e8d87530"
_DOWNLOAD_HINTS = {
    "corel1000": "test1.tar from http://wang.ist.psu.edu/docs/related/",
    "orl": "att_faces.zip from https://www.cl.cam.ac.uk/research/dtg/attarchive/facedatabase.html",
    "yale": "yalefaces.zip from http://cvc.cs.yale.edu/cvc/projects/yalefaces/yalefaces.html",
    "umist": "the cropped set from https://eprints.lincoln.ac.uk/id/eprint/16081/",
    "feret": "a licensed copy from https://www.nist.gov/programs-projects/face-recognition-technology-feret, "
    "as one directory of cropped faces for each person,",
    "digit-scans": "scans from https://github.com/kensanata/numbers, as <digit>/<writer>_<name>.png,",
    "teaching/objects": "15 photos each of 30 classes of Caltech-101, as <class>/<name>.jpg,",
    "lfw": "lfw.tgz from http://vis-www.cs.umass.edu/lfw/",
    "everyday-photos": "photos from https://github.com/EliSchwartz/imagenet-sample-images, as <class name>.jpg,",
    "other-photos": "photos from other sources, as in-class/<Corel class>/ and outside/<subject>/,",
}
_ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz")


class MissingDatasetError(FivesightError):
    """A data set is not in the data set directory, and cannot be downloaded."""


def load_mnist(*, test: bool) -> ImageSet:
    """Return MNIST's test split if `test`, or else its training split. Missing files are downloaded."""

    def read_idx(file_name: str, header_bytes: int) -> Pixels:
        path = _fetch_file("mnist", _MNIST_URL, file_name, _MNIST_MD5[file_name])
        return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header_bytes)

    prefix = "t10k" if test else "train"
    images = read_idx(f"{prefix}-images-idx3-ubyte.gz", header_bytes=16).reshape(-1, 28, 28)
    labels = read_idx(f"{prefix}-labels-idx1-ubyte.gz", header_bytes=8).astype(np.int64)
    return ImageSet(list(images), labels, tuple("0123456789"))


def load_character_set(name: str) -> ImageSet:
    """Return the single characters, light on black, in `handwriting/<name>.npz`."""
    with np.load(get_handwriting_path(f"{name}.npz")) as arrays:
        return ImageSet.from_names(list(arrays["images"]), arrays["labels"].tolist())


def load_mnist_with_pen_digits() -> ImageSet:
    """Return MNIST's training split, followed by the data sets in `PEN_DIGITS`."""
    return sum(map(load_character_set, PEN_DIGITS), load_mnist(test=False))


def get_handwriting_path(name: str) -> Path:
    """Return the path of `name` in the `handwriting` data set. Raises an error if it does not exist."""
    return get_dataset_path(f"handwriting/{name}")


def get_dataset_path(name: str) -> Path:
    """Return the path of `name` under `FIVESIGHT_DATASETS`. Raises an error if it does not exist."""
    path = Settings().datasets / name
    if not path.exists():
        raise MissingDatasetError(
            f"{path} is missing. docs/models.md lists its source. Set FIVESIGHT_DATASETS to use another directory."
        )
    return path


def load_cifar10(*, test: bool) -> ImageSet:
    """Return CIFAR-10's test split if `test`, or else its training split.

    `train.npz` and `test.npz`, which may hold a subset, take precedence over the original archive.
    """
    npz_path = Settings().datasets / "cifar10" / ("test.npz" if test else "train.npz")
    if npz_path.exists():
        with np.load(npz_path) as arrays:
            return ImageSet(list(arrays["images"]), arrays["labels"].astype(np.int64), _CIFAR_CLASSES)
    with tarfile.open(_fetch_file("cifar10", _CIFAR_URL, _CIFAR_ARCHIVE, _CIFAR_MD5)) as archive:
        members = [member for member in archive if ("test_batch" if test else "data_batch") in member.name]
        data = b"".join(file.read() for file in map(archive.extractfile, members) if file)
    records = np.frombuffer(data, np.uint8).reshape(-1, 1 + 3 * 32 * 32)  # a label, then planar RGB
    images = records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1).copy()
    return ImageSet(list(images), records[:, 0].astype(np.int64), _CIFAR_CLASSES)


def load_corel(*, test: bool | None = None) -> ImageSet:
    """Return a split of Corel-1000, or all of it if `test` is None. The test split's file numbers end in 7, 8 or 9."""
    paths = [path for path in list_files("corel1000", r"\d+\.jpg") if test in (None, path.stem[-1] in "789")]
    return _label_distinct_files(paths, lambda path: _COREL_CLASSES[int(path.stem) // 100])


def load_orl(*, test: bool | None = None) -> ImageSet:
    """Return a split of ORL, or all of it if `test` is None. The test split is images 3, 6 and 9 of each person."""
    paths = [path for path in list_files("orl", r"\d+\.pgm") if test in (None, path.stem in ("3", "6", "9"))]
    return _label_distinct_files(paths, lambda path: path.parent.name)


def load_yale() -> ImageSet:
    """Return the Yale faces, labelled by person."""
    return _label_distinct_files(list_files("yale", r"subject\d\d\..+"), lambda path: path.name.split(".")[0])


def load_umist() -> ImageSet:
    """Return the UMIST faces, labelled by the person's directory, `1a` to `1t`."""
    return _label_distinct_files(
        list_files("umist", r".+\.pgm"),
        lambda path: next(parent.name for parent in path.parents if re.fullmatch("1[a-t]", parent.name)),
    )


def load_feret() -> ImageSet:
    """Return the first 7 FERET images of the first 50 people who have that many, as in the matrix network's paper."""
    paths = list_files("feret", r".+\.(?i:tiff?|p[gp]m|png|jpe?g|bmp)")
    images = _label_distinct_files(paths, lambda path: path.parent.name)
    person_labels = np.flatnonzero(np.bincount(images.labels) >= 7)[:50]
    selected = images.select(np.concatenate([np.flatnonzero(images.labels == label)[:7] for label in person_labels]))
    return ImageSet.from_names(selected.sources, [selected.classes[label] for label in selected.labels])


def load_digit_scans(*, test: bool) -> ImageSet:
    """Return the `test` or tuning split of the scanned digits, which are never trained on. Writers alternate."""
    paths = list_files("digit-scans", r".+\.png")
    writers = sorted({path.name.split("_")[0] for path in paths})[0 if test else 1 :: 2]
    split_paths = [path for path in paths if path.name.split("_")[0] in writers]
    return _label_distinct_files(split_paths, lambda path: path.parent.name)


def load_other_photos(*, test: bool) -> ImageSet:
    """Return the `test` or tuning split of the photos from outside Corel, which are never trained on. Files alternate.

    A photo that shows none of Corel's classes has the label OUT_OF_DISTRIBUTION.
    """
    paths = list_files("other-photos", r".+\.(?i:jpe?g|png)")[0 if test else 1 :: 2]
    classes = tuple(sorted(_COREL_CLASSES))
    labels = [classes.index(path.parent.name) if path.parent.name in classes else OUT_OF_DISTRIBUTION for path in paths]
    return ImageSet(paths, np.array(labels), classes)


def list_files(name: str, pattern: str) -> list[Path]:
    """Return the sorted files of data set `name` whose names match `pattern`, unpacking its archive if needed."""
    directory = Settings().datasets / name

    def find_matches() -> list[Path]:
        return sorted(path for path in directory.rglob("[!.]*") if re.fullmatch(pattern, path.name))

    if not find_matches():
        for archive in sorted(directory.glob("*")):
            if archive.name.endswith(_ARCHIVE_SUFFIXES):
                shutil.unpack_archive(archive, directory, filter=None if archive.suffix == ".zip" else "data")
    if paths := find_matches():
        return paths
    raise MissingDatasetError(
        f"The {name} data set is missing. Get {_DOWNLOAD_HINTS[name]} and put it in {directory}, packed or "
        "unpacked. Set FIVESIGHT_DATASETS to use another directory."
    )


def _label_distinct_files(paths: list[Path], get_class_name: Callable[[Path], str]) -> ImageSet:
    """Label `paths`, keeping the first of identical files. Yale's and UMIST's would otherwise leak across a split."""
    paths_by_digest = {hashlib.sha256(path.read_bytes()).digest(): path for path in reversed(paths)}
    distinct_paths = sorted(paths_by_digest.values())
    return ImageSet.from_names(distinct_paths, [get_class_name(path) for path in distinct_paths])


def _fetch_file(dataset_name: str, base_url: str, file_name: str, md5: str) -> Path:
    """Return the path of `file_name`, downloading it from `base_url` unless a copy with checksum `md5` exists."""
    directory = Settings().datasets / dataset_name
    try:
        return Path(pooch.retrieve(base_url + file_name, f"md5:{md5}", file_name, directory))
    except (OSError, ValueError) as error:
        raise MissingDatasetError(
            f"Could not fetch {base_url}{file_name} ({error}). Download it into {directory}."
        ) from error
