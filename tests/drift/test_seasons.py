import numpy as np
import pytest
from scipy.stats import multivariate_normal

from calibrd.drift.seasons import NO_PATTERN, WALKS, WEEKDAY_SIZES, WOBBLES, weekly_rhythm


@pytest.mark.parametrize("size", [0, 0.4])
def test_the_weekly_rhythm_is_the_mean_of_the_gaussian_processes_that_it_stands_for(size):
    random, days = np.random.default_rng(0), np.arange(30)
    information = random.uniform(50, 500, len(days))
    daily = size * np.isin(days % 7, [2, 3]) + random.normal(size=len(days)) / np.sqrt(information)
    weekends = [np.roll(np.arange(7) >= 5, turn) - 2 / 7 for turn in range(7)]
    patterns = [
        (together**2 * np.outer(weekend, weekend) + own**2 * (np.eye(7) - 1 / 7))[np.ix_(days % 7, days % 7)]
        for together, own in WEEKDAY_SIZES
        for weekend in weekends
    ]
    priors = [(NO_PATTERN, 0 * patterns[0]), *(((1 - NO_PATTERN) / len(patterns), pattern) for pattern in patterns)]
    weights, means = [], []
    for chance, pattern in priors:
        for walk, wobble in zip(WALKS.ravel(), WOBBLES.ravel(), strict=True):
            covariance = pattern + 4 + walk * np.minimum.outer(days, days) + np.diag(wobble + 1 / information)
            weights.append(chance * multivariate_normal.pdf(daily, cov=covariance))
            means.append(pattern @ np.linalg.solve(covariance, daily))
    has_pattern = sum(weights[: len(WALKS)]) < sum(weights) / 2
    assert has_pattern == bool(size)
    expected = has_pattern * np.average(means, axis=0, weights=weights)
    expected -= np.average(expected, weights=information)
    np.testing.assert_allclose(weekly_rhythm(daily[:, None], information[:, None])[:, 0], expected, atol=1e-9)
