import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import isotonic_regression

from calibrd.numerics.pooling import isotonic_blocks, pool


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("decimals", [0, 12])
def test_pooling_matches_unique_and_bincount(weighted, decimals):
    random = np.random.default_rng(0)
    scores = np.append(random.normal(size=500).round(decimals), [0.0, -0.0, 5e-324, -5e-324, 1e308, -1e308])
    labels, weights = random.integers(2, size=506), random.random(506) if weighted else None
    distinct, places = np.unique(scores, return_inverse=True)
    pooled = pool(scores, labels, weights)
    assert np.array_equal(pooled.scores, distinct)
    assert_allclose(pooled.weights, np.bincount(places, weights))
    assert_allclose(pooled.positives, np.bincount(places, labels * (weights if weighted else 1)))


def test_isotonic_blocks_match_scipy():
    random = np.random.default_rng(0)
    scores = random.random(2_000).round(3)
    pooled = pool(scores, random.random(2_000) < scores, random.random(2_000))
    starts, rates = isotonic_blocks(pooled)
    expected = isotonic_regression(pooled.positives / pooled.weights, weights=pooled.weights).x
    assert_allclose(rates.repeat(np.diff(starts, append=len(expected))), expected, atol=1e-12)
