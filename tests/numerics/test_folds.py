from dataclasses import replace

import numpy as np
import pytest

from calibrd.data.sample import Attribute
from calibrd.numerics.folds import fold_weights, splits
from calibrd.numerics.ties import find_ties, input_hashes
from tests.binary_data import sample_of, simulated
from tests.multiclass_data import calibrated


@pytest.mark.parametrize("once", [simulated(200), calibrated(200, 4)], ids=["binary", "multiclass"])
def test_copies_and_counts_stay_in_one_fold(once):
    origins = np.random.default_rng(0).permutation(np.arange(200).repeat(3))
    held = [set(origins[split.rows]) for split in splits(once.take(origins), 5)]
    assert sum(map(len, held)) == len(set.union(*held)) == 200
    counted = replace(once, weights=np.full(200, 3.0), weight_type="count")
    assert {*np.concatenate(list(fold_weights(counted, 5)))} == {0, 3}


def test_a_cluster_is_never_on_both_sides():
    sample = replace(simulated(300), clusters=np.random.default_rng(0).integers(-20, 20, 300) << 40)
    parts = list(splits(sample, 5))
    assert sorted(np.concatenate([part.rows for part in parts])) == list(range(300))
    assert all(set(part.seen.clusters).isdisjoint(part.held.clusters) for part in parts)


@pytest.mark.parametrize(("clusters", "folds"), [(1, 5), (2, 2), (3, 3)])
def test_few_clusters_give_few_folds_and_a_single_one_is_ignored(clusters, folds):
    assert len(list(splits(replace(simulated(60), clusters=np.arange(60) % clusters), 5))) == folds


def test_every_fold_gets_its_part_of_a_common_score_and_of_a_rare_label():
    leaves = sample_of(np.arange(1_000) % 4 / 4, np.arange(1_000) < 10)
    for split in splits(leaves, 5):
        assert len(set(split.held.scores)) == 4
        assert split.held.labels.sum() == 2


def test_rows_tie_only_if_all_their_scores_and_groups_do():
    scores = np.array([[1, 0.0, 0], [1, -0.0, 0], [0, 1, 0], [1, 1e-300, 0], [1, 0, 0], [0, 1, 0]])
    sample = replace(calibrated(6, 3), scores=scores, groups={"g": Attribute(("a",), np.array([0, 0, 0, 0, -1, 0]))})
    ties = find_ties(input_hashes(sample))
    assert ties.of_row.tolist() == [0, 0, 1, 2, 3, 1]
    assert ties.first_rows.tolist() == [0, 2, 3, 4]
