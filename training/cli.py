"""The commands of `fivesight-train`. Each imports its modules lazily, since importing torch takes seconds."""

import contextlib
import importlib
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from app.cli.evaluation import evaluate_directory, print_evaluation_report
from app.cli.terminal import create_command_group, err, escape_for_terminal, out, print_table, track_progress
from app.errors import DatabaseUnavailableError, InvalidOptionError, ModelLoadError
from app.evaluation.report import format_accuracy
from app.few_shot.store import has_few_shot_model
from app.runtime.card import CARD_FILE, read_card
from app.runtime.model_directories import BUNDLED_MODELS_DIRECTORY, list_model_directories
from app.runtime.process import configure_process
from app.runtime.staging import check_name, get_previous_directory, swap_with_previous
from app.settings import BUNDLED_READER_NAME, IMAGENET_MODEL_NAME, Settings, Task
from app.storage.database import Database

if TYPE_CHECKING:
    from training.methods.contract import Run

_RECIPE_NAMES = sorted(file.parent.name for file in BUNDLED_MODELS_DIRECTORY.glob(f"*/{CARD_FILE}"))
_OCR_MODEL_NAMES = ("number-finder", BUNDLED_READER_NAME)
# Names are DATA-METHOD.
_METHODS = [name.partition("-")[2] for name in _RECIPE_NAMES if name not in (*_OCR_MODEL_NAMES, IMAGENET_MODEL_NAME)]
_PAPERS = ("erbf", "matrix-net", "dbm-svm", "qcnn", "pso-cnn")

cli = create_command_group("Train, evaluate and reproduce Fivesight's models.")

ParentOption = Annotated[
    Path | None, typer.Option("--out", help="The parent of the model's directory. By default, your models directory.")
]
SeedOption = Annotated[int, typer.Option(min=0, help="The random seed, which makes the run repeatable.")]
ExamplesFlag = Annotated[
    bool, typer.Option("--examples", help="Keep thumbnails of training images, to show with predictions.")
]
NameOption = Annotated[str, typer.Option(help="The new model's name.")]
ForceFlag = Annotated[bool, typer.Option("--force", help="Replace a model that has this name. `undo` restores it.")]
ReportOption = Annotated[
    Path | None,
    typer.Option("--report", dir_okay=False, help="Write a report with thumbnails of the mistakes to this file."),
]


@cli.callback()
def _initialize_process() -> None:
    configure_process()
    with contextlib.suppress(OSError):  # with --out, the home directory may not be needed
        Settings().ensure_home()  # if it were created implicitly, as a parent, it would be world-readable


@cli.command("fit")
def fit_recipe(
    recipe: Annotated[str, typer.Argument(help=", ".join(_RECIPE_NAMES))],
    parent: ParentOption = None,
    seed: SeedOption = 0,
    with_examples: ExamplesFlag = False,
    force: ForceFlag = False,
    warm_start: Annotated[
        bool,
        typer.Option("--warm-start", help="For number-reader: a shorter run that starts from the bundled weights."),
    ] = False,
) -> None:
    """Run a bundled model's recipe on its public data set."""
    from training.build import ModelBuilder
    from training.recipes import get_recipe

    if recipe in _OCR_MODEL_NAMES:
        from training.ocr.recipe import train_detector_and_recognizer

        detector_directory, recognizer_directory = (_resolve_output(parent, name, force) for name in _OCR_MODEL_NAMES)
        train_detector_and_recognizer(recognizer_directory.parent, _create_run(seed), warm_start=warm_start)
        out.print(f"\nWrote {detector_directory} and {recognizer_directory}", soft_wrap=True)
        return
    if recipe == IMAGENET_MODEL_NAME:
        from training.imagenet import write_imagenet_model

        output_directory = _resolve_output(parent, recipe, force)
        write_imagenet_model(output_directory)
        out.print(f"Wrote {output_directory}", soft_wrap=True)
        return
    selected = get_recipe(recipe)
    output_directory = _resolve_output(parent, selected.name, force)
    builder = ModelBuilder(selected, selected.data.task, output_directory, _create_run(seed), with_examples)
    print_evaluation_report(builder.build_from_public_data())
    _print_outcome(output_directory, parent)


@cli.command("folder")
def train_classifier(
    path: Annotated[Path, typer.Argument(help="Holds one subdirectory of images for each class.")],
    name: NameOption,
    task: Annotated[Task, typer.Option()],
    method: Annotated[str | None, typer.Option(help=", ".join(_METHODS))] = None,
    parent: ParentOption = None,
    seed: SeedOption = 0,
    with_examples: ExamplesFlag = False,
    report_path: ReportOption = None,
    force: ForceFlag = False,
) -> None:
    """Train a classifier on your own images."""
    output_directory = _resolve_custom_output(parent, name, force)

    from training.build import ModelBuilder
    from training.recipes import select_recipe
    from training.report import write_report

    builder = ModelBuilder(select_recipe(task, method), task, output_directory, _create_run(seed), with_examples)
    report = builder.build_from_directory(path)
    print_evaluation_report(report)
    _print_outcome(output_directory, parent)
    if report_path:
        write_report(report_path, name, report, with_thumbnails=True)
    out.print(f"Report: {report_path or output_directory / 'report.html'}", soft_wrap=True)
    if parent is None:
        _print_usage_hint(name, f"FIVESIGHT_{task.upper()}_MODEL")


@cli.command("numbers")
def fine_tune_reader(
    path: Annotated[Path, typer.Argument(metavar="FOLDER", help="Holds images, and a labels.tsv or labels.csv.")],
    name: NameOption,
    base: Annotated[str, typer.Option(help="The reader model to start from.")] = BUNDLED_READER_NAME,
    minutes: Annotated[float, typer.Option(min=0.1, help="The approximate time limit.")] = 4,
    parent: ParentOption = None,
    seed: SeedOption = 0,
    force: ForceFlag = False,
) -> None:
    """Fine-tune the number reader on your own labelled images."""
    output_directory = _resolve_custom_output(parent, name, force)

    from training.ocr.fine_tuning import fine_tune_recognizer

    result = fine_tune_recognizer(path, base, output_directory, _create_run(seed), 60 * minutes)
    for warning in result.warnings:
        err.print(escape_for_terminal(warning), style="yellow", soft_wrap=True)
    line_count = result.after.thresholded.expected_count
    compared = "digits" if result.digits_only else "whole text"
    out.print(f"Trained on {result.training_line_count} lines. Of {line_count} held-out lines, by their {compared}:")
    rows = []
    for title, scores in (("Before", result.before), ("After", result.after)):
        counts = (scores.unthresholded.correct_count, scores.thresholded.correct_count, scores.thresholded.wrong_count)
        rows.append([title, *(f"{count / scores.thresholded.expected_count:.1%}" for count in counts)])
    print_table(["", "Right with no threshold", "Right", "Wrong with no ?"], rows)
    if result.after.unthresholded.correct_count < result.before.unthresholded.correct_count:
        out.print(f"{name} is less accurate on them than {base}. Check the labels, or add more images.", soft_wrap=True)
    _print_outcome(output_directory, parent)
    if parent is None:
        _print_usage_hint(name, "FIVESIGHT_READER_MODEL")


@cli.command("evaluate")
def evaluate_model(
    model: Annotated[str, typer.Argument(help="A model's name, or its directory.")],
    path: Annotated[Path, typer.Argument(metavar="FOLDER", help="Holds one subdirectory of images for each class.")],
    report_path: ReportOption = None,
) -> None:
    """As `fivesight evaluate`, which needs no torch, but it can also write a report."""
    from training.report import write_report

    report = evaluate_directory(Settings(), model, path)
    print_evaluation_report(report)
    if report_path:
        write_report(report_path, Path(model).resolve().name, report, with_thumbnails=True)


@cli.command("undo")
def undo_replacement(
    name: Annotated[str, typer.Argument(help="The model's name.")], parent: ParentOption = None
) -> None:
    """Restore the model that --force replaced. Running it again swaps the two back."""
    directory = (parent or Settings().models) / check_name(name)
    if _find_replaced_model(directory, parent) is None:
        raise InvalidOptionError(f"No earlier model named '{name}' is kept in {directory.parent}.")
    swap_with_previous(directory)
    active_directory = directory if directory.exists() else BUNDLED_MODELS_DIRECTORY / name
    out.print(f"{name} is now the model with {_describe_accuracy(active_directory)}.", soft_wrap=True)


@cli.command("reproduce")
def reproduce_paper(
    paper: Annotated[str | None, typer.Argument(help=f"{', '.join(_PAPERS)}; all five if omitted.")] = None,
    directory: Annotated[Path, typer.Option("--out", help="The directory for tables and plots.")] = Path(
        "reproduction"
    ),
    quick: Annotated[bool, typer.Option("--quick", help="Only check that every experiment runs.")] = False,
    repeats: Annotated[int | None, typer.Option(min=1, help="Overrides each experiment's repeat count.")] = None,
    epochs: Annotated[float, typer.Option(min=0.01, help="Multiplies each experiment's epochs.")] = 1,
) -> None:
    """Run a paper's experiments. Finished trials are stored under --out, so an interrupted run resumes."""
    from training.experiments.trials import Budget, TrialRunner

    if paper not in (None, *_PAPERS):
        raise InvalidOptionError(f"There is no paper '{paper}'. Choose one of {', '.join(_PAPERS)}.")
    directory.mkdir(parents=True, exist_ok=True)
    for name in [paper] if paper else _PAPERS:
        experiments = importlib.import_module(f"training.experiments.{name.replace('-', '_')}")  # imports matplotlib
        experiments.reproduce(TrialRunner(directory.resolve(), Budget(quick, float(epochs)), repeats, track_progress))
        out.print(f"Wrote {directory / name}.md", soft_wrap=True)


def _create_run(seed: int) -> Run:
    """Return a `Run` that reports its progress to standard error."""
    from training.methods.contract import Run

    return Run(seed, progress=track_progress, log=err.print)


def _print_outcome(output_directory: Path, parent: Path | None) -> None:
    """Print where the model was written. If it replaced one, print both accuracies and the undo command."""
    out.print(f"\nWrote {output_directory}", soft_wrap=True)
    if replaced_directory := _find_replaced_model(output_directory, parent):
        out_arguments = ["--out", str(parent)] if parent else []
        undo_command = shlex.join(["fivesight-train", "undo", output_directory.name, *out_arguments])
        lines = (
            f"Before: {_describe_accuracy(replaced_directory)}.",
            f"Now: {_describe_accuracy(output_directory)}.",
            f"`{undo_command}` restores the old model.",
        )
        out.print("\n".join(map(escape_for_terminal, lines)), soft_wrap=True)


def _print_usage_hint(name: str, variable: str) -> None:
    out.print(f"The service has it as ?model={name}. {variable}={name} makes it the default.", soft_wrap=True)


def _find_replaced_model(directory: Path, parent: Path | None) -> Path | None:
    """Return the previous version of the model in `directory`, or else the bundled model that it shadows, or None."""
    candidates = [get_previous_directory(directory)]
    if parent is None and directory.exists():
        candidates.append(BUNDLED_MODELS_DIRECTORY / directory.name)
    return next((candidate for candidate in candidates if (candidate / CARD_FILE).exists()), None)


def _describe_accuracy(directory: Path) -> str:
    """Return a noun phrase with the accuracy in the card of the model in `directory`."""
    try:
        metrics = read_card(directory).metrics
    except ModelLoadError:
        return "a card that cannot be read"
    return f"accuracy {format_accuracy(metrics)}" if metrics else "no measured accuracy"


def _resolve_custom_output(parent: Path | None, name: str, force: bool) -> Path:
    """As `_resolve_output`, for a `name` chosen by the user, which may be invalid or in use elsewhere."""
    check_name(name)
    with (
        contextlib.suppress(DatabaseUnavailableError),
        contextlib.closing(Database.from_settings(Settings())) as database,
    ):
        if parent is None and has_few_shot_model(database, name):
            raise InvalidOptionError(
                f"Cannot name the model '{name}': a taught model of that name would hide it. Change --name."
            )
    return _resolve_output(
        parent, name, force, exists_elsewhere=parent is None and name in list_model_directories(Settings())
    )


def _resolve_output(parent: Path | None, name: str, force: bool, *, exists_elsewhere: bool = False) -> Path:
    """Return the directory for the model `name` in `parent`, which defaults to the models directory.

    Raises BadOption if the path exists and is not a model, or if a model of that name exists and `force` is not set.
    """
    directory = (parent or Settings().models) / name
    if directory.exists() and not (directory / CARD_FILE).exists():
        raise InvalidOptionError(f"{directory} exists and is not a model, so it will not be replaced.")
    if (exists_elsewhere or directory.exists()) and not force:
        raise InvalidOptionError(f"A model named '{name}' exists. Choose another name, or add --force to replace it.")
    return directory
