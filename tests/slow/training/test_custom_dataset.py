"""Training on a user's data set directory."""

import itertools
import json
import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest

from app.errors import InvalidOptionError
from app.evaluation.dataset_directory import scan_dataset_directory
from app.runtime.card import Card
from app.runtime.classifier import Options
from app.runtime.model_directories import BUNDLED_MODELS_DIRECTORY
from app.vision.decode import open_picture
from app.vision.preprocessors import Photo
from tests.support import digit_images
from tests.support.commands import run_command
from tests.support.environment import STARTUP_KEY, write_file
from tests.support.few_shot import draw_pattern, make_near_duplicates
from tests.support.images import encode_image
from tests.support.loaders import open_classifier
from tests.support.processes import start_fivesight, wait_until
from training.build import ModelBuilder
from training.data.cleaning import clean_dataset, list_images
from training.methods import dbm_svm
from training.methods.contract import Run
from training.methods.dbm_svm import create_tuned_classifier
from training.prepare import prepare_images
from training.recipes import RECIPES, get_recipe, select_recipe

CLASSES = ("rings", "bars")
MAX_EPOCHS = 120
IGNORED_FILES = (
    ".DS_Store",
    "rings/Thumbs.db",
    "rings/._0.JPG",
    "__MACOSX/rings/._0.JPG",
    "README.md",
    "bars/notes.txt",
)


def load_cleaned_dataset(directory):
    listing = scan_dataset_directory(directory)
    prepared = prepare_images(list_images(listing), Photo(side=32), None, Run())
    builder = ModelBuilder(get_recipe("corel-qcnn"), "photos", directory / "unused", Run(), with_examples=False)
    return clean_dataset(prepared, builder.find_duplicate_groups(prepared), listing)


def encode_sample(task, class_name, seed):
    """Return a PNG file of `class_name` that the pre-processing of `task` accepts."""
    if task == "digits":
        return encode_image(
            digit_images.blend_ink(digit_images.render_digit_coverage(0 if class_name == "rings" else 7, seed, 60))
        )
    if task == "faces":
        return encode_image(cv2.addWeighted(draw_pattern(class_name, 0), 0.8, draw_pattern(class_name, seed), 0.2, 0))
    return encode_image(draw_pattern(class_name, seed))


def limit_epochs(items, item_count, title):
    """A progress callback that ends back-propagation after `MAX_EPOCHS`."""
    return itertools.islice(items, MAX_EPOCHS) if title == "Back-propagation" else items


def create_dbm_with_few_steps(seed):
    return create_tuned_classifier(seed).set_params(steps=100, tuning_steps=10)


def test_cleaning_excludes_non_images_corrupt_files_and_duplicates(tmp_path):
    root = tmp_path / "unzipped"
    for class_name, seed in itertools.product(CLASSES, range(6)):
        directory = root / class_name / ("2026/May" if seed % 2 else "")
        write_file(directory / f"{seed}.JPG", encode_image(draw_pattern(class_name, seed), "JPEG", quality=95))
    for name in IGNORED_FILES:
        write_file(root / name, b"\0")
    (root / "empty").mkdir()
    (root / "rings/loop").symlink_to(root / "rings")
    write_file(root / "rings/truncated.jpg", (root / "rings/0.JPG").read_bytes()[:900])
    shutil.copy(root / "rings/0.JPG", root / "rings/copy")
    shutil.copy(root / "rings/2.JPG", root / "bars/mislabelled.jpg")
    write_file(root / "bars/resized.jpg", encode_image(cv2.resize(draw_pattern("bars", 0), None, fx=2, fy=2), "JPEG"))

    dataset = load_cleaned_dataset(tmp_path)
    names = [f"{path.relative_to(root).parts[0]}/{path.name}" for path in dataset.train.images.sources]
    assert dataset.train.images.classes == ("bars", "rings")
    assert len(names) == 12
    assert not {"rings/2.JPG", "bars/mislabelled.jpg", "rings/copy"} & set(names)
    assert dataset.groups[names.index("bars/resized.jpg")] == dataset.groups[names.index("bars/0.JPG")]
    assert len(set(dataset.groups)) == 11
    for expected in ("Skipped 6", "empty holds no images", "truncated.jpg", "different classes", "used once"):
        assert expected in "\n".join(dataset.notes)


def test_validation_split_excludes_duplicates_of_training_images(tmp_path):
    for split, seeds in {"train": range(5), "val": range(4, 7), "unsorted": range(7, 9)}.items():
        for class_name, seed in itertools.product(CLASSES, seeds):
            write_file(tmp_path / split / class_name / f"{seed}.png", encode_image(draw_pattern(class_name, seed)))
    dataset = load_cleaned_dataset(tmp_path)
    assert len(dataset.train.images) == 10
    assert dataset.train.images.classes == ("bars", "rings")
    assert sorted(path.name for path in dataset.test.sources) == ["5.png", "5.png", "6.png", "6.png"]


def test_single_usable_class_is_rejected(tmp_path):
    write_file(tmp_path / "rings/0.png", encode_image(draw_pattern("rings", 0)))
    write_file(tmp_path / "bars/0.png", b"notes")
    with pytest.raises(InvalidOptionError, match="two classes or more, and found 1"):
        load_cleaned_dataset(tmp_path)


@pytest.mark.parametrize(
    "recipe",
    [select_recipe(recipe.data.task, recipe.method) for recipe in RECIPES if recipe.method != "mobilenet"],
    ids=lambda recipe: recipe.method,
)
def test_every_method_exports_a_model_that_classifies_unseen_images(recipe, tmp_path, monkeypatch):
    monkeypatch.setattr(dbm_svm, "create_tuned_classifier", create_dbm_with_few_steps)
    task = recipe.data.task
    for class_name, seed in itertools.product(CLASSES, range(1, 16)):
        write_file(tmp_path / "data" / class_name / f"{seed}.png", encode_sample(task, class_name, seed))
    builder = ModelBuilder(
        replace(recipe, folds=0), task, tmp_path / "custom", Run(progress=limit_epochs), with_examples=False
    )
    builder.build_from_directory(tmp_path / "data")
    model = open_classifier(tmp_path / "custom")
    for class_name in CLASSES:
        image = open_picture(encode_sample(task, class_name, 99))
        assert model.predict(image, Options(threshold=0))["label"] == class_name


def test_trained_photo_model_is_served_without_a_restart(tmp_path, datasets):
    corel_classes = {
        "<b>bus": "buses",
        "flower": "flowers",
        "horse": "horses",
        "food": "food",
        "dino": "dinosaurs",
        "elephant": "elephants",
    }
    for class_name, corel_class in corel_classes.items():
        for index, path in enumerate(sorted((datasets / "corel1000" / corel_class).iterdir())[:50]):
            write_file(tmp_path / ("seen" if index < 20 else "unseen") / class_name / path.name, path.read_bytes())
    for path in datasets.glob("other-photos/outside/laptop/*"):
        write_file(tmp_path / "unseen/laptop" / path.name, path.read_bytes())
    command = ["fivesight-train", "folder", tmp_path / "seen", "--task", "photos", "--examples", "--name"]
    with (
        start_fivesight(tmp_path, workers=1, api_key=STARTUP_KEY) as server,
        server.create_client(STARTUP_KEY) as client,
    ):
        assert "95% interval" in run_command(tmp_path, *command, "custom").stdout
        wait_until(lambda: client.get("/v1/models/custom").status_code == 200)
        horse = (datasets / "corel1000/horses/799.jpg").read_bytes()
        assert client.post("/v1/photos/classify?model=custom", content=horse).json()["label"] == "horse"
    report = (tmp_path / "models/custom/report.html").read_text()
    assert "&lt;b&gt;bus" in report
    assert "<b>bus" not in report
    assert "data:image" not in report
    assert len(list(tmp_path.glob("models/custom/examples/horse/*.jpg"))) == 10
    output = run_command(tmp_path, "fivesight-train", "evaluate", "custom", tmp_path / "unseen").stdout
    assert float(output.split("Accuracy ")[1].split("%")[0]) >= 97
    assert "Of 15 images from other classes" in output
    for name, expected in {"custom": "--force", "corel-qcnn": "--force", "../x": "cannot name a model"}.items():
        assert expected in run_command(tmp_path, *command, name, check=False).stderr


def test_near_duplicates_do_not_inflate_accuracy_and_undo_reverts_force(tmp_path, datasets):
    paths = sorted(datasets.glob("teaching/objects/*/*"))[::15][:24]
    for index, path in enumerate(paths):
        for variant, pixels in make_near_duplicates(open_picture(path.read_bytes()).opaque(300)).items():
            write_file(tmp_path / "random" / "ab"[index % 2] / f"{variant}-{index}.jpg", encode_image(pixels, "JPEG"))
    home = tmp_path / "home"
    report_path = tmp_path / "report.html"
    command = ["fivesight-train", "folder", tmp_path / "random", "--task", "photos", "--name", "corel-qcnn", "--force"]
    output = run_command(home, *command, "--report", report_path).stdout
    metrics = Card.read(home / "models/corel-qcnn").metrics
    assert metrics.accuracy < 0.75
    assert metrics.images < 30
    assert f"Before: accuracy {Card.read(BUNDLED_MODELS_DIRECTORY / 'corel-qcnn').metrics.accuracy:.2%}" in output
    assert f"Now: accuracy {metrics.accuracy:.2%}" in output
    assert "data:image" in report_path.read_text()
    assert "data:image" not in (home / "models/corel-qcnn/report.html").read_text()
    assert home.stat().st_mode & 0o077 == 0
    for should_exist in (False, True):
        run_command(home, "fivesight-train", "undo", "corel-qcnn")
        assert (home / "models/corel-qcnn").exists() == should_exist
    assert "No earlier model" in run_command(home, "fivesight-train", "undo", "mnist-cnn", check=False).stderr


def test_one_video_per_class_trains_a_model_without_metrics(tmp_path):
    for class_name, frame in itertools.product(CLASSES, range(12)):
        pixels = np.roll(draw_pattern(class_name, 0), frame, axis=1)
        write_file(tmp_path / "data" / class_name / f"{frame}.png", encode_image(pixels))
    recipe = replace(get_recipe("orl-erbf"), folds=0)
    messages = []
    builder = ModelBuilder(recipe, "photos", tmp_path / "custom", Run(log=messages.append), with_examples=False)
    report = builder.build_from_directory(tmp_path / "data")
    assert Card.read(tmp_path / "custom").metrics is None
    assert "unknown" in report.summarize()[0]
    assert "Exporting" in messages


def test_faces_are_cropped_so_that_backgrounds_are_not_learned(tmp_path, lfw_photos, face_pack):
    def add_border(path, color):
        pixels = open_picture(path.read_bytes()).opaque(250)
        return encode_image(cv2.copyMakeBorder(pixels, *[150] * 4, cv2.BORDER_CONSTANT, value=color), "JPEG")

    colors = [(255, 0, 0), (0, 0, 255)]
    for person in (0, 1):
        for path in lfw_photos[person][:8]:
            write_file(tmp_path / "data" / str(person) / path.name, add_border(path, colors[person]))
        write_file(tmp_path / f"swapped/{person}.jpg", add_border(lfw_photos[person][9], colors[1 - person]))
    command = ["fivesight-train", "folder", tmp_path / "data", "--task", "faces", "--name", "staff"]
    assert "fivesight pull" in run_command(tmp_path, *command, check=False).stderr
    run_command(tmp_path, *command, face_pack=face_pack)
    output = run_command(
        tmp_path, "fivesight", "predict", "staff", tmp_path / "swapped", "--json", face_pack=face_pack
    ).stdout
    assert [json.loads(line)["candidates"][0]["label"] for line in output.splitlines()] == ["0", "1"]
