import csv
import itertools
import json
import shutil

import pytest

from app.cli.terminal import track_progress
from tests.support.commands import run_command
from tests.support.environment import write_file
from tests.support.few_shot import draw_pattern, encode_pattern
from tests.support.images import encode_image


def test_teach_then_predict_to_csv_and_sorted_directories(tmp_path, samples):
    home = tmp_path / "home"
    input_directory = tmp_path / "in"
    for seed in range(5):
        write_file(tmp_path / f"data/=rings/{seed}.png", encode_pattern("rings", seed))
        write_file(tmp_path / f"data/a:b/{seed}.png", encode_pattern("bars", seed))
    write_file(tmp_path / "data/a:b/misfiled.png", encode_pattern("rings", 0))
    write_file(tmp_path / "data/a:b/cut.png", encode_pattern("bars", 7)[:200])
    write_file(tmp_path / "none/0.png", encode_pattern("dots", 0))
    teach = ["fivesight", "teach", "mine", tmp_path / "data", "--negatives", tmp_path / "none"]
    output = run_command(home, *teach).stdout
    for phrase in ("Added 11 examples", "Accuracy 100.00%", "uses mobilenet", "cut.png", "in another class"):
        assert phrase in output
    (tmp_path / "none/0.png").rename(tmp_path / "data/a:b/moved.png")
    output = run_command(home, *teach[:4]).stdout
    assert "Added 0 examples to mine, relabelled 0" in output
    assert "moved.png keeps the label" in output
    assert "relabelled 1" in run_command(home, *teach[:4], "--relabel").stdout
    (tmp_path / "data/a:b/moved.png").unlink()
    write_file(tmp_path / "none/0.png", encode_pattern("dots", 0))
    assert "relabelled 1" in run_command(home, *teach, "--relabel").stdout
    assert "Taught with 11 examples" in run_command(home, "fivesight", "models").stdout
    assert (
        "Choose another name"
        in run_command(home, "fivesight", "teach", "mnist-cnn", tmp_path / "data", check=False).stderr
    )

    files = {
        "1/x.png": encode_pattern("rings", 8),
        "2/x.png": encode_pattern("rings", 9),
        "y.png": encode_pattern("bars", 9),
        "z.jpg": samples["beach"],
    }
    for name, data in files.items():
        write_file(input_directory / name, data)
    for _ in range(2):
        output = run_command(
            home, "fivesight", "predict", "mine", input_directory, "--csv", "--sort-into", input_directory / "sorted"
        ).stdout
        assert [row["label"] for row in csv.DictReader(output.splitlines())] == ["'=rings", "'=rings", "a:b", ""]
    copies = {
        path.relative_to(input_directory / "sorted").as_posix(): path.read_bytes()
        for path in input_directory.glob("sorted/*/*")
    }
    assert copies == dict(
        zip(["=rings/x.png", "=rings/x (2).png", "a%3Ab/y.png", "_unsure/z.jpg"], files.values(), strict=True)
    )


def test_evaluate_excludes_stored_examples_and_their_copies(tmp_path):
    def write_examples(*seeds):
        for kind, seed in itertools.product(("rings", "bars"), seeds):
            write_file(tmp_path / f"data/{kind}/{seed}.png", encode_pattern(kind, seed))

    write_examples(0, 1, 2)
    run_command(tmp_path, "fivesight", "teach", "mine", tmp_path / "data")
    evaluate = ["fivesight", "evaluate", "mine", tmp_path / "data"]
    assert "was taught with every picture" in run_command(tmp_path, *evaluate, check=False).stderr
    write_examples(3, 4)
    output = run_command(tmp_path, *evaluate).stdout
    assert "Left out 6 of the pictures" in output
    assert "on 4 images" in output
    assert output.splitlines()[-1].split() == ["2", "rings", "0", "2", "0"]
    write_file(tmp_path / "data/rings/mirrored.png", encode_image(draw_pattern("rings", 0)[:, ::-1].copy()))
    write_file(tmp_path / "data/dots/0.png", encode_pattern("dots", 0))
    report = json.loads(run_command(tmp_path, *evaluate, "--json", "--threshold", "0").stdout)
    assert report["labels"] == ["bars", "rings"]
    assert report["confusion_matrix"] == [[2, 0, 0], [0, 2, 0]]
    assert report["other_classes"] == {"images": 1, "labelled": 1}


def test_collection_name_is_unicode_normalized(tmp_path):
    for kind in ("rings", "bars"):
        write_file(tmp_path / f"data/{kind}/0.png", encode_pattern(kind, 0))
    run_command(tmp_path, "fivesight", "teach", "mine", tmp_path / "data", "--collection", "cafe\u0301 ")
    assert "mine" in run_command(tmp_path, "fivesight", "models", "--collection", "caf\u00e9").stdout


def test_training_rejects_name_of_few_shot_model(tmp_path):
    write_file(tmp_path / "data/rings/0.png", encode_pattern("rings", 0))
    run_command(tmp_path, "fivesight", "teach", "mine", tmp_path / "data", "--collection", "another")
    train = ["fivesight-train", "folder", tmp_path / "data", "--task", "photos", "--name", "mine", "--force"]
    assert "would hide it" in run_command(tmp_path, *train, check=False).stderr


def test_redirected_progress_prints_periodic_lines(monkeypatch, capsys):
    monkeypatch.setattr("time.monotonic", itertools.count(step=2).__next__)
    assert list(track_progress(range(7), 7, "Teaching")) == list(range(7))
    assert capsys.readouterr().err.splitlines() == ["Teaching: 2 of 7", "Teaching: 5 of 7"]


def test_dinov2_classifies_flowers_and_export_is_self_contained(tmp_path, datasets, dinov2_directory):
    home = tmp_path / "home"
    shutil.copytree(dinov2_directory, home / "models" / dinov2_directory.name)
    for kind in ("daisy", "dandelion", "sunflowers"):
        for index, file in enumerate(sorted((datasets / "teaching/flowers" / kind).iterdir())[:11]):
            write_file(
                tmp_path / "data" / (f"training_set/{kind}" if index < 4 else f"test_set/{kind.upper()}") / file.name,
                file.read_bytes(),
            )
    assert "uses dinov2-small+mobilenet" in run_command(home, "fivesight", "teach", "mine", tmp_path / "data").stdout
    output = run_command(home, "fivesight", "evaluate", "mine", tmp_path / "data").stdout
    assert float(output.split("Accuracy ")[1].split("%")[0]) >= 90
    assert "on 21 images" in output
    run_command(home, "fivesight", "export", "mine", tmp_path / "copy")
    expected = json.loads(run_command(home, "fivesight", "predict", "mine", file, "--json").stdout)
    actual = json.loads(
        run_command(tmp_path / "other", "fivesight", "predict", tmp_path / "copy", file, "--json").stdout
    )
    assert actual["label"] == expected["label"]
    assert actual["confidence"] == pytest.approx(expected["confidence"], abs=0.005)
