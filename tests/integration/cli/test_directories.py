"""The commands that walk a directory tree, on what real drives hold besides photos."""

import os
import subprocess

import pytest

from app.runtime.image_files import walk_image_files
from tests.support.environment import write_file
from tests.support.processes import BIN, build_environment

UNPRIVILEGED_PREFIX = ["setpriv", "--bounding-set", "-dac_override,-dac_read_search"] if os.geteuid() == 0 else []


@pytest.mark.parametrize("arguments", [["people", "scan"], ["read"], ["predict", "mnist-cnn"]], ids=" ".join)
def test_unreadable_directory_is_reported_and_other_files_are_read(arguments, tmp_path, samples, face_pack):
    write_file(tmp_path / "drive/photos/face.png", samples["face"])
    (tmp_path / "drive/lost+found").mkdir(mode=0)
    process = subprocess.run(
        [*UNPRIVILEGED_PREFIX, BIN / "fivesight", *arguments, tmp_path / "drive", "--json"],
        env=build_environment(tmp_path / "home", face_pack=face_pack),
        capture_output=True,
        text=True,
    )
    (tmp_path / "drive/lost+found").rmdir()
    assert "face.png" in process.stdout
    assert f"Permission denied: '{tmp_path}/drive/lost+found'" in process.stdout + process.stderr


@pytest.mark.parametrize(
    "name", ["#recycle", "#snapshot", "$RECYCLE.BIN", "@Recycle", "@Recently-Snapshot", ".Trash-0"]
)
def test_trash_and_snapshot_directories_are_skipped(tmp_path, name):
    for directory in (name, "album"):
        write_file(tmp_path / directory / "1.jpg", b"")
    assert list(walk_image_files(tmp_path, [])) == [tmp_path / "album/1.jpg"]


def test_named_pipe_is_skipped(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert list(walk_image_files(tmp_path, [])) == []
