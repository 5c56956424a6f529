import io

import openpyxl
import pytest

from app.cli.reading_output import OutputFile, build_rows_record, resolve_input
from app.errors import InvalidOptionError
from app.ocr.spreadsheet.cells import parse_column
from app.ocr.spreadsheet.layout import Row

SUFFIXES = [".csv", ".xlsx", ".jsonl"]


def write_output(path, names, *, resume=False, finish=True):
    output = OutputFile(path, resume=resume)
    for name in names:
        rows = [Row(output.format_name(name), page, parse_column(["(674.46)", "007"])) for page in (1, 2)]
        output.add(build_rows_record(rows))
    if finish:
        output.finish(is_complete=True)


def list_finished_names(path):
    return sorted(file.name for file in OutputFile(path, resume=True).list_finished_inputs())


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_unfinished_run_keeps_every_added_input(tmp_path, suffix):
    write_output(tmp_path / f"out{suffix}", ["a", "b", "c"], finish=False)
    assert list_finished_names(tmp_path / f"out{suffix}") == ["a", "b", "c"]


def test_truncated_journal_line_is_not_finished(tmp_path):
    write_output(tmp_path / "out.csv", ["a"])
    (tmp_path / ".out.csv.journal").write_bytes(b'{"file":"b","rows":[["b",1,')
    assert list_finished_names(tmp_path / "out.csv") == ["a"]


@pytest.mark.parametrize("suffix", [".csv", ".jsonl"])
def test_truncated_last_input_is_not_finished(tmp_path, suffix):
    path = tmp_path / f"out{suffix}"
    write_output(path, ["a", "b"])
    path.write_bytes(path.read_bytes()[:-8])
    assert list_finished_names(path) == ["a"]


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("name", ["=a.png", "'=a.png", "a\nb;c.png", "\udce9\x1b.png", "_x0041_.png"])
def test_unusual_input_name_is_finished(tmp_path, suffix, name):
    path = tmp_path / f"out{suffix}"
    write_output(path, [name])
    output = OutputFile(path, resume=True)
    assert output.list_finished_inputs() == {resolve_input(output.format_name(name))}


def test_run_without_resume_replaces_the_file(tmp_path):
    write_output(tmp_path / "out.csv", ["a"])
    write_output(tmp_path / "out.csv", ["b"])
    assert list_finished_names(tmp_path / "out.csv") == ["b"]


def test_resume_keeps_corrected_values_and_number_formats(tmp_path):
    path = tmp_path / "out.xlsx"
    write_output(path, ["a"])
    workbook = openpyxl.load_workbook(path)
    workbook.active["D2"] = "008"
    workbook.save(path)
    write_output(path, ["b"], resume=True)
    worksheet = openpyxl.load_workbook(path).active
    assert [cell.value for cell in worksheet[2]] == ["a", 1, -674.46, "008", None]
    assert worksheet["C2"].number_format == "0.00;(0.00)"


@pytest.mark.parametrize(
    ("edit", "expected_message"),
    [
        (lambda workbook: workbook.create_sheet(), "more than one worksheet"),
        (lambda workbook: workbook.active.cell(4, 3, "=SUM(C2:C3)"), "C4 has a formula"),
        (lambda workbook: workbook.active.cell(1, 6, "checked"), "its header"),
    ],
)
def test_resume_rejects_workbook_whose_edits_it_would_lose(tmp_path, edit, expected_message):
    path = tmp_path / "out.xlsx"
    write_output(path, ["a"])
    workbook = openpyxl.load_workbook(io.BytesIO(path.read_bytes()))
    edit(workbook)
    workbook.save(path)
    with pytest.raises(InvalidOptionError, match=expected_message):
        list_finished_names(path)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_resume_leaves_unrelated_file_unchanged(tmp_path, suffix):
    path = tmp_path / f"out{suffix}"
    path.write_text("name,amount\n")
    with pytest.raises(InvalidOptionError, match="cannot be resumed"):
        write_output(path, ["a"], resume=True)
    assert path.read_text() == "name,amount\n"


def test_unknown_suffix_is_rejected(tmp_path):
    with pytest.raises(InvalidOptionError, match=r"\.csv, \.xlsx, \.jsonl"):
        OutputFile(tmp_path / "out.xls", resume=False)
