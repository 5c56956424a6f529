import itertools
import json
import operator

import numpy as np
import pytest
import torch

from app.ocr.alphabet import ALPHABET, LINE_IMAGE_HEIGHT
from tests.support import page_images
from tests.support.commands import run_command
from tests.support.environment import STARTUP_KEY
from tests.support.images import encode_image
from tests.support.processes import start_fivesight
from training.data.rng import Rng
from training.ocr import fine_tuning
from training.ocr.assets import load_builtin_glyphs
from training.ocr.data_loader import SampleMixture, stream_batches
from training.ocr.detector_loss import compute_detector_loss, generate_page_batches
from training.ocr.muon import Muon
from training.ocr.networks import DetectorNetwork
from training.ocr.synthetic_lines import synthesize_line
from training.ocr.synthetic_pages import synthesize_page
from training.ocr.training_loop import Schedule, train_network

PHOTOS = [np.random.default_rng(0).integers(0, 256, (200, 300), np.uint8)]


@pytest.fixture(scope="module")
def line_samples():
    glyphs = load_builtin_glyphs()
    rng = Rng(0)
    return [synthesize_line(glyphs, PHOTOS, rng) for _ in range(600)]


def test_synthetic_lines_cover_every_non_blank_class(line_samples):
    assert set("".join(line.text for line in line_samples)) == set(ALPHABET[1:])


def test_synthetic_lines_have_the_recognizer_input_height(line_samples):
    assert {len(line.image) for line in line_samples} == {LINE_IMAGE_HEIGHT}


def test_synthetic_character_positions_are_inside_the_image(line_samples):
    for line in line_samples:
        assert len(line.character_x) == len(line.text)
        assert all(0 < x < line.image.shape[1] for x in line.character_x)


def test_synthetic_character_positions_increase_in_90_percent_of_lines(line_samples):
    assert np.mean([(np.diff(line.character_x) > 0).all() for line in line_samples]) > 0.9


@pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:This process .* is multi-threaded")
def test_batches_are_distinct_across_workers_and_streams():
    torch.manual_seed(0)
    mixture = SampleMixture(load_builtin_glyphs(), PHOTOS)
    streams = (stream_batches(mixture.generate_page_batches, worker_count) for worker_count in (2, 0, 0))
    distinct_batches = {next(stream)[0].numpy().tobytes() for stream in streams for _ in range(2)}
    assert len(distinct_batches) == 6


def test_detector_training_resumes_from_checkpoint_and_reduces_loss(tmp_path):
    glyphs = load_builtin_glyphs()
    rng = Rng(0)
    batch = next(generate_page_batches(lambda: synthesize_page(glyphs, PHOTOS, rng), 4, rng))
    batches = itertools.repeat(batch, 100)
    schedule = Schedule(step_count=40, learning_rate=4e-3, decay_fraction=0.2)
    checkpoint_file = tmp_path / "detector.pt"
    network = DetectorNetwork()
    initial_loss = compute_detector_loss(network, batch).item()
    train_network(network, batches, compute_detector_loss, schedule, checkpoint_file, max_progress=0.5)
    resumed_network = DetectorNetwork()
    train_network(resumed_network, batches, compute_detector_loss, schedule, checkpoint_file)
    consumed_batch_count = 100 - operator.length_hint(batches)
    assert consumed_batch_count == schedule.step_count
    assert compute_detector_loss(resumed_network.train(), batch).item() < 0.7 * initial_loss


@pytest.mark.parametrize("shape", [(8, 20), (20, 8)])
def test_muon_update_matches_torch_muon(shape):
    torch.manual_seed(0)
    actual = torch.ones(shape)
    expected = torch.ones(shape)
    optimizer = Muon([actual], 0.05)
    optimizer.param_groups[0]["lr"] = 0.1
    reference_optimizer = torch.optim.Muon([expected], 0.1, 0.05, adjust_lr_fn="match_rms_adamw")
    for _ in range(3):
        actual.grad = expected.grad = torch.randn(shape)
        optimizer.step()
        reference_optimizer.step()
    assert (actual - expected).norm() < 0.05 * (expected - 1).norm()


def render_with_mirrored_fives(text):
    """Return an encoded image of `text` in which each 5 is mirrored, so that it resembles a 2."""
    page = page_images.create_blank_page(260, 90)
    left = 20
    for digit in text:
        right = page_images.draw_handwriting(page, digit, left, 22)
        if digit == "5":
            page[:, left:right] = page[:, left:right][:, ::-1].copy()
        left = right + page_images.DIGIT_GAP
    return encode_image(page)


def test_fine_tuned_recognizer_learns_writer_style_and_is_served(tmp_path, monkeypatch):
    monkeypatch.setattr(fine_tuning, "_EPOCH_COUNT", 30)
    monkeypatch.setattr(fine_tuning, "_BATCH_SIZE", 12)
    data_directory = tmp_path / "crops"
    data_directory.mkdir()
    texts = [f"{first}5{last}" for first in "34689" for last in "034678"]
    for text in texts:
        (data_directory / f"{text}.png").write_bytes(render_with_mirrored_fives(text))
    (data_directory / "corrupt.png").write_bytes(b"text")
    (data_directory / "labels.csv").write_text("".join(f"{text}.png,{text}\n" for text in texts) + "corrupt.png,1\n")

    # The time limit is long enough that it never shortens the schedule.
    process = run_command(tmp_path, "fivesight-train", "numbers", data_directory, "--name", "mirrored", "--minutes", 60)
    accuracy_before, accuracy_after = (
        float(line.split()[1].removesuffix("%"))
        for line in process.stdout.splitlines()
        if line.startswith(("Before", "After"))
    )
    assert accuracy_before < 100
    assert accuracy_after == 100
    assert "corrupt.png" in process.stderr
    assert json.loads((tmp_path / "models/mirrored/card.json").read_text())["metrics"]["accuracy"] == 1

    with (
        start_fivesight(tmp_path, workers=1, reader_model="mirrored", api_key=STARTUP_KEY) as server,
        server.create_client(STARTUP_KEY) as client,
    ):
        mirrored_response = client.post("/v1/digits/read", content=render_with_mirrored_fives("5759")).json()
        signs_response = client.post("/v1/digits/read", content=encode_image(page_images.render_lines("3.4-80"))).json()
    assert mirrored_response["model"] == "mirrored"
    assert mirrored_response["text"] == "5759"
    assert signs_response["text"] == "3.4-80"


@pytest.mark.parametrize(("labels", "expected_message"), [(None, "labels.tsv"), ("a.png,48\n", "at least 10")])
def test_fine_tuning_rejects_missing_labels_or_too_few_images(tmp_path, labels, expected_message):
    (tmp_path / "a.png").write_bytes(encode_image(page_images.render_lines("48")))
    if labels:
        (tmp_path / "labels.csv").write_text(labels)
    process = run_command(tmp_path / "home", "fivesight-train", "numbers", tmp_path, "--name", "custom", check=False)
    assert process.returncode == 1
    assert expected_message in process.stderr
    assert not (tmp_path / "home/models/custom").exists()
