import numpy as np
import pytest
from numpy.testing import assert_allclose

from calibrd.numerics.bins import bin_edges, filled_bins


@pytest.mark.parametrize(
    ("strategy", "in_numpy"),
    [("scott", "scott"), ("freedman_diaconis", "fd"), ("sturges", "sturges"), ("sqrt", "sqrt")],
)
@pytest.mark.parametrize("rows", [64, 100, 3_001])
def test_rules_match_numpy_on_the_repeated_rows(strategy, in_numpy, rows):
    scores = np.random.default_rng(1).beta(2, 5, rows).round(2)
    distinct, counts = np.unique(scores, return_counts=True)
    assert_allclose(bin_edges(distinct, counts.astype(float), strategy), np.histogram_bin_edges(scores, in_numpy))


def test_a_pile_at_one_end_cannot_ask_for_millions_of_bins():
    scores = np.append(np.linspace(0, 1e-9, 5_000), 1)
    assert len(bin_edges(scores, np.ones(5_001), "freedman_diaconis")) == 1_001


def test_a_score_on_an_edge_belongs_to_the_bin_above_and_one_to_the_last():
    scores = np.array([0, 0.29, 1])
    filled, starts = filled_bins(scores, bin_edges(scores, np.ones(3), "uniform", 100))
    assert (filled.tolist(), starts.tolist()) == ([0, 29, 99], [0, 1, 2])


def test_quantile_bins_never_split_ties_and_can_part_neighbouring_floats():
    scores = np.array([0.1, 0.5, np.nextafter(0.5, 1)])
    assert bin_edges(scores, np.array([1.0, 8, 1]), "quantile", 10).tolist() == [0, 0.3, scores[2], 1]
