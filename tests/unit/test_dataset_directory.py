import os

import pytest

from app.errors import InvalidOptionError
from app.evaluation.dataset_directory import scan_dataset_directory


def scan_labels(root, *directories):
    """Create each of `directories` with one image, and return the sorted training and test labels."""
    for directory in directories:
        (root / directory).mkdir(parents=True)
        (root / directory / "1.jpg").touch()
    dataset = scan_dataset_directory(root)
    return sorted(dataset.train.values()), sorted(dataset.test.values())


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("train", "val"),
        ("training_set", "test_set"),
        ("training_set/training_set", "test_set/test_set"),
        ("archive/seg_train/seg_train", "archive/seg_test/seg_test"),
        ("Train Data", "Validation Data"),
        ("TrainSet/images", "testset/images"),
        ("train/train", "valid2024"),
    ],
)
def test_split_is_recognized_by_common_names(tmp_path, train, test):
    assert scan_labels(tmp_path, f"{train}/cat", f"{train}/dog/2026", f"{test}/cat/2026") == (["cat", "dog"], ["cat"])


def test_unlabelled_and_unknown_splits_are_skipped_with_a_note(tmp_path):
    assert scan_labels(tmp_path, "seg_train/cat", "seg_train/dog", "seg_test", "seg_pred/seg_pred") == (
        ["cat", "dog"],
        [],
    )
    assert any("seg_pred is neither train nor val" in note for note in scan_dataset_directory(tmp_path).notes)


def test_single_class_with_subdirectory_keeps_its_label(tmp_path):
    assert scan_labels(tmp_path, "cats", "cats/old") == (["cats", "cats"], [])


def test_class_names_containing_split_words_are_classes(tmp_path):
    names = ["bus", "contest", "steam train", "test tube", "train"]
    assert scan_labels(tmp_path, *names) == (names, [])


@pytest.mark.parametrize(
    ("directories", "message"),
    [(["train/2026", "bus/2026"], "may be the training set, or a class"), (["train", "test"], "look like a split")],
)
def test_ambiguous_layout_is_rejected(tmp_path, directories, message):
    with pytest.raises(InvalidOptionError, match=message):
        scan_labels(tmp_path, *directories)


def test_validation_labels_match_training_labels_caselessly(tmp_path):
    directories = ["train/Café", "train/A", "train/a", "val/CAFE\u0301", "val/a"]
    assert scan_labels(tmp_path, *directories) == (["A", "Café", "a"], ["Café", "a"])


def test_non_utf8_names_stay_distinct(tmp_path):
    assert scan_labels(tmp_path, os.fsdecode(b"Jos\xe9"), os.fsdecode(b"Jos\xe8")) == (["Josè", "José"], [])
