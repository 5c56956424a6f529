"""`fivesight teach`, `evaluate` and `export`. They use the database directly, whether or not a server is running."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from app.cli.models import LabelsOption, ModelArgument, ThresholdOption, install_with_progress, open_few_shot_models
from app.cli.terminal import (
    Collection,
    DeviceFlag,
    escape_for_terminal,
    load_settings,
    out,
    print_json_line,
    print_table,
    track_progress,
)
from app.errors import InvalidOptionError
from app.settings import ZERO_SHOT_MODEL_NAME

if TYPE_CHECKING:
    from app.few_shot.review import Review

commands = typer.Typer()

DatasetArgument = Annotated[
    Path, typer.Argument(metavar="FOLDER", help="Holds one sub-folder of pictures for each class.")
]

_MAX_TABLE_ROWS = 10
_NEEDS_MORE_MESSAGES = {
    "few_examples": "It has too few examples.",
    "near_copies": "Its examples are copies of a few pictures.",
    "often_confused": "It is often taken for another.",
}


@commands.command("teach")
def teach_model(
    name: Annotated[str, typer.Argument(help="The model, which is made if it is new.")],
    path: DatasetArgument,
    negatives: Annotated[
        Path | None, typer.Option(exists=True, help="A folder of pictures that belong to none of the classes.")
    ] = None,
    relabel: Annotated[bool, typer.Option("--relabel", help="Give stored pictures their folders' labels.")] = False,
    collection: Collection = "default",
    device: DeviceFlag = None,
) -> None:
    """Teach photo classes from a folder. Running it again adds only what is new."""
    from app.cli.evaluation import print_notes
    from app.evaluation.dataset_directory import match_class_names, scan_dataset_directory
    from app.few_shot.examples import NEGATIVE, normalize_label
    from app.few_shot.file_import import import_files
    from app.few_shot.store import ExampleStore
    from app.runtime.image_files import expand_image_paths
    from app.runtime.model_directories import list_model_directories
    from app.runtime.process import configure_process
    from app.runtime.staging import check_name
    from app.runtime.visibility import read_visibility

    configure_process()
    settings = load_settings(device=device)
    models = open_few_shot_models(settings)
    store = ExampleStore(models.database, collection, check_name(name))
    is_new = name not in models.list_names(collection)
    directory = list_model_directories(settings).get(name)
    hides_directory = directory is not None and read_visibility(directory).collection in (None, collection)
    if is_new and (hides_directory or name == ZERO_SHOT_MODEL_NAME):
        raise InvalidOptionError(f"'{name}' is the name of a model that was not taught. Choose another name.")
    dataset = scan_dataset_directory(path)
    class_names = dataset.train if is_new else match_class_names(dataset.train, store.count_examples())
    labels = {file: normalize_label(class_name) for file, class_name in class_names.items()}
    labels |= dict.fromkeys(expand_image_paths([negatives]) if negatives else [], NEGATIVE)
    if not labels:
        raise InvalidOptionError(f"{path} holds only validation pictures. Give the folder with the training pictures.")
    for installer in models.embedders.installers.values():
        install_with_progress(installer)
    outcomes, notes, paths_by_id = import_files(store, models.embedders, labels, track_progress, relabel=relabel)
    for embedder in models.embedders.get_fingerprints():
        list(models.reembed_examples(store, embedder))
    print_notes([*dataset.notes, *notes])
    out.print(
        f"Added {outcomes['added']} examples to {name}, relabelled {outcomes['relabelled']}, and found "
        f"{outcomes['already_there'] + outcomes['label_conflict']} already there.",
        soft_wrap=True,
    )
    _print_review(models.get_current_model(collection, name).review, paths_by_id)
    if dataset.test:
        out.print(
            f"\n`fivesight evaluate` scores it on the {len(dataset.test)} validation pictures, which were not taught.",
            soft_wrap=True,
        )
    out.print(f"\nThe service and `fivesight predict` have it as {name}.", soft_wrap=True)


@commands.command("evaluate")
def evaluate_model(
    model: ModelArgument,
    path: DatasetArgument,
    labels: LabelsOption = None,
    threshold: ThresholdOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="The whole report, as one JSON object.")] = False,
    collection: Collection = "default",
    device: DeviceFlag = None,
) -> None:
    """Score a model on labelled pictures. Those of a class that it lacks should get no label."""
    from app.cli.evaluation import evaluate_directory, print_confusion_matrix, print_evaluation_report
    from app.runtime.process import configure_process

    configure_process()
    settings = load_settings(device=device)
    report = evaluate_directory(settings, model, path, collection, threshold=threshold, labels=labels or ())
    if as_json:
        print_json_line(report.to_json_fields())
    else:
        print_evaluation_report(report)
        print_confusion_matrix(report.evaluation)


@commands.command("export")
def export_model(
    name: Annotated[str, typer.Argument(help="A taught model.")],
    destination: Annotated[Path, typer.Argument(metavar="FOLDER", help="The folder to make. It names the model.")],
    collection: Collection = "default",
    shared: Annotated[bool, typer.Option("--shared", help="Let the keys of every collection use it.")] = False,
) -> None:
    """Write a taught model as a model folder, which needs no database and holds no picture."""
    from app.few_shot.export import build_export_files
    from app.runtime.staging import check_name, stage_directory, write_files

    if destination.exists():
        raise InvalidOptionError(f"{destination} exists. Name a new folder, such as {destination / name}.")
    check_name(destination.name)
    model = open_few_shot_models(load_settings(device="cpu")).get_current_model(collection, name)
    files = build_export_files(model, None if shared else collection)
    with stage_directory(destination) as staging_directory:
        write_files(staging_directory, files)
    out.print(f"Wrote {destination}", soft_wrap=True)


def _print_review(review: Review, paths_by_id: Mapping[str, Path]) -> None:
    """Print a summary of `review`. A suspect example is shown by its path in `paths_by_id`, or else by its id."""
    from app.evaluation.report import format_accuracy, format_short_path

    features = review["embedder"] + (" and the classes' names" if review["class_names"] == "used" else "")
    out.print(
        f"It has {len(review['classes'])} classes and {review['examples']} examples, and uses {features}.",
        soft_wrap=True,
    )
    if review["metrics"]:
        out.print(f"Accuracy {format_accuracy(review['metrics'])}.", soft_wrap=True)
    if review["untested"]:
        untested = escape_for_terminal(", ".join(review["untested"][:_MAX_TABLE_ROWS]))
        out.print(f"Untested, for lack of two different pictures: {untested}.", soft_wrap=True)
    tables = {
        ("Needs more examples", "Why"): [
            [row["label"], _NEEDS_MORE_MESSAGES[row["needs_more"]]] for row in review["classes"] if row["needs_more"]
        ],
        ("Class", "Taken for", "Times"): [
            [confusion["label"], confusion["taken_for"], str(confusion["count"])] for confusion in review["confusions"]
        ],
        ("May be mislabelled", "Is", "Looks like"): [
            [
                format_short_path(paths_by_id[suspect["id"]]) if suspect["id"] in paths_by_id else suspect["id"],
                suspect["label"] or "-",
                suspect["looks_like"] or "-",
            ]
            for suspect in review["suspects"]
        ],
    }
    for header, rows in tables.items():
        if rows:
            out.print()
            print_table(header, rows[:_MAX_TABLE_ROWS])
