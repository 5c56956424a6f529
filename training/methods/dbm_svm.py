"""Liu, Wang and Zhang's classifier: a deep Boltzmann machine fuses visual words and colors as features for an SVM."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
import torch
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, check_non_negative, validate_data
from torch import Tensor, nn

from app.vision.sift import COLOR_BIN_COUNT
from training.methods.boltzmann import (
    RBM,
    Array,
    DeepBoltzmannMachine,
    GaussianRBM,
    LayerActivations,
    ReplicatedSoftmax,
)
from training.methods.contract import Examples, Fitted, Run, constant, squared_distances
from training.methods.visual_words import VisualWords, VisualWordsGraph

_BATCH_SIZE = 32
_TEMPERATURE = 0.3  # as fitted for corel-dbm-svm on holdout images
_COLOR_DEVIATION_OFFSET = 0.05  # keeps standardization from amplifying the noise in rare colors


@dataclass(frozen=True)
class _BatchSampler:
    """Yields `batch_count` random mini-batches of (words, colors) each time that it is iterated over."""

    words: Array
    colors: Array
    batch_count: int
    generator: np.random.Generator

    def __iter__(self) -> Iterator[tuple[Array, Array]]:
        for rows in self.generator.integers(len(self.words), size=(self.batch_count, _BATCH_SIZE)):
            yield self.words[rows], self.colors[rows]


class DBMFusionClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Classifies rows of X that hold visual word counts, followed by a color histogram of `colour_bins` fractions.

    The paper gives the three sizes, `rate` and `steps`, and uses only z as the SVM's input. It does not
    specify the other parameters.

    Parameters
    ----------
    word_units, colour_units, joint_units : the sizes of the hidden layers g, h and z.
    length : every document's counts are scaled to this total D, so that many keypoints do not saturate g.
    contrast : the colors' standard deviation, in units of the Gaussian RBM's noise. At 1 the noise dominates.
    damped : take square roots of both histograms first, which limits repeated texture and a dominant color.
    rate, steps : the learning rate and step count of each RBM's pre-training.
    tuning_rate, tuning_steps : the same for fine-tuning the whole machine.
    persistent : take the negative phase from a persistent chain, not from mean field on noise.
    voices : the weights of g, h and z in the SVM's input, after scaling to equal variance. 0 excludes a layer.
    C, gamma : the SVM's; `gamma` multiplies scikit-learn's "scale" value.
    """

    def __init__(
        self,
        *,
        colour_bins: int = COLOR_BIN_COUNT,
        word_units: int = 200,
        colour_units: int = 180,
        joint_units: int = 100,
        length: int = 400,
        contrast: float = 3.0,
        damped: bool = False,
        rate: float = 0.01,
        steps: int = 2000,
        tuning_rate: float = 0.01,
        tuning_steps: int = 200,
        persistent: bool = False,
        voices: tuple[float, float, float] = (0, 0, 1),
        C: float = 10.0,
        gamma: float = 1.0,
        random_state: int | None = None,
    ) -> None:
        self.colour_bins = colour_bins
        self.word_units = word_units
        self.colour_units = colour_units
        self.joint_units = joint_units
        self.length = length
        self.contrast = contrast
        self.damped = damped
        self.rate = rate
        self.steps = steps
        self.tuning_rate = tuning_rate
        self.tuning_steps = tuning_steps
        self.persistent = persistent
        self.voices = voices
        self.C = C
        self.gamma = gamma
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = True
        return tags

    def fit(self, X: Any, y: Any, unlabelled: Any = None) -> Self:
        """Fit on `X` (N, words + colour_bins) and labels `y` (N,). The machine also trains on the `unlabelled` rows."""
        X, y = validate_data(self, X, y, dtype=np.float32, ensure_min_features=self.colour_bins + 1)
        check_classification_targets(y)
        self.classes_ = np.unique(y)
        if len(self.classes_) < 2:
            raise ValueError("y has only one class, and the SVM needs at least two.")
        generator = np.random.default_rng(check_random_state(self.random_state).randint(2**31))
        all_rows = X
        if unlabelled is not None and len(unlabelled):
            all_rows = np.vstack([X, validate_data(self, unlabelled, dtype=np.float32, reset=False)])
        check_non_negative(all_rows, type(self).__name__)
        _, color_histograms = self._split_histograms(all_rows)
        self.colour_mean_ = color_histograms.mean(axis=0)
        self.colour_scale_ = (color_histograms.std(axis=0) + _COLOR_DEVIATION_OFFSET) / self.contrast
        words, colors = self._compute_visible_units(all_rows)
        self.machine_ = DeepBoltzmannMachine(
            ReplicatedSoftmax(words.shape[1], self.word_units, generator),
            GaussianRBM(colors.shape[1], self.colour_units, generator),
            RBM(self.word_units + self.colour_units, self.joint_units, generator),
        )
        self.machine_.words.visible_bias[:] = np.log(words.mean(axis=0) + 1e-3)
        self.machine_.pretrain(_BatchSampler(words, colors, self.steps, generator), self.rate)
        self.machine_.fine_tune(
            _BatchSampler(words, colors, self.tuning_steps, generator), self.tuning_rate, self.persistent
        )
        layers = zip(self.voices, self.infer_activations(all_rows)[2:], strict=True)
        self.gains_ = np.concatenate(
            [[weight / np.sqrt(layer.var(axis=0).sum() + 1e-9)] * layer.shape[1] for weight, layer in layers]
        )
        fused = self.fuse_features(X)
        self.gamma_ = float(self.gamma / (fused.var(axis=0).sum() + 1e-9))
        self._fit_svms(fused, y)
        return self

    def _fit_svms(self, fused: Array, y: Array) -> None:
        """Fit one-vs-rest SVMs on the `fused` features. They share most support vectors, which are stored once."""
        svms = OneVsRestClassifier(SVC(C=self.C, gamma=self.gamma_)).fit(fused, y).estimators_
        dual = np.zeros((len(fused), len(svms)))
        for column, svm in enumerate(svms):
            dual[svm.support_, column] = svm.dual_coef_[0]
        is_support = dual.any(axis=1)
        self.support_vectors_ = fused[is_support].astype(np.float32)
        self.dual_coef_ = dual[is_support]
        self.intercept_ = np.concatenate([svm.intercept_ for svm in svms])

    def infer_activations(self, X: Any) -> LayerActivations:
        """Return the mean-field activations of every layer for each row of `X`."""
        check_is_fitted(self)
        return self.machine_.infer_mean_field(
            *self._compute_visible_units(validate_data(self, X, dtype=np.float64, reset=False))
        )

    def filled_in(self, X: Any, missing: Literal["words", "colours"]) -> Array:
        """Return `X` with the `missing` histogram replaced by its expectation given the other histogram."""
        check_is_fitted(self)
        if missing not in ("words", "colours"):
            raise ValueError(f"`missing` is 'words' or 'colours', not {missing!r}.")
        X = validate_data(self, X, dtype=np.float64, reset=False)
        words, colors = self.machine_.infer_missing_modality(*self._compute_visible_units(X), missing)
        power = 2 if self.damped else 1
        if missing == "words":
            return np.hstack([words**power, X[:, -self.colour_bins :]])
        color_histograms = (colors * self.colour_scale_ + self.colour_mean_).clip(min=0) ** power
        return np.hstack([X[:, : -self.colour_bins], color_histograms])

    def fuse_features(self, X: Any) -> Array:
        """Return the SVM's input for each row of `X`: the weighted activations of g, h and z."""
        state = self.infer_activations(X)
        return np.asarray(np.hstack([state.g, state.h, state.z]) * self.gains_)

    def decision_function(self, X: Any) -> Array:
        """Return the SVM margins for `X`: shape (N, classes), or (N,) for two classes."""
        scores = (
            rbf_kernel(self.fuse_features(X), self.support_vectors_, self.gamma_) @ self.dual_coef_ + self.intercept_
        )
        return np.asarray(scores[:, 0] if len(self.classes_) == 2 else scores)

    def predict_proba(self, X: Any) -> Array:
        """Return the softmax of the margins for `X` at a fixed temperature. `CalibratedClassifierCV` can fit one."""
        scores = self.decision_function(X)
        margins = scores if scores.ndim == 2 else np.column_stack([-scores, scores])
        return np.asarray(softmax(margins / _TEMPERATURE, axis=1))

    def predict(self, X: Any) -> Array:
        """Return the class with the largest margin for each row of `X`."""
        scores = self.decision_function(X)
        return np.asarray(self.classes_[scores.argmax(axis=1) if scores.ndim == 2 else (scores > 0).astype(int)])

    def _split_histograms(self, X: Array) -> tuple[Array, Array]:
        values = np.sqrt(X.clip(min=0)) if self.damped else X
        return values[:, : -self.colour_bins], values[:, -self.colour_bins :]

    def _compute_visible_units(self, X: Array) -> tuple[Array, Array]:
        """Return the word counts of `X` scaled to `length`, and its standardized color histograms."""
        counts, colors = self._split_histograms(X)
        words = self.length * counts / (counts.sum(axis=1, keepdims=True) + 1e-6)  # no keypoint gives D = 0
        return words, (colors - self.colour_mean_) / self.colour_scale_


def create_paper_classifier(seed: int) -> DBMFusionClassifier:
    """Return an unfitted classifier in the paper's configuration."""
    return DBMFusionClassifier(random_state=seed)


def create_tuned_classifier(seed: int) -> DBMFusionClassifier:
    """Return an unfitted classifier in the configuration of `corel-dbm-svm`."""
    return DBMFusionClassifier(
        word_units=400, C=3, damped=True, tuning_rate=0.001, persistent=True, voices=(1, 1, 0.5), random_state=seed
    )


class _FusionGraph(nn.Module):
    """The fitted pipeline in torch, for export, with mean field unrolled. `columns` reorders the SVMs' outputs."""

    def __init__(self, words: VisualWords, fusion: DBMFusionClassifier, columns: Array) -> None:
        super().__init__()
        self.histograms = VisualWordsGraph(words)
        self.fusion = fusion
        machine = fusion.machine_
        self.color_mean = constant(fusion.colour_mean_)
        self.color_scale = constant(fusion.colour_scale_)
        # The hidden bias is multiplied by D, the sum of the word counts, so it can be added to each word's weights.
        self.word_weights = constant(machine.words.weights + machine.words.hidden_bias)
        self.color_weights = constant(machine.colours.weights)
        self.color_bias = constant(machine.colours.hidden_bias)
        self.joint_weights = constant(machine.joint.weights)
        self.middle_bias = constant(machine.joint.visible_bias)
        self.joint_bias = constant(machine.joint.hidden_bias)
        self.gains = constant(fusion.gains_)
        signs = np.array([-1, 1]) if len(fusion.classes_) == 2 else 1  # two classes share one SVM
        self.support_vectors = constant(fusion.support_vectors_)
        self.dual_coefficients = constant((fusion.dual_coef_ * signs)[:, columns])
        self.intercepts = constant((fusion.intercept_ * signs)[columns])

    def forward(self, packed: Tensor) -> tuple[Tensor, Tensor]:
        counts, colors = (values.sqrt() if self.fusion.damped else values for values in self.histograms(packed))
        words = self.fusion.length * counts / (counts.sum(1, keepdim=True) + 1e-6)
        colors = (colors - self.color_mean) / self.color_scale
        bottom_up = torch.cat([words @ self.word_weights, colors @ self.color_weights + self.color_bias], 1)
        middle = (2 * bottom_up).sigmoid()
        for _ in range(self.fusion.machine_.mean_field_steps):
            middle = (bottom_up + self._infer_joint(middle) @ self.joint_weights.T + self.middle_bias).sigmoid()
        fused = torch.cat([middle, self._infer_joint(middle)], 1) * self.gains
        kernel = (-self.fusion.gamma_ * squared_distances(fused, self.support_vectors)).exp()
        return kernel @ self.dual_coefficients + self.intercepts, fused * self.fusion.gamma_**0.5

    def _infer_joint(self, middle: Tensor) -> Tensor:
        return (middle @ self.joint_weights + self.joint_bias).sigmoid()


def fit(examples: Examples, run: Run) -> Fitted:
    """Fit a visual vocabulary and the tuned classifier on `examples`, whose inputs are from `SiftAndColour`."""
    pipeline = make_pipeline(VisualWords(random_state=run.seed), create_tuned_classifier(run.seed))
    pipeline.fit(examples.inputs.reshape(len(examples), -1), np.array(examples.classes)[examples.labels])
    columns = np.searchsorted(pipeline.classes_, examples.classes)  # scikit-learn sorts classes by name
    return Fitted(_FusionGraph(pipeline[0], pipeline[1], columns), pipeline)
