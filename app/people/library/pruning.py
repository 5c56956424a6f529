"""Distinguishes photos that were deleted from photos on a drive that is not mounted."""

import functools
import itertools
import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from app.people.library.references import escape_path, resolve_reference
from app.runtime.image_files import is_ignored_path


@dataclass
class MissingPhotos:
    deleted_references: list[str] = field(default_factory=list)
    unavailable_counts: Counter[str] = field(default_factory=Counter)
    """For each directory that may be an unmounted drive, the number of library photos under it."""


def is_file_missing(reference: str) -> bool:
    """Return whether no file has the scanned `reference`. Behind a broken link, it may still exist."""
    path = Path(resolve_reference(reference) if "\\" in reference else reference)
    for candidate in itertools.chain([path], path.parents):
        try:
            candidate.lstat()
        except FileNotFoundError, NotADirectoryError:
            continue
        except OSError:
            return False
        return candidate is not path and candidate.exists()
    return False  # on Windows, a drive that is not connected


def classify_missing_photos(
    root: Path, present_paths: Iterable[Path], missing_references: Iterable[str]
) -> MissingPhotos:
    """Classify each missing photo as deleted or unavailable.

    `missing_references` are under the absolute path `root`. `present_paths` are the absolute paths
    of the photos that are under `root` now.
    """
    parents = {path.parent for path in present_paths}
    ancestors = {ancestor for parent in parents for ancestor in (parent, *parent.parents)}
    # From the escaped path, as references spell it, to the real one.
    populated_directories = {Path(escape_path(path)): path for path in ancestors if path.is_relative_to(root)}

    @functools.cache
    def may_be_unmounted(directory: Path) -> bool:
        """Return whether `directory`, which has no photos, exists or would be a sibling of a mount point.

        An unmounted drive leaves an empty directory or a broken link, unless an automounter removes it.
        """
        if is_ignored_path(directory):  # such as a recycle bin, which an earlier release scanned
            return False
        siblings = populated_directories[directory.parent].iterdir()
        return any(Path(escape_path(sibling)) == directory or os.path.ismount(sibling) for sibling in siblings)

    missing = MissingPhotos()
    for reference in missing_references:
        path = Path(reference)
        # The outermost ancestor of `path` without photos. If there is none, this is None or a populated directory.
        directory = next((parent for parent in path.parents if parent.parent in populated_directories), None)
        if not populated_directories:
            missing.unavailable_counts[escape_path(root)] += 1
        elif directory and directory not in populated_directories and may_be_unmounted(directory):
            missing.unavailable_counts[str(directory)] += 1
        else:
            missing.deleted_references.append(reference)
    return missing
