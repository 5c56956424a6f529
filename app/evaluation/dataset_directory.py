"""Lists a data set directory: its class subdirectories, their images, and any train and test splits."""

import re
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from app.errors import InvalidOptionError
from app.runtime.image_files import is_ignored_path, list_files_by_class

Split = Literal["train", "test"]

_SPLIT_PATTERNS: dict[Split, str] = {
    "train": "train|training",
    "test": "val|valid|validation|test|testing|eval|evaluation",
}
_WRAPPER_NAMES = ("images", "data")


@dataclass
class DatasetListing:
    """The class name of each image path, by split, and notes for the user on what was skipped."""

    train: dict[Path, str] = field(default_factory=dict)
    test: dict[Path, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def scan_dataset_directory(root: Path) -> DatasetListing:
    """Return the labelled images under `root`. Raise if it has no class directories, or its layout is ambiguous."""
    if not root.is_dir():
        raise InvalidOptionError(
            f"{root} is not a directory. Give one that has a subdirectory of images for each class."
        )
    dataset = DatasetListing()
    skipped: list[Path] = []
    while len(directories := _list_subdirectories(root)) == 1 and _contains_class_directories(directories[0]):
        dataset.notes.append(f"{root} holds only {directories[0].name}, so that directory was read.")
        root = directories[0]
    splits = _find_splits(root, directories)
    if root not in splits:
        dataset.notes += [
            f"{path} is neither train nor val, and was left out." for path in directories if path not in splits
        ]
    for split_directory, split in splits.items():
        classes = list_files_by_class(
            split_directory if split_directory == root else _skip_wrapper_directories(split_directory), skipped
        )
        dataset.notes += [
            f"{split_directory / name} holds no images and was left out." for name in classes if not classes[name]
        ]
        files = dataset.train if split == "train" else dataset.test
        files |= {path: name for name, paths in classes.items() for path in paths}
    dataset.test = match_class_names(dataset.test, set(dataset.train.values()))
    if skipped:
        example_names = ", ".join(sorted({path.name for path in skipped})[:5])
        dataset.notes.append(
            f"Skipped {len(skipped)} files that are not images in a class directory, such as {example_names}."
        )
    if not (dataset.train or dataset.test):
        raise InvalidOptionError(
            f"{root} has no class directories with images. It needs one subdirectory for each class."
        )
    return dataset


def match_class_names(files: dict[Path, str], classes: Collection[str]) -> dict[Path, str]:
    """Return `files` with each class name replaced by the one of `classes` that it uniquely matches.

    Matching ignores case, Unicode normalization and surrounding spaces.
    """
    spellings: dict[str, list[str]] = {}
    for name in classes:
        spellings.setdefault(_fold_class_name(name), []).append(name)
    matches = {name: spellings.get(_fold_class_name(name), []) for name in set(files.values())}
    return {path: matches[name][0] if len(matches[name]) == 1 else name for path, name in files.items()}


def _contains_class_directories(directory: Path) -> bool:
    """Return whether `directory` has more subdirectories than files, as an archive's root does and a class does not."""
    files = [path for path in directory.iterdir() if not (path.is_dir() or is_ignored_path(path))]
    return len(files) < len(_list_subdirectories(directory))


def _find_splits(root: Path, directories: list[Path]) -> dict[Path, Split]:
    """Return the split of each directory that contains classes. `train` or `test tube` may itself be a class."""
    named_splits = {path: split for path in directories if (split := _parse_split_name(path))}
    nested_splits = {path: split for path, split in named_splits.items() if _list_subdirectories(path)}
    unnamed_directories = [path for path in directories if path not in named_splits]
    has_both_splits = set(named_splits.values()) == {"train", "test"}
    train_directory = next((path for path, split in nested_splits.items() if split == "train"), None)
    if nested_splits and (not unnamed_directories or (has_both_splits and train_directory)):
        return named_splits
    if train_directory:
        raise InvalidOptionError(
            f"{train_directory} has subdirectories, and is beside {unnamed_directories[0].name}. It may be the "
            "training set, or a class. If it is the training set, give that directory itself. If it is a class, move "
            "its images out of their subdirectories."
        )
    if has_both_splits and not unnamed_directories:
        split_names = " and ".join(path.name for path in named_splits)
        raise InvalidOptionError(
            f"{split_names} in {root} look like a split, but have no class directories. Give each a subdirectory for "
            "each class."
        )
    return {root: "train"}


def _parse_split_name(directory: Path) -> Split | None:
    words = re.findall("[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", directory.name).lower())
    splits = (
        split
        for word in words
        for split in _SPLIT_PATTERNS
        if re.fullmatch(f"({_SPLIT_PATTERNS[split]})(set|data|images)?", word)
    )
    return next(splits, None)


def _skip_wrapper_directories(split_directory: Path) -> Path:
    """Descend through redundant levels such as `train/train/`, which unpacking an archive creates."""
    match _list_subdirectories(split_directory):
        case [inner] if _list_subdirectories(inner) and (
            _parse_split_name(inner) or inner.name.lower() in _WRAPPER_NAMES
        ):
            return _skip_wrapper_directories(inner)
    return split_directory


def _list_subdirectories(directory: Path) -> list[Path]:
    """Return the sorted subdirectories of `directory`, without links to an ancestor, which would recurse forever."""
    children = (path for path in sorted(directory.iterdir()) if path.is_dir() and not is_ignored_path(path))
    return [path for path in children if not directory.resolve().is_relative_to(path.resolve())]


def _fold_class_name(name: str) -> str:
    return unicodedata.normalize("NFC", name.casefold()).strip()
