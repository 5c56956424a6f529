import numpy as np
import pytest

from training.methods.elastic_rbf import ElasticRBFClassifier, compute_link_strengths


def make_clusters(centers, labels):
    """Return 30 points around each of `centers`, and their labels."""
    noise = np.random.default_rng(0).normal(0, 0.15, (30 * len(centers), 2))
    return np.repeat(centers, 30, axis=0) + noise, np.repeat(labels, 30)


ALTERNATING_CLUSTERS = make_clusters([[0, 0], [1, 0], [2, 0], [3, 0]], [0, 1, 0, 1])
SEPARATED_CLUSTERS = make_clusters([[0, 0], [5, 0], [0, 5]], [0, 1, 2])


def fit_without_pruning(**parameters):
    return ElasticRBFClassifier(ridge=1e-10, link_threshold=0, random_state=0, **parameters).fit(*ALTERNATING_CLUSTERS)


def test_initial_units_have_class_means_as_centers_and_class_radii_as_widths():
    network = ElasticRBFClassifier(rounds=0, unit_rate=0).fit([[0], [2], [10], [11], [15]], list("aabbb"))
    assert network.centres_.ravel() / network.scale_ == pytest.approx([1, 12])
    assert network.widths_ / network.scale_ == pytest.approx([1, 3])


def test_splitting_fits_multimodal_classes():
    plain = fit_without_pruning(rounds=0)
    elastic = fit_without_pruning(rounds=3)
    assert plain.score(*ALTERNATING_CLUSTERS) < 0.8
    assert elastic.score(*ALTERNATING_CLUSTERS) > 0.95
    assert len(elastic.centres_) > 2


def test_units_below_activity_threshold_are_not_split():
    assert len(fit_without_pruning(activity_threshold=100).centres_) == 2


def test_pruning_removes_uninformative_links_and_unconnected_units():
    X, y = SEPARATED_CLUSTERS
    network = ElasticRBFClassifier(rounds=0, link_threshold=0.6).fit(X, y)
    network.centres_ = np.vstack([network.centres_, [1e3, 1e3]])  # a fourth unit, far from every sample
    network.widths_ = np.append(network.widths_, 1)
    network.links_ = np.ones((4, 3), bool)
    assert network._prune_links(X * network.scale_, np.eye(3)[y])
    assert network.links_.tolist() == np.eye(3, dtype=bool).tolist()


def test_pruned_links_have_zero_weight():
    network = ElasticRBFClassifier(activity_threshold=100, link_threshold=0.6).fit(*SEPARATED_CLUSTERS)
    assert network.links_.sum() == 3
    assert (network.weights_[:-1][~network.links_] == 0).all()
    assert network.score(*SEPARATED_CLUSTERS) == 1


@pytest.mark.parametrize(
    ("responses", "expected"), [([0.1, 0.1, 0.9, 0.9], 1), ([0.1, 0.9, 0.1, 0.9], 0)], ids=["identical", "independent"]
)
def test_link_strength_is_normalized_mutual_information(responses, expected):
    targets = np.array([[0.0], [0], [1], [1]])
    assert compute_link_strengths(np.array(responses)[:, None], targets).item() == pytest.approx(expected)


def test_gradients_match_finite_differences():
    X, y = make_clusters([[0, 0], [0.4, 0]], [0, 1])
    network = ElasticRBFClassifier(rounds=0, max_iter=5).fit(X, y)
    data = X * network.scale_, np.eye(2)[y]
    _, center_gradient, width_gradient = network._compute_error_and_gradients(*data)
    for parameters, gradient in [(network.centres_, center_gradient), (network.widths_, width_gradient)]:
        for index in np.ndindex(parameters.shape):
            original = parameters[index]
            errors = []
            for step in (1e-6, -1e-6):
                parameters[index] = original + step
                errors.append(network._compute_error_and_gradients(*data)[0])
            parameters[index] = original
            assert gradient[index] == pytest.approx((errors[0] - errors[1]) / 2e-6, abs=1e-7)


def test_unit_threshold_deletes_redundant_units_and_keeps_accuracy():
    full = fit_without_pruning(rounds=3, unit_threshold=0)
    reduced = fit_without_pruning(rounds=3, unit_threshold=0.01)
    assert len(reduced.centres_) <= len(full.centres_) / 2
    assert reduced.score(*ALTERNATING_CLUSTERS) > 0.95
