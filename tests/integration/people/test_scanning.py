"""The paths that `people scan` and `people photos` print, and that `people forget` accepts."""

import csv
import io
import json
import os
import shutil
import subprocess

import pytest

from tests.support.processes import BIN, build_environment

FILE_NAMES = [
    "no\N{NO-BREAK SPACE}break\N{ZERO WIDTH JOINER}.jpg",
    "trailing.jpg\N{NO-BREAK SPACE}",
    os.fsdecode(b"caf\xe9\n.jpg"),
]


@pytest.fixture
def run_people(tmp_path, face_pack):
    def run_command(*arguments):
        return subprocess.run(
            [BIN / "fivesight", "people", *arguments],
            env=build_environment(tmp_path / "home", face_pack=face_pack),
            capture_output=True,
            check=True,
            encoding="utf-8",
            errors="surrogateescape",
        )

    return run_command


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "photos").mkdir()
    return tmp_path / "photos"


def parse_json_lines(output):
    return [json.loads(line) for line in output.splitlines()]


def test_printed_paths_exist(run_people, directory, ada):
    for name, photo in zip(FILE_NAMES, ada, strict=False):
        shutil.copyfile(photo, directory / name)
    expected_paths = {str(directory / name) for name in FILE_NAMES}
    scanned_rows = parse_json_lines(run_people("scan", directory, "--json").stdout)
    assert {row["path"] for row in scanned_rows} == expected_paths
    csv_output = run_people("photos", scanned_rows[0]["group"], "--csv").stdout
    assert {row["path"] for row in csv.DictReader(io.StringIO(csv_output))} == expected_paths
    assert run_people("forget", directory / FILE_NAMES[1]).stdout == "Forgotten.\n"


def test_scan_reports_file_whose_reference_is_taken(run_people, directory, ada):
    shutil.copyfile(ada[0], directory / "a.jpg")
    shutil.copyfile(ada[1], directory / "a.jpg ")
    process = run_people("scan", directory, "--json")
    assert [row["path"] for row in parse_json_lines(process.stdout)] == [str(directory / "a.jpg")]
    assert f"Left out {directory}/a.jpg :" in process.stderr


def test_forget_accepts_path_through_linked_directory(run_people, directory, tmp_path, ada):
    (tmp_path / "drive/album").mkdir(parents=True)
    shutil.copyfile(ada[0], tmp_path / "drive/album/a.jpg")
    (directory / "link").symlink_to(tmp_path / "drive")
    run_people("scan", directory)
    assert run_people("forget", directory / "link/album").stdout == "Forgotten.\n"


def test_export_reports_file_that_moved_since_scan(run_people, directory, ada):
    for index in range(2):
        shutil.copyfile(ada[index], directory / f"{index}.jpg")
    run_people("scan", directory)
    (directory / "1.jpg").rename(directory / "moved.jpg")
    assert f"not in the library, such as {directory}/moved.jpg" in run_people("export", directory, "--xmp").stderr
