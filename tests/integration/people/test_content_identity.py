"""A photo keeps its faces and a user's corrections when its file is moved, copied or edited."""

import shutil
import subprocess

import pytest
from PIL import Image

from app.people.checks import NO_OVERRIDES
from app.people.library import editing
from app.people.library.store import Library
from tests.support.environment import write_file
from tests.support.library import add_jpeg_comment, name_group, scan_directory

pytestmark = pytest.mark.skipif(not shutil.which("exiftool"), reason="exiftool is not on the PATH")


@pytest.fixture
def root(gallery, tmp_path, ada, bo, impostor_photos):
    """A scanned directory with every kind of correction: a name, a rejection, a merge and an ignored group."""
    root = tmp_path / "photos"
    for index, path in enumerate([*ada[:3], bo[0], *impostor_photos[:2]]):
        write_file(root / f"album/{index}.jpg", path.read_bytes())
    faces = [file.faces[0] for file in scan_directory(gallery, root).files]
    library = Library(gallery.store)
    name_group(gallery, faces[0]["group"], "Ada")
    editing.reject_face(library, faces[2]["face_id"])
    editing.set_group_ignored(library, faces[3]["group"], True)
    editing.merge_groups(library, faces[4]["group"], faces[5]["group"], NO_OVERRIDES)
    scan_directory(gallery, root)
    return root


def describe_library(gallery):
    library = Library(gallery.store)
    faces = [face for photo in library.list_photos()[0] for face in photo["faces"]]
    assignments = {face["face_id"]: (face["label"], face["group"]) for face in faces}
    return assignments, library.get_summary()


def list_references(gallery):
    return sorted(Library(gallery.store).load_files(""))


def list_photo_paths(root):
    return sorted(root.rglob("*.jpg"))


def rename_files(root):
    for path in list_photo_paths(root):
        path.rename(path.with_stem(f"renamed {path.stem}"))


def rename_directory(root):
    (root / "album").rename(root / "2020")


def rename_root(root):
    root.rename(root.with_name("pictures"))


def shift_file_names(root):
    for path in reversed(list_photo_paths(root)):
        path.rename(path.with_stem(str(int(path.stem) + 1)))


def cycle_file_names(root):
    shift_file_names(root)
    (root / "album/6.jpg").rename(root / "album/0.jpg")


def edit_metadata(root):
    subprocess.run(["exiftool", "-q", "-r", "-overwrite_original", "-Rating=5", "-Artist=A", root], check=True)


def edit_metadata_and_rename(root):
    for path in list_photo_paths(root):
        path.write_bytes(add_jpeg_comment(path.read_bytes()))
    rename_root(root)


@pytest.mark.parametrize(
    "change",
    [
        rename_files,
        rename_directory,
        rename_root,
        shift_file_names,
        cycle_file_names,
        edit_metadata,
        edit_metadata_and_rename,
    ],
)
def test_corrections_survive_without_new_detection(gallery, root, change, monkeypatch):
    expected = describe_library(gallery)
    change(root)
    root = root if root.exists() else root.with_name("pictures")
    monkeypatch.setattr(gallery.pack, "find_faces", None)
    monkeypatch.setattr("app.people.library.scanning._SAVE_INTERVAL_SECONDS", -1)  # a transaction for each file
    report = scan_directory(gallery, root)
    assert describe_library(gallery) == expected
    assert list_references(gallery) == list(map(str, list_photo_paths(root)))
    assert report.new_count == 0


def set_orientation_tag(root):
    subprocess.run(["exiftool", "-q", "-r", "-overwrite_original", "-Orientation#=6", root], check=True)


def crop_and_save_again(root):
    for path in list_photo_paths(root):
        with Image.open(path) as image:
            image.crop((0, 10, 250, 240)).save(path, quality=80)


@pytest.mark.parametrize("change", [set_orientation_tag, crop_and_save_again])
def test_corrections_survive_edit_of_pixels(gallery, root, change):
    expected_assignments, _ = describe_library(gallery)
    corrected_ids = [file.faces[0]["face_id"] for file in scan_directory(gallery, root).files]
    change(root)
    scan_directory(gallery, root)
    assignments, _ = describe_library(gallery)
    assert [assignments.get(face_id) for face_id in corrected_ids] == [
        expected_assignments[id_] for id_ in corrected_ids
    ]


def test_copy_keeps_faces_after_original_is_deleted(gallery, root, tmp_path):
    expected = describe_library(gallery)
    copy = shutil.copytree(root, tmp_path / "backup")
    scan_directory(gallery, copy)
    assert len(list_references(gallery)) == 12
    assert describe_library(gallery) == expected
    editing.delete_files(Library(gallery.store), map(str, list_photo_paths(root)))
    assert describe_library(gallery) == expected


def test_overwritten_photo_is_deleted_and_passes_on_no_label(gallery, root, impostor_photos):
    shutil.copyfile(impostor_photos[2], root / "album/0.jpg")
    assert scan_directory(gallery, root).files[0].faces[0]["label"] is None
    assert Library(gallery.store).get_summary()["photos"] == 6


def test_files_behind_broken_link_are_neither_pruned_nor_vacated(gallery, tmp_path, ada):
    write_file(tmp_path / "drive/2020/a.jpg", ada[0].read_bytes())
    write_file(tmp_path / "root/b.jpg", ada[1].read_bytes())
    (tmp_path / "root/drive").symlink_to(tmp_path / "drive")
    (tmp_path / "root/c.jpg").symlink_to(tmp_path / "drive/2020/a.jpg")
    scan_directory(gallery, tmp_path / "root")
    shutil.rmtree(tmp_path / "drive")
    write_file(tmp_path / "root/copy.jpg", ada[0].read_bytes())
    assert scan_directory(gallery, tmp_path / "root").missing.deleted_references == []
    assert len(list_references(gallery)) == 4
