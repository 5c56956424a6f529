import pytest

from app.people.library.pruning import classify_missing_photos, is_file_missing
from app.people.library.references import escape_path


def classify_one_photo(root, missing_name):
    """Classify one missing photo, and return the deleted count and the unavailable directories."""
    missing = classify_missing_photos(root, root.rglob("*.jpg"), [escape_path(root / missing_name)])
    return len(missing.deleted_references), list(missing.unavailable_counts)


@pytest.fixture
def root(tmp_path):
    (tmp_path / "album").mkdir()
    (tmp_path / "album/present.jpg").touch()
    return tmp_path


@pytest.mark.parametrize("missing_name", ["a.jpg", "album/a.jpg", "deleted/a.jpg", "album/deleted/2020/a.jpg"])
def test_deleted_file_or_directory_is_pruned(root, missing_name):
    assert classify_one_photo(root, missing_name) == (1, [])


def test_empty_root_is_unavailable(tmp_path):
    assert classify_one_photo(tmp_path, "album/a.jpg") == (0, [str(tmp_path)])


@pytest.mark.parametrize("name", ["drive", "dri\nve"])
def test_nested_empty_mount_point_is_unavailable(root, name):
    (root / name / "lost+found").mkdir(parents=True)
    assert classify_one_photo(root, f"{name}/2020/a.jpg") == (0, [escape_path(root / name)])


def test_broken_link_is_unavailable(root):
    (root / "drive").symlink_to(root / "unmounted")
    assert classify_one_photo(root, "drive/a.jpg") == (0, [str(root / "drive")])


def test_removed_mount_point_beside_mounted_drive_is_unavailable(root, monkeypatch):
    monkeypatch.setattr("os.path.ismount", lambda path: path == root / "album")
    assert classify_one_photo(root, "drive/a.jpg") == (0, [str(root / "drive")])


def test_photo_in_recycle_bin_is_pruned(root):
    (root / "#recycle").mkdir()
    assert classify_one_photo(root, "#recycle/a.jpg") == (1, [])


@pytest.mark.parametrize(
    ("name", "expected"),
    [("album/present.jpg", False), ("album/a.jpg", True), ("renamed/2020/a.jpg", True), ("link/2020/a.jpg", False)],
)
def test_file_is_gone_unless_present_or_behind_broken_link(root, name, expected):
    (root / "link").symlink_to(root / "unmounted")
    assert is_file_missing(str(root / name)) == expected
