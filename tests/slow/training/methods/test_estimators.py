import pickle

import numpy as np
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from app.runtime.classifier import Options
from app.runtime.model_directories import BUNDLED_MODELS_DIRECTORY
from app.vision.decode import Picture, open_picture
from app.vision.sift import compute_color_histogram, extract_sift_and_color
from tests.support.loaders import open_classifier
from training.methods.dbm_svm import DBMFusionClassifier
from training.methods.elastic_rbf import ElasticRBFClassifier

TINY_DBM_PARAMETERS = {"word_units": 4, "colour_units": 12, "joint_units": 4, "steps": 60, "tuning_steps": 5}


def get_expected_failures(estimator):
    # With two features the word histogram is one count, which is constant after scaling to a fixed total.
    checks = {"check_classifiers_train": "needs histograms", "check_decision_proba_consistency": "has negative counts"}
    return checks if isinstance(estimator, DBMFusionClassifier) else {}


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks(
    [ElasticRBFClassifier(), DBMFusionClassifier(colour_bins=1, voices=(1, 1, 1), length=5, **TINY_DBM_PARAMETERS)],
    expected_failed_checks=get_expected_failures,
)
def test_estimator_passes_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", ["orl-erbf", "corel-dbm-svm"])
def test_bundled_pickle_and_onnx_graph_predict_the_same_label(name, samples):
    model = open_classifier(BUNDLED_MODELS_DIRECTORY / name)
    pipeline = pickle.loads((BUNDLED_MODELS_DIRECTORY / name / "model.pkl").read_bytes())
    gradient = np.linspace(0, 255, 200).astype(np.uint8)[None].repeat(200, axis=0)  # has no keypoint
    for image in [*map(open_picture, samples.values()), Picture.from_pixels(gradient)]:
        row = model.card.preprocessing(image).reshape(1, -1)
        ranked_labels = pipeline.classes_[np.argsort(-pipeline.predict_proba(row)[0])]
        assert ranked_labels[0] == pipeline.predict(row)[0]
        # The pickle may have a negative class, which the card does not list.
        expected = next(label for label in ranked_labels if label in model.card.labels)
        assert model.predict(image, Options(threshold=0))["label"] == expected


def make_histograms(row_count):
    """Return rows of 30 word counts and 12 color fractions, and the labels of three classes that differ in both."""
    rng = np.random.default_rng(0)
    labels = np.arange(row_count) % 3
    words = rng.poisson(rng.gamma(2, 2, (3, 30))[labels])
    colors = rng.dirichlet(np.ones(12), 3)[labels] * rng.uniform(0.8, 1.2, (row_count, 12))
    return np.hstack([words, colors]), labels


def create_small_dbm():
    sizes = {"word_units": 20, "colour_units": 20, "joint_units": 20, "steps": 600, "tuning_steps": 0, "length": 30}
    return DBMFusionClassifier(colour_bins=12, rate=0.03, random_state=0, **sizes)


def test_unlabeled_rows_train_the_dbm_but_not_the_svm():
    X, y = make_histograms(90)
    few_labels = create_small_dbm().fit(X[:3], y[:3])
    semi_supervised = create_small_dbm().fit(X[:3], y[:3], X[3:])
    fully_supervised = create_small_dbm().fit(X, y)
    assert semi_supervised.infer_activations(X).z == pytest.approx(fully_supervised.infer_activations(X).z, abs=1e-3)
    assert semi_supervised.infer_activations(X).z != pytest.approx(few_labels.infer_activations(X).z, abs=0.1)
    assert len(semi_supervised.support_vectors_) == 3


@pytest.mark.parametrize(("missing", "columns"), [("words", np.s_[:30]), ("colours", np.s_[30:])])
def test_missing_histogram_is_imputed_from_the_other_histogram(missing, columns):
    X, y = make_histograms(90)
    dbm = create_small_dbm().fit(X, y)
    incomplete = X.copy()
    incomplete[:, columns] = 0
    imputed = dbm.filled_in(incomplete, missing)
    assert np.array_equal(imputed, dbm.filled_in(X, missing))
    class_means = [X[y == label, columns].mean(axis=0) for label in range(3)]
    correlations = np.corrcoef(imputed[:, columns], class_means)[:90, 90:]
    assert np.mean(correlations.argmax(axis=1) == y) > 0.9


@pytest.mark.parametrize(
    ("corrupt", "message"), [(np.negative, "Negative"), (lambda X: X[:, 1:], "features"), (lambda X: X * np.nan, "NaN")]
)
def test_invalid_unlabeled_rows_are_rejected(corrupt, message):
    X, y = make_histograms(30)
    with pytest.raises(ValueError, match=message):
        create_small_dbm().fit(X, y, unlabelled=corrupt(X))


def test_unknown_histogram_name_is_rejected():
    X, y = make_histograms(30)
    with pytest.raises(ValueError, match="'words' or 'colours'"):
        create_small_dbm().fit(X, y).filled_in(X, "colors")


@pytest.mark.parametrize("shape", [(200, 200), (67, 600), (600, 67)])
def test_dense_sift_describes_smooth_images_that_have_few_keypoints(shape):
    gradient = np.broadcast_to(np.linspace(0, 255, shape[1]).astype(np.uint8)[:, None], (*shape, 3)).copy()
    assert extract_sift_and_color(gradient, 768, dense=True)[1:].any(axis=1).sum() > 650
    assert extract_sift_and_color(gradient, 768, dense=False)[1:].any(axis=1).sum() < 100


@pytest.mark.parametrize(
    ("rgb", "expected_bin"),
    [
        ((0, 0, 0), 0),
        ((255, 255, 255), 2),
        ((255, 0, 0), 8),
        ((255, 0, 60), 8),
        ((0, 128, 0), 34),
        ((150, 150, 255), 50),
    ],
)
def test_color_bin_index_is_9h_plus_3s_plus_v(rgb, expected_bin):
    assert compute_color_histogram(np.full((4, 4, 3), rgb, np.uint8))[expected_bin] == 1
