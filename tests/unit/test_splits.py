import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from training.data.image_set import generate_folds, split_holdout


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 12)), min_size=2, max_size=40), st.integers(0, 9))
def test_splits_keep_groups_together_and_every_class_in_training(rows, seed):
    labels, groups = np.array(rows).T
    for train_indices, holdout_indices in generate_folds(labels, 5, seed, groups):
        assert sorted([*train_indices, *holdout_indices]) == list(range(len(labels)))
        assert set(groups[train_indices]).isdisjoint(groups[holdout_indices])
        assert set(labels[train_indices]) == set(labels)
    train_indices, _ = split_holdout(labels, 0.9, seed)
    assert set(labels[train_indices]) == set(labels)
