"""`fivesight read`."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple, cast

import typer

from app.cli.terminal import (
    Collection,
    DeviceFlag,
    JsonFlag,
    build_json_row,
    check_one_format,
    err,
    escape_for_terminal,
    load_settings,
    print_csv,
    print_json_row,
    track_progress,
)
from app.errors import FivesightError, InvalidOptionError

if TYPE_CHECKING:
    from app.cli.reading_output import OutputFile
    from app.ocr.forms.reference import Reference
    from app.ocr.forms.response import CheckedReading, ReadForm
    from app.ocr.forms.totals import TotalsOption
    from app.ocr.predictor import ReadOptions
    from app.ocr.response import Reading
    from app.ocr.spreadsheet.layout import FieldNames, Row
    from app.settings import Settings
    from app.vision.abstention import Reason

commands = typer.Typer()


class _FileReading(NamedTuple):
    reading: Reading
    page_reasons: list[Reason | None]
    """The `reason` of each page alone."""


type _Outcome = _FileReading | FivesightError
type _Results = Iterable[tuple[str, _Outcome]]


@commands.command()
def read(
    paths: Annotated[list[Path], typer.Argument(exists=True, help="Images and PDFs, or directories of them.")],
    as_json: JsonFlag = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="A row for each line, with a table's columns kept.")] = False,
    output_path: Annotated[
        Path | None, typer.Option("--output", dir_okay=False, help="Write this .csv, .xlsx or .jsonl file.")
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Skip the inputs that --output already holds.")] = False,
    model: Annotated[str | None, typer.Option(help="A reader or a one-digit classifier, by name or directory.")] = None,
    pattern: Annotated[str | None, typer.Option(help="The form of the numbers, such as d{5} or date.")] = None,
    threshold: Annotated[float | None, typer.Option(min=0, max=1, help="Replaces the reader's own.")] = None,
    template: Annotated[str | None, typer.Option(help="Read each page as a copy of this form.")] = None,
    totals: Annotated[
        Literal["columns", "rows", "both"] | None, typer.Option(help="Check the totals of each table.")
    ] = None,
    collection: Collection = "default",
    device: DeviceFlag = None,
) -> None:
    """Read the numbers in files, with no server. The exit status is 1 if any file could not be opened."""
    from app.cli.reading_output import OutputFile
    from app.ocr.predictor import ReadOptions
    from app.runtime.image_files import expand_image_paths
    from app.runtime.process import configure_process

    check_one_format(as_json, as_csv)
    _check_output_flags(output_path, as_json=as_json, as_csv=as_csv, resume=resume)
    if template is not None and totals:
        raise InvalidOptionError("A template has its own checks. Choose one of --template and --totals.")
    configure_process()
    settings = load_settings(device=device)
    options = ReadOptions(model=model, pattern=pattern, threshold=threshold)
    files = expand_image_paths(paths)
    reference = None if template is None else _load_reference(template, collection)
    field_names = reference.definition.list_value_names() if reference else None
    errors: list[FivesightError] = []

    def read_files(selected_files: list[Path]) -> _Results:
        results = _read_files(selected_files, settings, options, reference, totals)
        return _report_errors(results, errors, is_quiet=as_json and not output_path)

    if output_path:
        output = OutputFile(output_path, field_names, resume=resume)
        is_complete = False
        try:
            pending_files = _select_pending_files(files, output)
            _write_results(track_progress(read_files(pending_files), len(pending_files), "Reading"), output)
            is_complete = True
        finally:
            if not output.finish(is_complete=is_complete):
                _print_warning(f"{output_path} was not replaced, because the run failed or was interrupted.")
    elif as_csv:
        _print_csv(track_progress(read_files(files), len(files), "Reading"), field_names)
    elif as_json:
        for file, outcome in read_files(files):
            print_json_row(file, outcome if isinstance(outcome, FivesightError) else outcome.reading)
    else:
        for file, outcome in read_files(files):
            if not isinstance(outcome, FivesightError):
                _print_text(file, outcome, with_name=len(files) > 1)
    if errors:
        raise typer.Exit(1)


def _check_output_flags(output_path: Path | None, *, as_json: bool, as_csv: bool, resume: bool) -> None:
    if output_path is None:
        if resume:
            raise InvalidOptionError("--resume needs --output.")
        return
    suffix = output_path.suffix.lower()
    if (as_json and suffix != ".jsonl") or (as_csv and suffix != ".csv"):
        raise InvalidOptionError(f"The suffix of --output ('{suffix}') selects the format. Omit --json and --csv.")


def _load_reference(template_name: str, collection: str) -> Reference:
    from app.cli.templates import open_template_store
    from app.ocr.forms.reference import Reference

    template, image = open_template_store(collection).get_template_with_image(template_name)
    return Reference(template.definition, image)


def _read_files(
    files: list[Path],
    settings: Settings,
    options: ReadOptions,
    reference: Reference | None,
    totals: TotalsOption | None,
) -> _Results:
    """Start reading `files` in parallel, and return an iterator of each one's name and outcome, in order."""
    from app.ocr.forms.readers import wrap_predictor
    from app.ocr.predictor import OcrPredictor
    from app.runtime.catalog import Catalog
    from app.runtime.model import Model
    from app.runtime.parallel import map_ordered
    from app.runtime.sources import catch_input_error
    from app.vision.documents import Document

    catalog = Catalog(settings)
    predictor = OcrPredictor.from_catalog(catalog, lambda name: catalog.open(name, Model), options)
    reader = wrap_predictor(predictor, reference, totals)

    def read_file(file: Path) -> _FileReading:
        document = Document(file.read_bytes(), settings)
        pages = []
        while document.has_more_pages:
            pages.append(reader.read_next_page(document))
        return _FileReading(reader.merge_page_responses(pages), [page["reason"] for page in pages])

    def read_file_or_error(file: Path) -> _Outcome:
        return catch_input_error(lambda: read_file(file))

    outcomes = map_ordered(read_file_or_error, files, "fork" if predictor.is_on_cpu else "serial")
    return zip(map(str, files), outcomes, strict=True)


def _report_errors(
    results: _Results, errors: list[FivesightError], *, is_quiet: bool
) -> Iterator[tuple[str, _Outcome]]:
    """Yield `results`. Append each error to `errors`, and print it unless `is_quiet`."""
    for file, outcome in results:
        if isinstance(outcome, FivesightError):
            errors.append(outcome)
            if not is_quiet:
                _print_warning(f"{file}: {outcome}")
        yield file, outcome


def _select_pending_files(files: list[Path], output: OutputFile) -> list[Path]:
    """Return each of `files` once, except `output` itself and those that it already holds."""
    from app.cli.reading_output import resolve_input

    finished_inputs = output.list_finished_inputs()
    pending_files: dict[Path, Path] = {}
    skipped_count = 0
    for file in files:
        resolved_path = resolve_input(output.format_name(str(file)))
        if resolved_path in finished_inputs:
            skipped_count += 1
        elif resolved_path != output.path:
            pending_files.setdefault(resolved_path, file)
    if skipped_count:
        err.print(f"Skipping {skipped_count:,} of {len(files):,} inputs, which --output already holds.", soft_wrap=True)
    return list(pending_files.values())


def _write_results(results: _Results, output: OutputFile) -> None:
    from app.cli.reading_output import build_rows_record

    for file, outcome in results:
        if output.is_spreadsheet:
            output.add(build_rows_record(_build_rows(output.format_name(file), outcome)))
        else:
            output.add(build_json_row(file, outcome if isinstance(outcome, FivesightError) else outcome.reading))


def _build_rows(file: str, outcome: _Outcome) -> list[Row]:
    from app.ocr.spreadsheet.layout import build_error_row, build_rows

    if isinstance(outcome, FivesightError):
        return [build_error_row(file, outcome)]
    return build_rows(file, outcome.reading, outcome.page_reasons)


def _print_csv(results: _Results, field_names: FieldNames) -> None:
    from app.ocr.spreadsheet.csv_file import format_text_rows

    print_csv(format_text_rows([row for file, outcome in results for row in _build_rows(file, outcome)], field_names))


def _print_text(file: str, result: _FileReading, *, with_name: bool) -> None:
    from app.ocr.spreadsheet.layout import UNALIGNED_NOTE, describe_empty_page

    reading = cast("CheckedReading", result.reading)
    for page_number, reason in enumerate(result.page_reasons, 1):
        page_location = [f"page {page_number}"] if len(result.page_reasons) > 1 else []
        file_location = [escape_for_terminal(file)] if with_name else []
        if "forms" in reading:
            form = reading["forms"][page_number - 1]
            texts = list(_format_fields(form))
            checks = form["checks"]
            warnings = [] if form["aligned"] else [UNALIGNED_NOTE]
        else:
            texts = [line["text"] for line in reading["lines"] if line["page"] == page_number]
            checks = [
                check
                for totals in reading.get("totals", [])
                if reading["tables"][totals["table"]]["page"] == page_number
                for check in totals["checks"]
            ]
            warnings = [] if texts else [describe_empty_page(reason)]
        for text in texts:
            print(": ".join([*file_location, *page_location, text]))
        warnings += [f"failed: {check['expression']}" for check in checks if not check["passed"]]
        for warning in warnings:
            _print_warning(": ".join([file, *page_location, warning + "."]))


def _format_fields(form: ReadForm) -> Iterator[str]:
    """Yield the name and the text of each field and table cell of `form`, or its status if it has no text."""
    from app.ocr.forms.response import list_values

    for field in form["fields"]:
        for value in list_values(field):
            yield f"{value['name']}: {value['text'] or value['status']}"


def _print_warning(message: str) -> None:
    err.print(escape_for_terminal(message), style="yellow", soft_wrap=True)
