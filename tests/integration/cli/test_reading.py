import csv
import json
import os
import signal
import subprocess
from unittest.mock import ANY

import openpyxl
import pytest

from tests.support import page_images
from tests.support.commands import run_command
from tests.support.environment import PROJECT_ROOT
from tests.support.images import encode_image
from tests.support.processes import BIN, build_environment, wait_until


def run_read(home, *arguments, **options):
    return run_command(home, "fivesight", "read", *arguments, **options)


def test_single_file_prints_only_its_text(tmp_path):
    assert run_read(tmp_path, PROJECT_ROOT / "samples/number.png").stdout == "2027\n"


def test_json_output_matches_route_response(tmp_path, client, samples):
    image_path = PROJECT_ROOT / "samples/number.png"
    expected = client.post("/v1/digits/read?pattern=dddd", content=samples["number"]).json()
    assert json.loads(run_read(tmp_path, image_path, "--json", "--pattern", "dddd").stdout) == {
        "file": str(image_path),
        **expected,
    }


def test_csv_output_preserves_columns_and_escapes_formulas(tmp_path, monkeypatch):
    scan_directory = tmp_path / "scans"
    scan_directory.mkdir()
    monkeypatch.chdir(scan_directory)
    (scan_directory / "=a.png").write_bytes(
        encode_image(page_images.render_table([["12", "305", "7,5"], ["", "-48", "9"], ["260", "", "33"]]))
    )
    (scan_directory / "b.pdf").write_bytes(
        page_images.encode_document([page_images.render_lines("2027"), page_images.render_lines("-6+7")], "PDF")
    )
    (scan_directory / "blank.png").write_bytes(encode_image(page_images.create_blank_page()))
    (scan_directory / "broken.png").write_bytes(b"text")
    result = run_read(tmp_path, ".", "--csv", check=False)
    assert list(csv.reader(result.stdout.splitlines())) == [
        ["file", "page", "column 1", "column 2", "column 3", "note"],
        ["'=a.png", "1", "12", "305", "7,5", ""],
        ["'=a.png", "1", "", "-48", "9", ""],
        ["'=a.png", "1", "260", "", "33", ""],
        ["b.pdf", "1", "2027", "", "", ""],
        ["b.pdf", "2", "'-6+7", "", "", ""],
        ["blank.png", "1", "", "", "", "no number was found (blank)"],
        ["broken.png", "", "", "", "", ANY],
    ]
    assert "not_an_image: The file is text" in result.stdout
    assert result.returncode == 1
    assert "broken.png: The file is text" in result.stderr


def write_number_image(path, text):
    path.write_bytes(encode_image(page_images.render_lines(text)))


def read_output(path):
    """Return each row's file name and first text. The text of a file that failed is None."""
    if path.suffix == ".jsonl":
        return [(record["file"], record.get("text")) for record in map(json.loads, path.read_text().splitlines())]
    if path.suffix == ".csv":
        _, *rows = csv.reader(path.read_text("utf-8-sig").splitlines())
    else:
        _, *rows = openpyxl.load_workbook(path).active.values
    return [(row[0], str(row[2]) if row[2] else None) for row in rows]


def test_page_without_numbers_gets_a_warning(tmp_path):
    pages = [page_images.render_lines("2027"), page_images.create_blank_page()]
    (tmp_path / "a.tif").write_bytes(page_images.encode_document(pages, "TIFF"))
    result = run_read(tmp_path, tmp_path / "a.tif")
    assert result.stdout == "page 1: 2027\n"
    assert "a.tif: page 2: no number was found (blank)." in result.stderr


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".jsonl"])
def test_resume_skips_finished_inputs_and_retries_failed_ones(tmp_path, monkeypatch, suffix):
    scan_directory = tmp_path / "scans"
    scan_directory.mkdir()
    monkeypatch.chdir(scan_directory)
    output_path = scan_directory / f"numbers{suffix}"
    write_number_image(scan_directory / "aé.png", "2027")
    (scan_directory / "b.png").write_bytes(b"text")
    assert run_read(tmp_path, ".", "--output", output_path, check=False).returncode == 1
    assert read_output(output_path) == [("aé.png", "2027"), ("b.png", None)]

    for name in ("aé.png", "b.png", "c.png"):
        write_number_image(scan_directory / name, "360")
    run_read(tmp_path, ".", "--output", output_path, "--resume")
    assert read_output(output_path) == [("aé.png", "2027"), ("b.png", "360"), ("c.png", "360")]
    assert not list(scan_directory.glob(".*"))


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_finished_inputs_survive_a_signal(tmp_path, monkeypatch, signal_number):
    monkeypatch.chdir(tmp_path)
    output_path = tmp_path / "numbers.csv"
    journal_path = tmp_path / ".numbers.csv.journal"
    output_path.write_text("file,page,column 1,note\n")
    write_number_image(tmp_path / "a.png", "2027")
    os.mkfifo("b.png")  # reading it blocks
    arguments = ["a.png", "b.png", "--output", output_path]
    command = [BIN / "fivesight", "read", *arguments]
    with subprocess.Popen(command, env=build_environment(tmp_path), start_new_session=True) as process:
        try:
            wait_until(lambda: journal_path.exists() and journal_path.stat().st_size)
            os.killpg(process.pid, signal_number)
            process.wait(60)
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
    assert output_path.read_text() == "file,page,column 1,note\n"

    (tmp_path / "b.png").unlink()
    for name in ("a.png", "b.png"):
        write_number_image(tmp_path / name, "360")
    run_read(tmp_path, *arguments, "--resume")
    assert read_output(output_path) == [("a.png", "2027"), ("b.png", "360")]


@pytest.mark.parametrize("flags", [[], ["--model", "unknown"]], ids=["every input fails", "unknown model"])
def test_failed_run_keeps_the_existing_output(tmp_path, flags):
    (tmp_path / "a.png").write_bytes(b"text")
    (tmp_path / "numbers.csv").write_text("earlier results")
    result = run_read(tmp_path, tmp_path / "a.png", "--output", tmp_path / "numbers.csv", *flags, check=False)
    assert result.returncode == 1
    assert "was not replaced" in result.stderr
    assert (tmp_path / "numbers.csv").read_text() == "earlier results"


@pytest.mark.parametrize(
    ("flags", "expected_message"),
    [(["--resume"], "needs --output"), (["--output", "a.csv", "--json"], "selects the format")],
)
def test_conflicting_output_flags_are_rejected(tmp_path, flags, expected_message):
    assert expected_message in run_read(tmp_path, PROJECT_ROOT / "samples/number.png", *flags, check=False).stderr
