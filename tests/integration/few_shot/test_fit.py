import numpy as np
import pytest

from app.evaluation.calibration import Calibrator, fit_temperature
from app.evaluation.metrics import compute_calibration_error, compute_wilson_interval
from app.evaluation.near_duplicates import group_near_duplicates, make_thumbnail, normalize_l2
from app.evaluation.ridge import Ridge
from app.few_shot.backbones import DINOV2, MOBILENET
from app.few_shot.embedders import EMBEDDING_DIMENSIONS, PREPROCESSING, Embedders
from app.few_shot.examples import ExampleSet
from app.few_shot.fit import fit_model
from app.few_shot.review import build_review
from app.runtime.catalog import Catalog
from app.settings import Settings
from app.vision.decode import Picture, open_picture
from tests.support.few_shot import draw_pattern, make_near_duplicates


def make_clustered_examples(class_count, class_size, seed=0, **spreads):
    """Return examples with each embedder's spread about a center per class. The centers do not depend on `seed`."""
    generator = np.random.default_rng([1, seed])
    labels = np.arange(class_count * class_size) % class_count
    embeddings = {}
    for name, spread in spreads.items():
        centers = np.random.default_rng(0).standard_normal((class_count, EMBEDDING_DIMENSIONS[name]), np.float32)
        embeddings[name] = centers[labels] + spread * generator.standard_normal(
            (len(labels), EMBEDDING_DIMENSIONS[name]), np.float32
        )
    thumbnails = generator.integers(0, 256, (len(labels), 256), np.uint8)
    classes = tuple(map(str, range(class_count)))
    return ExampleSet([*map(str, range(len(labels)))], classes, labels, thumbnails, embeddings)


def embed_examples(images, labels):
    inputs = [PREPROCESSING(Picture.from_pixels(image)) for image in images]
    embeddings = Embedders(Catalog(Settings(device="cpu"))).embed(inputs, ["mobilenet"])
    thumbnails = np.stack([make_thumbnail(pixels) for pixels in inputs])
    return ExampleSet([*map(str, range(len(labels)))], ("a", "b"), np.array(labels), thumbnails, embeddings)


@pytest.mark.parametrize("width", [8, 60], ids=["primal", "dual"])
def test_closed_form_holdout_scores_match_refit(width):
    features = np.random.default_rng(0).standard_normal((30, width), np.float32)
    labels = np.array([0] * 20 + [1] * 6 + [2] * 4)
    groups = [np.array([3]), np.array([21, 22, 25])]
    weights = (10 / np.bincount(labels))[labels, None]
    for group, scores in zip(groups, Ridge(features, labels, 3).predict_held_out(groups), strict=True):
        training_rows = np.setdiff1d(np.arange(30), group)
        weighted = (features * weights)[training_rows].T
        refitted = np.linalg.solve(
            weighted @ features[training_rows] + 0.3 * np.eye(width), weighted @ np.eye(3)[labels[training_rows]]
        )
        assert scores == pytest.approx(features[group] @ refitted, abs=1e-3)


def test_temperature_corrects_overconfidence():
    generator = np.random.default_rng(0)
    calibrated_logits = 2 * generator.standard_normal((5000, 5))
    labels = (calibrated_logits + generator.gumbel(size=calibrated_logits.shape)).argmax(axis=1)
    assert fit_temperature(3 * calibrated_logits, labels) == pytest.approx(3, rel=0.05)


def test_small_error_free_set_does_not_yield_certainty():
    logits = np.tile(np.eye(2), (5, 1))
    assert 0.9 < Calibrator(fit_temperature(logits, logits.argmax(axis=1)), None).apply_softmax(logits).max() < 0.97


def test_distant_input_gets_out_of_distribution_probability():
    near, far = Calibrator(1, limit=1, softness=0.05).compute_probabilities(
        np.array([[5.0, 0], [5, 0]]), np.array([0.5, 2])
    )
    assert near[0] > 0.99 > 0.01 > far[0] > far[1] > 0
    assert near.sum() == pytest.approx(1)
    assert far.sum() == pytest.approx(1)


def test_metrics_match_known_values():
    assert compute_calibration_error(np.array([0.95, 0.95, 0.55, 0.55]), np.array([1, 1, 1, 0])) == pytest.approx(0.05)
    assert compute_wilson_interval(297, 300) == pytest.approx((0.971, 0.9966), abs=1e-4)


def test_mobilenet_is_selected_only_when_shown_as_accurate():
    assert fit_model(make_clustered_examples(4, 10, mobilenet=1, dinov2=1)).backbone is MOBILENET
    assert fit_model(make_clustered_examples(4, 3, mobilenet=1, dinov2=1)).backbone is DINOV2
    assert fit_model(make_clustered_examples(4, 10, mobilenet=9, dinov2=1)).backbone is DINOV2


def test_large_model_fits_on_sketch_and_finds_mislabelled_example():
    examples, unseen = (make_clustered_examples(20, size, seed=size, mobilenet=1, dinov2=1) for size in (80, 5))
    examples.labels[777] = (examples.labels[777] + 1) % 20
    fit = fit_model(examples)
    probabilities = fit.head(fit.backbone.concatenate(unseen.embeddings))
    assert (probabilities.argmax(axis=1) == unseen.labels).all()
    assert [suspect["id"] for suspect in build_review(examples, fit)["suspects"]] == ["777"]


def test_near_duplicates_are_grouped_at_any_offset_in_large_class():
    generator = np.random.default_rng(0)
    embeddings = np.tile(normalize_l2(generator.standard_normal((2200, 32), np.float32)), (2, 1))
    groups = group_near_duplicates(np.zeros(4400, int), generator.integers(0, 256, (4400, 256), np.uint8), embeddings)
    assert (groups[:2200] == groups[2200:]).all()
    assert len(set(groups)) > 2150


def test_near_duplicates_do_not_inflate_accuracy_on_random_labels(datasets):
    photos = [
        open_picture(path.read_bytes()).opaque(300) for path in sorted(datasets.glob("teaching/objects/*/*"))[:360:15]
    ]
    images = [
        np.dstack([copy] * 3) if copy.ndim == 2 else copy
        for photo in photos
        for copy in make_near_duplicates(photo).values()
    ]
    examples = embed_examples(images, np.arange(120) // 5 % 2)
    metrics = build_review(examples, fit_model(examples))["metrics"]
    assert metrics.accuracy < 0.75
    assert metrics.images < 30


def test_video_frames_count_once_but_distinct_similar_images_do_not():
    frames = [np.roll(draw_pattern("rings", 0), shift, axis=1) for shift in range(12)]
    examples = embed_examples([*frames, *(draw_pattern("bars", seed) for seed in range(8))], [0] * 12 + [1] * 8)
    video, narrow = build_review(examples, fit_model(examples))["classes"]
    assert video["distinct"] == 1
    assert video["tried"] == 0
    assert video["needs_more"] == "near_copies"
    assert narrow["distinct"] >= 6
