"""`fivesight predict`, `models` and `pull`."""

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from app.cli.terminal import (
    Collection,
    DeviceFlag,
    JsonFlag,
    check_one_format,
    err,
    escape_for_terminal,
    load_settings,
    out,
    print_csv,
    print_json_row,
    print_table,
    track_progress,
)
from app.errors import (
    DatabaseUnavailableError,
    FivesightError,
    InvalidOptionError,
    ModelNotInstalledError,
    UnknownModelError,
)
from app.settings import ZERO_SHOT_MODEL_NAME, Settings

if TYPE_CHECKING:
    from app.few_shot.models import FewShotModels
    from app.runtime.card import AnyCard
    from app.runtime.classifier import Classifier
    from app.runtime.downloads import Installer
    from app.runtime.model import Model
    from app.runtime.prediction import Prediction

commands = typer.Typer()

ModelArgument = Annotated[str, typer.Argument(help="A model's name, or its directory.")]
ThresholdOption = Annotated[float | None, typer.Option(min=0, max=1, help="Replaces the model's own.")]
LabelsOption = Annotated[
    list[str] | None,
    typer.Option(
        "--label", help=f"A label in English words, for the model {ZERO_SHOT_MODEL_NAME}. Repeat it for each."
    ),
]


def open_few_shot_models(settings: Settings) -> FewShotModels:
    from app.few_shot.models import FewShotModels
    from app.runtime.catalog import Catalog
    from app.storage.database import Database

    return FewShotModels(Database.from_settings(settings), Catalog(settings))


def open_classifier(
    settings: Settings, model: str, collection: str = "default", labels: Sequence[str] = ()
) -> Classifier:
    """Return the few-shot model of `collection` named `model`, or else the model directory with that name or path.

    The zero-shot model classifies by `labels`, which no other model takes.
    """
    from app.runtime.card import MODEL_NAME_PATTERN
    from app.runtime.catalog import Catalog, add_few_shot_names
    from app.runtime.classifier import Classifier
    from app.runtime.model_directories import BUNDLED_MODELS_DIRECTORY

    if labels or model == ZERO_SHOT_MODEL_NAME:
        return _open_label_classifier(settings, model, labels)
    is_path = not MODEL_NAME_PATTERN.fullmatch(model)
    if is_path or (BUNDLED_MODELS_DIRECTORY / model).is_dir():  # these need no database
        return Catalog(settings).open(model, Classifier)
    few_shot_models = open_few_shot_models(settings)
    with contextlib.closing(few_shot_models.database):  # its connections must not be forked
        try:
            few_shot_names = few_shot_models.list_names(collection)
        except DatabaseUnavailableError as error:
            hint = f"'{model}' may be a taught model. To use a model directory, give its path."
            raise DatabaseUnavailableError(f"{error} {hint}") from None
        if model in few_shot_names:
            return few_shot_models.get_current_model(collection, model)
    try:
        return Catalog(settings).open(model, Classifier)
    except UnknownModelError as error:
        raise add_few_shot_names(error, few_shot_names) from None


def _open_label_classifier(settings: Settings, name: str, labels: Sequence[str]) -> Classifier:
    """Return a classifier over `labels`, and download the zero-shot model first if it is missing."""
    from app.classify.label_classifier import LabelClassifier, normalize_labels
    from app.runtime.catalog import Catalog
    from app.runtime.zero_shot import ZeroShotModel

    if name != ZERO_SHOT_MODEL_NAME:
        raise InvalidOptionError(f"--label needs the model {ZERO_SHOT_MODEL_NAME}.")
    if not labels:
        raise InvalidOptionError(f"The model '{name}' has no labels of its own. Give them as --label A --label B.")
    normalized_labels = normalize_labels(labels)
    catalog = Catalog(settings)
    installer = catalog.siglip_installer
    install_with_progress(installer)
    if not installer.is_installed():
        raise ModelNotInstalledError(
            f"{installer.title} is not installed." if installer.failure else installer.describe_offline_failure()
        )
    model = catalog.open(name, ZeroShotModel)
    return LabelClassifier(model, normalized_labels, [model.embed_label(label) for label in normalized_labels])


def install_with_progress(installer: Installer) -> None:
    """Install what `installer` provides if it is missing, with messages on stderr. The hub's client draws the bar."""
    installer.try_install(report=lambda message: err.print(message, soft_wrap=True))


@commands.command()
def predict(
    model: ModelArgument,
    paths: Annotated[list[Path], typer.Argument(exists=True, help="Images, or directories of them.")],
    labels: LabelsOption = None,
    as_json: JsonFlag = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="A row for each file.")] = False,
    sort_into: Annotated[
        Path | None,
        typer.Option(metavar="DIR", file_okay=False, help="Also copy each file to DIR/<label>/, or to DIR/_unsure/."),
    ] = None,
    top_k: Annotated[int, typer.Option(min=1, help="How many candidates the JSON lists.")] = 3,
    threshold: ThresholdOption = None,
    collection: Collection = "default",
    device: DeviceFlag = None,
) -> None:
    """Classify files, with no server. The exit status is 1 if any could not be read or copied."""
    from app.classify import sorting
    from app.classify.files import predict_paths
    from app.runtime.classifier import Options
    from app.runtime.image_files import expand_image_paths
    from app.runtime.process import configure_process

    check_one_format(as_json, as_csv)
    configure_process()
    classifier = open_classifier(load_settings(device=device), model, collection, labels or ())
    files = (
        sorting.exclude_sorted_copies(sort_into, expand_image_paths(paths), paths)
        if sort_into
        else expand_image_paths(paths)
    )
    options = Options(top_k=min(top_k, 1000), threshold=threshold)
    results = zip(files, predict_paths(classifier, files, options), strict=True)
    sorter = sorting.FileSorter(sort_into) if sort_into else None
    failed = False
    rows = []
    for file, result in results if as_json else track_progress(results, len(files), "Predicting"):
        copy_error = ""
        if isinstance(result, FivesightError):
            failed = True
        elif sorter:
            try:
                sorter.copy_file(file, result["label"])
            except OSError as error:
                failed = True
                copy_error = f"The file was not copied to {sort_into}: {error.strerror or error}."
                err.print(escape_for_terminal(f"{file}: {copy_error}"), style="yellow", soft_wrap=True)
        if as_json:
            print_json_row(str(file), _build_json_fields(result, copy_error))
        elif as_csv:
            rows.append([str(file), *_format_csv_cells(result, copy_error)])
        else:
            rows.append([str(file), *_format_table_cells(result)])
    if as_csv:
        print_csv([["file", "label", "confidence", "reason", "nearest", "error"], *rows])
    elif not as_json:
        print_table(["File", "Label", "Confidence", "Note"], rows)
    if failed:
        raise typer.Exit(1)


@commands.command("models")
def list_models(collection: Collection = "default", device: DeviceFlag = None) -> None:
    """List the models, and the device that each would run on."""
    from app.runtime.catalog import Catalog

    catalog = Catalog(load_settings(device=device))
    catalog.refresh()
    few_shot_models = open_few_shot_models(catalog.settings)
    models: list[Model[AnyCard] | Classifier] = [*catalog.models]
    try:
        few_shot_names = few_shot_models.list_names(collection)
        models = [model for model in models if model.name not in few_shot_names]
        models += [few_shot_models.get_current_model(collection, name) for name in few_shot_names]
    except DatabaseUnavailableError as error:
        err.print(f"Taught models are left out. {error}", style="yellow", soft_wrap=True)
    rows = []
    for model in sorted(models, key=lambda model: (model.card.task, not catalog.is_default(model))):
        card = model.card
        task = f"{card.task} (default)" if catalog.is_default(model) else card.task
        accuracy = f"{card.metrics.accuracy:.2%}" if card.metrics else "-"
        rows.append([card.name, task, card.kind, model.device or "-", accuracy, card.description])
    print_table(["Name", "Task", "Kind", "Device", "Accuracy", "Description"], rows)


@commands.command()
def pull(
    only: Annotated[
        Literal["faces", "photos", "labels"] | None, typer.Argument(help="By default, faces and photos.")
    ] = None,
) -> None:
    """Fetch from Hugging Face the face pack (faces), DINOv2-small for taught models (photos), or SigLIP (labels)."""
    from app.few_shot.dinov2 import create_dinov2_installer
    from app.runtime.default_face_pack import create_face_pack_installer
    from app.runtime.siglip import create_siglip_installer

    settings = Settings()
    failures = []
    for task, noun, installer in (
        ("faces", "face pack", create_face_pack_installer(settings)),
        ("photos", "embedder", create_dinov2_installer(settings)),
        ("labels", "zero-shot model", create_siglip_installer(settings)),
    ):
        if task in ([only] if only else ["faces", "photos"]):
            try:
                installer.install(force=True)
                out.print(f"The {noun} is in {installer.directory}", soft_wrap=True)
            except FivesightError as error:
                failures.append(str(error))
    if failures:
        raise FivesightError("\n".join(failures))


def _format_table_cells(result: Prediction | FivesightError) -> list[str]:
    if isinstance(result, FivesightError):
        return ["-", "-", str(result)]
    nearest = f", nearest {result['candidates'][0]['label']}" if result["candidates"] else ""
    return [
        result["label"] or "-",
        f"{result['confidence']:.3f}",
        result["reason"] + nearest if result["reason"] else "",
    ]


def _build_json_fields(result: Prediction | FivesightError, copy_error: str) -> Mapping[str, object] | FivesightError:
    if isinstance(result, FivesightError) or not copy_error:
        return result
    return {**result, "error": {"code": "copy_failed", "detail": copy_error}}


def _format_csv_cells(result: Prediction | FivesightError, copy_error: str) -> list[str]:
    if isinstance(result, FivesightError):
        return ["", "", "", "", str(result)]
    nearest = result["candidates"][0]["label"] if result["candidates"] else ""
    return [result["label"] or "", f"{result['confidence']:.4f}", result["reason"] or "", nearest, copy_error]
