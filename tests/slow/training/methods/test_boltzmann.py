"""Tests on Boltzmann machines that are small enough to compute the partition function exactly."""

import itertools
import math

import numpy as np
import pytest
from scipy.special import expit, logsumexp

from training.methods.boltzmann import RBM, DeepBoltzmannMachine, GaussianRBM, ReplicatedSoftmax

WORD_TOTAL = 4
BITS = np.float32([[1, 1, 0, 0], [0, 0, 1, 1]] * 16)
COUNTS = np.float32([[3, 1, 0], [4, 0, 0], [0, 1, 3], [0, 0, 4]] * 8)
COLORS = np.float32([[2, -2], [2, -2], [-2, 2], [-2, 2]] * 8)


def enumerate_states(unit_count):
    return np.array(list(itertools.product((0.0, 1.0), repeat=unit_count)))


def compute_negative_energy(rbm, visible, hidden):
    """Return −E for every pair of states, shape (visible states, hidden states)."""
    visible_term = visible @ rbm.visible_bias
    if isinstance(rbm, GaussianRBM):
        visible_term = visible_term - (visible**2).sum(1) / 2
    return rbm.compute_hidden_input(visible) @ hidden.T + visible_term[:, None]


def compute_hidden_log_marginal(rbm, hidden):
    """Return log Σᵥ exp(−E) for each hidden state."""
    visible_input = hidden @ rbm.weights.T + rbm.visible_bias
    hidden_term = hidden @ rbm.hidden_bias
    if isinstance(rbm, GaussianRBM):
        return hidden_term + (visible_input**2).sum(1) / 2 + visible_input.shape[1] / 2 * math.log(2 * math.pi)
    if isinstance(rbm, ReplicatedSoftmax):
        return WORD_TOTAL * (hidden_term + logsumexp(visible_input, axis=1))
    return hidden_term + np.logaddexp(0, visible_input).sum(1)


def compute_log_probabilities(rbm, visible):
    hidden = enumerate_states(len(rbm.hidden_bias))
    log_partition = logsumexp(compute_hidden_log_marginal(rbm, hidden))
    return logsumexp(compute_negative_energy(rbm, visible, hidden), axis=1) - log_partition


def compute_dbm_log_likelihood(dbm, n, x):
    g, h, z = (enumerate_states(len(rbm.hidden_bias)) for rbm in list_rbms(dbm))
    middle = np.array([[*g_state, *h_state] for g_state in g for h_state in h])
    joint_term = logsumexp(compute_negative_energy(dbm.joint, middle, z), axis=1).reshape(len(g), len(h))
    clamped = compute_negative_energy(dbm.words, n, g)[:, :, None] + compute_negative_energy(dbm.colours, x, h)[:, None]
    unclamped = compute_hidden_log_marginal(dbm.words, g)[:, None] + compute_hidden_log_marginal(dbm.colours, h)
    return logsumexp(clamped + joint_term, axis=(1, 2)).mean() - logsumexp(unclamped + joint_term)


def list_rbms(dbm):
    return [dbm.words, dbm.colours, dbm.joint]


@pytest.fixture
def dbm():
    rng = np.random.default_rng(0)
    return DeepBoltzmannMachine(ReplicatedSoftmax(3, 2, rng), GaussianRBM(2, 2, rng), RBM(4, 2, rng))


@pytest.mark.parametrize(("rbm_class", "data"), [(RBM, BITS), (ReplicatedSoftmax, COUNTS), (GaussianRBM, COLORS)])
def test_contrastive_divergence_increases_log_likelihood(rbm_class, data):
    rbm = rbm_class(data.shape[1], 3, np.random.default_rng(0))
    initial_likelihood = compute_log_probabilities(rbm, data).mean()
    rbm.train_contrastive_divergence([data] * 1500, learning_rate=0.1, gibbs_steps=3)
    assert compute_log_probabilities(rbm, data).mean() > initial_likelihood + 1


def test_parameter_update_matches_log_likelihood_gradient():
    rng = np.random.default_rng(0)
    rbm = RBM(4, 2, rng)
    rbm.weights = rng.normal(size=(4, 2))
    initial_weights = rbm.weights.copy()
    numerical_gradient = np.zeros((4, 2))
    for index in np.ndindex(4, 2):
        for sign in (1, -1):
            rbm.weights[index] = initial_weights[index] + sign * 1e-4
            numerical_gradient[index] += sign * compute_log_probabilities(rbm, BITS).mean() / 2e-4
        rbm.weights[index] = initial_weights[index]

    # Each visible state is repeated in proportion to its probability, so the negative phase is nearly exact.
    states = enumerate_states(4)
    model_visible = states.repeat(np.rint(100_000 * np.exp(compute_log_probabilities(rbm, states))).astype(int), axis=0)
    rbm.update_parameters(
        positive=(BITS, rbm.compute_hidden_mean(BITS)),
        negative=(model_visible, rbm.compute_hidden_mean(model_visible)),
        learning_rate=1,
    )
    assert rbm.weights - initial_weights == pytest.approx(numerical_gradient, abs=1e-3)


@pytest.mark.parametrize("persistent", [True, False])
def test_fine_tuning_updates_every_rbm_and_increases_log_likelihood(dbm, persistent):
    dbm.pretrain([(COUNTS, COLORS)] * 150, learning_rate=0.02)
    pretrained_likelihood = compute_dbm_log_likelihood(dbm, COUNTS, COLORS)
    pretrained_weights = [rbm.weights.copy() for rbm in list_rbms(dbm)]
    dbm.fine_tune([(COUNTS, COLORS)] * 600, learning_rate=0.02, persistent=persistent)
    assert compute_dbm_log_likelihood(dbm, COUNTS, COLORS) > pretrained_likelihood + 0.1
    for rbm, weights in zip(list_rbms(dbm), pretrained_weights, strict=True):
        assert np.abs(rbm.weights - weights).max() > 0.01


def test_mean_field_converges_to_its_fixed_point_equations(dbm):
    rng = np.random.default_rng(1)
    for rbm in list_rbms(dbm):
        rbm.weights = rng.normal(size=rbm.weights.shape)
        rbm.hidden_bias = rng.normal(size=2)
    dbm.mean_field_steps = 100
    n, x, g, h, z = dbm.infer_mean_field(COUNTS, COLORS)
    A, B = np.split(dbm.joint.weights, 2)
    assert g == pytest.approx(expit(n @ dbm.words.weights + WORD_TOTAL * dbm.words.hidden_bias + z @ A.T))
    assert h == pytest.approx(expit(x @ dbm.colours.weights + dbm.colours.hidden_bias + z @ B.T))
    assert z == pytest.approx(expit(g @ A + h @ B + dbm.joint.hidden_bias))
