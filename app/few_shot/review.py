"""A few-shot model's review: its held-out accuracy, and the classes and examples that need attention."""

from typing import Literal, TypedDict

import numpy as np

from app.few_shot.examples import ExampleSet
from app.few_shot.fit import FitResult
from app.runtime.card import Metrics

_MIN_DISTINCT_EXAMPLES = 5
_MIN_TESTED_CLASSES = 2
_MIN_RECALL = 0.8
_MAX_CONFUSIONS = 50
_MAX_SUSPECTS = 100
_MIN_MISLABEL_SCORE = 0.3

NameStatus = Literal["used", "not_helpful", "pending", "unavailable"]


class ClassReview(TypedDict):
    """`distinct` counts near-duplicates once. `tried` examples were held out, and `right` of them were classified
    correctly. `needs_more` is the reason why the class needs more examples, or null. `uses_name` is whether an
    image can get this label by fitting its name or description."""

    label: str
    examples: int
    distinct: int
    tried: int
    right: int
    needs_more: Literal["few_examples", "near_copies", "often_confused"] | None
    uses_name: bool


class Confusion(TypedDict):
    """`count` held-out examples of the class `label` were classified as `taken_for`."""

    label: str
    taken_for: str
    count: int


class Suspect(TypedDict):
    """An example that may be mislabelled. A null label is "none of these". `doubt` is the probability of
    `looks_like`, minus that of `label`."""

    id: str
    label: str | None
    looks_like: str | None
    doubt: float


class Review(TypedDict):
    """`metrics` is null until two classes each have two distinct images. `untested` lists the classes of which no
    example was held out. `embedders` has the held-out accuracy of each embedder that was tried. `class_names` is
    whether predictions use the classes' names and descriptions: `pending` while SigLIP is downloaded or embeds the
    examples."""

    embedder: str
    embedders: dict[str, float]
    class_names: NameStatus
    examples: int
    negatives: int
    metrics: Metrics | None
    untested: list[str]
    classes: list[ClassReview]
    confusions: list[Confusion]
    suspects: list[Suspect]


class Side(TypedDict):
    """One version in a comparison. `shared_right` counts the `shared` examples that it classifies correctly."""

    examples: int
    embedder: str
    metrics: Metrics | None
    shared_right: int


class Comparison(TypedDict):
    """What changed from `before` to `after`. Each version's metrics come from its own examples. `shared` counts the
    examples that both hold out under the same label, which are the fairer test."""

    before: Side
    after: Side
    shared: int
    added: int
    removed: int
    relabelled: int
    new_classes: list[str]
    lost_classes: list[str]


def build_review(examples: ExampleSet, fit: FitResult | None, class_names: NameStatus = "unavailable") -> Review:
    """Return the review of `fit`, which is None if no class has an example."""
    classes = _review_classes(examples, fit) if fit else []
    classes += [
        ClassReview(
            label=label,
            examples=0,
            distinct=0,
            tried=0,
            right=0,
            needs_more="few_examples",
            uses_name=class_names == "used",
        )
        for label in examples.all_classes[len(examples.classes) :]
    ]
    untested = [review["label"] for review in classes if not review["tried"]]
    metrics = None
    if fit and len(classes) - len(untested) >= _MIN_TESTED_CLASSES:
        omission = f", without {len(untested)} untested of its {len(classes)} classes" if untested else ""
        metrics = fit.holdout.compute_metrics(f"its own examples, each held out with its copies{omission}")
    return {
        "embedder": fit.backbone.name if fit else "mobilenet",
        "embedders": fit.accuracies if fit and metrics else {},
        "class_names": class_names,
        "examples": len(examples.ids),
        "negatives": int(np.sum(examples.labels == len(examples.classes))),
        "metrics": metrics,
        "untested": untested,
        "classes": classes,
        "confusions": _list_confusions(fit) if fit else [],
        "suspects": _list_suspects(examples, fit) if fit else [],
    }


def compare_fits(before: tuple[ExampleSet, FitResult | None], after: tuple[ExampleSet, FitResult | None]) -> Comparison:
    """Compare two versions of a model, each given as its examples and their fit."""
    old_labels, new_labels = (
        dict(zip(examples.ids, map(examples.get_class_name, examples.labels), strict=True))
        for examples, _ in (before, after)
    )
    old_results = _get_holdout_results(*before)
    new_results = _get_holdout_results(*after)
    relabelled_ids = {key for key in old_labels.keys() & new_labels.keys() if old_labels[key] != new_labels[key]}
    shared_ids = (old_results.keys() & new_results.keys()) - relabelled_ids

    def summarize_version(review: Review, results: dict[str, bool]) -> Side:
        return {
            "examples": review["examples"],
            "embedder": review["embedder"],
            "metrics": review["metrics"],
            "shared_right": sum(results[example_id] for example_id in shared_ids),
        }

    return {
        "before": summarize_version(build_review(*before), old_results),
        "after": summarize_version(build_review(*after), new_results),
        "shared": len(shared_ids),
        "added": len(new_labels.keys() - old_labels.keys()),
        "removed": len(old_labels.keys() - new_labels.keys()),
        "relabelled": len(relabelled_ids),
        "new_classes": sorted({*after[0].all_classes} - {*before[0].all_classes}),
        "lost_classes": sorted({*before[0].all_classes} - {*after[0].all_classes}),
    }


def _review_classes(examples: ExampleSet, fit: FitResult) -> list[ClassReview]:
    confusion = fit.holdout.compute_confusion_matrix()
    example_counts = np.bincount(examples.labels).tolist()
    distinct_counts = np.bincount(examples.labels[np.unique(fit.groups)]).tolist()
    reviews = []
    for index, label in enumerate(examples.classes):
        review = ClassReview(
            label=label,
            examples=example_counts[index],
            distinct=distinct_counts[index],
            tried=int(confusion[index].sum()),
            right=int(confusion[index, index]),
            needs_more=None,
            uses_name=bool(fit.head.names and fit.head.names.is_name_used[index]),
        )
        if review["distinct"] < _MIN_DISTINCT_EXAMPLES:
            review["needs_more"] = "few_examples" if review["examples"] < _MIN_DISTINCT_EXAMPLES else "near_copies"
        elif review["right"] < _MIN_RECALL * review["tried"]:
            review["needs_more"] = "often_confused"
        reviews.append(review)
    return reviews


def _list_confusions(fit: FitResult) -> list[Confusion]:
    """Return the off-diagonal cells of the held-out confusion matrix, largest first."""
    classes = fit.holdout.images.classes
    counts = fit.holdout.compute_confusion_matrix()
    confusions: list[Confusion] = [
        {"label": classes[actual], "taken_for": classes[predicted], "count": int(counts[actual, predicted])}
        for actual, predicted in np.argwhere(counts)
        if actual != predicted
    ]
    return sorted(confusions, key=lambda confusion: -confusion["count"])[:_MAX_CONFUSIONS]


def _list_suspects(examples: ExampleSet, fit: FitResult) -> list[Suspect]:
    """Return the examples that are most likely to be mislabelled, most likely first, except confirmed ones."""
    suspect_rows = [
        row
        for row in np.argsort(-fit.mislabel_scores)
        if fit.mislabel_scores[row] >= _MIN_MISLABEL_SCORE and examples.ids[row] not in examples.confirmed_ids
    ]
    return [
        {
            "id": examples.ids[row],
            "label": examples.get_class_name(examples.labels[row]),
            "looks_like": examples.get_class_name(fit.predicted_labels[row]),
            "doubt": round(float(fit.mislabel_scores[row]), 4),
        }
        for row in suspect_rows[:_MAX_SUSPECTS]
    ]


def _get_holdout_results(examples: ExampleSet, fit: FitResult | None) -> dict[str, bool]:
    """Return whether each held-out example, negative ones excluded, was classified correctly, by its id."""
    if fit is None:
        return {}
    results = zip(
        fit.holdout.images.sources, fit.holdout.is_in_distribution, fit.holdout.is_correct.tolist(), strict=True
    )
    return {examples.ids[row]: is_correct for row, is_positive, is_correct in results if is_positive}
