import io
import shutil
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest

from tests.support.commands import run_command
from training.data import negatives, public
from training.methods import elastic_rbf


@pytest.fixture
def empty_datasets(tmp_path, monkeypatch):
    monkeypatch.setenv("FIVESIGHT_DATASETS", str(tmp_path))
    return tmp_path


def test_test_splits_hold_the_documented_files(datasets):
    assert {path.stem[-1] for path in public.load_corel(test=True).sources} == set("789")
    assert {path.stem for path in public.load_orl(test=True).sources} == set("369")


@pytest.mark.parametrize(
    ("load", "train_size", "test_size"),
    [(public.load_mnist, 60000, 10000), (public.load_corel, 700, 300), (public.load_orl, 280, 120)],
)
def test_splits_have_the_documented_sizes(datasets, load, train_size, test_size):
    assert len(load(test=False)) == train_size
    assert len(load(test=True)) == test_size


def test_digit_scan_splits_have_disjoint_writers(datasets):
    tuning_writers = {path.name[:4] for path in public.load_digit_scans(test=False).sources}
    test_writers = {path.name[:4] for path in public.load_digit_scans(test=True).sources}
    assert len(tuning_writers) == 3
    assert len(test_writers) == 4
    assert tuning_writers.isdisjoint(test_writers)


def test_yale_and_umist_are_deduplicated(datasets):
    assert len(public.load_yale()) == 156
    assert len(public.load_umist()) == 565


def list_paths(images):
    return [source for source in images.sources if isinstance(source, Path)]


def test_portrait_splits_have_disjoint_people(datasets):
    tuning_people = {path.parent.name for path in negatives.load_portraits(test=False).sources}
    test_people = {path.parent.name for path in negatives.load_portraits(test=True).sources}
    assert len(tuning_people) == len(test_people) == 300
    assert tuning_people.isdisjoint(test_people)


def test_training_and_validation_negatives_exclude_the_test_splits(datasets):
    tuning_images = negatives.load_corel_with_negatives() + negatives.load_validation_portraits()
    test_images = negatives.load_portraits(test=True) + negatives.load_everyday_photos(test=True)
    assert set(list_paths(tuning_images)).isdisjoint(test_images.sources)


def test_validation_portraits_show_no_training_person(datasets):
    training_directories = {path.parent for path in list_paths(negatives.load_corel_with_negatives())}
    assert training_directories.isdisjoint(path.parent for path in list_paths(negatives.load_validation_portraits()))


def test_everyday_negatives_exclude_corel_subjects_and_include_near_misses(datasets):
    names = {path.stem for test in (False, True) for path in negatives.load_everyday_photos(test=test).sources}
    assert names.isdisjoint({"school_bus", "tusker", "seashore"})
    assert names >= {"ambulance", "streetcar", "recreational_vehicle"}


def test_missing_dataset_error_names_the_source_and_the_directory(empty_datasets):
    with pytest.raises(public.MissingDatasetError, match=rf"att_faces\.zip from https://.* {empty_datasets}/orl"):
        public.load_orl()


def test_original_archives_are_unpacked(empty_datasets):
    for name in ("corel1000", "orl", "yale"):
        (empty_datasets / name).mkdir()
    with tarfile.open(empty_datasets / "corel1000/test1.tar", "w") as archive:
        for stem in ("5", "907"):
            member = tarfile.TarInfo(f"image.orig/{stem}.jpg")
            member.size = len(stem)
            archive.addfile(member, io.BytesIO(stem.encode()))
    members_by_archive = {
        "orl/att_faces.zip": ["README", "s1/1.pgm", "s2/3.pgm"],
        "yale/yalefaces.zip": ["yalefaces/subject01.sad", "yalefaces/subject02.gif"],
    }
    for archive_name, member_names in members_by_archive.items():
        with zipfile.ZipFile(empty_datasets / archive_name, "w") as archive:
            for name in member_names:
                archive.writestr(name, name)
    assert public.load_corel().classes == ("africa", "food")
    assert public.load_orl().classes == ("s1", "s2")
    assert public.load_yale().classes == ("subject01", "subject02")


def test_cifar_binary_records_are_read_as_planar_rgb(empty_datasets, monkeypatch):
    (empty_datasets / "test_batch.bin").write_bytes(bytes([7]) + np.repeat(np.uint8([10, 20, 30]), 1024).tobytes())
    archive_path = shutil.make_archive(empty_datasets / "cifar", "tar", empty_datasets, "test_batch.bin")
    monkeypatch.setattr(public, "_fetch_file", lambda *_: archive_path)
    images = public.load_cifar10(test=True)
    assert images.classes[images.labels[0]] == "horse"
    assert (images.sources[0] == (10, 20, 30)).all()


def test_fit_command_rebuilds_a_bundled_model(datasets, tmp_path, monkeypatch):
    monkeypatch.setattr(elastic_rbf, "AUGMENTED_COPY_COUNT", 1)
    assert "ORL pictures 3, 6 and 9" in run_command(tmp_path, "fivesight-train", "fit", "orl-erbf").stdout
    file_names = {path.name for path in (tmp_path / "models/orl-erbf").iterdir()}
    assert file_names == {"card.json", "model.onnx", "model.pkl"}
    output = run_command(tmp_path, "fivesight", "predict", "orl-erbf", datasets / "orl/s5/3.pgm", "--json").stdout
    assert '"label":"s5"' in output


def test_quick_reproduction_runs_every_experiment_and_resumes(datasets, tmp_path, monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")  # each worker imports torch and pre-processes the data sets
    run_command(tmp_path, "fivesight-train", "reproduce", "--quick", "--out", tmp_path)
    assert len(list(tmp_path.glob("*.md"))) == 5
    assert len(list(tmp_path.glob("*.png"))) == 7
    deleted_path, *remaining_paths = sorted(tmp_path.glob(".trials/erbf/*.json"))
    modification_times = [path.stat().st_mtime_ns for path in remaining_paths]
    deleted_path.unlink()
    run_command(tmp_path, "fivesight-train", "reproduce", "erbf", "--quick", "--out", tmp_path)
    assert deleted_path.exists()
    assert [path.stat().st_mtime_ns for path in remaining_paths] == modification_times
