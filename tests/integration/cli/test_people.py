import csv
import functools
import io
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from app.vision.decode import open_picture
from tests.support.commands import run_command
from tests.support.images import encode_image
from tests.support.loaders import load_pixels
from tests.support.processes import BIN, build_environment


def test_hints_name_flags_and_not_query_parameters(tmp_path, face_pack, lfw_photos):
    def run_and_capture(*arguments):
        result = run_command(tmp_path / "home", "fivesight", "people", *arguments, check=False, face_pack=face_pack)
        assert "?" not in result.stderr
        assert "/v1" not in result.stderr
        return result.stdout + result.stderr

    pair = encode_image(np.hstack([open_picture(photos[0].read_bytes()).opaque(250) for photos in lfw_photos[:2]]))
    files = {
        "Ada/1.jpg": lfw_photos[0][0],
        "Ada/2.jpg": lfw_photos[1][0],
        "Ada/3.jpg": lfw_photos[0][1],
        "Bo.jpg": lfw_photos[2][0],
    }
    write_files(tmp_path / "photos", files | {"Pair.png": pair})
    imported = run_and_capture("import", tmp_path / "photos")
    assert "Enrolled 3 faces of 2 people; left out 2 files." in imported
    assert "Add --override face_mismatch" in imported
    assert "Crop it" in imported
    assert "Enrolled 3 faces" in run_and_capture("import", tmp_path / "photos", "--override", "poor_face", "--any-name")
    assert "Enrolled 4 faces" in run_and_capture("import", tmp_path / "photos", "--force")
    assert "--merge" in run_and_capture("rename", "Bo", "Ada")
    assert "fivesight people list" in run_and_capture("delete", "Nobody")


@pytest.fixture
def run_people(tmp_path, face_pack):
    def run_people_command(*arguments, check=True, **settings):
        return run_command(
            tmp_path / "home", "fivesight", "people", *arguments, check=check, face_pack=face_pack, **settings
        )

    return run_people_command


def write_files(directory, files):
    for name, photo in files.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(photo if isinstance(photo, bytes) else photo.read_bytes())
    return directory


def remove_progress_lines(stderr):
    """Progress is printed at time intervals, so it differs between two runs."""
    return [line for line in stderr.splitlines() if not line.startswith("Reading photos")]


def test_import_enrols_majority_person_and_skips_non_person_names(run_people, tmp_path, ada, bo, lfw_photos):
    pair = encode_image(np.hstack([load_pixels(bo[1]), load_pixels(ada[3])]))
    files = {"Łukasz/0.jpg": bo[0], "Łukasz/1.jpg": ada[0], "Łukasz/2.jpg": ada[1], "Łukasz/3.png": pair}
    files |= {
        "IMG_0001.jpg": bo[2],
        "Wedding/1.jpg": bo[3],
        "Lisbon/1.jpg": lfw_photos[4][0],
        "Lisbon/2.jpg": lfw_photos[5][0],
    }
    files |= {os.fsdecode(b"Jos\xe9.jpg"): lfw_photos[55][1], os.fsdecode(b"Jos\xe8/1.jpg"): lfw_photos[37][0]}
    directory = write_files(tmp_path / "photos", files)
    dry_run = run_people("import", directory, "--dry-run")
    assert "Would enrol 5 faces of 3 people; leave out 5 files." in dry_run.stdout
    result = run_people("import", directory)
    assert remove_progress_lines(result.stderr) == remove_progress_lines(dry_run.stderr)
    assert re.findall(r"photos/(\S+): ", result.stderr) == [
        "IMG_0001.jpg",
        "Lisbon/1.jpg",
        "Lisbon/2.jpg",
        "Wedding/1.jpg",
        "Łukasz/0.jpg",
    ]
    assert re.findall(r"^(\S+) +(\d) ", run_people("list").stdout, re.M) in (
        [("José", "1"), ("Josè", "1"), ("Łukasz", "3")],
        [("Josè", "1"), ("José", "1"), ("Łukasz", "3")],
    )
    environment = build_environment(tmp_path / "home") | {"PYTHONIOENCODING": "cp1252"}
    assert b"\\u0141ukasz" in subprocess.check_output([BIN / "fivesight", "people", "list", "luk"], env=environment)


def test_any_name_reports_several_faces_for_group_photos(run_people, tmp_path, ada, bo):
    pairs = {
        f"Ada/{index}.png": encode_image(np.hstack([load_pixels(ada[index]), load_pixels(bo[index])]))
        for index in range(2)
    }
    result = run_people("import", write_files(tmp_path / "photos", pairs), "--any-name", check=False)
    assert result.stderr.count("several clear faces") == 2


def test_dry_run_stores_nothing(run_people, tmp_path, ada):
    run_people("import", write_files(tmp_path / "photos", {"Ada.jpg": ada[0]}), "--dry-run")
    assert "Ada" not in run_people("list").stdout
    assert not list((tmp_path / "home").glob(".*"))


def test_scan_labels_clusters_and_reads_only_changed_files(run_people, new_database, tmp_path, ada, bo, samples):
    run_people = functools.partial(run_people, database_url=new_database())
    files = {"a/1.jpg": ada[0], "a/2.jpg": ada[1], "=b.jpg": bo[0], os.fsdecode(b"c\xe9\n.jpg"): bo[1]}
    directory = write_files(
        tmp_path / "photos", files | {"sea.jpg": samples["beach"], "cut.jpg": ada[2].read_bytes()[:900]}
    )
    first = run_people("scan", directory, "--json")
    rows = [json.loads(line) for line in first.stdout.splitlines()]
    assert [Path(row["path"]).name for row in rows[:3]] == ["=b.jpg", "1.jpg", "2.jpg"]
    assert rows[0]["group"] == rows[3]["group"]
    assert rows[1]["group"] == rows[2]["group"]
    assert rows[0]["group"] != rows[1]["group"]
    assert set(rows[0]["box"]) == {"x", "y", "width", "height"}
    assert rows[0]["label"] is None
    assert "5 photos, 5 of them new" in first.stderr
    assert "cut.jpg" in first.stderr

    run_people("name", rows[1]["group"], "=Ada")
    run_people("reject", rows[2]["face_id"])
    os.utime(directory / "a/2.jpg", (0, 0))  # the same content, so the rejection stands
    write_files(directory, {"sea.jpg": ada[3]})
    (directory / "=b.jpg").unlink()
    second = run_people("scan", directory, "--csv", "--prune")
    table = list(csv.DictReader(io.StringIO(second.stdout)))
    assert [row["label"] for row in table] == ["'=Ada", "", "", "'=Ada"]
    assert "4 photos, 1 of them new" in second.stderr
    assert "Forgot 1" in second.stderr
    run_people("forget", directory / "a")
    assert [
        Path(json.loads(line)["path"]).name for line in run_people("photos", "=Ada", "--json").stdout.splitlines()
    ] == ["sea.jpg"]


def test_scan_does_not_restore_deleted_person(run_people, new_database, tmp_path, ada, bo):
    run_people = functools.partial(run_people, database_url=new_database())
    pair = encode_image(np.hstack([load_pixels(ada[1]), load_pixels(bo[0])]))
    directory = write_files(tmp_path / "photos", {"private-name.jpg": ada[0], "pair.png": pair})

    def scan_file_names(*flags):
        rows = run_people("scan", directory, "--json", *flags).stdout.splitlines()
        return [Path(json.loads(row)["path"]).name for row in rows]

    run_people("scan", directory)
    run_people("import", write_files(tmp_path / "portraits", {"Ada.jpg": ada[8]}))
    run_people("delete", "Ada")
    (directory / "pair.png").rename(directory / "moved.png")
    assert scan_file_names("--prune") == ["moved.png"]
    assert not [path for path in tmp_path.glob("home/people.db*") if b"private-name" in path.read_bytes()]
    assert scan_file_names("--restore-erased") == ["moved.png", "moved.png", "private-name.jpg"]


def test_prune_keeps_photos_under_empty_mount_point(run_people, tmp_path, ada):
    mount_point = write_files(tmp_path / "drive", {"album/1.jpg": ada[0]})
    run_people("scan", mount_point)
    shutil.rmtree(mount_point / "album")
    assert "--prune" not in run_people("scan", mount_point, check=False).stderr
    assert "Kept the records of 1 photos" in run_people("scan", mount_point, "--prune", check=False).stderr
    assert "1.jpg" in run_people("groups", "--min-size", "1").stdout


def test_names_are_exported_drawn_and_imported(run_people, tmp_path, ada, bo):
    directory = write_files(
        tmp_path / "photos", {"1.jpg": ada[0], "2.jpg": ada[1], "copy/2.jpg": ada[1], "3.jpg": bo[0]}
    )
    scan = run_people("scan", directory, "--json")
    assert "3 photos, 3 of them new" in scan.stderr
    row = json.loads(scan.stdout.splitlines()[0])
    assert (row["image_width"], row["image_height"]) == (250, 250)
    run_people("groups", "--sheet", tmp_path / "groups.png")
    assert load_pixels(tmp_path / "groups.png")[60:120, 150:230].mean() < 200  # the second face, on a white sheet

    run_people("name", row["group"], "A/da")
    run_people("export", directory, "--xmp", "--sort-into", tmp_path / "sorted")
    assert sorted(path.name for path in directory.rglob("*.xmp")) == ["1.jpg.xmp", "2.jpg.xmp", "2.jpg.xmp"]
    assert sorted(path.name for path in tmp_path.glob("sorted/A%2Fda/*")) == ["1.jpg", "2.jpg"]

    run_people("rename", "A/da", "Eve")
    assert "is named 'Eve'" in run_people("import", directory, "--xmp", "--dry-run", check=False).stderr
    import_arguments = ["import", directory, "--xmp", "--collection", "new"]
    assert "Would name 2 faces of 1 people" in run_people(*import_arguments, "--dry-run").stdout
    assert "A/da" not in run_people("list", "--collection", "new").stdout
    assert "Named 2 faces of 1 people" in run_people(*import_arguments).stdout


def test_evaluate_measures_pack_and_stores_nothing(run_people, tmp_path, lfw_photos):
    files = {f"{path.parent.name}/{path.name}": path for paths in lfw_photos[3:7] for path in paths[:3]}
    output = run_people("evaluate", write_files(tmp_path / "people", files), "--draws", 3).stdout
    assert "12 photos of 4 people" in output
    correct_rate, _, false_match_rate = map(float, re.search(r"^1 +(\S+)% +(\S+)% +(\S+)%", output, re.M).groups())
    assert correct_rate > 50 > false_match_rate
    assert list((tmp_path / "home").iterdir()) == []
