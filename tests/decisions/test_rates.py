import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import binomtest

from calibrd.data.sample import Sample
from calibrd.decisions.rates import (
    ALL,
    HIT,
    SELECTED,
    Weights,
    leading_rates,
    rate_figures,
    rates_among,
    trailing_rates,
)


def weights_of(rows, weights=None, weight_type="sampling", clusters=None):
    return Weights.of(Sample(np.zeros(rows), np.zeros(rows, int), "logit", weights, weight_type, clusters=clusters))


def figures(is_hit, **fields):
    return list(rate_figures({"p": (ALL, HIT)}, is_hit, is_hit, weights_of(len(is_hit), **fields)).values())


def recounted_design_effect(rows, is_hit, weights):
    return rates_among(SELECTED[None], HIT[None], 2 * rows + is_hit, weights).design_effect[0]


@pytest.mark.parametrize(("hits", "rows"), [(0, 12), (1, 12), (45, 50), (50, 50)])
def test_equal_rows_get_the_exact_binomial_test_and_interval(hits, rows):
    is_hit, reference = np.arange(rows) < hits, binomtest(hits, rows, 0.8, alternative="greater")
    assert_allclose(figures(is_hit), [hits / rows, *binomtest(hits, rows).proportion_ci()], atol=1e-9)
    assert_allclose(leading_rates(is_hit, weights_of(rows), np.array([rows])).p_values(0.8), reference.pvalue)


def test_counts_are_copies_and_sampling_weights_have_no_scale():
    is_hit = np.arange(50) < 45
    assert_allclose(figures(np.array([True, False]), weights=np.array([45.0, 5]), weight_type="count"), figures(is_hit))
    assert_allclose(figures(is_hit, weights=np.full(50, 1e200)), figures(is_hit))


def test_clusters_of_copies_count_once_and_clusters_of_one_cost_nothing():
    is_hit = np.arange(50) < 45
    assert_allclose(figures(is_hit.repeat(5), clusters=np.arange(50).repeat(5)), figures(is_hit))
    assert_allclose(figures(is_hit, clusters=np.arange(50)), figures(is_hit))


def test_a_selection_with_no_undersampled_negative_is_not_taken_for_pure():
    is_hit = np.arange(300) < 100
    found = rate_figures({"p": (SELECTED, HIT)}, is_hit, is_hit, weights_of(300, np.where(is_hit, 1.0, 100)))
    as_sampled = binomtest(100, 100).proportion_ci().low
    assert_allclose(found["p_low"], as_sampled / (as_sampled + 100 * (1 - as_sampled)))


def test_running_design_effects_equal_a_recount():
    random = np.random.default_rng(0)
    clusters = random.integers(40, size=400)
    is_hit = random.random(400) < random.random(40)[clusters]
    weights, ends = weights_of(400, random.lognormal(size=400), clusters=clusters), np.array([60, 150, 330])
    leading = [recounted_design_effect(np.arange(400) < end, is_hit, weights) for end in ends]
    trailing = [recounted_design_effect(np.ones(400, bool), np.arange(400) >= end, weights) for end in ends]
    assert_allclose(leading_rates(is_hit, weights, ends).design_effect, leading)
    assert_allclose(trailing_rates(weights, ends).design_effect, trailing)
    assert max(leading) > 1.5
