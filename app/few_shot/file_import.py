"""Adds image files to a few-shot model, decoding and embedding them in parallel."""

import functools
import itertools
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from app.errors import FivesightError, InvalidOptionError
from app.few_shot.embedders import Embedders
from app.few_shot.examples import Label, NewExample
from app.few_shot.store import ExampleStore, Outcome
from app.runtime.progress import Progress
from app.runtime.sources import map_images

_INSERT_BATCH_SIZE = 64
_MAX_NOTES_IN_ERROR = 5


def import_files(
    store: ExampleStore, embedders: Embedders, labels: Mapping[Path, Label], progress: Progress, *, relabel: bool
) -> tuple[Counter[Outcome], list[str], dict[str, Path]]:
    """Add each file of `labels` to `store`. An image that is already stored keeps its label, unless `relabel`.

    Return the count of each outcome, a note for each file that was skipped or kept another label, and each
    example's path by its id.
    """
    outcomes = Counter[Outcome]()
    notes: list[str] = []
    paths_by_id: dict[str, Path] = {}
    paths_by_digest: dict[str, Path] = {}
    create_example = functools.partial(
        NewExample.from_image, embedders=embedders, stored_digests=store.get_labels_by_digest()
    )
    examples = progress(map_images(create_example, labels, parallel=True), len(labels), "Teaching")
    for batch in itertools.batched(zip(labels, examples, strict=True), _INSERT_BATCH_SIZE, strict=False):
        accepted = {}
        for path, example in batch:
            if isinstance(example, FivesightError):
                notes.append(f"Left out {path}: {example}")
            elif labels[first_path := paths_by_digest.setdefault(example.digest, path)] != labels[path]:
                notes.append(f"Left out {path}: it is the same picture as {first_path}, in another class.")
            else:
                accepted[path] = example, labels[path]
        for path, result in zip(
            accepted, store.add_examples(accepted.values(), relabel=relabel) if accepted else [], strict=True
        ):
            paths_by_id[result.example_id] = path
            outcomes[result.outcome] += 1
            if result.outcome == "label_conflict":
                notes.append(
                    f"{path} keeps the label that it has in the model: {result.label or 'none of the classes'}."
                )
    if not outcomes:
        raise InvalidOptionError(" ".join(["No picture could be used.", *notes[:_MAX_NOTES_IN_ERROR]]))
    return outcomes, notes, paths_by_id
