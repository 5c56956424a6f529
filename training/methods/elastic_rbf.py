"""The elastic RBF network of Zhao and Sun, on Karhunen-Loève features.

Shapes: N samples, D features, M hidden units, K classes. Section numbers refer to the paper. Stored pickles hold the
names of the estimator's parameters and fitted attributes.
"""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import linalg
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.decomposition import PCA
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor, nn

from training.methods.contract import Examples, Fitted, Run, constant, squared_distances
from training.methods.face_space import AUGMENTED_COPY_COUNT, FaceSpaceGraph, build_face_space, fit_with_augmentation

Array = NDArray[Any]

PAPER_COMPONENT_COUNT = 40

_FEATURE_RMS_NORM = 2.0  # at this scale, the paper's activity threshold splits some units but not all
_TAU = 0.01  # keeps the activity finite at a unit's center
_MAX_CHILDREN = 3
_ALPHA_RANGE = (0.95, 1.05)
_BETA_RANGE = (0, 0.1)
_RESPONSE_BIN_COUNT = 8
_MIN_UNIT_RATE = 1e-6
_MIN_WIDTH = 1e-3
_TEMPERATURE = 0.065  # fitted for orl-erbf on held-out images


class ElasticRBFClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A network of Gaussian units that splits its most active units and prunes its uninformative links.

    The defaults of `activity_threshold`, `link_threshold`, `rate`, `tolerance` and `max_iter` are the paper's.
    With `rounds=0` and `unit_rate=0`, it is a plain RBF network.

    Parameters
    ----------
    activity_threshold : a unit with a higher mean activity is split.
    link_threshold : γ. A link from a unit to an output with a lower normalized mutual information is pruned.
    unit_threshold : a unit is deleted if refitting without it raises the error by less than this fraction.
    rounds : the maximum number of rounds of splitting and pruning.
    width : multiplies each initial width, which is the distance from a class's mean to its farthest sample.
    ridge : the L2 penalty on the output weights, per sample.
    rate : δ, the fraction of the least-squares step that the output weights take.
    unit_rate : δ₁, the learning rate of the centers. That of the widths is twice as high.
    tolerance : gradient descent stops when the error changes by less than this fraction.
    max_iter : the maximum number of gradient descent steps over all rounds.

    Attributes
    ----------
    scale_ : the factor that is applied to the input.
    centres_, widths_ : the units' centers (M, D) and widths (M,), in scaled coordinates.
    links_ : whether each unit is connected to each output, shape (M, K).
    weights_ : the output weights, shape (M + 1, K). The last row is the bias.
    errors_ : the training error at each step.
    """

    unit_threshold = 0.0  # for pickles that were stored without this parameter

    def __init__(
        self,
        *,
        activity_threshold: float = 0.01,
        link_threshold: float = 0.05,
        unit_threshold: float = 0.0,
        rounds: int = 3,
        width: float = 1.0,
        ridge: float = 1e-6,
        rate: float = 0.1,
        unit_rate: float = 0.1,
        tolerance: float = 0.01,
        max_iter: int = 1000,
        random_state: int | None = None,
    ) -> None:
        self.activity_threshold = activity_threshold
        self.link_threshold = link_threshold
        self.unit_threshold = unit_threshold
        self.rounds = rounds
        self.width = width
        self.ridge = ridge
        self.rate = rate
        self.unit_rate = unit_rate
        self.tolerance = tolerance
        self.max_iter = max_iter
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Fit the network's structure and parameters to features `X` (N, D) and labels `y` (N,)."""
        X, y = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(y)
        rng = check_random_state(self.random_state)
        self.classes_, labels = np.unique(y, return_inverse=True)
        self.scale_ = _FEATURE_RMS_NORM / (np.sqrt(X.var(axis=0).sum()) or 1)
        X = X * self.scale_
        targets = np.eye(len(self.classes_))[labels]
        self._initialize_units(X, labels)
        self._run_gradient_descent(X, targets)
        for _ in range(self.rounds):
            has_split = self._split_units(X, targets, rng)
            has_pruned = self._prune_links(X, targets)
            has_deleted = self._delete_redundant_units(X, targets)
            if not (has_split or has_pruned or has_deleted):
                break
            # The paper's weight compensation divides by a unit's response and diverges, so least squares replaces it.
            self.weights_ = self._solve_output_weights(X, targets)
            self._run_gradient_descent(X, targets)
        self.n_iter_ = len(self.errors_)
        return self

    def decision_function(self, X: Any) -> Array:
        """Return the network's outputs (N, K), or for two classes half of their difference (N,)."""
        outputs = self._predict_outputs(X)
        return (outputs[:, 1] - outputs[:, 0]) / 2 if len(self.classes_) == 2 else outputs

    def predict_proba(self, X: Any) -> Array:
        """Return a softmax of the outputs at a fixed temperature. `CalibratedClassifierCV` calibrates to your data."""
        return np.asarray(softmax(self._predict_outputs(X) / _TEMPERATURE, axis=1))

    def predict(self, X: Any) -> Array:
        """Return the class with the highest output for each row of `X`."""
        class_indices = self._predict_outputs(X).argmax(axis=1)
        return np.asarray(self.classes_[class_indices])

    def _predict_outputs(self, X: Any) -> Array:
        """Validate and scale `X`, and return the outputs Y = R W, shape (N, K)."""
        check_is_fitted(self)
        X = validate_data(self, X, dtype=np.float64, reset=False)
        return np.asarray(_append_bias_column(self._compute_responses(X * self.scale_)) @ self.weights_)

    def _initialize_units(self, X: Array, labels: Array) -> None:
        """Section 2.1: create a unit at each class's mean, as wide as the distance to the class's farthest sample."""
        class_count = len(self.classes_)
        samples_by_class = [X[labels == label] for label in range(class_count)]
        self.centres_ = np.array([samples.mean(axis=0) for samples in samples_by_class])
        radii = np.array([np.linalg.norm(samples - samples.mean(axis=0), axis=1).max() for samples in samples_by_class])
        self.widths_ = self.width * np.where(radii > 1e-9, radii, _FEATURE_RMS_NORM / 2)
        self.links_ = np.ones((class_count, class_count), bool)
        self.weights_ = np.zeros((class_count + 1, class_count))
        self.errors_: list[float] = []

    def _select_units(self, index: Array) -> None:
        """Keep the units that `index`, a mask or an array of indices, selects. `weights_` must then be refitted."""
        self.centres_ = self.centres_[index]
        self.widths_ = self.widths_[index]
        self.links_ = self.links_[index]

    def _compute_responses(self, X: Array) -> Array:
        """Return R, with pᵢ = exp(−‖x − cᵢ‖² / 2σᵢ²), shape (N, M)."""
        return np.asarray(np.exp(-euclidean_distances(X, self.centres_, squared=True) / (2 * self.widths_**2)))

    def _split_units(self, X: Array, targets: Array, rng: np.random.RandomState) -> bool:
        """Section 2.2: replace each active unit with children, and return whether any unit was split.

        The activity is (pᵢ / Σp) / (‖x − cᵢ‖ + τ), and the number of children grows with its mean. A child has
        center α c + β x and width α σ, where x is a sample with both a high activity and a large residual.
        """
        responses = self._compute_responses(X)
        normalized_responses = responses / (responses.sum(axis=1, keepdims=True) + 1e-300)
        activities = normalized_responses / (euclidean_distances(X, self.centres_) + _TAU)
        child_counts = np.ceil(activities.mean(axis=0) / self.activity_threshold).clip(1, _MAX_CHILDREN).astype(int)
        unit_count = len(self.centres_)
        if not unit_count < child_counts.sum() <= len(X):
            return False
        residual_norms = np.linalg.norm(_append_bias_column(responses) @ self.weights_ - targets, axis=1)
        sample_ranking = np.argsort(-activities * residual_norms[:, None], axis=0)
        samples = X[np.concatenate([sample_ranking[:count, unit] for unit, count in enumerate(child_counts)])]
        parents = np.repeat(np.arange(unit_count), child_counts)
        is_child = child_counts[parents] > 1
        alpha = np.where(is_child, rng.uniform(*_ALPHA_RANGE, len(parents)), 1)
        beta = np.where(is_child, rng.uniform(*_BETA_RANGE, len(parents)), 0)
        self._select_units(parents)
        self.centres_ = alpha[:, None] * self.centres_ + beta[:, None] * samples
        self.widths_ = alpha * self.widths_
        return True

    def _prune_links(self, X: Array, targets: Array) -> bool:
        """Section 2.3: remove the weak links and the units that have none left, and return whether any was removed.

        Each output keeps its strongest link.
        """
        strengths = compute_link_strengths(self._compute_responses(X), targets) * self.links_
        kept_links = self.links_ & ((strengths >= self.link_threshold) | (strengths == strengths.max(axis=0)))
        has_pruned = not np.array_equal(kept_links, self.links_)
        self.links_ = kept_links
        self._select_units(kept_links.any(axis=1))
        return has_pruned

    def _delete_redundant_units(self, X: Array, targets: Array) -> bool:
        """Delete units by backward elimination, and return whether any was deleted. This is not in the paper.

        Sibling units are nearly equal, so link pruning keeps all of them. Removing unit i raises the least-squares
        error by ‖wᵢ‖² / (G⁻¹)ᵢᵢ, and changes the weights and G⁻¹ by a rank-one update.
        """
        if not self.unit_threshold:
            return False
        design = _append_bias_column(self._compute_responses(X))
        gram_inverse = np.linalg.inv(self._compute_gram_matrix(design))
        weights = gram_inverse @ (design.T @ targets)
        error = np.square(design @ weights - targets).sum()
        is_kept = np.ones(len(self.centres_), bool)
        while is_kept.sum() > len(self.classes_):
            units = np.flatnonzero(is_kept)
            error_increases = np.square(weights[units]).sum(axis=1) / gram_inverse[units, units]
            if error_increases.min() >= self.unit_threshold * error:
                break
            unit = units[error_increases.argmin()]
            update_direction = gram_inverse[:, unit] / gram_inverse[unit, unit]
            weights -= np.outer(update_direction, weights[unit])
            gram_inverse -= np.outer(update_direction, gram_inverse[unit])
            is_kept[unit] = False
            error += error_increases.min()
        self._select_units(is_kept)
        return not is_kept.all()

    def _compute_gram_matrix(self, design: Array) -> Array:
        """Return G, the Gram matrix of `design` (N, M + 1) plus the ridge penalty."""
        return np.asarray(design.T @ design + self.ridge * len(design) * np.eye(design.shape[1]))

    def _solve_output_weights(self, X: Array, targets: Array) -> Array:
        """Return the ridge regression weights, shape (M + 1, K), which are 0 for pruned links."""
        design = _append_bias_column(self._compute_responses(X))
        gram = self._compute_gram_matrix(design)
        moments = design.T @ targets
        weights = np.zeros((design.shape[1], targets.shape[1]))
        # Outputs with the same links share one Cholesky factorization.
        link_patterns, pattern_indices = np.unique(self.links_.T, axis=0, return_inverse=True)
        for index, link_pattern in enumerate(link_patterns):
            units = np.append(link_pattern, True)
            block = np.ix_(units, pattern_indices == index)
            weights[block] = linalg.cho_solve(linalg.cho_factor(gram[np.ix_(units, units)]), moments[block])
        return weights

    def _compute_error_and_gradients(self, X: Array, targets: Array) -> tuple[float, Array, Array]:
        """Section 2.4: return E = ‖Y − T‖² / 2N, ∂E/∂c (M, D) and ∂E/∂σ (M,)."""
        responses = self._compute_responses(X)
        output_gradient = (_append_bias_column(responses) @ self.weights_ - targets) / len(X)
        deltas = output_gradient @ self.weights_[:-1].T * responses / self.widths_**2
        center_gradient = deltas.T @ X - deltas.sum(axis=0)[:, None] * self.centres_
        width_gradient = (deltas * euclidean_distances(X, self.centres_, squared=True)).sum(axis=0) / self.widths_
        return float(len(X) * (output_gradient**2).sum() / 2), center_gradient, width_gradient

    def _run_gradient_descent(self, X: Array, targets: Array) -> None:
        """Section 2.4: alternate damped least-squares steps on the weights with gradient steps on the units."""
        previous_error = np.inf
        unit_rate = self.unit_rate
        for _ in range(self.max_iter - len(self.errors_)):
            self.weights_ += self.rate * (self._solve_output_weights(X, targets) - self.weights_)
            error, center_gradient, width_gradient = self._compute_error_and_gradients(X, targets)
            self.errors_.append(error)
            if abs(previous_error - error) <= self.tolerance * error:
                return
            # Backtracking line search: nearly equal units have large opposite weights, so a step can overshoot.
            previous_centers = self.centres_
            previous_widths = self.widths_
            while unit_rate > _MIN_UNIT_RATE:
                self.centres_ = previous_centers - unit_rate * center_gradient
                self.widths_ = np.maximum(previous_widths - 2 * unit_rate * width_gradient, _MIN_WIDTH)
                if self._compute_error_and_gradients(X, targets)[0] <= error:
                    break
                self.centres_ = previous_centers
                self.widths_ = previous_widths
                unit_rate /= 2
            previous_error = error


def compute_link_strengths(responses: Array, targets: Array) -> Array:
    """Section 1: return I(unit; output) / min(H(unit), H(output)), shape (M, K).

    `responses` (N, M) are quantized into equal bins to estimate the entropies. `targets` (N, K) are one-hot.
    """
    normalized = (responses - responses.min(axis=0)) / (np.ptp(responses, axis=0) + 1e-12)
    bins = (normalized * _RESPONSE_BIN_COUNT).astype(int).clip(max=_RESPONSE_BIN_COUNT - 1)
    one_hot_bins = np.eye(_RESPONSE_BIN_COUNT)[bins]
    one_hot_targets = np.stack([1 - targets, targets], axis=-1)
    joint = np.tensordot(one_hot_bins, one_hot_targets, (0, 0)).transpose(0, 2, 1, 3) / len(targets)  # (M, K, bins, 2)
    unit_entropy = _compute_entropy(joint.sum(axis=3))
    output_entropy = _compute_entropy(joint.sum(axis=2))
    mutual_information = unit_entropy + output_entropy - _compute_entropy(joint.reshape(*joint.shape[:2], -1))
    return np.asarray(mutual_information / np.maximum(np.minimum(unit_entropy, output_entropy), 1e-12))


def _compute_entropy(probabilities: Array) -> Array:
    return np.asarray(-(probabilities * np.log(np.maximum(probabilities, 1e-300))).sum(axis=-1))


def _append_bias_column(responses: Array) -> Array:
    return np.pad(responses, ((0, 0), (0, 1)), constant_values=1)


def build_paper_pipeline(seed: int) -> Pipeline:
    """Return the paper's configuration: PCA of flattened gray images, then the network with its defaults."""
    return make_pipeline(PCA(PAPER_COMPONENT_COUNT, random_state=seed), ElasticRBFClassifier(random_state=seed))


def build_tuned_pipeline(seed: int) -> Pipeline:
    """Return the configuration of `orl-erbf`."""
    network = ElasticRBFClassifier(
        activity_threshold=0.001, link_threshold=0.02, unit_threshold=0.002, rounds=4, ridge=1e-8, random_state=seed
    )
    return make_pipeline(*build_face_space(seed), network)


class _ExportGraph(nn.Module):
    """A fitted tuned pipeline in torch. It maps uint8 images (N, H, W) to (logits, features)."""

    def __init__(self, pca: PCA, network: ElasticRBFClassifier) -> None:
        super().__init__()
        self.face_space = FaceSpaceGraph(pca)
        self.scale = float(network.scale_)
        self.centers = constant(network.centres_)
        self.exponent_scales = constant(-0.5 / network.widths_**2)
        weights = network.weights_
        if len(network.classes_) == 2:  # the second logit then equals `decision_function`
            weights = weights - weights.mean(axis=1, keepdims=True)
        self.weights = constant(weights[:-1])
        self.bias = constant(weights[-1])

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        features = self.face_space(images) * self.scale
        responses = (squared_distances(features[:, :-1], self.centers) * self.exponent_scales).exp()
        return responses @ self.weights + self.bias, features


def fit(examples: Examples, run: Run) -> Fitted:
    """Fit the tuned pipeline on `examples`, whose inputs are gray face images, uint8 (N, H, W)."""
    pipeline = build_tuned_pipeline(run.seed)
    fit_with_augmentation(pipeline, examples, AUGMENTED_COPY_COUNT, run.seed)
    return Fitted(_ExportGraph(pipeline["pca"], pipeline[-1]), pipeline)
