import csv
import io
import json
import os
import pty
import re
import resource
import subprocess
import sys
from pathlib import Path

import pytest

from app.classify.sorting import FileSorter
from app.cli.terminal import print_csv
from tests.support import digit_images
from tests.support.commands import run_command
from tests.support.environment import PROJECT_ROOT
from tests.support.images import encode_image
from tests.support.processes import BIN, build_environment

UNUSUAL_NAMES = [
    "Screenshot at 9.41.00\u202fAM.png",
    "山田\u3000太郎.png",
    "no\xa0break.png",
    "نیم\u200cفاصله.png",
    "👩\u200d👩\u200d👧.png",
    "unassigned\u0378 private\ue000.png",
    "escape\x1b[2J csi\x9b delete\x7f override\u202e.png",
    'line\nbreak\r\u2028, "quoted";\t=1.png',
    "back\\u3000slash.png",
    os.fsdecode(b"latin-1 caf\xe9.png"),
    "=formula.png",
    "'=formula.png",
    "\t＠formula.png",
    "'t Hooft.png",
]


def run_predict(directory, *arguments, **options):
    """Run `fivesight predict mnist-cnn` in `directory`, and capture its output as bytes."""
    command = [BIN / "fivesight", "predict", "mnist-cnn", *arguments]
    return subprocess.run(
        command, cwd=directory, env=build_environment(directory / ".home"), capture_output=True, **options
    )


def parse_csv(output):
    return list(csv.DictReader(io.StringIO(os.fsdecode(output), newline="")))


@pytest.fixture
def unusual_directory(tmp_path, samples):
    for name in UNUSUAL_NAMES:
        (tmp_path / name).write_bytes(samples["seven"])
    return tmp_path


def test_predict_accepts_files_and_directories_and_reports_invalid_files(tmp_path):
    (tmp_path / "in/deeper").mkdir(parents=True)
    for index in range(80):
        (tmp_path / f"in/deeper/{index:02}.PNG").write_bytes(
            encode_image(digit_images.blend_ink(digit_images.render_digit_coverage(index % 10)))
        )
    (tmp_path / "in/.DS_Store").write_bytes(b"\0")
    (tmp_path / "in/z.png").write_bytes(b"notes")
    result = run_command(
        tmp_path,
        "fivesight",
        "predict",
        "mnist-cnn",
        PROJECT_ROOT / "samples/seven.png",
        tmp_path / "in",
        "--json",
        check=False,
    )
    *valid_rows, error_row = map(json.loads, result.stdout.splitlines())
    assert [row["label"] for row in valid_rows] == list("7" + "0123456789" * 8)
    assert error_row["file"] == str(tmp_path / "in/z.png")
    assert error_row["error"]["code"] == "not_an_image"
    assert result.returncode == 1


def test_table_escapes_markup_and_control_characters_in_file_names(tmp_path, samples):
    (tmp_path / "[red]\x1b[2J.png").write_bytes(samples["seven"])
    (_, row) = run_command(tmp_path / "home", "fivesight", "predict", "mnist-cnn", tmp_path).stdout.splitlines()
    assert row.split()[:2] == [f"{tmp_path}/[red]\\x1b[2J.png", "7"]


def test_json_round_trips_file_names_without_raw_control_characters(unusual_directory):
    lines = run_predict(unusual_directory, ".", "--json").stdout.decode().splitlines()
    assert [json.loads(line)["file"] for line in lines] == sorted(UNUSUAL_NAMES)
    assert not re.search("[\x1b\x7f\x9b\u202e]", "".join(lines))


def test_csv_round_trips_file_names_and_escapes_formulas(unusual_directory):
    cells = [row["file"] for row in parse_csv(run_predict(unusual_directory, ".", "--csv").stdout)]
    assert cells == ["'" + name if "formula" in name else name for name in sorted(UNUSUAL_NAMES)]


def test_csv_quotes_cells_with_other_delimiters(capfd):
    print_csv([["a;=1"], ["a\t=1"]])
    assert capfd.readouterr().out.splitlines() == ['"a;=1"', '"a\t=1"']


def test_csv_escapes_control_characters_on_a_terminal(monkeypatch):
    controller_fd, terminal_fd = pty.openpty()
    with (
        os.fdopen(controller_fd, "rb") as controller,
        os.fdopen(terminal_fd, "w") as terminal,
        monkeypatch.context() as patch,
    ):
        patch.setattr(sys, "stdout", terminal)
        print_csv([["\x1b[2J\x9b\udce9 山田\u3000太郎"]])
        assert controller.readline().decode().rstrip() == "\\x1b[2J\\x9b\\udce9 山田\u3000太郎"


def test_error_message_escapes_control_characters(tmp_path):
    result = run_command(tmp_path, "fivesight", "predict", "\x1b[2J", PROJECT_ROOT / "samples", check=False)
    assert "\\x1b[2J" in result.stderr


@pytest.mark.parametrize("output_flag", ["--csv", "--json"])
def test_failed_copy_is_reported_and_leaves_no_partial_file(tmp_path, samples, output_flag):
    max_file_bytes = 1_000_000
    (tmp_path / "large.png").write_bytes(samples["seven"] + bytes(max_file_bytes))
    (tmp_path / "small.png").write_bytes(samples["seven"])

    def limit_file_size():
        """A write past the limit fails midway, as on a full disk."""
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))

    result = run_predict(tmp_path, ".", output_flag, "--sort-into", "sorted", preexec_fn=limit_file_size)
    rows = parse_csv(result.stdout) if output_flag == "--csv" else list(map(json.loads, result.stdout.splitlines()))
    assert [row["label"] for row in rows] == ["7", "7"]
    assert "was not copied" in str(rows[0].get("error"))
    assert "was not copied" not in str(rows[1].get("error"))
    assert result.returncode == 1
    assert [path.name for path in (tmp_path / "sorted/7").iterdir()] == ["small.png"]


def test_sorting_files_with_one_name_is_linear_and_idempotent(tmp_path, monkeypatch):
    file_count = 50
    sources = [tmp_path / f"{index}/a.jpg" for index in range(file_count)]
    for source in sources:
        source.parent.mkdir()
        source.write_text(source.parent.name)
    checked_paths = []
    is_file = Path.is_file
    monkeypatch.setattr(Path, "is_file", lambda path: checked_paths.append(path) or is_file(path))
    for ordered_sources in (sources, sources[::-1]):
        sorter = FileSorter(tmp_path / "sorted")
        for source in ordered_sources:
            sorter.copy_file(source, "cats")
    assert len(checked_paths) == 2 * file_count
    assert sorted(int(path.read_text()) for path in (tmp_path / "sorted/cats").iterdir()) == list(range(file_count))


def test_sorting_does_not_follow_a_dangling_link(tmp_path):
    (tmp_path / "a.jpg").write_text("content")
    (tmp_path / "cats").mkdir()
    (tmp_path / "cats/a.jpg").symlink_to(tmp_path / "target")
    FileSorter(tmp_path).copy_file(tmp_path / "a.jpg", "cats")
    assert not (tmp_path / "target").exists()
    assert (tmp_path / "cats/a (2).jpg").read_text() == "content"


def test_models_command_lists_all_bundled_models(tmp_path):
    lines = run_command(tmp_path, "fivesight", "models").stdout.splitlines()
    assert len(lines) == 1 + 10  # header + models
    assert sum("(default)" in line for line in lines) == 3


def test_version_matches_latest_release_in_changelog(tmp_path):
    version = run_command(tmp_path, "fivesight", "--version").stdout
    released_versions = re.findall(r"^## (\d.*)$", (PROJECT_ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)
    assert released_versions[0] == version.strip()


def test_serve_help_lists_devices(tmp_path):
    assert "auto|cpu|cuda|webgpu" in run_command(tmp_path, "fivesight", "serve", "--help").stdout


def test_invalid_invocations_print_error_message(tmp_path):
    result = run_command(tmp_path, "fivesight", "predict", "nope", PROJECT_ROOT / "samples", check=False)
    assert "no model named 'nope'" in result.stderr
    assert (
        "the setting device is invalid"
        in run_command(tmp_path, "fivesight", "models", check=False, device="tpu").stderr
    )
    assert "fivesight pull" in run_command(tmp_path, "fivesight", "pull", check=False).stderr
