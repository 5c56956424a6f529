import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster.hierarchy import fcluster, linkage

from app.people.library.clustering import cluster_embeddings
from app.people.matching import Thresholds
from app.runtime.face_manifest import FacePackManifest
from tests.support.cluster_metrics import compute_pairwise_scores

THRESHOLDS = Thresholds(
    FacePackManifest(name="", pixel_mean=0, pixel_std=1, verify_threshold=0.35, identify_threshold=0.45)
)


def make_embeddings(identities, seed, dimensions, noise):
    random = np.random.default_rng(seed)
    vectors = random.normal(size=(identities.max() + 1, dimensions))[identities]
    vectors += noise * random.normal(size=vectors.shape)
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)


def cluster_vectors(vectors, initial_labels=None, cannot_link_pairs=(), severity=0):
    initial_labels = np.full(len(vectors), -1) if initial_labels is None else np.array(initial_labels)
    severities = np.full(len(vectors), severity, np.float32)
    return cluster_embeddings(vectors, severities, initial_labels, cannot_link_pairs, THRESHOLDS)


@given(st.integers(0, 10_000), st.integers(2, 80))
def test_clusters_match_scipy_average_linkage(seed, count):
    vectors = make_embeddings(np.arange(count) % 7, seed, 12, 1)
    expected = fcluster(
        linkage(vectors, "average", "cosine"), 1 - THRESHOLDS.compute_cluster_threshold(count), "distance"
    )
    actual = cluster_vectors(vectors)
    assert ((actual[:, None] == actual) == (expected[:, None] == expected)).all()


def test_clusters_span_batches():
    identities = np.random.default_rng(0).integers(300, size=3000)
    labels = cluster_vectors(make_embeddings(identities, 0, 128, 0.7))
    assert compute_pairwise_scores(identities.tolist(), labels.tolist()) == pytest.approx((1, 1), abs=0.01)


def test_existing_clusters_and_cannot_link_pairs_are_respected():
    vectors = make_embeddings(np.array([0, 1, 0, 0, 2, 2]), 0, 128, 0.3)
    labels = cluster_vectors(vectors, [0, 0, -1, -1, -1, -1], cannot_link_pairs=[(4, 5)])
    assert labels[0] == labels[1]
    assert labels[2] == labels[3]
    assert labels[4] != labels[5]


def test_low_quality_raises_threshold():
    vectors = make_embeddings(np.zeros(2, int), 0, 2048, 1)  # a cosine of about 0.5
    assert len(set(cluster_vectors(vectors, severity=0))) == 1
    assert len(set(cluster_vectors(vectors, severity=1))) == 2


@given(st.integers(0, 10_000))
def test_no_cluster_holds_cannot_link_pair(seed):
    vectors = make_embeddings(np.arange(60) % 2, seed, 32, 0.5)
    pairs = np.random.default_rng(seed).permutation(60).reshape(-1, 2)
    labels = cluster_vectors(vectors, cannot_link_pairs=pairs)
    assert (labels[pairs[:, 0]] != labels[pairs[:, 1]]).all()
