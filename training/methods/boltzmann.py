"""Restricted Boltzmann machines, and the deep one that fuses words and colors (Liu, Wang and Zhang, section 3).

Each array has one row for each of N samples. The deep machine's layers have the paper's names: n is the word counts,
with total D; x is the colors; g and h are the middle layers above n and x; and z is the joint layer.

Stored pickles hold the names of these classes and of their attributes.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, softmax

Array = NDArray[Any]

_INITIAL_WEIGHT_STD = 0.01


class RBM:
    """Binary visible and hidden units: E = −vᵀWh − bᵀv − cᵀh (eq. 2).

    The attributes `up` and `down` multiply the input of the hidden and of the visible layer. Pre-training sets one
    of them to 2, to compensate for the layer that the deep machine adds later.

    A `reference` parameter is a batch of visible vectors, from which subclasses take each sample's total D.
    """

    def __init__(self, visible_count: int, hidden_count: int, rng: np.random.Generator) -> None:
        self.random = rng
        self.up = 1
        self.down = 1
        self.weights = rng.normal(0, _INITIAL_WEIGHT_STD, (visible_count, hidden_count)).astype(np.float32)
        self.visible_bias = np.zeros(visible_count, np.float32)
        self.hidden_bias = np.zeros(hidden_count, np.float32)

    def compute_bias_scale(self, visible: Array) -> Array:
        """Return the factor of the hidden bias for each row of `visible`, shape (N, 1)."""
        return np.ones((len(visible), 1), np.float32)

    def compute_hidden_input(self, visible: Array) -> Array:
        return np.asarray(visible @ self.weights + self.compute_bias_scale(visible) * self.hidden_bias)

    def compute_visible_input(self, hidden: Array) -> Array:
        return np.asarray(self.down * (hidden @ self.weights.T + self.visible_bias))

    def compute_hidden_mean(self, visible: Array) -> Array:
        """Return E[h | v] for each row of `visible`."""
        return np.asarray(expit(self.up * self.compute_hidden_input(visible)))

    def compute_visible_mean(self, hidden: Array, reference: Array) -> Array:
        """Return E[v | h] for each row of `hidden`."""
        return np.asarray(expit(self.compute_visible_input(hidden)))

    def sample_visible(self, hidden: Array, reference: Array) -> Array:
        """Return a sample of p(v | h) for each row of `hidden`."""
        return self.sample_bernoulli(self.compute_visible_mean(hidden, reference))

    def sample_bernoulli(self, probabilities: Array) -> Array:
        return (self.random.random(probabilities.shape, np.float32) < probabilities).astype(np.float32)

    def update_parameters(
        self, positive: tuple[Array, Array], negative: tuple[Array, Array], learning_rate: float
    ) -> None:
        """Take one gradient ascent step on the log-likelihood.

        `positive` holds the (visible, hidden) activations for the data, and `negative` those for the model.
        """
        for (visible, hidden), sign in ((positive, 1), (negative, -1)):
            step = sign * learning_rate / len(visible)
            bias_scale = self.compute_bias_scale(visible)
            self.weights += visible.T @ (step * hidden)
            self.visible_bias += step * visible.sum(axis=0)
            # This bias is multiplied by D, so without the division it would learn D² times too fast.
            self.hidden_bias += step * (bias_scale * hidden).sum(axis=0) / max(float(bias_scale.mean()), 1) ** 2

    def train_contrastive_divergence(
        self, batches: Iterable[Array], learning_rate: float, gibbs_steps: int = 1
    ) -> None:
        """Take one CD-k step for each of `batches`, with k = `gibbs_steps`."""
        for visible in batches:
            hidden = self.compute_hidden_mean(visible)
            model_hidden = hidden
            for _ in range(gibbs_steps):
                model_visible = self.sample_visible(self.sample_bernoulli(model_hidden), visible)
                model_hidden = self.compute_hidden_mean(model_visible)
            self.update_parameters((visible, hidden), (model_visible, model_hidden), learning_rate)


class GaussianRBM(RBM):
    """Real-valued visible units of unit variance: E = ‖v − b‖²/2 − vᵀWh − cᵀh (eq. 3)."""

    def compute_visible_mean(self, hidden: Array, reference: Array) -> Array:
        return self.compute_visible_input(hidden)

    def sample_visible(self, hidden: Array, reference: Array) -> Array:
        return self.compute_visible_input(hidden) + self.random.standard_normal(reference.shape, np.float32)


class ReplicatedSoftmax(RBM):
    """Visible units that count D samples of one softmax: E = −nᵀWh − bᵀn − D aᵀh (eq. 4)."""

    def compute_bias_scale(self, visible: Array) -> Array:
        return np.asarray(visible.sum(axis=1, keepdims=True))

    def compute_visible_mean(self, hidden: Array, reference: Array) -> Array:
        return np.asarray(reference.sum(axis=1, keepdims=True) * softmax(self.compute_visible_input(hidden), axis=1))

    def sample_visible(self, hidden: Array, reference: Array) -> Array:
        probabilities = softmax(self.compute_visible_input(hidden).astype(np.float64), axis=1)
        totals = np.rint(reference.sum(axis=1)).astype(int)
        return self.random.multinomial(totals, probabilities).astype(np.float32)


class LayerActivations(NamedTuple):
    """The activations of the deep machine's five layers."""

    n: Array
    x: Array
    g: Array
    h: Array
    z: Array

    @property
    def middle(self) -> Array:
        """g and h concatenated, which is the joint RBM's visible layer."""
        return np.hstack([self.g, self.h])


@dataclass
class DeepBoltzmannMachine:
    """Figure 2. The joint RBM's visible layer is g and h concatenated, so its weights are A stacked on B."""

    words: ReplicatedSoftmax
    colours: GaussianRBM
    joint: RBM
    mean_field_steps: int = 5

    def pretrain(self, batches: Iterable[tuple[Array, Array]], learning_rate: float) -> None:
        """Train each RBM in turn, with the middle layers' input doubled (eq. 14 and 15).

        `batches` yields (n, x) and is iterated three times, so it must not be an iterator.
        """
        self.words.up = self.colours.up = self.joint.down = 2
        self.words.train_contrastive_divergence((n for n, _ in batches), learning_rate)
        self.colours.train_contrastive_divergence((x for _, x in batches), learning_rate)
        middle_batches = (
            np.hstack([self.words.compute_hidden_mean(n), self.colours.compute_hidden_mean(x)]) for n, x in batches
        )
        self.joint.train_contrastive_divergence(middle_batches, learning_rate)
        self.words.up = self.colours.up = self.joint.down = 1

    def fine_tune(self, batches: Iterable[tuple[Array, Array]], learning_rate: float, persistent: bool) -> None:
        """Train the three RBMs jointly on `batches` of (n, x).

        The positive phase is mean-field inference on the data. The negative phase is a persistent Gibbs chain if
        `persistent`, or else the paper's mean-field inference from a random start.
        """
        model = None
        for n, x in batches:
            data = self.infer_mean_field(n, x)
            model = self._run_gibbs_step(model or data) if persistent else self._run_unclamped_mean_field(data)
            self.words.update_parameters((data.n, data.g), (model.n, model.g), learning_rate)
            self.colours.update_parameters((data.x, data.h), (model.x, model.h), learning_rate)
            self.joint.update_parameters((data.middle, data.z), (model.middle, model.z), learning_rate)

    def infer_mean_field(self, n: Array, x: Array) -> LayerActivations:
        """Return the mean-field activations for word counts `n` and colors `x`.

        Starting from a doubled upward pass, it iterates g = σ(Wᵀn + Da + Az), h = σ(Uᵀx + d + Bz) and
        z = σ(Aᵀg + Bᵀh + k).
        """
        bottom_up = self._compute_bottom_up_input(n, x)
        middle = expit(2 * bottom_up)
        for _ in range(self.mean_field_steps):
            middle = expit(bottom_up + self.joint.compute_visible_input(self.joint.compute_hidden_mean(middle)))
        return LayerActivations(n, x, *self._split_middle(middle), self.joint.compute_hidden_mean(middle))

    def infer_missing_modality(self, n: Array, x: Array, missing: Literal["words", "colours"]) -> tuple[Array, Array]:
        """Return the expected (n, x), inferred only from the modality that is not `missing`.

        The middle layer of the missing modality receives the joint layer's input twice, and none from below.
        """
        bottom_up = self._compute_bottom_up_input(n, x)
        is_word_unit = np.arange(bottom_up.shape[1]) < len(self.words.hidden_bias)
        is_missing = is_word_unit if missing == "words" else ~is_word_unit
        middle = expit(2 * np.where(is_missing, self.joint.visible_bias, bottom_up))
        for _ in range(self.mean_field_steps):
            top_down = self.joint.compute_visible_input(self.joint.compute_hidden_mean(middle))
            middle = expit(top_down + np.where(is_missing, top_down, bottom_up))
        g, h = self._split_middle(middle)
        return self.words.compute_visible_mean(g, np.ones_like(n)), self.colours.compute_visible_mean(h, x)

    def _run_unclamped_mean_field(self, data: LayerActivations) -> LayerActivations:
        """Run mean-field updates on all layers from a random start. `data` gives the shapes and the totals D."""
        g, h = (self.joint.random.random(layer.shape, np.float32) for layer in (data.g, data.h))
        state = data._replace(g=g, h=h)
        for _ in range(self.mean_field_steps):
            n = self.words.compute_visible_mean(state.g, data.n)
            x = self.colours.compute_visible_mean(state.h, data.x)
            state = self._infer_middle(n, x, z=self.joint.compute_hidden_mean(state.middle))
        return state

    def _run_gibbs_step(self, chain: LayerActivations) -> LayerActivations:
        """Advance `chain` by one step: sample g and h, and from them n, x and z."""
        g = self.joint.sample_bernoulli(chain.g)
        h = self.joint.sample_bernoulli(chain.h)
        n = self.words.sample_visible(g, chain.n)
        x = self.colours.sample_visible(h, chain.x)
        z = self.joint.sample_bernoulli(self.joint.compute_hidden_mean(np.hstack([g, h])))
        return self._infer_middle(n, x, z)

    def _infer_middle(self, n: Array, x: Array, z: Array) -> LayerActivations:
        """Return the state in which g and h are their means given `n`, `x` and `z`."""
        middle = expit(self._compute_bottom_up_input(n, x) + self.joint.compute_visible_input(z))
        return LayerActivations(n, x, *self._split_middle(middle), z)

    def _compute_bottom_up_input(self, n: Array, x: Array) -> Array:
        return np.hstack([self.words.compute_hidden_input(n), self.colours.compute_hidden_input(x)])

    def _split_middle(self, middle: Array) -> tuple[Array, Array]:
        word_unit_count = len(self.words.hidden_bias)
        return middle[:, :word_unit_count], middle[:, word_unit_count:]
